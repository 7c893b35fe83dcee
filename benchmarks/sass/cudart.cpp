// Takes the place of libcudart in a library of kernels, and hands each launch to Python.
// It defines what the host code of nvcc 12 and 13 calls. None of it leaves the library.
#include <cstddef>
#include <map>

#include "machine/h100.h"

namespace {

struct Dim3 {
  unsigned x, y, z;
};

struct Configuration {
  Dim3 grid;
  Dim3 block;
  size_t shared_bytes;
  unsigned cluster = 1;
};

// These three start as the structs of driver_types.h do.
struct LaunchAttribute {
  int id;
  alignas(8) Dim3 cluster;
};

struct ExtendedConfiguration {
  Dim3 grid;
  Dim3 block;
  size_t shared_bytes;
  void* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct FunctionAttributes {
  size_t memory[3];
  int most_threads;
  int registers;
  int ptx_version;
};

using OnLaunch = void (*)(const char* name, const Configuration*, void** arguments);

OnLaunch on_launch;
thread_local Configuration pushed;

// Kernels register while the library's other globals may not be constructed yet.
std::map<const void*, const char*>& names() {
  static std::map<const void*, const char*> known;
  return known;
}

}  // namespace

extern "C" {

__attribute__((visibility("default"))) void sass_on_launch(OnLaunch callback) {
  on_launch = callback;
}

void** __cudaRegisterFatBinary(void*) {
  static void* handle;
  return &handle;
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar(void**, ...) {}
char __cudaInitModule(void**) { return 1; }

void __cudaRegisterFunction(void**, const char* stub, char*, const char* name, ...) {
  names()[stub] = name;
}

unsigned __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_bytes, void*) {
  pushed = {grid, block, shared_bytes};
  return 0;
}

int __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared_bytes, void** stream) {
  *grid = pushed.grid, *block = pushed.block, *shared_bytes = pushed.shared_bytes;
  *stream = nullptr;
  return 0;
}

int __cudaGetKernel(const void** kernel, const void* stub) {
  *kernel = stub;
  return 0;
}

int cudaLaunchKernel(const void* stub, Dim3 grid, Dim3 block, void** arguments, size_t shared_bytes,
                     void*) {
  const Configuration configuration = {grid, block, shared_bytes};
  on_launch(names().at(stub), &configuration, arguments);
  return 0;
}

int __cudaLaunchKernel(const void*, Dim3, Dim3, void**, size_t, void*)
    __attribute__((alias("cudaLaunchKernel")));

int cudaLaunchKernelExC(const ExtendedConfiguration* given, const void* stub, void** arguments) {
  constexpr int kClusterDimension = 4;
  if (given->attribute_count != 1 || given->attributes->id != kClusterDimension) return 1;
  const Configuration configuration = {given->grid, given->block, given->shared_bytes,
                                       given->attributes->cluster.x};
  on_launch(names().at(stub), &configuration, arguments);
  return 0;
}

int cudaFuncGetAttributes(FunctionAttributes* attributes, const void*) {
  attributes->ptx_version = 90;
  return 0;
}

int cudaGetLastError() { return 0; }

const char* cudaGetErrorString(int) { return "the stand-in for libcudart lacks this"; }

int cudaGetDevice(int* device) { return *device = 0; }

int cudaDeviceGetAttribute(int* value, int attribute, int) {
  constexpr int kMultiprocessorCount = 16;
  *value = sass::h100::kMultiprocessors;
  return attribute != kMultiprocessorCount;
}

}  // extern "C"
