# Normalisations.

- func: norms::batch_norm(Tensor x, Tensor weight, Tensor bias, float eps=1e-05) -> Tensor
  doc: With the batch's own statistics.
  tensors:
    x: float[N, C, H, W]
    weight: float[C]
    bias: float[C]
  checks:
    - N * H * W > 1
  compute: (x - mean(x, N, H, W)) * rsqrt(var(x, N, H, W, correction=0) + eps) * weight + bias
  reference: F.batch_norm(x, None, None, weight, bias, True, 0.0, eps)

- func: norms::instance_norm(Tensor x, float eps=1e-05) -> Tensor
  tensors:
    x: float[N, C, H, W]
  checks:
    - H * W > 1
  compute: (x - mean(x, H, W)) * rsqrt(var(x, H, W, correction=0) + eps)
  reference: F.instance_norm(x, eps=eps)

- func: norms::group_norm(Tensor x, int groups, float eps=1e-05) -> Tensor
  tensors:
    x: float[N, (G=groups, K), H, W]
  compute: (x - mean(x, K, H, W)) * rsqrt(var(x, K, H, W, correction=0) + eps)
  reference: F.group_norm(x, groups, eps=eps)
  samples:
    groups: [1, 3]

- func: norms::layer_norm(Tensor x, Tensor weight, Tensor bias, float eps=1e-05) -> Tensor
  tensors:
    x: float[T, D]
    weight: float[D]
    bias: float[D]
  compute: (x - mean(x, D)) * rsqrt(var(x, D, correction=0) + eps) * weight + bias
  reference: F.layer_norm(x, x.shape[-1:], weight, bias, eps)

- func: norms::channel_rms_norm(Tensor x, float eps=1e-05) -> Tensor
  doc: Over the channels of each pixel.
  tensors:
    x: float[N, C, H, W]
  compute: x * rsqrt(mean(x * x, C) + eps)
  reference: x * torch.rsqrt(x.pow(2).mean(1, keepdim=True) + eps)

- func: norms::frobenius_normalise(Tensor x) -> Tensor
  compute: x / norm(x)
  reference: x / torch.linalg.vector_norm(x)

- func: norms::l1_normalise(Tensor x) -> Tensor
  tensors:
    x: float[N, D]
  compute: x / sum(abs(x), D)
  reference: x / x.abs().sum(-1, keepdim=True)

- func: norms::l2_normalise(Tensor x, float eps=1e-12) -> Tensor
  tensors:
    x: float[N, D]
  compute: x / maximum(norm(x, D), eps)
  reference: F.normalize(x, dim=-1, eps=eps)

- func: norms::local_response_norm(Tensor x, int size=5, float alpha=0.0001, float beta=0.75, float k=1.0) -> Tensor
  doc: A window across the channels.
  tensors:
    x: float[N, C, H, W]
  axes:
    S: size
  checks:
    - size >= 1
  compute: |
    near = gather(x, C, arange(C) + arange(S) - size // 2, fill=0)
    return x / (k + alpha * mean(near * near, S)) ** beta
  reference: F.local_response_norm(x, size, alpha, beta, k)
  samples:
    size: [5, 2]

- func: norms::adaptive_layer_norm(Tensor x, Tensor scale, Tensor shift, float eps=1e-06) -> Tensor
  doc: One scale and shift for each sample, or one for all.
  tensors:
    x: float[B, T, D]
    scale: float[B|1, 1, D]
    shift: float[B|1, 1, D]
  compute: (x - mean(x, D)) * rsqrt(var(x, D, correction=0) + eps) * (1 + scale) + shift
  reference: F.layer_norm(x, x.shape[-1:], eps=eps) * (1 + scale) + shift
