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

// Torch's 16-bit types convert to two of the types that can be shuffled.
#define OPMILL_SHUFFLE(name)                                                 \
  template <class T>                                                         \
    requires std::same_as<T, c10::Half> || std::same_as<T, c10::BFloat16>    \
  T name(unsigned mask, T value, unsigned operand, int width = 32) {         \
    return T(name(mask, unsigned{value.x}, operand, width), T::from_bits()); \
  }
OPMILL_SHUFFLE(__shfl_sync)
OPMILL_SHUFFLE(__shfl_up_sync)
OPMILL_SHUFFLE(__shfl_down_sync)
OPMILL_SHUFFLE(__shfl_xor_sync)
#undef OPMILL_SHUFFLE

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

namespace at {
// In place of checkSameGPU and checkAllSameGPU, which would find CPU tensors.
inline void on_the_only_gpu(CheckedFrom, ArrayRef<TensorArg>) {}
inline void on_the_only_gpu(CheckedFrom, const TensorArg&, const TensorArg&) {}
}  // namespace at

// Torch's block reductions name this much of Thrust.
namespace thrust {
using std::make_pair;
using std::pair;
}  // namespace thrust

namespace at::cuda {

using namespace c10::cuda;

inline cudaDeviceProp* getDeviceProperties(c10::DeviceIndex) {
  thread_local cudaDeviceProp properties;
  return &(properties = {});
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }
inline int warp_size() { return 32; }

}  // namespace at::cuda
