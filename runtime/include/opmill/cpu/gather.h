// Loads and additions at an offset for each lane.
#pragma once

#include "opmill/cpu/elements.h"

namespace opmill::cpu {

// A tensor from its first element to its last. A load may take neighbours that lie within it.
struct Memory {
  const char *begin, *end;

  OPMILL_INLINE bool holds(const char* from, int64_t bytes) const {
    return from - begin >= 0 && end - from >= bytes;
  }
};

OPMILL_INLINE Mask is_below(Int index, int64_t size) {
  return (index >= int64_t(0)) & (index < size);
}
OPMILL_INLINE Mask is_below(Vec<int32_t> index, int64_t size) {
  return (index ^ int64_t(INT32_MIN)) < (size ^ INT32_MIN);
}

// An index as an offset's integers hold it, or -1.
template <class Integers>
OPMILL_INLINE Integers narrowed(Int index) {
  if constexpr (std::is_same_v<Integers, Int>) return index;
  return math::where(Vec<int32_t>(isa::U32(index.words<1>())) == int64_t(0), Integers(index),
                     Integers(int64_t(-1)));
}

// Lane n is lane `sources[n]` of a followed by b.
template <class V>
OPMILL_INLINE V permute(V a, V b, Vec<int32_t> sources) {
  return from_words<V>(isa::permute(words_of(a), words_of(b), isa::I32(sources.raw)));
}

// Elements of a short, contiguous table. Shuffles are quicker than a gather.
template <class V, Dtype kDtype>
OPMILL_INLINE V look_up(const char* at, int64_t size, Vec<int32_t> index) {
  const V zero = ElementOf<V>(0);
  const auto part = [&](int64_t first) OPMILL_INLINE_LAMBDA {
    if (first >= size) return zero;
    return load_first<V, kDtype>(at + first * item_size(kDtype), min(size - first, kLanes));
  };
  V found = permute(part(0), part(kLanes), index);
  for (int64_t first = 2 * kLanes; first < size; first += 2 * kLanes)
    found = math::where(index < first, found, permute(part(first), part(first + kLanes), index));
  return math::where(is_below(index, size), found, zero);
}

// Every other one of 2 * kLanes elements.
template <class V, Dtype kDtype>
OPMILL_INLINE V load_even(const char* at) {
  const V low = load_whole<V, kDtype>(at);
  if constexpr (kShuffles<V>) {
    const V high = load_whole<V, kDtype>(at + kLanes * item_size(kDtype));
    return from_words<V>(isa::shuffle<isa::every_other<0>>(words_of(low), words_of(high)));
  }
  return low;
}

// The element at this address, and those before it.
template <class V, Dtype kDtype>
OPMILL_INLINE V load_reversed(const char* at) {
  const V found = load_whole<V, kDtype>(at - (kLanes - 1) * item_size(kDtype));
  if constexpr (kShuffles<V>)
    return permute(found, found, Vec<int32_t>(kLanes - 1) - Vec<int32_t>::iota());
  return found;
}

template <class V, Dtype kDtype, class Offset, int... kLane>
OPMILL_INLINE V load_scattered(const char* at, const Offset* offsets, isa::LaneList<kLane...>) {
  constexpr int64_t kBytes = item_size(kDtype);
  using Item = std::conditional_t<kBytes <= 2, std::conditional_t<kBytes == 1, uint8_t, uint16_t>,
                                  std::conditional_t<kBytes == 4, uint32_t, uint64_t>>;
  typedef Item Items __attribute__((vector_size(kLanes * sizeof(Item))));
  const Items items = {isa::load<Item>(at + offsets[kLane] * kBytes)...};
  return load_whole<V, kDtype>(reinterpret_cast<const char*>(&items));
}

// The lanes that are not `inside` read as 0, whatever their offsets.
template <class V, Dtype kDtype, class Offsets>
OPMILL_INLINE V gather_at(const char* at, Offsets offsets, Mask inside,
                          [[maybe_unused]] Memory memory) {
  [[maybe_unused]] constexpr int64_t kBytes = item_size(kDtype);
  const V zero = ElementOf<V>(0);
#if OPMILL_LANES > 4
  if constexpr (kShuffles<V> && kShuffles<Offsets> && kBytes <= 4) {
    // The instruction takes 32 bits, of which a smaller element must not be the tensor's last.
    if (kBytes == 4 || all((offsets < min((memory.end - at - 3) / kBytes, INT32_MAX)) | !inside)) {
      const isa::U32 words = isa::gather<kBytes>(at, isa::I32(offsets.raw), inside.flags);
      char dense[sizeof words];
      if constexpr (kBytes == 4) isa::store(dense, words);
      if constexpr (kBytes == 2) isa::store(dense, isa::pack(words & 0xffff));
      if constexpr (kBytes == 1) isa::store_bytes(dense, words & 0xff);
      if constexpr (kDtype == Dtype::BFloat16) return from_words<V>(isa::F32(words << 16));
      return load_whole<V, kDtype>(dense);
    }
  }
#endif
  if (!any(inside)) return zero;
  ElementOf<Offsets> each[kLanes];
  math::where(inside, offsets, Offsets(int64_t(0))).store(each);
  // Reading them back from memory is quicker than taking the vector apart.
  asm("" : "+m"(each));
  return math::where(inside, load_scattered<V, kDtype>(at, each, isa::AllLanes()), zero);
}

// A gather's offsets. If they lie within two vectors, plain loads and a shuffle replace it.
template <class Offsets>
struct Reach {
  Offsets offsets;
  Mask inside;
  // Those vectors start at the offset `first`, and their lanes are counted from there.
  int64_t first;
  Vec<int32_t> sources;
  bool is_one_vector;
  // They are part of the tensor for this many places from `lowest` on, in bytes.
  uintptr_t lowest, places;
};

template <class V, Dtype kDtype, class Offsets>
OPMILL_INLINE Reach<Offsets> reach_of(Offsets offsets, Mask inside, Memory memory) {
  constexpr int64_t kBytes = item_size(kDtype);
  const Mask outside = !inside;
  int64_t first = offsets[0];
  Offsets sources = offsets - Offsets(first);
  const bool is_one_vector = all((sources == Offsets::iota()) | outside);
  bool is_near = is_one_vector;
  if (kShuffles<V> && !is_near) {
    if (any((sources < int64_t(0)) & inside))
      first = math::sub(first, int64_t(kLanes)), sources = sources + Offsets(int64_t(kLanes));
    is_near = all(is_below(sources, 2 * kLanes) | outside);
  }
  const int64_t spare = memory.end - memory.begin - (2 - is_one_vector) * kLanes * kBytes;
  const uintptr_t lowest = reinterpret_cast<uintptr_t>(memory.begin) - uintptr_t(first) * kBytes;
  const uintptr_t places = is_near ? max(spare + 1, 0) : 0;
  return {offsets, inside, first, Vec<int32_t>(sources), is_one_vector, lowest, places};
}

template <class V, Dtype kDtype, class Offsets>
OPMILL_INLINE V load_reached(const char* at, const Reach<Offsets>& reach, Memory memory) {
  constexpr int64_t kBytes = item_size(kDtype);
  if (__builtin_expect(reinterpret_cast<uintptr_t>(at) - reach.lowest >= reach.places, false))
    return gather_at<V, kDtype>(at, reach.offsets, reach.inside, memory);
  at += uintptr_t(reach.first) * kBytes;
  V found = load_whole<V, kDtype>(at);
  if constexpr (kShuffles<V>) {
    if (!reach.is_one_vector)
      found = permute(found, load_whole<V, kDtype>(at + kLanes * kBytes), reach.sources);
  }
  return math::where(reach.inside, found, V(ElementOf<V>(0)));
}

// Adds the lanes that are `inside`, in their order, to elements of the dtype that V holds.
template <class V, class Offsets>
OPMILL_INLINE void scatter_at(char* at, Offsets offsets, Mask inside, V value) {
  using Element = ElementOf<V>;
  Element* const data = reinterpret_cast<Element*>(at);
  if (all(inside & (offsets == Offsets(offsets[0]) + Offsets::iota()))) {
    return (V::load(data + offsets[0]) + value).store(data + offsets[0]);
  }
  ElementOf<Offsets> each[kLanes];
  Element values[kLanes];
  offsets.store(each), value.store(values);
  const auto add = [&](int lane) OPMILL_INLINE_LAMBDA {
    Element& total = data[each[lane]];
    if constexpr (std::is_same_v<V, Int>) {
      total = math::add(total, values[lane]);
    } else {
      total += values[lane];
    }
  };
  asm("" : "+m"(each), "+m"(values));
  if (all(inside)) {
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) add(lane);
  } else {
    for (unsigned left = inside.bits(); left; left &= left - 1) add(__builtin_ctz(left));
  }
}

}  // namespace opmill::cpu
