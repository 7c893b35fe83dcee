// The CUDA side of cuda_by_hand.yaml. The arguments have passed the op's checks, and their
// device is the current one.
#include <ATen/Dispatch.h>
#include <ATen/OpMathType.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/result_type.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include <algorithm>

namespace demo {
namespace {

constexpr int kThreads = 256;

// Each kernel strides over the grid, so its size can be capped. It cannot be zero.
int blocks_for(int64_t count) { return std::clamp<int64_t>((count - 1) / kThreads + 1, 1, 65535); }
__device__ int64_t first_index() { return int64_t(blockIdx.x) * kThreads + threadIdx.x; }
__device__ int64_t grid_stride() { return int64_t(gridDim.x) * kThreads; }

template <class T, class Real = at::opmath_type<T>>
__global__ void axpy(const T* x, const T* y, Real a, T* result, int64_t count) {
  for (int64_t n = first_index(); n < count; n += grid_stride()) {
    result[n] = a * Real(x[n]) + Real(y[n]);
  }
}

template <class T, class Real = at::opmath_type<T>>
__global__ void decayed_total(const T* x, Real decay, T* result, int64_t rows, int64_t length) {
  for (int64_t row = first_index(); row < rows; row += grid_stride()) {
    Real total = 0;
    for (int64_t n = row * length; n < (row + 1) * length; ++n) {
      total = decay * total + Real(x[n]);
      result[n] = total;
    }
  }
}

}  // namespace

at::Tensor axpy_cuda(const at::Tensor& x, const at::Tensor& y, double a) {
  const at::ScalarType dtype = at::result_type(x, y);
  const at::Tensor xs = x.to(dtype).contiguous(), ys = y.to(dtype).contiguous();
  const at::Tensor result = xs.new_empty(x.sizes());
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, dtype, "axpy", [&] {
    axpy<<<blocks_for(x.numel()), kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
        xs.const_data_ptr<scalar_t>(), ys.const_data_ptr<scalar_t>(), at::opmath_type<scalar_t>(a),
        result.mutable_data_ptr<scalar_t>(), x.numel());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  });
  return result;
}

at::Tensor decayed_total_cuda(const at::Tensor& x, double decay) {
  const at::Tensor input = x.contiguous(), result = x.new_empty(x.sizes());
  const int64_t length = x.size(-1), rows = length ? x.numel() / length : 0;
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "decayed_total", [&] {
    decayed_total<<<blocks_for(rows), kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
        input.const_data_ptr<scalar_t>(), at::opmath_type<scalar_t>(decay),
        result.mutable_data_ptr<scalar_t>(), rows, length);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  });
  return result;
}

at::Tensor decayed_total_backward_cuda(const at::Tensor& grad, double decay) {
  return decayed_total_cuda(grad.flip(-1), decay).flip(-1);
}

}  // namespace demo
