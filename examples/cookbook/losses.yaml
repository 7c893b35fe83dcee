# Losses.

- func: losses::mse_loss(Tensor x, Tensor target) -> Tensor
  tensors:
    x: float[*S]
    target: float[*S]
  compute: mean((x - target) ** 2)
  reference: F.mse_loss(x, target)

- func: losses::huber_loss(Tensor x, Tensor target, float delta=1.0) -> Tensor
  tensors:
    x: float[*S]
    target: float[*S]
  checks:
    - delta > 0
  compute: |
    gap = abs(x - target)
    return mean(where(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta)))
  reference: F.huber_loss(x, target, delta=delta)

- func: losses::cross_entropy(Tensor logits, Tensor target) -> Tensor
  tensors:
    logits: float[N, V]
    target: index[N]
  compute: -mean(gather(log_softmax(logits, V), V, target))
  reference: F.cross_entropy(logits, target.long())

- func: losses::kl_divergence(Tensor log_q, Tensor p) -> Tensor
  tensors:
    log_q: float[N, V]
    p: float[N, V]
  compute: sum(xlogy(p, p) - p * log_q) / N
  reference: F.kl_div(log_q, p, reduction="batchmean")
  samples:
    p: uniform(0.01, 1)

- func: losses::hinge_loss(Tensor x, Tensor target) -> Tensor
  tensors:
    x: float[*S]
    target: float[*S]
  compute: mean(relu(1 - x * target))
  reference: F.relu(1 - x * target).mean()

- func: losses::triplet_loss(Tensor anchor, Tensor positive, Tensor negative, float margin=1.0) -> Tensor
  tensors:
    anchor: float[N, D]
    positive: float[N, D]
    negative: float[N, D]
  checks:
    - margin > 0
  compute: mean(relu(norm(anchor - positive + 1e-6, D) - norm(anchor - negative + 1e-6, D) + margin))
  reference: F.triplet_margin_loss(anchor, positive, negative, margin)

- func: losses::focal_loss(Tensor x, Tensor target, float gamma=2.0) -> Tensor
  tensors:
    x: float[*S]
    target: float[*S]
  compute: |
    p = sigmoid(x)
    miss = p + target - 2 * p * target
    return mean((softplus(x) - x * target) * miss ** gamma)
  reference: >-
    (F.binary_cross_entropy_with_logits(x, target, reduction="none") * (x.sigmoid() + target - 2 *
    x.sigmoid() * target) ** gamma).mean()
  samples:
    target: uniform(0, 1)

- func: losses::dice_loss(Tensor x, Tensor target) -> Tensor
  tensors:
    x: float[N, P]
    target: float[N, P]
  compute: |
    p = sigmoid(x)
    return mean(1 - (2 * sum(p * target, P) + 1) / (sum(p, P) + sum(target, P) + 1))
  reference: >-
    (1 - (2 * (x.sigmoid() * target).sum(1) + 1) / (x.sigmoid().sum(1) + target.sum(1) + 1)).mean()
  samples:
    target: uniform(0, 1)

- func: losses::total_variation(Tensor x) -> Tensor
  tensors:
    x: float[N, C, H, W]
  compute: |
    down = gather(x, H, minimum(arange(H) + 1, H - 1)) - x
    right = gather(x, W, minimum(arange(W) + 1, W - 1)) - x
    return sum(abs(down) + abs(right))
  reference: x.diff(dim=2).abs().sum() + x.diff(dim=3).abs().sum()
