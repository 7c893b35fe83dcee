// An extension as people write one for torch. Nothing here knows of opmill.
// clang-format off
#include <ATen/AccumulateType.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <curand_kernel.h>
#include <torch/extension.h>

#include <ATen/cuda/Atomic.cuh>
#include <ATen/cuda/detail/KernelUtils.h>
#include <ATen/native/cuda/block_reduce.cuh>
#include <cub/cub.cuh>
#include <vector>

#include "reduce.cuh"

#define CHECK_CUDA(x) TORCH_CHECK(x.is_cuda(), #x " must be a CUDA tensor")
#define CHECK_INPUT(x) \
  CHECK_CUDA(x);       \
  TORCH_CHECK(x.is_contiguous(), #x " must be contiguous")

namespace cg = cooperative_groups;

namespace {

template <typename scalar_t, typename acc_t>
__global__ void __launch_bounds__(THREADS) rms_norm_kernel(
    scalar_t* __restrict__ out, const scalar_t* __restrict__ x, const scalar_t* __restrict__ weight,
    const acc_t eps, const int width) {
  x += int64_t(blockIdx.x) * width;
  out += int64_t(blockIdx.x) * width;
  acc_t squares = 0;
  for (int n = threadIdx.x; n < width; n += blockDim.x) squares += acc_t(x[n]) * acc_t(x[n]);

  using Reduce = cub::BlockReduce<acc_t, THREADS>;
  __shared__ typename Reduce::TempStorage storage;
  __shared__ acc_t scale;
  squares = Reduce(storage).Reduce(squares, cub::Sum{}, blockDim.x);
  if (threadIdx.x == 0) scale = rsqrt(squares / width + eps);
  __syncthreads();
  for (int n = threadIdx.x; n < width; n += blockDim.x) {
    out[n] = static_cast<scalar_t>(acc_t(x[n]) * scale * acc_t(__ldg(weight + n)));
  }
}

template <typename T, int kRank>
using Accessor = torch::PackedTensorAccessor32<T, kRank, torch::RestrictPtrTraits>;

template <typename scalar_t, typename acc_t>
__global__ void rms_norm_backward_kernel(const Accessor<scalar_t, 2> grad, const Accessor<scalar_t, 2> x,
                                         const Accessor<scalar_t, 1> weight, Accessor<scalar_t, 2> grad_x,
                                         Accessor<acc_t, 1> grad_weight, acc_t eps) {
  const int row = blockIdx.x, width = x.size(1);
  acc_t squares = 0, along = 0;
  for (int n = threadIdx.x; n < width; n += blockDim.x) {
    squares += acc_t(x[row][n]) * acc_t(x[row][n]);
    along += acc_t(grad[row][n]) * acc_t(weight[n]) * acc_t(x[row][n]);
  }
  const acc_t scale = 1 / sqrt(block_sum(squares) / width + eps);
  along = block_sum(along) * scale * scale / width;
  for (int n = threadIdx.x; n < width; n += blockDim.x) {
    grad_x[row][n] = scale * (acc_t(grad[row][n]) * acc_t(weight[n]) - acc_t(x[row][n]) * along);
    gpuAtomicAdd(&grad_weight[n], acc_t(grad[row][n]) * acc_t(x[row][n]) * scale);
  }
}

}  // namespace

torch::Tensor rms_norm_cuda(torch::Tensor x, torch::Tensor weight, double eps) {
  CHECK_INPUT(x);
  TORCH_CHECK(weight.device().type() == torch::kCUDA && !weight.is_cpu());
  const at::cuda::OptionalCUDAGuard guard(device_of(x));
  auto out = torch::empty_like(x);
  if (x.numel() == 0) return out;
  const int width = x.size(-1);
  const cudaStream_t stream = at::cuda::getCurrentCUDAStream();
  DISPATCH_FLOATS(x.scalar_type(), "rms_norm", [&] {
    rms_norm_kernel<scalar_t, at::acc_type<scalar_t, true>>
        <<<dim3(x.numel() / width), dim3(std::min(width, THREADS)), 0, stream>>>(
            out.data_ptr<scalar_t>(), x.data_ptr<scalar_t>(),
            weight.contiguous().data_ptr<scalar_t>(), eps, width);
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

std::vector<torch::Tensor> rms_norm_backward_cuda(torch::Tensor grad, torch::Tensor x, torch::Tensor weight, double eps) {
  auto grad_x = torch::empty(x.sizes(), torch::dtype(x.dtype()).device(torch::kCUDA));
  auto grad_weight = torch::zeros(weight.sizes(), x.options().dtype(at::toAccumulateType(x.scalar_type(), true)));
  DISPATCH_FLOATS(x.scalar_type(), "rms_norm_backward", ([&] {
    using acc_t = at::acc_type<scalar_t, true>;
    if (x.numel() == 0) return;
    rms_norm_backward_kernel<scalar_t, acc_t><<<x.size(0), 64>>>(
        grad.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(),
        x.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(),
        weight.packed_accessor32<scalar_t, 1, torch::RestrictPtrTraits>(),
        grad_x.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(),
        grad_weight.packed_accessor32<acc_t, 1, torch::RestrictPtrTraits>(), eps);
  }));
  return {grad_x, grad_weight.to(weight.dtype())};
}

// Each kernel from here on computes 2 * x in a way of its own, which `how` picks.

__constant__ float factor[1];
__device__ unsigned finished_blocks;
extern __shared__ float outer_tile[];

__global__ void by_vectors(const float4* x, float4* out, const float* unused = nullptr) {
  const float4 four = x[threadIdx.x];
  out[threadIdx.x] = make_float4(2 * four.x, 2 * four.y, 2 * four.z, 2 * four.w);
}

__global__ void by_half_pairs(const half2* x, half2* out) {
  half2 pair = __hfma2(x[threadIdx.x], __float2half2_rn(1), __float2half2_rn(0));
  pair += __shfl_xor_sync(~0u, __shfl_xor_sync(~0u, pair, 1), 1);
  out[threadIdx.x] = pair;
}

__global__ void by_bfloat16(const __nv_bfloat16* x, at::BFloat16* out) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  out[threadIdx.x] = __hmul(x[threadIdx.x], __float2bfloat16(2));
#endif
}

template <typename T>
__global__ void by_dynamic_shared(const T* x, T* out, int offset) {
  extern __shared__ __align__(sizeof(T)) unsigned char bytes[];
  T* tile = reinterpret_cast<T*>(bytes) + offset;
  tile[blockDim.x - 1 - threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x] + outer_tile[offset + blockDim.x - 1 - threadIdx.x];
}

__global__ void by_constants(const float* x, float* out) {
  out[threadIdx.x] = factor[0] * x[threadIdx.x];
  if (threadIdx.x == 0) atomicInc(&finished_blocks, 7);
}

__global__ void by_atomics(const float* x, float* out) {
  atomicAdd(out + threadIdx.x, x[threadIdx.x]);
}

__global__ void by_groups(const float* x, float* out) {
  const auto block = cg::this_thread_block();
  const auto pair = cg::tiled_partition<2>(block);
  using Scan = cub::BlockScan<int, 64>;
  __shared__ Scan::TempStorage storage;
  int place;
  Scan(storage).ExclusiveSum(1, place);
  int active = 0;
  if (place % 16 < 1) active = __popc(__activemask());
  active = __reduce_max_sync(__match_any_sync(~0u, place / 16), active);
  out[place] = x[block.thread_rank()] * cg::reduce(pair, 0.5f, cg::plus<float>()) * active;
}

__global__ void by_torchs_helpers(const float* x, float* out) {
  __shared__ float partial[32], two;
  const float sum = at::native::cuda_utils::BlockReduceSum(1.f / 16, partial);
  if (threadIdx.x == 0) two = sum;
  __syncthreads();
  CUDA_KERNEL_LOOP(n, 64) out[n] = fmax(0.0, __shfl_xor_sync(~0u, at::Half(two), 1)) * x[n];
}

template <typename Function>
__global__ void for_each(Function function) { function(threadIdx.x); }

#define LAUNCH_BY_SHARED(bytes, offset) \
  by_dynamic_shared<<<1, 64, bytes>>>(from, to, offset)

void twice_cuda(torch::Tensor& out, torch::Tensor& x, const std::string& how) {
  TORCH_CHECK(x.type().is_cuda() && at::cuda::getCurrentDeviceProperties()->warpSize == 32);
  const float* from = x.data_ptr<float>();
  float* to = out.data_ptr<float>();
  if (how == "vectors") {
    by_vectors<<<1, 16>>>(reinterpret_cast<const float4*>(from), reinterpret_cast<float4*>(to), NULL);
  } else if (how == "half") {
    const auto narrow = x.to(torch::kHalf), made = torch::empty_like(narrow);
    by_half_pairs<<<1, 32>>>((half2*)narrow.data_ptr(), (half2*)made.data_ptr());
    out.copy_(made);
  } else if (how == "bfloat16") {
    const auto narrow = x.to(torch::kBFloat16), made = torch::empty_like(narrow);
    by_bfloat16<<<1, 64>>>((__nv_bfloat16*)narrow.data_ptr(), made.data_ptr<at::BFloat16>());
    out.copy_(made);
  } else if (how == "shared") {
    LAUNCH_BY_SHARED(64 * sizeof(float), 0);
  } else if (how == "much shared") {
    C10_CUDA_CHECK(cudaFuncSetAttribute(by_dynamic_shared<float>, cudaFuncAttributeMaxDynamicSharedMemorySize, 160000));
    LAUNCH_BY_SHARED(160000, 39000);
  } else if (how == "constants") {
    const float two = 2;
    cudaMemcpyToSymbol(factor, &two, sizeof two);
    by_constants<<<1, 64>>>(from, to);
  } else if (how == "memset") {
    float* sums;
    cudaMalloc(&sums, 256);
    cudaMemsetAsync(sums, 0, 256, c10::cuda::getCurrentCUDAStream());
    by_atomics<<<2, 64>>>(from, sums);
    cudaMemcpy(to, sums, 256, cudaMemcpyDeviceToDevice);
    cudaFree(sums);
  } else if (how == "filled by torch") {
    auto sums = torch::empty_like(x);
    sums.zero_();
    by_atomics<<<2, 64>>>(from, sums.data_ptr<float>());
    out.copy_(sums);
  } else if (how == "filled by the host") {
    auto sums = torch::empty({64});
    std::copy_n(from, 64, sums.data_ptr<float>());
    by_atomics<<<1, 64>>>(from, sums.cuda().data_ptr<float>());
    out.copy_(sums);
  } else if (how == "groups") {
    by_groups<<<1, 64>>>(from, to);
  } else if (how == "torch's helpers") {
    at::checkAllSameGPU("twice", {{x, "x", 1}, {out, "out", 2}});
    by_torchs_helpers<<<1, 32>>>(from, to);
  } else if (how == "lambda") {
    for_each<<<1, 64>>>([=] __device__(int n) { to[n] = 2 * from[n]; });
  } else {
    out.view({7});
  }
}

// Each row backwards. A comment marks the line at which each planted `bug` is to be reported.

enum Bug { kNone, kTail, kBarrier, kSigned, kUnsigned, kCount, kUnwritten, kEarlyExit, kBounds, kHeader, kAssert, kDivision, kFill, kInput };

__global__ void __launch_bounds__(128) flip_kernel(const float* x, float* out, int64_t rows, int width, int bug) {
  __shared__ float tile[128];
  int64_t start = int64_t(blockIdx.x) * width;
  if (bug == kSigned) start = int(blockIdx.x) * width;  // signed
  if (bug == kUnsigned) start = blockIdx.x * width;
  assert(bug != kAssert);  // assert
  for (int first = 0; first < width; first += blockDim.x) {
    const int count = min(width - first, blockDim.x), n = threadIdx.x;
    if (n >= count && bug == kEarlyExit) return;
    if (n < count || bug == kTail) tile[n] = x[start + first + n];  // tail, unsigned
    if (bug == kHeader) tile[n] = element(x, -1);
    if (bug == kInput) const_cast<float*>(x)[0] = 0;  // input
    if (bug != kBarrier) __syncthreads();  // early_exit
    if (n < count - (bug == kUnwritten)) out[start + width - first - count + n] = tile[count - 1 - n];  // barrier
    __syncthreads();
  }
}

__global__ void copy_kernel(const float* x, float* out, int64_t count) {
  const int stride = gridDim.x * blockDim.x;
  for (int n = blockIdx.x * blockDim.x + threadIdx.x; n < count; n += stride) out[n] = x[n];  // stride
}

namespace rows {

at::Tensor flip(const at::Tensor& input, int bug) {
  const at::Tensor x = input.contiguous(), out = at::empty_like(x);
  const int width = x.size(1);
  if (bug == kDivision) return out.narrow(0, 0, x.numel() / width);  // division
  if (bug == kFill) cudaMemset(out.data_ptr(), 0, out.nbytes() + 4);  // fill
  if (x.numel() == 0) return out;
  const int count = x.numel();
  const int64_t rows = bug == kCount ? count / width : x.size(0);
  AT_DISPATCH_SWITCH(x.scalar_type(), "flip", AT_DISPATCH_CASE(at::kFloat, [&] {
    flip_kernel<<<rows, bug == kBounds ? 256 : 128>>>(  // count, unwritten, bounds
        x.data_ptr<float>(), out.data_ptr<float>(), rows, width, bug);
  }));
  return out;
}

template <Bug kBug>
at::Tensor flip_with(const at::Tensor& x) { return flip(x, kBug); }

at::Tensor right(const at::Tensor& x) { return flip_with<kNone>(x); }
at::Tensor past_a_tail(const at::Tensor& x) { return flip_with<kTail>(x); }
at::Tensor without_a_barrier(const at::Tensor& x) { return flip_with<kBarrier>(x); }
at::Tensor with_an_int(const at::Tensor& x) { return flip_with<kSigned>(x); }
at::Tensor with_an_unsigned(const at::Tensor& x) { return flip_with<kUnsigned>(x); }
at::Tensor with_an_int_count(const at::Tensor& x) { return flip_with<kCount>(x); }

at::Tensor with_an_int_stride(const at::Tensor& x) {
  const at::Tensor flipped = x.flip(1).contiguous(), out = torch::zeros_like(flipped);
  const int blocks = at::cuda::getCurrentDeviceProperties()->multiProcessorCount;
  copy_kernel<<<blocks, 256>>>(flipped.data_ptr<float>(), out.data_ptr<float>(), x.numel());
  return out;
}

}  // namespace rows

TORCH_LIBRARY(extension, m) { m.def("rms_norm(Tensor x, Tensor weight, float eps) -> Tensor"); }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("rms_norm", &rms_norm_cuda, "RMS norm (CUDA)", py::arg("x"), py::arg("weight"), py::arg("eps"));
}
