"""Losses, distances, statistics and optimisers."""

import torch
import torch.nn.functional as F
from catalogue import below, case, flags, real, unit


def _reduced(loss, reduction):
    return loss if reduction == "none" else getattr(loss, reduction)()


@case(
    """
    (Tensor logits, Tensor target, float alpha=0.25, float gamma=2.0, str reduction="none") -> Tensor
    compute: |
      p = sigmoid(logits)
      entropy = -target * logsigmoid(logits) - (1 - target) * logsigmoid(-logits)
      loss = entropy * (1 - p * target - (1 - p) * (1 - target)) ** gamma
      if alpha >= 0:
          loss = loss * (alpha * target + (1 - alpha) * (1 - target))
      if reduction == "mean":
          return mean(loss)
      return sum(loss) if reduction == "sum" else loss
    """,
    lambda a, b, c: (
        real(a, b, c),
        unit(b, 1),
        0.25 if b > 2 else -1.0,
        1.5,
        ["none", "mean", "sum"][a % 3],
    ),
)
def focal_loss(logits, target, alpha, gamma, reduction):
    target, p = target.expand_as(logits), logits.sigmoid()
    loss = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
    loss = loss * (1 - p * target - (1 - p) * (1 - target)) ** gamma
    if alpha >= 0:
        loss = loss * (alpha * target + (1 - alpha) * (1 - target))
    return _reduced(loss, reduction)


@case(
    """
    (Tensor student, Tensor teacher, Tensor temperature) -> Tensor
    tensors: {student: "float[N, V]", teacher: "float[N, V]", temperature: "param[]"}
    compute: |
      p = log_softmax(teacher / temperature, V)
      return sum(exp(p) * (p - log_softmax(student / temperature, V))) / N
    """,
    lambda a, b, c: (real(a * b, c), real(a * b, c), unit() + 1),
)
def distillation(student, teacher, temperature):
    q, p = ((x / temperature).log_softmax(1) for x in (student, teacher))
    return F.kl_div(q, p, reduction="batchmean", log_target=True)


@case(
    """
    (Tensor x, Tensor target, float delta=1.0, Tensor? weight=None) -> Tensor
    compute: |
      error = abs(x - target)
      return mean(where(error < delta, 0.5 * error ** 2, delta * (error - 0.5 * delta)) * default(weight, 1))
    """,
    lambda a, b, c: (real(a, b, c), real(a, 1, c), 0.7, unit(c) if b > 2 else None),
)
def huber_loss(x, target, delta, weight):
    loss = F.huber_loss(x, target.expand_as(x), "none", delta)
    return (loss if weight is None else loss * weight).mean()


@case(
    """
    (Tensor logits, Tensor labels) -> Tensor
    tensors: {logits: "float[N, C, *S]", labels: "index[N, *S]"}
    compute: |
      p, truth = softmax(logits, C), labels == arange(C)
      return 1 - mean((2 * sum(p * truth, N, S) + 1) / (sum(p, N, S) + sum(truth, N, S) + 1))
    """,
    lambda a, b, c: (real(a, b, c, 2), below(b, a, c, 2)),
    empty=False,
)
def dice_loss(logits, labels):
    p, dims = logits.softmax(1), (0, 2, 3)
    truth = F.one_hot(labels, logits.shape[1]).movedim(-1, 1)
    return 1 - ((2 * (p * truth).sum(dims) + 1) / ((p + truth).sum(dims) + 1)).mean()


@case(
    """
    (Tensor a, Tensor b, float temperature) -> Tensor
    tensors: {a: "float[N, D]", b: "float[M=N, D]"}
    compute: |
      logits = sum(a / norm(a, D) * (b / norm(b, D)), D) / temperature
      rows = logsumexp(logits, M) - gather(logits, M, arange(N))
      columns = -gather(log_softmax(logits, N), N, arange(M))
      return (mean(rows) + mean(columns)) / 2
    """,
    lambda a, b, c: (real(b, c + 1), real(b, c + 1), 0.5),
)
def contrastive_loss(a, b, temperature):
    logits, own = F.normalize(a) @ F.normalize(b).T / temperature, torch.arange(len(a))
    return (F.cross_entropy(logits, own) + F.cross_entropy(logits.T, own)) / 2


@case(
    """
    (Tensor logits, Tensor target, Tensor weight, float smoothing) -> (Tensor loss, Tensor z, Tensor correct)
    tensors: {logits: "float[N?, C]", target: "index[N?]", weight: "param[C]"}
    compute: |
      weighted = log_softmax(logits, C) * detach(weight)
      loss = -(1 - smoothing) * gather(weighted, C, target) - smoothing * mean(weighted, C)
      return loss, logsumexp(logits, C) ** 2, sum(argmax(logits, C) == target)
    """,
    lambda a, b, c: (real(*[a] * (a > 1), c), below(c, *[a] * (a > 1)), unit(c), 0.1),
)
def smoothed_entropy(logits, target, weight, smoothing):
    loss = F.cross_entropy(
        logits, target, weight.detach(), reduction="none", label_smoothing=smoothing
    )
    return loss, logits.logsumexp(-1) ** 2, (logits.argmax(-1) == target).sum()


