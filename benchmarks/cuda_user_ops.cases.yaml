# Inputs of about 32 M elements, for the ops of examples/user_ops.yaml:
#   python benchmarks/cuda_cost.py examples/user_ops.yaml --cases benchmarks/cuda_user_ops.cases.yaml
# `pairwise_iou` and `nearest` are left out: their work is not in proportion to their inputs.

- op: snake
  cases:
    - size: large
      name: Descript Audio Codec, 8 clips of one second
      arguments:
        x: randn(8, 96, 44100)
        alpha: rand(96) + 0.5

- op: add_rms_norm
  cases:
    - size: large
      name: Llama-3-8B, 8192 tokens
      arguments:
        x: randn(8192, 4096)
        residual: randn(8192, 4096)
        weight: randn(4096)

- op: silu_and_mul
  cases:
    - size: large
      name: Llama-3-8B, 1024 tokens
      arguments:
        x: randn(1024, 28672)

- op: group_norm
  cases:
    - size: large
      name: Stable Diffusion 1.5 U-Net, 24 latents
      arguments:
        x: randn(24, 320, 64, 64)
        groups: 32
        weight: randn(320)
        bias: randn(320)

- op: adamw_step
  cases:
    - size: large
      name: GPT-2, the token embedding
      arguments:
        p: randn(50257, 768) * 0.02
        g: randn(50257, 768)
        m: randn(50257, 768) * 0.1
        v: rand(50257, 768) + 0.01
        step: 100
        lr: torch.tensor(1e-3)

- op: token_shift
  cases:
    - size: large
      name: RWKV-4 7B, 8 x 1024 tokens
      arguments:
        x: randn(8, 1024, 4096)
        mix: rand(4096)

- op: segment_sum
  cases:
    - size: large
      name: 262,144 edges into 32,768 nodes
      arguments:
        values: randn(262144, 128)
        segment: randint(32768, (262144,))
        segments: 32768

- op: quantize
  cases:
    - size: large
      name: Llama-3-8B activations, 8192 tokens
      arguments:
        x: randn(8192, 4096)
        scale: torch.tensor(2**-6, dtype=dtype)

- op: mix32
  cases:
    - size: large
      name: 32 M keys
      arguments:
        key: randint(2**31, (8192, 4096))
        seed: 12345
