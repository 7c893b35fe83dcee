- func: scans::along(Tensor x, int dim=-1, bool reverse=False) -> Tensor
  compute: cumsum(x, dim, reverse=reverse)
  reference: x.flip(dim).cumsum(dim).flip(dim) if reverse else x.cumsum(dim)
  autogen: [along_]

- func: scans::composite(Tensor density, Tensor gain, Tensor? step) -> (Tensor share, Tensor twice)
  doc: Two scans in one kernel, with work before, between and after them.
  tensors:
    density: float[N, T]
    gain: float[N]
    step: param[T]
  compute: |
    depth = cumsum(density * default(step, 1), T, exclusive=True)
    return depth / (2 + gain * gain), cumsum(sin(depth) + density, T)

- func: scans::offsets(Tensor kept) -> Tensor
  tensors: {kept: "bool[N, T]"}
  compute: cumsum(kept, T, exclusive=True)
