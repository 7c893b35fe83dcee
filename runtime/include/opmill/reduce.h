// What the generated folds and serial loops use, for scalars and vectors alike. Include scalar.h
// or math.h first.
#pragma once

#include <cstdint>

#include "opmill/dtype.h"

namespace opmill {

template <class V>
struct ScalarOf {
  using type = V;
};
template <template <class> class Vector, class T>
struct ScalarOf<Vector<T>> {
  using type = T;
};

// The integers that go with V: one, or as many as it has lanes.
template <class V>
using IntLike = decltype(math::convert<int64_t>(V()));

// Combines term(kFirst), ..., term(kFirst + kCount - 1) as a balanced tree.
template <int kCount, int kFirst = 0, class Term, class Combine>
OPMILL_INLINE auto pairwise(Term term, Combine combine) {
  if constexpr (kCount == 1) {
    return term(kFirst);
  } else {
    return combine(pairwise<kCount / 2, kFirst>(term, combine),
                   pairwise<kCount - kCount / 2, kFirst + kCount / 2>(term, combine));
  }
}

template <class Reduction, class V>
OPMILL_INLINE void add_at(Reduction& total, V x, int64_t at) {
  if constexpr (requires { total.add(x); }) {
    total.add(x);
  } else {
    total.add(x, IntLike<V>(at));
  }
}

// A reduction of term(0), ..., term(count - 1) inside one element. Two chains hide latency,
// and blocks keep the rounding error of a long sum small.
template <class Reduction, class Term>
OPMILL_INLINE auto serial(int64_t count, Term term) {
  constexpr int64_t kBlock = 64;
  Reduction total;
  for (int64_t start = 0; start < count; start += kBlock) {
    const int64_t end = count - start < kBlock ? count : start + kBlock;
    Reduction first, second;
    for (int64_t at = start; at < end; at += 2) {
      add_at(first, term(at), at);
      if (at + 1 < end) add_at(second, term(at + 1), at + 1);
    }
    first.merge(second);
    total.merge(first);
  }
  return total.result();
}

// How many of `count` positions are below(position), if those come first. It tries the positions
// that torch.searchsorted does, so the two also agree where they do not.
template <class Integers, class Below>
OPMILL_INLINE Integers bisect(int64_t count, Below below) {
  const Integers one = Integers(int64_t(1));
  Integers low = Integers(int64_t(0)), high = Integers(count);
  for (int64_t left = count; left > 0; left /= 2) {
    const Integers middle = low + math::bitwise_right_shift(high - low, one);
    const auto is_open = low < high;
    const auto rises =
        math::logical_and(is_open, below(math::minimum(middle, Integers(count - 1))));
    low = math::where(rises, middle + one, low);
    high = math::where(rises, high, middle);
  }
  return low;
}

}  // namespace opmill
