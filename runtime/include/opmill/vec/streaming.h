// Stores that go past the caches, so that memory is not read only to be overwritten.
#pragma once

#include "opmill/vec/memory.h"

namespace opmill {

#if defined(__AVX2__)

constexpr bool kCanStream = true;

// `to` is aligned to kBytes, or to 64 bytes if that is less.
template <int kBytes>
OPMILL_INLINE void stream(char* to, const char* from) {
  constexpr int kRegister = sizeof(isa::F32);
#pragma GCC unroll 2
  for (int done = 0; done < kBytes; done += kRegister) {
    void* at = to + done;
    if constexpr (kBytes < 16) {
      __builtin_memcpy(at, from, kBytes);
    } else if constexpr (kBytes == 16) {
      _mm_stream_si128(static_cast<__m128i*>(at), isa::load<__m128i>(from));
    } else if constexpr (kBytes == 32 || kRegister == 32) {
      _mm256_stream_si256(static_cast<__m256i*>(at), isa::load<__m256i>(from + done));
    } else {
#if OPMILL_LANES == 16
      _mm512_stream_si512(static_cast<__m512i*>(at), isa::load<__m512i>(from + done));
#endif
    }
  }
}

// Makes this thread's streamed stores visible to the others.
OPMILL_INLINE void finish_streaming() { _mm_sfence(); }

#else

constexpr bool kCanStream = false;

template <int kBytes>
OPMILL_INLINE void stream(char* to, const char* from) {
  __builtin_memcpy(to, from, kBytes);
}
OPMILL_INLINE void finish_streaming() {}

#endif

}  // namespace opmill
