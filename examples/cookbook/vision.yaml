# Detection and dense prediction.

- func: vision::grid_sample(Tensor x, Tensor grid) -> Tensor
  doc: Bilinear, with zeros outside.
  tensors:
    x: float[N, C, H, W]
    grid: float[N, OH, OW, XY=2]
    result: float[N, C, OH, OW]
  checks:
    - H * W > 0
  compute: |
    u, v = unbind(grid, XY)
    row, column = ((v + 1) * H - 1) / 2, ((u + 1) * W - 1) / 2
    top, left = cast(floor(row), int64), cast(floor(column), int64)
    upper, lower = gather(x, H, top, fill=0), gather(x, H, top + 1, fill=0)
    upper = lerp(gather(upper, W, left, fill=0), gather(upper, W, left + 1, fill=0), column - left)
    lower = lerp(gather(lower, W, left, fill=0), gather(lower, W, left + 1, fill=0), column - left)
    return lerp(upper, lower, row - top)
  reference: F.grid_sample(x.float(), grid.float(), align_corners=False).to(x.dtype)

- func: vision::roi_align(Tensor x, Tensor boxes, int size=7) -> Tensor
  doc: >-
    Averages 2 x 2 samples in each cell of each (x1, y1, x2, y2) box. The features are
    channels-last.
  tensors:
    x: float[H, W, C]
    boxes: param[R, Corner=4]
    result: float[R, OH=size, OW=size, C]
  axes:
    I: 2
    J: 2
  checks:
    - size >= 1
    - H * W * C * R > 0
  compute: |
    x1, y1, x2, y2 = unbind(boxes, Corner)
    row = y1 + (y2 - y1) * (arange(OH) + (arange(I) + 0.5) / 2) / size - 0.5
    column = x1 + (x2 - x1) * (arange(OW) + (arange(J) + 0.5) / 2) / size - 0.5
    top, left = cast(floor(row), int64), cast(floor(column), int64)
    upper, lower = gather(x, H, top, fill=0), gather(x, H, top + 1, fill=0)
    upper = lerp(gather(upper, W, left, fill=0), gather(upper, W, left + 1, fill=0), column - left)
    lower = lerp(gather(lower, W, left, fill=0), gather(lower, W, left + 1, fill=0), column - left)
    return mean(lerp(upper, lower, row - top), I, J)
  reference: >-
    (lambda at: F.avg_pool2d(F.grid_sample(x.float().permute(2, 0, 1)[None],
    torch.stack(torch.broadcast_tensors(at[:, None, :, 0], at[:, :, None, 1]), -1).flatten(0,
    1)[None], align_corners=False), 2)[0].unflatten(1, (-1, size)).permute(1, 2, 3,
    0).to(x.dtype))(torch.lerp(boxes.float()[:, None, :2], boxes.float()[:, None, 2:],
    ((torch.arange(2 * size, device=x.device) + 0.5) / (2 * size))[:, None]) * 2 /
    torch.tensor([x.size(1), x.size(0)], device=x.device) - 1)
  samples:
    size: [2, 3]
    boxes: uniform(0, 4)

- func: vision::deformable_attention(Tensor value, Tensor place, Tensor share) -> Tensor
  doc: One level. Each query blends a few samples, at places from 0 to 1.
  tensors:
    value: float[H, W, Head, D]
    place: float[Q, Head, P, XY=2]
    share: float[Q, Head, P]
    result: float[Q, Head, D]
  checks:
    - H * W > 0
  compute: |
    u, v = unbind(place, XY)
    row, column = v * H - 0.5, u * W - 0.5
    top, left = cast(floor(row), int64), cast(floor(column), int64)
    upper, lower = gather(value, H, top, fill=0), gather(value, H, top + 1, fill=0)
    upper = lerp(gather(upper, W, left, fill=0), gather(upper, W, left + 1, fill=0), column - left)
    lower = lerp(gather(lower, W, left, fill=0), gather(lower, W, left + 1, fill=0), column - left)
    return sum(lerp(upper, lower, row - top) * share, P)
  reference: >-
    (F.grid_sample(value.float().permute(2, 3, 0, 1), place.float().transpose(0, 1) * 2 - 1,
    align_corners=False) * share.transpose(0, 1)[:, None]).sum(-1).permute(2, 0, 1).to(value.dtype)
  samples:
    place: uniform(0, 1)

- func: vision::box_iou(Tensor a, Tensor b) -> Tensor
  tensors:
    a: float[N, Corner=4]
    b: float[M, Corner]
    result: float[N, M]
  compute: |
    ax1, ay1, ax2, ay2 = unbind(a, Corner)
    bx1, by1, bx2, by2 = unbind(b, Corner)
    shared = relu(minimum(ax2, bx2) - maximum(ax1, bx1)) * relu(minimum(ay2, by2) - maximum(ay1, by1))
    return shared / ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared)
  reference: >-
    (lambda shared: shared / ((a[:, 2:] - a[:, :2]).prod(1)[:, None] + (b[:, 2:] - b[:, :2]).prod(1)
    - shared))((torch.minimum(a[:, None, 2:], b[:, 2:]) - torch.maximum(a[:, None, :2], b[:,
    :2])).relu().prod(2))

- func: vision::decode_boxes(Tensor anchors, Tensor deltas) -> Tensor
  doc: From centres and sizes to corners.
  tensors:
    anchors: float[A, Part=4]
    deltas: float[N, A, Part]
  compute: |
    x, y, w, h = unbind(anchors, Part)
    dx, dy, dw, dh = unbind(deltas, Part)
    x, y, w, h = x + dx * w, y + dy * h, w * exp(dw) / 2, h * exp(dh) / 2
    return stack([x - w, y - h, x + w, y + h], Part)
  reference: >-
    (lambda centre, half: torch.cat([centre - half, centre + half], -1))(anchors[:, :2] +
    deltas[..., :2] * anchors[:, 2:], anchors[:, 2:] * deltas[..., 2:].exp() / 2)

- func: vision::cost_volume(Tensor left, Tensor right, int disparities) -> Tensor
  doc: Correlates a stereo pair at each shift.
  tensors:
    left: float[N, C, H, W]
    right: float[N, C, H, W]
    result: float[N, S=disparities, H, W]
  checks:
    - disparities >= 1
    - W > 0
  compute: mean(left * gather(right, W, arange(W) - arange(S), fill=0), C)
  reference: >-
    (left[..., None] * F.pad(right, (disparities - 1, 0)).unfold(3, disparities,
    1).flip(4)).mean(1).permute(0, 3, 1, 2)

- func: vision::patchify(Tensor x, int size=16) -> Tensor
  tensors:
    x: float[N, C, (H, I=size), (W, J=size)]
    result: float[N, (H, W), (C, I, J)]
  checks:
    - size >= 1
    - C * H * W > 0
  compute: x
  reference: F.unfold(x, size, stride=size).transpose(1, 2)
  samples:
    size: [2, 4]
