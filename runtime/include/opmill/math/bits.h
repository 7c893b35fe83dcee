// A float as the bits that a dtype would store, and back. The integers are signed.
#pragma once

#include "opmill/convert.h"

namespace opmill::math {

namespace detail {

template <Dtype kDtype>
OPMILL_INLINE auto storage_of() {
  if constexpr (kDtype == Dtype::Float8E4M3)
    return Float8E4M3();
  else if constexpr (kDtype == Dtype::Float8E5M2)
    return Float8E5M2();
  else if constexpr (kDtype == Dtype::Float8E8M0)
    return Float8E8M0();
  else if constexpr (kDtype == Dtype::Float16)
    return Half();
  else if constexpr (kDtype == Dtype::BFloat16)
    return BFloat16();
  else if constexpr (kDtype == Dtype::Float32)
    return float();
  else
    return double();
}

template <int kBytes>
OPMILL_INLINE auto integer_of() {
  if constexpr (kBytes == 1)
    return int8_t();
  else if constexpr (kBytes == 2)
    return int16_t();
  else if constexpr (kBytes == 4)
    return int32_t();
  else
    return int64_t();
}

template <Dtype kDtype>
using Storage = decltype(storage_of<kDtype>());
template <Dtype kDtype>
using SameWidth = decltype(integer_of<item_size(kDtype)>());

}  // namespace detail

template <Dtype kDtype, class T, class = detail::Floating<T, float>>
OPMILL_INLINE auto to_bits(T x) -> decltype(int64_t(x)) {
  // A store saturates the infinity that this dtype can hold.
  if (kDtype == Dtype::Float8E5M2 && (x == T(kInfinity) || x == T(-kInfinity)))
    return int8_t(x > 0 ? 0x7c : 0xfc);
  return detail::bit_cast<detail::SameWidth<kDtype>>(narrow<detail::Storage<kDtype>>(x));
}

template <Dtype kDtype, class Real>
OPMILL_INLINE Real from_bits(int64_t bits) {
  return Real(widen(detail::bit_cast<detail::Storage<kDtype>>(detail::SameWidth<kDtype>(bits))));
}

// The largest power of two that is at most |x|; 0 for a subnormal number.
OPMILL_INLINE float binade(float x) {
  return detail::bit_cast<float>(detail::bit_cast<uint32_t>(x) & 0x7f800000);
}
OPMILL_INLINE double binade(double x) {
  return detail::bit_cast<double>(detail::bit_cast<uint64_t>(x) & uint64_t(0x7ff) << 52);
}

}  // namespace opmill::math
