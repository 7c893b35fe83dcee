# opmill bench examples/cookbook/reductions.yaml --cases benchmarks/cookbook/reductions.cases.yaml

- op: sum_over
  cases:
    - size: tuned
      name: a volume, along dimension 0
      arguments:
        x: randn(64, 256, 256)
        dim: 0

- op: mean_over
  cases:
    - size: tuned
      name: a volume, along dimension 1
      arguments:
        x: randn(64, 256, 256)
        dim: 1

- op: max_over
  cases:
    - size: tuned
      name: a volume, along dimension 2
      arguments:
        x: randn(64, 256, 256)
        dim: 2

- op: min_over
  cases:
    - size: tuned
      name: a volume, along dimension 1
      arguments:
        x: randn(64, 256, 256)
        dim: 1

- op: argmax_over
  cases:
    - size: untuned
      name: a volume, along dimension 2
      arguments:
        x: randn(64, 256, 256)
        dim: 2

- op: argmin_over
  cases:
    - size: tuned
      name: a volume, along dimension 1
      arguments:
        x: randn(64, 256, 256)
        dim: 1

- op: logsumexp_over
  cases:
    - size: tuned
      name: a volume, along dimension 2
      arguments:
        x: randn(64, 256, 256)
        dim: 2

- op: std_over
  cases:
    - size: tuned
      name: a volume, along dimension 0
      arguments:
        x: randn(64, 256, 256)
        dim: 0

- op: product_of_rows
  cases:
    - size: tuned
      name: survival over 64 periods
      arguments:
        x: 1 - rand(65536, 64) / 16

- op: masked_mean
  cases:
    - size: untuned
      name: BERT, 32 sentences
      arguments:
        x: randn(32, 128, 768)
        mask: torch.rand(32, 128) < 0.8

- op: cosine_similarity
  cases:
    - size: tuned
      name: sentence pairs
      arguments:
        a: randn(4096, 768)
        b: randn(4096, 768)
