// What comes before a hand-written source, in place of nvcc and of a CUDA build of torch.
// runtime/emulator/translation.py rewrites the __opmill_ words, after the preprocessor.
#pragma once

#include "opmill/emulator/device.h"

#undef __global__
#undef __device__
#undef __constant__
#undef __shared__
#undef __launch_bounds__
#define __global__ __opmill_global__
#define __device__ __opmill_device__
#define __constant__ __opmill_device__
#define __managed__ __opmill_device__
#define __shared__ __opmill_shared__
#define __launch_bounds__(...) __opmill_bounds__(__VA_ARGS__)

// clang-format off
#include "opmill/emulator/extension/intrinsics.h"
#include "opmill/emulator/extension/half_functions.h"
#include "opmill/emulator/extension/launch.h"
#include "opmill/emulator/extension/runtime_api.h"
#include "opmill/emulator/extension/cub.h"
#include "opmill/emulator/extension/groups.h"

// These must know CUDA's types. The rest of torch must not, or it would ask for Thrust.
#define __CUDACC__ 1
#include <c10/macros/Macros.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <ATen/core/TensorAccessor.h>
#undef __CUDACC__

#include "opmill/emulator/extension/torch_cuda.h"
#include "opmill/emulator/extension/call.h"
// clang-format on

// The op is registered already, and these would register it again.
#undef TORCH_LIBRARY
#undef TORCH_LIBRARY_FRAGMENT
#undef TORCH_LIBRARY_IMPL
#define TORCH_LIBRARY(...) __opmill_unused__
#define TORCH_LIBRARY_FRAGMENT(...) __opmill_unused__
#define TORCH_LIBRARY_IMPL(...) __opmill_unused__
#undef PYBIND11_MODULE
#define PYBIND11_MODULE(...) __opmill_unused__

// Kernels are flattened, so this need not force anything, and may stand on a recursive function.
#undef __forceinline__
#define __forceinline__ __opmill_inline__

// A .cu file is seen as nvcc's pass for an A100 sees it.
#if defined(OPMILL_IS_CU)
#define __CUDACC__ 1
#define __CUDA_ARCH__ 800
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 8
#endif
