# Each scan alone, for scans.cases.yaml.
- func: scans::cumsum(Tensor x, int dim) -> Tensor
  compute: cumsum(x, dim)
  reference: x.cumsum(dim)

- func: scans::cumprod(Tensor x, int dim) -> Tensor
  compute: cumprod(x, dim)
  reference: x.cumprod(dim)

- func: scans::cummax(Tensor x, int dim) -> Tensor
  compute: cummax(x, dim)
  reference: x.cummax(dim)[0]

- func: scans::logcumsumexp(Tensor x, int dim) -> Tensor
  compute: logcumsumexp(x, dim)
  reference: x.logcumsumexp(dim)
