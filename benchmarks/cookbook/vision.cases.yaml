# opmill bench examples/cookbook/vision.yaml --cases benchmarks/cookbook/vision.cases.yaml

- op: grid_sample
  cases:
    - size: tuned
      name: warping features by a flow
      arguments:
        x: randn(2, 32, 128, 128)
        grid: (F.affine_grid(torch.eye(2, 3).expand(2, 2, 3), (2, 1, 128, 128), False) + torch.randn(2, 128, 128, 2) / 64).to(dtype)

- op: roi_align
  cases:
    - size: tuned
      name: Mask R-CNN, 128 boxes
      arguments:
        x: randn(50, 76, 256)
        boxes: torch.rand(128, 4) * 25 + torch.tensor([0, 0, 25, 25])

- op: deformable_attention
  cases:
    - size: untuned
      name: Deformable DETR's encoder
      arguments:
        value: randn(50, 76, 8, 32)
        place: rand(3800, 8, 4, 2)
        share: rand(3800, 8, 4)

- op: box_iou
  cases:
    - size: tuned
      name: 100 boxes and 16,000 anchors
      arguments:
        a: rand(100, 4) + torch.tensor([0, 0, 1, 1])
        b: rand(16000, 4) + torch.tensor([0, 0, 1, 1])

- op: decode_boxes
  cases:
    - size: tuned
      name: RetinaNet, 4 images
      arguments:
        anchors: rand(120000, 4)
        deltas: randn(4, 120000, 4)

- op: cost_volume
  cases:
    - size: tuned
      name: quarter-size KITTI features
      arguments:
        left: randn(1, 32, 96, 312)
        right: randn(1, 32, 96, 312)
        disparities: 24

- op: patchify
  cases:
    - size: tuned
      name: ViT-B, 16 images
      arguments:
        x: randn(16, 3, 224, 224)