@case(
    """
    (Tensor a, Tensor b, int dim=1, float eps=1e-08) -> Tensor
    compute: sum(a * b, dim) / (clamp(norm(a, dim), min=eps) * clamp(norm(b, dim), min=eps))
    """,
    lambda a, b, c: (real(a, b, c), real(a, b, c), a % 3 - 1, 1e-8),
)
def cosine_similarity(a, b, dim, eps):
    return F.cosine_similarity(a, b, dim, eps)


@case(
    """
    (Tensor a, Tensor b) -> (Tensor euclid, Tensor manhattan, Tensor chebyshev)
    tensors:
      a: float[B, N, D]
      b: float[B, M, D]
      euclid: float[B, N, M]
      manhattan: float[B, N, M]
      chebyshev: float[B, N, M]
    compute: return norm(a - b, D), norm(a - b, D, p=1), norm(a - b, D, p=inf)
    """,
    lambda a, b, c: (real(2, a, c), real(2, b, c)),
)
def distances(a, b):
    exact = "donot_use_mm_for_euclid_dist"
    return tuple(torch.cdist(a, b, p, exact) for p in (2, 1, torch.inf))


@case(
    """
    (Tensor a, Tensor b) -> Tensor
    tensors: {a: "float[B, N, X=3]", b: "float[B, M, X]"}
    compute: |
      squared = sum((a - b) ** 2, X)
      return mean(amin(squared, M), N) + mean(amin(squared, N), M)
    """,
    lambda a, b, c: (real(a, b, 3), real(a, c, 3)),
    empty=False,
)
def chamfer(a, b):
    squared = (a[:, :, None] - b[:, None]).square().sum(-1)
    return squared.min(2)[0].mean(1) + squared.min(1)[0].mean(1)


@case(
    """
    (Tensor x, int first, int second) -> Tensor
    compute: softmax(x, first) * mean(x, second) + sum(x, first, second)
    """,
    lambda a, b, c: (real(a, b, 2, c), a % 2 - 1, 1 + b % 2),
    quick=True,
)
def two_dims(x, first, second):
    return x.softmax(first) * x.mean(second, True) + x.sum((first, second), True)


@case(
    """
    (Tensor x, int[]? dim=None, int correction=1) -> (Tensor spread, Tensor centre, Tensor z)
    compute: |
      spread = sqrt(var(x, dim, correction=correction) + 1)
      return spread, mean(x, dim), (x - mean(x, dim)) / spread
    """,
    lambda a, b, c: (real(a + 1, b, c + 1), [None, [0, -1], [2], []][a % 4], b % 2),
)
def standardise(x, dim, correction):
    dim = dim or None  # Torch's gradient of `var` is infinite for an empty list.
    spread = (x.var(dim, correction=correction, keepdim=True) + 1).sqrt()
    z = (x - x.mean(dim, True)) / spread
    return spread.view(x.mean(dim).shape), x.mean(dim), z


@case(
    """
    (Tensor x, int? dim=None) -> (Tensor product, Tensor cubic, Tensor some, Tensor every, Tensor place)
    compute: return prod(x, dim), norm(x, dim, p=3), any(x > 1, dim), all(x, dim), argmin(x, dim)
    """,
    lambda a, b, c: (
        (real(a, b, c) * 0.1 + 1).where(below(20, a, b, c) > 0, 0),
        [None, 0, -1][c % 3],
    ),
)
def summary(x, dim):
    if dim is None:
        x, dim = x.flatten(), 0
    return x.prod(dim), x.norm(3, dim), (x > 1).any(dim), x.all(dim), x.argmin(dim)


@case(
    """
    (Tensor x, Tensor valid) -> Tensor
    tensors: {x: "float[B, T]", valid: "bool[B, T]"}
    compute: |
      count = clamp(sum(valid), min=1)
      centred = x - sum(x * valid) / count
      return centred * rsqrt(sum(centred ** 2 * valid) / count + 1e-2)
    """,
    lambda a, b, c: (real(a * b, c), flags(a * b, c)),
)
def masked_whiten(x, valid):
    count = max(int(valid.sum()), 1)
    centred = x - x[valid].sum() / count
    return centred * (centred[valid].square().sum() / count + 1e-2).rsqrt()


@case(
    """
    (Tensor x) -> Tensor
    tensors: {x: "float[B, N, M]"}
    compute: |
      x = log_softmax(log_softmax(x, M), N)
      return exp(log_softmax(log_softmax(x, M), N))
    """,
    lambda a, b, c: (real(a, b, c),),
)
def sinkhorn(x):
    return x.log_softmax(2).log_softmax(1).log_softmax(2).log_softmax(1).exp()


