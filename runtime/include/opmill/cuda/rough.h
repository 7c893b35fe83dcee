// Quicker functions, for values that end in a 16-bit tensor. Each is within 2^-16 of its true
// value over the whole range of float. codegen/passes/tolerance.py finds where they may stand.
#pragma once

#include "opmill/cuda/base.h"

namespace opmill::cuda {

// The hardware's approximations: off by up to 2 ulp, and with 0 for every subnormal.
#if OPMILL_DEVICE_ARCH
OPMILL_DEVICE float flushed_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
OPMILL_DEVICE float flushed_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#else
OPMILL_DEVICE float flushed(float x) { return math::abs(x) < __FLT_MIN__ ? x * 0 : x; }
OPMILL_DEVICE float flushed_exp2(float x) { return flushed(math::exp2(x)); }
OPMILL_DEVICE float flushed_reciprocal(float x) { return flushed(1 / flushed(x)); }
#endif

// For a term of a sum that is at least 1. Its error grows with |x| more slowly than it shrinks.
OPMILL_DEVICE float exp_term(float x) { return flushed_exp2(x * float(math::detail::kLog2E)); }
OPMILL_DEVICE double exp_term(double x) { return math::exp(x); }

// These are the usual functions unless all that their values reach has 16 bits.
template <class Tile>
struct Rough {
  using T = typename Tile::Real;
  static constexpr bool kApplies = kSame<T, float> && Tile::rounds_to_16_bits();

  static OPMILL_DEVICE T exp(T x) {
    if constexpr (kApplies) {
      // The square of the root can be subnormal.
      const float root = flushed_exp2(x * float(math::detail::kLog2E / 2));
      return root * root;
    } else {
      return math::exp(x);
    }
  }

  static OPMILL_DEVICE T sigmoid(T x) {
    if constexpr (kApplies) {
      return 0.25f * flushed_reciprocal(math::fma(exp_term(-x), 0.25f, 0.25f));
    } else {
      return math::sigmoid(x);
    }
  }

  static OPMILL_DEVICE T div(T a, T b) {
    if constexpr (kApplies) {
      // It keeps both the divisor and its reciprocal normal.
      const float scale = math::abs(b) > 0x1p126f ? 0.25f : math::abs(b) < 0x1p-126f ? 0x1p24f : 1;
      return a * scale * flushed_reciprocal(b * scale);
    } else {
      return a / b;
    }
  }

  static OPMILL_DEVICE T reciprocal(T x) { return div(1, x); }

  static OPMILL_DEVICE T divide_by(T a, T b, T reciprocal) {
    return kApplies ? div(a, b) : math::divide_by(a, b, reciprocal);
  }
};

}  // namespace opmill::cuda
