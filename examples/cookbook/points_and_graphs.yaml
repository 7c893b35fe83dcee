# Point clouds and graphs.

- func: points_and_graphs::distances(Tensor a, Tensor b) -> Tensor
  doc: Squared, between all pairs.
  tensors:
    a: float[N, D]
    b: float[M, D]
    result: float[N, M]
  compute: sum((a - b) ** 2, D)
  reference: (a[:, None] - b).square().sum(-1)

- func: points_and_graphs::chamfer(Tensor a, Tensor b) -> Tensor
  doc: The squared distance to the nearest point of the other cloud.
  tensors:
    a: float[B, N, D=3]
    b: float[B, M, D]
  checks:
    - M > 0
  compute: amin(sum((a - b) ** 2, D), M)
  reference: (a[:, :, None] - b[:, None]).square().sum(-1).min(2).values

- func: points_and_graphs::assign_clusters(Tensor points, Tensor centres) -> Tensor
  tensors:
    points: float[N, D]
    centres: float[K, D]
  checks:
    - K > 0
  compute: argmin(sum((points - centres) ** 2, D), K)
  reference: torch.cdist(points.float(), centres.float()).argmin(1)

- func: points_and_graphs::gravity(Tensor place, Tensor others, Tensor mass, float soft=0.01) -> Tensor
  doc: The acceleration of each body.
  tensors:
    place: float[N, D=3]
    others: float[M, D]
    mass: float[M]
  compute: |
    gap = others - place
    return sum(gap * (mass * rsqrt(sum(gap * gap, D) + soft) ** 3), M)
  reference: >-
    ((others - place[:, None]) * (mass * ((others - place[:, None]).square().sum(-1) + soft) **
    -1.5)[..., None]).sum(1)

- func: points_and_graphs::rotate_points(Tensor points, Tensor rotation, Tensor shift) -> Tensor
  tensors:
    points: float[B, N, J=3]
    rotation: float[B, I=3, J]
    shift: float[B, I]
    result: float[B, N, I]
  compute: sum(points * rotation, J) + shift
  reference: points @ rotation.mT + shift[:, None]

- func: points_and_graphs::unit_vectors(Tensor v) -> Tensor
  tensors:
    v: float[N, D]
  compute: v * rsqrt(sum(v * v, D) + 1e-12)
  reference: v * (v.square().sum(-1, keepdim=True) + 1e-12).rsqrt()

- func: points_and_graphs::multiply_quaternions(Tensor p, Tensor q) -> Tensor
  tensors:
    p: float[N, Part=4]
    q: float[N, Part]
  compute: |
    a, b, c, d = unbind(p, Part)
    e, f, g, h = unbind(q, Part)
    return stack([
        a * e - b * f - c * g - d * h, a * f + b * e + c * h - d * g,
        a * g - b * h + c * e + d * f, a * h + b * g - c * f + d * e], Part)
  reference: >-
    torch.cat([p[:, :1] * q[:, :1] - (p[:, 1:] * q[:, 1:]).sum(1, keepdim=True), p[:, :1] * q[:, 1:]
    + q[:, :1] * p[:, 1:] + torch.linalg.cross(p[:, 1:], q[:, 1:])], 1)

- func: points_and_graphs::group_points(Tensor points, Tensor centres, Tensor near) -> Tensor
  doc: Each centre's neighbours, relative to it.
  tensors:
    points: float[N, D=3]
    centres: float[M, D]
    near: index[M, K]
    result: float[M, K, D]
  compute: gather(points, N, near) - centres
  reference: points[near] - centres[:, None]

- func: points_and_graphs::edge_max(Tensor x, Tensor near) -> Tensor
  doc: The largest difference from a neighbour, in each feature.
  tensors:
    x: float[N, D]
    near: index[N, K]
  checks:
    - K > 0
  compute: amax(gather(x, N, near) - x, K)
  reference: (x[near] - x[:, None]).max(1).values

- func: points_and_graphs::mean_of_bags(Tensor table, Tensor item) -> Tensor
  tensors:
    table: float[V, D]
    item: index[B, K]
    result: float[B, D]
  checks:
    - K > 0
  compute: mean(gather(table, V, item), K)
  reference: F.embedding_bag(item, table, mode="mean")

- func: points_and_graphs::propagate(Tensor x, Tensor source, Tensor target, Tensor weight) -> Tensor
  doc: A graph convolution's sum over the edges.
  tensors:
    x: float[N, D]
    source: index[E]
    target: index[E]
    weight: float[E]
  compute: scatter_sum(gather(x, N, source) * weight, N, target)
  reference: torch.zeros_like(x).index_add(0, target, x[source] * weight[:, None])

- func: points_and_graphs::edge_scores(Tensor x, Tensor source, Tensor target) -> Tensor
  tensors:
    x: float[N, D]
    source: index[E]
    target: index[E]
  compute: sum(gather(x, N, source) * gather(x, N, target), D)
  reference: (x[source] * x[target]).sum(1)

- func: points_and_graphs::histogram(Tensor weight, Tensor bin, int bins) -> Tensor
  tensors:
    weight: float[N]
    bin: index[N]
    result: float[B=bins]
  compute: scatter_sum(weight, B, bin)
  reference: >-
    weight.new_zeros(bins, dtype=torch.float32).index_add(0, bin, weight.float()).to(weight.dtype)
