// Operations across lanes: reductions, compress and expand, and the transpose.
#pragma once

#include "opmill/vec/types.h"

namespace opmill {

namespace math::detail {

template <int Distance>
constexpr int partner(int lane) {
  return lane ^ Distance;
}

enum class Fold { Add, Max, Min };

template <Fold fold, class R>
OPMILL_INLINE R combine(R a, R b) {
  if constexpr (fold == Fold::Add) return a + b;
  if constexpr (fold == Fold::Max) return isa::maximum(a, b);
  if constexpr (fold == Fold::Min) return isa::minimum(a, b);
}

// Distance counts 32-bit words.
template <Fold fold, int Distance = kLanes / 2, class R>
OPMILL_INLINE auto fold_lanes(R x) {
  if constexpr (Distance * 4 < sizeof x[0]) {
    return x[0];
  } else {
    return fold_lanes<fold, Distance / 2>(combine<fold>(x, isa::shuffle<partner<Distance>>(x, x)));
  }
}

template <Fold fold>
OPMILL_INLINE double fold_lanes(Vec<double> x) {
  return fold_lanes<fold>(combine<fold>(x.low, x.high));
}

// Moves 64-bit lanes as their two words.
template <isa::F32 (*move)(isa::F32, isa::Flags), class T>
OPMILL_INLINE Vec<T> move_lanes(Vec<T> x, Mask mask) {
  using isa::F32, isa::I32, isa::I64;
  if constexpr (kSame<T, float>) {
    return Vec<T>(move(x.raw, mask.flags));
  } else {
    using Register = decltype(x.low);
    const I32 low = I32(move(F32(isa::words<0>(I64(x.low), I64(x.high))), mask.flags));
    const I32 high = I32(move(F32(isa::words<1>(I64(x.low), I64(x.high))), mask.flags));
    return {Register(isa::from_words<0>(low, high)), Register(isa::from_words<1>(low, high))};
  }
}

// Interleaves the low (0) or high (1) two of every four lanes of two vectors.
template <int Half>
constexpr int zipped(int lane) {
  return lane / 4 * 4 + 2 * Half + lane % 4 / 2 + lane % 2 * kLanes;
}

// The first (0) or second (1) of two vectors, once they have traded blocks of Size lanes.
template <int Size, int Which>
constexpr int traded(int lane) {
  return (lane & ~Size) + Which * Size + (lane & Size ? kLanes : 0);
}

template <int Size>
OPMILL_INLINE void trade_blocks(Vec<float>* rows) {
  if constexpr (Size < kLanes) {
#pragma GCC unroll 16
    for (int row = 0; row < kLanes; ++row) {
      if (row & Size) continue;
      const isa::F32 a = rows[row].raw, b = rows[row + Size].raw;
      rows[row].raw = isa::shuffle<traded<Size, 0>>(a, b);
      rows[row + Size].raw = isa::shuffle<traded<Size, 1>>(a, b);
    }
    trade_blocks<2 * Size>(rows);
  }
}

}  // namespace math::detail

// The order is fixed, and a NaN in any lane gives NaN.
#define OPMILL_REDUCTION(name, fold)                                  \
  OPMILL_INLINE float name(Vec<float> x) {                            \
    return math::detail::fold_lanes<math::detail::Fold::fold>(x.raw); \
  }                                                                   \
  OPMILL_INLINE double name(Vec<double> x) {                          \
    return math::detail::fold_lanes<math::detail::Fold::fold>(x);     \
  }
OPMILL_REDUCTION(reduce_add, Add)
OPMILL_REDUCTION(reduce_max, Max)
OPMILL_REDUCTION(reduce_min, Min)
#undef OPMILL_REDUCTION

// The first (0) or second (1) of two vectors, once the first has traded its odd blocks of Size
// lanes for the second's even ones.
template <int Size, int Which, class T>
OPMILL_INLINE Vec<T> trade(Vec<T> a, Vec<T> b) {
  using isa::shuffle, math::detail::traded;
  if constexpr (sizeof(T) == 4) {
    return Vec<T>(shuffle<traded<Size, Which>>(a.raw, b.raw));
  } else if constexpr (2 * Size == kLanes) {
    return Which ? Vec<T>(a.high, b.high) : Vec<T>(a.low, b.low);
  } else {
    return {shuffle<traded<2 * Size, Which>>(a.low, b.low),
            shuffle<traded<2 * Size, Which>>(a.high, b.high)};
  }
}
template <int Size, int Which>
OPMILL_INLINE Mask trade(Mask a, Mask b) {
  return trade<Size, Which>(math::where(a, 1.0f, 0.0f), math::where(b, 1.0f, 0.0f)) != 0.0f;
}

// The mask's lanes moved to the front, then zeros.
template <class T>
OPMILL_INLINE Vec<T> compress(Vec<T> x, Mask mask) {
  return math::detail::move_lanes<isa::compress>(x, mask);
}

// The front lanes moved out to the mask's, with zeros between.
template <class T>
OPMILL_INLINE Vec<T> expand(Vec<T> x, Mask mask) {
  return math::detail::move_lanes<isa::expand>(x, mask);
}

// Transposes each 4 x 4 tile, which needs only cheap shuffles, and then the tiles.
OPMILL_INLINE void transpose(Vec<float> rows[kLanes]) {
  using isa::shuffle, math::detail::zipped;
#pragma GCC unroll 4
  for (int top = 0; top < kLanes; top += 4) {
    Vec<float>* tile = rows + top;
    const isa::F32 even_low = shuffle<zipped<0>>(tile[0].raw, tile[2].raw);
    const isa::F32 even_high = shuffle<zipped<1>>(tile[0].raw, tile[2].raw);
    const isa::F32 odd_low = shuffle<zipped<0>>(tile[1].raw, tile[3].raw);
    const isa::F32 odd_high = shuffle<zipped<1>>(tile[1].raw, tile[3].raw);
    tile[0].raw = shuffle<zipped<0>>(even_low, odd_low);
    tile[1].raw = shuffle<zipped<1>>(even_low, odd_low);
    tile[2].raw = shuffle<zipped<0>>(even_high, odd_high);
    tile[3].raw = shuffle<zipped<1>>(even_high, odd_high);
  }
  math::detail::trade_blocks<4>(rows);
}

}  // namespace opmill
