# What serving and recommendation systems write by hand: cache writes, parts of an axis, jagged data.

# Caches

- func: serving::reshape_and_cache(Tensor key, Tensor value, Tensor! key_cache, Tensor! value_cache, Tensor slot) -> ()
  doc: Writes new keys and values into a paged cache. A slot of -1 is padding.
  tensors:
    key: float[T, H, D]
    value: float[T, H, D]
    key_cache: float[Block, Offset, H, D]
    value_cache: float[Block, Offset, H, D]
    slot: index[T]
  compute: |
    key_cache[Block: slot // Offset, Offset: slot % Offset, slot >= 0] = key
    value_cache[Block: slot // Offset, Offset: slot % Offset, slot >= 0] = value

- func: serving::cache_in_fp8(Tensor key, Tensor! cache, Tensor slot, Tensor scale) -> ()
  doc: The same for one tensor, scaled into float8, with the heads before the offsets.
  tensors:
    key: float[T, H, D]
    cache: float8_e4m3fn[Block, H, Offset, D]
    slot: index[T]
    scale: param[]
  compute: "cache[Block: slot // Offset, Offset: slot % Offset, slot >= 0] = key / scale"
  samples:
    scale: uniform(0.5, 2)

- func: serving::concat_and_cache_latent(Tensor latent, Tensor rope, Tensor! cache, Tensor slot) -> ()
  doc: A row of latent attention's cache is the compressed key and value, and then the rotated part.
  tensors:
    latent: float[T, C]
    rope: float[T, R]
    cache: float[Block, Offset, D=C + R]
    slot: index[T]
  compute: "cache[Block: slot // Offset, Offset: slot % Offset, slot >= 0] = cat([latent, rope], D, C, R)"

- func: serving::norm_rotate_and_cache(Tensor key, Tensor weight, Tensor angles, Tensor positions, Tensor! cache, Tensor slot, float eps=1e-06) -> ()
  doc: Normalises each head, rotates it, and caches it, in one kernel.
  tensors:
    key: float[T, H, (Half=2, R)]
    weight: param[(Half, R)]
    angles: param[P, (Half, R)]
    positions: index[T]
    cache: float[Slot, H, (Half, R)]
    slot: index[T]
  compute: |
    a, b = unbind(key * rsqrt(mean(key * key, Half, R) + eps) * weight, Half)
    cos, sin = unbind(gather(angles, P, positions), Half)
    cache[Slot: slot, slot >= 0] = stack([a * cos - b * sin, b * cos + a * sin], Half)

- func: serving::copy_blocks(Tensor! cache, Tensor source, Tensor target) -> ()
  doc: Copies whole blocks within a cache. Every source is read as it was before the call.
  tensors:
    cache: any[Block, *S]
    source: index[N]
    target: index[N]
  compute: "cache[Block: target] = gather(cache, Block, source)"

- func: serving::append_to_pages(Tensor key, Tensor offsets, Tensor lengths, Tensor pages, Tensor! cache) -> ()
  doc: Puts each request's new keys after the `lengths` that it has, through its table of pages.
  tensors:
    key: float[L, H, D]
    offsets: offsets[B -> L]
    lengths: index[B]
    pages: index[B, Page]
    cache: float[Block, Offset, H, D]
  compute: |
    at = lengths + arange(within(L))
    cache[Block: gather(pages, Page, at // Offset), Offset: at % Offset] = key

- func: serving::conv_state_update(Tensor x, Tensor! state, Tensor weight, Tensor slot, Tensor? bias=None) -> Tensor
  doc: One step of Mamba's causal convolution, for the requests whose states lie in those slots.
  tensors:
    x: float[B, D]
    state: float[Slot, D, Past=3]
    weight: param[D, Tap=4]
    slot: index[B]
    bias: param[D]
  compute: |
    a, b, c = unbind(gather(state, Slot, slot, fill=0), Past)
    w0, w1, w2, w3 = unbind(weight, Tap)
    state[Slot: slot, slot >= 0] = stack([b, c, x], Past)
    return silu(a * w0 + b * w1 + c * w2 + x * w3 + default(bias, 0))

# Parts of an axis

- func: serving::rotary_embedding(Tensor positions, Tensor! query, int head_size, Tensor cache) -> ()
  doc: Rotates the first 2R channels of each head in place. The rest are not touched.
  tensors:
    positions: index[T]
    query: float[T, (H, D=head_size)]
    cache: param[P, (Half=2, R)]
  checks:
    - 2 * R <= D
  compute: |
    at = arange(Half) * R + arange(R)
    cos, sin = unbind(gather(cache, P, positions), Half)
    a, b = unbind(gather(query, D, at), Half)
    query[D: at] = stack([a * cos - b * sin, b * cos + a * sin], Half)

- func: serving::split_and_norm(Tensor qkv, Tensor q_weight, Tensor k_weight, int heads, int groups, float eps=1e-06) -> (Tensor q, Tensor k, Tensor v)
  tensors:
    qkv: float[T, D]
    q_weight: param[E]
    k_weight: param[E]
    q: float[T, H=heads, E]
    k: float[T, G=groups, E]
    v: float[T, G, E]
  compute: |
    a, b, c = split(qkv, D, (H, E), (G, E), (G, E))
    return a * rsqrt(mean(a * a, E) + eps) * q_weight, b * rsqrt(mean(b * b, E) + eps) * k_weight, c

- func: serving::next_token_logp(Tensor logits, Tensor ids) -> Tensor
  doc: The backward holds no copy of the logits.
  tensors:
    logits: float[B, T, V]
    ids: index[B, L=T - 1]
  compute: gather(log_softmax(narrow(logits, T, 0, L), V), V, ids)

- func: serving::concat_keys(Tensor plain, Tensor rope) -> Tensor
  doc: Latent attention's keys. All heads share the rotated part.
  tensors:
    plain: float[T, H, N]
    rope: float[T, R]
    result: float[T, H, D=N + R]
  compute: cat([plain, rope], D, N, R)

# Sampling and experts

- func: serving::apply_token_bitmask(Tensor! logits, Tensor bitmask) -> ()
  doc: Rules out the tokens whose bit is 0, as a grammar asks.
  tensors:
    logits: float[B, V]
    bitmask: int32[B, Word=(V + 31) // 32]
  compute: logits[((gather(bitmask, Word, arange(V) // 32) >> arange(V) % 32) & 1) == 0] = -inf

- func: serving::repetition_penalty(Tensor! logits, Tensor seen, Tensor penalty) -> ()
  doc: Lowers the logits of the tokens that each request has seen, once each. -1 is padding.
  tensors:
    logits: float[B, V]
    seen: index[B, S]
    penalty: param[B]
  compute: |
    old = gather(logits, V, seen, fill=0)
    logits[V: seen, seen >= 0] = where(old > 0, old / penalty, old * penalty)
  samples:
    penalty: uniform(1, 2)

- func: serving::token_counts(Tensor weights, Tensor ids, int vocabulary) -> Tensor
  tensors:
    weights: float[B, S]
    ids: index[B, S]
    result: float[B, V=vocabulary]
  compute: scatter_sum(weights, V, ids, over=S, where=ids >= 0)

- func: serving::moe_permute(Tensor x, Tensor rows, Tensor! permuted) -> ()
  doc: Copies each token to the row that each of its experts has for it. -1 drops it.
  tensors:
    x: float[T, D]
    rows: index[T, K]
    permuted: float[Row, D]
  compute: "permuted[Row: rows, rows >= 0] = x"

- func: serving::moe_unpermute(Tensor permuted, Tensor rows, Tensor gates) -> Tensor
  doc: The weighted sum of what a token's experts made of it.
  tensors:
    permuted: float[Row, D]
    rows: index[T, K]
    gates: param[T, K]
    result: float[T, D]
  compute: sum(gather(permuted, Row, rows, fill=0) * gates, K)

# Embeddings and graphs

- func: serving::embedding_bag(Tensor weight, Tensor ids, Tensor offsets, Tensor? per_sample=None) -> Tensor
  tensors:
    weight: float[V, D]
    ids: index[L]
    offsets: offsets[B -> L]
    per_sample: param[L]
    result: float[B, D]
  compute: sum(gather(weight, V, ids) * default(per_sample, 1), within(L))
  reference: F.embedding_bag(ids, weight, offsets, mode="sum", per_sample_weights=per_sample, include_last_offset=True)

- func: serving::rowwise_adagrad(Tensor! weight, Tensor! moment, Tensor ids, Tensor grad, float lr, float eps=1e-08) -> ()
  doc: A step for the distinct rows `ids`, with one second moment for each row.
  tensors:
    weight: float[V, D]
    moment: param[V]
    ids: index[N]
    grad: float[N, D]
  compute: |
    total = gather(moment, V, ids) + mean(grad * grad, D)
    moment[V: ids] = total
    weight[V: ids] -= lr / (sqrt(total) + eps) * grad
  samples:
    moment: uniform(0, 1)
    ids: integers(0, V)

- func: serving::scatter_max(Tensor source, Tensor index, int size) -> (Tensor largest, Tensor which)
  doc: For each row of the result, the largest source and its position. A row with none has -inf and N.
  tensors:
    source: float[N, D]
    index: index[N]
    largest: float[M=size, D]
    which: int64[M, D]
  compute: |
    largest = scatter_amax(source, M, index)
    places = where(source == gather(largest, M, index), arange(N), N)
    return largest, minimum(scatter_amin(places, M, index), N)

# Jagged data

- func: serving::segment_csr(Tensor source, Tensor pointers, str reduce="sum") -> Tensor
  doc: An empty segment gives 0.
  tensors:
    source: float[L, D]
    pointers: offsets[B -> L]
    result: float[B, D]
  checks:
    - reduce in ("sum", "mean", "max")
  compute: |
    if reduce == "max":
        return where(size(within(L)) > 0, amax(source, within(L)), 0)
    total = sum(source, within(L))
    return total / maximum(size(within(L)), 1) if reduce == "mean" else total

- func: serving::jagged_softmax(Tensor values, Tensor offsets) -> Tensor
  tensors:
    values: float[L, D]
    offsets: offsets[B -> L]
  compute: softmax(values, within(L))

- func: serving::jagged_to_padded(Tensor values, Tensor offsets, int length, float padding=0.0) -> Tensor
  tensors:
    values: float[L, D]
    offsets: offsets[B -> L]
    result: float[B, M=length, D]
  compute: gather(values, within(L), arange(M), fill=padding)

- func: serving::padded_to_jagged(Tensor padded, Tensor offsets, int total) -> Tensor
  tensors:
    padded: float[B, M, D]
    offsets: offsets[B -> L]
    result: float[L=total, D]
  compute: gather(padded, M, arange(within(L)), fill=0)

- func: serving::jagged_dense_add(Tensor values, Tensor offsets, Tensor padded) -> Tensor
  tensors:
    values: float[L, D]
    offsets: offsets[B -> L]
    padded: float[B, M, D]
  compute: values + gather(padded, M, arange(within(L)), fill=0)

- func: serving::jagged_index_select(Tensor values, Tensor offsets, Tensor picks, Tensor new_offsets, int total) -> Tensor
  doc: The segments `picks`, laid out by `new_offsets`.
  tensors:
    values: float[L, D]
    offsets: offsets[B -> L]
    picks: index[N]
    new_offsets: offsets[N -> M]
    result: float[M=total, D]
  compute: gather(values, L, gather(offsets, B, picks) + arange(within(M)), fill=0)

- func: serving::attention_pool(Tensor query, Tensor keys, Tensor values, Tensor offsets) -> Tensor
  doc: Each request's query attends to its own history.
  tensors:
    query: float[B, E]
    keys: float[L, E]
    values: float[L, D]
    offsets: offsets[B -> L]
    result: float[B, D]
  compute: sum(softmax(sum(query * keys, E) / sqrt(E), within(L)) * values, within(L))

- func: serving::varlen_causal_conv(Tensor x, Tensor offsets, Tensor weight) -> Tensor
  doc: Mamba's convolution over packed sequences. None sees the one before it.
  tensors:
    x: float[L, D]
    offsets: offsets[B -> L]
    weight: param[W=4, D]
  compute: silu(sum(gather(x, within(L), arange(within(L)) - (W - 1 - arange(W)), fill=0) * weight, W))

- func: serving::episode_returns(Tensor reward, Tensor offsets, float discount=0.99) -> Tensor
  tensors:
    reward: float[L]
    offsets: offsets[B -> L]
  compute: recurrence(discount, reward, within(L), reverse=True)

- func: serving::last_token(Tensor hidden, Tensor offsets) -> Tensor
  tensors:
    hidden: float[L, D]
    offsets: offsets[B -> L]
    result: float[B, D]
  compute: gather(hidden, within(L), size(within(L)) - 1, fill=0)
