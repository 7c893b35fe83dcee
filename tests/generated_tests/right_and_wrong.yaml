# The generated tests must fail on each op whose name starts with `wrong`, and on no other.

- func: judged::wrong_overflow(Tensor x) -> Tensor
  compute: logaddexp(x, 0)
  backward:
    x: grad * exp(x) / (1 + exp(x))

- func: judged::wrong_overflow_below(Tensor x) -> Tensor
  compute: logaddexp(x / 10, 0)
  backward:
    x: grad / 10 * (1 - exp(-x / 10) / (1 + exp(-x / 10)))

- func: judged::squash(Tensor x) -> Tensor
  compute: 1 / (1 + exp(-x))
  backward:
    x: grad * result * (1 - result)

- func: judged::wrong_unused_arm(Tensor x, Tensor y) -> Tensor
  compute: where(x > 0, sqrt(x), 0) + where(y > 0, sqrt(y), 0)
  backward:
    x: where(x > 0, grad / (2 * sqrt(x)), 0)
    y: where(y > 0, grad / (2 * sqrt(y)), grad)

- func: judged::hinge(Tensor x, Scalar gain=2) -> (Tensor, Tensor)
  compute: gain * relu(x), clamp(x, max=1)
  backward:
    x: where(x >= 0, gain * grad_result0, 0) + where(x < 1, grad_result1, 0)

- func: judged::positive(Tensor x) -> Tensor
  compute: x[x * 3 > 1]

- func: judged::five_times(Tensor(a!) x) -> ()
  compute: x[...] = 5 * x
  reference: x.mul_(5)

- func: judged::step(Tensor(a!) p, Tensor(b!) m, bool moves=True) -> Tensor
  tensors:
    m: param
  compute: |
    old = p - m
    p[...] = p + m
    if moves:
        m[...] = 0.5 * m
    return old
  reference: (p - m, p.add_(m), moves and m.mul_(0.5))[0]

- func: judged::wrong_empty(Tensor! x) -> ()
  dispatch: {CPU: judged::nothing}
  sources: [right_and_wrong.cpp]

- func: judged::wrong_empty_referenced(Tensor! x) -> ()
  dispatch: {CPU: judged::nothing}
  sources: [right_and_wrong.cpp]
  reference: x.mul_(2)

- func: judged::wrong_never_counts(Tensor x, Tensor! count) -> Tensor
  tensors:
    x: float[N]
    count: int64[]
    result: float[N]
  dispatch: {CPU: judged::only_counts}
  sources: [right_and_wrong.cpp]
  reference: 2 * x

- func: judged::bare(Tensor! x) -> ()
  dispatch: {CPU: judged::twice_in_place}
  sources: [right_and_wrong.cpp]

- func: judged::decay(Tensor! x, Tensor g) -> ()
  tensors:
    x: float[*S]
    g: float[*S]
  dispatch: {CPU: judged::decay_in_place}
  sources: [right_and_wrong.cpp]
  reference: x.mul_(0.9).add_(g)

- func: judged::wrong_past_a_block(Tensor x) -> Tensor
  tensors:
    x: float[N, D]
    result: float[N, D]
  dispatch: {CPU: judged::first_block_only}
  sources: [right_and_wrong.cpp]
  reference: 2 * x

- func: judged::running_total(Tensor x) -> Tensor
  tensors:
    x: float[N, T]
    result: float[N, T]
  dispatch: {CPU: judged::running_total}
  sources: [right_and_wrong.cpp]
  reference: x[:, None].expand(-1, x.size(1), -1).tril().sum(-1)

- func: judged::wrong_on_cuda(Tensor x) -> Tensor
  compute: 2 * x
  dispatch: {CUDA: judged::thrice}
  sources: [right_and_wrong.cpp]

- func: judged::wrong_only_on_cuda(Tensor x) -> Tensor
  tensors:
    result: float[...]
  dispatch: {CUDA: judged::thrice}
  sources: [right_and_wrong.cpp]
  reference: 2 * x
