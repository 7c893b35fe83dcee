// The vector types and their operators. vec/memory.h defines their loads and stores.
#pragma once

#include "opmill/math/scalar_integer.h"
#include "opmill/math/small_floats.h"
#include "opmill/vec/isa.h"

namespace opmill {

namespace math {
// As a base class, this lets the templates in math/composite.h find the vector overloads.
struct Overloads {};
}  // namespace math

struct Mask : math::Overloads {
  isa::Flags flags;

  Mask() = default;
  OPMILL_INLINE Mask(bool value) : flags(isa::from_bits(value ? ~0u : 0u)) {}

  static OPMILL_INLINE Mask from_flags(isa::Flags flags) {
    Mask mask;
    mask.flags = flags;
    return mask;
  }
  // Lane 0 is the lowest bit.
  static OPMILL_INLINE Mask from_bits(unsigned bits) { return from_flags(isa::from_bits(bits)); }
  OPMILL_INLINE unsigned bits() const { return isa::to_bits(flags); }
  // The lanes below `count`, which may be anything.
  static OPMILL_INLINE Mask first(int64_t count) {
    return from_bits(count >= kLanes ? ~0u : count <= 0 ? 0u : (1u << count) - 1);
  }

  static OPMILL_INLINE Mask load(const bool* from) { return from_flags(isa::load_flags(from)); }
  OPMILL_INLINE void store(bool* to) const { isa::store_flags(to, flags); }
  OPMILL_INLINE bool operator[](int lane) const { return bits() >> lane & 1; }

  friend OPMILL_INLINE Mask operator&(Mask a, Mask b) { return from_flags(a.flags & b.flags); }
  friend OPMILL_INLINE Mask operator|(Mask a, Mask b) { return from_flags(a.flags | b.flags); }
  friend OPMILL_INLINE Mask operator^(Mask a, Mask b) { return from_flags(a.flags ^ b.flags); }
  friend OPMILL_INLINE Mask operator!(Mask a) { return from_flags(~a.flags); }
  friend OPMILL_INLINE Mask operator==(Mask a, Mask b) { return !(a ^ b); }
  friend OPMILL_INLINE Mask operator!=(Mask a, Mask b) { return a ^ b; }
  OPMILL_INLINE Mask& operator&=(Mask other) { return *this = *this & other; }
  OPMILL_INLINE Mask& operator|=(Mask other) { return *this = *this | other; }
};

OPMILL_INLINE bool any(Mask mask) { return mask.bits() != 0; }
OPMILL_INLINE bool all(Mask mask) { return mask.bits() == (1u << kLanes) - 1; }

template <class T>
struct Vec;

// What follows from a type's own `compare` and arithmetic.
#define OPMILL_DERIVED_OPERATORS                                                                 \
  friend OPMILL_INLINE Mask operator==(Vec a, Vec b) { return compare<isa::Test::Equal>(a, b); } \
  friend OPMILL_INLINE Mask operator!=(Vec a, Vec b) {                                           \
    return compare<isa::Test::NotEqual>(a, b);                                                   \
  }                                                                                              \
  friend OPMILL_INLINE Mask operator<(Vec a, Vec b) { return compare<isa::Test::Less>(a, b); }   \
  friend OPMILL_INLINE Mask operator<=(Vec a, Vec b) {                                           \
    return compare<isa::Test::LessEqual>(a, b);                                                  \
  }                                                                                              \
  friend OPMILL_INLINE Mask operator>(Vec a, Vec b) { return b < a; }                            \
  friend OPMILL_INLINE Mask operator>=(Vec a, Vec b) { return b <= a; }                          \
  OPMILL_INLINE Vec& operator+=(Vec other) { return *this = *this + other; }                     \
  OPMILL_INLINE Vec& operator-=(Vec other) { return *this = *this - other; }                     \
  OPMILL_INLINE Vec& operator*=(Vec other) { return *this = *this * other; }

template <>
struct Vec<float> : math::Overloads {
  isa::F32 raw;

  Vec() = default;
  OPMILL_INLINE Vec(float x) : raw(isa::splat<isa::F32>(x)) {}
  OPMILL_INLINE explicit Vec(isa::F32 x) : raw(x) {}

  // Storage is float, Half, BFloat16 or one of the Float8 types. No address need be aligned.
  template <class Storage>
  static OPMILL_INLINE Vec load(const Storage* from);
  template <class Storage>
  OPMILL_INLINE void store(Storage* to) const;
  // These touch only `count` elements. The other lanes load as zero.
  static OPMILL_INLINE Vec load_first(const float* from, int64_t count);
  OPMILL_INLINE void store_first(float* to, int64_t count) const;
  static OPMILL_INLINE Vec gather(const float* from, int64_t stride);

  OPMILL_INLINE float operator[](int lane) const { return raw[lane]; }

