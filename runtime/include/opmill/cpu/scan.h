// The folds that a scan carries along its rows.
#pragma once

#include "opmill/cpu/slots.h"

namespace opmill::cpu {

template <class Fold>
OPMILL_INLINE Fold followed(Fold first, const Fold& second) {
  first.merge(second);
  return first;
}

// Leaves the fold of all lanes in each lane of `total`, and that of the earlier ones in `before`.
template <bool kReverse, int kDistance = 1, class Fold>
OPMILL_INLINE void scan_lanes(Fold& before, Fold& total) {
  if constexpr (kDistance < kLanes) {
    const auto first = [](auto a, auto b) { return trade<kDistance, kReverse>(a, b); };
    const auto second = [](auto a, auto b) { return trade<kDistance, !kReverse>(a, b); };
    before = followed(kReverse ? zip(total, Fold(), first) : zip(Fold(), total, first), before);
    total = followed(zip(total, total, first), zip(total, total, second));
    scan_lanes<kReverse, 2 * kDistance>(before, total);
  }
}

// One line's scan through one tile. The tile has a fold of its own, which keeps the rounding error
// of a long row small.
template <class Fold, bool kReverse>
struct Running {
  Fold& carry;
  const bool across_rows;
  const Fold earlier_tiles = carry;
  Fold within{};
  // The fold of all that precedes the elements last added.
  Fold before{};

  template <class... Inputs>
  OPMILL_INLINE void add(Masked i, Inputs... inputs) {
    Fold own, earlier_lanes;
    i.lanes == kLanes ? own.add(inputs...) : own.add_if(i.live(), inputs...);
    if (!across_rows) scan_lanes<kReverse>(earlier_lanes, own);
    before = followed(earlier_tiles, followed(within, earlier_lanes));
    within.merge(own);
  }

  OPMILL_INLINE void pause() const { carry = followed(earlier_tiles, within); }
};

// For each line of a panel, and each thread that has a part of it: where its scan starts, and
// where it stands.
template <class Fold, bool kReverse = false>
class Carries {
 public:
  [[gnu::noinline]] explicit Carries(Panel& panel)
      : parts_(panel.nest.splits_rows ? panel.nest.threads : 1),
        // No two threads share a cache line.
        lines_(panel.nest.panel_lines + 2),
        starts_(panel.take<Fold>(parts_ * lines_)),
        carries_(panel.take<Fold>(parts_ * lines_)) {
    clear();
  }

  void clear() const {
    for (int64_t n = 0; n < parts_ * lines_; ++n) starts_[n] = Fold();
  }
  void rewind() const {
    for (int64_t n = 0; n < parts_ * lines_; ++n) carries_[n] = starts_[n];
  }

  // After a pass from cleared starts: each part then starts where those before it end.
  [[gnu::noinline]] void hand_on() const {
    for (int64_t n = 1; n < parts_; ++n) {
      const int64_t own = (kReverse ? parts_ - 1 - n : n) * lines_;
      const int64_t last = kReverse ? own + lines_ : own - lines_;
      for (int64_t line = 0; line < lines_; ++line)
        starts_[own + line] = followed(starts_[last + line], carries_[last + line]);
    }
  }

  OPMILL_INLINE Running<Fold, kReverse> resume(const Tile& tile, const Line& line) const {
    return {carries_[(parts_ > 1 ? tile.worker.part * lines_ : 0) + line.row],
            tile.nest.across_rows};
  }

 private:
  const int64_t parts_, lines_;
  Fold* const starts_;
  Fold* const carries_;
};

template <class Fold>
using ReverseCarries = Carries<Fold, true>;

}  // namespace opmill::cpu
