// bits.h for vectors.
#pragma once

#include "opmill/math/bits.h"
#include "opmill/math/vector_int32.h"

namespace opmill::math {

// The lanes have 32 bits, unless the dtype is wider. `x` is a value that the dtype holds.
template <Dtype kDtype, class T>
OPMILL_INLINE auto to_bits(Vec<T> x) {
  if constexpr (kDtype == Dtype::Float64) {
    return detail::bits_of(convert<double>(x));
  } else {
    detail::Storage<kDtype> stored[kLanes];
    convert<float>(x).store(stored);
    const auto bits = Vec<int32_t>::load(reinterpret_cast<detail::SameWidth<kDtype>*>(stored));
    // A store saturates the infinity that this dtype can hold.
    return kDtype == Dtype::Float8E5M2 ? where(abs(x) == T(kInfinity), bits + 1, bits) : bits;
  }
}

template <Dtype kDtype, class Real, class Integer>
OPMILL_INLINE Vec<Real> from_bits(Vec<Integer> bits) {
  if constexpr (kDtype == Dtype::Float64) {
    return convert<Real>(detail::doubles_of(Vec<int64_t>(bits)));
  } else {
    detail::SameWidth<kDtype> stored[kLanes];
    bits.store(stored);
    return convert<Real>(Vec<float>::load(reinterpret_cast<detail::Storage<kDtype>*>(stored)));
  }
}

OPMILL_INLINE Vec<float> binade(Vec<float> x) {
  return detail::floats_of(detail::bits_of(x) & 0x7f800000);
}
OPMILL_INLINE Vec<double> binade(Vec<double> x) {
  return detail::doubles_of(detail::bits_of(x) & (int64_t(0x7ff) << 52));
}

}  // namespace opmill::math
