# Stages that no shipped or example op has.

- func: cuda_corners::rescale(Tensor x, Tensor(a!) scale) -> Tensor
  doc: Reads in each row step what its last row step overwrites.
  tensors:
    x: float32[N, D]
    scale: float32[N]
    result: float32
  compute: |
    top = amax(abs(detach(x)), D)
    y = detach(x) * (scale / top)
    scale[...] = top
    return y

- func: cuda_corners::census(Tensor x) -> (Tensor total, Tensor first, Tensor some)
  tensors:
    x: int8[N, D]
    total: int64
  compute: return sum(x, D), argmax(x, D), any(x > 100, D)

- func: cuda_corners::flip_bits(Tensor x) -> Tensor
  tensors:
    x: uint8
    result: uint8
  compute: x ^ 255

- func: cuda_corners::embed(Tensor table, Tensor ids) -> Tensor
  doc: Gathers two rows for each, of which one may be out of range.
  tensors:
    table: float[V, D]
    ids: index[N]
    result: float[N, D]
  compute: gather(table, V, ids) + 2 * gather(table, V, ids + 1, fill=0)

- func: cuda_corners::turn(Tensor x, Tensor slope) -> Tensor
  tensors:
    x: float[N, (D, Pair=2)]
    slope: param[D]
  compute: |
    a, b = unbind(x, Pair)
    return stack([a - b * detach(slope), b + a * detach(slope)], Pair)

- func: cuda_corners::unpack(Tensor packed) -> Tensor
  tensors:
    packed: uint8[N, K]
    result: bfloat16[N, (K, Nibble=2)]
  compute: ((packed >> 4 * arange(Nibble)) & 15) - 8.0
