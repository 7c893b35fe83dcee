"""Gathers, scatters, selections, and integer and `any` tensors."""

import torch
import torch.nn.functional as F
from catalogue import below, case, flags, real, unit

_ANY = [torch.complex128, torch.bool, torch.float64, torch.int16, torch.complex64]


def _anything(choice, *shape):
    values = torch.randn(shape, dtype=torch.complex128) * 9
    dtype = _ANY[choice % len(_ANY)]
    return (values if dtype.is_complex else values.real.trunc()).to(dtype)


def _offsets(bags, count):
    inner = below(count + 1, max(bags - 1, 0)).sort()[0]
    return F.pad(F.pad(inner, (1, 0)), (0, 1), value=count)[: bags + 1]


@case(
    """
    (Tensor ids, Tensor words, Tensor places, int padding=-1) -> Tensor
    tensors: {ids: "index[*B, T]", words: "float[V, D]", places: "float[P, D]", result: "float[*B, T, D]"}
    checks: [T <= P]
    compute: |
      word = gather(words, V, ids)
      return where(ids == padding, detach(word), word) * sqrt(D) + gather(places, P, arange(T))
    """,
    lambda a, b, c: (below(6, a, b, dtype=torch.int32), real(6, c), real(b + 2, c), 1),
    quick=True,
)
def embedding(ids, words, places, padding):
    word = F.embedding(ids, words, padding)
    return word * words.shape[1] ** 0.5 + places[: ids.shape[-1]]


@case(
    """
    (Tensor ids, Tensor table, Tensor weights) -> (Tensor total, Tensor largest)
    tensors:
      ids: index[B, L]
      table: float[V, D]
      weights: float[B, L]
      total: float[B, D]
      largest: float[B, D]
    compute: |
      rows = gather(table, V, ids)
      return sum(rows * weights, L), amax(rows, L)
    """,
    lambda a, b, c: (below(9, a, b), real(9, c), real(a, b)),
    empty=False,
)
def embedding_bag(ids, table, weights):
    total = F.embedding_bag(ids, table, mode="sum", per_sample_weights=weights)
    return total, F.embedding_bag(ids, table, mode="max")


@case(
    """
    (Tensor values, Tensor offsets) -> Tensor
    tensors: {values: "float[N, D]", offsets: "index[O=B+1]", result: "float[B, D]"}
    compute: |
      start, end = gather(offsets, O, arange(B)), gather(offsets, O, arange(B) + 1)
      inside = (start <= arange(N)) & (arange(N) < end)
      return sum(where(inside, values, 0), N) / maximum(end - start, 1)
    """,
    lambda a, b, c: (real(b, c), _offsets(a, b)),
)
def ragged_mean(values, offsets):
    spans = zip(offsets.tolist(), offsets[1:].tolist())
    means = [values[a:b].sum(0, True) / max(b - a, 1) for a, b in spans]
    return torch.cat([values[:0], *means])


@case(
    """
    (Tensor values, Tensor offsets, int length, float pad) -> Tensor
    tensors: {values: "float[N, D]", offsets: "index[O=B+1]", result: "float[B, L=length, D]"}
    compute: |
      at = gather(offsets, O, arange(B)) + arange(L)
      return gather(values, N, where(at < gather(offsets, O, arange(B) + 1), at, -1), fill=pad)
    """,
    lambda a, b, c: (real(b, c), _offsets(a, b), 3, -2.5),
)
def ragged_to_padded(values, offsets, length, pad):
    result = values.new_full((len(offsets) - 1, length, values.shape[1]), pad)
    for row, (a, b) in enumerate(zip(offsets.tolist(), offsets[1:].tolist())):
        result[row, : min(b - a, length)] = values[a:b][:length]
    return result + values[:0].sum()


@case(
    """
    (Tensor image, Tensor points) -> Tensor
    tensors: {image: "float[N, C, H, W]", points: "float[N, P, XY=2]", result: "float[N, C, P]"}
    compute: |
      u, v = unbind(points, XY)
      x, y = ((u + 1) * W - 1) / 2, ((v + 1) * H - 1) / 2
      left, top = cast(floor(x), int64), cast(floor(y), int64)
      upper, lower = gather(image, H, top, fill=0), gather(image, H, top + 1, fill=0)
      above = lerp(gather(upper, W, left, fill=0), gather(upper, W, left + 1, fill=0), x - left)
      below = lerp(gather(lower, W, left, fill=0), gather(lower, W, left + 1, fill=0), x - left)
      return lerp(above, below, y - top)
    """,
    lambda a, b, c: (real(2, 3, a, b), real(2, c, 2) * 0.7),
    empty=False,
)
def bilinear(image, points):
    return F.grid_sample(image, points[:, None], align_corners=False)[:, :, 0]


