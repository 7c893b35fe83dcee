// AVX-512. vec/portable.h and vec/exponent.h say what each function means.
#pragma once

// gcc 12 takes the intrinsics' own placeholder for an uninitialised variable.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "opmill/vec/registers.h"

namespace opmill::isa {

using Flags = __mmask16;

OPMILL_INLINE unsigned to_bits(Flags flags) { return flags; }
OPMILL_INLINE Flags from_bits(unsigned bits) { return Flags(bits); }

constexpr int float_predicate(Test test) {
  constexpr int kPredicates[] = {_CMP_EQ_OQ, _CMP_NEQ_UQ, _CMP_LT_OQ, _CMP_LE_OQ};
  return kPredicates[int(test)];
}
constexpr int integer_predicate(Test test) {
  constexpr int kPredicates[] = {_MM_CMPINT_EQ, _MM_CMPINT_NE, _MM_CMPINT_LT, _MM_CMPINT_LE};
  return kPredicates[int(test)];
}

template <Test test>
OPMILL_INLINE Flags compare(F32 a, F32 b) {
  constexpr int kPredicate = float_predicate(test);
  return _mm512_cmp_ps_mask(a, b, kPredicate);
}
template <Test test>
OPMILL_INLINE Flags compare(I32 a, I32 b) {
  constexpr int kPredicate = integer_predicate(test);
  return _mm512_cmp_epi32_mask(__m512i(a), __m512i(b), kPredicate);
}
template <Test test>
OPMILL_INLINE Flags compare(F64 a_low, F64 a_high, F64 b_low, F64 b_high) {
  constexpr int kPredicate = float_predicate(test);
  return _mm512_kunpackb(_mm512_cmp_pd_mask(a_high, b_high, kPredicate),
                         _mm512_cmp_pd_mask(a_low, b_low, kPredicate));
}
template <Test test>
OPMILL_INLINE Flags compare(I64 a_low, I64 a_high, I64 b_low, I64 b_high) {
  constexpr int kPredicate = integer_predicate(test);
  return _mm512_kunpackb(_mm512_cmp_epi64_mask(__m512i(a_high), __m512i(b_high), kPredicate),
                         _mm512_cmp_epi64_mask(__m512i(a_low), __m512i(b_low), kPredicate));
}

OPMILL_INLINE F32 select(Flags flags, F32 a, F32 b) { return _mm512_mask_blend_ps(flags, b, a); }
template <int Half>
OPMILL_INLINE F64 select_half(Flags flags, F64 a, F64 b) {
  return _mm512_mask_blend_pd(__mmask8(flags >> 8 * Half), b, a);
}

OPMILL_INLINE F32 permute(F32 a, F32 b, I32 sources) {
  return _mm512_permutex2var_ps(a, __m512i(sources), b);
}

template <int kScale>
OPMILL_INLINE U32 gather(const void* address, I32 offsets, Flags flags) {
  return U32(_mm512_mask_i32gather_epi32(__m512i{}, flags, __m512i(offsets), address, kScale));
}

OPMILL_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }
OPMILL_INLINE F64 fma(F64 a, F64 b, F64 c) { return _mm512_fmadd_pd(a, b, c); }
OPMILL_INLINE F32 sqrt(F32 x) { return _mm512_sqrt_ps(x); }
OPMILL_INLINE F64 sqrt(F64 x) { return _mm512_sqrt_pd(x); }
OPMILL_INLINE F32 at_least(F32 low, F32 x) { return _mm512_max_ps(low, x); }
OPMILL_INLINE F32 at_most(F32 high, F32 x) { return _mm512_min_ps(high, x); }

OPMILL_INLINE F32 maximum(F32 a, F32 b) {
  return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
}
OPMILL_INLINE F32 minimum(F32 a, F32 b) {
  return _mm512_mask_min_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
}
OPMILL_INLINE F64 maximum(F64 a, F64 b) {
  return _mm512_mask_max_pd(a, _mm512_cmp_pd_mask(a, a, _CMP_ORD_Q), a, b);
}
OPMILL_INLINE F64 minimum(F64 a, F64 b) {
  return _mm512_mask_min_pd(a, _mm512_cmp_pd_mask(a, a, _CMP_ORD_Q), a, b);
}

template <Rounding mode>
OPMILL_INLINE F32 round(F32 x) {
  return _mm512_roundscale_ps(x, int(mode) | _MM_FROUND_NO_EXC);
}
template <Rounding mode>
OPMILL_INLINE F64 round(F64 x) {
  return _mm512_roundscale_pd(x, int(mode) | _MM_FROUND_NO_EXC);
}

OPMILL_INLINE F32 divide_normal(F32 a, F32 b) {
  const F32 reciprocal = _mm512_rcp14_ps(b), estimate = a * reciprocal;
  return fma(fma(-b, estimate, a), reciprocal, estimate);
}

OPMILL_INLINE F32 rsqrt(F32 x) {
  const F32 estimate = _mm512_rsqrt14_ps(x), error = fma(-x * estimate, estimate, splat<F32>(1.0f));
  // For zero and infinity the error is NaN, and the estimate is exact.
  return _mm512_mask3_fmadd_ps(estimate * 0.5f, error, estimate,
                               compare<Test::Equal>(error, error));
}

