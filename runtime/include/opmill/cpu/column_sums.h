// Sums across rows, taken while the lanes lie along them. Each thread adds a few rows in the
// kernel's own precision, then moves them to a sum in double.
#pragma once

#include "opmill/cpu/elements.h"
#include "opmill/cpu/loops.h"

namespace opmill::cpu {

template <class V>
class ColumnSums {
  using Wide = Vec<double>;

 public:
  struct Cursor {
    V* sums;

    template <class Vector>
    OPMILL_INLINE void add(Vector i, V value) const {
      sums[i.number] += value;
    }
  };

  ColumnSums(const Nest& nest, const Operand& operand)
      : nest_(nest),
        result_(operand.data),
        // A cache line apart.
        apart_(nest.steps + 4),
        recent_(arena_.take<V>(nest.threads * apart_)),
        totals_(arena_.take<Wide>(nest.threads * apart_)) {}

  [[gnu::noinline]] void start(const Panel& panel) const {
    __builtin_memset(static_cast<void*>(recent_ + panel.part * apart_), 0, apart_ * sizeof(V));
    __builtin_memset(static_cast<void*>(totals_ + panel.part * apart_), 0, apart_ * sizeof(Wide));
  }

  OPMILL_INLINE Cursor at(const Tile& tile, const Line& line) const {
    return {recent_ + tile.worker.part * apart_ + line.step};
  }

  // After each panel.
  OPMILL_INLINE void carry(const Panel& panel) const {
    if (panel.rows_before % tuning::kColumnSumRows + panel.rows < tuning::kColumnSumRows) return;
    V* const recent = recent_ + panel.part * apart_;
    Wide* const totals = totals_ + panel.part * apart_;
    for (int64_t i = 0, steps = nest_.steps; i < steps; ++i) {
      totals[i] += math::convert<double>(recent[i]);
      recent[i] = ElementOf<V>(0);
    }
  }

  [[gnu::noinline]] void finish() const {
    for (int64_t i = 0; i < nest_.steps; ++i) {
      Wide total = 0.0;
      for (int64_t own = i; own < nest_.threads * apart_; own += apart_)
        total += totals_[own] + math::convert<double>(recent_[own]);
      store_first<V, kDtypeOf<V>>(math::convert<ElementOf<V>>(total), result_ + i * sizeof(V),
                                  min(kLanes, nest_.length - i * kLanes));
    }
  }

 private:
  Arena arena_;
  const Nest& nest_;
  char* const result_;
  const int64_t apart_;
  V* const recent_;
  Wide* const totals_;
};

}  // namespace opmill::cpu
