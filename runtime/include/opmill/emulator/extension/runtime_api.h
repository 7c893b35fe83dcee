// The part of CUDA's runtime API that launchers use.
#pragma once

#include <algorithm>
#include <map>

#include "opmill/emulator/extension/launch.h"

#define CUDA_VERSION 12080
#define CUDART_VERSION 12080

enum cudaError { cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation };
using cudaError_t = cudaError;

enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice
};
enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaFuncAttributePreferredSharedMemoryCarveout
};

enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrWarpSize,
  cudaDevAttrMaxThreadsPerBlock,
  cudaDevAttrMaxThreadsPerMultiProcessor,
  cudaDevAttrMaxSharedMemoryPerBlock,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrMaxSharedMemoryPerMultiprocessor,
  cudaDevAttrMaxGridDimX,
  cudaDevAttrComputeCapabilityMajor,
  cudaDevAttrComputeCapabilityMinor,
};

struct cudaDeviceProp {
  char name[256] = "opmill emulator";
  int major = 8, minor = 0;
  int multiProcessorCount = opmill::emulator::multiprocessor_count();
  int warpSize = 32;
  int maxThreadsPerBlock = 1024;
  int maxThreadsPerMultiProcessor = 2048;
  int maxBlocksPerMultiProcessor = 32;
  int maxThreadsDim[3] = {1024, 1024, 64};
  int maxGridSize[3] = {0x7fffffff, 65535, 65535};
  int regsPerBlock = 65536;
  int l2CacheSize = 40 << 20;
  size_t sharedMemPerBlock = 48 * 1024;
  size_t sharedMemPerBlockOptin = opmill::emulator::kLargestShared;
  size_t sharedMemPerMultiprocessor = opmill::emulator::kLargestShared + 1024;
  size_t totalGlobalMem = size_t{80} << 30;
};

namespace opmill::emulator {

// What cudaMalloc gave. A block may outlive its call, as a workspace does.
class Heap {
 public:
  void* allocate(int64_t bytes) {
    void* block = aligned_alloc(256, bytes / 256 * 256 + 256);
    if (!block) return nullptr;
    memset(block, kUnwrittenByte, bytes);
    declare(block, live_[block] = bytes, Access::Scratch);
    return block;
  }

  // The call's checks still know the block, so no tensor may take its place yet.
  void release(void* block) {
    if (live_.erase(block)) released_.push_back(block);
  }

  void begin_call() {
    for (void* block : released_) free(block);
    released_.clear();
    for (const auto& [block, bytes] : live_) declare(block, bytes, Access::InOut);
  }

 private:
  static void declare(const void* block, int64_t bytes, Access access) {
    const int64_t stride = 1;
    opmill_emulator_api()->declare({"cudaMalloc", block, 1, 1, &bytes, &stride, access});
  }

  std::map<void*, int64_t> live_;
  std::vector<void*> released_;
};

inline Heap heap;

}  // namespace opmill::emulator

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t error) { return error ? "error" : "no error"; }
inline const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

inline cudaError_t cudaDeviceSynchronize() {
  return opmill_emulator_api()->synchronize(), cudaSuccess;
}
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaDeviceSynchronize(); }

inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  return *properties = {}, cudaSuccess;
}

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const cudaDeviceProp device;
  const int by_attribute[] = {device.multiProcessorCount,
                              device.warpSize,
                              device.maxThreadsPerBlock,
                              device.maxThreadsPerMultiProcessor,
                              int(device.sharedMemPerBlock),
                              int(device.sharedMemPerBlockOptin),
                              int(device.sharedMemPerMultiprocessor),
                              device.maxGridSize[0],
                              device.major,
                              device.minor};
  return *value = by_attribute[attribute], cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel*, cudaFuncAttribute attribute, int value) {
  using namespace opmill::emulator;
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  if (size_t(value) > kLargestShared) return cudaErrorInvalidValue;
  // The limit is on static and dynamic memory together, and the request on the second alone.
  shared_limit = std::max(shared_limit, std::min(kLargestShared, value + size_t{48 * 1024}));
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int threads,
                                                          size_t shared_bytes) {
  const cudaDeviceProp device;
  *blocks =
      std::min({device.maxBlocksPerMultiProcessor, device.maxThreadsPerMultiProcessor / threads,
                int(device.sharedMemPerMultiprocessor / (shared_bytes + 1024))});
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* blocks, int* threads, Kernel, size_t = 0,
                                               int most = 0) {
  *threads = most ? most : 1024;
  *blocks = 2 * opmill::emulator::multiprocessor_count();
  return cudaSuccess;
}

template <class T>
cudaError_t cudaMalloc(T** block, size_t bytes) {
  *block = static_cast<T*>(opmill::emulator::heap.allocate(bytes));
  return *block ? cudaSuccess : cudaErrorMemoryAllocation;
}
template <class T>
cudaError_t cudaMallocAsync(T** block, size_t bytes, cudaStream_t) {
  return cudaMalloc(block, bytes);
}
inline cudaError_t cudaFree(void* block) {
  return opmill::emulator::heap.release(block), cudaSuccess;
}
inline cudaError_t cudaFreeAsync(void* block, cudaStream_t) { return cudaFree(block); }

// These are inlined, so that a fault has the caller's line.
__forceinline__ cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes,
                                            cudaStream_t = nullptr) {
  if (opmill::emulator::admit_transfer(to, bytes, true)) memset(to, byte, bytes);
  return opmill::emulator::stop_if_failed(), cudaSuccess;
}

__forceinline__ cudaError_t cudaMemset(void* to, int byte, size_t bytes) {
  return cudaMemsetAsync(to, byte, bytes);
}

__forceinline__ cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes,
                                            cudaMemcpyKind kind, cudaStream_t = nullptr) {
  using opmill::emulator::admit_transfer;
  const bool reads = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
  const bool writes = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
  if ((!reads || admit_transfer(from, bytes, false)) &&
      (!writes || admit_transfer(to, bytes, true))) {
    memmove(to, from, bytes);
  }
  return opmill::emulator::stop_if_failed(), cudaSuccess;
}

__forceinline__ cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes,
                                       cudaMemcpyKind kind) {
  if (kind != cudaMemcpyDeviceToDevice) cudaDeviceSynchronize();
  return cudaMemcpyAsync(to, from, bytes, kind);
}

template <class T>
cudaError_t cudaMemcpyToSymbolAsync(T& symbol, const void* from, size_t bytes, size_t offset = 0,
                                    cudaMemcpyKind = cudaMemcpyHostToDevice,
                                    cudaStream_t = nullptr) {
  if (offset + bytes > sizeof symbol) return cudaErrorInvalidValue;
  memcpy(reinterpret_cast<char*>(&symbol) + offset, from, bytes);
  return cudaSuccess;
}

template <class T>
cudaError_t cudaMemcpyToSymbol(T& symbol, const void* from, size_t bytes, size_t offset = 0,
                               cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
  return cudaMemcpyToSymbolAsync(symbol, from, bytes, offset, kind);
}
