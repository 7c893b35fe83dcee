# Pooling and resampling.

- func: pooling::max_pool1d(Tensor x, int size, int stride, int padding=0) -> Tensor
  tensors:
    x: float[N, C, T]
    result: float[N, C, OT]
  axes:
    OT: (T + 2 * padding - size) // stride + 1
    KT: size
  checks:
    - size >= 1 and stride >= 1
    - 0 <= padding and 2 * padding <= size
    - T >= size
  compute: |
    x = gather(x, T, arange(OT) * stride + arange(KT) - padding, fill=-inf)
    return amax(x, KT)
  reference: F.max_pool1d(x, size, stride, padding)
  samples:
    size: [3, 2]
    stride: [2, 1, 3]
    padding: [1, 0]

- func: pooling::avg_pool1d(Tensor x, int size, int stride, int padding=0) -> Tensor
  tensors:
    x: float[N, C, T]
    result: float[N, C, OT]
  axes:
    OT: (T + 2 * padding - size) // stride + 1
    KT: size
  checks:
    - size >= 1 and stride >= 1
    - 0 <= padding and 2 * padding <= size
    - T >= size
  compute: |
    x = gather(x, T, arange(OT) * stride + arange(KT) - padding, fill=0)
    return mean(x, KT)
  reference: F.avg_pool1d(x, size, stride, padding)
  samples:
    size: [3, 2]
    stride: [2, 1, 3]
    padding: [1, 0]

- func: pooling::max_pool2d(Tensor x, int size, int stride, int padding=0) -> Tensor
  tensors:
    x: float[N, C, H, W]
    result: float[N, C, OH, OW]
  axes:
    OH: (H + 2 * padding - size) // stride + 1
    OW: (W + 2 * padding - size) // stride + 1
    KH: size
    KW: size
  checks:
    - size >= 1 and stride >= 1
    - 0 <= padding and 2 * padding <= size
    - H >= size and W >= size
  compute: |
    x = gather(x, H, arange(OH) * stride + arange(KH) - padding, fill=-inf)
    x = gather(x, W, arange(OW) * stride + arange(KW) - padding, fill=-inf)
    return amax(x, KH, KW)
  reference: F.max_pool2d(x, size, stride, padding)
  samples:
    size: [3, 2]
    stride: [2, 1, 3]
    padding: [1, 0]

- func: pooling::avg_pool2d(Tensor x, int size, int stride, int padding=0) -> Tensor
  tensors:
    x: float[N, C, H, W]
    result: float[N, C, OH, OW]
  axes:
    OH: (H + 2 * padding - size) // stride + 1
    OW: (W + 2 * padding - size) // stride + 1
    KH: size
    KW: size
  checks:
    - size >= 1 and stride >= 1
    - 0 <= padding and 2 * padding <= size
    - H >= size and W >= size
  compute: |
    x = gather(x, H, arange(OH) * stride + arange(KH) - padding, fill=0)
    x = gather(x, W, arange(OW) * stride + arange(KW) - padding, fill=0)
    return mean(x, KH, KW)
  reference: F.avg_pool2d(x, size, stride, padding)
  samples:
    size: [3, 2]
    stride: [2, 1, 3]
    padding: [1, 0]

- func: pooling::max_pool3d(Tensor x, int size, int stride, int padding=0) -> Tensor
  tensors:
    x: float[N, C, D, H, W]
    result: float[N, C, OD, OH, OW]
  axes:
    OD: (D + 2 * padding - size) // stride + 1
    OH: (H + 2 * padding - size) // stride + 1
    OW: (W + 2 * padding - size) // stride + 1
    KD: size
    KH: size
    KW: size
  checks:
    - size >= 1 and stride >= 1
    - 0 <= padding and 2 * padding <= size
    - D >= size and H >= size and W >= size
  compute: |
    x = gather(x, D, arange(OD) * stride + arange(KD) - padding, fill=-inf)
    x = gather(x, H, arange(OH) * stride + arange(KH) - padding, fill=-inf)
    x = gather(x, W, arange(OW) * stride + arange(KW) - padding, fill=-inf)
    return amax(x, KD, KH, KW)
  reference: F.max_pool3d(x, size, stride, padding)
  samples:
    size: [3, 2]
    stride: [2, 1, 3]
    padding: [1, 0]

- func: pooling::avg_pool3d(Tensor x, int size, int stride, int padding=0) -> Tensor
  tensors:
    x: float[N, C, D, H, W]
    result: float[N, C, OD, OH, OW]
  axes:
    OD: (D + 2 * padding - size) // stride + 1
    OH: (H + 2 * padding - size) // stride + 1
    OW: (W + 2 * padding - size) // stride + 1
    KD: size
    KH: size
    KW: size
  checks:
    - size >= 1 and stride >= 1
    - 0 <= padding and 2 * padding <= size
    - D >= size and H >= size and W >= size
  compute: |
    x = gather(x, D, arange(OD) * stride + arange(KD) - padding, fill=0)
    x = gather(x, H, arange(OH) * stride + arange(KH) - padding, fill=0)
    x = gather(x, W, arange(OW) * stride + arange(KW) - padding, fill=0)
    return mean(x, KD, KH, KW)
  reference: F.avg_pool3d(x, size, stride, padding)
  samples:
    size: [3, 2]
    stride: [2, 1, 3]
    padding: [1, 0]

- func: pooling::global_avg_pool(Tensor x) -> Tensor
  tensors:
    x: float[N, C, H, W]
  compute: mean(x, H, W)
  reference: x.mean((2, 3))

- func: pooling::upsample_nearest(Tensor x, int factor=2) -> Tensor
  tensors:
    x: float[N, C, H, W]
    result: float[N, C, OH=H*factor, OW=W*factor]
  checks:
    - factor >= 1
    - C * H * W > 0
  compute: gather(gather(x, H, arange(OH) // factor), W, arange(OW) // factor)
  reference: F.interpolate(x, scale_factor=factor)

- func: pooling::resize_bilinear(Tensor x, int height, int width) -> Tensor
  tensors:
    x: float[N, C, H, W]
    result: float[N, C, OH=height, OW=width]
  checks:
    - C * H * W > 0
    - height >= 1 and width >= 1
  compute: |
    row = maximum((arange(OH) + 0.5) * (H / OH) - 0.5, 0)
    column = maximum((arange(OW) + 0.5) * (W / OW) - 0.5, 0)
    top, left = cast(row, int64), cast(column, int64)
    x = lerp(gather(x, W, left), gather(x, W, minimum(left + 1, W - 1)), column - left)
    return lerp(gather(x, H, top), gather(x, H, minimum(top + 1, H - 1)), row - top)
  reference: F.interpolate(x, (height, width), mode="bilinear")

- func: pooling::pixel_shuffle(Tensor x) -> Tensor
  tensors:
    x: float[N, (C, A=2, B=2), H, W]
    result: float[N, C, (H, A), (W, B)]
  compute: x
  reference: F.pixel_shuffle(x, 2)

- func: pooling::reflection_pad(Tensor x, int pad) -> Tensor
  tensors:
    x: float[N, C, H, W]
    result: float[N, C, OH=H+2*pad, OW=W+2*pad]
  checks:
    - 0 <= pad and pad < H and pad < W
    - C > 0
  compute: |
    x = gather(x, H, H - 1 - abs(H - 1 - abs(arange(OH) - pad)))
    return gather(x, W, W - 1 - abs(W - 1 - abs(arange(OW) - pad)))
  reference: F.pad(x, (pad,) * 4, mode="reflect")
  samples:
    pad: [1, 0]
