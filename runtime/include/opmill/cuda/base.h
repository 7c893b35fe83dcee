// Small tools that the other headers share.
#pragma once

#define OPMILL_WITHOUT_HALF_TYPES
#include "opmill/cuda/platform.h"
// The emulator spells this intrinsic as a macro, which would rename math::rsqrt.
#undef rsqrt

#include "opmill/instance.h"
#include "opmill/scalar.h"
// After scalar.h, whose functions it calls.
#include "opmill/reduce.h"

#define OPMILL_DEVICE __device__ __forceinline__
// One copy serves all callers, which keeps a general instance quick to compile.
#define OPMILL_OUT_OF_LINE __device__ __attribute__((noinline))
// Host code runs once a launch, and is compiled for size.
#define OPMILL_HOST inline __attribute__((cold))

namespace opmill::cuda {

using math::detail::bit_cast;
using math::detail::kFloating;
using math::detail::kSame;

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffffu;

template <bool kCondition, class Then, class Else>
struct Choose {
  using Type = Then;
};
template <class Then, class Else>
struct Choose<false, Then, Else> {
  using Type = Else;
};
// std::conditional_t, without the time that its header takes to read.
template <bool kCondition, class Then, class Else>
using Conditional = typename Choose<kCondition, Then, Else>::Type;

template <class T>
OPMILL_INLINE constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}

template <class T>
OPMILL_INLINE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }

// The least n with 2^n >= x.
constexpr int ceil_log2(int64_t x) { return x <= 1 ? 0 : 64 - __builtin_clzll(x - 1); }

// Divides by multiplying (Granlund and Montgomery, 1994). The dividend's top bit must be clear.
struct Divisor {
  uint64_t value;
  uint64_t multiplier;
  uint32_t short_multiplier;
  int shift;

  static Divisor of(int64_t value) {
    if (value <= 1) return {1, 0, 0, 0};
    const int shift = ceil_log2(value);
    const __uint128_t excess = (uint64_t(1) << shift) - value;
    const uint64_t fraction = uint64_t((excess << 64) / uint64_t(value));
    return {uint64_t(value), fraction + 1, uint32_t(fraction >> 32) + 1, shift};
  }

  OPMILL_DEVICE uint64_t divide(uint64_t x) const {
    return (__umul64hi(x, multiplier) + x) >> shift;
  }
  OPMILL_DEVICE uint32_t divide(uint32_t x) const {
    return (__umulhi(x, short_multiplier) + x) >> shift;
  }
};

}  // namespace opmill::cuda
