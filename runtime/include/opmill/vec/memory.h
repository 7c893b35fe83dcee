// Loads and stores of whole vectors, converting as convert.h does.
#pragma once

#include "opmill/vec/types.h"

namespace opmill {

namespace math::detail {

// A format's bits travel in the low bits of each lane.
template <class Storage>
OPMILL_INLINE Vec<float> decode(isa::U32 code) {
  if constexpr (kSame<Storage, BFloat16>) {
    return Vec<float>(isa::F32(code << 16));
  } else if constexpr (kSame<Storage, Float8E8M0>) {
    // The least code is a subnormal float, and the largest NaN. Both set this bit.
    return Vec<float>(isa::F32(code << 23 | (isa::U32(code - 1 >= 254) & 0x400000)));
  } else if constexpr (kSame<Storage, Float8E5M2>) {
    return Vec<float>(isa::from_half(isa::pack(code << 8)));
  } else {
    static_assert(kSame<Storage, Float8E4M3>);
    // Only the NaN carries into the bit that completes a half's exponent.
    const isa::U32 size = code & 0x7f;
    const isa::U32 half = (code & 0x80) << 8 | (size | ((size + 1) & 0x80)) << 7;
    return Vec<float>(isa::from_half(isa::pack(half)) * 256.0f);
  }
}

template <class Storage>
OPMILL_INLINE isa::U32 encode(Vec<float> x) {
  using isa::F32, isa::U32, isa::splat;
  const U32 bits = U32(x.raw);
  if constexpr (kSame<Storage, BFloat16>) {
    return U32(
        isa::select((x == x).flags, F32(shift_rounding<16>(bits)), F32(splat<U32>(0x7fc0u))));
  } else if constexpr (kSame<Storage, Float8E8M0>) {
    const U32 size = U32(isa::at_most(splat<F32>(0x1p127f), F32(bits & 0x7fffffff)));
    const U32 code = (size + 0x400000) >> 23 & U32(size >= 0x600000);
    return U32(isa::select((x == x).flags, F32(code), F32(splat<U32>(255u))));
  } else {
    using F = Format<Storage>;
    const F32 size = isa::at_most(F32(splat<U32>(F::kLimit)), F32(bits & 0x7fffffff));
    const U32 normal = shift_rounding<F::kDropped>(U32(size) - F::kRebias);
    const U32 tiny = U32(size + F32(splat<U32>(F::kSubnormalShifter))) - F::kSubnormalShifter;
    const Mask is_tiny = Vec<float>(size) < bit_cast<float>(F::kSmallestNormal);
    const F32 number = isa::select(is_tiny.flags, F32(tiny), F32(normal));
    return U32(isa::select((x == x).flags, number, F32(splat<U32>(F::kNan)))) | (bits >> 31 << 7);
  }
}

template <int... Lane>
OPMILL_INLINE Vec<float> gather(const float* from, int64_t stride, isa::LaneList<Lane...>) {
  return Vec<float>(isa::F32{from[Lane * stride]...});
}

}  // namespace math::detail

template <class Storage>
OPMILL_INLINE Vec<float> Vec<float>::load(const Storage* from) {
  using math::detail::decode, math::detail::kSame;
  if constexpr (kSame<Storage, float>) {
    return Vec(isa::load<isa::F32>(from));
  } else if constexpr (kSame<Storage, Half>) {
    return Vec(isa::from_half(isa::load<isa::Bits16>(from)));
  } else if constexpr (kSame<Storage, BFloat16>) {
#if OPMILL_LANES == 8
    return Vec(isa::from_bfloat16(isa::load<isa::Bits16>(from)));
#else
    return decode<BFloat16>(isa::extend(isa::load<isa::Bits16>(from)));
#endif
  } else {
    return decode<Storage>(isa::load_bytes(from));
  }
}

template <class Storage>
OPMILL_INLINE void Vec<float>::store(Storage* to) const {
  using math::detail::encode, math::detail::kSame;
  if constexpr (kSame<Storage, float>) {
    isa::store(to, raw);
  } else if constexpr (kSame<Storage, Half>) {
    isa::store(to, isa::to_half(raw));
  } else if constexpr (kSame<Storage, BFloat16>) {
#if OPMILL_LANES == 16
    isa::store(to, isa::to_bfloat16(raw));
#else
    isa::store(to, isa::pack(encode<BFloat16>(*this)));
#endif
  } else {
    isa::store_bytes(to, encode<Storage>(*this));
  }
}

OPMILL_INLINE Vec<float> Vec<float>::load_first(const float* from, int64_t count) {
  return Vec(isa::load_where(Mask::first(count).flags, from));
}

OPMILL_INLINE void Vec<float>::store_first(float* to, int64_t count) const {
  isa::store_where(Mask::first(count).flags, to, raw);
}

OPMILL_INLINE Vec<float> Vec<float>::gather(const float* from, int64_t stride) {
  return math::detail::gather(from, stride, isa::AllLanes());
}

template <class Integer>
OPMILL_INLINE Vec<int32_t> Vec<int32_t>::load(const Integer* from) {
  static_assert(Integer(0.5) == 0, "only integers load as Vec<int32_t>");
  if constexpr (sizeof(Integer) == 8) {
    return Vec(Vec<int64_t>::load(from));
  } else {
    isa::U32 bits;
    if constexpr (sizeof(Integer) == 4) bits = isa::load<isa::U32>(from);
    if constexpr (sizeof(Integer) == 2) bits = isa::extend(isa::load<isa::Bits16>(from));
    if constexpr (sizeof(Integer) == 1) bits = isa::load_bytes(from);
    constexpr int kSpare = Integer(-1) > 0 ? 0 : 32 - 8 * sizeof(Integer);
    return Vec(isa::U32(isa::I32(bits << kSpare) >> kSpare));
  }
}

template <class Integer>
OPMILL_INLINE void Vec<int32_t>::store(Integer* to) const {
  static_assert(Integer(0.5) == 0, "Vec<int32_t> stores only to integers");
  if constexpr (sizeof(Integer) == 8) Vec<int64_t>(*this).store(to);
  if constexpr (sizeof(Integer) == 4) isa::store(to, raw);
  if constexpr (sizeof(Integer) == 2) isa::store(to, isa::pack(raw & 0xffff));
  if constexpr (sizeof(Integer) == 1) isa::store_bytes(to, raw & 0xff);
}

template <class Integer>
OPMILL_INLINE Vec<int64_t> Vec<int64_t>::load(const Integer* from) {
  if constexpr (sizeof(Integer) == 8) {
    return {isa::load<isa::U64>(from), isa::load<isa::U64>(from + kLanes / 2)};
  } else {
    const Vec<int32_t> narrow = Vec<int32_t>::load(from);
    return Integer(-1) > 0 ? from_words(isa::I32(narrow.raw), isa::I32{}) : Vec(narrow);
  }
}

template <class Integer>
OPMILL_INLINE void Vec<int64_t>::store(Integer* to) const {
  if constexpr (sizeof(Integer) == 8) {
    isa::store(to, low);
    isa::store(to + kLanes / 2, high);
  } else {
    Vec<int32_t>(*this).store(to);
  }
}

}  // namespace opmill