@case(
    """
    (Tensor(a!) p, Tensor g, Tensor(b!) m, Tensor(c!) v, Tensor(d!) step, float lr) -> Tensor
    tensors: {p: "float[*S]", g: "float[*S]", m: "param[*S]", v: "param[*S]", step: "int64[]"}
    compute: |
      step[...] = step + 1
      m[...] = lerp(m, g, 0.1)
      v[...] = lerp(v, g * g, 0.01)
      update = m / (1 - 0.9 ** step) / (sqrt(v / (1 - 0.99 ** step)) + 1e-6) + 0.01 * p
      trust = where((norm(p) > 0) & (norm(update) > 0), norm(p) / norm(update), 1)
      p[...] = p - lr * trust * update
      return detach(trust)
    """,
    lambda a, b, c: (*real(3, a, b, c), unit(a, b, c), torch.tensor(b), 0.1),
)
@torch.no_grad()
def lamb_step(p, g, m, v, step, lr):
    count = int(step.add_(1))
    m.lerp_(g, 0.1)
    v.lerp_(g * g, 0.01)
    update = m / (1 - 0.9**count) / ((v / (1 - 0.99**count)).sqrt() + 1e-6) + 0.01 * p
    trust = (p.norm() / update.norm()).nan_to_num(1)
    p.sub_(lr * trust * update)
    return trust


@case(
    """
    (Tensor(a!) g, float limit, Scalar? bound=None) -> Tensor
    compute: |
      total = norm(g)
      scaled = g * clamp(limit / (total + 1e-6), max=1)
      g[...] = scaled if bound is None else clamp(scaled, -bound, bound)
      return total
    """,
    lambda a, b, c: (real(a, b, c), 5.0, [None, 0.25, 1][a % 3]),
)
def clip_gradient(g, limit, bound):
    total = g.norm()
    g.mul_((limit / (total + 1e-6)).clamp(max=1))
    if bound is not None:
        g.clamp_(-bound, bound)
    return total


@case(
    """
    (Tensor(a!) p, Tensor g, Tensor(b!) rows, Tensor(c!) columns, float lr) -> ()
    tensors: {p: "float[R, C]", g: "float[R, C]", rows: "param[R]", columns: "param[C]"}
    compute: |
      rows[...] = lerp(rows, mean(g * g, C), 0.2)
      columns[...] = lerp(columns, mean(g * g, R), 0.2)
      update = g * rsqrt(rows / mean(rows) * columns)
      p[...] = p - lr * update / maximum(sqrt(mean(update * update)), 1)
    """,
    lambda a, b, c: (real(b, c), real(b, c), unit(b), unit(c), 0.1),
)
@torch.no_grad()
def adafactor_step(p, g, rows, columns, lr):
    rows.lerp_(g.square().mean(1), 0.2)
    columns.lerp_(g.square().mean(0), 0.2)
    update = g / torch.outer(rows / rows.mean(), columns).sqrt()
    p.sub_(lr * update / update.square().mean().sqrt().clamp(min=1))


@case(
    """
    (Tensor x, Tensor(a!) codebook, Tensor(b!) usage, float decay) -> (Tensor quantised, Tensor code)
    tensors: {x: "float[N, D]", codebook: "param[K, D]", usage: "param[K]", quantised: "float[N, D]"}
    compute: |
      code = argmin(sum((x - codebook) ** 2, D), K)
      quantised = x + detach(gather(codebook, K, code) - x)
      usage[...] = usage * decay + scatter_sum(1 - decay, K, code)
      codebook[...] = lerp(codebook, scatter_sum(x, K, code) / usage, 1 - decay)
      return quantised, code
    """,
    lambda a, b, c: (real(c, b), real(a, b), unit(a), 0.75),
)
def codebook_ema(x, codebook, usage, decay):
    code = torch.cdist(x, codebook).argmin(1)
    quantised = x + (codebook[code] - x).detach()
    usage.mul_(decay).add_(code.bincount(minlength=len(usage)) * (1 - decay))
    totals = torch.zeros_like(codebook).index_add(0, code, x.detach())
    codebook.lerp_(totals / usage[:, None], 1 - decay)
    return quantised, code


@case(
    """
    (Tensor x) -> (Tensor peak, Tensor sparsity)
    tensors: {x: "float[N, *S]"}
    compute: return norm(x, S, p=inf) ** 2, norm(x, S, p=0.5)
    """,
    lambda a, b, c: (real(a, b, c).round(),),
    empty=False,
)
def norms_at_ties_and_zeros(x):
    peak, sparsity = (x.flatten(1).norm(p, 1) for p in (torch.inf, 0.5))
    return peak**2, sparsity
