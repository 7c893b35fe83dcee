// The values that a panel's rows keep from one step to the next. Folds are opaque here.
#pragma once

#include "opmill/cpu/loops.h"

namespace opmill::cpu {

template <class T>
concept IsVector = requires(T value) { value[0]; };

// One lane of a vector, or of each field of a fold, in every lane.
template <class T>
OPMILL_INLINE T broadcast(const T& from, int64_t lane) {
  if constexpr (std::is_same_v<T, Bool>) {
    return T(from[lane]);
  } else if constexpr (IsVector<T>) {
    using Element = ElementOf<T>;
    return T(isa::load<Element>(reinterpret_cast<const char*>(&from) + lane * sizeof(Element)));
  } else {
    T result;
    result.assign(from,
                  [&](const auto& field) OPMILL_INLINE_LAMBDA { return broadcast(field, lane); });
    return result;
  }
}

// A value for each row of a panel, with a row in each lane.
template <class T>
class Slot {
 public:
  explicit Slot(Panel& panel)
      : values_(panel.take<T>(divide_up(panel.nest.panel_rows, kLanes))),
        across_rows_(panel.nest.across_rows) {}

  OPMILL_INLINE T& operator[](const Rows& rows) const { return values_[rows.number]; }
  OPMILL_INLINE T operator[](const Line& line) const { return at(line.row, line.across_rows); }
  // For one of the panel's lines.
  OPMILL_INLINE T operator[](int64_t line) const { return at(line, across_rows_); }

 protected:
  OPMILL_INLINE T at(uint64_t line, bool across_rows) const {
    return across_rows ? values_[line] : broadcast(values_[line / kLanes], line % kLanes);
  }

  T* const values_;
  const bool across_rows_;
};

// What one line of a tile folds. An unrolled loop hands over its inputs all at once, or runs two
// chains, so that no vector waits for the one before it.
template <class Fold, class V, int kUnroll>
struct Partial {
  Fold fold, second;
  V inputs[kUnroll];

  OPMILL_INLINE void add(Whole i, V input) {
    inputs[i.place] = input;
    if (i.places == 1) {
      fold.add(input);
    } else if (i.place == kUnroll - 1) {
      fold.add_all(inputs);
    }
  }
  template <class Other>
  OPMILL_INLINE void add(Whole i, V input, Other other) {
    (i.place % 2 ? second : fold).add(input, other);
    chained_ = true;
  }
  template <class... Inputs>
  OPMILL_INLINE void add(Masked i, Inputs... all) {
    __builtin_expect(i.lanes == kLanes, true) ? fold.add(all...) : fold.add_if(i.live(), all...);
    // This loop is not unrolled, so its chain is cut short instead.
    if (__builtin_expect(i.number % tuning::kChainedVectors == tuning::kChainedVectors - 1,
                         false)) {
      second.merge(fold);
      fold = Fold(), chained_ = true;
    }
  }

  OPMILL_INLINE Fold merged() {
    if (chained_) fold.merge(second);
    return fold;
  }

 private:
  bool chained_ = false;
};

// The same for a fold that finds a position. A lane meets its positions in order, so it needs no
// rule for ties until the chains are merged, and can keep them narrow.
template <class Fold, class InOrder, int kChains>
struct Locating {
  InOrder chains[kChains];

  template <class... Inputs>
  OPMILL_INLINE void add(Whole i, Inputs... inputs) {
    chains[i.place % kChains].add(inputs...);
  }
  template <class... Inputs>
  OPMILL_INLINE void add(Masked i, Inputs... inputs) {
    chains[0].add_if(i.live(), inputs...);
  }

  OPMILL_INLINE Fold merged() const {
    Fold fold = {chains[0].value, chains[0].position};
    if constexpr (kChains > 1) fold.merge({chains[1].value, chains[1].position});
    return fold;
  }
};

// The same for a fold whose update costs as much as an input does, however many it is given.
template <class Fold, class V>
class Batched {
 public:
  OPMILL_INLINE explicit Batched(const Nest& nest) : fewest_lanes_(kLanes + nest.masks_all) {}

  template <class Vector>
  OPMILL_INLINE void add(Vector i, V input) {
    if (std::is_same_v<Vector, Masked> && i.lanes < fewest_lanes_) return add_if(i.live(), input);
    inputs_[held_++] = input;
    if (held_ == tuning::kBatchedVectors) add_last<tuning::kBatchedVectors>();
  }

  OPMILL_INLINE Fold merged() {
    if (held_ >= 8) add_last<8>();
    if (held_ >= 4) add_last<4>();
    while (held_ > 0) add_if(true, inputs_[--held_]);
    return fold_;
  }

 private:
  template <int kCount>
  OPMILL_INLINE void add_last() {
    add_all(fold_, reinterpret_cast<V(&)[kCount]>(inputs_[held_ -= kCount]));
  }
  template <int kCount>
  [[gnu::noinline]] static void add_all(Fold& fold, const V (&inputs)[kCount]) {
    fold.add_all(inputs);
  }
  [[gnu::noinline]] void add_if(Mask live, V input) { fold_.add_if(live, input); }

