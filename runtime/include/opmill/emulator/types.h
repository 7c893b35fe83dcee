// CUDA's vector and 16-bit types. Part of device.h.
#pragma once

#include "opmill/emulator/abi.h"

#define OPMILL_VECTOR_TYPES(name, T)                                            \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct name##3 { T x, y, z; };                                                \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }            \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

OPMILL_VECTOR_TYPES(char, signed char)
OPMILL_VECTOR_TYPES(uchar, unsigned char)
OPMILL_VECTOR_TYPES(short, short)
OPMILL_VECTOR_TYPES(ushort, unsigned short)
OPMILL_VECTOR_TYPES(int, int)
OPMILL_VECTOR_TYPES(uint, unsigned)
OPMILL_VECTOR_TYPES(long, long)
OPMILL_VECTOR_TYPES(ulong, unsigned long)
OPMILL_VECTOR_TYPES(longlong, long long)
OPMILL_VECTOR_TYPES(ulonglong, unsigned long long)
OPMILL_VECTOR_TYPES(float, float)
OPMILL_VECTOR_TYPES(double, double)
#undef OPMILL_VECTOR_TYPES

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 size) : x(size.x), y(size.y), z(size.z) {}
};

#if defined(OPMILL_EMULATE_EXTENSION)
#include "opmill/emulator/extension/half_types.h"
#else
// No operators or implicit conversions, as under the flags that torch gives nvcc.
struct __half {
  unsigned short bits;
};
struct __nv_bfloat16 {
  unsigned short bits;
};
#endif
struct alignas(4) __half2 {
  __half x, y;
};
struct alignas(4) __nv_bfloat162 {
  __nv_bfloat16 x, y;
};

__forceinline__ __half __ushort_as_half(unsigned short bits) {
  return __builtin_bit_cast(__half, bits);
}
__forceinline__ unsigned short __half_as_ushort(__half value) { return value.bits; }
__forceinline__ float __half2float(__half value) {
  return opmill::emulator::half_to_float(value.bits);
}
__forceinline__ __half __double2half(double value) {
  return __ushort_as_half(opmill::emulator::round_to_half(value));
}
__forceinline__ __half __float2half(float value) { return __double2half(value); }
__forceinline__ __half __float2half_rn(float value) { return __double2half(value); }
__forceinline__ float2 __half22float2(__half2 pair) {
  return {__half2float(pair.x), __half2float(pair.y)};
}
__forceinline__ __half2 __floats2half2_rn(float x, float y) {
  return {__float2half(x), __float2half(y)};
}
__forceinline__ __half2 __float22half2_rn(float2 pair) { return __floats2half2_rn(pair.x, pair.y); }

__forceinline__ __nv_bfloat16 __ushort_as_bfloat16(unsigned short bits) {
  return __builtin_bit_cast(__nv_bfloat16, bits);
}
__forceinline__ unsigned short __bfloat16_as_ushort(__nv_bfloat16 value) { return value.bits; }
__forceinline__ float __bfloat162float(__nv_bfloat16 value) {
  return __builtin_bit_cast(float, static_cast<unsigned>(value.bits) << 16);
}
__forceinline__ __nv_bfloat16 __double2bfloat16(double value) {
  return __ushort_as_bfloat16(opmill::emulator::round_to_bfloat16(value));
}
__forceinline__ __nv_bfloat16 __float2bfloat16(float value) { return __double2bfloat16(value); }
__forceinline__ __nv_bfloat16 __float2bfloat16_rn(float value) { return __double2bfloat16(value); }
__forceinline__ float2 __bfloat1622float2(__nv_bfloat162 pair) {
  return {__bfloat162float(pair.x), __bfloat162float(pair.y)};
}
__forceinline__ __nv_bfloat162 __floats2bfloat162_rn(float x, float y) {
  return {__float2bfloat16(x), __float2bfloat16(y)};
}
__forceinline__ __nv_bfloat162 __float22bfloat162_rn(float2 pair) {
  return __floats2bfloat162_rn(pair.x, pair.y);
}
