# Reductions along each dimension.

- func: reductions::sum_over(Tensor x, int dim) -> Tensor
  compute: sum(x, dim)
  reference: x.sum(dim)

- func: reductions::mean_over(Tensor x, int dim) -> Tensor
  compute: mean(x, dim)
  reference: x.mean(dim)

- func: reductions::max_over(Tensor x, int dim) -> Tensor
  compute: amax(x, dim)
  reference: x.max(dim).values

- func: reductions::min_over(Tensor x, int dim) -> Tensor
  compute: amin(x, dim)
  reference: x.min(dim).values

- func: reductions::argmax_over(Tensor x, int dim) -> Tensor
  compute: argmax(x, dim)
  reference: x.argmax(dim)

- func: reductions::argmin_over(Tensor x, int dim) -> Tensor
  compute: argmin(x, dim)
  reference: x.argmin(dim)

- func: reductions::logsumexp_over(Tensor x, int dim) -> Tensor
  compute: logsumexp(x, dim)
  reference: x.logsumexp(dim)

- func: reductions::std_over(Tensor x, int dim) -> Tensor
  compute: std(x, dim)
  reference: x.std(dim)

- func: reductions::product_of_rows(Tensor x) -> Tensor
  tensors:
    x: float[N, D]
  compute: prod(x, D)
  reference: x.prod(-1)
  samples:
    x: uniform(0.9, 1.1)

- func: reductions::masked_mean(Tensor x, Tensor mask) -> Tensor
  doc: Pools a sentence's tokens.
  tensors:
    x: float[B, T, D]
    mask: bool[B, T]
  compute: sum(where(mask, x, 0), T) / maximum(sum(mask, T), 1)
  reference: (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)

- func: reductions::cosine_similarity(Tensor a, Tensor b, float eps=1e-08) -> Tensor
  tensors:
    a: float[N, D]
    b: float[N, D]
  compute: sum(a * b, D) / (maximum(norm(a, D), eps) * maximum(norm(b, D), eps))
  reference: F.cosine_similarity(a, b, -1, eps)
