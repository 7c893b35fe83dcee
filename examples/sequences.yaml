# Recurrences, loops over time, and order: the ops that a Python loop or a sort makes slow.
- func: sequences::selective_scan(Tensor u, Tensor delta, Tensor A, Tensor B, Tensor C, Tensor? D=None, Tensor? z=None) -> (Tensor out, Tensor last)
  doc: Mamba's scan.
  tensors:
    u: float[Batch, Dim, T]
    delta: float[Batch, Dim, T]
    A: param[Dim, N]
    B: float[Batch, N, T]
    C: float[Batch, N, T]
    D: param[Dim]
    z: float[Batch, Dim, T]
    last: acc[Batch, Dim, N]
  compute: |
    step = softplus(delta)
    h = recurrence(exp(step * A), step * B * u, T)
    y = sum(h * C, N) + u * default(D, 0)
    return y if z is None else y * silu(z), gather(h, T, T - 1, fill=0)

- func: sequences::wkv(Tensor k, Tensor v, Tensor decay, Tensor first) -> Tensor
  doc: RWKV-4's attention, with a running maximum so that nothing overflows.
  tensors:
    k: float[B, T, C]
    v: float[B, T, C]
    decay: param[C]
    first: param[C]
  compute: |
    top, bottom, peak = 0, 0, -1e38
    for t in T:
        m = maximum(peak, first + k[t])
        old, new = exp(peak - m), exp(first + k[t] - m)
        out[t] = (old * top + new * v[t]) / (old * bottom + new)
        m = maximum(peak - exp(decay), k[t])
        old, new = exp(peak - exp(decay) - m), exp(k[t] - m)
        top, bottom, peak = old * top + new * v[t], old * bottom + new, m
    return out

- func: sequences::gated_delta(Tensor q, Tensor k, Tensor v, Tensor g, Tensor beta, Tensor? initial=None) -> (Tensor out, Tensor state)
  doc: The gated delta rule. Its state is a matrix, and each step reduces over it.
  tensors:
    q: float[B, T, H, K]
    k: float[B, T, H, K]
    v: float[B, T, H, V]
    g: param[B, T, H]
    beta: float[B, T, H]
    initial: param[B, H, K, V]
    out: float[B, T, H, V]
    state: acc[B, H, K, V]
  compute: |
    s = default(initial, 0)
    for t in T:
        s = s * exp(g[t])
        s = s + k[t] * (v[t] - sum(s * k[t], K)) * beta[t]
        y[t] = sum(s * q[t], K)
    return y, s

- func: sequences::sinkhorn(Tensor scores, int rounds=20) -> Tensor
  tensors:
    scores: float[..., I, J]
  compute: |
    p = softmax(scores, J)
    for _ in range(rounds):
        p = p / sum(p, I)
        p = p / sum(p, J)
    return p

- func: sequences::topk_softmax(Tensor gating, Tensor? bias, int k) -> (Tensor weights, Tensor ids)
  doc: Routes each token to k experts.
  tensors:
    gating: float[T, E]
    bias: param[E]
    weights: float32[T, K=k]
    ids: int32[T, K]
  checks:
    - 0 < k <= E
  compute: |
    p = softmax(gating, E)
    _, chosen = topk(p + default(bias, 0), E, K)
    w = gather(p, E, chosen)
    return w / sum(w, K), chosen

- func: sequences::top_p(Tensor probs, Tensor p) -> Tensor
  doc: Keeps the likeliest tokens that together reach p, and scales them to sum to one.
  tensors:
    probs: float[B, V]
    p: param[B]
  compute: |
    ranked, _ = sort(probs, V, descending=True)
    least = amin(where(cumsum(ranked, V, exclusive=True) < p, ranked, inf), V)
    kept = where(probs >= least, probs, 0)
    return kept / sum(kept, V)

- func: sequences::spike(Tensor x, float tau=2.0, float slope=4.0) -> (Tensor fired, Tensor potential)
  doc: Leaky integrate-and-fire neurons. A sigmoid stands in for the step in the gradient.
  tensors:
    x: float[T, B, N]
  checks:
    - tau >= 1
  compute: |
    v = 0
    for t in T:
        v = v + (x[t] - v) / tau
        soft = sigmoid(slope * (v - 1))
        fired[t] = where(v > 1, 1.0, 0.0) + (soft - detach(soft))
        v = where(v > 1, 0, v)
    return fired, v
