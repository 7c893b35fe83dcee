// The integer functions on 32-bit lanes. The generator uses them only where it has proved that
// the operands and the result fit, so they need not wrap as int64 does.
#pragma once

#include "opmill/math/vector_convert.h"

namespace opmill::math {

namespace detail {

using Int32s = Vec<int32_t>;

OPMILL_INLINE isa::I32 signed_lanes(Int32s x) { return isa::I32(x.raw); }
OPMILL_INLINE Int32s int32s_of(isa::I32 x) { return Int32s(isa::U32(x)); }

}  // namespace detail

OPMILL_INLINE Vec<int32_t> add(Vec<int32_t> a, Vec<int32_t> b) { return a + b; }
OPMILL_INLINE Vec<int32_t> sub(Vec<int32_t> a, Vec<int32_t> b) { return a - b; }
OPMILL_INLINE Vec<int32_t> mul(Vec<int32_t> a, Vec<int32_t> b) { return a * b; }
OPMILL_INLINE Vec<int32_t> neg(Vec<int32_t> x) { return Vec<int32_t>(-x.raw); }

OPMILL_INLINE Vec<int32_t> maximum(Vec<int32_t> a, Vec<int32_t> b) {
  const isa::I32 x = detail::signed_lanes(a), y = detail::signed_lanes(b);
  return detail::int32s_of(x > y ? x : y);
}
OPMILL_INLINE Vec<int32_t> minimum(Vec<int32_t> a, Vec<int32_t> b) {
  const isa::I32 x = detail::signed_lanes(a), y = detail::signed_lanes(b);
  return detail::int32s_of(x < y ? x : y);
}
OPMILL_INLINE Vec<int32_t> abs(Vec<int32_t> x) { return maximum(x, neg(x)); }

OPMILL_INLINE Vec<int32_t> bitwise_and(Vec<int32_t> a, Vec<int32_t> b) {
  return Vec<int32_t>(a.raw & b.raw);
}
OPMILL_INLINE Vec<int32_t> bitwise_or(Vec<int32_t> a, Vec<int32_t> b) {
  return Vec<int32_t>(a.raw | b.raw);
}
OPMILL_INLINE Vec<int32_t> bitwise_xor(Vec<int32_t> a, Vec<int32_t> b) { return a ^ b; }
OPMILL_INLINE Vec<int32_t> bitwise_not(Vec<int32_t> x) { return Vec<int32_t>(~x.raw); }
OPMILL_INLINE Vec<int32_t> bitwise_left_shift(Vec<int32_t> x, Vec<int32_t> count) {
  const isa::U32 by = count.raw & 31;
  return Vec<int32_t>(x.raw << by & isa::U32(by == count.raw));
}
OPMILL_INLINE Vec<int32_t> bitwise_right_shift(Vec<int32_t> x, Vec<int32_t> count) {
  const isa::U32 most = isa::splat<isa::U32>(31u), by = count.raw < most ? count.raw : most;
  return detail::int32s_of(detail::signed_lanes(x) >> isa::I32(by));
}

template <class To>
OPMILL_INLINE auto convert(Vec<int32_t> x) {
  if constexpr (detail::kSame<To, float>) {
    return Vec<float>(__builtin_convertvector(detail::signed_lanes(x), isa::F32));
  } else if constexpr (detail::kSame<To, bool>) {
    return x != int64_t(0);
  } else {
    return convert<To>(Vec<int64_t>(x));
  }
}

// The quotient of two floats below 2^23 has the same floor as the true one.
OPMILL_INLINE Vec<int32_t> floor_divide(Vec<int32_t> a, Vec<int32_t> b) {
  const Vec<float> x = convert<float>(a), y = convert<float>(b);
  if (detail::usually((abs(x) < 0x1p23f) & (abs(y) < 0x1p23f) & (y != 0.0f)))
    return detail::int32s_of(__builtin_convertvector(floor(x / y).raw, isa::I32));
  return Vec<int32_t>(floor_divide(Vec<int64_t>(a), Vec<int64_t>(b)));
}
OPMILL_INLINE Vec<int32_t> remainder(Vec<int32_t> a, Vec<int32_t> b) {
  return where(b == int64_t(0), b, a - floor_divide(a, b) * b);
}

// As truncate_to and wrap_to, for a dtype that Integers holds.
template <class Integers, class T>
OPMILL_INLINE Integers truncate_as(Vec<T> x, Dtype dtype) {
  if constexpr (detail::kSame<Integers, Vec<int32_t>> && detail::kSame<T, float>) {
    const detail::IntegerRange range = detail::range_of(dtype);
    const Vec<float> number = detail::at_least(range.low, where(x == x, x, 0.0f));
    // The largest float that an int32 holds.
    const Vec<float> inside =
        detail::at_most(range.high < INT32_MAX ? range.high : 0x1.fffffep30f, number);
    const Integers whole = detail::int32s_of(__builtin_convertvector(inside.raw, isa::I32));
    return range.high < INT32_MAX ? whole : where(x >= 0x1p31f, Integers(range.high), whole);
  } else {
    return Integers(truncate_to(x, dtype));
  }
}
OPMILL_INLINE Vec<int32_t> wrap_to(Vec<int32_t> x, Dtype dtype) {
  const detail::IntegerRange range = detail::range_of(dtype);
  return bitwise_and(x - range.low, Vec<int32_t>(range.high - range.low)) + range.low;
}

}  // namespace opmill::math
