# opmill bench examples/cookbook/losses.yaml --cases benchmarks/cookbook/losses.cases.yaml

- op: mse_loss
  cases:
    - size: tuned
      name: an autoencoder
      arguments:
        x: randn(1024, 4096)
        target: randn(1024, 4096)

- op: huber_loss
  cases:
    - size: tuned
      name: a value network
      arguments:
        x: randn(1024, 4096)
        target: randn(1024, 4096)

- op: cross_entropy
  cases:
    - size: tuned
      name: ImageNet, 4096 images
      arguments:
        logits: randn(4096, 1000)
        target: randint(1000, (4096,))

- op: kl_divergence
  cases:
    - size: untuned
      name: distillation
      arguments:
        log_q: randn(4096, 1000).log_softmax(-1)
        p: randn(4096, 1000).softmax(-1)

- op: hinge_loss
  cases:
    - size: tuned
      name: a discriminator
      arguments:
        x: randn(1024, 4096)
        target: randn(1024, 4096).sign()

- op: triplet_loss
  cases:
    - size: tuned
      name: face embeddings
      arguments:
        anchor: randn(4096, 512)
        positive: randn(4096, 512)
        negative: randn(4096, 512)

- op: focal_loss
  cases:
    - size: tuned
      name: RetinaNet's anchors
      arguments:
        x: randn(32768, 80)
        target: rand(32768, 80).round()

- op: dice_loss
  cases:
    - size: tuned
      name: 64 masks of 256 x 256
      arguments:
        x: randn(64, 65536)
        target: rand(64, 65536).round()

- op: total_variation
  cases:
    - size: untuned
      name: style transfer
      arguments:
        x: randn(4, 3, 512, 512)
