// Helpers in a header of their own, found through `include_dirs`.
#pragma once

#include <cuda_runtime.h>

#define DISPATCH_FLOATS(type, name, ...) \
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, type, name, __VA_ARGS__)

template <typename T>
__inline__ __device__ T warp_sum(T value) {
#pragma unroll
  for (int mask = 16; mask > 0; mask >>= 1) value += __shfl_xor_sync(0xffffffff, value, mask);
  return value;
}

template <typename T>
__device__ __forceinline__ T block_sum(T value) {
  static __shared__ T partial[32];
  value = warp_sum(value);
  __syncthreads();
  if (threadIdx.x % warpSize == 0) partial[threadIdx.x / warpSize] = value;
  __syncthreads();
  const unsigned lane = threadIdx.x % warpSize;
  return warp_sum(lane < blockDim.x / warpSize ? partial[lane] : T(0));
}

// No kernel calls this, so its PTX is no obstacle.
static inline __device__ __forceinline__ unsigned lane_id() {
  unsigned lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

__device__ inline float element(const float* data, int64_t place) {
  return data[place];  // In the header.
}
