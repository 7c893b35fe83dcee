# Kernels written by hand in CUDA. Without a GPU, `opmill test` runs them under the emulator.

- func: demo::axpy(Tensor x, Tensor y, float a=1.0) -> Tensor
  doc: By hand on CUDA. The formula gives the CPU kernel and the gradients.
  tensors:
    x: float[*S]
    y: float[*S]
  compute: a * x + y
  dispatch:
    CUDA: demo::axpy_cuda
  sources: [cuda_by_hand.cu]

- func: demo::decayed_total(Tensor x, float decay) -> Tensor
  doc: A running total that fades. It has no formula, and another op gives its gradient.
  tensors:
    x: float[..., T]
    result: float[..., T]
  checks:
    - 0 <= decay <= 1
  dispatch:
    CPU: demo::decayed_total_cpu
    CUDA: demo::decayed_total_cuda
  sources: [cuda_by_hand.cpp, cuda_by_hand.cu]
  reference: torch.stack([total := x[..., t] + (decay * total if t else 0) for t in range(x.size(-1))], -1)
  samples:
    decay: [0.0, 0.5]
  backward:
    x: decayed_total_backward(grad, decay)

- func: demo::decayed_total_backward(Tensor grad, float decay) -> Tensor
  doc: The same total, from the other end.
  tensors:
    grad: float[..., T]
    result: float[..., T]
  dispatch:
    CPU: demo::decayed_total_backward_cpu
    CUDA: demo::decayed_total_backward_cuda
  sources: [cuda_by_hand.cpp, cuda_by_hand.cu]
  reference: torch.stack([total := grad[..., -1 - t] + (decay * total if t else 0) for t in range(grad.size(-1))][::-1], -1)
  samples:
    decay: [0.0, 0.5]
