// philox.h for vectors. A register holds the four words of a counter in each 128 bits, so
// consecutive positions take one pass through the rounds.
#pragma once

#include "opmill/math/philox.h"
#include "opmill/math/vector_int32.h"

namespace opmill::math {

namespace philox {

constexpr int reversed(int lane) { return lane ^ 3; }

// `first` in the low half of each 128 bits, and `second` in the high.
OPMILL_INLINE isa::U32 halves(isa::U64 first, uint64_t second) {
  const isa::U64 is_low = (Vec<int64_t>::iota().low & 1) - 1;
  return isa::U32((first & is_low) | (second & ~is_low));
}

OPMILL_INLINE isa::U32 halves(uint64_t first, uint64_t second) {
  return halves(isa::splat<isa::U64>(first), second);
}

// Of the counter in the low half of each 128 bits.
OPMILL_INLINE isa::U32 words(isa::U64 counters, uint64_t stream, uint64_t seed) {
  isa::U32 x = halves(counters, stream), key = halves(uint32_t(seed), seed >> 32);
#pragma GCC unroll 10
  for (int round = 0; round < kRounds; ++round, key += halves(kKeyStep0, kKeyStep1)) {
    const isa::U32 products = isa::U32(isa::multiply_even(x, halves(kMultiplier0, kMultiplier1)));
    x = isa::shuffle<reversed>(products, products) ^ (isa::U32(isa::U64(x) >> 32) ^ key);
  }
  return x;
}

[[gnu::noinline]] inline isa::U32 at_any_positions(Vec<int64_t> positions, uint64_t stream,
                                                   uint64_t seed) {
  uint64_t at[kLanes];
  positions.store(at);
  uint32_t found[4][kLanes], picked[kLanes];
#pragma GCC unroll 4
  for (int turn = 0; turn < 4; ++turn) {
    isa::U64 counters = {};
    for (int group = 0; group < kLanes / 4; ++group) counters[2 * group] = at[4 * group + turn];
    isa::store(found[turn], words(counters >> 2, stream, seed));
  }
  for (int lane = 0; lane < kLanes; ++lane)
    picked[lane] = found[lane % 4][lane / 4 * 4 + at[lane] % 4];
  return isa::load<isa::U32>(picked);
}

}  // namespace philox

// All lanes have one seed and one stream.
template <class Real, class Integer>
OPMILL_INLINE Vec<Real> uniform(Vec<Integer> positions, Vec<int64_t> seed, Vec<int64_t> stream) {
  const int64_t first = positions[0] & ~3;
  const isa::U64 counters = (uint64_t(first) >> 2) + (Vec<int64_t>::iota().low >> 1);
  const isa::U32 words = detail::usually(positions == Vec<Integer>::iota() + first)
                             ? philox::words(counters, stream[0], seed[0])
                             : philox::at_any_positions(positions, stream[0], seed[0]);
  return convert<Real>(convert<float>(Vec<int32_t>(words >> philox::kDroppedBits)) * philox::kUnit);
}

}  // namespace opmill::math
