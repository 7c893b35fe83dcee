# Activations and softmaxes.

- func: activations::relu(Tensor x) -> Tensor
  compute: relu(x)
  reference: F.relu(x)

- func: activations::leaky_relu(Tensor x, float slope=0.01) -> Tensor
  compute: leaky_relu(x, slope)
  reference: F.leaky_relu(x, slope)

- func: activations::sigmoid(Tensor x) -> Tensor
  compute: sigmoid(x)
  reference: torch.sigmoid(x)

- func: activations::tanh(Tensor x) -> Tensor
  compute: tanh(x)
  reference: torch.tanh(x)

- func: activations::swish(Tensor x) -> Tensor
  compute: x * sigmoid(x)
  reference: F.silu(x)

- func: activations::gelu(Tensor x) -> Tensor
  compute: gelu(x)
  reference: F.gelu(x)

- func: activations::new_gelu(Tensor x) -> Tensor
  doc: GPT-2's approximation, as it is usually written out.
  compute: 0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3)))
  reference: F.gelu(x, approximate="tanh")

- func: activations::selu(Tensor x) -> Tensor
  compute: selu(x)
  reference: F.selu(x)

- func: activations::elu(Tensor x, float alpha=1.0) -> Tensor
  compute: elu(x, alpha)
  reference: F.elu(x, alpha)

- func: activations::hardsigmoid(Tensor x) -> Tensor
  compute: hardsigmoid(x)
  reference: F.hardsigmoid(x)

- func: activations::hardtanh(Tensor x) -> Tensor
  compute: hardtanh(x)
  reference: F.hardtanh(x)

- func: activations::softplus(Tensor x) -> Tensor
  compute: softplus(x)
  reference: F.softplus(x)

- func: activations::softsign(Tensor x) -> Tensor
  compute: x / (1 + abs(x))
  reference: F.softsign(x)

- func: activations::mish(Tensor x) -> Tensor
  compute: mish(x)
  reference: F.mish(x)

- func: activations::softmax(Tensor x, int dim=-1) -> Tensor
  compute: softmax(x, dim)
  reference: x.softmax(dim)

- func: activations::log_softmax(Tensor x, int dim=-1) -> Tensor
  compute: log_softmax(x, dim)
  reference: x.log_softmax(dim)

- func: activations::prelu(Tensor x, Tensor slope) -> Tensor
  tensors:
    x: float[N, C, H, W]
    slope: param[C]
  compute: where(x > 0, x, slope * x)
  reference: F.prelu(x, slope.to(x.dtype))

- func: activations::causal_softmax(Tensor scores, float scale=0.125) -> Tensor
  doc: Each query sees the keys up to its own position.
  tensors:
    scores: float[B, Q, K]
  compute: softmax(where(arange(K) <= arange(Q), scores * scale, -inf), K)
  reference: >-
    (scores * scale).masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool,
    device=scores.device).triu(1), float('-inf')).softmax(-1)

- func: activations::alibi_softmax(Tensor scores, Tensor slope) -> Tensor
  doc: Each head penalises distance by its own slope.
  tensors:
    scores: float[B, H, Q, K]
    slope: param[H]
  compute: softmax(scores - slope * abs(arange(Q) - arange(K)), K)
  reference: >-
    (scores - slope[:, None, None] * (torch.arange(scores.size(2), device=scores.device)[:, None] -
    torch.arange(scores.size(3), device=scores.device)).abs()).softmax(-1).to(scores.dtype)

- func: activations::router_softmax(Tensor logits) -> Tensor
  doc: A softmax over a few experts.
  tensors:
    logits: float[T, E]
  compute: softmax(logits, E)
  reference: logits.softmax(-1)
