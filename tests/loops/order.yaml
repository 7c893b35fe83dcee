- func: order::ranked(Tensor x, bool descending) -> (Tensor values, Tensor positions)
  tensors: {x: "float[..., N]"}
  compute: sort(x, N, descending=descending)

- func: order::best(Tensor x, int k, bool largest) -> (Tensor values, Tensor positions)
  tensors: {x: "float[B, N]", values: "float[B, K=k]", positions: "int32[B, K]"}
  compute: topk(x, N, K, largest=largest)

- func: order::ranked_integers(Tensor x) -> (Tensor values, Tensor positions)
  tensors: {x: "int64[N, C]"}
  compute: sort(x * 3, N, descending=True)

- func: order::places(Tensor edges, Tensor x, bool right) -> Tensor
  tensors: {edges: "float[B, N]", x: "float[B, M]"}
  compute: searchsorted(edges, N, x, right=right)

- func: order::running(Tensor x, int dim, bool reverse) -> (Tensor product, Tensor most, Tensor least, Tensor level)
  compute: |
    most, least = cummax(x, dim, reverse=reverse), cummin(x, dim, reverse=reverse)
    return cumprod(x, dim, reverse=reverse), most, least, logcumsumexp(x, dim, reverse=reverse)

- func: order::smoothed(Tensor a, Tensor b, Tensor? initial, bool reverse) -> Tensor
  tensors: {a: "float[B, T]", b: "float[B, T]", initial: "float[B]"}
  compute: recurrence(a, b, T, initial=initial, reverse=reverse)

- func: order::positions(Tensor x) -> Tensor
  tensors: {x: "float[N]"}
  compute: |
    _, at = sort(x, N)
    return at

- func: order::crossing(Tensor x, Tensor a, Tensor level) -> Tensor
  tensors: {x: "float[T]", a: "param[N]", level: "float[N]"}
  compute: searchsorted(recurrence(a, x, T), T, level)
