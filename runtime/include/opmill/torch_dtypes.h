// Torch's dtypes, and ours.
#pragma once

#include <c10/core/ScalarType.h>

#include <string>

#include "opmill/sizes.h"

namespace opmill::host {

// By Dtype.
constexpr c10::ScalarType kDtypes[] = {
    c10::kBool,           c10::kByte,   c10::kChar,     c10::kShort,         c10::kInt,
    c10::kLong,           c10::kUInt16, c10::kUInt32,   c10::kFloat8_e4m3fn, c10::kFloat8_e5m2,
    c10::kFloat8_e8m0fnu, c10::kHalf,   c10::kBFloat16, c10::kFloat,         c10::kDouble};

inline Dtype from_torch(c10::ScalarType type) {
  for (int n = std::size(kDtypes); n-- > 0;) {
    if (kDtypes[n] == type) return Dtype(n);
  }
  return Dtype(int(type) +
               (c10::isQIntType(type) ? program::kQuantizedDtypes : program::kOtherDtypes));
}

constexpr bool is_other(Dtype dtype) { return int(dtype) >= program::kOtherDtypes; }

inline c10::ScalarType to_torch(Dtype dtype) {
  if (!is_other(dtype)) return kDtypes[int(dtype)];
  const bool quantized = program::is_quantized(dtype);
  return c10::ScalarType(int(dtype) -
                         (quantized ? program::kQuantizedDtypes : program::kOtherDtypes));
}

inline Dtype bits_dtype(c10::ScalarType type) {
  return Dtype(int(Dtype::Bits8) + __builtin_ctz(c10::elementSize(type)));
}

// As Python has it.
inline std::string dtype_name(c10::ScalarType type) {
  return std::string(c10::getDtypeNames(type).first);
}

constexpr bool is_half(c10::ScalarType type) {
  return type == c10::kHalf || type == c10::kBFloat16;
}
constexpr bool is_float(c10::ScalarType type) {
  return type == c10::kFloat || type == c10::kDouble || is_half(type);
}

}  // namespace opmill::host
