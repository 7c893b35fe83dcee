// An operand of a stage, and the ways in which its loops reach it.
#pragma once

#include "opmill/cpu/direct.h"
#include "opmill/cpu/indexed.h"

namespace opmill::cpu {

template <class V, Format kFormat>
struct Tensor {
  static constexpr Dtype kDtype = kFormat.dtype;
  const Operand& operand;

  OPMILL_INLINE bool present() const {
    return kDtype == kAnyDtype ? operand.present : !kFormat.absent;
  }

  // In a tile of a pass.

  OPMILL_INLINE Direct<V, kFormat, true> input(const Tile& tile) const { return {operand, tile}; }
  OPMILL_INLINE Direct<V, kFormat, false> output(const Tile& tile) const { return {operand, tile}; }

  OPMILL_INLINE auto ahead(const Tile& tile, bool used) const {
    return Prefetcher<kFormat>::of(operand, tile, used);
  }

  OPMILL_INLINE Positions<V> positions(const Tile& tile) const {
    const int64_t stride = lane_stride(tile);
    const View steps =
        view_of(nullptr, kLanes * stride, operand.stride[tile.cross_dim], lanes_inside(tile));
    return {V(tile.offset(operand)) + V::iota() * V(stride), steps.step, steps.line_step};
  }

  OPMILL_INLINE Indexed<V, kDtype, kFormat.stride> indexed(const Tile& tile) const {
    const View view = view_of(at(tile.offset(operand)), kLanes * lane_stride(tile) * bytes(),
                              operand.stride[tile.cross_dim] * bytes(), lanes_inside(tile));
    return {operand, view, lane_stride(tile)};
  }

  // In a vector of rows, between the passes.

  OPMILL_INLINE V load(const Rows& rows) const {
    if (!present()) return V(ElementOf<V>(0));
    return load_lanes<V, kDtype>(at(offset(rows)), operand.dtype, stride(rows), rows.lanes);
  }

  OPMILL_INLINE void store(const Rows& rows, V value) const {
    store_lanes<V, kDtype>(value, at(offset(rows)), operand.dtype, stride(rows), rows.lanes);
  }

  OPMILL_INLINE V positions(const Rows& rows) const {
    return V(offset(rows)) + V::iota() * V(stride(rows));
  }

  OPMILL_INLINE Indexed<V, kDtype, Stride::Any> indexed(const Rows& rows) const {
    return {operand, {at(offset(rows)), 0, 0}, stride(rows)};
  }

 private:
  OPMILL_INLINE int64_t bytes() const { return item_size(known<kDtype>(operand.dtype)); }
  OPMILL_INLINE char* at(int64_t offset) const { return operand.data + offset * bytes(); }

  OPMILL_INLINE int64_t lane_stride(const Tile& tile) const {
    if (kFormat.stride == Stride::Any) return operand.stride[tile.nest.lane_dim];
    return kFormat.stride == Stride::One;
  }
  OPMILL_INLINE bool lanes_inside(const Tile& tile) const {
    return kDtype == kAnyDtype ? tile.lanes_inside : kFormat.consecutive;
  }

  OPMILL_INLINE int64_t stride(const Rows& rows) const { return operand.stride[rows.nest.row_dim]; }
  OPMILL_INLINE int64_t offset(const Rows& rows) const {
    const int64_t first = offset_of(operand, rows.index, rows.nest.launch.dims);
    return first + rows.number * kLanes * stride(rows);
  }
};

}  // namespace opmill::cpu
