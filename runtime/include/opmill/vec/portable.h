// Four lanes in the compiler's own vector types, with NEON where those fall short.
#pragma once

#if defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "opmill/math/scalar_float.h"
#include "opmill/math/small_floats.h"
#include "opmill/vec/lane_flags.h"

namespace opmill::isa {

OPMILL_INLINE unsigned to_bits(Flags flags) {
#if defined(__aarch64__)
  return vaddvq_s32(flags & I32{1, 2, 4, 8});
#elif defined(__SSE__)
  return __builtin_ia32_movmskps(F32(flags));
#else
  return (flags[0] & 1) | (flags[1] & 2) | (flags[2] & 4) | (flags[3] & 8);
#endif
}

OPMILL_INLINE F32 select(Flags flags, F32 a, F32 b) {
  return F32((flags & I32(a)) | (~flags & I32(b)));
}
// Selects by the low (0) or the high (1) half of the flags.
template <int Half>
OPMILL_INLINE F64 select_half(Flags flags, F64 a, F64 b) {
  return F64(select(I32(from_words<Half>(flags, flags)), F32(a), F32(b)));
}

template <int Half>
OPMILL_INLINE F64 to_double(F32 x) {
  return __builtin_convertvector(__builtin_shufflevector(x, x, 2 * Half, 2 * Half + 1), F64);
}
OPMILL_INLINE F32 to_float(F64 low, F64 high) {
  return __builtin_convertvector(__builtin_shufflevector(low, high, 0, 1, 2, 3), F32);
}

// Sixteen bits a lane. Like store_bytes, pack takes only values that fit.
using Bits16 = uint16_t __attribute__((vector_size(2 * kLanes)));
using Bits8 = uint8_t __attribute__((vector_size(kLanes)));

OPMILL_INLINE U32 extend(Bits16 x) { return __builtin_convertvector(x, U32); }
OPMILL_INLINE Bits16 pack(U32 x) { return __builtin_convertvector(x, Bits16); }

#if defined(__aarch64__)

OPMILL_INLINE F32 fma(F32 a, F32 b, F32 c) { return vfmaq_f32(c, a, b); }
OPMILL_INLINE F64 fma(F64 a, F64 b, F64 c) { return vfmaq_f64(c, a, b); }
OPMILL_INLINE F32 sqrt(F32 x) { return vsqrtq_f32(x); }
OPMILL_INLINE F64 sqrt(F64 x) { return vsqrtq_f64(x); }
OPMILL_INLINE F32 maximum(F32 a, F32 b) { return vmaxq_f32(a, b); }
OPMILL_INLINE F64 maximum(F64 a, F64 b) { return vmaxq_f64(a, b); }
OPMILL_INLINE F32 minimum(F32 a, F32 b) { return vminq_f32(a, b); }
OPMILL_INLINE F64 minimum(F64 a, F64 b) { return vminq_f64(a, b); }
OPMILL_INLINE F32 at_least(F32 low, F32 x) { return vmaxq_f32(low, x); }
OPMILL_INLINE F32 at_most(F32 high, F32 x) { return vminq_f32(high, x); }
OPMILL_INLINE F32 from_half(Bits16 x) { return vcvt_f32_f16(vreinterpret_f16_u16(x)); }
OPMILL_INLINE Bits16 to_half(F32 x) { return vreinterpret_u16_f16(vcvt_f16_f32(x)); }

template <Rounding mode>
OPMILL_INLINE F32 round(F32 x) {
  if constexpr (mode == Rounding::Nearest) return vrndnq_f32(x);
  if constexpr (mode == Rounding::Down) return vrndmq_f32(x);
  if constexpr (mode == Rounding::Up) return vrndpq_f32(x);
  if constexpr (mode == Rounding::TowardZero) return vrndq_f32(x);
}
template <Rounding mode>
OPMILL_INLINE F64 round(F64 x) {
  if constexpr (mode == Rounding::Nearest) return vrndnq_f64(x);
  if constexpr (mode == Rounding::Down) return vrndmq_f64(x);
  if constexpr (mode == Rounding::Up) return vrndpq_f64(x);
  if constexpr (mode == Rounding::TowardZero) return vrndq_f64(x);
}

#else

// The product of two floats is exact in double, which is all that the polynomials need of it.
OPMILL_INLINE F32 fma(F32 a, F32 b, F32 c) {
  return to_float(to_double<0>(a) * to_double<0>(b) + to_double<0>(c),
                  to_double<1>(a) * to_double<1>(b) + to_double<1>(c));
}
OPMILL_INLINE F64 fma(F64 a, F64 b, F64 c) {
  return F64{math::fma(a[0], b[0], c[0]), math::fma(a[1], b[1], c[1])};
}
OPMILL_INLINE F32 sqrt(F32 x) {
  return F32{math::sqrt(x[0]), math::sqrt(x[1]), math::sqrt(x[2]), math::sqrt(x[3])};
}
OPMILL_INLINE F64 sqrt(F64 x) { return F64{math::sqrt(x[0]), math::sqrt(x[1])}; }

// A NaN on either side gives NaN.
template <class R>
OPMILL_INLINE R maximum(R a, R b) {
  return ((a > b) | (a != a)) ? a : b;
}
template <class R>
OPMILL_INLINE R minimum(R a, R b) {
  return ((a < b) | (a != a)) ? a : b;
}

// The same for a bound that is known not to be NaN.
OPMILL_INLINE F32 at_least(F32 low, F32 x) { return low > x ? low : x; }
OPMILL_INLINE F32 at_most(F32 high, F32 x) { return high < x ? high : x; }

static __attribute__((noinline, const, unused)) F32 from_half(Bits16 x) {
  F32 result = {};
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = widen(Half{x[lane]});
  return result;
}
static __attribute__((noinline, const, unused)) Bits16 to_half(F32 x) {
  Bits16 result = {};
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = narrow<Half>(x[lane]).bits;
  return result;
}

template <Rounding mode, class R>
OPMILL_INLINE R round(R x) {
  for (unsigned lane = 0; lane < sizeof x / sizeof x[0]; ++lane) {
    if constexpr (mode == Rounding::Nearest) x[lane] = math::round(x[lane]);
    if constexpr (mode == Rounding::Down) x[lane] = math::floor(x[lane]);
    if constexpr (mode == Rounding::Up) x[lane] = math::ceil(x[lane]);
    if constexpr (mode == Rounding::TowardZero) x[lane] = math::trunc(x[lane]);
  }
  return x;
}

#endif

// a / b to within an ulp, where b and 1 / b are normal numbers.
OPMILL_INLINE F32 divide_normal(F32 a, F32 b) { return a / b; }
OPMILL_INLINE F32 rsqrt(F32 x) { return 1.0f / sqrt(x); }

OPMILL_INLINE U32 load_bytes(const void* address) {
  return extend(__builtin_convertvector(load<Bits8>(address), Bits16));
}
OPMILL_INLINE void store_bytes(void* address, U32 x) {
  store(address, __builtin_convertvector(pack(x), Bits8));
}

// One byte a flag; any but zero is true.
OPMILL_INLINE Flags load_flags(const void* address) { return I32(load_bytes(address)) > 0; }
OPMILL_INLINE void store_flags(void* address, Flags flags) {
  store_bytes(address, U32(flags) >> 31);
}

// These touch the memory of flagged lanes only. Other lanes load as zero.
OPMILL_INLINE F32 load_where(Flags flags, const float* address) {
  F32 x = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    if (flags[lane]) x[lane] = address[lane];
  }
  return x;
}
OPMILL_INLINE void store_where(Flags flags, float* address, F32 x) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (flags[lane]) address[lane] = x[lane];
  }
}

