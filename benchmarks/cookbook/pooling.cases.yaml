# opmill bench examples/cookbook/pooling.yaml --cases benchmarks/cookbook/pooling.cases.yaml

- op: max_pool1d
  cases:
    - size: tuned
      name: an audio encoder
      arguments:
        x: randn(16, 128, 2048)
        size: 4
        stride: 2
        padding: 1

- op: avg_pool1d
  cases:
    - size: tuned
      name: a trend over 25 steps
      arguments:
        x: randn(32, 128, 720)
        size: 25
        stride: 1
        padding: 12

- op: max_pool2d
  cases:
    - size: tuned
      name: ResNet's stem, 8 images
      arguments:
        x: randn(8, 64, 112, 112)
        size: 3
        stride: 2
        padding: 1

- op: avg_pool2d
  cases:
    - size: tuned
      name: DenseNet's transition, 8 images
      arguments:
        x: randn(8, 128, 56, 56)
        size: 2
        stride: 2

- op: max_pool3d
  cases:
    - size: untuned
      name: C3D, one clip
      arguments:
        x: randn(1, 64, 16, 56, 56)
        size: 2
        stride: 2

- op: avg_pool3d
  cases:
    - size: tuned
      name: a volume of 48 cubed
      arguments:
        x: randn(2, 16, 48, 48, 48)
        size: 3
        stride: 2
        padding: 1

- op: global_avg_pool
  cases:
    - size: tuned
      name: ResNet-50's head, 32 images
      arguments:
        x: randn(32, 2048, 7, 7)

- op: upsample_nearest
  cases:
    - size: tuned
      name: a feature pyramid
      arguments:
        x: randn(2, 256, 40, 40)

- op: resize_bilinear
  cases:
    - size: tuned
      name: a segmentation head
      arguments:
        x: randn(4, 21, 64, 64)
        height: 224
        width: 224

- op: pixel_shuffle
  cases:
    - size: untuned
      name: super-resolution
      arguments:
        x: randn(2, 64, 160, 160)

- op: reflection_pad
  cases:
    - size: tuned
      name: CycleGAN
      arguments:
        x: randn(4, 64, 128, 128)
        pad: 3
