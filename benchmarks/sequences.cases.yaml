# Each loop's `formula` is a Python loop over `unbind`ed inputs, in float32:
#   opmill bench examples/sequences.yaml --cases benchmarks/sequences.cases.yaml --peers eager
# `--peers torch` times gated_delta beside the chunked form of transformers, if that is installed.

- op: selective_scan
  formula: |
    step, h, ys = F.softplus(delta.float()), 0, []
    steps = (x.float().permute(2, 0, 1).contiguous().unbind() for x in (step, step * u, B, C))
    for own, pushed, b, c in zip(*steps):
        h = torch.exp(own[..., None] * A) * h + pushed[..., None] * b[:, None]
        ys.append((h @ c[..., None])[..., 0])
    return ((torch.stack(ys, 2) + u * D[:, None]) * F.silu(z)).to(u.dtype), h
  cases:
    - size: cache
      name: Mamba-130M, 256 tokens
      arguments:
        u: randn(1, 1536, 256)
        delta: randn(1, 1536, 256) - 3
        A: -16 * rand(1536, 16).float()
        B: randn(1, 16, 256)
        C: randn(1, 16, 256)
        D: randn(1536).float()
        z: randn(1, 1536, 256)
    - size: memory
      name: Mamba-130M, 2048 tokens
      arguments:
        u: randn(1, 1536, 2048)
        delta: randn(1, 1536, 2048) - 3
        A: -16 * rand(1536, 16).float()
        B: randn(1, 16, 2048)
        C: randn(1, 16, 2048)
        D: randn(1536).float()
        z: randn(1, 1536, 2048)

- op: wkv
  formula: |
    rate, outs = decay.exp(), []
    top = bottom = torch.zeros_like(k[:, 0], dtype=torch.float32)
    peak = top - 1e38
    for key, value in zip(k.float().unbind(1), v.float().unbind(1)):
        bonus, faded = first + key, peak - rate
        m = torch.maximum(peak, bonus)
        old, new = torch.exp(peak - m), torch.exp(bonus - m)
        outs.append((old * top + new * value) / (old * bottom + new))
        peak = torch.maximum(faded, key)
        old, new = torch.exp(faded - peak), torch.exp(key - peak)
        top, bottom = old * top + new * value, old * bottom + new
    return torch.stack(outs, 1).to(k.dtype)
  cases:
    - size: cache
      name: RWKV-4 169M, 4 x 256 tokens
      arguments:
        k: randn(4, 256, 768)
        v: randn(4, 256, 768)
        decay: randn(768).float()
        first: randn(768).float()

- op: spike
  formula: |
    v, fired = 0, []
    for current in x.float().unbind():
        v = v + (current - v) / tau
        soft, over = torch.sigmoid(slope * (v - 1)), v > 1
        fired.append(over + (soft - soft.detach()))
        v = v.masked_fill(over, 0)
    return torch.stack(fired).to(x.dtype), v.to(x.dtype)
  cases:
    - size: cache
      name: spoken digits, 100 steps
      arguments:
        x: 2 * randn(100, 32, 512)

- op: gated_delta
  formula: |
    s, ys = initial, []
    for q1, k1, v1, g1, beta1 in zip(*(x.float().unbind(1) for x in (q, k, v, g, beta))):
        s = s * g1.exp()[..., None, None]
        error = (v1[:, :, None] - k1[:, :, None] @ s) * beta1[..., None, None]
        s = torch.addcmul(s, k1[..., None], error)
        ys.append((q1[:, :, None] @ s)[:, :, 0])
    return torch.stack(ys, 1).to(v.dtype), s
  peers:
    # It divides q by the root of K.
    chunked: |
      from transformers.models.qwen3_next import modeling_qwen3_next as qwen
      return qwen.torch_chunk_gated_delta_rule(
          q * q.shape[-1] ** 0.5, k, v, g, beta, initial_state=initial, output_final_state=True
      )
  cases:
    - size: cache
      name: 16 heads, one step
      arguments:
        q: randn(1, 1, 16, 128)
        k: randn(1, 1, 16, 128) / 12
        v: randn(1, 1, 16, 128)
        g: -rand(1, 1, 16).float()
        beta: rand(1, 1, 16)
        initial: randn(1, 16, 128, 128).float()
    - size: memory
      name: 16 heads, 256 steps
      arguments:
        q: randn(1, 256, 16, 128)
        k: randn(1, 256, 16, 128) / 12
        v: randn(1, 256, 16, 128)
        g: -rand(1, 256, 16).float()
        beta: rand(1, 256, 16)
        initial: randn(1, 16, 128, 128).float()

- op: sinkhorn
  formula: |
    p = scores.float().softmax(-1)
    for _ in range(rounds):
        p = p / p.sum(-2, keepdim=True)
        p = p / p.sum(-1, keepdim=True)
    return p.to(scores.dtype)
  cases:
    - size: cache
      name: 4096 mixing matrices of 4 x 4
      arguments:
        scores: randn(4096, 4, 4)
    - size: cache
      name: 8 matchings of 128 x 128
      arguments:
        scores: randn(8, 128, 128)

- op: topk_softmax
  formula: |
    p = gating.float().softmax(-1)
    chosen = torch.topk(p + bias, k).indices
    w = p.gather(1, chosen)
    return w / w.sum(1, keepdim=True), chosen.int()
  cases:
    - size: cache
      name: 64 experts, 4096 tokens
      arguments:
        gating: randn(4096, 64)
        bias: rand(64).float() / 100
        k: 8
    - size: cache
      name: 256 experts, 4096 tokens
      arguments:
        gating: randn(4096, 256)
        bias: rand(256).float() / 100
        k: 8

- op: top_p
  formula: |
    ranked = probs.sort(descending=True).values.float()
    least = torch.where(ranked.cumsum(1) - ranked < p[:, None], ranked, inf).amin(1, keepdim=True)
    kept = torch.where(probs >= least, probs, 0)
    return kept / kept.sum(1, keepdim=True)
  cases:
    - size: cache
      name: 8 sequences, 150,000 tokens
      arguments:
        probs: (4 * randn(8, 150000)).softmax(1)
        p: torch.full((8,), 0.9)
