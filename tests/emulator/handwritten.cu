// Hand-written kernels for the emulator's tests. Most hold a bug that `bug` switches on, so that
// the planted kernel and its clean twin differ in nothing else.

#include <cstring>

#include "opmill/cuda/platform.h"

namespace {

constexpr unsigned kAllLanes = 0xffffffffu;

struct Arguments {
  void* x;
  void* y;
  void* scratch;
  int64_t n;
  int64_t stride;
  int64_t bug;
};

template <class T, int N = 16 / sizeof(T)>
struct alignas(16) Pack {
  T values[N];
};

// Neither is inline, and both pass a struct by value: the case that GCC leaves without hooks.
template <class T>
__device__ float widen(T value) {
  if constexpr (sizeof(T) == 2) {
    return __half2float(value);
  } else {
    return value;
  }
}

template <class T>
__device__ T narrow(float value) {
  if constexpr (sizeof(T) == 2) {
    return __float2half(value);
  } else {
    return value;
  }
}

__device__ int64_t global_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

#define KERNEL(name) \
  template <class T> \
  __global__ void name(T* x, T* y, T* scratch, int64_t n, int64_t stride, int64_t bug)

KERNEL(twice) {
  const int64_t i = global_index();
  if (i < n) y[i] = narrow<T>(2 * widen(x[i * stride + bug]));
}

// The value read out of bounds is never used, which invites the compiler to move the load.
KERNEL(unguarded_load) {
  const int64_t i = global_index();
  const T value = x[i];
  if (i < n) y[i] = value;
}

KERNEL(store_past_end) {
  const int64_t i = global_index();
  if (i < n + bug) y[i] = narrow<T>(1);
}

KERNEL(copy_packs) {
  const int64_t i = global_index();
  if (i * (16 / sizeof(T)) >= n) return;
  const Pack<T> in = reinterpret_cast<const Pack<T>*>(x + bug)[i];
  Pack<T> out;
  for (unsigned j = 0; j < 16 / sizeof(T); ++j) out.values[j] = narrow<T>(2 * widen(in.values[j]));
  reinterpret_cast<Pack<T>*>(y)[i] = out;
}

KERNEL(copy_double_packs) {
  using Wide = Pack<T, 32 / sizeof(T)>;
  reinterpret_cast<Wide*>(y)[threadIdx.x] = reinterpret_cast<const Wide*>(x + bug)[threadIdx.x];
}

KERNEL(copy_uint4) {
  reinterpret_cast<uint4*>(y)[threadIdx.x] =
      __ldg(reinterpret_cast<const uint4*>(x + bug) + threadIdx.x);
}

KERNEL(copy_with_memcpy) { memcpy(y, x, (n + bug) * sizeof(T)); }

KERNEL(clear_with_memset) { memset(y + bug, 0, 12 * sizeof(T)); }

template <class T>
__global__ void __launch_bounds__(32 * sizeof(T), 2)
    bounded(T* x, T* y, T*, int64_t, int64_t, int64_t) {
  y[threadIdx.x] = x[threadIdx.x];
}

KERNEL(clobber_input) {
  y[threadIdx.x] = x[threadIdx.x];
  if (bug && threadIdx.x == 3) x[3] = narrow<T>(0);
}

KERNEL(accumulate) {
  if (!bug) y[threadIdx.x] = narrow<T>(0);
  y[threadIdx.x] = narrow<T>(widen(y[threadIdx.x]) + widen(x[threadIdx.x]));
}

// Writes all but one byte of a word, then reads the word.
KERNEL(partial_word) {
  for (int i = 0; i < 4 - bug; ++i) reinterpret_cast<char*>(scratch)[i] = 0;
  y[0] = narrow<T>(*reinterpret_cast<int*>(scratch));
}

KERNEL(reverse) {
  __shared__ T tile[64];
  // Only the second block skips a write, so the first one's data must not excuse it.
  if (bug != 1 || global_index() != 64 + 5) tile[threadIdx.x] = x[global_index()];
  if (bug == 2) tile[63 - threadIdx.x] = x[0];
  __syncthreads();
  y[global_index()] = tile[63 - threadIdx.x + (bug == 3)];
  if (bug == 4 && threadIdx.x == 63) tile[63] = x[0];
}

KERNEL(rotate_in_warp) {
  T* tile = opmill::cuda::dynamic_shared<T>();
  tile[threadIdx.x] = x[threadIdx.x];
  if (bug == 0 || bug == 3) __syncwarp();
  if (bug == 1) __shfl_sync(kAllLanes, 0, 0);
  if (bug == 2) __syncwarp(threadIdx.x & 1 ? 0xaaaaaaaau : 0x55555555u);
  y[threadIdx.x] = tile[bug == 3 ? threadIdx.x % 32 : threadIdx.x ^ 1];
}

KERNEL(broadcast) {
  __shared__ T first;
  if (threadIdx.x == 0) first = x[0];
  if (!bug) __syncthreads();
  y[threadIdx.x] = first;
}

KERNEL(total) {
  if (bug == 1 || (bug == 2 && global_index() == n - 1)) {
    *y = narrow<T>(widen(*y) + widen(x[global_index()]));
  } else {
    atomicAdd(y, x[global_index()]);
  }
}

// The block that draws the last ticket adds up what the others left. The counter is at y + 2.
KERNEL(last_block_sums) {
  __shared__ bool last;
  scratch[global_index()] = x[global_index()];
  if (!bug) __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) last = atomicInc(reinterpret_cast<unsigned*>(y + 2), n) == gridDim.x - 1;
  __syncthreads();
  if (!last || threadIdx.x != 1) return;
  float sum = 0;
  for (int64_t i = 0; i < n; ++i) sum += widen(scratch[i]);
  y[0] = narrow<T>(sum);
}

