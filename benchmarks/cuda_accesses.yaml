# Formulas whose accesses are not plain rows. cuda_accesses.cases.yaml has their shapes.

- func: accesses::embedding(Tensor table, Tensor ids) -> Tensor
  tensors:
    table: float[V, D]
    ids: index[N]
    result: float[N, D]
  compute: gather(table, V, ids)

- func: accesses::rotate_pairs(Tensor x, Tensor cos, Tensor sin) -> Tensor
  doc: Rotary position embedding, on neighbouring channels.
  tensors:
    x: float[T, H, (D, Pair=2)]
    cos: param[T, D]
    sin: param[T, D]
  compute: |
    a, b = unbind(x, Pair)
    return stack([a * detach(cos) - b * detach(sin), b * detach(cos) + a * detach(sin)], Pair)

- func: accesses::unpack_int4(Tensor packed, Tensor scale) -> Tensor
  tensors:
    packed: uint8[N, (G, K)]
    scale: float[N, G]
    result: float[N, (G, K, Nibble=2)]
  compute: (((packed >> 4 * arange(Nibble)) & 15) - 8) * detach(scale)
