// The reductions, for scalars and vectors alike. Include scalar.h or math.h first.
//
// Each one starts out empty, takes values with add(), where `live` is true, and takes another
// one's values with merge().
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

template <class V>
constexpr bool kIsInteger = typename ScalarOf<V>::type(0.5) == 0;

template <class V>
OPMILL_INLINE V extreme(bool largest) {
  using T = typename ScalarOf<V>::type;
  if constexpr (kIsInteger<V>) {
    return V(T(largest ? INT64_MAX : INT64_MIN));
  } else {
    return V(T(largest ? __builtin_huge_val() : -__builtin_huge_val()));
  }
}

template <class V, class Rule>
struct Fold {
  V value = Rule::template identity<V>();

  OPMILL_INLINE void add(V x) { value = Rule::combine(value, x); }
  template <class Live>
  OPMILL_INLINE void add(V x, Live live) {
    value = math::where(live, Rule::combine(value, x), value);
  }
  template <class Live>
  OPMILL_INLINE void add_if(Live live, V x) {
    add(x, live);
  }
  template <int kCount>
  OPMILL_INLINE void add_all(const V (&xs)[kCount]) {
    for (const V& x : xs) add(x);
  }
  template <class Other, class Change>
  OPMILL_INLINE void assign(const Other& from, Change change) {
    value = change(from.value);
  }
  OPMILL_INLINE void merge(const Fold& other) { add(other.value); }
  OPMILL_INLINE V result() const { return value; }
};

struct Adding {
  template <class V>
  static OPMILL_INLINE V identity() {
    return V(typename ScalarOf<V>::type(0));
  }
  template <class V>
  static OPMILL_INLINE V combine(V a, V b) {
    if constexpr (kIsInteger<V>) {
      return math::add(a, b);
    } else {
      return a + b;
    }
  }
};

struct Multiplying {
  template <class V>
  static OPMILL_INLINE V identity() {
    return V(typename ScalarOf<V>::type(1));
  }
  template <class V>
  static OPMILL_INLINE V combine(V a, V b) {
    if constexpr (kIsInteger<V>) {
      return math::mul(a, b);
    } else {
      return a * b;
    }
  }
};

template <bool kLargest>
struct Choosing {
  template <class V>
  static OPMILL_INLINE V identity() {
    return extreme<V>(!kLargest);
  }
  template <class V>
  static OPMILL_INLINE V combine(V a, V b) {
    return kLargest ? math::maximum(a, b) : math::minimum(a, b);
  }
};

template <class V>
using Sum = Fold<V, Adding>;
template <class V>
using Prod = Fold<V, Multiplying>;
template <class V>
using Amax = Fold<V, Choosing<true>>;
template <class V>
using Amin = Fold<V, Choosing<false>>;

// The first position of the extreme, whatever the order of the visits. NaN beats all numbers.
template <class V, bool kLargest>
struct Locate {
  using Position = decltype(math::convert<int64_t>(V()));

  V value = extreme<V>(!kLargest);
  Position position = Position(int64_t(INT64_MAX));

  template <class Live = decltype(V() == V())>
  OPMILL_INLINE void add(V x, Position at, Live live = Live(true)) {
    const Live is_nan = x != x, was_nan = value != value;
    const Live better = (kLargest ? x > value : x < value) | (is_nan & !was_nan);
    const Live tied = (x == value) | (is_nan & was_nan);
    const Live wins = live & (better | (tied & (at < position)));
    value = math::where(wins, x, value);
    position = math::where(wins, at, position);
  }
  template <class Live>
  OPMILL_INLINE void add_if(Live live, V x, Position at) {
    add(x, at, live);
  }
  template <class Other, class Change>
  OPMILL_INLINE void assign(const Other& from, Change change) {
    value = change(from.value);
    position = change(from.position);
  }
  OPMILL_INLINE void merge(const Locate& other) { add(other.value, other.position); }
  OPMILL_INLINE Position result() const { return position; }
};

template <class V>
using Argmax = Locate<V, true>;
template <class V>
using Argmin = Locate<V, false>;

template <class V>
using IntSum = Sum<V>;
template <class V>
using IntProd = Prod<V>;
template <class V>
using IntAmax = Amax<V>;
template <class V>
using IntAmin = Amin<V>;
template <class V>
using IntArgmax = Argmax<V>;
template <class V>
using IntArgmin = Argmin<V>;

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

}  // namespace opmill
