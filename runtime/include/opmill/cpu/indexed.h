// How a kernel reaches an operand at computed positions. Out of range it reads as 0.
#pragma once

#include "opmill/cpu/direct.h"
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
        isa::store(dense + lane * sizeof(Item), isa::load<Item>(inside >> lane & 1 ? element : &zero));
      }
    });
  }
  return load_lanes<V, kDtype>(from, dtype, 1, kLanes);
}

template <class V>
[[gnu::noinline]] void scatter_lanes(const Operand& operand, char* at, int64_t stride, int lanes,
                                     const Int* indices, V value) {
  Int found;
  const unsigned inside = locate_lanes(operand, stride, lanes, indices, found);
  int64_t offsets[kLanes];
  ElementOf<V> values[kLanes];
  found.store(offsets), value.store(values);
  for (int lane = 0; lane < kLanes; ++lane) {
    if (!(inside >> lane & 1)) continue;
    auto& total = reinterpret_cast<ElementOf<V>*>(at)[offsets[lane]];
    if constexpr (std::is_same_v<V, Int>) {
      total = math::add(total, values[lane]);
    } else {
      total += values[lane];
    }
  }
}

// The counter of a serial loop that is known to stay inside its operands.
struct Unchecked {
  int64_t value;

  OPMILL_INLINE operator int64_t() const { return value; }
};

template <class Indexed, class V, Dtype kDtype>
struct Pinned {
  const Indexed& indexed;
  Int index;
  // Where the line starts, if it is contiguous; else null.
  char* data;
  int64_t step;

  template <class Vector>
  OPMILL_INLINE V load(Vector i) const {
    if constexpr (kDtype != kAnyDtype) {
      if (__builtin_expect(data != nullptr, true)) return plain().load(i);
    }
    return indexed.load(i, index);
  }

  template <class Vector>
  OPMILL_INLINE void add(Vector i, V value) const {
    if constexpr (kDtype != kAnyDtype) {
      if (__builtin_expect(data != nullptr, true)) return plain().store(i, plain().load(i) + value);
    }
    indexed.add(i, value, index);
  }

 private:
  OPMILL_INLINE Cursor<V, kDtype, Stride::One> plain() const {
    return {data, step, false};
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
  // A dense copy of each line's own values, by index; or null.
  View packed = {};

  OPMILL_INLINE Indexed(const Operand& own, View view, int64_t lane_stride)
      : operand(&own),
        view(view),
        lane_stride(lane_stride),
        index_size(own.present ? own.index_size[0] : 0),
        index_step(own.index_stride[0] * item_size(known<kDtype>(own.dtype))) {}

  OPMILL_INLINE Indexed operator[](const Line& line) const {
    Indexed moved = *this;
    moved.view.data += line.number * view.line_step;
    moved.packed.data += line.number * packed.line_step;
    return moved;
  }

  template <class Vector>
  OPMILL_INLINE V load(Vector i, int64_t index) const {
    if (__builtin_expect(!contains(index), false)) return V(ElementOf<V>(0));
    if (packed.data) return load_packed(i, Unchecked{index});
    return load_lanes<V, kDtype, kStride>(at(i) + index * index_step, operand->dtype, lane_stride,
                                          i.lanes);
  }

  template <class Vector, class... Rest>
  OPMILL_INLINE V load(Vector i, Int index, Rest... rest) const {
    if (sizeof...(rest) == 0 && is_same(index)) return load(i, index[0]);
    const Int indices[] = {index, Int(rest)...};
    return gather_lanes<V, kDtype>(*operand, at(i), lane_stride, i.lanes, indices);
  }

  template <class Vector, class Second, class... Rest>
  OPMILL_INLINE V load(Vector i, int64_t index, Second second, Rest... rest) const {
    return load(i, Int(index), second, rest...);
  }

  // For a line whose index stays the same. If all lanes share it, the accesses are plain ones.
  OPMILL_INLINE Pinned<Indexed, V, kDtype> pinned(Int index) const {
    const bool is_plain = kStride == Stride::One && is_same(index) && contains(index[0]);
    return {*this, index, is_plain ? view.data + index[0] * index_step : nullptr, view.step};
  }

  // A serial loop asks once whether it can load without asking: from the packed copy, or one
  // value for all lanes.
  OPMILL_INLINE bool is_packed(int64_t count) const { return packed.data && count <= index_size; }
  OPMILL_INLINE bool is_shared(int64_t count) const { return !lane_stride && count <= index_size; }

  template <class Vector, class Counter>
  OPMILL_INLINE V load_packed(Vector i, Counter index) const {
    if constexpr (!std::is_same_v<Counter, Unchecked>) return load(i, int64_t(index));
    return load_whole<V, kDtypeOf<V>>(packed.data + index * packed.step);
  }
  template <class Vector, class Counter>
  OPMILL_INLINE V load_shared(Vector i, Counter index) const {
    if constexpr (!std::is_same_v<Counter, Unchecked>) return load(i, int64_t(index));
    return load_same<V, kDtype>(at(i) + index * index_step, operand->dtype);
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
    const Int indices[] = {index, rest...};
    scatter_lanes(*operand, at(i), lane_stride, i.lanes, indices, value);
  }

  // Whether the operand is too large to stay in the caches.
  OPMILL_INLINE bool is_large() const { return index_size * index_step > tuning::kCachedBytes; }

  OPMILL_INLINE void prefetch(const Line& line, Int index) const {
    if (lane_stride != 1 || !is_same(index) || !contains(index[0])) return;
    const int64_t bytes = min(line.vectors * view.step, tuning::kPrefetchedRowBytes);
    for (int64_t done = 0; done < bytes; done += 64)
      __builtin_prefetch(view.data + index[0] * index_step + done, 1);
  }

 private:
  template <class Vector>
  OPMILL_INLINE char* at(Vector i) const {
    return view.data + i.number * view.step;
  }
  OPMILL_INLINE bool contains(int64_t index) const {
    return uint64_t(index) < uint64_t(index_size);
  }
  static OPMILL_INLINE bool is_same(Int index) { return all(index == Int(index[0])); }
};

// serial() of opmill/reduce.h, four terms at a time where they need no checks.
template <class Fold, class Term>
OPMILL_INLINE auto serial(bool unchecked, int64_t count, Term term) {
  constexpr int64_t kBlock = 128;
  if (!unchecked) return opmill::serial<Fold>(count, term);
  Fold total;
  for (int64_t at = 0; at < count;) {
    const int64_t end = min(count, at + kBlock);
    Fold part;
    if (at + 4 <= end) {
      Fold second, third, fourth;
      for (; at + 4 <= end; at += 4) {
        add_at(part, term(Unchecked{at}), at);
        add_at(second, term(Unchecked{at + 1}), at + 1);
        add_at(third, term(Unchecked{at + 2}), at + 2);
        add_at(fourth, term(Unchecked{at + 3}), at + 3);
      }
      part.merge(second), third.merge(fourth), part.merge(third);
    }
    for (; at < end; ++at) add_at(part, term(Unchecked{at}), at);
    total.merge(part);
  }
  return total.result();
}
using opmill::serial;

}  // namespace opmill::cpu
