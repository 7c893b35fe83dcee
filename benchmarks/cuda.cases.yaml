# For the ops of ops.yaml. All but the cases of size `decode` have about 32 M elements:
#   python benchmarks/cuda_cost.py ops.yaml --cases benchmarks/cuda.cases.yaml

- op: swiglu
  cases:
    - size: large
      name: Llama-3-8B, 2048 tokens
      arguments:
        gate: randn(2048, 14336)
        up: randn(2048, 14336)

- op: bias_gelu
  cases:
    - size: large
      name: GPT-2 medium, 8192 tokens
      arguments:
        self: randn(8192, 4096)
        bias: randn(4096)

- op: rms_norm
  cases:
    - size: large
      name: Llama-3-8B, 8192 tokens
      arguments:
        self: randn(8192, 4096)
        weight: randn(4096)
    - size: odd
      name: one channel more
      arguments:
        self: randn(8192, 4097)
        weight: randn(4097)
    - size: long
      name: Llama-3-405B, 2048 tokens
      arguments:
        self: randn(2048, 16384)
        weight: randn(16384)
    - size: decode
      name: Llama-3-405B, one token
      arguments:
        self: randn(1, 16384)
        weight: randn(16384)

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
    - size: odd
      name: GPT-2's vocabulary
      arguments:
        self: randn(640, 50257)
    - size: aligned
      name: the same, padded
      arguments:
        self: randn(640, 50264)
    - size: long
      name: Gemma 3's vocabulary
      arguments:
        self: randn(128, 262144)
    - size: decode
      name: Llama-3's vocabulary, 8 tokens
      arguments:
        self: randn(8, 128256)

- op: masked_softmax
  cases:
    - size: large
      name: causal attention over 1024 keys
      arguments:
        self: randn(2, 16, 1024, 1024)
        mask: torch.ones(1024, 1024, dtype=torch.bool).triu(1)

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
    - size: aligned
      name: the same, padded
      arguments:
        logits: randn(1024, 50264)
        target: randint(50264, (1024,))

- op: masked_select
  cases:
    - size: large
      name: a tenth of a weight
      arguments:
        self: randn(8192, 4096)
        mask: torch.rand(8192, 4096) < 0.1

- op: multi_margin_loss
  cases:
    - size: large
      name: ImageNet-21k's classes
      arguments:
        self: randn(1536, 21843)
        target: randint(21843, (1536,))

- op: batch_norm
  cases:
    - size: large
      name: ResNet-50's first stage, 160 images
      arguments:
        input: randn(160, 64, 56, 56)
        weight: randn(64)
        bias: randn(64)
        running_mean: randn(64)
        running_var: rand(64) + 0.5
        training: True
