# opmill bench examples/cookbook/language_models.yaml --cases benchmarks/cookbook/language_models.cases.yaml

- op: swiglu
  cases:
    - size: tuned
      name: Llama-3.2-1B, 512 tokens
      arguments:
        gate: randn(512, 8192)
        up: randn(512, 8192)

- op: geglu
  cases:
    - size: tuned
      name: Gemma, 512 tokens
      arguments:
        gate: randn(512, 8192)
        up: randn(512, 8192)

- op: gemma_rms_norm
  cases:
    - size: tuned
      name: Gemma 2B, 2048 tokens
      arguments:
        x: randn(2048, 2048)
        weight: randn(2048)

- op: dynamic_tanh
  cases:
    - size: untuned
      name: a model of width 2048
      arguments:
        x: randn(2048, 2048)
        alpha: rand(1)
        weight: randn(2048)
        bias: randn(2048)

- op: rope_halves
  cases:
    - size: tuned
      name: Llama-3-8B, 1024 tokens
      arguments:
        x: randn(2, 32, 512, 128)
        cos: rand(1, 512, 64)
        sin: rand(1, 512, 64)

- op: rope_pairs
  cases:
    - size: tuned
      name: 32 heads, 1024 tokens
      arguments:
        x: randn(32, 1024, 128)
        cos: rand(1024, 64)
        sin: rand(1024, 64)

- op: rope_cached
  cases:
    - size: tuned
      name: Llama-3-8B, 1024 tokens
      arguments:
        x: randn(1024, 32, 128)
        position: randint(8192, (1024,))
        cache: torch.full((8192, 128), 0.5 ** 0.5, dtype=dtype)

- op: softcap_cross_entropy
  cases:
    - size: tuned
      name: a vocabulary of 32,000
      arguments:
        logits: randn(128, 32000)
        target: randint(32000, (128,))

- op: jensen_shannon
  cases:
    - size: untuned
      name: distillation over 32,000
      arguments:
        log_q: randn(128, 32000).log_softmax(-1)
        log_p: randn(128, 32000).log_softmax(-1)

- op: total_variation_distance
  cases:
    - size: tuned
      name: distillation over 32,000
      arguments:
        p: rand(128, 32000)
        q: rand(128, 32000)

- op: embed
  cases:
    - size: tuned
      name: 8 sequences of 512
      arguments:
        words: randn(8192, 768)
        places: randn(512, 768)
        token: randint(8192, (8, 512))

- op: combine_experts
  cases:
    - size: tuned
      name: 2 of Mixtral's experts, 1024 tokens
      arguments:
        outputs: randn(2048, 2048)
        slot: torch.randperm(2048).view(1024, 2)
        share: rand(1024, 2)

- op: causal_conv
  cases:
    - size: tuned
      name: Mamba-130M, 2048 tokens
      arguments:
        x: randn(2, 1536, 1024)
        weight: randn(1536, 4)

- op: repeat_heads
  cases:
    - size: untuned
      name: Llama-3-8B, 1024 tokens
      arguments:
        x: randn(1, 8, 1024, 128)
        times: 4