@case(
    """
    (Tensor x, int shift, int pad) -> (Tensor flipped, Tensor rolled, Tensor mirrored, Tensor strided)
    tensors:
      x: float[N, C, T]
      mirrored: float[N, C, U=T + 2 * pad]
      strided: float[N, C, V=(T + 1) // 2]
    compute: |
      at = abs(arange(U) - pad)
      mirrored = gather(x, T, minimum(at, 2 * (T - 1) - at))
      rolled = gather(x, T, (arange(T) - shift) % T)
      return gather(x, T, T - 1 - arange(T)), rolled, mirrored, gather(x, T, 2 * arange(V))
    """,
    lambda a, b, c: (real(a, b, c + 2), b - 4, 2),
    empty=False,
)
def rearrange(x, shift, pad):
    return x.flip(2), x.roll(shift, 2), F.pad(x, (pad, pad), "reflect"), x[..., ::2]


@case(
    """
    (Tensor(a!) state, Tensor x, Tensor weight) -> Tensor
    tensors: {state: "float[B, C, K]", x: "float[B, C]", weight: "param[C, K]"}
    compute: |
      state[...] = gather(state, K, arange(K) + 1, fill=detach(x))
      return detach(sum(state * weight, K))
    """,
    lambda a, b, c: (real(a, b, c), real(a, b), real(b, c)),
    empty=False,
)
@torch.no_grad()
def shift_state(state, x, weight):
    state.copy_(torch.cat([state[..., 1:], x[..., None]], -1))
    return (state * weight).sum(-1)


@case(
    """
    (Tensor x, Tensor weights, int bins) -> (Tensor counts, Tensor mass)
    tensors: {x: "float[B, *S]", weights: "float[B, *S]", counts: "int32[K=bins]", mass: "float[K]"}
    compute: |
      bin = clamp(cast(x * bins, int64), 0, bins - 1)
      return scatter_sum(1, K, bin), scatter_sum(weights, K, bin)
    """,
    lambda a, b, c: (unit(a, b, c), real(a, b, c), 8),
)
def histogram(x, weights, bins):
    places = (x.flatten() * bins).long().clamp(0, bins - 1)
    mass = x.new_zeros(bins).index_add(0, places, weights.flatten())
    return places.bincount(minlength=bins).int(), mass


@case(
    """
    (Tensor x, Tensor score, Tensor source, Tensor target) -> Tensor
    tensors: {x: "float[N, H, D]", score: "float[E, H]", source: "index[E]", target: "index[E]"}
    compute: |
      share = exp(score) / gather(scatter_sum(exp(score), N, target), N, target)
      return x + scatter_sum(share * gather(x, N, source), N, target)
    """,
    lambda a, b, c: (real(b, 2, a), real(c, 2), below(b, c), below(b, c)),
)
def graph_attention(x, score, source, target):
    totals = x.new_zeros(x.shape[:2]).index_add(0, target, score.exp())
    return x.index_add(0, target, (score.exp() / totals[target])[..., None] * x[source])


@case(
    """
    (Tensor logits) -> (Tensor gate, Tensor expert, Tensor balance)
    tensors: {logits: "float[T, E]", gate: "float[T, Top=2]", expert: "int32[T, Top]"}
    compute: |
      p = softmax(logits, E)
      first = argmax(logits, E)
      expert = stack([first, argmax(where(arange(E) == first, -inf, logits), E)], Top)
      gate = gather(p, E, expert)
      return gate / sum(gate, Top), expert, sum(scatter_sum(1 / T, E, expert) * mean(p, T))
    """,
    lambda a, b, c: (real(max(a * b, 1), c + 1),),
    empty=False,
)
def top_two_router(logits):
    p = logits.softmax(1)
    # `topk` leaves the order of ties open.
    gate, expert = (x[:, :2] for x in p.sort(dim=1, descending=True, stable=True))
    load = expert.flatten().bincount(minlength=p.shape[1]).double() / len(p)
    return gate / gate.sum(1, True), expert.int(), load @ p.mean(0)


@case(
    """
    (Tensor x, Tensor scale, float cut) -> (Tensor high, Tensor low, Tensor column, Tensor rows)
    tensors: {x: "float[N, D]", scale: "param[D]"}
    compute: |
      y = softmax(x * scale, D) + x
      total = sum(x, D)
      return y[x > cut], exp(x)[x < -cut], (arange(D) + 0 * arange(N))[x > cut], total[any(x > cut, D)]
    """,
    lambda a, b, c: (real(a * b, c), real(c), 0.5),
    quick=True,
)
def selections(x, scale, cut):
    y, high = (x * scale).softmax(1) + x, x > cut
    return y[high], x.exp()[x < -cut], high.nonzero()[:, 1], x.sum(1)[high.any(1)]


