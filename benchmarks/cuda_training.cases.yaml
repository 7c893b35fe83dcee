#   python benchmarks/cuda_cost.py examples/training.yaml --cases benchmarks/cuda_training.cases.yaml

- op: dropout
  cases:
    - size: large
      name: 4096 x 4096
      arguments:
        x: randn(4096, 4096)
        p: 0.1

- op: dropout_add_norm
  cases:
    - size: large
      name: 4096 x 4096
      arguments:
        x: randn(4096, 4096)
        residual: randn(4096, 4096)
        weight: randn(4096)
        p: 0.1

- op: quantize_tokens
  cases:
    - size: large
      name: 4096 x 4096
      arguments:
        out: torch.empty(4096, 4096, dtype=torch.int8)
        x: randn(4096, 4096)
        scale: torch.empty(4096, 1)

- op: quantize_mx
  cases:
    - size: large
      name: 4096 x 4096
      arguments:
        x: randn(4096, 4096)

- op: adamw
  cases:
    - size: large
      name: the 148 tensors of GPT-2
      arguments:
        p: "[randn(rows, 768) for rows in [50257, 1024, *[1, 1, 2304, 3, 768, 1, 1, 1, 3072, 4, 3072, 1] * 12, 1, 1]]"
        g: "[torch.randn_like(each) for each in p]"
        m: "[torch.zeros(each.shape) for each in p]"
        v: "[torch.ones(each.shape) for each in p]"
        lr: torch.tensor(1e-3)
        step: torch.tensor(100.0)
