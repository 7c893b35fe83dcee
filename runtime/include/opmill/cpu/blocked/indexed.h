// How a blocked kernel reaches an operand at computed positions. Out of range it reads as 0, and
// an addition is skipped.
#pragma once

#include "opmill/cpu/blocked/direct.h"
#include "opmill/cpu/gather.h"

namespace opmill::cpu::blocked {

// Where the indices that all lanes share lead. Null if one is out of range.
using Place = char*;

template <class V, Format kFormat, int kIndices, int... kLoops>
class Indexed {
 protected:
  static constexpr Dtype kDtype = kFormat.dtype;
  static constexpr int64_t kBytes = item_size(kDtype);
  static constexpr int kPositions = sizeof...(kLoops);
  using Offsets = std::conditional_t<kFormat.fits_32_bits, Vec<int32_t>, Int>;

 public:
  OPMILL_INLINE Indexed(const Tile& tile, int number) {
    const Operand& operand = tile.launch.operands[number];
    grid_ = grid_of<kDtype, kLoops...>(tile, operand);
    memory_ = {operand.data, operand.data + tile.extent(number) * kBytes};
    lane_stride_ =
        kFormat.stride == Stride::Any ? operand.stride[0] : kFormat.stride == Stride::One;
#pragma GCC unroll 4
    for (int axis = 0; axis < kIndices; ++axis) {
      size_[axis] = kFormat.absent ? 0 : operand.index_size[axis];
      stride_[axis] = operand.index_stride[axis];
    }
  }

  // Takes the positions along its loops, and then an index for each of kAxes.
  template <int... kAxes, class... Values>
  OPMILL_INLINE Place place(Values... values) const {
    [[maybe_unused]] const int64_t all[] = {values..., 0};
    Place found = grid_.start;
#pragma GCC unroll 8
    for (int n = 0; n < kPositions; ++n) found += all[n] * grid_.steps[n];
    [[maybe_unused]] int n = kPositions, m = kPositions;
    if (kFormat.absent || !(... && contains(kAxes, all[n++]))) return nullptr;
    ((found += all[m++] * stride_[kAxes] * kBytes), ...);
    return found;
  }

  OPMILL_INLINE ElementOf<V> load(Place at) const {
    return at ? load_scalar<V, kDtype>(at) : ElementOf<V>(0);
  }

  template <bool kWhole>
  OPMILL_INLINE V load(Place at, Vector<kWhole> i) const {
    if (__builtin_expect(!at, false)) return zero();
    at += i.first * lane_stride_ * kBytes;
    if constexpr (kWhole && kFormat.stride == Stride::One) return load_whole<V, kDtype>(at);
    return load_lanes<V, kDtype, kFormat.stride>(at, kDtype, lane_stride_, i.lanes);
  }

  // Asks for the start of the row at a later index, which may be out of range.
  template <bool kWhole, class... Positions>
  OPMILL_INLINE void prefetch(Vector<kWhole> i, int64_t index, Positions... positions) const {
    const bool is_large = memory_.end - memory_.begin > tuning::kCachedBytes;
    if (kFormat.stride != Stride::One || !is_large ||
        i.first * kBytes >= tuning::kPrefetchedRowBytes)
      return;
    const uintptr_t offset = (uintptr_t(index) * stride_[0] + i.first) * kBytes;
    __builtin_prefetch(reinterpret_cast<char*>(uintptr_t(grid_(positions...)) + offset));
  }

  // At the index offset + step * position along kAxis, in the interior of a line.
  template <int kAxis>
  OPMILL_INLINE V inside(Place at, Vector<true> i, int64_t offset, int64_t step) const {
    if (!at) return zero();
    const int64_t apart = step * stride_[kAxis];
    at += (offset * stride_[kAxis] + i.first * apart) * kBytes;
    if (__builtin_expect(apart == 1, true)) return load_whole<V, kDtype>(at);
    if (apart == 2 && kShuffles<V>) return load_even<V, kDtype>(at);
    if (apart == -1 && kShuffles<V>) return load_reversed<V, kDtype>(at);
    return gather_at<V, kDtype>(at, Offsets::iota() * Offsets(apart), true, memory_);
  }

  OPMILL_INLINE int64_t size(int axis) const { return size_[axis]; }

  // With an index for each lane along each of kAxes.
  template <int... kAxes, bool kWhole, class... Indices>
  OPMILL_INLINE V gather(Place at, Vector<kWhole> i, Indices... indices) const {
    if (!at) return zero();
    const Mask inside = (i.live() & ... & is_below(indices, size_[kAxes]));
    return gather_at<V, kDtype>(at + i.first * lane_stride_ * kBytes, offsets<kAxes...>(indices...),
                                inside, memory_);
  }

  // The same in two steps, for indices whose lanes mostly lie close together. All places share
  // the first.
  template <int... kAxes, bool kWhole, class... Indices>
  OPMILL_INLINE Reach<Offsets> reach(Vector<kWhole> i, Indices... indices) const {
    const Mask inside = (i.live() & ... & is_below(indices, size_[kAxes]));
    return reach_of<V, kDtype>(offsets<kAxes...>(indices...), inside, memory_);
  }
  OPMILL_INLINE V load(Place at, const Reach<Offsets>& reach) const {
    return at ? load_reached<V, kDtype>(at, reach, memory_) : zero();
  }

 protected:
  static OPMILL_INLINE V zero() { return V(ElementOf<V>(0)); }

