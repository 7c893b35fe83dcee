"""Layers: position encodings, attention, norms, pooling and quantisation."""

import torch
import torch.nn.functional as F
from catalogue import below, case, flags, real, unit


@case(
    """
    (Tensor x, Tensor cos, Tensor sin) -> Tensor
    tensors: {x: "float[B, T, H, (D, Pair=2)]", cos: "param[T, D]", sin: "param[T, D]"}
    compute: |
      a, b = unbind(x, Pair)
      return stack([a * cos - b * sin, a * sin + b * cos], Pair)
    """,
    lambda a, b, c: (real(2, a, b, 2 * c), real(a, c), real(a, c)),
)
def rope_interleaved(x, cos, sin):
    turned = torch.complex(x[..., ::2], x[..., 1::2]) * torch.complex(cos, sin)[:, None]
    return torch.view_as_real(turned).flatten(-2)


@case(
    """
    (Tensor(a!) q, Tensor(b!)? k, Tensor positions, Tensor cache) -> ()
    tensors:
      q: float[T, H, (Half=2, D)]
      k: float[T, G, (Half, D)]
      positions: index[T]
      cache: param[P, (Half, D)]
    compute: |
      cos, sin = unbind(gather(cache, P, positions), Half)
      a, b = unbind(q, Half)
      q[...] = stack([a * cos - b * sin, b * cos + a * sin], Half)
      if k is not None:
          a, b = unbind(k, Half)
          k[...] = stack([a * cos - b * sin, b * cos + a * sin], Half)
    """,
    lambda a, b, c: (
        real(a, b, 2 * c),
        real(a, 2, 2 * c) if b % 2 else None,
        below(9, a),
        real(9, 2 * c),
    ),
    quick=True,
)
def rope_in_place(q, k, positions, cache):
    cos, sin = cache.detach()[positions, None].tensor_split(2, -1)
    for x in [q] if k is None else [q, k]:
        a, b = x.tensor_split(2, -1)
        x.copy_(torch.cat([a * cos - b * sin, b * cos + a * sin], -1))


@case(
    """
    (Tensor x, float base=10000.0, int offset=0) -> Tensor
    tensors: {x: "float[..., T, D]"}
    checks: [D % 2 == 0]
    compute: |
      half = D // 2
      angle = (arange(T) + offset) * base ** (-(arange(D) % half) / half)
      partner = gather(x, D, (arange(D) + half) % D)
      return x * cos(angle) + where(arange(D) < half, -partner, partner) * sin(angle)
    """,
    lambda a, b, c: (real(a, b, 2 * max(c, 1)), 100.0, 3),
)
def rope_rotate_half(x, base, offset):
    steps, half = x.shape[-2], x.shape[-1] // 2
    speeds = base ** (-torch.arange(half).double() / half)
    angle = torch.outer(torch.arange(steps).double() + offset, speeds).repeat(1, 2)
    rotated = torch.cat([-x[..., half:], x[..., :half]], -1)
    return x * angle.cos() + rotated * angle.sin()


@case(
    """
    (Tensor q, Tensor k, Tensor v, bool causal=False, float? scale=None) -> Tensor
    tensors: {q: "float[B, T, D]", k: "float[B, S, D]", v: "float[B, S, E]", result: "float[B, T, E]"}
    compute: |
      scores = sum(q * k, D) * default(scale, rsqrt(D))
      if causal:
          scores = where(arange(S) <= arange(T), scores, -inf)
      return sum(softmax(scores, S) * v, S)
    """,
    lambda a, b, c: (
        real(2, a, c),
        real(2, b, c),
        real(2, b, 6),
        a > 2,
        0.3 if c % 2 else None,
    ),
    empty=False,
)
def attention(q, k, v, causal, scale):
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)


@case(
    """
    (Tensor scores, Tensor slopes, Tensor? padding, float cap=30.0) -> Tensor
    tensors: {scores: "float[B, H, T, S]", slopes: "param[H]", padding: "bool[B, S]"}
    compute: |
      x = cap * tanh(scores / cap) - slopes * abs(arange(T) - arange(S))
      if padding is not None:
          x = where(padding, -1e4, x)
      return softmax(x, S)
    """,
    lambda a, b, c: (real(2, a, b, c), unit(a), flags(2, c) if b > 2 else None, 2.0),
)
def softcapped_alibi(scores, slopes, padding, cap):
    distance = torch.arange(scores.shape[2])[:, None] - torch.arange(scores.shape[3])
    x = cap * torch.tanh(scores / cap) - slopes[:, None, None] * distance.abs()
    if padding is not None:
        x = x.masked_fill(padding[:, None, None], -1e4)
    return x.softmax(-1)


