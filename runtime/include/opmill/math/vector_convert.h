// The conversions of convert.h, for vectors. Integers that fit 32 bits take the quick way, since
// only AVX-512 converts wider ones.
#pragma once

#include "opmill/math/vector_basic.h"
#include "opmill/math/vector_lanewise.h"

namespace opmill::math {

namespace detail {

OPMILL_INLINE Doubles to_doubles(Floats x) {
  return {isa::to_double<0>(x.raw), isa::to_double<1>(x.raw)};
}
OPMILL_INLINE Floats to_floats(Doubles x) { return Floats(isa::to_float(x.low, x.high)); }

template <class To, class From>
OPMILL_INLINE To convert_lane(From x) {
  return convert<To>(x);
}

// Between 2^52 and 2^53 a double's bits count in ones.
inline constexpr double kCounting = 0x1.8p52;

template <class T>
OPMILL_INLINE Vec<T> from_integers(Integers x) {
  if constexpr (kSame<T, float>) {
    const isa::I32 low = x.words<0>();
    if (usually(Mask::from_flags(isa::compare<isa::Test::Equal>(low >> 31, x.words<1>())))) {
      return Floats(__builtin_convertvector(low, isa::F32));
    }
  } else if (usually(((x + (int64_t(1) << 50)) & -(int64_t(1) << 51)) == 0)) {
    return doubles_of(x + bits_of(Doubles(kCounting))) - kCounting;
  }
  return each_lane<T, int64_t, convert_lane<T, int64_t>>(x);
}

template <class T>
OPMILL_INLINE Integers to_integers(Vec<T> x) {
  if constexpr (kSame<T, float>) {
    if (usually(abs(x) < 0x1p31f)) {
      return Integers::from_int32(__builtin_convertvector(x.raw, isa::I32));
    }
  } else if (usually(abs(x) < 0x1p50)) {
    return bits_of(trunc(x) + kCounting) - bits_of(Doubles(kCounting));
  }
  return each_lane<int64_t, T, convert_lane<int64_t, T>>(x);
}

}  // namespace detail

template <class To, class From>
OPMILL_INLINE auto convert(Vec<From> x) {
  using detail::kSame;
  if constexpr (kSame<To, From>) {
    return x;
  } else if constexpr (kSame<To, bool>) {
    return x != From(0);
  } else if constexpr (kSame<To, int64_t>) {
    return detail::to_integers(x);
  } else if constexpr (kSame<From, int64_t>) {
    return detail::from_integers<To>(x);
  } else if constexpr (kSame<To, double>) {
    return detail::to_doubles(x);
  } else {
    return detail::to_floats(x);
  }
}

template <class To>
OPMILL_INLINE auto convert(Mask x) {
  if constexpr (detail::kSame<To, bool>) {
    return x;
  } else {
    return where(x, To(1), To(0));
  }
}

template <class T>
OPMILL_INLINE Vec<int64_t> truncate_to(Vec<T> x, Dtype dtype) {
  if (dtype == Dtype::Bool) return convert<int64_t>(x != T(0));
  const detail::IntegerRange range = detail::range_of(dtype);
  if constexpr (detail::kSame<T, float>) {
    if (range.high <= UINT16_MAX) {
      const Vec<float> number = where(x == x, x, 0.0f);
      const Vec<float> inside = detail::at_most(range.high, detail::at_least(range.low, number));
      return Vec<int64_t>::from_int32(__builtin_convertvector(inside.raw, isa::I32));
    }
  }
  const Vec<int64_t> whole = convert<int64_t>(x);
  return range.high == INT64_MAX ? whole : clamp(whole, range.low, range.high);
}

OPMILL_INLINE Vec<int64_t> wrap_to(Vec<int64_t> x, Dtype dtype) {
  if (dtype == Dtype::Bool) return convert<int64_t>(x != 0);
  const detail::IntegerRange range = detail::range_of(dtype);
  return ((x - range.low) & sub(range.high, range.low)) + range.low;
}

OPMILL_INLINE Vec<float> round_to(Vec<float> x, Dtype dtype) {
  using detail::decode, detail::encode;
  switch (dtype) {
    case Dtype::Float8E4M3:
      return decode<Float8E4M3>(encode<Float8E4M3>(x));
    case Dtype::Float8E5M2:
      return decode<Float8E5M2>(encode<Float8E5M2>(x));
    case Dtype::Float8E8M0:
      return decode<Float8E8M0>(encode<Float8E8M0>(x));
    case Dtype::Float16:
      return Vec<float>(isa::from_half(isa::to_half(x.raw)));
    case Dtype::BFloat16:
      return decode<BFloat16>(encode<BFloat16>(x));
    default:
      return x;
  }
}

OPMILL_INLINE Vec<double> round_to(Vec<double> x, Dtype dtype) {
  if (dtype == Dtype::Float64) return x;
  Vec<float> near = convert<float>(x);
  if (dtype != Dtype::Float32) {
    // Rounds to odd first, as to_odd_float does.
    const Vec<double> back = convert<double>(near);
    const isa::U32 bits = detail::bits_of(near);
    const Vec<float> inward = where(abs(back) > abs(x), detail::floats_of(bits - 1), near);
    near = round_to(where(back == x, near, detail::floats_of(detail::bits_of(inward) | 1)), dtype);
  }
  return convert<double>(near);
}

}  // namespace opmill::math
