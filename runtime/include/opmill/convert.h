// Conversions between the four kinds that kernels compute in (bool, int64_t, float and double) and
// to and from every Dtype. Floats round once, to nearest even. Float to integer truncates,
// saturates and gives 0 for NaN; integer to integer wraps; float8 saturates.
#pragma once

#include "opmill/dtype.h"
#include "opmill/math/base.h"
#include "opmill/math/small_floats.h"

namespace opmill {
namespace math {
namespace detail {

struct IntegerRange {
  int64_t low, high;
};

OPMILL_INLINE constexpr IntegerRange range_of(Dtype dtype) {
  switch (dtype) {
    case Dtype::UInt8:
      return {0, UINT8_MAX};
    case Dtype::Int8:
      return {INT8_MIN, INT8_MAX};
    case Dtype::UInt16:
      return {0, UINT16_MAX};
    case Dtype::Int16:
      return {INT16_MIN, INT16_MAX};
    case Dtype::UInt32:
      return {0, UINT32_MAX};
    case Dtype::Int32:
      return {INT32_MIN, INT32_MAX};
    default:
      return {INT64_MIN, INT64_MAX};
  }
}

template <class T>
OPMILL_INLINE int64_t truncate_to(T x, Dtype dtype) {
  if (dtype == Dtype::Bool) return x != 0;
  const IntegerRange range = range_of(dtype);
  if (x >= T(range.high)) return range.high;
  if (x <= T(range.low)) return range.low;
  if (x != x) return 0;
  return range.high <= INT32_MAX ? int64_t(int32_t(x)) : int64_t(x);
}

template <class T>
OPMILL_INLINE T round_to(T x, Dtype dtype) {
  switch (dtype) {
    case Dtype::Float8E4M3:
      return widen(narrow<Float8E4M3>(x));
    case Dtype::Float8E5M2:
      return widen(narrow<Float8E5M2>(x));
    case Dtype::Float8E8M0:
      return widen(narrow<Float8E8M0>(x));
    case Dtype::Float16:
      return widen(narrow<Half>(x));
    case Dtype::BFloat16:
      return widen(narrow<BFloat16>(x));
    case Dtype::Float32:
      return float(x);
    default:
      return x;
  }
}

}  // namespace detail

// The value that a store to an integer dtype would keep.
OPMILL_INLINE int64_t truncate_to(float x, Dtype dtype) { return detail::truncate_to(x, dtype); }
OPMILL_INLINE int64_t truncate_to(double x, Dtype dtype) { return detail::truncate_to(x, dtype); }
OPMILL_INLINE int64_t wrap_to(int64_t x, Dtype dtype) {
  if (dtype == Dtype::Bool) return x != 0;
  const detail::IntegerRange range = detail::range_of(dtype);
  const uint64_t low = range.low;
  return int64_t(((uint64_t(x) - low) & (uint64_t(range.high) - low)) + low);
}

// The value that a store to a floating dtype would keep.
OPMILL_INLINE float round_to(float x, Dtype dtype) { return detail::round_to(x, dtype); }
OPMILL_INLINE double round_to(double x, Dtype dtype) { return detail::round_to(x, dtype); }

template <class To, class From>
OPMILL_INLINE auto convert(From x) -> decltype(To(x)) {
  if constexpr (detail::kSame<To, int64_t> && detail::kFloating<From>) {
    return truncate_to(x, Dtype::Int64);
  } else {
    return To(x);
  }
}

namespace detail {

template <class V>
OPMILL_INLINE V from_raw_bits(uint64_t bits) {
  if constexpr (kSame<V, float>) {
    return bit_cast<float>(uint32_t(bits));
  } else if constexpr (kSame<V, double>) {
    return bit_cast<double>(bits);
  } else {
    return V(bits);
  }
}

template <class V>
OPMILL_INLINE uint64_t raw_bits(V x) {
  if constexpr (kSame<V, float>) {
    return bit_cast<uint32_t>(x);
  } else if constexpr (kSame<V, double>) {
    return bit_cast<uint64_t>(x);
  } else {
    return uint64_t(x);
  }
}

template <class T>
OPMILL_INLINE T read(const void* address) {
  return *static_cast<const T*>(address);
}

template <class T>
OPMILL_INLINE void write(void* address, T value) {
  *static_cast<T*>(address) = value;
}

template <class T, class V>
OPMILL_INLINE void write_integer(void* address, Dtype dtype, V x) {
  if constexpr (kFloating<V>) {
    write(address, T(math::truncate_to(x, dtype)));
  } else {
    write(address, T(x));
  }
}

}  // namespace detail
}  // namespace math

// The element at `address`, as a bool, int64_t, float or double.
template <class V>
OPMILL_INLINE V load_as(const void* address, Dtype dtype) {
  using math::convert;
  using math::detail::from_raw_bits;
  using math::detail::read;
  switch (dtype) {
    case Dtype::Bool:
      return V(read<uint8_t>(address) != 0);
    case Dtype::UInt8:
      return V(read<uint8_t>(address));
    case Dtype::Int8:
      return V(read<int8_t>(address));
    case Dtype::Int16:
      return V(read<int16_t>(address));
    case Dtype::Int32:
      return V(read<int32_t>(address));
    case Dtype::Int64:
      return V(read<int64_t>(address));
    case Dtype::UInt16:
      return V(read<uint16_t>(address));
    case Dtype::UInt32:
      return V(read<uint32_t>(address));
    case Dtype::Float8E4M3:
      return convert<V>(widen(Float8E4M3{read<uint8_t>(address)}));
    case Dtype::Float8E5M2:
      return convert<V>(widen(Float8E5M2{read<uint8_t>(address)}));
    case Dtype::Float8E8M0:
      return convert<V>(widen(Float8E8M0{read<uint8_t>(address)}));
    case Dtype::Float16:
      return convert<V>(widen(Half{read<uint16_t>(address)}));
    case Dtype::BFloat16:
      return convert<V>(widen(BFloat16{read<uint16_t>(address)}));
    case Dtype::Float32:
      return convert<V>(read<float>(address));
    case Dtype::Float64:
      return convert<V>(read<double>(address));
    case Dtype::Bits8:
      return from_raw_bits<V>(read<uint8_t>(address));
    case Dtype::Bits16:
      return from_raw_bits<V>(read<uint16_t>(address));
    case Dtype::Bits32:
      return from_raw_bits<V>(read<uint32_t>(address));
    default:
      return from_raw_bits<V>(read<uint64_t>(address));
  }
}

template <class V>
OPMILL_INLINE void store_as(void* address, Dtype dtype, V x) {
  using math::detail::raw_bits;
  using math::detail::write;
  using math::detail::write_integer;
  switch (dtype) {
    case Dtype::Bool:
      return write(address, uint8_t(x != V(0)));
    case Dtype::UInt8:
      return write_integer<uint8_t>(address, Dtype::UInt8, x);
    case Dtype::Int8:
      return write_integer<int8_t>(address, Dtype::Int8, x);
    case Dtype::Int16:
      return write_integer<int16_t>(address, Dtype::Int16, x);
    case Dtype::Int32:
      return write_integer<int32_t>(address, Dtype::Int32, x);
    case Dtype::Int64:
      return write_integer<int64_t>(address, Dtype::Int64, x);
    case Dtype::UInt16:
      return write_integer<uint16_t>(address, Dtype::UInt16, x);
    case Dtype::UInt32:
      return write_integer<uint32_t>(address, Dtype::UInt32, x);
    case Dtype::Float8E4M3:
      return write(address, narrow<Float8E4M3>(x).bits);
    case Dtype::Float8E5M2:
      return write(address, narrow<Float8E5M2>(x).bits);
    case Dtype::Float8E8M0:
      return write(address, narrow<Float8E8M0>(x).bits);
    case Dtype::Float16:
      return write(address, narrow<Half>(x).bits);
    case Dtype::BFloat16:
      return write(address, narrow<BFloat16>(x).bits);
    case Dtype::Float32:
      return write(address, float(x));
    case Dtype::Float64:
      return write(address, double(x));
    case Dtype::Bits8:
      return write(address, uint8_t(raw_bits(x)));
    case Dtype::Bits16:
      return write(address, uint16_t(raw_bits(x)));
    case Dtype::Bits32:
      return write(address, uint32_t(raw_bits(x)));
    default:
      return write(address, raw_bits(x));
  }
}

}  // namespace opmill
