# The source of committed.tar.gz.

- func: committed::gate(Tensor x, Tensor y, float by=2) -> Tensor
  compute: x * y * by
  autogen: [gate.out, gate_]

- func: committed::follow(Tensor x, Tensor(a!) m) -> Tensor
  tensors:
    x: float[N, C]
    m: param[C]
  compute: |
    y = x * m
    m[...] = 0.5 * m + sum(x, N)
    return y

- func: committed::squash(Tensor x) -> Tensor
  compute: 1 / (1 + exp(-x))
  backward:
    x: grad * result * (1 - result)
  reference: torch.sigmoid(x)