@case(
    """
    (Tensor x, Tensor order, Tensor keep) -> (Tensor picked, Tensor pairs, Tensor kept)
    tensors: {x: "any[N, D]", order: "index[M]", keep: "bool[N, D]", picked: "any[M, D]", pairs: "any[N, D, Two=2]"}
    compute: |
      pairs = stack([where(keep, x, 1), gather(x, D, arange(D) + 1, fill=0)], Two)
      return gather(x, N, order), pairs, x[keep]
    """,
    lambda a, b, c: (_anything(a + b, b, c), below(b, a), flags(b, c)),
)
def move_anything(x, order, keep):
    shifted = torch.cat([x[:, 1:], torch.zeros_like(x[:, :1])], 1)
    return x[order], torch.stack([x.where(keep, x.new_ones(())), shifted], -1), x[keep]


@case(
    """
    (Tensor a, Tensor b, int base) -> (Tensor floored, Tensor truncated, Tensor rest, Tensor ratio, Tensor digits)
    tensors: {a: "int32[N, D]", b: "int64[D]", truncated: int16}
    compute: |
      digits = sum(abs(a) // base ** (arange(D) % 4) % base, D)
      return a // b, div(a, b, rounding_mode="trunc"), a % b - fmod(a, b), a / b, digits
    """,
    lambda a, b, c: (
        below(2**20, a * b, c, dtype=torch.int32) - 2**19,
        (below(9, c) + 1) * (below(2, c) * 2 - 1),
        7,
    ),
)
def integer_division(a, b, base):
    digits = (a.abs() // base ** (torch.arange(len(b)) % 4) % base).sum(1)
    truncated = a.div(b, rounding_mode="trunc").short()
    return a // b, truncated, a % b - a.fmod(b), a / b, digits


@case(
    """
    (int rows, int columns, int? window=None) -> Tensor
    tensors: {result: "bool[R=rows, C=columns]"}
    compute: |
      seen = arange(C) <= arange(R)
      return seen if window is None else seen & (arange(R) - arange(C) < window)
    """,
    lambda a, b, c: (b, c, 2 if a % 2 else None),
)
def sliding_mask(rows, columns, window):
    seen = torch.ones(rows, columns, dtype=torch.bool).tril()
    return seen if window is None else seen.triu(1 - window)


@case(
    """
    (Tensor x) -> (Tensor symmetric, Tensor trace, Tensor running)
    tensors: {x: "float[B, N, M=N]", running: "float[B, N, K=M]"}
    compute: |
      diagonal = gather(x, M, arange(N))
      running = sum(where(arange(M) <= arange(K), x, 0), M)
      return x - diagonal - gather(diagonal, N, arange(M)), sum(diagonal, N), running
    """,
    lambda a, b, c: (real(a, b, b),),
)
def square_matrices(x):
    diagonal = x.diagonal(0, 1, 2)
    return x - diagonal[..., None] - diagonal[:, None], diagonal.sum(1), x.cumsum(2)


@case(
    """
    (Tensor x, Tensor total, Tensor count) -> (Tensor previous, Tensor share)
    tensors: {x: "float[B, T]", total: "int64[B, T]", count: "int64[B, T]"}
    compute: |
      flipped = gather(x, T, T - 1 - arange(T))
      return gather(flipped, T, arange(T) - 1, fill=0), gather(total // count, T, arange(T) + 1, fill=-1)
    """,
    lambda a, b, c: (real(b, c), below(99, b, c), below(9, b, c) + 1),
    empty=False,
)
def filled_places_raise_nothing(x, total, count):
    return F.pad(x.flip(1), (1, -1)), F.pad(total // count, (-1, 1), value=-1)


@case(
    """
    (Tensor x, Tensor(a!) codes, Tensor(b!) seen, Tensor(c!) gain) -> Tensor
    tensors: {x: "float[N, D]", codes: "int8[N, D]", seen: "bool[D]", gain: "param[D]"}
    compute: |
      y = x * gain
      codes[...] = x * 64
      seen[...] = seen | any(x > 1, N)
      gain[...] = gain + sum(codes, N) / 64
      return y * y
    """,
    lambda a, b, c: (real(b, c), below(9, b, c, dtype=torch.int8), flags(c), real(c)),
)
def observer(x, codes, seen, gain):
    y = x * gain.clone()
    codes.copy_((x.detach() * 64).clamp(-128, 127))
    seen |= (x > 1).any(0)
    gain += (x.detach() * 64).trunc().sum(0) / 64
    return y * y


@case(
    """
    (Tensor x, Tensor gain, int dim) -> (Tensor winners, Tensor place, Tensor ties, Tensor ranks)
    compute: |
      y = x * gain + x * x / 3
      top = y == amax(y, dim)
      return y[top], argmax(y), sum(top, dim), arange(...)[x > 0]
    """,
    lambda a, b, c: (real(a, b, c), real(b, 1), a % 3),
)
def hard_max(x, gain, dim):
    y = x * gain + x * x / 3
    top = y == y.amax(dim, True)
    return y[top], y.argmax(), top.sum(dim), (x > 0).flatten().nonzero()[:, 0]
