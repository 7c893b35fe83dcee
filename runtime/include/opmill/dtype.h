// How an element is stored in memory.
#pragma once

#include <cstdint>

#if defined(__CUDACC__)
#define OPMILL_INLINE __host__ __device__ __forceinline__
#else
#define OPMILL_INLINE inline __attribute__((always_inline))
#endif
#define OPMILL_EXPORT extern "C" __attribute__((visibility("default")))
#define OPMILL_INLINE_LAMBDA __attribute__((always_inline))

namespace opmill {

constexpr double kInfinity = __builtin_huge_val();
constexpr double kNan = __builtin_nan("");

enum class Dtype : uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt16,
  UInt32,
  Float8E4M3,
  Float8E5M2,
  Float8E8M0,
  Float16,
  BFloat16,
  Float32,
  Float64,
  // Elements of an `any` tensor. They travel in the low bits of a float or a
  // double, which kernels move and select but never compute on.
  Bits8,
  Bits16,
  Bits32,
  Bits64,
};

OPMILL_INLINE constexpr int item_size(Dtype dtype) {
  switch (dtype) {
    case Dtype::Int16:
    case Dtype::UInt16:
    case Dtype::Float16:
    case Dtype::BFloat16:
    case Dtype::Bits16:
      return 2;
    case Dtype::Int32:
    case Dtype::UInt32:
    case Dtype::Float32:
    case Dtype::Bits32:
      return 4;
    case Dtype::Int64:
    case Dtype::Float64:
    case Dtype::Bits64:
      return 8;
    default:
      return 1;
  }
}

}  // namespace opmill
