// AVX2 with FMA, F16C and BMI2. vec/portable.h says what each function means.
#pragma once

#if defined(__clang__) || defined(_IMMINTRIN_H_INCLUDED)
#include <immintrin.h>
#else
// The rest of gcc's <immintrin.h> takes longer to parse than an instance takes to compile. These
// parts refuse to be included alone, hence the two names. The whole may still be included later.
// clang-format off
#define _IMMINTRIN_H_INCLUDED
#define _X86GPRINTRIN_H_INCLUDED
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <bmi2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#undef _X86GPRINTRIN_H_INCLUDED
#undef _IMMINTRIN_H_INCLUDED
// clang-format on
#endif

#include "opmill/vec/lane_flags.h"

namespace opmill::isa {

OPMILL_INLINE unsigned to_bits(Flags flags) { return _mm256_movemask_ps(F32(flags)); }

OPMILL_INLINE F32 select(Flags flags, F32 a, F32 b) { return _mm256_blendv_ps(b, a, F32(flags)); }
template <int Half>
OPMILL_INLINE F64 select_half(Flags flags, F64 a, F64 b) {
  const __m256i wide = _mm256_cvtepi32_epi64(_mm256_extracti128_si256(__m256i(flags), Half));
  return _mm256_blendv_pd(b, a, F64(wide));
}

OPMILL_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }
OPMILL_INLINE F64 fma(F64 a, F64 b, F64 c) { return _mm256_fmadd_pd(a, b, c); }
OPMILL_INLINE F32 sqrt(F32 x) { return _mm256_sqrt_ps(x); }
OPMILL_INLINE F64 sqrt(F64 x) { return _mm256_sqrt_pd(x); }
OPMILL_INLINE F32 at_least(F32 low, F32 x) { return _mm256_max_ps(low, x); }
OPMILL_INLINE F32 at_most(F32 high, F32 x) { return _mm256_min_ps(high, x); }

// The instructions pass on a NaN in b; a lane of all ones is a NaN too.
OPMILL_INLINE F32 maximum(F32 a, F32 b) { return F32(I32(_mm256_max_ps(a, b)) | (a != a)); }
OPMILL_INLINE F32 minimum(F32 a, F32 b) { return F32(I32(_mm256_min_ps(a, b)) | (a != a)); }
OPMILL_INLINE F64 maximum(F64 a, F64 b) { return F64(I64(_mm256_max_pd(a, b)) | I64(a != a)); }
OPMILL_INLINE F64 minimum(F64 a, F64 b) { return F64(I64(_mm256_min_pd(a, b)) | I64(a != a)); }

template <Rounding mode>
OPMILL_INLINE F32 round(F32 x) {
  return _mm256_round_ps(x, int(mode) | _MM_FROUND_NO_EXC);
}
template <Rounding mode>
OPMILL_INLINE F64 round(F64 x) {
  return _mm256_round_pd(x, int(mode) | _MM_FROUND_NO_EXC);
}

OPMILL_INLINE F32 divide_normal(F32 a, F32 b) { return a / b; }
OPMILL_INLINE F32 rsqrt(F32 x) { return 1.0f / sqrt(x); }

template <int Half>
OPMILL_INLINE F64 to_double(F32 x) {
  return _mm256_cvtps_pd(_mm256_extractf128_ps(x, Half));
}
OPMILL_INLINE F32 to_float(F64 low, F64 high) {
  return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
}

using Bits16 = __m128i;