// Lane i of the result is lane sources[i] of a followed by b. Only its low bits count.
OPMILL_INLINE F32 permute(F32 a, F32 b, I32 sources) {
  int32_t both[2 * kLanes];
  store(both, a), store(both + kLanes, b);
  I32 found;
  for (int lane = 0; lane < kLanes; ++lane) found[lane] = both[sources[lane] & (2 * kLanes - 1)];
  return F32(found);
}

// The flagged lanes moved to the front, and back again. Other lanes become zero.
OPMILL_INLINE F32 compress(F32 x, Flags flags) {
  int32_t packed[kLanes] = {};
  for (int lane = 0, count = 0; lane < kLanes; count -= flags[lane++]) {
    packed[count] = I32(x)[lane] & flags[lane];
  }
  return load<F32>(packed);
}
OPMILL_INLINE F32 expand(F32 x, Flags flags) {
  I32 spread = {};
  for (int lane = 0, count = 0; lane < kLanes; count -= flags[lane++]) spread[lane] = I32(x)[count];
  return F32(spread & flags);
}

// The whole products of the even lanes.
OPMILL_INLINE U64 multiply_even(U32 a, U32 b) {
  return U64{uint64_t(a[0]) * b[0], uint64_t(a[2]) * b[2]};
}

}  // namespace opmill::isa
