# The fused ops of language models.

- func: language_models::swiglu(Tensor gate, Tensor up) -> Tensor
  compute: silu(gate) * up
  reference: F.silu(gate) * up

- func: language_models::geglu(Tensor gate, Tensor up) -> Tensor
  compute: gelu(gate, approximate="tanh") * up
  reference: F.gelu(gate, approximate="tanh") * up

- func: language_models::gemma_rms_norm(Tensor x, Tensor weight, float eps=1e-06) -> Tensor
  tensors:
    x: float[T, D]
    weight: float[D]
  compute: x * rsqrt(mean(x * x, D) + eps) * (1 + weight)
  reference: F.rms_norm(x, x.shape[-1:], 1 + weight, eps)

- func: language_models::dynamic_tanh(Tensor x, Tensor alpha, Tensor weight, Tensor bias) -> Tensor
  tensors:
    x: float[T, D]
    alpha: float[1]
    weight: float[D]
    bias: float[D]
  compute: tanh(alpha * x) * weight + bias
  reference: torch.tanh(alpha * x) * weight + bias

- func: language_models::rope_halves(Tensor x, Tensor cos, Tensor sin) -> Tensor
  doc: Rotary embedding, as in Llama.
  tensors:
    x: float[B, H, T, (Half=2, D)]
    cos: float[B|1, T, D]
    sin: float[B|1, T, D]
  compute: |
    a, b = unbind(x, Half)
    return stack([a * cos - b * sin, b * cos + a * sin], Half)
  reference: >-
    x * cos.repeat(1, 1, 2)[:, None] + torch.cat([-x[..., cos.size(2):], x[..., :cos.size(2)]], -1)
    * sin.repeat(1, 1, 2)[:, None]

- func: language_models::rope_pairs(Tensor x, Tensor cos, Tensor sin) -> Tensor
  doc: Rotary embedding of neighbours, as in GPT-J.
  tensors:
    x: float[H, T, (D, Pair=2)]
    cos: float[T, D]
    sin: float[T, D]
  compute: |
    a, b = unbind(x, Pair)
    return stack([a * cos - b * sin, b * cos + a * sin], Pair)
  reference: >-
    torch.stack([x[..., ::2] * cos - x[..., 1::2] * sin, x[..., 1::2] * cos + x[..., ::2] * sin],
    -1).flatten(-2)

- func: language_models::rope_cached(Tensor(a!) x, Tensor position, Tensor cache) -> ()
  doc: In place, with the angles of each token looked up.
  tensors:
    x: float[T, H, (Half=2, D)]
    position: index[T]
    cache: float[P, (Half, D)]
  compute: |
    cos, sin = unbind(gather(cache, P, position), Half)
    a, b = unbind(x, Half)
    x[...] = stack([a * cos - b * sin, b * cos + a * sin], Half)
  reference: >-
    x.copy_(x * cache[position][:, None].chunk(2, -1)[0].repeat(1, 1, 2) + x.roll(x.size(2) // 2,
    -1) * torch.cat([-cache[position][:, None].chunk(2, -1)[1], cache[position][:, None].chunk(2,
    -1)[1]], -1))

- func: language_models::softcap_cross_entropy(Tensor logits, Tensor target, float cap=30.0) -> Tensor
  tensors:
    logits: float[T, V]
    target: index[T]
  compute: -mean(gather(log_softmax(cap * tanh(logits / cap), V), V, target))
  reference: F.cross_entropy(cap * torch.tanh(logits / cap), target.long())

- func: language_models::jensen_shannon(Tensor log_q, Tensor log_p) -> Tensor
  tensors:
    log_q: float[T, V]
    log_p: float[T, V]
  compute: |
    p, q = exp(log_p), exp(log_q)
    log_m = log(0.5 * (p + q))
    return sum(0.5 * (p * (log_p - log_m) + q * (log_q - log_m))) / T
  reference: >-
    (0.5 * (log_p.exp() * log_p + log_q.exp() * log_q) - torch.xlogy(0.5 * (log_p.exp() +
    log_q.exp()), 0.5 * (log_p.exp() + log_q.exp()))).sum() / len(log_q)

- func: language_models::total_variation_distance(Tensor p, Tensor q) -> Tensor
  tensors:
    p: float[T, V]
    q: float[T, V]
  compute: 0.5 * sum(abs(p - q)) / T
  reference: 0.5 * (p - q).abs().sum() / len(p)

- func: language_models::embed(Tensor words, Tensor places, Tensor token) -> Tensor
  doc: Word and position embeddings.
  tensors:
    words: float[V, D]
    places: float[T, D]
    token: index[B, T]
    result: float[B, T, D]
  compute: gather(words, V, token) + places
  reference: F.embedding(token, words) + places

- func: language_models::combine_experts(Tensor outputs, Tensor slot, Tensor share) -> Tensor
  doc: Each token takes back its experts' outputs.
  tensors:
    outputs: float[S, D]
    slot: index[T, K]
    share: float[T, K]
    result: float[T, D]
  compute: sum(gather(outputs, S, slot) * share, K)
  reference: (outputs[slot] * share[..., None]).sum(1)

- func: language_models::causal_conv(Tensor x, Tensor weight) -> Tensor
  doc: Mamba's short depthwise convolution.
  tensors:
    x: float[B, C, T]
    weight: float[C, K]
  checks:
    - C * T * K > 0
  compute: silu(sum(gather(x, T, arange(T) + arange(K) - (K - 1), fill=0) * weight, K))
  reference: >-
    F.silu(F.conv1d(F.pad(x, (weight.size(1) - 1, 0)), weight[:, None], groups=len(weight)))
  samples:
    K: [4, 2]

- func: language_models::repeat_heads(Tensor x, int times) -> Tensor
  doc: Grouped-query attention's copy of the keys.
  tensors:
    x: float[B, H, T, D]
    result: float[B, (H, R=times), T, D]
  compute: x
  reference: x.repeat_interleave(times, 1)
