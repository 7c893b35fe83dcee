// What `__global__`, `<<<...>>>` and `extern __shared__` are rewritten to.
//
// A kernel stays an ordinary function, so that its arguments are deduced and converted as nvcc
// would. Calling it only stages its body, and the launch that follows runs that for each thread.
#pragma once

#include <stdexcept>
#include <vector>

#include "opmill/emulator/api.h"
#include "opmill/emulator/device.h"

using cudaStream_t = struct CUstream_st*;

namespace opmill::emulator {

struct StagedKernel {
  const char* name;
  unsigned max_threads;
  std::vector<char> parameters;
  void (*run_thread)(const void* parameters);
};

inline thread_local StagedKernel staged;
// The most that the library has asked for, for any of its kernels.
inline size_t shared_limit = 48 * 1024;

// A thread has its own copy of the parameters, and may change it.
template <class Body>
__attribute__((flatten, noinline)) void run_body(const void* parameters) {
  alignas(Body) char own[sizeof(Body)];
  memcpy(own, parameters, sizeof(Body));
  (*reinterpret_cast<Body*>(own))();
}

template <class Body>
void stage(const char* name, unsigned max_threads, const Body& body) {
  const char* bytes = reinterpret_cast<const char*>(&body);
  staged = {name, max_threads, {bytes, bytes + sizeof(Body)}, run_body<Body>};
}

// The launcher must not go on with what a failed kernel left.
inline void stop_if_failed() {
  if (opmill_emulator_api()->failed()) throw std::runtime_error("a kernel has failed");
}

__attribute__((noinline)) inline void launch_staged(dim3 grid, dim3 block, size_t shared_bytes = 0,
                                                    cudaStream_t = nullptr) {
  launch_grid({.name = staged.name,
               .kernel = reinterpret_cast<const void*>(staged.run_thread),
               .grid = {grid.x, grid.y, grid.z},
               .block = {block.x, block.y, block.z},
               .shared_bytes = shared_bytes,
               .run_thread = staged.run_thread,
               .closure = staged.parameters.data(),
               .closure_bytes = staged.parameters.size(),
               .site = __builtin_return_address(0),
               .max_threads = staged.max_threads,
               .shared_limit = shared_limit});
  stop_if_failed();
}

struct DynamicShared {
  template <class T>
  operator T&() const {
    return *static_cast<T*>(dynamic_shared_memory());
  }
};

// It stands for an `asm` statement, and fails the build only if a kernel holds it.
__attribute__((error("opmill: inline PTX"))) void inline_ptx();

}  // namespace opmill::emulator
