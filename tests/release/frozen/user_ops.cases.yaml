# Shapes from real models, and strong peers, for the ops of examples/user_ops.yaml:
#   python -m codegen bench examples/user_ops.yaml --cases benchmarks/user_ops.cases.yaml
# An entry's `reference` is a peer too, under the name `torch`.

- op: snake
  formula: |
    alpha = alpha[:, None]
    return x + (alpha + 1e-9).reciprocal() * torch.sin(alpha * x).pow(2)
  cases:
    - size: cache
      name: BigVGAN stage 2, one second of audio
      arguments:
        x: randn(1, 384, 1504)
        alpha: rand(384) + 0.5
    - size: memory
      name: Descript Audio Codec, 8 clips of one second
      arguments:
        x: randn(8, 96, 44100)
        alpha: rand(96) + 0.5

- op: add_rms_norm
  formula: |
    total = x + residual
    return total * torch.rsqrt(total.pow(2).mean(-1, keepdim=True) + eps) * weight, total
  peers:
    rms_norm: |
      total = x + residual
      return F.rms_norm(total, total.shape[-1:], weight, eps), total
  cases:
    - size: cache
      name: Llama-3-8B, 256 tokens
      arguments:
        x: randn(256, 4096)
        residual: randn(256, 4096)
        weight: randn(4096)
    - size: memory
      name: Llama-3-8B, 6144 tokens
      arguments:
        x: randn(6144, 4096)
        residual: randn(6144, 4096)
        weight: randn(4096)

- op: silu_and_mul
  formula: |
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up
  cases:
    - size: cache
      name: Llama-3-8B, 128 tokens
      arguments:
        x: randn(128, 28672)
    - size: memory
      name: Llama-3-8B, 2048 tokens
      arguments:
        x: randn(2048, 28672)

- op: group_norm
  formula: F.group_norm(x, groups, weight, bias, eps)
  cases:
    - size: cache
      name: Stable Diffusion 1.5 U-Net, 2 latents
      arguments:
        x: randn(2, 320, 64, 64)
        groups: 32
        weight: randn(320)
        bias: randn(320)
    - size: memory
      name: Stable Diffusion 1.5 decoder, one image
      arguments:
        x: randn(1, 128, 512, 512)
        groups: 32
        weight: randn(128)
        bias: randn(128)

- op: adamw_step
  formula: |
    p.mul_(1 - lr * decay)
    m.lerp_(g, 1 - beta1)
    v.mul_(beta2).addcmul_(g, g, value=1 - beta2)
    denominator = (v.sqrt() / (1 - beta2**step) ** 0.5).add_(eps)
    p.addcdiv_(m, denominator, value=-lr / (1 - beta1**step))
    return None
  peers:
    _fused_adamw_: |
      steps = [torch.full((), float(step), device=p.device)]
      torch._fused_adamw_([p], [g], [m], [v], [], steps, lr=lr, beta1=beta1, beta2=beta2,
                          weight_decay=decay, eps=eps, amsgrad=False, maximize=False)
  cases:
    - size: cache
      name: GPT-2, an attention projection
      arguments:
        p: randn(768, 768) * 0.02
        g: randn(768, 768)
        m: randn(768, 768) * 0.1
        v: rand(768, 768) + 0.01
        step: 100
        lr: 1e-3
    - size: memory
      name: GPT-2, the token embedding
      arguments:
        p: randn(50257, 768) * 0.02
        g: randn(50257, 768)
        m: randn(50257, 768) * 0.1
        v: rand(50257, 768) + 0.01
        step: 100
        lr: 1e-3

- op: pairwise_iou
  formula: |
    ax1, ay1, ax2, ay2 = a[:, None].unbind(-1)
    bx1, by1, bx2, by2 = b.t().contiguous()
    width = (torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)).relu_()
    height = (torch.minimum(ay2, by2) - torch.maximum(ay1, by1)).relu_()
    shared = width * height
    return shared / ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared)
  cases:
    - size: cache
      name: Faster R-CNN, 1000 proposals against each other
      arguments:
        a: (rand(1000, 2, 2) + 0.1).cumsum(1).flatten(1)
        b: (rand(1000, 2, 2) + 0.1).cumsum(1).flatten(1)
    - size: memory
      name: RetinaNet, 160 objects against 201,600 anchors
      arguments:
        a: (rand(160, 2, 2) + 0.1).cumsum(1).flatten(1)
        b: (rand(201600, 2, 2) + 0.1).cumsum(1).flatten(1)

# The peers use a matrix product, in float32: bfloat16 distances pick other centres.
- op: nearest
  formula: |
    squared, which = (points[:, None].float() - centres.float()).pow(2).sum(-1).min(1)
    return squared.to(points.dtype), which
  peers:
    cdist: |
      distance, which = torch.cdist(points.float(), centres.float()).min(1)
      return distance.square().to(points.dtype), which
    addmm: |
      with torch.no_grad():
          x, c = points.float(), centres.float()
          which = torch.addmm(c.square().sum(1), x, c.t(), alpha=-2).min(1).indices
      return (points - centres.index_select(0, which)).square().sum(1), which
  cases:
    - size: cache
      name: VQ-VAE, one image of 32 x 32 latents, 512 codes of 64
      arguments:
        points: randn(1024, 64)
        centres: randn(512, 64)
    # Here it is the peers' matrix of distances that does not fit the cache.
    - size: memory
      name: k-means palette of 16 colours for a 1920 x 1080 frame
      arguments:
        points: rand(2073600, 3)
        centres: rand(16, 3)

- op: token_shift
  formula: torch.lerp(F.pad(x, (0, 0, 1, -1)), x, mix)
  cases:
    - size: cache
      name: RWKV-4 169M, 2 x 1024 tokens
      arguments:
        x: randn(2, 1024, 768)
        mix: rand(768)
    - size: memory
      name: RWKV-4 7B, 8 x 1024 tokens
      arguments:
        x: randn(8, 1024, 4096)
        mix: rand(4096)

- op: segment_sum
  formula: values.new_zeros(segments, values.size(1)).index_add_(0, segment, values)
  peers:
    scatter_add: values.new_zeros(segments, values.size(1)).scatter_add_(0, segment[:, None].expand_as(values), values)
  cases:
    - size: cache
      name: GraphSAGE on Cora, 10,556 edges
      arguments:
        values: randn(10556, 128)
        segment: randint(2708, (10556,))
        segments: 2708
    - size: memory
      name: GraphSAGE on ogbn-arxiv, half of the edges
      arguments:
        values: randn(583122, 128)
        segment: randint(169343, (583122,))
        segments: 169343

- op: quantize
  formula: (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
  cases:
    - size: cache
      name: Llama-3-8B activations, 512 tokens
      arguments:
        x: randn(512, 4096)
        scale: torch.tensor(2**-6, dtype=dtype)
    - size: memory
      name: Llama-3-8B, a feed-forward weight
      arguments:
        x: randn(14336, 4096)
        scale: torch.tensor(2**-6, dtype=dtype)

- op: mix32
  formula: ((key ^ seed) * 2654435761 >> 7) & 4294967295
  cases:
    - size: cache
      name: DLRM on Criteo, 26 features of 16,384 samples
      arguments:
        key: randint(2**31, (16384, 26))
        seed: 12345
    - size: memory
      name: DLRM on Criteo, 26 features of 524,288 samples
      arguments:
        key: randint(2**31, (524288, 26))
        seed: 12345
