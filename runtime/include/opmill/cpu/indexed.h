// How a kernel reaches an operand at computed positions. Out of range it reads as 0.
#pragma once

#include "opmill/cpu/direct.h"
#include "opmill/cpu/gather.h"
#include "opmill/reduce.h"

namespace opmill::cpu {

// The offset of each lane in elements, and which of the live lanes are in range.
OPMILL_INLINE unsigned locate_lanes(const Operand& operand, int64_t stride, int lanes,
                                    const Int* indices, Int& offsets) {
  offsets = Int::iota() * Int(stride);
  Mask inside = Mask::first(operand.present ? lanes : 0);
  for (int n = 0; n < operand.indexed; ++n) {
    inside &= (indices[n] >= Int(int64_t(0))) & (indices[n] < Int(operand.index_size[n]));
    offsets += indices[n] * Int(operand.index_stride[n]);
  }
  return inside.bits();
}

template <class V, Dtype kDtype>
[[gnu::noinline]] V gather_lanes(const Operand& operand, const char* at, int64_t stride, int lanes,
                                 const Int* indices) {
  const Dtype dtype = known<kDtype>(operand.dtype);
  Int found;
  const unsigned inside = locate_lanes(operand, stride, lanes, indices, found);
  int64_t offsets[kLanes];
  found.store(offsets);
  alignas(64) char dense[kLanes * 8];
  const char* from = dense;
  if (inside == Mask(true).bits() && all(found == Int(offsets[0]) + Int::iota())) {
    from = at + offsets[0] * item_size(dtype);
  } else {
    // All-zero bits are 0 in every dtype.
    with_size(item_size(dtype), [&]<class Item>(Item zero) OPMILL_INLINE_LAMBDA {
      for (int lane = 0; lane < kLanes; ++lane) {
        const void* element = at + offsets[lane] * int64_t(sizeof(Item));
        isa::store(dense + lane * sizeof(Item),
                   isa::load<Item>(inside >> lane & 1 ? element : &zero));
      }
    });
  }
  return load_lanes<V, kDtype>(from, dtype, 1, kLanes);
}

template <class V>
[[gnu::noinline]] void scatter_lanes(const Operand& operand, char* at, int64_t stride, int lanes,
                                     const Int* indices, V value) {
  Int offsets;
  const unsigned inside = locate_lanes(operand, stride, lanes, indices, offsets);
  scatter_at(at, offsets, Mask::from_bits(inside), value);
}

// An indexed operand along a line whose indices stay the same.
template <class V, Dtype kDtype, int kIndices>
struct Pinned {
  const Operand* operand;
  View view;
  int64_t lane_stride;
  // Whether the line starts at `data`, whether it is contiguous too, and whether an index is out
  // of range in all lanes.
  bool is_line, is_plain, is_outside;
  char* data;
  Int indices[kIndices];

  template <class Vector>
  OPMILL_INLINE V load(Vector i) const {
    if (__builtin_expect(is_plain, true)) {
      if constexpr (kDtype != kAnyDtype) {
        return Cursor<V, kDtype, Stride::One>{data, view.step, false}.load(i);
      } else {
        return load_strided<V, kDtype>(data + i.number * view.step, operand->dtype, 1, i.lanes);
      }
    }
    if (is_outside) return V(ElementOf<V>(0));
    if (is_line)
      return load_strided<V, kDtype>(data + i.number * view.step, operand->dtype, lane_stride,
                                     i.lanes);
    const Pinned own = *this;
    return gather_lanes<V, kDtype>(*operand, view.data + i.number * view.step, lane_stride, i.lanes,
                                   own.indices);
  }

  template <class Vector>
  OPMILL_INLINE void add(Vector i, V value) const {
    if (__builtin_expect(is_plain, true)) {
      char* const to = data + i.number * view.step;
      const V before = load_first<V, kDtypeOf<V>>(to, i.lanes);
      return store_first<V, kDtypeOf<V>>(before + value, to, i.lanes);
    }
    if (is_outside) return;
    const Pinned own = *this;
    scatter_lanes(*operand, view.data + i.number * view.step, lane_stride, i.lanes, own.indices,
                  value);
  }
};

// An indexed operand in a tile, along a line, or in a vector of rows.
template <class V, Dtype kDtype, Stride kStride>
struct Indexed {
  const Operand* operand;
  View view;
  int64_t lane_stride;
  // Of the first index. The step counts bytes.
  int64_t index_size;
  int64_t index_step;

  OPMILL_INLINE Indexed(const Operand& own, View view, int64_t lane_stride)
      : operand(&own),
        view(view),
        lane_stride(lane_stride),
        index_size(own.present ? own.index_size[0] : 0),
        index_step(own.index_stride[0] * item_size(known<kDtype>(own.dtype))) {}