OPMILL_INLINE U32 extend(Bits16 x) { return U32(_mm256_cvtepu16_epi32(x)); }
OPMILL_INLINE Bits16 pack(U32 x) {
  return _mm_packus_epi32(_mm256_castsi256_si128(__m256i(x)),
                          _mm256_extracti128_si256(__m256i(x), 1));
}
// A load can repeat its 16 bytes for free, and then no byte has to leave its half of the register.
OPMILL_INLINE F32 from_bfloat16(Bits16 x) {
  const U32 bytes = {0x0100ffff, 0x0302ffff, 0x0504ffff, 0x0706ffff,
                     0x0908ffff, 0x0b0affff, 0x0d0cffff, 0x0f0effff};
  return F32(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(x), __m256i(bytes)));
}
OPMILL_INLINE F32 from_half(Bits16 x) { return _mm256_cvtph_ps(x); }
OPMILL_INLINE Bits16 to_half(F32 x) { return _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }

OPMILL_INLINE U32 load_bytes(const void* address) {
  return U32(_mm256_cvtepu8_epi32(_mm_loadl_epi64(static_cast<const __m128i_u*>(address))));
}
OPMILL_INLINE void store_bytes(void* address, U32 x) {
  _mm_storel_epi64(static_cast<__m128i_u*>(address), _mm_packus_epi16(pack(x), pack(x)));
}

OPMILL_INLINE Flags load_flags(const void* address) { return I32(load_bytes(address)) > 0; }
OPMILL_INLINE void store_flags(void* address, Flags flags) {
  store_bytes(address, U32(flags) >> 31);
}

OPMILL_INLINE F32 load_where(Flags flags, const float* address) {
  return _mm256_maskload_ps(address, __m256i(flags));
}
OPMILL_INLINE void store_where(Flags flags, float* address, F32 x) {
  _mm256_maskstore_ps(address, __m256i(flags), x);
}

OPMILL_INLINE F32 permute(F32 a, F32 b, I32 sources) {
  const __m256i lanes = __m256i(sources);
  return _mm256_blendv_ps(_mm256_permutevar8x32_ps(a, lanes), _mm256_permutevar8x32_ps(b, lanes),
                          F32(U32(sources) << 28));
}

// The 32 bits at address + kScale * offset in each flagged lane, and 0 in the others.
template <int kScale>
OPMILL_INLINE U32 gather(const void* address, I32 offsets, Flags flags) {
  return U32(_mm256_mask_i32gather_epi32(__m256i{}, static_cast<const int*>(address),
                                         __m256i(offsets), __m256i(flags), kScale));
}

// The first `count` of 16-bit elements, fewer than kLanes. The other lanes hold anything.
OPMILL_INLINE Bits16 load_halves(const void* address, int count) {
  const __m128i pairs = _mm_cmpgt_epi32(_mm_set1_epi32(count / 2), _mm_setr_epi32(0, 1, 2, 3));
  const __m128i last =
      _mm_set1_epi16(load<int16_t>(static_cast<const int16_t*>(address) + count - 1));
  return _mm_blendv_epi8(last, _mm_maskload_epi32(static_cast<const int*>(address), pairs), pairs);
}

// Both move a list of lane numbers, one a byte and counted from 1, with BMI2's own compress and
// expand. A zero byte then marks a lane to clear.
constexpr uint64_t kLaneNumbers = 0x0807060504030201;

OPMILL_INLINE uint64_t flag_bytes(Flags flags) {
  return _pdep_u64(to_bits(flags), 0x0101010101010101) * 0xff;
}
OPMILL_INLINE F32 pick_lanes(F32 x, uint64_t numbers) {
  const I32 source = I32(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(numbers)));
  return F32(I32(_mm256_permutevar8x32_ps(x, __m256i(source - 1))) & (source > 0));
}
OPMILL_INLINE F32 compress(F32 x, Flags flags) {
  return pick_lanes(x, _pext_u64(kLaneNumbers, flag_bytes(flags)));
}
OPMILL_INLINE F32 expand(F32 x, Flags flags) {
  return pick_lanes(x, _pdep_u64(kLaneNumbers, flag_bytes(flags)));
}

OPMILL_INLINE U64 multiply_even(U32 a, U32 b) {
  return U64(_mm256_mul_epu32(__m256i(a), __m256i(b)));
}

}  // namespace opmill::isa