@case(
    """
    (Tensor x, Tensor? weight, Tensor? bias, Tensor(a!) running_mean, float momentum=0.1) -> Tensor
    tensors: {x: "float[N, C, *S]", weight: "param[C]", bias: "param[C]", running_mean: "param[C]"}
    compute: |
      mu = mean(x, S)
      running_mean[...] = lerp(running_mean, mean(mu, N), momentum)
      return (x - mu) * rsqrt(var(x, S, correction=0) + 1e-5) * default(weight, 1) + default(bias, 0)
    """,
    lambda a, b, c: (
        real(a, b, c, 4),
        real(b),
        real(b) if a > 2 else None,
        real(b),
        0.3,
    ),
    empty=False,
)
def instance_norm(x, weight, bias, running_mean, momentum):
    variance = torch.ones_like(running_mean)
    return F.instance_norm(x, running_mean, variance, weight, bias, True, momentum)


@case(
    """
    (Tensor x, Tensor gamma, Tensor beta) -> Tensor
    tensors: {x: "float[N, H, W, C]", gamma: "param[C]", beta: "param[C]"}
    compute: |
      energy = norm(x, H, W)
      return gamma * x * energy / (mean(energy, C) + 1e-6) + beta + x
    """,
    lambda a, b, c: (real(2, a, b, c), real(c), real(c)),
)
def global_response_norm(x, gamma, beta):
    energy = torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True)
    return gamma * x * energy / (energy.mean(-1, keepdim=True) + 1e-6) + beta + x


@case(
    """
    (Tensor x, Tensor shift, Tensor scale, str activation="none") -> Tensor
    tensors: {x: "float[B, T, D]", shift: "float[B, D]", scale: "float[B, D]"}
    checks: ['activation in ("none", "silu", "gelu")']
    compute: |
      y = (x - mean(x, D)) * rsqrt(var(x, D, correction=0) + 1e-5) * (1 + scale) + shift
      if activation == "silu":
          y = silu(y)
      elif activation == "gelu":
          y = gelu(y)
      return y
    """,
    lambda a, b, c: (
        real(a, b, c + 2),
        real(a, c + 2),
        real(a, c + 2),
        ["none", "silu", "gelu"][a % 3],
    ),
)
def adaptive_layer_norm(x, shift, scale, activation):
    y = F.layer_norm(x, x.shape[-1:]) * (1 + scale[:, None]) + shift[:, None]
    return y if activation == "none" else getattr(F, activation)(y)


@case(
    """
    (Tensor x, int k) -> (Tensor average, Tensor largest)
    tensors: {x: "float[N?, C, (H, KH=k), (W, KW=k)]"}
    compute: return mean(x, KH, KW), amax(x, KH, KW)
    """,
    lambda a, b, c: (real(*[2] * (a % 2), a, b * 3, c * 3), 3),
    empty=False,
)
def pool(x, k):
    return F.avg_pool2d(x, k), F.max_pool2d(x, k)


@case(
    """
    (Tensor x) -> Tensor
    tensors: {x: "float[N, C, (H, KH=2), (W, KW=2)]"}
    compute: amax(relu(x), KH, KW)
    """,
    lambda a, b, c: (real(2, a, b * 2, c * 2).round(),),
    empty=False,
)
def max_pool_with_ties(x):
    return F.max_pool2d(x.relu(), 2)


@case(
    """
    (Tensor x, int r) -> Tensor
    tensors: {x: "float[N, (C, RH=r, RW=r), H, W]", result: "float[N, C, (H, RH), (W, RW)]"}
    compute: x
    """,
    lambda a, b, c: (real(2, a * 4, b, c), 2),
    empty=False,
)
def pixel_shuffle(x, r):
    return F.pixel_shuffle(x, r)


@case(
    """
    (Tensor x, Tensor weight) -> Tensor
    tensors: {x: "float[B, C, T]", weight: "param[C, K]"}
    compute: silu(sum(gather(x, T, arange(T) + arange(K) - (K - 1), fill=0) * weight, K))
    """,
    lambda a, b, c: (real(a, b, c), real(b, 4)),
    quick=True,
    empty=False,
)
def causal_conv(x, weight):
    padded = F.pad(x, (weight.shape[1] - 1, 0))
    return F.silu(F.conv1d(padded, weight[:, None], groups=len(weight)))


@case(
    """
    (Tensor x) -> (Tensor q, Tensor scale)
    tensors: {x: "float[..., D]", q: int8, scale: float32}
    compute: |
      scale = clamp(amax(abs(detach(x)), D), min=1e-8) / 128
      return round(x / scale), scale
    """,
    lambda a, b, c: (real(a, b, c).clamp(-2, 2).masked_fill(torch.arange(c) == 0, 2),),
    empty=False,
)
def quantize_rows(x):
    scale = x.detach().abs().amax(-1).clamp(min=1e-8) / 128
    return (x / scale[..., None]).round().clamp(-128, 127).to(torch.int8), scale.float()