  template <isa::Test test>
  static OPMILL_INLINE Mask compare(Vec a, Vec b) {
    return Mask::from_flags(isa::compare<test>(a.raw, b.raw));
  }
  friend OPMILL_INLINE Vec operator+(Vec a, Vec b) { return Vec(a.raw + b.raw); }
  friend OPMILL_INLINE Vec operator-(Vec a, Vec b) { return Vec(a.raw - b.raw); }
  friend OPMILL_INLINE Vec operator*(Vec a, Vec b) { return Vec(a.raw * b.raw); }
  friend OPMILL_INLINE Vec operator/(Vec a, Vec b) { return Vec(a.raw / b.raw); }
  friend OPMILL_INLINE Vec operator-(Vec a) { return Vec(-a.raw); }
  OPMILL_DERIVED_OPERATORS
};

template <>
struct Vec<double> : math::Overloads {
  isa::F64 low, high;

  Vec() = default;
  OPMILL_INLINE Vec(double x) : low(isa::splat<isa::F64>(x)), high(low) {}
  OPMILL_INLINE Vec(isa::F64 low, isa::F64 high) : low(low), high(high) {}

  static OPMILL_INLINE Vec load(const double* from) {
    return {isa::load<isa::F64>(from), isa::load<isa::F64>(from + kLanes / 2)};
  }
  OPMILL_INLINE void store(double* to) const {
    isa::store(to, low);
    isa::store(to + kLanes / 2, high);
  }

  OPMILL_INLINE double operator[](int lane) const {
    return (lane < kLanes / 2 ? low : high)[lane % (kLanes / 2)];
  }

  template <isa::Test test>
  static OPMILL_INLINE Mask compare(Vec a, Vec b) {
    return Mask::from_flags(isa::compare<test>(a.low, a.high, b.low, b.high));
  }
  friend OPMILL_INLINE Vec operator+(Vec a, Vec b) { return {a.low + b.low, a.high + b.high}; }
  friend OPMILL_INLINE Vec operator-(Vec a, Vec b) { return {a.low - b.low, a.high - b.high}; }
  friend OPMILL_INLINE Vec operator*(Vec a, Vec b) { return {a.low * b.low, a.high * b.high}; }
  friend OPMILL_INLINE Vec operator/(Vec a, Vec b) { return {a.low / b.low, a.high / b.high}; }
  friend OPMILL_INLINE Vec operator-(Vec a) { return {-a.low, -a.high}; }
  OPMILL_DERIVED_OPERATORS
};

// The lanes are kept unsigned, so that arithmetic wraps.
template <>
struct Vec<int64_t> : math::Overloads {
  isa::U64 low, high;

  Vec() = default;
  OPMILL_INLINE Vec(int64_t x) : low(isa::splat<isa::U64>(uint64_t(x))), high(low) {}
  OPMILL_INLINE Vec(isa::U64 low, isa::U64 high) : low(low), high(high) {}

  static OPMILL_INLINE Vec from_words(isa::I32 low_words, isa::I32 high_words) {
    return {isa::U64(isa::from_words<0>(low_words, high_words)),
            isa::U64(isa::from_words<1>(low_words, high_words))};
  }
  static OPMILL_INLINE Vec from_int32(isa::I32 x) { return from_words(x, x >> 31); }
  // The low (0) or high (1) 32 bits of every lane.
  template <int Word>
  OPMILL_INLINE isa::I32 words() const {
    return isa::words<Word>(isa::I64(low), isa::I64(high));
  }
  static OPMILL_INLINE Vec iota() { return from_int32(isa::iota(isa::AllLanes())); }

  // Integer is any integer type but uint64_t. A store wraps.
  template <class Integer>
  static OPMILL_INLINE Vec load(const Integer* from);
  template <class Integer>
  OPMILL_INLINE void store(Integer* to) const;

  OPMILL_INLINE int64_t operator[](int lane) const {
    return int64_t((lane < kLanes / 2 ? low : high)[lane % (kLanes / 2)]);
  }

  template <isa::Test test>
  static OPMILL_INLINE Mask compare(Vec a, Vec b) {
    using isa::I64;
    return Mask::from_flags(isa::compare<test>(I64(a.low), I64(a.high), I64(b.low), I64(b.high)));
  }
  friend OPMILL_INLINE Vec operator+(Vec a, Vec b) { return {a.low + b.low, a.high + b.high}; }
  friend OPMILL_INLINE Vec operator-(Vec a, Vec b) { return {a.low - b.low, a.high - b.high}; }
  friend OPMILL_INLINE Vec operator*(Vec a, Vec b) { return {a.low * b.low, a.high * b.high}; }
  friend OPMILL_INLINE Vec operator&(Vec a, Vec b) { return {a.low & b.low, a.high & b.high}; }
  friend OPMILL_INLINE Vec operator|(Vec a, Vec b) { return {a.low | b.low, a.high | b.high}; }
  friend OPMILL_INLINE Vec operator^(Vec a, Vec b) { return {a.low ^ b.low, a.high ^ b.high}; }
  friend OPMILL_INLINE Vec operator-(Vec a) { return {-a.low, -a.high}; }
  friend OPMILL_INLINE Vec operator~(Vec a) { return {~a.low, ~a.high}; }
  // Truncates, and never traps.
  friend OPMILL_INLINE Vec operator/(Vec a, Vec b) {
    for (int lane = 0; lane < kLanes / 2; ++lane) {
      a.low[lane] = math::div_trunc(int64_t(a.low[lane]), int64_t(b.low[lane]));
      a.high[lane] = math::div_trunc(int64_t(a.high[lane]), int64_t(b.high[lane]));
    }
    return a;
  }
  OPMILL_DERIVED_OPERATORS
};

// For integers that are known to fit. A wider one loses its high bits.
template <>
struct Vec<int32_t> : math::Overloads {
  isa::U32 raw;

