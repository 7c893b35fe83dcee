# opmill bench examples/cookbook/activations.yaml --cases benchmarks/cookbook/activations.cases.yaml

- op: relu
  cases:
    - size: tuned
      name: a transformer's MLP, 1024 tokens
      arguments:
        x: randn(1024, 4096)

- op: leaky_relu
  cases:
    - size: tuned
      name: a transformer's MLP, 1024 tokens
      arguments:
        x: randn(1024, 4096)

- op: sigmoid
  cases:
    - size: tuned
      name: a transformer's MLP, 1024 tokens
      arguments:
        x: randn(1024, 4096)

- op: tanh
  cases:
    - size: tuned
      name: a transformer's MLP, 1024 tokens
      arguments:
        x: randn(1024, 4096)

- op: swish
  cases:
    - size: untuned
      name: a transformer's MLP, 1024 tokens
      arguments:
        x: randn(1024, 4096)

- op: gelu
  cases:
    - size: tuned
      name: a transformer's MLP, 1024 tokens
      arguments:
        x: randn(1024, 4096)

- op: new_gelu
  cases:
    - size: tuned
      name: a transformer's MLP, 1024 tokens
      arguments:
        x: randn(1024, 4096)

- op: selu
  cases:
    - size: tuned
      name: a transformer's MLP, 1024 tokens
      arguments:
        x: randn(1024, 4096)

- op: elu
  cases:
    - size: tuned
      name: a transformer's MLP, 1024 tokens
      arguments:
        x: randn(1024, 4096)

- op: hardsigmoid
  cases:
    - size: untuned
      name: a transformer's MLP, 1024 tokens
      arguments:
        x: randn(1024, 4096)

- op: hardtanh
  cases:
    - size: tuned
      name: a transformer's MLP, 1024 tokens
      arguments:
        x: randn(1024, 4096)

- op: softplus
  cases:
    - size: tuned
      name: a transformer's MLP, 1024 tokens
      arguments:
        x: randn(1024, 4096)

- op: softsign
  cases:
    - size: tuned
      name: a transformer's MLP, 1024 tokens
      arguments:
        x: randn(1024, 4096)

- op: mish
  cases:
    - size: tuned
      name: a transformer's MLP, 1024 tokens
      arguments:
        x: randn(1024, 4096)

- op: softmax
  cases:
    - size: untuned
      name: a transformer's MLP, 1024 tokens
      arguments:
        x: randn(1024, 4096)

- op: log_softmax
  cases:
    - size: tuned
      name: a transformer's MLP, 1024 tokens
      arguments:
        x: randn(1024, 4096)

- op: prelu
  cases:
    - size: tuned
      name: ArcFace, 16 faces
      arguments:
        x: randn(16, 64, 56, 56)
        slope: rand(64)

- op: causal_softmax
  cases:
    - size: tuned
      name: GPT-2, 512 tokens
      arguments:
        scores: randn(12, 512, 512)

- op: alibi_softmax
  cases:
    - size: tuned
      name: MPT, 512 tokens
      arguments:
        scores: randn(1, 16, 512, 512)
        slope: rand(16).float() / 8

- op: router_softmax
  cases:
    - size: untuned
      name: Mixtral's 8 experts, 128 K tokens
      arguments:
        logits: randn(131072, 8)