  OPMILL_INLINE bool contains(int axis, int64_t index) const {
    return uint64_t(index) < uint64_t(size_[axis]);
  }

  template <int... kAxes, class... Indices>
  OPMILL_INLINE Offsets offsets(Indices... indices) const {
    // The multiplication is slow, and most gathers are along a contiguous axis.
    const auto times = [](Offsets index, int64_t stride) OPMILL_INLINE_LAMBDA {
      return stride == 1 ? index : index * Offsets(stride);
    };
    return ((Offsets::iota() * Offsets(lane_stride_)) + ... +
            times(Offsets(indices), stride_[kAxes]));
  }

  Grid<char*, kPositions> grid_;
  Memory memory_;
  int64_t lane_stride_;
  int64_t size_[kIndices], stride_[kIndices];
};

// An operand of one indexed axis and no other. It stays in registers if it is short.
template <class V, Format kFormat>
class Lookup : public Indexed<V, kFormat, 1> {
  using Base = Indexed<V, kFormat, 1>;

 public:
  OPMILL_INLINE Lookup(const Tile& tile, int number) : Base(tile, number) {
    const int64_t size = this->size_[0], stride = this->stride_[0];
    if (!is_short()) return;
    const auto part = [&](int64_t first) {
      if (first >= size) return Base::zero();
      return load_strided<V, Base::kDtype>(this->grid_.start + first * stride * Base::kBytes,
                                           Base::kDtype, stride, min(size - first, kLanes));
    };
    low_ = part(0), high_ = part(kLanes);
  }

  template <int, bool kWhole, class Index>
  OPMILL_INLINE V gather(Place at, Vector<kWhole> i, Index index) const {
    if constexpr (kShuffles<V>) {
      if (is_short()) {
        const V found = permute(low_, high_, Vec<int32_t>(index));
        return math::where(is_below(index, this->size_[0]), found, Base::zero());
      }
    }
    return Base::template gather<0>(at, i, index);
  }

 private:
  OPMILL_INLINE bool is_short() const { return kShuffles<V> && this->size_[0] <= 2 * kLanes; }

  V low_ = Base::zero(), high_ = Base::zero();
};

// The operand of a scatter. It has the dtype that V holds.
template <class V, Format kFormat, int kIndices, int... kLoops>
class Target : Indexed<V, kFormat, kIndices, kLoops...> {
  using Base = Indexed<V, kFormat, kIndices, kLoops...>;
  using Base::kBytes;
  using Base::kDtype;

 public:
  OPMILL_INLINE Target(const Tile& tile, int number) : Base(tile, number) {
    const Tiling& tiling = tile.tiling;
    if (tiling.copies) this->grid_.start += tile.copy() - this->memory_.begin;
    if (!tiling.shares_indices) return;
    const int64_t size = this->size_[0];
    low_ = share_of(size, tiling.threads, tile.part);
    this->size_[0] = share_of(size, tiling.threads, tile.part + 1) - low_;
    this->grid_.start += low_ * this->stride_[0] * kBytes;
  }

  template <int... kAxes, class... Values>
  OPMILL_INLINE Place place(Values... values) const {
    constexpr bool kPicksFirst = (... || (kAxes == 0));
    return [&]<int... kPlace>(isa::LaneList<kPlace...>) OPMILL_INLINE_LAMBDA {
      return Base::template place<kAxes...>(
          math::sub(values, kPicksFirst && kPlace == Base::kPositions ? low_ : 0)...);
    }(typename isa::CountLanes<sizeof...(Values)>::List());
  }

  // With an index for each lane along each of kAxes.
  template <int... kAxes, bool kWhole, class... Indices>
  OPMILL_INLINE void add(Place at, Vector<kWhole> i, V value, Indices... indices) const {
    if (!at) return;
    at += i.first * this->lane_stride_ * kBytes;
    if constexpr (sizeof...(kAxes) == 0 && kFormat.stride == Stride::One) {
      store_first<V, kDtype>(load_first<V, kDtype>(at, i.lanes) + value, at, i.lanes);
    } else {
      const Mask inside = (i.live() & ... & is_below(own<kAxes>(indices), this->size_[kAxes]));
      scatter_at(at, this->template offsets<kAxes...>(own<kAxes>(indices)...), inside, value);
    }
  }

 private:
  template <int kAxis, class Index>
  OPMILL_INLINE Index own(Index index) const {
    return kAxis == 0 ? index - Index(low_) : index;
  }

  // Where this thread's range of the first index starts.
  int64_t low_ = 0;
};

// After a scatter: adds the threads' copies, if they had any, to its target.
template <class V>
[[gnu::noinline]] void gather_copies(const Tiling& tiling) {
  constexpr Dtype kDtype = kDtypeOf<V>;
  const Operand& target = tiling.launch.operands[tiling.plan.target];
  const int64_t count = tiling.copies ? tiling.extent(target) : 0;
  for (int64_t first = 0; first < count; first += kLanes) {
    const int64_t at = first * item_size(kDtype), lanes = min(count - first, kLanes);
    V total = load_first<V, kDtype>(target.data + at, lanes);
    for (int64_t part = 0; part < tiling.threads; ++part)
      total += load_first<V, kDtype>(tiling.copies + part * tiling.copy_bytes + at, lanes);
    store_first<V, kDtype>(total, target.data + at, lanes);
  }
}

}  // namespace opmill::cpu::blocked
