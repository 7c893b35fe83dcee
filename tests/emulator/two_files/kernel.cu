#include <ATen/ATen.h>

__global__ void scale_kernel(const float* x, float by, float* out) {
  out[blockIdx.x] = x[blockIdx.x] * by + SHIFT;
}

at::Tensor scale_kernel_launch(at::Tensor x, float by) {
  at::Tensor out = at::empty_like(x);
  scale_kernel<<<x.numel(), 1>>>(x.data_ptr<float>(), by, out.data_ptr<float>());
  return out;
}