  // Of a vector that joins a batch.
  const int fewest_lanes_;
  Fold fold_;
  V inputs_[tuning::kBatchedVectors];
  int held_ = 0;
};

// Each field of the result is combine(the field of a, the field of b).
template <class Fold, class Combine>
OPMILL_INLINE Fold zip(const Fold& a, const Fold& b, Combine combine) {
  char fields[sizeof(Fold)];
  int written = 0, read = 0;
  Fold result;
  result.assign(b, [&](const auto& field) OPMILL_INLINE_LAMBDA {
    isa::store(fields + written, field);
    written += sizeof field;
    return field;
  });
  result.assign(a, [&]<class Field>(const Field& field) OPMILL_INLINE_LAMBDA {
    read += sizeof field;
    return combine(field, isa::load<Field>(fields + read - sizeof field));
  });
  return result;
}

// A slot that a pass folds. Each thread merges the parts of a line in pairs, as a binary counter
// carries, so the error of a sum does not grow with its length. The order of all merges is
// fixed, so results repeat bit for bit.
template <class Fold>
class Totals : public Slot<Fold> {
 public:
  [[gnu::noinline]] explicit Totals(Panel& panel) : Slot<Fold>(panel) {
    const Nest& nest = panel.nest;
    parts_ = nest.splits_rows ? nest.threads : 1;
    is_one_part_ = !nest.across_rows && parts_ == 1 && nest.steps == nest.steps_per_run &&
                   nest.steps > 0 && nest.steps <= min(nest.tile_steps, tuning::kFoldedVectors);
    // No two threads share a cache line.
    lines_ = parts_ > 1 ? divide_up(nest.panel_lines, 8) * 8 : nest.panel_lines;
    const int levels = 64 - __builtin_clzll(nest.steps | 1);
    levels_ = panel.take<Fold>(levels * parts_ * lines_);
    counts_ = panel.take<uint64_t>(parts_ * lines_);
    for (int64_t n = 0; n < parts_ * lines_; ++n) counts_[n] = 0;
  }

  OPMILL_INLINE void add(const Tile& tile, const Line& line, Fold part) const {
    if (is_one_part_) return void(levels_[line.row] = part);
    const int64_t own = (parts_ > 1 ? tile.worker.part * lines_ : 0) + line.row;
    Fold* level = levels_ + own;
    for (uint64_t count = counts_[own]++; count & 1; count >>= 1, level += parts_ * lines_)
      part.merge(*level);
    *level = part;
  }

  // Ends the pass: the slot then holds the rows' totals.
  [[gnu::noinline]] void finish(const Panel& panel) const {
    const bool across_rows = this->across_rows_;
    Fold* const totals = across_rows ? this->values_ : levels_;
    const int64_t lines = across_rows ? panel.end() : panel.rows;
    for (int64_t line = 0; line < lines && !is_one_part_; ++line) {
      Fold total;
      bool empty = true;
      for (int64_t own = line; own < parts_ * lines_; own += lines_) {
        for (uint64_t& count = counts_[own]; count; count &= count - 1, empty = false) {
          const Fold& part = levels_[__builtin_ctzll(count) * parts_ * lines_ + own];
          empty ? void(total = part) : total.merge(part);
        }
      }
      totals[line] = total;
    }
    for (int64_t first = 0; first < lines && !across_rows; first += kLanes) {
      Fold& found = this->values_[first / kLanes];
      if constexpr (sizeof(Fold) == sizeof(isa::F32)) {
        if (first + kLanes <= lines) {
          found = fold_in_registers<kLanes / 2>(totals + first);
          continue;
        }
      }
      found = fold_lanes<1>(totals + first, min(lines - first, kLanes));
    }
  }

 private:
  template <int kDistance>
  static OPMILL_INLINE Fold halved(const Fold& a, const Fold& b) {
    Fold low = zip(a, b, [](auto x, auto y) { return trade<kDistance, 0>(x, y); });
    low.merge(zip(a, b, [](auto x, auto y) { return trade<kDistance, 1>(x, y); }));
    return low;
  }

  // Halves the rows and each one's lanes, until lane n holds all of row n.
  template <int kDistance>
  static OPMILL_INLINE Fold fold_lanes(Fold* rows, int64_t count) {
    if constexpr (kDistance == kLanes) {
      return rows[0];
    } else {
      for (int64_t row = 0; row < count; row += 2 * kDistance) {
        const int64_t other = row + kDistance < count ? row + kDistance : row;
        rows[row] = halved<kDistance>(rows[row], rows[other]);
      }
      return fold_lanes<2 * kDistance>(rows, count);
    }
  }

  // The same merges, for 2 * kDistance rows.
  template <int kDistance>
  static OPMILL_INLINE Fold fold_in_registers(const Fold* rows) {
    if constexpr (kDistance == 0) {
      return rows[0];
    } else {
      return halved<kDistance>(fold_in_registers<kDistance / 2>(rows),
                               fold_in_registers<kDistance / 2>(rows + kDistance));
    }
  }

  int64_t parts_, lines_;
  // Whether the lanes lie along rows that each fit one tile, so there is nothing to merge.
  bool is_one_part_;
  // By level, thread and line. Level n holds the total of 2^n parts, if bit n of the count is set.
  Fold* levels_;
  uint64_t* counts_;
};

// An expensive value of each element, which one pass leaves for a later one if the panel's fit
// the cache. The unrolled loops run only if they do.
template <class V>
struct Remembered {
  V* values;
  int64_t steps;

  OPMILL_INLINE Remembered(V* values, int64_t steps) : values(values), steps(steps) {}
  explicit Remembered(Panel& panel) : steps(panel.nest.steps) {
    values = panel.nest.remembers ? panel.take<V>(panel.nest.panel_lines * steps) : nullptr;
  }

  OPMILL_INLINE Remembered operator[](const Line& line) const {
    return {values ? values + line.row * steps + line.step : nullptr, 0};
  }

  OPMILL_INLINE void remember(Whole i, V value) const { values[i.number] = value; }
  OPMILL_INLINE void remember(Masked i, V value) const {
    if (values) values[i.number] = value;
  }
  template <class Compute>
  OPMILL_INLINE V recall(Whole i, Compute) const {
    return values[i.number];
  }
  template <class Compute>
  OPMILL_INLINE V recall(Masked i, Compute compute) const {
    return values ? values[i.number] : compute();
  }
};

}  // namespace opmill::cpu
