// Finds the positions of each row's first elements, in order.
//
// Elements become integer *keys*, with NaN the largest and the two zeros alike. Equal keys keep the
// order of their positions. If few are wanted, a bound on their keys first drops most of the rest.
#pragma once

#include <initializer_list>

#include "opmill/cpu/kernels.h"

namespace opmill::cpu {

OPMILL_INLINE Vec<int32_t> key_of(Vec<float> x) {
  const isa::I32 bits = isa::I32((x + 0.0f).raw);
  const Vec<int32_t> key(isa::U32(bits) ^ isa::U32(bits >> 31) >> 1);
  return math::where(x == x, key, Vec<int32_t>(INT32_MAX));
}
OPMILL_INLINE Int key_of(Vec<double> x) {
  const auto half = [](isa::F64 own) { return isa::U64(own) ^ isa::U64(isa::I64(own) >> 63) >> 1; };
  const Vec<double> plain = x + 0.0;
  return math::where(x == x, Int(half(plain.low), half(plain.high)), Int(INT64_MAX));
}
OPMILL_INLINE Int key_of(Int x) { return x; }

// Key is int32_t or int64_t, and holds a position too.
template <class Key>
class Sorter {
  using Keys = Vec<Key>;
  static constexpr Key kLargest = Key(~std::make_unsigned_t<Key>(0) >> 1);

  // Each array has room for a last whole vector.
  struct Items {
    Key *keys, *positions;
  };

 public:
  Sorter(Arena& arena, int64_t length, int64_t wanted)
      : length_(length), wanted_(wanted), groups_(divide_up(2 * wanted, kLanes) * kLanes) {
    for (Items* each : {&row_, &chosen_, &spare_})
      *each = {arena.take<Key>(length + kLanes), arena.take<Key>(length + kLanes)};
    for (int64_t n = 0; n < length; ++n) row_.positions[n] = n;
  }

  // load(first, lanes) gives the keys of a row. Returns its positions.
  template <class Load>
  OPMILL_INLINE const Key* run(Load load) {
    int64_t first = 0;
    for (; first + kLanes <= length_; first += kLanes)
      Keys(load(first, kLanes)).store(row_.keys + first);
    if (const int lanes = length_ - first)
      math::where(first_lanes(lanes), Keys(load(first, lanes)), Keys(kLargest))
          .store(row_.keys + first);
    if (length_ < 2 * groups_) return sorted(row_, length_).positions;
    return sorted(chosen_, choose(bound())).positions;
  }

 private:
  // The elements are dealt to groups in turn. The groups' least keys are different elements, so
  // enough of those bound the keys that are wanted.
  Key bound() {
    for (int64_t group = 0; group < groups_; group += kLanes) {
      Keys least = Keys::load(row_.keys + group);
      least.store(chosen_.keys + group);
    }
    for (int64_t first = groups_, group = 0; first < length_; first += kLanes) {
      const Keys own = Keys::load(row_.keys + first), least = Keys::load(chosen_.keys + group);
      math::where(own < least, own, least).store(chosen_.keys + group);
      group = group + kLanes == groups_ ? 0 : group + kLanes;
    }
    return sorted({chosen_.keys, row_.positions}, groups_).keys[wanted_ - 1];
  }

  // Returns how many there are.
  int64_t choose(Key bound) {
    int64_t count = 0;
    for (int64_t first = 0; first < length_; first += kLanes) {
      const Mask passes =
          (Keys::load(row_.keys + first) <= Keys(bound)) & Mask::first(length_ - first);
      for (unsigned left = passes.bits(); left; left &= left - 1) {
        const int64_t at = first + __builtin_ctz(left);
        chosen_.keys[count] = row_.keys[at], chosen_.positions[count++] = at;
      }
    }
    return count;
  }

  // It may overwrite `chosen_`.
  Items sorted(Items from, int64_t count) {
    return count <= tuning::kLongestCounted ? by_counting(from, count) : by_digits(from, count);
  }

  // Each item goes after as many as precede it.
  Items by_counting(Items from, int64_t count) {
    for (int64_t first = 0; first < count; first += kLanes) {
      const Keys own = Keys::load(from.keys + first), places = Keys(first) + Keys::iota();
      Keys ranks = Keys(int64_t(0));
      for (int64_t other = 0; other < count; ++other) {
        const Keys key = Keys(from.keys[other]);
        const Mask precedes = (key < own) | ((key == own) & (Keys(other) < places));
        ranks = math::where(precedes, ranks + Keys(int64_t(1)), ranks);
      }
      Key each[kLanes];
      ranks.store(each);
      for (int64_t lane = 0, lanes = min(count - first, kLanes); lane < lanes; ++lane) {
        spare_.keys[each[lane]] = from.keys[first + lane];
        spare_.positions[each[lane]] = from.positions[first + lane];
      }
    }
    return spare_;
  }

