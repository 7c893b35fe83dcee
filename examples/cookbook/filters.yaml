# Image and signal filters.

- func: filters::depthwise_conv(Tensor x, Tensor weight) -> Tensor
  doc: A filter of odd size for each channel, with zeros outside.
  tensors:
    x: float[N, C, H, W]
    weight: float[C, 1, I, J]
  checks:
    - I % 2 == 1 and J % 2 == 1
    - C * H * W > 0
  compute: |
    x = gather(x, H, arange(H) + arange(I) - I // 2, fill=0)
    x = gather(x, W, arange(W) + arange(J) - J // 2, fill=0)
    return sum(x * weight, I, J)
  reference: F.conv2d(x, weight, padding="same", groups=len(weight))
  samples:
    I: [3, 1]
    J: [3, 5]

- func: filters::large_depthwise_conv(Tensor x, Tensor weight, Tensor bias) -> Tensor
  doc: ConvNeXt's 7 x 7 filter.
  tensors:
    x: float[N, C, H, W]
    weight: float[C, 1, I=7, J=7]
    bias: float[C]
  checks:
    - C * H * W > 0
  compute: |
    x = gather(x, H, arange(H) + arange(I) - I // 2, fill=0)
    x = gather(x, W, arange(W) + arange(J) - J // 2, fill=0)
    return sum(x * weight, I, J) + bias
  reference: F.conv2d(x, weight, bias, padding=3, groups=len(weight))

- func: filters::strided_depthwise_conv(Tensor x, Tensor weight) -> Tensor
  doc: A 3 x 3 filter that halves the image.
  tensors:
    x: float[N, C, H, W]
    weight: float[C, 1, I=3, J=3]
    result: float[N, C, OH=(H+1)//2, OW=(W+1)//2]
  checks:
    - C * H * W > 0
  compute: |
    x = gather(x, H, 2 * arange(OH) + arange(I) - 1, fill=0)
    x = gather(x, W, 2 * arange(OW) + arange(J) - 1, fill=0)
    return sum(x * weight, I, J)
  reference: F.conv2d(x, weight, stride=2, padding=1, groups=len(weight))

- func: filters::blur(Tensor x, Tensor taps) -> Tensor
  doc: A separable filter that repeats the edges.
  tensors:
    x: float[N, C, H, W]
    taps: float[K]
  checks:
    - K % 2 == 1
    - C * H * W > 0
  compute: |
    x = sum(gather(x, W, clamp(arange(W) + arange(K) - K // 2, 0, W - 1)) * taps, K)
    return sum(gather(x, H, clamp(arange(H) + arange(K) - K // 2, 0, H - 1)) * taps, K)
  reference: >-
    F.conv2d(F.pad(x, (len(taps) // 2,) * 4, mode="replicate"), torch.outer(taps,
    taps).expand(x.size(1), 1, -1, -1), groups=x.size(1))
  samples:
    K: [5, 3]

- func: filters::sobel(Tensor x) -> Tensor
  doc: The magnitude of the gradient, with zeros outside.
  tensors:
    x: float[N, H, W]
  axes:
    I: 3
    J: 3
  checks:
    - H * W > 0
  compute: |
    x = gather(x, H, arange(H) + arange(I) - 1, fill=0)
    x = gather(x, W, arange(W) + arange(J) - 1, fill=0)
    across = sum(x * ((arange(J) - 1) * (2 - abs(arange(I) - 1))), I, J)
    down = sum(x * ((arange(I) - 1) * (2 - abs(arange(J) - 1))), I, J)
    return sqrt(across * across + down * down + 1e-6)
  reference: >-
    (F.conv2d(x[:, None], x.new_tensor([[[[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]], [[[-1, -2, -1], [0,
    0, 0], [1, 2, 1]]]]), padding=1).square().sum(1) + 1e-6).sqrt()

- func: filters::dilate(Tensor x, int radius=2) -> Tensor
  doc: The largest value nearby.
  tensors:
    x: float[N, H, W]
  axes:
    I: 2 * radius + 1
    J: I
  checks:
    - H * W > 0
  compute: |
    x = gather(x, H, arange(H) + arange(I) - radius, fill=-inf)
    return amax(gather(x, W, arange(W) + arange(J) - radius, fill=-inf), I, J)
  reference: F.max_pool2d(x[:, None], 2 * radius + 1, 1, radius)[:, 0]
  samples:
    radius: [1, 2]

- func: filters::bilateral(Tensor x, float sigma=0.5) -> Tensor
  doc: Averages the neighbours that look alike.
  tensors:
    x: float[N, H, W]
  axes:
    I: 5
    J: 5
  checks:
    - H * W > 0
  compute: |
    near = gather(x, H, clamp(arange(H) + arange(I) - 2, 0, H - 1))
    near = gather(near, W, clamp(arange(W) + arange(J) - 2, 0, W - 1))
    weight = exp(-0.5 * ((near - x) / sigma) ** 2)
    return sum(weight * near, I, J) / sum(weight, I, J)
  reference: >-
    (lambda near: (near * (-0.5 * ((near - x[..., None]) / sigma) **
    2).softmax(-1)).sum(-1))(F.pad(x[:, None], (2,) * 4, mode="replicate")[:, 0].unfold(1, 5,
    1).unfold(2, 5, 1).flatten(3))

- func: filters::heat_step(Tensor u, float rate=0.1) -> Tensor
  doc: One step of diffusion in a periodic volume.
  tensors:
    u: float[D, H, W]
  checks:
    - D * H * W > 0
  compute: |
    near = gather(u, D, (arange(D) + 1) % D) + gather(u, D, (arange(D) - 1) % D)
    near += gather(u, H, (arange(H) + 1) % H) + gather(u, H, (arange(H) - 1) % H)
    near += gather(u, W, (arange(W) + 1) % W) + gather(u, W, (arange(W) - 1) % W)
    return u + rate * (near - 6 * u)
  reference: >-
    u + rate * (u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) + u.roll(1, 2) +
    u.roll(-1, 2) - 6 * u)

- func: filters::fir(Tensor x, Tensor taps) -> Tensor
  doc: A causal filter.
  tensors:
    x: float[N, T]
    taps: float[K]
  checks:
    - T * K > 0
  compute: sum(gather(x, T, arange(T) - arange(K), fill=0) * taps, K)
  reference: F.conv1d(F.pad(x[:, None], (len(taps) - 1, 0)), taps.flip(0)[None, None])[:, 0]

- func: filters::frames(Tensor x, Tensor window, int hop) -> Tensor
  doc: The windowed frames of a short-time transform.
  tensors:
    x: float[N, T]
    window: float[K]
    result: float[N, Frame=(T-K)//hop+1, K]
  checks:
    - hop >= 1 and T >= K
  compute: gather(x, T, arange(Frame) * hop + arange(K)) * window
  reference: x.unfold(1, len(window), hop) * window
  samples:
    K: [4, 9]
    hop: [2, 3]

- func: filters::pre_emphasis(Tensor x, float factor=0.97) -> Tensor
  tensors:
    x: float[N, T]
  compute: x - factor * gather(x, T, arange(T) - 1, fill=0)
  reference: x - factor * F.pad(x, (1, 0))[:, :-1]

- func: filters::to_grey(Tensor image) -> Tensor
  tensors:
    image: float[H, W, Colour=3]
  compute: |
    red, green, blue = unbind(image, Colour)
    return 0.299 * red + 0.587 * green + 0.114 * blue
  reference: 0.299 * image[..., 0] + 0.587 * image[..., 1] + 0.114 * image[..., 2]

- func: filters::to_tensor(Tensor image, Tensor mean, Tensor std) -> Tensor
  doc: From interleaved bytes to normalised planes.
  tensors:
    image: uint8[N, H, W, C=3]
    mean: float[C]
    std: float[C]
    result: float[N, C, H, W]
  compute: (image / 255 - mean) / std
  reference: ((image / 255 - mean) / std).permute(0, 3, 1, 2).to(mean.dtype)
  samples:
    std: uniform(0.5, 1)