// It runs in clusters of two. Each block reads what its partner wrote.
KERNEL(swap_in_cluster) {
  scratch[global_index()] = x[global_index()];
  if (bug == 3 && blockIdx.x == 1) return;
  bug == 1 ? __syncthreads() : opmill::cuda::sync_cluster();
  const unsigned other = bug == 2 ? blockIdx.x % 2 : blockIdx.x ^ 1;
  y[global_index()] = scratch[other * blockDim.x + threadIdx.x];
}

KERNEL(barriers) {
  if (bug == 1 && threadIdx.x == 40) return;
  if (bug == 2 && threadIdx.x == 40) {
    __syncthreads();
  } else {
    __syncthreads();
  }
  y[threadIdx.x] = narrow<T>(__syncthreads_count(widen(x[threadIdx.x]) > 2));
}

// Lanes 16 and up do not shuffle: they wait at the barrier.
KERNEL(half_warp_swap) {
  T value = x[threadIdx.x];
  const unsigned masks[] = {0xffffu, kAllLanes, 0xfffeu, 0xffffu, 0xffffu};
  if (threadIdx.x < 16)
    value = __shfl_xor_sync(masks[bug], value, bug == 3 ? 16 : 1, bug == 4 ? 24 : 32);
  __syncthreads();
  y[threadIdx.x] = value;
}

KERNEL(shuffles) {
  const T value = x[threadIdx.x];
  y[threadIdx.x] = __shfl_sync(kAllLanes, value, n, stride);
  y[threadIdx.x + 64] = __shfl_up_sync(kAllLanes, value, n, stride);
  y[threadIdx.x + 128] = __shfl_down_sync(kAllLanes, value, n, stride);
  y[threadIdx.x + 192] = __shfl_xor_sync(kAllLanes, value, n, stride);
}

KERNEL(votes) {
  if (threadIdx.x >= n) return;
  const bool positive = widen(x[threadIdx.x]) > 0;
  y[threadIdx.x * 3] = narrow<T>(__ballot_sync(kAllLanes, positive));
  y[threadIdx.x * 3 + 1] = narrow<T>(__any_sync(kAllLanes, positive));
  y[threadIdx.x * 3 + 2] = narrow<T>(__all_sync(kAllLanes, positive));
}

KERNEL(row_sum) {
  __shared__ float partial[32];
  float sum = 0;
  for (int64_t i = threadIdx.x; i < n; i += blockDim.x) sum += widen(x[blockIdx.x * n + i]);
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(kAllLanes, sum, step);
  if (threadIdx.x % warpSize == 0) partial[threadIdx.x / warpSize] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (unsigned warp = 1; warp < blockDim.x / warpSize; ++warp) sum += partial[warp];
  y[blockIdx.x] = narrow<T>(sum);
}

