// All that a .cu file includes for CUDA itself: the real runtime under nvcc, or the emulator's
// definitions under a host compiler with -DOPMILL_EMULATE. Both give, in opmill::cuda:
//
//   launch(name, kernel, grid, block, shared_bytes, stream, args...)   host
//   multiprocessors()                                                  host; do not cache it
//   dynamic_shared<T>()                                                device; 16-byte aligned
//   fail(message)                                                      device assertion
//   store_contended(address, bytes, bits)                              device; only if kChecksRaces
//
// From sm_90 on, neighbouring blocks can form a cluster, which runs together:
//
//   has_clusters(kernel)                                               host; whether it can
//   launch_clusters(name, kernel, grid, cluster, block, ...)           host; else as launch
//   sync_cluster()                                                     device; a barrier
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>

namespace opmill::cuda {

// Static plus dynamic shared memory that a block gets on every GPU without opting in to more.
inline constexpr size_t kMaxSharedBytes = 48 * 1024;
// The same for the blocks of a cluster.
inline constexpr int kLargestCluster = 8;

// Not std::runtime_error, whose header takes nvcc longer to read than most kernels to compile.
class Error : public std::exception {
 public:
  Error(const char* action, const char* reason) {
    snprintf(text_, sizeof text_, "%s: CUDA error: %s", action, reason);
  }
  const char* what() const noexcept override { return text_; }

 private:
  char text_[256];
};

// A large parameter of a kernel. The emulator would copy a value for each thread.
template <class T>
#if defined(OPMILL_EMULATE)
using Bulky = const T&;
#else
using Bulky = T;
#endif

}  // namespace opmill::cuda

#if defined(OPMILL_EMULATE)

#include "opmill/emulator/device.h"

#elif defined(__CUDACC__)

#include <cuda_runtime.h>

// Generated kernels convert 16-bit floats by themselves, and compile sooner without these.
#if !defined(OPMILL_WITHOUT_HALF_TYPES)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace opmill::cuda {

inline void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) throw Error(action, cudaGetErrorString(status));
}

template <class... Params, class... Args>
void launch(const char* name, void (*kernel)(Params...), dim3 grid, dim3 block, size_t shared_bytes,
            void* stream, const Args&... args) {
  // clang-format off
  kernel<<<grid, block, shared_bytes, static_cast<cudaStream_t>(stream)>>>(args...);
  // clang-format on
  check(cudaGetLastError(), name);
}

// A GPU that has them may still be running code for an older one.
inline bool has_clusters(const void* kernel) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel), "asking for a kernel's architecture");
  return attributes.ptxVersion >= 90;
}

template <class... Params, class... Args>
void launch_clusters(const char* name, void (*kernel)(Params...), unsigned grid, unsigned cluster,
                     unsigned block, size_t shared_bytes, void* stream, const Args&... args) {
  cudaLaunchAttribute size{cudaLaunchAttributeClusterDimension};
  size.val.clusterDim = {cluster, 1, 1};
  const cudaLaunchConfig_t configuration{
      grid, block, shared_bytes, static_cast<cudaStream_t>(stream), &size, 1};
  check(cudaLaunchKernelEx(&configuration, kernel, args...), name);
}

// By default the two halves release and acquire, so it orders global memory too.
__device__ __forceinline__ void sync_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.aligned;\n\tbarrier.cluster.wait.aligned;" ::: "memory");
#endif
}

inline int multiprocessors() {
  int device = 0;
  int count = 0;
  check(cudaGetDevice(&device), "finding the current device");
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device),
        "counting multiprocessors");
  return count;
}

template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ __align__(16) unsigned char opmill_dynamic_shared[];
  return reinterpret_cast<T*>(opmill_dynamic_shared);
}

inline constexpr bool kChecksRaces = false;
__device__ void store_contended(void* address, int bytes, uint64_t bits);

// Not assert(), which NDEBUG would remove: this guards memory against a bad index. And not
// __FILE__, which would put the builder's folder into a wheel.
[[noreturn]] __device__ __noinline__ inline void fail(const char* message) {
#if defined(__CUDA_ARCH__)  // CUDA declares it for the device's pass alone.
  __assert_fail(message, "opmill/cuda/platform.h", __LINE__, __func__);
#endif
  __builtin_unreachable();
}

}  // namespace opmill::cuda

#else
#error "compile this file with nvcc, or for the emulator with -DOPMILL_EMULATE"
#endif