  Vec() = default;
  OPMILL_INLINE Vec(int64_t x) : raw(isa::splat<isa::U32>(uint32_t(x))) {}
  OPMILL_INLINE explicit Vec(isa::U32 x) : raw(x) {}
  OPMILL_INLINE explicit Vec(Vec<int64_t> x) : raw(isa::U32(x.words<0>())) {}
  OPMILL_INLINE operator Vec<int64_t>() const { return Vec<int64_t>::from_int32(isa::I32(raw)); }

  static OPMILL_INLINE Vec iota() { return Vec(isa::U32(isa::iota(isa::AllLanes()))); }

  template <class Integer>
  static OPMILL_INLINE Vec load(const Integer* from);
  template <class Integer>
  OPMILL_INLINE void store(Integer* to) const;

  OPMILL_INLINE int32_t operator[](int lane) const { return int32_t(raw[lane]); }

  template <isa::Test test>
  static OPMILL_INLINE Mask compare(Vec a, Vec b) {
    return Mask::from_flags(isa::compare<test>(isa::I32(a.raw), isa::I32(b.raw)));
  }
  friend OPMILL_INLINE Vec operator+(Vec a, Vec b) { return Vec(a.raw + b.raw); }
  friend OPMILL_INLINE Vec operator-(Vec a, Vec b) { return Vec(a.raw - b.raw); }
  friend OPMILL_INLINE Vec operator*(Vec a, Vec b) { return Vec(a.raw * b.raw); }
  friend OPMILL_INLINE Vec operator^(Vec a, Vec b) { return Vec(a.raw ^ b.raw); }
  OPMILL_DERIVED_OPERATORS
};

#undef OPMILL_DERIVED_OPERATORS

namespace math {

namespace detail {

template <>
struct IfFloating<Vec<float>> {
  using Type = Vec<float>;
};
template <>
struct IfFloating<Vec<double>> {
  using Type = Vec<double>;
};

}  // namespace detail

OPMILL_INLINE Vec<float> where(Mask mask, Vec<float> a, Vec<float> b) {
  return Vec<float>(isa::select(mask.flags, a.raw, b.raw));
}
OPMILL_INLINE Vec<double> where(Mask mask, Vec<double> a, Vec<double> b) {
  return {isa::select_half<0>(mask.flags, a.low, b.low),
          isa::select_half<1>(mask.flags, a.high, b.high)};
}
OPMILL_INLINE Vec<int64_t> where(Mask mask, Vec<int64_t> a, Vec<int64_t> b) {
  using isa::F64, isa::U64;
  return {U64(isa::select_half<0>(mask.flags, F64(a.low), F64(b.low))),
          U64(isa::select_half<1>(mask.flags, F64(a.high), F64(b.high)))};
}
OPMILL_INLINE Vec<int32_t> where(Mask mask, Vec<int32_t> a, Vec<int32_t> b) {
  return Vec<int32_t>(isa::U32(isa::select(mask.flags, isa::F32(a.raw), isa::F32(b.raw))));
}
OPMILL_INLINE Mask where(Mask mask, Mask a, Mask b) { return (mask & a) | ((!mask) & b); }

// Two scalars would convert to any of the above.
OPMILL_INLINE Vec<float> where(Mask mask, float a, float b) {
  return where(mask, Vec<float>(a), b);
}
OPMILL_INLINE Vec<double> where(Mask mask, double a, double b) {
  return where(mask, Vec<double>(a), b);
}
OPMILL_INLINE Vec<int64_t> where(Mask mask, int64_t a, int64_t b) {
  return where(mask, Vec<int64_t>(a), b);
}
OPMILL_INLINE Mask where(Mask mask, bool a, bool b) { return where(mask, Mask(a), b); }

OPMILL_INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) {
  return Vec<float>(isa::fma(a.raw, b.raw, c.raw));
}
OPMILL_INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) {
  return {isa::fma(a.low, b.low, c.low), isa::fma(a.high, b.high, c.high)};
}

}  // namespace math
}  // namespace opmill
