# The floor counts every argument whole. So each cache here is just filled, and each table row is
# read once. A written cache still counts twice, as an argument and as a result.
#   python benchmarks/cuda_cost.py examples/serving.yaml --cases benchmarks/cuda_serving.cases.yaml

- op: reshape_and_cache
  cases:
    - size: memory
      name: 4096 tokens
      arguments:
        key: randn(4096, 8, 128)
        value: randn(4096, 8, 128)
        key_cache: randn(256, 16, 8, 128)
        value_cache: randn(256, 16, 8, 128)
        slot: torch.randperm(4096)

- op: norm_rotate_and_cache
  cases:
    - size: memory
      name: 4096 tokens
      arguments:
        key: randn(4096, 8, 128)
        weight: randn(128)
        angles: randn(4096, 128)
        positions: torch.arange(4096)
        cache: randn(4096, 8, 128)
        slot: torch.randperm(4096)

- op: rotary_embedding
  cases:
    - size: memory
      name: 2048 tokens of a fused QKV
      arguments:
        positions: torch.arange(2048)
        query: randn(2048, 6144)[:, :4096]
        head_size: "128"
        cache: randn(2048, 128)

- op: split_and_norm
  cases:
    - size: memory
      name: 2048 tokens
      arguments:
        qkv: randn(2048, 6144)
        q_weight: randn(128)
        k_weight: randn(128)
        heads: "32"
        groups: "8"

- op: next_token_logp
  cases:
    - size: memory
      name: 256 tokens
      arguments:
        logits: randn(2, 128, 32000)
        ids: randint(32000, (2, 127))

- op: embedding_bag
  cases:
    - size: memory
      name: 4096 segments of up to 64
      arguments:
        offsets: F.pad(randint(65, (4096,)), (1, 0)).cumsum(0)
        weight: randn(int(offsets[-1]), 128)
        ids: torch.randperm(len(weight))
    - size: skewed
      name: one segment has half of all, and most are empty
      arguments:
        offsets: F.pad(torch.where(torch.arange(16384) == 5000, 65536, 40 * (torch.arange(16384) % 10 == 1)), (1, 0)).cumsum(0)
        weight: randn(int(offsets[-1]), 128)
        ids: torch.randperm(len(weight))

- op: jagged_softmax
  cases:
    - size: memory
      name: 4096 segments of up to 64
      arguments:
        offsets: F.pad(randint(65, (4096,)), (1, 0)).cumsum(0)
        values: randn(int(offsets[-1]), 128)
    - size: skewed
      name: one segment has half of all, and most are empty
      arguments:
        offsets: F.pad(torch.where(torch.arange(16384) == 5000, 65536, 40 * (torch.arange(16384) % 10 == 1)), (1, 0)).cumsum(0)
        values: randn(int(offsets[-1]), 128)

- op: jagged_to_padded
  cases:
    - size: memory
      name: 2048 segments of up to 64
      arguments:
        offsets: F.pad(randint(65, (2048,)), (1, 0)).cumsum(0)
        values: randn(int(offsets[-1]), 128)
        length: "64"
