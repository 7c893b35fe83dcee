// The arithmetic of cuda_fp16.h and cuda_bf16.h. Each function computes in double and rounds once.
#pragma once

#include <compare>

#include "opmill/emulator/extension/intrinsics.h"

using half = __half;
using half2 = __half2;
using nv_half = __half;
using nv_half2 = __half2;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

#define OPMILL_UNARY(T, Pair, name, pair_name, value) \
  inline T name(T operand) {                          \
    const double a = static_cast<float>(operand);     \
    return T(value);                                  \
  }                                                   \
  inline Pair pair_name(Pair a) { return {name(a.x), name(a.y)}; }
#define OPMILL_BINARY(T, Pair, name, pair_name, value)                        \
  inline T name(T left, T right) {                                            \
    const double a = static_cast<float>(left), b = static_cast<float>(right); \
    return T(value);                                                          \
  }                                                                           \
  inline Pair pair_name(Pair a, Pair b) { return {name(a.x, b.x), name(a.y, b.y)}; }
#define OPMILL_COMPARISON(T, Pair, name, sign)                                                 \
  inline bool __h##name(T a, T b) { return static_cast<float>(a) sign static_cast<float>(b); } \
  inline Pair __h##name##2(Pair a, Pair b) {                                                   \
    return {T(__h##name(a.x, b.x)), T(__h##name(a.y, b.y))};                                   \
  }                                                                                            \
  inline bool __hb##name##2(Pair a, Pair b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); }
#define OPMILL_HALF_FUNCTIONS(T, Pair)                                                  \
  OPMILL_BINARY(T, Pair, __hadd, __hadd2, a + b)                                        \
  OPMILL_BINARY(T, Pair, __hsub, __hsub2, a - b)                                        \
  OPMILL_BINARY(T, Pair, __hmul, __hmul2, (a * b))                                      \
  OPMILL_BINARY(T, Pair, __hadd_rn, __hadd2_rn, a + b)                                  \
  OPMILL_BINARY(T, Pair, __hsub_rn, __hsub2_rn, a - b)                                  \
  OPMILL_BINARY(T, Pair, __hmul_rn, __hmul2_rn, (a * b))                                \
  OPMILL_BINARY(T, Pair, __hdiv, __h2div, a / b)                                        \
  OPMILL_BINARY(T, Pair, __hmax, __hmax2, fmax(a, b))                                   \
  OPMILL_BINARY(T, Pair, __hmin, __hmin2, fmin(a, b))                                   \
  OPMILL_UNARY(T, Pair, __hneg, __hneg2, -a)                                            \
  OPMILL_UNARY(T, Pair, __habs, __habs2, fabs(a))                                       \
  OPMILL_UNARY(T, Pair, hexp, h2exp, exp(a))                                            \
  OPMILL_UNARY(T, Pair, hexp2, h2exp2, exp2(a))                                         \
  OPMILL_UNARY(T, Pair, hlog, h2log, log(a))                                            \
  OPMILL_UNARY(T, Pair, hlog2, h2log2, log2(a))                                         \
  OPMILL_UNARY(T, Pair, hsqrt, h2sqrt, sqrt(a))                                         \
  OPMILL_UNARY(T, Pair, hrsqrt, h2rsqrt, 1 / sqrt(a))                                   \
  OPMILL_UNARY(T, Pair, hrcp, h2rcp, 1 / a)                                             \
  OPMILL_UNARY(T, Pair, hsin, h2sin, sin(a))                                            \
  OPMILL_UNARY(T, Pair, hcos, h2cos, cos(a))                                            \
  OPMILL_UNARY(T, Pair, htanh, h2tanh, tanh(a))                                         \
  OPMILL_UNARY(T, Pair, hfloor, h2floor, floor(a))                                      \
  OPMILL_UNARY(T, Pair, hceil, h2ceil, ceil(a))                                         \
  OPMILL_UNARY(T, Pair, hrint, h2rint, rint(a))                                         \
  OPMILL_UNARY(T, Pair, htrunc, h2trunc, trunc(a))                                      \
  OPMILL_COMPARISON(T, Pair, eq, ==)                                                    \
  OPMILL_COMPARISON(T, Pair, ne, !=)                                                    \
  OPMILL_COMPARISON(T, Pair, lt, <)                                                     \
  OPMILL_COMPARISON(T, Pair, le, <=)                                                    \
  OPMILL_COMPARISON(T, Pair, gt, >)                                                     \
  OPMILL_COMPARISON(T, Pair, ge, >=)                                                    \
  inline T __hfma(T a, T b, T c) { return T(fma(double(a), double(b), double(c))); }    \
  inline Pair __hfma2(Pair a, Pair b, Pair c) {                                         \
    return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};                              \
  }                                                                                     \
  inline bool __hisnan(T a) { return __hne(a, a); }                                     \
  inline int __hisinf(T a) { return (float(a) == INFINITY) - (float(a) == -INFINITY); } \
  inline float __low2float(Pair a) { return float(a.x); }                               \
  inline float __high2float(Pair a) { return float(a.y); }                              \
  inline Pair __lowhigh2highlow(Pair a) { return {a.y, a.x}; }                          \
  inline Pair atomicAdd(Pair* address, Pair value) {                                    \
    using namespace opmill::emulator;                                                   \
    const Pair old = from_bits<Pair>(atomic_load(address, sizeof(Pair)));               \
    atomic_store(address, sizeof(Pair), to_bits(__hadd2(old, value)));                  \
    return old;                                                                         \
  }                                                                                     \
  OPMILL_PAIR_SHUFFLE(Pair, __shfl_sync)                                                \
  OPMILL_PAIR_SHUFFLE(Pair, __shfl_up_sync)                                             \
  OPMILL_PAIR_SHUFFLE(Pair, __shfl_down_sync)                                           \
  OPMILL_PAIR_SHUFFLE(Pair, __shfl_xor_sync)