  OPMILL_INLINE Indexed operator[](const Line& line) const {
    Indexed moved = *this;
    moved.view.data += line.number * view.line_step;
    return moved;
  }

  template <class Vector>
  OPMILL_INLINE V load(Vector i, int64_t index) const {
    if (__builtin_expect(!contains(index), false)) return V(ElementOf<V>(0));
    return load_lanes<V, kDtype, kStride>(at(i) + index * index_step, operand->dtype, lane_stride,
                                          i.lanes);
  }

  template <class Vector, class... Rest>
  OPMILL_INLINE V load(Vector i, Int index, Rest... rest) const {
    if (sizeof...(rest) == 0 && is_same(index)) return load(i, index[0]);
    const Int indices[] = {index, Int(rest)...};
    return gather_lanes<V, kDtype>(*operand, at(i), lane_stride, i.lanes, indices);
  }

  // Only an instance whose offsets fit 32 bits has such indices.
  template <class Vector>
  OPMILL_INLINE V load(Vector i, Vec<int32_t> index) const {
    constexpr int64_t kBytes = item_size(kDtype);
    if (kStride != Stride::Zero || index_step != kBytes) return load(i, Int(index));
    if constexpr (kShuffles<V>) {
      if (index_size <= tuning::kShuffledVectors * kLanes)
        return look_up<V, kDtype>(at(i), index_size, index);
    }
    return gather_at<V, kDtype>(at(i), index, i.live() & is_below(index, index_size),
                                {at(i), at(i) + index_size * kBytes});
  }

  template <class Vector, class Second, class... Rest>
  OPMILL_INLINE V load(Vector i, int64_t index, Second second, Rest... rest) const {
    return load(i, Int(index), second, rest...);
  }

  // For a line whose indices stay the same. If all lanes share them, the accesses are plain ones.
  template <class... Indices>
  OPMILL_INLINE auto pinned(Indices... indices) const {
    return pin((... && is_same(indices)), indices...);
  }
  // The same for indices that belong to the line's rows.
  template <class... Indices>
  OPMILL_INLINE auto pinned(const Line& line, Indices... indices) const {
    return pin(!line.across_rows || (... && is_same(indices)), indices...);
  }

  // The operand of a scatter has the dtype that V holds.
  template <class Vector, class... Rest>
  OPMILL_INLINE void add(Vector i, V value, Int index, Rest... rest) const {
    const bool contiguous = kStride == Stride::One || lane_stride == 1;
    if (sizeof...(rest) == 0 && contiguous && is_same(index)) {
      if (!contains(index[0])) return;
      char* const to = at(i) + index[0] * index_step;
      const V before = load_first<V, kDtypeOf<V>>(to, i.lanes);
      return store_first<V, kDtypeOf<V>>(before + value, to, i.lanes);
    }
    const Int indices[] = {index, Int(rest)...};
    scatter_lanes(*operand, at(i), lane_stride, i.lanes, indices, value);
  }

  // Whether the operand is too large to stay in the caches.
  OPMILL_INLINE bool is_large() const { return index_size * index_step > tuning::kCachedBytes; }

  OPMILL_INLINE void prefetch(const Line& line, Int index) const {
    if (lane_stride != 1 || (line.across_rows && !is_same(index)) || !contains(index[0])) return;
    const int64_t bytes = min(line.vectors * view.step, tuning::kPrefetchedRowBytes);
    for (int64_t done = 0; done < bytes; done += 64)
      __builtin_prefetch(view.data + index[0] * index_step + done, 1);
  }

 private:
  template <class... Indices>
  OPMILL_INLINE auto pin(bool is_shared, Indices... indices) const {
    const int64_t each[] = {indices[0]...};
    bool is_inside = contains(each[0]);
    uintptr_t offset = uintptr_t(each[0]) * index_step;
    for (int axis = 1; axis < int(sizeof...(Indices)); ++axis) {
      is_inside &= uint64_t(each[axis]) < uint64_t(operand->index_size[axis]);
      offset += uintptr_t(each[axis]) * operand->index_stride[axis] *
                item_size(known<kDtype>(operand->dtype));
    }
    const bool is_line = is_shared && is_inside;
    const bool is_plain = is_line && (kStride == Stride::One || lane_stride == 1);
    char* const data = reinterpret_cast<char*>(uintptr_t(view.data) + offset);
    return Pinned<V, kDtype, sizeof...(Indices)>{
        operand,          view, lane_stride, is_line, is_plain, is_shared && !is_inside, data,
        {Int(indices)...}};
  }

  template <class Vector>
  OPMILL_INLINE char* at(Vector i) const {
    return view.data + i.number * view.step;
  }
  OPMILL_INLINE bool contains(int64_t index) const {
    return uint64_t(index) < uint64_t(index_size);
  }
  static OPMILL_INLINE bool is_same(Int index) { return all(index == Int(index[0])); }
};

}  // namespace opmill::cpu
