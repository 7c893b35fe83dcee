#   opmill bench examples/training.yaml --cases benchmarks/training.cases.yaml

- op: dropout
  formula: F.dropout(x, p)
  cases:
    - size: cache
      name: 256 x 1024
      arguments:
        x: randn(256, 1024)
        p: 0.1
    - size: memory
      name: 4096 x 4096
      arguments:
        x: randn(4096, 4096)
        p: 0.1

- op: dropout_add_norm
  formula: |
    s = F.dropout(x, p) + residual
    return F.rms_norm(s, weight.shape, weight, eps), s
  cases:
    - size: cache
      name: 256 x 1024
      arguments:
        x: randn(256, 1024)
        residual: randn(256, 1024)
        weight: randn(1024)
        p: 0.1
    - size: memory
      name: 4096 x 4096
      arguments:
        x: randn(4096, 4096)
        residual: randn(4096, 4096)
        weight: randn(4096)
        p: 0.1

- op: sample_latent
  formula: mean + torch.exp(log_variance / 2) * torch.randn_like(mean)
  cases:
    - size: cache
      name: 256 x 1024
      arguments:
        mean: randn(256, 1024)
        log_variance: randn(256, 1024)
    - size: memory
      name: 4096 x 4096
      arguments:
        mean: randn(4096, 4096)
        log_variance: randn(4096, 4096)

- op: sample_token
  formula: (logits / temperature - torch.empty_like(logits).exponential_().log()).argmax(-1)
  cases:
    - size: cache
      name: 8 rows of 150,000
      arguments:
        logits: randn(8, 150000)

- op: norms
  formula: '[torch.linalg.vector_norm(each) for each in g]'
  peers:
    foreach: torch._foreach_norm(g)
  cases:
    - size: cache
      name: 200 tensors of 4,096
      arguments:
        g: '[randn(4096) for _ in range(200)]'

- op: quantize_tokens
  formula: |
    most = 127 if out.dtype == torch.int8 else 448
    s = x.abs().amax(1, keepdim=True).float().clamp_min(1e-10) / most
    scale.copy_(s)
    out.copy_((x / s).round() if out.dtype == torch.int8 else x / s)
    return
  cases:
    - size: cache
      name: 256 x 1024, int8
      arguments:
        out: torch.empty(256, 1024, dtype=torch.int8)
        x: randn(256, 1024)
        scale: torch.empty(256, 1)
    - size: memory
      name: 4096 x 4096, int8
      arguments:
        out: torch.empty(4096, 4096, dtype=torch.int8)
        x: randn(4096, 4096)
        scale: torch.empty(4096, 1)
    - size: cache
      name: 256 x 1024, float8_e4m3fn
      arguments:
        out: torch.empty(256, 1024, dtype=torch.float8_e4m3fn)
        x: randn(256, 1024)
        scale: torch.empty(256, 1)
    - size: memory
      name: 4096 x 4096, float8_e4m3fn
      arguments:
        out: torch.empty(4096, 4096, dtype=torch.float8_e4m3fn)
        x: randn(4096, 4096)
        scale: torch.empty(4096, 1)

- op: dequantize
  formula: (q * rows[:, None] * columns / 127**2).to(dtype)
  cases:
    - size: cache
      name: 256 x 1024
      arguments:
        q: randint(-9999, 9999, (256, 1024), dtype=torch.int32)
        rows: torch.rand(256)
        columns: torch.rand(1024)
        dtype: torch.bfloat16
    - size: memory
      name: 4096 x 4096
      arguments:
        q: randint(-9999, 9999, (4096, 4096), dtype=torch.int32)
        rows: torch.rand(4096)
        columns: torch.rand(4096)
        dtype: torch.bfloat16

- op: pack_rows
  formula: |
    x = x.float()
    low, high = torch.aminmax(x, dim=1, keepdim=True)
    q = ((x - low) * 255 / (high - low + 1e-20)).round().to(torch.uint8)
    return torch.cat([q, torch.cat([(high - low) / 255, low], 1).view(torch.uint8)], 1)
  cases:
    - size: cache
      name: 256 x 1024
      arguments:
        x: randn(256, 1024)
    - size: memory
      name: 4096 x 4096
      arguments:
        x: randn(4096, 4096)

- op: quantize_mx
  formula: |
    groups = x.float().unflatten(1, (-1, 32))
    s = torch.exp2((groups.abs().amax(2, keepdim=True).log2().floor() - 2).clamp(-127, 127))
    size = (groups / s).abs()
    codes = torch.minimum((size * 2).round(), size.round() + 2).minimum((size / 2).round() + 4).clamp(max=7)
    codes = (codes.to(torch.uint8) | (groups < 0).to(torch.uint8) << 3).flatten(1)
    exponents = (s[..., 0].view(torch.int32) >> 23).to(torch.uint8)
    return codes[:, ::2] | codes[:, 1::2] << 4, exponents
  cases:
    - size: cache
      name: 256 x 1024
      arguments:
        x: randn(256, 1024)
    - size: memory
      name: 4096 x 4096
      arguments:
        x: randn(4096, 4096)
