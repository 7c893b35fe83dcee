// Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). The key is the call's seed. The counter is
// a quarter of an element's position, and then its stream; four neighbours share its four words.
// runtime/ops/philox.py draws the same numbers.
#pragma once

#include "opmill/math/base.h"

namespace opmill::math {

namespace philox {

constexpr int kRounds = 10;
constexpr uint32_t kMultiplier0 = 0xd2511f53, kMultiplier1 = 0xcd9e8d57;
constexpr uint32_t kKeyStep0 = 0x9e3779b9, kKeyStep1 = 0xbb67ae85;
// A number takes the highest 24 bits of its word, which a float holds exactly.
constexpr int kDroppedBits = 8;
constexpr float kUnit = 0x1p-24f;

struct Words {
  uint32_t a, b, c, d;
};

OPMILL_INLINE Words words(uint64_t counter, uint64_t stream, uint64_t seed) {
  Words x = {uint32_t(counter), uint32_t(counter >> 32), uint32_t(stream), uint32_t(stream >> 32)};
  uint32_t key0 = uint32_t(seed), key1 = uint32_t(seed >> 32);
#if OPMILL_DEVICE_ARCH
#pragma unroll
#endif
  for (int round = 0; round < kRounds; ++round, key0 += kKeyStep0, key1 += kKeyStep1) {
    const uint64_t first = uint64_t(kMultiplier0) * x.a, second = uint64_t(kMultiplier1) * x.c;
    x = {uint32_t(second >> 32) ^ x.b ^ key0, uint32_t(second), uint32_t(first >> 32) ^ x.d ^ key1,
         uint32_t(first)};
  }
  return x;
}

}  // namespace philox

// In [0, 1).
template <class Real>
OPMILL_INLINE Real uniform(int64_t position, int64_t seed, int64_t stream) {
  const philox::Words x = philox::words(uint64_t(position) >> 2, stream, seed);
  const uint32_t word = position & 2 ? (position & 1 ? x.d : x.c) : (position & 1 ? x.b : x.a);
  return float(word >> philox::kDroppedBits) * philox::kUnit;
}

}  // namespace opmill::math
