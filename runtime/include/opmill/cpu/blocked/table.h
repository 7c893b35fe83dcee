// A value that a tile computes once and reads many times: a window's input with its padding, or
// what all lines share. opmill/cpu/blocked/tiling.h says where its elements lie.
#pragma once

#include "opmill/cpu/blocked/direct.h"

namespace opmill::cpu::blocked {

// An access gives the *shift*, which is what the inner loops add to the column, and each row.
template <class V, int kRows, bool kStrided>
class Table {
  static constexpr int64_t kBytes = sizeof(ElementOf<V>);

 public:
  OPMILL_INLINE Table(const Tile& tile, int number)
      : tile_(tile), area_(tile.tiling.areas[number]), offsets_(area_.offsets) {
    grid_.start = tile.table(number) - (tile.first + (kStrided ? 0 : area_.column.low)) * kBytes;
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      grid_.steps[row] = area_.row_step[row];
      const Span& span = area_.row[row];
      const int64_t line =
          tile.first_line + (span.line_step < 0 ? tile.tiling.whole_lines() - 1 : 0);
      grid_.start -= (span.low + span.line_step * line) * area_.row_step[row];
    }
  }

  // The bounds of the loops that fill it.
  OPMILL_INLINE int64_t first_row(int row) const {
    const Span& span = area_.row[row];
    return span.low + span.line_step * (span.line_step < 0 ? tile_.end_line - 1 : tile_.first_line);
  }
  OPMILL_INLINE int64_t end_row(int row) const {
    const Span& span = area_.row[row];
    return span.high + 1 +
           span.line_step * (span.line_step < 0 ? tile_.first_line : tile_.end_line - 1);
  }
  OPMILL_INLINE int64_t first_phase() const { return area_.column.low; }
  OPMILL_INLINE int64_t end_phase() const {
    return area_.column.low + (kStrided ? area_.phases : 1);
  }
  OPMILL_INLINE int64_t end_column(int64_t phase) const {
    const int64_t beyond = area_.column.high - phase;
    return tile_.end + (kStrided ? uint32_t(beyond) / uint32_t(area_.lane_step) : beyond);
  }

  template <bool kWhole, class... Rows>
  OPMILL_INLINE V load(Vector<kWhole> i, int64_t shift, Rows... rows) const {
    return load_whole<V, kDtypeOf<V>>(address(i.first, shift, rows...));
  }
  template <bool kWhole, class... Rows>
  OPMILL_INLINE void store(Vector<kWhole> i, V value, int64_t shift, Rows... rows) const {
    store_whole<V, kDtypeOf<V>>(value, address(i.first, shift, rows...));
  }

 private:
  template <class... Rows>
  OPMILL_INLINE char* address(int64_t first, int64_t shift, Rows... rows) const {
    return grid_(rows...) + (kStrided ? offsets_[shift] : shift * kBytes) + first * kBytes;
  }

  const Tile& tile_;
  const Area& area_;
  const int64_t* offsets_;
  Grid<char*, kRows> grid_;
};

}  // namespace opmill::cpu::blocked
