# An op for each kind of loop.
- func: normalise(Tensor x, Tensor weight) -> Tensor
  tensors: {x: "float[N, D]", weight: "param[D]"}
  compute: gelu((x - mean(x, D)) * rsqrt(var(x, D, correction=0) + 1e-3) * weight)

- func: smooth(Tensor x, Tensor taps) -> Tensor
  tensors: {x: "float[N, T]", taps: "float[K]", result: "float[N, O=(T+1)//2]"}
  compute: sum(gather(x, T, 2 * arange(O) + arange(K) - 1, fill=0) * taps, K)

- func: pick(Tensor x, Tensor label) -> (Tensor loss, Tensor best)
  tensors: {x: "float[N, D]", label: "index[N]"}
  compute: return gather(log_softmax(x, D), D, label), argmax(x, D)

- func: unpack(Tensor codes, Tensor levels) -> Tensor
  tensors: {codes: "uint8[N, K]", levels: "float[L=16]", result: "float[N, (K, Half=2)]"}
  compute: gather(levels, L, (codes >> 4 * arange(Half)) & 15)
