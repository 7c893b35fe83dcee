// Torch, with the CUDA side that launchers use. There is one device and one stream.
#pragma once

#include <ATen/ceil_div.h>
#include <torch/types.h>
#include <torch/version.h>

// All that torch/extension.h adds takes as long again to compile.
#if defined(OPMILL_WITH_ALL_OF_TORCH)
#include <torch/csrc/api/include/torch/all.h>
#endif

#include "opmill/emulator/extension/runtime_api.h"

#define C10_CUDA_CHECK(call) TORCH_CHECK((call) == cudaSuccess, "CUDA error in ", #call)
#define AT_CUDA_CHECK(call) C10_CUDA_CHECK(call)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())

namespace c10::cuda {

struct CUDAStream {
  operator cudaStream_t() const { return nullptr; }
  cudaStream_t stream() const { return nullptr; }
  DeviceIndex device_index() const { return 0; }
  void synchronize() const { cudaDeviceSynchronize(); }
};

inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) { return {}; }
inline CUDAStream getDefaultCUDAStream(DeviceIndex = -1) { return {}; }
inline DeviceIndex current_device() { return 0; }
inline DeviceIndex device_count() { return 1; }
inline void set_device(DeviceIndex) {}
inline void device_synchronize() { cudaDeviceSynchronize(); }

struct CUDAGuard {
  explicit CUDAGuard(const auto&...) {}
  void set_device(Device) {}
  void set_index(DeviceIndex) {}
};
using OptionalCUDAGuard = CUDAGuard;
using CUDAStreamGuard = CUDAGuard;
using OptionalCUDAStreamGuard = CUDAGuard;

}  // namespace c10::cuda

namespace at::cuda {

using namespace c10::cuda;

inline cudaDeviceProp* getDeviceProperties(c10::DeviceIndex) {
  thread_local cudaDeviceProp properties;
  return &(properties = {});
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }
inline int warp_size() { return 32; }

}  // namespace at::cuda