OPMILL_INLINE F32 scale(F32 x, F32 power, Flags keep) {
  return _mm512_maskz_scalef_ps(keep, x, power);
}

OPMILL_INLINE F32 split_exponent(F32 x, F32& exponent) {
  const F32 mantissa = _mm512_getmant_ps(x, _MM_MANT_NORM_p75_1p5, _MM_MANT_SIGN_nan);
  exponent = _mm512_getexp_ps(x) - _mm512_getexp_ps(mantissa);
  return mantissa;
}

template <int Half>
OPMILL_INLINE F64 to_double(F32 x) {
  return _mm512_cvtps_pd(_mm512_extractf32x8_ps(x, Half));
}
OPMILL_INLINE F32 to_float(F64 low, F64 high) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
}

using Bits16 = __m256i;

OPMILL_INLINE U32 extend(Bits16 x) { return U32(_mm512_cvtepu16_epi32(x)); }
OPMILL_INLINE Bits16 pack(U32 x) { return _mm512_cvtepi32_epi16(__m512i(x)); }
OPMILL_INLINE F32 from_half(Bits16 x) { return _mm512_cvtph_ps(x); }
OPMILL_INLINE Bits16 to_half(F32 x) { return _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }

// Masks make this a third shorter than the rounding in vec/memory.h.
OPMILL_INLINE Bits16 to_bfloat16(F32 x) {
  const __m512i bits = __m512i(x);
  const Flags odd = _mm512_test_epi32_mask(bits, _mm512_set1_epi32(0x10000));
  const __m512i bias =
      _mm512_mask_blend_epi32(odd, _mm512_set1_epi32(0x7fff), _mm512_set1_epi32(0x8000));
  const __m512i rounded = _mm512_mask_add_epi32(_mm512_set1_epi32(0x7fc00000),
                                                _mm512_cmp_ps_mask(x, x, _CMP_ORD_Q), bits, bias);
  const __m256i high_halves =
      _mm256_setr_epi16(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
  return _mm512_castsi512_si256(
      _mm512_permutexvar_epi16(_mm512_zextsi256_si512(high_halves), rounded));
}

OPMILL_INLINE U32 load_bytes(const void* address) {
  return U32(_mm512_cvtepu8_epi32(load<__m128i>(address)));
}
OPMILL_INLINE void store_bytes(void* address, U32 x) {
  store(address, _mm512_cvtepi32_epi8(__m512i(x)));
}

OPMILL_INLINE Flags load_flags(const void* address) {
  const __m128i bytes = load<__m128i>(address);
  return _mm_test_epi8_mask(bytes, bytes);
}
OPMILL_INLINE void store_flags(void* address, Flags flags) {
  store(address, _mm_maskz_set1_epi8(flags, 1));
}

OPMILL_INLINE F32 load_where(Flags flags, const float* address) {
  return _mm512_maskz_loadu_ps(flags, address);
}
OPMILL_INLINE void store_where(Flags flags, float* address, F32 x) {
  _mm512_mask_storeu_ps(address, flags, x);
}

// The same for elements of any size. The local is a whole vector of them, kept in registers.
template <int kBytes>
OPMILL_INLINE void load_where(Flags flags, char* local, const char* address) {
  if constexpr (kBytes == 1) store(local, _mm_maskz_loadu_epi8(flags, address));
  if constexpr (kBytes == 2) store(local, _mm256_maskz_loadu_epi16(flags, address));
  if constexpr (kBytes == 4) store(local, _mm512_maskz_loadu_ps(flags, address));
  if constexpr (kBytes == 8) {
    store(local, _mm512_maskz_loadu_pd(flags, address));
    store(local + 64, _mm512_maskz_loadu_pd(flags >> 8, address + 64));
  }
}
template <int kBytes>
OPMILL_INLINE void store_where(Flags flags, char* address, const char* local) {
  if constexpr (kBytes == 1) _mm_mask_storeu_epi8(address, flags, load<__m128i>(local));
  if constexpr (kBytes == 2) _mm256_mask_storeu_epi16(address, flags, load<__m256i>(local));
  if constexpr (kBytes == 4) _mm512_mask_storeu_ps(address, flags, load<F32>(local));
  if constexpr (kBytes == 8) {
    _mm512_mask_storeu_pd(address, flags, load<F64>(local));
    _mm512_mask_storeu_pd(address + 64, flags >> 8, load<F64>(local + 64));
  }
}

OPMILL_INLINE F32 compress(F32 x, Flags flags) { return _mm512_maskz_compress_ps(flags, x); }
OPMILL_INLINE F32 expand(F32 x, Flags flags) { return _mm512_maskz_expand_ps(flags, x); }

OPMILL_INLINE U64 multiply_even(U32 a, U32 b) {
  return U64(_mm512_mul_epu32(__m512i(a), __m512i(b)));
}

}  // namespace opmill::isa
