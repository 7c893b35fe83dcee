# opmill bench examples/cookbook/quantisers.yaml --cases benchmarks/cookbook/quantisers.cases.yaml

- op: quantise_rows
  cases:
    - size: tuned
      name: 1024 tokens
      arguments:
        x: randn(1024, 4096)

- op: quantise_blocks
  cases:
    - size: tuned
      name: DeepSeek-V3, 512 tokens
      arguments:
        x: randn(512, 7168)

- op: fake_quantise
  cases:
    - size: tuned
      name: a weight
      arguments:
        x: randn(2048, 2048)
        scale: rand(2048).float() / 64 + 0.01

- op: dequantise_int8
  cases:
    - size: tuned
      name: a weight
      arguments:
        codes: randint(-128, 128, (2048, 2048), dtype=torch.int8)
        scale: rand(2048)

- op: dequantise_int4
  cases:
    - size: untuned
      name: a weight
      arguments:
        packed: randint(256, (2048, 1024), dtype=torch.uint8)
        scale: rand(2048, 16)

- op: dequantise_nf4
  cases:
    - size: tuned
      name: QLoRA's blocks of 64
      arguments:
        packed: randint(256, (65536, 32), dtype=torch.uint8)
        levels: randn(16)
        scale: rand(65536)

- op: pack_int4
  cases:
    - size: tuned
      name: GPTQ
      arguments:
        codes: randint(16, (2048, 2048), dtype=torch.uint8)

- op: apply_bitmask
  cases:
    - size: tuned
      name: constrained decoding, 32 sequences
      arguments:
        logits: randn(32, 128256)
        allowed: randint(-2**31, 2**31, (32, 4008), dtype=torch.int32)