@case(
    """
    (Tensor x, int group) -> (Tensor q, Tensor scale)
    tensors: {x: "float[N, (G, K=group)]", q: float8_e4m3fn, scale: "float32[G, N]"}
    compute: |
      scale = exp2(ceil(log2(clamp(amax(abs(x), K), min=1e-4) / 448)))
      return x / scale, detach(scale)
    """,
    lambda a, b, c: (real(a, b * c).float().double(), c),
    quick=True,
    empty=False,
)
def quantize_groups(x, group):
    groups = x.detach().unflatten(1, (-1, group))
    scale = (groups.abs().amax(-1).clamp(min=1e-4) / 448).log2().ceil().exp2()
    q = (groups / scale[..., None]).flatten(1).to(torch.float8_e4m3fn)
    return q, scale.T.float()


@case(
    """
    (Tensor packed, Tensor scale, Tensor zero) -> Tensor
    tensors:
      packed: uint8[N, (G, K)]
      scale: float[N, G]
      zero: int8[N, G]
      result: float[N, (G, K, Nibble=2)]
    compute: (stack([packed & 15, packed >> 4], Nibble) - zero) * scale
    """,
    lambda a, b, c: (
        below(256, a, b * c, dtype=torch.uint8),
        real(a, b),
        below(16, a, b, dtype=torch.int8),
    ),
    empty=False,
)
def dequantize_int4(packed, scale, zero):
    codes = torch.stack([packed % 16, packed // 16], -1).view(*scale.shape, -1).long()
    return ((codes - zero[..., None]) * scale[..., None]).flatten(1)


@case(
    """
    (Tensor x, Tensor step, int bits) -> Tensor
    tensors: {x: "float[N, C, *S]", step: "param[C]"}
    compute: |
      level = clamp(x / step, -(1 << bits - 1), (1 << bits - 1) - 1)
      return (level + detach(round(level) - level)) * step
    """,
    lambda a, b, c: (real(a, b, c), 2.0 ** -below(4, b).double() * 1.03125, 3),
)
def fake_quantize(x, step, bits):
    level = (x / step[:, None]).clamp(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    return (level + (level.round() - level).detach()) * step[:, None]


@case(
    """
    (Tensor x, Tensor weight) -> Tensor
    tensors: {x: "float[..., D]", weight: "param[D]"}
    compute: cast(x, bfloat16) * weight + cast(x * 64, int8) + cast(x > 0, x.dtype)
    """,
    lambda a, b, c: (real(a, b, c).float().double(), real(c)),
)
def casts(x, weight):
    rounded = x + (x.bfloat16().double() - x).detach()
    return rounded * weight + (x * 64).clamp(-128, 127).to(torch.int8) + (x > 0)


@case(
    """
    (Tensor a, Tensor b) -> Tensor
    tensors: {a: "float[..., X=3]", b: "float[..., X]"}
    compute: |
      a0, a1, a2 = unbind(a, X)
      b0, b1, b2 = unbind(b, X)
      normal = stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], X)
      return normal / (norm(normal, X) + 1)
    """,
    lambda a, b, c: (real(a, 1, c, 3), real(b, 1, 3)),
)
def damped_normal(a, b):
    normal = torch.linalg.cross(*torch.broadcast_tensors(a, b))
    return normal / (normal.norm(dim=-1, keepdim=True) + 1)


@case(
    """
    (int steps, int width, float base=10000.0) -> Tensor
    tensors: {result: "float[T=steps, (D=width // 2, Pair=2)]"}
    compute: |
      angle = arange(T) * exp(-log(base) * arange(D) / D)
      return stack([sin(angle), cos(angle)], Pair)
    """,
    lambda a, b, c: (a, 2 * c, 100.0),
)
def sinusoids(steps, width, base):
    speeds = base ** (-torch.arange(0, width, 2).double() / width)
    angle = torch.outer(torch.arange(steps).double(), speeds)
    return torch.stack([angle.sin(), angle.cos()], -1).flatten(1).float()


@case(
    """
    (Tensor x, float scale) -> (Tensor p, Tensor first)
    tensors: {x: "float[N, D]"}
    compute: return softmax(x * scale, D), gather(log_softmax(x * scale, D), D, 0)
    """,
    lambda a, b, c: (torch.cat([real(1, c) - 1e30, real(b, c)]), 0.3),
)
def scaled_softmax_of_a_masked_row(x, scale):
    return (x * scale).softmax(1), (x * scale).log_softmax(1)[:, 0]
