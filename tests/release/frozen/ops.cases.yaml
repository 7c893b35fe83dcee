# Shapes from real models, and strong peers, for the ops of ops.yaml:
#   python -m codegen bench ops.yaml --cases benchmarks/ops.cases.yaml
# An entry's `reference` is a peer too, under the name `torch`.

- op: swiglu
  formula: F.silu(gate) * up
  cases:
    - size: cache
      name: Llama-3.2-1B, 1024 tokens, one of two shards
      arguments:
        gate: randn(1024, 4096)
        up: randn(1024, 4096)
    - size: memory
      name: Llama-3-8B, 2048 tokens
      arguments:
        gate: randn(2048, 14336)
        up: randn(2048, 14336)

- op: bias_gelu
  formula: F.gelu(self + bias, approximate="tanh")
  cases:
    - size: cache
      name: GPT-2, 512 tokens
      arguments:
        self: randn(512, 3072)
        bias: randn(3072)
    - size: memory
      name: GPT-2 medium, 8 x 1024 tokens
      arguments:
        self: randn(8, 1024, 4096)
        bias: randn(4096)

- op: rms_norm
  formula: self * torch.rsqrt(self.pow(2).mean(-1, keepdim=True) + eps) * weight
  cases:
    - size: cache
      name: Llama-3-8B, 1024 tokens
      arguments:
        self: randn(1024, 4096)
        weight: randn(4096)
    - size: memory
      name: Llama-3-8B, 8192 tokens
      arguments:
        self: randn(8192, 4096)
        weight: randn(4096)

- op: layer_norm
  formula: |
    variance, mean = torch.var_mean(self, -1, correction=0, keepdim=True)
    return (self - mean) * torch.rsqrt(variance + eps) * weight + bias
  cases:
    - size: cache
      name: BERT-base, 16 x 128 tokens
      arguments:
        self: randn(16, 128, 768)
        weight: randn(768)
        bias: randn(768)
    - size: memory
      name: BERT-large, 64 x 512 tokens
      arguments:
        self: randn(64, 512, 1024)
        weight: randn(1024)
        bias: randn(1024)

- op: softmax
  formula: torch.softmax(self, dim)
  cases:
    - size: cache
      name: ViT-B/16 attention, 4 images
      arguments:
        self: randn(4, 12, 197, 197)
    - size: memory
      name: GPT-2 medium attention, 2 x 1024 tokens
      arguments:
        self: randn(2, 16, 1024, 1024)

# These peers give NaN for a fully masked row, and so do less work than the op.
- op: masked_softmax
  formula: torch.softmax(self.masked_fill(mask, -inf), dim)
  peers:
    _masked_softmax: torch._masked_softmax(self, mask.expand_as(self), self.dim() - 1, 2)
  cases:
    - size: cache
      name: BERT-base attention, 8 x 128 tokens, padding mask
      arguments:
        self: randn(8, 12, 128, 128)
        mask: torch.arange(128) >= randint(64, 129, (8, 1, 1, 1))
    - size: memory
      name: GPT-2 medium attention, 2 x 1024 tokens, causal mask
      arguments:
        self: randn(2, 16, 1024, 1024)
        mask: torch.ones(1024, 1024, dtype=torch.bool).triu(1)

- op: cross_entropy
  formula: F.cross_entropy(logits, target, ignore_index=ignore_index)
  cases:
    - size: cache
      name: ImageNet classifier, 1024 images
      arguments:
        logits: randn(1024, 1000)
        target: randint(1000, (1024,))
    - size: memory
      name: GPT-2, 1024 tokens
      arguments:
        logits: randn(1024, 50257)
        target: randint(50257, (1024,))

- op: masked_select
  formula: self[mask]
  cases:
    - size: cache
      name: DeepLab, the labelled half of 4 x 512 x 512 pixel losses
      arguments:
        self: randn(4, 512, 512)
        mask: torch.rand(4, 512, 512) < 0.5
    - size: memory
      name: Llama-2-7B, a feed-forward weight pruned to a tenth
      arguments:
        self: randn(11008, 4096)
        mask: torch.rand(11008, 4096) < 0.1

- op: multi_margin_loss
  # The target's own hinge is `margin`: subtracting it is cheaper than masking it.
  formula: |
    hinge = torch.relu(margin - self.gather(1, target[:, None]) + self)
    return ((hinge.sum(1) - margin) / self.size(1)).mean()
  peers:
    multi_margin_loss: F.multi_margin_loss(self, target, p, margin, weight)
  cases:
    - size: cache
      name: ImageNet classifier, 1024 images
      arguments:
        self: randn(1024, 1000)
        target: randint(1000, (1024,))
    - size: memory
      name: ImageNet-21k classifier, 2048 images
      arguments:
        self: randn(2048, 21843)
        target: randint(21843, (2048,))

# Torch's fused op is the eager peer here, and torch.compile decomposes it.
- op: batch_norm
  formula: F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
  cases:
    - size: cache
      name: ResNet-50 stage 1, training, 32 images
      arguments:
        input: randn(32, 64, 56, 56)
        weight: randn(64)
        bias: randn(64)
        running_mean: randn(64)
        running_var: rand(64) + 0.5
        training: True
    - size: memory
      name: ResNet-50 stem, training, 48 images
      arguments:
        input: randn(48, 64, 112, 112)
        weight: randn(64)
        bias: randn(64)
        running_mean: randn(64)
        running_var: rand(64) + 0.5
        training: True
