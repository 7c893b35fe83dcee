// The folds of a blocked kernel, and what keeps the rounding error of its long sums small.
#pragma once

#include "opmill/cpu/blocked/direct.h"
#include "opmill/reduce.h"

namespace opmill::cpu::blocked {

// One for each of the vectors or lines in registers. gcc would start a plain array with a loop,
// and then keep it in memory.
template <class Fold, int kCount>
class Folds {
 public:
  OPMILL_INLINE Folds(Fold start = {}) : Folds(start, typename isa::CountLanes<kCount>::List()) {}
  OPMILL_INLINE Fold& operator[](int u) { return folds_[u]; }

 private:
  template <int... kEach>
  OPMILL_INLINE Folds(Fold start, isa::LaneList<kEach...>) : folds_{(void(kEach), start)...} {}

  Fold folds_[kCount];
};

template <class V>
using Wide = decltype(math::convert<double>(V()));

#pragma GCC diagnostic push
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

// Takes over from kCount sums after every few terms. A short sum never touches it.
template <class V, int kCount>
class Carried {
  using Real = typename ScalarOf<V>::type;

 public:
  OPMILL_INLINE Carried() {}

  template <class Sum>
  OPMILL_INLINE void take(Folds<Sum, kCount>& sums, int64_t terms) {
    if (__builtin_expect(terms % tuning::kChainedVectors != 0, true)) return;
#pragma GCC unroll 8
    for (int u = 0; u < kCount; ++u) {
      const Wide<V> part = math::convert<double>(sums[u].result());
      totals_[u] = terms == tuning::kChainedVectors ? part : totals_[u] + part;
      sums[u] = Sum();
    }
  }

  template <class Sum>
  OPMILL_INLINE void give_back(Folds<Sum, kCount>& sums, int64_t terms) const {
    if (terms < tuning::kChainedVectors) return;
#pragma GCC unroll 8
    for (int u = 0; u < kCount; ++u)
      sums[u] = {math::convert<Real>(totals_[u] + math::convert<double>(sums[u].result()))};
  }

 private:
  Wide<V> totals_[kCount];
};

#pragma GCC diagnostic pop

// The sums that run over all tiles, for each position of the inner axes. Each thread has its own.
class Totals {
 public:
  OPMILL_INLINE explicit Totals(const Tile& tile)
      : tiling_(tile.tiling), sums_(reinterpret_cast<double*>(tile.copy())), row_(tile.row()) {}

  template <class Sum, int kCount, class... Positions>
  OPMILL_INLINE void add(int number, Folds<Sum, kCount>& parts, Positions... positions) const {
    const auto part = [&](int u) OPMILL_INLINE_LAMBDA { return parts[u].result(); };
    const auto sum = pairwise<kCount>(part, [](auto a, auto b) { return a + b; });
    sums_[at(number, positions...)] += reduce_add(math::convert<double>(sum));
  }

  // Of all threads, once they are done.
  template <class... Positions>
  OPMILL_INLINE double load(int number, Positions... positions) const {
    double sum = 0;
    for (int64_t part = 0; part < tiling_.threads; ++part)
      sum += sums_[part * tiling_.copy_bytes / sizeof(double) + at(number, positions...)];
    return sum;
  }

 private:
  template <class... Positions>
  OPMILL_INLINE int64_t at(int number, Positions... positions) const {
    int64_t place = row_;
    [[maybe_unused]] int loop = 2;
    ((place = place * tiling_.size[loop++] + positions), ...);
    return place * tiling_.plan.totals + number;
  }

  const Tiling& tiling_;
  double* const sums_;
  const int64_t row_;
};

}  // namespace opmill::cpu::blocked
