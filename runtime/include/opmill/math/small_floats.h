// The floating formats narrower than float, and their conversions.
#pragma once

#include "opmill/math/base.h"

namespace opmill {

struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};
struct Float8E4M3 {
  uint8_t bits;
};
struct Float8E5M2 {
  uint8_t bits;
};
// A power of two, with no sign and no zero.
struct Float8E8M0 {
  uint8_t bits;
};

namespace math::detail {

template <int Width, int Mantissa, uint32_t Limit, uint32_t Nan>
struct FormatOf {
  static constexpr int kWidth = Width;
  // How many of a float's mantissa bits the format lacks.
  static constexpr int kDropped = 23 - Mantissa;
  static constexpr int kBias = (1 << (Width - Mantissa - 2)) - 1;
  static constexpr uint32_t kNan = Nan;
  // The rest are a float's bits. Larger magnitudes are stored as kLimit is.
  static constexpr uint32_t kLimit = Limit;
  static constexpr uint32_t kRebias = uint32_t(127 - kBias) << 23;
  static constexpr uint32_t kSmallestNormal = kRebias + (1 << 23);
  // Adding this number leaves a subnormal's rounded mantissa in the sum's lowest bits.
  static constexpr uint32_t kSubnormalShifter = kSmallestNormal + (uint32_t(kDropped) << 23);
};

template <class Storage>
struct Format;
template <>
struct Format<Half> : FormatOf<16, 10, 0x47800000, 0x7e00> {};  // 65536, which is infinity
template <>
struct Format<Float8E4M3> : FormatOf<8, 3, 0x43e00000, 0x7f> {};  // 448
template <>
struct Format<Float8E5M2> : FormatOf<8, 2, 0x47600000, 0x7f> {};  // 57344

// Drops the lowest bits, rounding to nearest even. Serves vectors too.
template <int Dropped, class Bits>
OPMILL_INLINE Bits shift_rounding(Bits bits) {
  return (bits + ((1u << (Dropped - 1)) - 1) + ((bits >> Dropped) & 1)) >> Dropped;
}

template <class Storage>
OPMILL_INLINE Storage encode(float x) {
  using F = Format<Storage>;
  const uint32_t bits = bit_cast<uint32_t>(x), size = bits & 0x7fffffff;
  uint32_t code = F::kNan;
  if (size < F::kSmallestNormal) {
    const float sum = bit_cast<float>(size) + bit_cast<float>(F::kSubnormalShifter);
    code = bit_cast<uint32_t>(sum) - F::kSubnormalShifter;
  } else if (size <= 0x7f800000) {
    code = shift_rounding<F::kDropped>((size < F::kLimit ? size : F::kLimit) - F::kRebias);
  }
  return {decltype(Storage::bits)(code | (bits >> 31 << (F::kWidth - 1)))};
}

// Rounds to odd: the last bit records that the result is inexact, so that rounding it again to a
// narrower format gives what rounding x once would.
OPMILL_INLINE float to_odd_float(double x) {
  const float near = float(x);
  if (double(near) == x || x != x) return near;
  const bool overshot = x > 0 ? near > x : near < x;
  return bit_cast<float>((bit_cast<uint32_t>(near) - overshot) | 1);
}
OPMILL_INLINE float to_odd_float(int64_t x) {
  const bool fits = uint64_t(x) + (uint64_t(1) << 53) < uint64_t(1) << 54;
  return to_odd_float(double(fits || (x & 0x7ff) == 0 ? x : (x & ~int64_t(0x7ff)) | 0x800));
}
OPMILL_INLINE float to_odd_float(int32_t x) { return to_odd_float(double(x)); }
OPMILL_INLINE float to_odd_float(float x) { return x; }
OPMILL_INLINE float to_odd_float(bool x) { return x; }

#if defined(__CUDACC__)
#elif defined(__aarch64__)
#define OPMILL_HOST_HALF __fp16
#elif defined(__F16C__) && defined(__FLT16_MAX__)
#define OPMILL_HOST_HALF _Float16
#endif

OPMILL_INLINE float half_to_float(uint16_t bits) {
#if OPMILL_DEVICE_ARCH
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
  return result;
#elif defined(OPMILL_HOST_HALF)
  return float(bit_cast<OPMILL_HOST_HALF>(bits));
#else
  const uint32_t size = bits & 0x7fff;
  uint32_t wide = (size << 13) + Format<Half>::kRebias;
  if (size >= 0x7c00) wide |= 0x7f800000;
  if (size < 0x400) wide = bit_cast<uint32_t>(float(size) * 0x1p-24f);
  return bit_cast<float>(wide | uint32_t(bits & 0x8000) << 16);
#endif
}

template <class Storage>
OPMILL_INLINE Storage from_float(float x) {
  return encode<Storage>(x);
}

template <>
OPMILL_INLINE Half from_float<Half>(float x) {
#if OPMILL_DEVICE_ARCH
  Half result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  return result;
#elif defined(OPMILL_HOST_HALF)
  return {bit_cast<uint16_t>(OPMILL_HOST_HALF(x))};
#else
  return encode<Half>(x);
#endif
}

#undef OPMILL_HOST_HALF

template <>
OPMILL_INLINE BFloat16 from_float<BFloat16>(float x) {
#if OPMILL_DEVICE_ARCH >= 800
  BFloat16 result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  return result;
#else
  return {uint16_t(x != x ? 0x7fc0 : shift_rounding<16>(bit_cast<uint32_t>(x)))};
#endif
}

// The sign is dropped and a tie goes up. The least code is a subnormal float.
template <>
OPMILL_INLINE Float8E8M0 from_float<Float8E8M0>(float x) {
  const uint32_t size = bit_cast<uint32_t>(x) & 0x7fffffff;
  const uint32_t code = size < 0x600000 ? 0 : (size + 0x400000) >> 23;
  return {uint8_t(x != x ? 255 : code < 254 ? code : 254)};
}

#if OPMILL_DEVICE_ARCH >= 890
template <>
OPMILL_INLINE Float8E4M3 from_float<Float8E4M3>(float x) {
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  return {uint8_t(pair)};
}

template <>
OPMILL_INLINE Float8E5M2 from_float<Float8E5M2>(float x) {
  uint16_t pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  return {uint8_t(pair)};
}
#endif

}  // namespace math::detail

