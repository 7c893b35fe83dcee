# The peers get no padding, so that they need no mask. Those named fbgemm need `fbgemm-gpu-cpu`.
#   opmill bench examples/serving.yaml --cases benchmarks/serving.cases.yaml

- op: reshape_and_cache
  formula: |
    key_cache.flatten(0, 1)[slot] = key
    value_cache.flatten(0, 1)[slot] = value
  peers:
    index_copy: |
      key_cache.flatten(0, 1).index_copy_(0, slot, key)
      value_cache.flatten(0, 1).index_copy_(0, slot, value)
      return
  cases:
    - size: cache
      name: 64 tokens
      arguments:
        key: randn(64, 8, 128)
        value: randn(64, 8, 128)
        key_cache: randn(1024, 16, 8, 128)
        value_cache: randn(1024, 16, 8, 128)
        slot: torch.randperm(16384)[:64]
    - size: memory
      name: 4096 tokens
      arguments:
        key: randn(4096, 8, 128)
        value: randn(4096, 8, 128)
        key_cache: randn(1024, 16, 8, 128)
        value_cache: randn(1024, 16, 8, 128)
        slot: torch.randperm(16384)[:4096]

- op: cache_in_fp8
  formula: |
    cache[slot // 16, :, slot % 16] = (key.float() / scale).to(cache.dtype)
  cases:
    - size: cache
      name: 64 tokens
      arguments:
        key: randn(64, 8, 128)
        cache: torch.zeros(1024, 8, 16, 128).to(torch.float8_e4m3fn)
        slot: torch.randperm(16384)[:64]
        scale: torch.tensor(0.5)
    - size: memory
      name: 4096 tokens
      arguments:
        key: randn(4096, 8, 128)
        cache: torch.zeros(1024, 8, 16, 128).to(torch.float8_e4m3fn)
        slot: torch.randperm(16384)[:4096]
        scale: torch.tensor(0.5)

- op: concat_and_cache_latent
  formula: |
    rows = cache.flatten(0, 1)
    rows[slot, :512] = latent
    rows[slot, 512:] = rope
  cases:
    - size: cache
      name: 64 tokens
      arguments:
        latent: randn(64, 512)
        rope: randn(64, 64)
        cache: randn(2048, 16, 576)
        slot: torch.randperm(32768)[:64]
    - size: memory
      name: 4096 tokens
      arguments:
        latent: randn(4096, 512)
        rope: randn(4096, 64)
        cache: randn(2048, 16, 576)
        slot: torch.randperm(32768)[:4096]

- op: norm_rotate_and_cache
  formula: |
    a, b = F.rms_norm(key, [128], weight, eps).chunk(2, -1)
    cos, sin = angles[positions, None].chunk(2, -1)
    cache[slot] = torch.cat([a * cos - b * sin, b * cos + a * sin], -1)
  cases:
    - size: cache
      name: 64 tokens
      arguments:
        key: randn(64, 8, 128)
        weight: randn(128)
        angles: randn(8192, 128)
        positions: randint(8192, (64,))
        cache: randn(16384, 8, 128)
        slot: torch.randperm(16384)[:64]
    - size: memory
      name: 4096 tokens
      arguments:
        key: randn(4096, 8, 128)
        weight: randn(128)
        angles: randn(8192, 128)
        positions: randint(8192, (4096,))
        cache: randn(16384, 8, 128)
        slot: torch.randperm(16384)[:4096]

- op: conv_state_update
  formula: |
    window = torch.cat([state[slot], x[..., None]], 2)
    state[slot] = window[..., 1:].detach()
    return F.silu((window * weight).sum(2) + bias)
  cases:
    - size: cache
      name: 8 requests
      arguments:
        x: randn(8, 4096)
        state: randn(512, 4096, 3)
        weight: randn(4096, 4)
        slot: torch.randperm(512)[:8]
        bias: randn(4096)
    - size: memory
      name: 256 requests
      arguments:
        x: randn(256, 4096)
        state: randn(512, 4096, 3)
        weight: randn(4096, 4)
        slot: torch.randperm(512)[:256]
        bias: randn(4096)

- op: rotary_embedding
  formula: |
    a, b = query.unflatten(1, (-1, head_size)).chunk(2, -1)
    cos, sin = cache[positions, None].chunk(2, -1)
    query.copy_(torch.cat([a * cos - b * sin, b * cos + a * sin], -1).flatten(1))
    return
  cases:
    - size: cache
      name: 64 tokens
      arguments:
        positions: randint(8192, (64,))
        query: randn(64, 6144)[:, :4096]
        head_size: '128'
        cache: torch.cat([f(torch.arange(8192 * 64).view(-1, 64)) for f in (torch.cos, torch.sin)], 1).to(dtype)
    - size: memory
      name: 2048 tokens
      arguments:
        positions: randint(8192, (2048,))
        query: randn(2048, 6144)[:, :4096]
        head_size: '128'
        cache: torch.cat([f(torch.arange(8192 * 64).view(-1, 64)) for f in (torch.cos, torch.sin)], 1).to(dtype)

- op: split_and_norm
  formula: |
    q, k, v = qkv.unflatten(1, (-1, 128)).split([heads, groups, groups], 1)
    return F.rms_norm(q, [128], q_weight, eps), F.rms_norm(k, [128], k_weight, eps), v.clone()
  cases:
    - size: cache
      name: 64 tokens
      arguments:
        qkv: randn(64, 6144)
        q_weight: randn(128)
        k_weight: randn(128)
        heads: '32'
        groups: '8'
    - size: memory
      name: 2048 tokens
      arguments:
        qkv: randn(2048, 6144)
        q_weight: randn(128)
        k_weight: randn(128)
        heads: '32'
        groups: '8'

- op: next_token_logp
  formula: logits[:, :-1].log_softmax(2).gather(2, ids[..., None])[..., 0]
  cases:
    - size: cache
      name: 16 tokens
      arguments:
        logits: randn(2, 8, 32000)
        ids: randint(32000, (2, 7))
    - size: memory
      name: 512 tokens
      arguments:
        logits: randn(2, 256, 32000)
        ids: randint(32000, (2, 255))

- op: concat_keys
  formula: torch.cat([plain, rope[:, None].expand(-1, plain.shape[1], -1)], 2)
  cases:
    - size: cache
      name: 64 tokens
      arguments:
        plain: randn(64, 32, 128)
        rope: randn(64, 64)
    - size: memory
      name: 2048 tokens
      arguments:
        plain: randn(2048, 32, 128)
        rope: randn(2048, 64)

- op: apply_token_bitmask
  formula: |
    bits = (bitmask[..., None] >> torch.arange(32, dtype=torch.int32)).flatten(1) & 1
    logits.masked_fill_(bits == 0, -inf)
    return
  cases:
    - size: cache
      name: 4 requests
      arguments:
        logits: randn(4, 128256)
        bitmask: randint(-2**31, 2**31, (4, 4008)).int()
    - size: memory
      name: 128 requests
      arguments:
        logits: randn(128, 128256)
        bitmask: randint(-2**31, 2**31, (128, 4008)).int()

- op: token_counts
  formula: weights.new_zeros(len(ids), vocabulary).scatter_add_(1, ids, weights)
  cases:
    - size: cache
      name: 8 requests
      arguments:
        weights: rand(8, 4096)
        ids: randint(32000, (8, 4096))
        vocabulary: '32000'
    - size: memory
      name: 256 requests
      arguments:
        weights: rand(256, 4096)
        ids: randint(32000, (256, 4096))
        vocabulary: '32000'

- op: moe_permute
  formula: |
    permuted[rows] = x[:, None]
  cases:
    - size: cache
      name: 64 tokens
      arguments:
        x: randn(64, 2048)
        rows: torch.randperm(256).view(-1, 4)
        permuted: randn(256, 2048)
    - size: memory
      name: 2048 tokens
      arguments:
        x: randn(2048, 2048)
        rows: torch.randperm(8192).view(-1, 4)
        permuted: randn(8192, 2048)

- op: rowwise_adagrad
  formula: |
    total = moment[ids] + grad.square().mean(1)
    moment[ids] = total
    weight.index_add_(0, ids, grad * (-lr / (total.sqrt() + eps))[:, None])
    return
  cases:
    - size: cache
      name: 1024 rows
      arguments:
        weight: randn(200000, 128)
        moment: rand(200000)
        ids: torch.randperm(200000)[:1024]
        grad: randn(1024, 128)
        lr: '0.01'
    - size: memory
      name: 50000 rows
      arguments:
        weight: randn(200000, 128)
        moment: rand(200000)
        ids: torch.randperm(200000)[:50000]
        grad: randn(50000, 128)
        lr: '0.01'

- op: embedding_bag
  cases:
    - size: cache
      name: 256 segments of up to 40
      arguments:
        offsets: F.pad(randint(41, (256,)), (1, 0)).cumsum(0)
        weight: randn(2000, 128)
        ids: randint(len(weight), (int(offsets[-1]),))
    - size: memory
      name: 4096 segments of up to 64
      arguments:
        offsets: F.pad(randint(65, (4096,)), (1, 0)).cumsum(0)
        weight: randn(200000, 128)
        ids: randint(len(weight), (int(offsets[-1]),))
    - size: skewed
      name: one segment has half of all, and most are empty
      arguments:
        offsets: F.pad(torch.where(torch.arange(16384) == 5000, 65536, 40 * (torch.arange(16384) % 10 == 1)), (1, 0)).cumsum(0)
        weight: randn(200000, 128)
        ids: randint(len(weight), (int(offsets[-1]),))

- op: segment_csr
  peers:
    segment_reduce: torch.segment_reduce(source, reduce, offsets=pointers, unsafe=True)
    embedding_bag: F.embedding_bag(torch.arange(len(source), dtype=pointers.dtype), source, pointers, mode=reduce, include_last_offset=True)
    fbgemm: |
      import fbgemm_gpu
      return torch.ops.fbgemm.segment_sum_csr(1, pointers, source.view(len(source)))[:, None]
  cases:
    - size: cache
      name: 256 segments of up to 40
      arguments:
        pointers: F.pad(randint(41, (256,)), (1, 0)).cumsum(0)
        source: randn(int(pointers[-1]), 128)
    - size: memory
      name: 4096 segments of up to 64
      arguments:
        pointers: F.pad(randint(65, (4096,)), (1, 0)).cumsum(0)
        source: randn(int(pointers[-1]), 128)
    - size: skewed
      name: one segment has half of all, and most are empty
      arguments:
        pointers: F.pad(torch.where(torch.arange(16384) == 5000, 65536, 40 * (torch.arange(16384) % 10 == 1)), (1, 0)).cumsum(0)
        source: randn(int(pointers[-1]), 128)
    - size: flat
      name: 4096 segments of single values
      arguments:
        pointers: F.pad(randint(257, (4096,)), (1, 0)).cumsum(0).int()
        source: randn(int(pointers[-1]), 1)

- op: jagged_softmax
  formula: |
    segment = torch.repeat_interleave(offsets.diff(), output_size=len(values))
    top = values.new_zeros(len(offsets) - 1, values.shape[1])
    top = top.index_reduce(0, segment, values.detach(), "amax", include_self=False)
    weights = (values - top[segment]).exp()
    return weights / torch.zeros_like(top).index_add(0, segment, weights)[segment]
  peers:
    fbgemm: |
      import fbgemm_gpu
      return torch.ops.fbgemm.jagged_softmax(values, offsets, 65536)[0]
  cases:
    - size: cache
      name: 256 segments of up to 40
      arguments:
        offsets: F.pad(randint(41, (256,)), (1, 0)).cumsum(0)
        values: randn(int(offsets[-1]), 64)
    - size: memory
      name: 4096 segments of up to 64
      arguments:
        offsets: F.pad(randint(65, (4096,)), (1, 0)).cumsum(0)
        values: randn(int(offsets[-1]), 64)
    - size: skewed
      name: one segment has half of all, and most are empty
      arguments:
        offsets: F.pad(torch.where(torch.arange(16384) == 5000, 65536, 40 * (torch.arange(16384) % 10 == 1)), (1, 0)).cumsum(0)
        values: randn(int(offsets[-1]), 64)

- op: jagged_to_padded
  peers:
    fbgemm: |
      import fbgemm_gpu
      return torch.ops.fbgemm.jagged_to_padded_dense(values, [offsets], [length], padding)
  cases:
    - size: cache
      name: 256 segments of up to 40
      arguments:
        offsets: F.pad(randint(41, (256,)), (1, 0)).cumsum(0)
        values: randn(int(offsets[-1]), 64)
        length: '40'
    - size: memory
      name: 4096 segments of up to 64
      arguments:
        offsets: F.pad(randint(65, (4096,)), (1, 0)).cumsum(0)
        values: randn(int(offsets[-1]), 64)
        length: '64'

- op: padded_to_jagged
  peers:
    fbgemm: |
      import fbgemm_gpu
      return torch.ops.fbgemm.dense_to_jagged(padded, [offsets], total)[0]
  cases:
    - size: cache
      name: 256 segments of up to 40
      arguments:
        offsets: F.pad(randint(41, (256,)), (1, 0)).cumsum(0)
        padded: randn(256, 40, 64)
        total: int(offsets[-1])
    - size: memory
      name: 4096 segments of up to 64
      arguments:
        offsets: F.pad(randint(65, (4096,)), (1, 0)).cumsum(0)
        padded: randn(4096, 64, 64)
        total: int(offsets[-1])