#define OPMILL_PAIR_SHUFFLE(Pair, name)                                                         \
  inline Pair name(unsigned mask, Pair value, unsigned operand, int width = 32) {               \
    return __builtin_bit_cast(Pair,                                                             \
                              name(mask, __builtin_bit_cast(unsigned, value), operand, width)); \
  }
OPMILL_HALF_FUNCTIONS(__half, __half2)
OPMILL_HALF_FUNCTIONS(__nv_bfloat16, __nv_bfloat162)
#undef OPMILL_PAIR_SHUFFLE
#undef OPMILL_HALF_FUNCTIONS
#undef OPMILL_COMPARISON
#undef OPMILL_BINARY
#undef OPMILL_UNARY

namespace opmill::emulator {
template <class T>
T toward_zero(double value) {
  T nearest(value);
  nearest.bits -= fabs(double(nearest)) > fabs(value);
  return nearest;
}
}  // namespace opmill::emulator

// CUDA spells the type into these names.
#define OPMILL_HALF_CONVERSIONS(T, Pair, name)                                                  \
  inline short __##name##_as_short(T value) { return value.bits; }                              \
  inline T __short_as_##name(short bits) { return __ushort_as_##name(bits); }                   \
  inline T __int2##name##_rn(int value) { return T(value); }                                    \
  inline T __int2##name##_rz(int value) { return opmill::emulator::toward_zero<T>(value); }     \
  inline T __float2##name##_rz(float value) { return opmill::emulator::toward_zero<T>(value); } \
  inline T __uint2##name##_rn(unsigned value) { return T(value); }                              \
  inline int __##name##2int_rn(T value) { return __float2int_rn(float(value)); }                \
  inline int __##name##2int_rz(T value) { return __float2int_rz(float(value)); }                \
  inline T __low2##name(Pair pair) { return pair.x; }                                           \
  inline T __high2##name(Pair pair) { return pair.y; }                                          \
  inline Pair make_##name##2(T x, T y) { return {x, y}; }                                       \
  inline Pair __halves2##name##2(T x, T y) { return {x, y}; }                                   \
  inline Pair __##name##2##name##2(T value) { return {value, value}; }                          \
  inline Pair __low2##name##2(Pair pair) { return {pair.x, pair.x}; }                           \
  inline Pair __high2##name##2(Pair pair) { return {pair.y, pair.y}; }                          \
  inline Pair __float2##name##2_rn(float value) { return {T(value), T(value)}; }
OPMILL_HALF_CONVERSIONS(__half, __half2, half)
OPMILL_HALF_CONVERSIONS(__nv_bfloat16, __nv_bfloat162, bfloat16)
#undef OPMILL_HALF_CONVERSIONS

// Templates, so that at::Half never converts to reach them, and a source's own operators win.
namespace opmill::emulator {
template <class T>
concept Narrow = std::same_as<T, __half> || std::same_as<T, __nv_bfloat16>;
template <class T>
concept NarrowPair = std::same_as<T, __half2> || std::same_as<T, __nv_bfloat162>;
}  // namespace opmill::emulator

#define OPMILL_OPERATOR(Kind, sign, function)                      \
  template <opmill::emulator::Kind T>                              \
  T operator sign(const T& a, const T& b) {                        \
    return function(a, b);                                         \
  }                                                                \
  template <opmill::emulator::Kind T>                              \
  T& operator sign## = (T & a, const std::type_identity_t<T>& b) { \
    return a = function(a, b);                                     \
  }
OPMILL_OPERATOR(Narrow, +, __hadd)
OPMILL_OPERATOR(Narrow, -, __hsub)
OPMILL_OPERATOR(Narrow, *, __hmul)
OPMILL_OPERATOR(Narrow, /, __hdiv)
OPMILL_OPERATOR(NarrowPair, +, __hadd2)
OPMILL_OPERATOR(NarrowPair, -, __hsub2)
OPMILL_OPERATOR(NarrowPair, *, __hmul2)
OPMILL_OPERATOR(NarrowPair, /, __h2div)
#undef OPMILL_OPERATOR

template <opmill::emulator::Narrow T>
T operator-(const T& a) {
  return __hneg(a);
}
template <opmill::emulator::NarrowPair T>
T operator-(const T& a) {
  return __hneg2(a);
}
template <opmill::emulator::Narrow T>
bool operator==(const T& a, const T& b) {
  return __heq(a, b);
}
template <opmill::emulator::Narrow T>
std::partial_ordering operator<=>(const T& a, const T& b) {
  return float(a) <=> float(b);
}
