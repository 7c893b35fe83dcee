# Awkward layouts of the ops of ops.yaml, against eager torch:
#   python -m codegen bench ops.yaml --cases benchmarks/layouts.cases.yaml --peers torch,eager

- op: swiglu
  formula: F.silu(gate) * up
  cases:
    - size: transposed
      name: both arguments transposed
      arguments:
        gate: randn(4096, 1024).t()
        up: randn(4096, 1024).t()
    - size: crossed
      name: one argument transposed
      arguments:
        gate: randn(1024, 4096)
        up: randn(4096, 1024).t()
    - size: sliced
      name: every second column
      arguments:
        gate: randn(1024, 4096)[:, ::2]
        up: randn(1024, 4096)[:, 1::2]

- op: bias_gelu
  formula: F.gelu(self + bias, approximate="tanh")
  cases:
    - size: rows of 3
      name: a million rows of 3
      arguments:
        self: randn(1000000, 3)
        bias: randn(3)

- op: rms_norm
  formula: self * torch.rsqrt(self.pow(2).mean(-1, keepdim=True) + eps) * weight
  cases: &norm_layouts
    - size: transposed
      name: the normalised axis is outermost
      arguments:
        self: randn(4096, 1024).t()
        weight: randn(4096)
    - size: rows of 3
      name: a million rows of 3
      arguments:
        self: randn(1000000, 3)
        weight: randn(3)
    - size: one row
      name: one row of 10 million
      arguments:
        self: randn(1, 10000000)
        weight: randn(10000000)

- op: layer_norm
  formula: |
    variance, mean = torch.var_mean(self, -1, correction=0, keepdim=True)
    return (self - mean) * torch.rsqrt(variance + eps) * weight
  cases: *norm_layouts

- op: softmax
  formula: torch.softmax(self, dim)
  cases:
    - size: dim 0
      name: softmax over the outermost axis
      arguments:
        self: randn(1024, 4096)
        dim: 0
    - size: transposed
      name: the last axis is outermost
      arguments:
        self: randn(4096, 1024).t()
    - size: rows of 3
      name: a million rows of 3
      arguments:
        self: randn(1000000, 3)
    - size: one row
      name: one row of 10 million
      arguments:
        self: randn(1, 10000000)

- op: masked_softmax
  formula: torch.softmax(self.masked_fill(mask, -inf), dim)
  cases:
    - size: dim 0
      name: softmax over the outermost axis
      arguments:
        self: randn(1024, 4096)
        mask: torch.rand(1024, 4096) < 0.3
        dim: 0

- op: cross_entropy
  formula: F.cross_entropy(logits, target)
  cases:
    - size: transposed
      name: the classes are outermost
      arguments:
        logits: randn(1000, 4096).t()
        target: randint(1000, (4096,))
    - size: rows of 3
      name: a million rows of 3
      arguments:
        logits: randn(1000000, 3)
        target: randint(3, (1000000,))

- op: masked_select
  formula: self[mask]
  cases:
    - size: transposed
      name: the values are transposed, and the mask is not
      arguments:
        self: randn(2048, 1024).t()
        mask: torch.rand(1024, 2048) < 0.5

- op: batch_norm
  formula: F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
  cases:
    - size: channels-last
      name: ResNet-50 stage 1, training, 32 images
      arguments:
        input: randn(32, 56, 56, 64).permute(0, 3, 1, 2)
        weight: randn(64)
        bias: randn(64)
        running_mean: randn(64)
        running_var: rand(64) + 0.5
        training: True
    - size: rows of 3
      name: 32 channels-last RGB images
      arguments:
        input: randn(32, 224, 224, 3).permute(0, 3, 1, 2)
        weight: randn(3)
        bias: randn(3)
        running_mean: randn(3)
        running_var: rand(3) + 0.5
        training: True
