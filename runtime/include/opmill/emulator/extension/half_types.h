// __half and __nv_bfloat16, with the conversions that a hand-written source may use.
#pragma once

#include <concepts>
#include <type_traits>

#include "opmill/emulator/abi.h"

namespace opmill::emulator {

template <class T>
concept Number = std::is_arithmetic_v<T>;

// Torch turns the implicit conversions off, since they make calls with at::Half ambiguous.
#if defined(__CUDA_NO_HALF_CONVERSIONS__)
inline constexpr bool kHalfConverts = false;
#else
inline constexpr bool kHalfConverts = true;
#endif
#if defined(__CUDA_NO_BFLOAT16_CONVERSIONS__)
inline constexpr bool kBfloat16Converts = false;
#else
inline constexpr bool kBfloat16Converts = true;
#endif

}  // namespace opmill::emulator

struct __half_raw {
  unsigned short x;
};

struct __nv_bfloat16_raw {
  unsigned short x;
};

struct __half {
  unsigned short bits;

  __half() = default;
  template <opmill::emulator::Number T>
  explicit(!opmill::emulator::kHalfConverts) __half(T value)
      : bits(opmill::emulator::round_to_half(value)) {}
  template <std::same_as<__half_raw> T>
  __half(T raw) : bits(raw.x) {}
  explicit(!opmill::emulator::kHalfConverts) operator float() const {
    return opmill::emulator::half_to_float(bits);
  }
  template <opmill::emulator::Number T>
  explicit operator T() const {
    return static_cast<T>(opmill::emulator::half_to_float(bits));
  }
  operator __half_raw() const { return {bits}; }
};

struct __nv_bfloat16 {
  unsigned short bits;

  __nv_bfloat16() = default;
  template <opmill::emulator::Number T>
  explicit(!opmill::emulator::kBfloat16Converts) __nv_bfloat16(T value)
      : bits(opmill::emulator::round_to_bfloat16(value)) {}
  template <std::same_as<__nv_bfloat16_raw> T>
  __nv_bfloat16(T raw) : bits(raw.x) {}
  explicit(!opmill::emulator::kBfloat16Converts) operator float() const {
    return __builtin_bit_cast(float, static_cast<unsigned>(bits) << 16);
  }
  template <opmill::emulator::Number T>
  explicit operator T() const {
    return static_cast<T>(operator float());
  }
  operator __nv_bfloat16_raw() const { return {bits}; }
};