OPMILL_INLINE float widen(Half x) { return math::detail::half_to_float(x.bits); }
OPMILL_INLINE float widen(BFloat16 x) {
  return math::detail::bit_cast<float>(uint32_t(x.bits) << 16);
}
OPMILL_INLINE float widen(Float8E5M2 x) { return widen(Half{uint16_t(x.bits << 8)}); }
// Moved into a half's fields, the number is 256 times too small.
OPMILL_INLINE float widen(Float8E4M3 x) {
  const int size = x.bits & 0x7f;
  return widen(Half{uint16_t((size == 0x7f ? 0x7e00 : size << 7) | (x.bits & 0x80) << 8)}) * 256;
}
OPMILL_INLINE float widen(Float8E8M0 x) {
  const uint32_t is_end = x.bits == 0 || x.bits == 255;
  return math::detail::bit_cast<float>(uint32_t(x.bits) << 23 | is_end << 22);
}
OPMILL_INLINE float widen(float x) { return x; }
OPMILL_INLINE double widen(double x) { return x; }

// A bool, int64_t, float or double in a floating format, rounded once to nearest even.
template <class Storage, class V>
OPMILL_INLINE Storage narrow(V x) {
  if constexpr (math::detail::kFloating<Storage>) {
    return Storage(x);
  } else {
    return math::detail::from_float<Storage>(math::detail::to_odd_float(x));
  }
}

}  // namespace opmill
