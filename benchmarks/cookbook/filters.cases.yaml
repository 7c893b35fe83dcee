# opmill bench examples/cookbook/filters.yaml --cases benchmarks/cookbook/filters.cases.yaml

- op: depthwise_conv
  cases:
    - size: untuned
      name: MobileNetV2, 8 images
      arguments:
        x: randn(8, 144, 56, 56)
        weight: randn(144, 1, 3, 3)

- op: large_depthwise_conv
  cases:
    - size: tuned
      name: ConvNeXt-T, 8 images
      arguments:
        x: randn(8, 192, 28, 28)
        weight: randn(192, 1, 7, 7)
        bias: randn(192)

- op: strided_depthwise_conv
  cases:
    - size: tuned
      name: MobileNetV2, 4 images
      arguments:
        x: randn(4, 96, 112, 112)
        weight: randn(96, 1, 3, 3)

- op: blur
  cases:
    - size: tuned
      name: 4 photographs
      arguments:
        x: randn(4, 3, 512, 512)
        taps: rand(5)

- op: sobel
  cases:
    - size: tuned
      name: 8 grey images
      arguments:
        x: randn(8, 512, 512)

- op: dilate
  cases:
    - size: untuned
      name: 8 masks
      arguments:
        x: randn(8, 512, 512)

- op: bilateral
  cases:
    - size: tuned
      name: 2 grey images
      arguments:
        x: rand(2, 512, 512)

- op: heat_step
  cases:
    - size: tuned
      name: a grid of 128 cubed
      arguments:
        u: randn(128, 128, 128)

- op: fir
  cases:
    - size: tuned
      name: 16 clips of 4 seconds, 63 taps
      arguments:
        x: randn(16, 64000)
        taps: randn(63)

- op: frames
  cases:
    - size: tuned
      name: Whisper, 4 clips
      arguments:
        x: randn(4, 480000)
        window: rand(400)
        hop: 160

- op: pre_emphasis
  cases:
    - size: untuned
      name: 16 clips of 16 seconds
      arguments:
        x: randn(16, 256000)

- op: to_grey
  cases:
    - size: tuned
      name: a full-HD frame
      arguments:
        image: rand(1080, 1920, 3)

- op: to_tensor
  cases:
    - size: tuned
      name: 16 ImageNet images
      arguments:
        image: randint(256, (16, 224, 224, 3), dtype=torch.uint8)
        mean: rand(3)
        std: rand(3) + 0.5
