# Inputs of about 32 M elements, for the ops of ops.yaml:
#   python benchmarks/cuda_cost.py ops.yaml --cases benchmarks/cuda.cases.yaml

- op: swiglu
  cases:
    - size: large
      name: Llama-3-8B, 2048 tokens
      arguments:
        gate: randn(2048, 14336)
        up: randn(2048, 14336)

- op: rms_norm
  cases:
    - size: large
      name: Llama-3-8B, 8192 tokens
      arguments:
        self: randn(8192, 4096)
        weight: randn(4096)

- op: layer_norm
  cases:
    - size: large
      name: GPT-2 medium, 32768 tokens
      arguments:
        self: randn(32768, 1024)
        weight: randn(1024)
        bias: randn(1024)

- op: softmax
  cases:
    - size: large
      name: attention over 1024 keys
      arguments:
        self: randn(32768, 1024)

- op: cross_entropy
  cases:
    - size: large
      name: Llama-2's vocabulary
      arguments:
        logits: randn(1024, 32000)
        target: randint(32000, (1024,))
    - size: odd
      name: GPT-2's vocabulary
      arguments:
        logits: randn(1024, 50257)
        target: randint(50257, (1024,))