  // A stable pass for each byte, from the lowest, unless all keys share it.
  [[gnu::noinline]] Items by_digits(Items from, int64_t count) {
    constexpr int kDigits = sizeof(Key);
    const auto digit = [](Key key, int place) { return uint8_t((key ^ ~kLargest) >> 8 * place); };
    Key starts[kDigits][256] = {};
    for (int64_t n = 0; n < count; ++n) {
#pragma GCC unroll 8
      for (int place = 0; place < kDigits; ++place) ++starts[place][digit(from.keys[n], place)];
    }
    for (int place = 0; place < kDigits; ++place) {
      Key* const next = starts[place];
      if (next[digit(from.keys[0], place)] == count) continue;
      for (Key value = 0, before = 0; value < 256; ++value)
        before += next[value], next[value] = before - next[value];
      const Items to = from.keys == spare_.keys ? chosen_ : spare_;
      for (int64_t n = 0; n < count; ++n) {
        const Key key = from.keys[n], at = next[digit(key, place)]++;
        to.keys[at] = key, to.positions[at] = from.positions[n];
      }
      from = to;
    }
    return from;
  }

  const int64_t length_, wanted_, groups_;
  Items row_, chosen_, spare_;
};

template <class V, Dtype kDtype, class Key>
[[gnu::noinline]] void sort_some_rows(const Launch& launch, bool descending, int64_t begin,
                                      int64_t end) {
  const Operand &from = launch.operands[0], &to = launch.operands[1];
  const int64_t stride = from.index_stride[0], wanted = to.index_size[0];
  const int64_t bytes = item_size(known<kDtype>(from.dtype));
  Arena arena;
  Sorter<Key> sorter(arena, from.index_size[0], wanted);
  for (int64_t row = begin; row < end; ++row) {
    int64_t source = 0, target = 0;
    for (int64_t dim = 0, left = row; dim < launch.kept_dims; ++dim) {
      const int64_t rest = dim + 1 < launch.kept_dims ? left / launch.size[dim] : 0;
      const int64_t index = left - rest * launch.size[dim];
      source += index * from.stride[dim], target += index * to.stride[dim], left = rest;
    }
    const Key* const positions = sorter.run([&](int64_t first, int lanes) OPMILL_INLINE_LAMBDA {
      const char* const at = from.data + (source + first * stride) * bytes;
      const auto key = key_of(from.present ? load_lanes<V, kDtype>(at, from.dtype, stride, lanes)
                                           : V(ElementOf<V>(0)));
      return key ^ decltype(key)(-int64_t(descending));
    });
    for (int64_t first = 0; first < wanted; first += kLanes) {
      char* const at = to.data + (target + first * to.index_stride[0]) * item_size(to.dtype);
      const Int found = Vec<Key>::load(positions + first);
      const int lanes = min(wanted - first, kLanes);
      if (to.dtype == Dtype::Int64) {
        store_lanes<Int, Dtype::Int64>(found, at, to.dtype, to.index_stride[0], lanes);
      } else {
        store_lanes<Int, kAnyDtype>(found, at, to.dtype, to.index_stride[0], lanes);
      }
    }
  }
}

// Operand 0 is indexed along the elements, and operand 1 along the positions that are wanted.
template <class V, Dtype kDtype>
void sort_rows(const Launch& launch, bool descending) {
  const int64_t length = launch.operands[0].index_size[0];
  if (!launch.operands[1].present || launch.operands[1].index_size[0] == 0) return;
  const double wanted = double(launch.rows) * length / tuning::kWorkPerThread;
  const int64_t threads =
      clamp(wanted < 1e6 ? wanted : 1e6, 1, min(launch.rows, launch.host->threads()));
  auto work = [&](int64_t part) {
    const auto start = [&](int64_t own) {
      return launch.rows / threads * own + min(launch.rows % threads, own);
    };
    if constexpr (kDtypeOf<V> == Dtype::Float32) {
      if (length < INT32_MAX - kLanes)
        return sort_some_rows<V, kDtype, int32_t>(launch, descending, start(part), start(part + 1));
    }
    sort_some_rows<V, kDtype, int64_t>(launch, descending, start(part), start(part + 1));
  };
  if (threads == 1) return work(0);
  launch.host->parallel(
      threads, [](void* work_, int64_t part) { call<decltype(work)>(work_, part); }, &work);
}

}  // namespace opmill::cpu
