# opmill bench examples/cookbook/norms.yaml --cases benchmarks/cookbook/norms.cases.yaml

- op: batch_norm
  cases:
    - size: tuned
      name: ResNet-50, 16 images
      arguments:
        x: randn(16, 64, 56, 56)
        weight: randn(64)
        bias: randn(64)

- op: instance_norm
  cases:
    - size: tuned
      name: CycleGAN, 4 images
      arguments:
        x: randn(4, 256, 64, 64)

- op: group_norm
  cases:
    - size: tuned
      name: Stable Diffusion, 2 latents
      arguments:
        x: randn(2, 320, 64, 64)
        groups: 32

- op: layer_norm
  cases:
    - size: tuned
      name: BERT, 4096 tokens
      arguments:
        x: randn(4096, 768)
        weight: randn(768)
        bias: randn(768)

- op: channel_rms_norm
  cases:
    - size: untuned
      name: ProGAN, 4 images
      arguments:
        x: randn(4, 64, 128, 128)

- op: frobenius_normalise
  cases:
    - size: tuned
      name: a weight
      arguments:
        x: randn(2048, 2048)

- op: l1_normalise
  cases:
    - size: tuned
      name: topic weights
      arguments:
        x: randn(4096, 1024)

- op: l2_normalise
  cases:
    - size: tuned
      name: CLIP embeddings
      arguments:
        x: randn(8192, 512)

- op: local_response_norm
  cases:
    - size: tuned
      name: AlexNet, 8 images
      arguments:
        x: randn(8, 96, 55, 55)

- op: adaptive_layer_norm
  cases:
    - size: untuned
      name: DiT-XL, 8 images
      arguments:
        x: randn(8, 256, 1152)
        scale: randn(8, 1, 1152)
        shift: randn(8, 1, 1152)
