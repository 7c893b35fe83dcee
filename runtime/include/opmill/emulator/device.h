// CUDA's keywords, built-in variables and launches, for a host compiler.
#pragma once

#if defined(__clang__) || !defined(__GNUC__)
#error "the CUDA emulator needs GCC, whose instrumentation it relies on"
#endif

#include "opmill/emulator/abi.h"

// GCC reports no access for a struct passed to or returned from a real call, so kernels are flat.
#define __global__ __attribute__((flatten, noinline))
#define __device__
#define __host__
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__
// A macro in this position can leave a number behind in only one way: as that many NOPs before the
// kernel's entry, which the core counts.
#define __launch_bounds__(...)                                                          \
  __attribute__((patchable_function_entry(::opmill::emulator::max_threads(__VA_ARGS__), \
                                          ::opmill::emulator::max_threads(__VA_ARGS__))))
#define __grid_constant__
#define __constant__ const
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one after another, so one static copy serves them all.
#define __shared__ static __attribute__((used, aligned(::opmill::emulator::kSharedSpacing)))

#include "opmill/emulator/arithmetic.h"
#include "opmill/emulator/collectives.h"
#include "opmill/emulator/types.h"

// The core rewrites these whenever it switches threads. To any one thread they are constant, and
// saying so spares their reads the instrumentation.
extern const uint3 threadIdx __asm__("opmill_emulator_thread_index");
extern const uint3 blockIdx __asm__("opmill_emulator_block_index");
extern const uint3 blockDim __asm__("opmill_emulator_block_size");
extern const uint3 gridDim __asm__("opmill_emulator_grid_size");
inline constexpr int warpSize = 32;

__forceinline__ int __syncthreads_and(int predicate) { return !__syncthreads_or(!predicate); }
[[noreturn]] __forceinline__ void __trap() { opmill::emulator::trap(); }

namespace opmill::emulator {

constexpr int max_threads(int threads, int /*min_blocks*/ = 0, int /*max_cluster*/ = 0) {
  return threads;
}

// Not instrumented: it copies the kernel's parameters from the host's stack to the thread's.
template <class... Params>
__attribute__((no_sanitize_thread, noinline)) void launch_kernel(LaunchRequest request,
                                                                 void (*kernel)(Params...),
                                                                 const Params&... params) {
  const auto call = [=]() __attribute__((no_sanitize_thread)) { kernel(params...); };
  request.closure = &call;
  request.closure_bytes = sizeof(call);
  request.run_thread = [](const void* closure) __attribute__((no_sanitize_thread)) {
    (*static_cast<decltype(&call)>(closure))();
  };
  launch_grid(request);
}

}  // namespace opmill::emulator

namespace opmill::cuda {

template <class... Params, class... Args>
void launch(const char* name, void (*kernel)(Params...), dim3 grid, dim3 block, size_t shared_bytes,
            void* /*stream*/, const Args&... args) {
  emulator::launch_kernel<Params...>({name,
                                      reinterpret_cast<const void*>(kernel),
                                      {grid.x, grid.y, grid.z},
                                      {block.x, block.y, block.z},
                                      shared_bytes,
                                      nullptr,
                                      nullptr,
                                      0},
                                     kernel, args...);
}

inline bool has_clusters(const void* /*kernel*/) { return true; }

template <class... Params, class... Args>
void launch_clusters(const char* name, void (*kernel)(Params...), unsigned grid, unsigned cluster,
                     unsigned block, size_t shared_bytes, void* /*stream*/, const Args&... args) {
  emulator::LaunchRequest request{
      name, reinterpret_cast<const void*>(kernel), {grid, 1, 1}, {block, 1, 1}, shared_bytes};
  request.cluster = cluster;
  emulator::launch_kernel<Params...>(request, kernel, args...);
}

__forceinline__ void sync_cluster() { emulator::cluster_barrier(); }

inline int multiprocessors() { return emulator::multiprocessor_count(); }

template <class T>
__forceinline__ T* dynamic_shared() {
  return static_cast<T*>(emulator::dynamic_shared_memory());
}

// For a store that other threads may make too, any one of which may stay. It is no race.
inline constexpr bool kChecksRaces = true;
__forceinline__ void store_contended(void* address, int bytes, uint64_t bits) {
  emulator::atomic_load(address, bytes);
  emulator::atomic_store(address, bytes, bits);
}

[[noreturn]] __forceinline__ void fail(const char* message) { emulator::fail_assertion(message); }

}  // namespace opmill::cuda
