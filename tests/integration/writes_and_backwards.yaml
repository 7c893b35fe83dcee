# Ops that write what their gradients read, and ops whose `backward` outdoes autograd.

- func: state::decay(Tensor x, Tensor(a!) m) -> Tensor
  tensors:
    x: float[N, D]
    m: param[D]
  compute: |
    y = x * m
    m[...] = 0.5 * m + mean(x, N)
    return y

- func: state::track(Tensor x, Tensor(a!)? low, Tensor(b!) count, Tensor(c!) m, bool update=True) -> (Tensor y, Tensor size)
  doc: Writes on some paths only. The gradient reads `low` and `m`, but not `count`.
  tensors:
    x: float[N, D]
    low: param[D]
    count: param[]
    m: param[D]
  compute: |
    y = x * m * default(low, 1)
    if update and N > 1:
        if low is not None:
            low[...] = mean(x, N) - 1
        count[...] = count + 1
        m[...] = m + mean(x, N)
    return y, sqrt(mean(y * y, D) + 1)

- func: state::squash(Tensor x) -> Tensor
  compute: 1 / (1 + exp(-x))
  backward:
    x: grad * result * (1 - result)
  autogen: [squash_]

- func: state::pair(Tensor x, Tensor y) -> (Tensor product, Tensor logarithm)
  doc: Only `x` has a `backward`, and only `product` reads `y`.
  compute: return x * y, where(x > 0, log(x), 0)
  backward:
    x: where(x > 0, grad_logarithm / x, 0) + grad_product * y
  autogen: [pair.out]

- func: state::positives(Tensor x) -> Tensor
  compute: x[x > 0]
  autogen: [positives.out]
