- func: extension::rms_norm(Tensor x, Tensor weight, float eps=1e-3) -> Tensor
  tensors:
    x: float[N, D]
    weight: float[D]
    result: float[N, D]
  dispatch: {CUDA: rms_norm_cuda}
  sources: [kernels.cu]
  include_dirs: [include]
  flags:
    nvcc: [-DTHREADS=96, --use_fast_math]
  backward:
    x, weight: rms_norm_backward(grad, x, weight, eps=eps)
  reference: F.rms_norm(x, x.shape[-1:], weight, eps)

- func: extension::rms_norm_backward(Tensor grad, Tensor x, Tensor weight, float eps) -> (Tensor, Tensor)
  tensors:
    grad: float[N, D]
    x: float[N, D]
    weight: float[D]
    result0: float[N, D]
    result1: float[D]
  dispatch: {CUDA: rms_norm_backward_cuda}
  sources: [kernels.cu]

- func: extension::twice(Tensor(a!) out, Tensor x, str how) -> ()
  tensors:
    out: float32[N=64]
    x: float32[N]
  dispatch: {CUDA: twice_cuda}
  sources: [kernels.cu]

- func: extension::flip_with(Tensor x, int bug) -> Tensor
  doc: On the CPU it runs its formula.
  tensors:
    x: float32[N, D]
  compute: x + 0 * bug
  backward:
    x: right(grad)
  dispatch: {CUDA: rows::flip}
  sources: [kernels.cu]

- &flip
  func: extension::right(Tensor x) -> Tensor
  tensors:
    x: float32[N, D]
    result: float32[N, D]
  dispatch: {CUDA: rows::right}
  sources: [kernels.cu]
  reference: x.flip(1)

- <<: *flip
  func: extension::past_a_tail(Tensor x) -> Tensor
  dispatch: {CUDA: rows::past_a_tail}

- <<: *flip
  func: extension::without_a_barrier(Tensor x) -> Tensor
  dispatch: {CUDA: rows::without_a_barrier}

- <<: *flip
  func: extension::with_an_int(Tensor x) -> Tensor
  dispatch: {CUDA: rows::with_an_int}

- <<: *flip
  func: extension::with_an_unsigned(Tensor x) -> Tensor
  dispatch: {CUDA: rows::with_an_unsigned}

- <<: *flip
  func: extension::with_an_int_count(Tensor x) -> Tensor
  dispatch: {CUDA: rows::with_an_int_count}

- <<: *flip
  func: extension::with_an_int_stride(Tensor x) -> Tensor
  dispatch: {CUDA: rows::with_an_int_stride}