KERNEL(coordinates) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const int i = block * blockDim.x * blockDim.y * blockDim.z + thread;
  y[i] = narrow<T>(__shfl_sync(kAllLanes, i, 0));
}

KERNEL(shared_stride) {
  T* tile = opmill::cuda::dynamic_shared<T>();
  if (bug) {
    reinterpret_cast<uint4*>(tile)[threadIdx.x * stride] = make_uint4(0, 0, 0, 0);
  } else {
    tile[threadIdx.x * stride] = narrow<T>(0);
  }
}

KERNEL(checked_divide) {
  static const int table[] = {10, 20, 30, 40};
  const int* entries = table;
  const int index = widen(x[threadIdx.x]);
  if (index >= 4 && bug) __trap();
  if (index >= 4) opmill::cuda::fail("index out of range");
  y[threadIdx.x] = narrow<T>(entries[index] / n);
}

KERNEL(integer_atomics) {
  int* cells = reinterpret_cast<int*>(y);
  const int value = static_cast<int>(global_index()) - 10;
  atomicAdd(cells, value);
  atomicMin(cells + 1, value);
  atomicMax(cells + 2, value);
  atomicOr(cells + 3, 1 << (value & 7));
  atomicCAS(cells + 4, 0, 7);
  atomicAdd(reinterpret_cast<unsigned long long*>(cells + 6), __umul64hi(1ull << 63, 1ull << 34));
}

// x holds floats. y gets them rounded to half and to bfloat16, and widened again.
KERNEL(round_trip) {
  const int64_t i = global_index();
  if (i >= n) return;
  y[i] = narrow<T>(__half2float(__float2half(widen(x[i]))));
  y[i + n] = narrow<T>(__bfloat162float(__float2bfloat16(widen(x[i]))));
}

template <class T>
bool launch_by_name(const char* name, dim3 grid, dim3 block, size_t shared, const Arguments& a) {
#define ENTRY(kernel)  \
  {                    \
    #kernel, kernel<T> \
  }
  const struct {
    const char* name;
    void (*kernel)(T*, T*, T*, int64_t, int64_t, int64_t);
  } kernels[] = {
      ENTRY(twice),
      ENTRY(unguarded_load),
      ENTRY(store_past_end),
      ENTRY(copy_packs),
      ENTRY(copy_double_packs),
      ENTRY(copy_uint4),
      ENTRY(copy_with_memcpy),
      ENTRY(clobber_input),
      ENTRY(accumulate),
      ENTRY(partial_word),
      ENTRY(reverse),
      ENTRY(rotate_in_warp),
      ENTRY(broadcast),
      ENTRY(total),
      ENTRY(last_block_sums),
      ENTRY(barriers),
      ENTRY(half_warp_swap),
      ENTRY(shuffles),
      ENTRY(votes),
      ENTRY(row_sum),
      ENTRY(coordinates),
      ENTRY(shared_stride),
      ENTRY(checked_divide),
      ENTRY(integer_atomics),
      ENTRY(round_trip),
      ENTRY(clear_with_memset),
      ENTRY(bounded),
  };
  if (strcmp(name, "swap_in_cluster") == 0) {
    opmill::cuda::launch_clusters(name, swap_in_cluster<T>, grid.x, 2, block.x, shared, nullptr,
                                  static_cast<T*>(a.x), static_cast<T*>(a.y),
                                  static_cast<T*>(a.scratch), a.n, a.stride, a.bug);
    return true;
  }
  for (const auto& entry : kernels) {
    if (strcmp(entry.name, name) != 0) continue;
    opmill::cuda::launch(name, entry.kernel, grid, block, shared, nullptr, static_cast<T*>(a.x),
                         static_cast<T*>(a.y), static_cast<T*>(a.scratch), a.n, a.stride, a.bug);
    return true;
  }
  return false;
}

}  // namespace

#pragma GCC visibility push(default)

extern "C" bool launch_kernel(const char* name, bool half, const unsigned* shape, void* x, void* y,
                              void* scratch, int64_t n, int64_t stride, int64_t bug) {
  const auto launch = half ? launch_by_name<__half> : launch_by_name<float>;
  return launch(name, {shape[0], shape[1], shape[2]}, {shape[3], shape[4], shape[5]}, shape[6],
                {x, y, scratch, n, stride, bug});
}

extern "C" int count_multiprocessors() { return opmill::cuda::multiprocessors(); }

#pragma GCC visibility pop
