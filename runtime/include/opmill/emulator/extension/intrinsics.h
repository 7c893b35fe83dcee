// The intrinsics that hand-written kernels use, beyond those of generated ones.
#pragma once

#include <assert.h>
#include <float.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include <limits>

#include "opmill/emulator/device.h"

// As macros they would rename torch's own.
#undef rsqrt
#undef rsqrtf
#if !__GLIBC_PREREQ(2, 42)
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
#endif
inline float rsqrt(float x) { return rsqrtf(x); }

#define __exp10f(x) exp10f(x)
#define __log10f(x) log10f(x)
#define __tanf(x) tanf(x)
#define __tanhf(x) tanhf(x)
#define __sincosf(x, sine, cosine) sincosf(x, sine, cosine)
inline float normcdff(float x) { return erfc(-x * M_SQRT1_2) / 2; }
inline double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
#if !__GLIBC_PREREQ(2, 41)
inline float sinpif(float x) { return sin(M_PI * remainder(x, 2)); }
inline float cospif(float x) { return cos(M_PI * remainder(x, 2)); }
#endif
inline float fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return 1 / sqrt(double{x}); }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline double __drcp_rn(double x) { return 1 / x; }
inline double __dsqrt_rn(double x) { return sqrt(x); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

#define CUDART_INF_F __builtin_inff()
#define CUDART_NAN_F __builtin_nanf("")
#define CUDART_INF __builtin_inf()
#define CUDART_NAN __builtin_nan("")
#define CUDART_PI_F float(M_PI)
#define CUDART_PI M_PI

inline double fmin(double a, float b) { return fmin(a, double{b}); }
inline double fmin(float a, double b) { return fmin(double{a}, b); }
inline double fmax(double a, float b) { return fmax(a, double{b}); }
inline double fmax(float a, double b) { return fmax(double{a}, b); }

// CUDA has these for mixed signs and for float with double.
template <opmill::emulator::Number A, opmill::emulator::Number B>
  requires(!std::same_as<A, B>)
constexpr std::common_type_t<A, B> min(A a, B b) {
  using Common = std::common_type_t<A, B>;
  return min(Common(a), Common(b));
}
template <opmill::emulator::Number A, opmill::emulator::Number B>
  requires(!std::same_as<A, B>)
constexpr std::common_type_t<A, B> max(A a, B b) {
  using Common = std::common_type_t<A, B>;
  return max(Common(a), Common(b));
}

namespace opmill::emulator {

// A GPU clamps, and makes 0 of NaN. In C++ both are undefined.
template <class T>
T saturated(double whole) {
  using Limits = std::numeric_limits<T>;
  if (whole != whole) return 0;
  return whole <= Limits::min() ? Limits::min() : whole >= Limits::max() ? Limits::max() : T(whole);
}

inline unsigned lane() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
}

// Calls `visit(lane, value)` with the value of each lane that takes part.
template <class T, class Visit>
void each_lane(unsigned mask, T value, Visit visit) {
  for (unsigned rest = __ballot_sync(mask, 1); rest; rest &= rest - 1) {
    visit(__builtin_ctz(rest), __shfl_sync(mask, value, __builtin_ctz(rest)));
  }
}

}  // namespace opmill::emulator

#define OPMILL_ROUNDINGS(name, From, To)                                            \
  inline To name##_rn(From x) { return opmill::emulator::saturated<To>(rint(x)); }  \
  inline To name##_rz(From x) { return opmill::emulator::saturated<To>(trunc(x)); } \
  inline To name##_ru(From x) { return opmill::emulator::saturated<To>(ceil(x)); }  \
  inline To name##_rd(From x) { return opmill::emulator::saturated<To>(floor(x)); }
OPMILL_ROUNDINGS(__float2int, float, int)
OPMILL_ROUNDINGS(__float2uint, float, unsigned)
OPMILL_ROUNDINGS(__float2ll, float, long long)
OPMILL_ROUNDINGS(__double2int, double, int)
OPMILL_ROUNDINGS(__double2ll, double, long long)
#undef OPMILL_ROUNDINGS
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }
inline float __ll2float_rn(long long x) { return x; }
inline float __double2float_rn(double x) { return x; }

inline int __mulhi(int a, int b) { return static_cast<long long>(a) * b >> 32; }

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned by) {
  return (uint64_t{high} << 32 | low) << min(by, 32u) >> 32;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned by) {
  return (uint64_t{high} << 32 | low) >> min(by, 32u);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
  return __funnelshift_lc(low, high, by % 32);
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return __funnelshift_rc(low, high, by % 32);
}

inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned chosen = 0;
  for (int n = 0; n < 4; ++n) chosen |= (bytes >> 8 * (selectors >> 4 * n & 7) & 0xff) << 8 * n;
  return chosen;
}

inline int __dp4a(int a, int b, int sum) {
  unsigned total = sum;
  for (int n = 0; n < 32; n += 8) total += int8_t(a >> n) * int8_t(b >> n);
  return total;
}

inline unsigned __activemask() {
  return opmill::emulator::vote(opmill::emulator::WarpOp::ActiveMask, ~0u, true);
}

template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  unsigned equal = 0;
  opmill::emulator::each_lane(
      mask, opmill::emulator::to_bits(value), [&](int lane, uint64_t other) {
        equal |= unsigned{other == opmill::emulator::to_bits(value)} << lane;
      });
  return equal;
}

#define OPMILL_WARP_REDUCTION(T, name, start, combined)                                \
  inline T name(unsigned mask, T value) {                                              \
    T total = start;                                                                   \
    opmill::emulator::each_lane(mask, value, [&](int, T other) { total = combined; }); \
    return total;                                                                      \
  }
OPMILL_WARP_REDUCTION(int, __reduce_add_sync, 0, unsigned(total) + other)
OPMILL_WARP_REDUCTION(int, __reduce_min_sync, value, min(total, other))
OPMILL_WARP_REDUCTION(int, __reduce_max_sync, value, max(total, other))
OPMILL_WARP_REDUCTION(unsigned, __reduce_add_sync, 0, total + other)
OPMILL_WARP_REDUCTION(unsigned, __reduce_min_sync, value, min(total, other))
OPMILL_WARP_REDUCTION(unsigned, __reduce_max_sync, value, max(total, other))
#undef OPMILL_WARP_REDUCTION

inline void __threadfence_system() { __threadfence(); }
// Within a block, only barriers order memory for the emulator.
inline void __threadfence_block() {}
#define __builtin_assume(condition) static_cast<void>(0)

template <class T>
T __ldca(const T* address) {
  return *address;
}
template <class T>
T __ldlu(const T* address) {
  return *address;
}
template <class T>
void __stcg(T* address, T value) {
  *address = value;
}
template <class T>
void __stwb(T* address, T value) {
  *address = value;
}
template <class T>
void __stwt(T* address, T value) {
  *address = value;
}
