# Quantisers and packed bits.

- func: quantisers::quantise_rows(Tensor x) -> (Tensor codes, Tensor scale)
  doc: int8, with a scale for each token.
  tensors:
    x: float[T, D]
    codes: int8[T, D]
    scale: float32[T, 1]
  checks:
    - D > 0
  compute: |
    scale = maximum(amax(abs(detach(x)), D), 1e-6) / 127
    return round(x / scale), scale
  reference: >-
    ((x.float() / (x.float().abs().amax(1, keepdim=True).clamp(min=1e-6) /
    127)).round().to(torch.int8), x.detach().float().abs().amax(1, keepdim=True).clamp(min=1e-6) /
    127)

- func: quantisers::quantise_blocks(Tensor x) -> (Tensor codes, Tensor scale)
  doc: float8, with a scale for each 128 values.
  tensors:
    x: float[T, (G, K=128)]
    codes: float8_e4m3fn[T, (G, K)]
    scale: float32[T, G]
  compute: |
    scale = maximum(amax(abs(detach(x)), K), 1e-6) / 448
    return x / scale, scale
  reference: >-
    ((x.float().unflatten(1, (-1, 128)) / (x.float().unflatten(1, (-1, 128)).abs().amax(2,
    keepdim=True).clamp(min=1e-6) / 448)).flatten(1).to(torch.float8_e4m3fn),
    x.detach().float().unflatten(1, (-1, 128)).abs().amax(2).clamp(min=1e-6) / 448)

- func: quantisers::fake_quantise(Tensor x, Tensor scale) -> Tensor
  doc: The gradient passes straight through the rounding.
  tensors:
    x: float[C, D]
    scale: param[C]
  compute: |
    steps = clamp(x / scale, -128, 127)
    return (steps + detach(round(steps) - steps)) * scale
  reference: >-
    ((x.float() / scale[:, None]).clamp(-128, 127) + ((x.float() / scale[:, None]).clamp(-128,
    127).round() - (x.float() / scale[:, None]).clamp(-128, 127)).detach()).mul(scale[:,
    None]).to(x.dtype)
  samples:
    scale: uniform(0.01, 0.1)

- func: quantisers::dequantise_int8(Tensor codes, Tensor scale) -> Tensor
  tensors:
    codes: int8[C, D]
    scale: float[C]
  compute: codes * scale
  reference: codes * scale[:, None]

- func: quantisers::dequantise_int4(Tensor packed, Tensor scale) -> Tensor
  doc: Two values a byte, and a scale for each 128.
  tensors:
    packed: uint8[C, (G, K=64)]
    scale: float[C, G]
    result: float[C, (G, K, Half=2)]
  compute: (((packed >> 4 * arange(Half)) & 15) - 8) * scale
  reference: >-
    ((torch.stack([packed & 15, packed >> 4], -1).flatten(1).to(torch.int8) - 8).unflatten(1, (-1,
    128)) * scale[..., None]).flatten(1)

- func: quantisers::dequantise_nf4(Tensor packed, Tensor levels, Tensor scale) -> Tensor
  doc: Each half byte picks one of 16 levels.
  tensors:
    packed: uint8[G, K]
    levels: float[L=16]
    scale: float[G]
    result: float[G, (K, Half=2)]
  compute: gather(levels, L, (packed >> 4 * (1 - arange(Half))) & 15) * scale
  reference: levels[torch.stack([packed >> 4, packed & 15], -1).flatten(1).long()] * scale[:, None]

- func: quantisers::pack_int4(Tensor codes) -> Tensor
  doc: Eight values a word.
  tensors:
    codes: uint8[C, (W, Part=8)]
    result: int32[C, W]
  compute: sum((codes & 15) << 4 * arange(Part), Part)
  reference: >-
    ((codes.unflatten(1, (-1, 8)).long() & 15) << 4 * torch.arange(8,
    device=codes.device)).sum(-1).int()

- func: quantisers::apply_bitmask(Tensor logits, Tensor allowed) -> Tensor
  doc: Keeps the tokens whose bit is set.
  tensors:
    logits: float[B, (W, Bit=32)]
    allowed: int32[B, W]
  compute: where(((allowed >> arange(Bit)) & 1) == 1, logits, -inf)
  reference: >-
    logits.masked_fill(((allowed[..., None] >> torch.arange(32, dtype=torch.int32,
    device=logits.device)) & 1).flatten(1) == 0, float('-inf'))
