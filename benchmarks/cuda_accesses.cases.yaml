# Results of about 32 M elements, for the ops of cuda_accesses.yaml:
#   python benchmarks/cuda_cost.py benchmarks/cuda_accesses.yaml --cases benchmarks/cuda_accesses.cases.yaml

- op: embedding
  cases:
    - size: large
      name: 8192 tokens of 4096 channels
      arguments:
        table: randn(8192, 4096)
        ids: torch.randperm(8192)

- op: rotate_pairs
  cases:
    - size: large
      name: 8192 tokens, 32 heads of 128
      arguments:
        x: randn(8192, 32, 128)
        cos: randn(8192, 64)
        sin: randn(8192, 64)

- op: unpack_int4
  cases:
    - size: large
      name: a weight of 8192 x 4096, in groups of 128
      arguments:
        packed: randint(256, (8192, 2048)).to(torch.uint8)
        scale: randn(8192, 32)
