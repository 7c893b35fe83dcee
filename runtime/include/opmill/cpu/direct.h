// How a pass reaches the operands that move with it.
#pragma once

#include "opmill/cpu/staging.h"

namespace opmill::cpu {

// An operand along one line. Its lanes are contiguous, or all the same.
template <class V, Dtype kDtype, Stride kStride>
struct Cursor {
  char* data;
  int64_t step;
  bool streams;
  V held[kMostUnrolled];

  OPMILL_INLINE V load(Whole i) const { return load(i.number); }
  OPMILL_INLINE V load(Masked i) const {
    if constexpr (kStride != Stride::One) return load(i.number);
    return load_first<V, kDtype>(data + i.number * step, i.lanes);
  }

  // An unrolled loop stores last. The compiler could move no load above a store, and so could not
  // interleave the vectors' long chains of arithmetic.
  OPMILL_INLINE void store(Whole i, V value) {
    held[i.place] = value;
    if (i.place < i.places - 1) return;
#pragma GCC unroll 4
    for (int place = 0; place < i.places; ++place) store(i.number - i.place + place, held[place]);
  }
  OPMILL_INLINE void store(Masked i, V value) const {
    if (kStride == Stride::Any || i.lanes == kLanes) return store(i.number, value);
    store_first<V, kDtype>(value, data + i.number * step, i.lanes);
  }

 private:
  OPMILL_INLINE V load(int64_t i) const {
    if constexpr (kStride == Stride::Zero) return load_same<V, kDtype>(data + i * step);
    return load_whole<V, kDtype>(data + i * step);
  }
  OPMILL_INLINE void store(int64_t i, V value) const {
    if constexpr (kCanStream && kStride == Stride::One) {
      char dense[kLanes * item_size(kDtype)];
      store_whole<V, kDtype>(value, dense);
      if (streams) return stream<sizeof dense>(data + i * step, dense);
      __builtin_memcpy(data + i * step, dense, sizeof dense);
    } else {
      store_whole<V, kDtype>(value, data + i * step);
    }
  }
};

// An operand that has one value along a line. An absent one is 0, and is never stored to.
template <class V>
struct Constant {
  V value;

  template <class Vector>
  OPMILL_INLINE V load(Vector) const {
    return value;
  }
  template <class Vector>
  OPMILL_INLINE void store(Vector, V) const {}
};

// An operand in one tile. Unless the key gives its stride, it goes through a buffer.
template <class V, Format kFormat, bool kLoad>
class Direct {
  static constexpr bool kStaged = kFormat.stride == Stride::Any;
  static constexpr int64_t kBytes = item_size(kFormat.dtype);

 public:
  OPMILL_INLINE Direct(const Operand& operand, const Tile& tile) : dtype_(operand.dtype) {
    if constexpr (kStaged) {
      staged_ = stage(operand, tile, sizeof(ElementOf<V>), holds<V>(dtype_));
      if constexpr (kLoad) staged_.copy<true, V, kFormat>(dtype_);
      view_ = staged_.view;
    } else if constexpr (!kFormat.absent) {
      const int64_t along = kFormat.stride == Stride::One ? kLanes * kBytes : 0;
      view_ = view_of(operand.data + tile.offset(operand) * kBytes, along,
                      operand.stride[tile.cross_dim] * kBytes, kFormat.consecutive);
      streams_ = !kLoad && tile.nest.streamed >> (&operand - tile.nest.launch.operands) & 1;
    }
  }

  OPMILL_INLINE auto operator[](const Line& line) const {
    char* const data = view_.data + line.number * view_.line_step;
    if constexpr (kFormat.absent) {
      return Constant<V>{V(ElementOf<V>(0))};
    } else if constexpr (kLoad && kFormat.stride == Stride::Zero && kFormat.consecutive) {
      return Constant<V>{load_same<V, kFormat.dtype>(data)};
    } else {
      constexpr Dtype kDtype = kStaged ? kDtypeOf<V> : kFormat.dtype;
      return Cursor<V, kDtype, kFormat.stride>{data, view_.step, streams_, {}};
    }
  }

  OPMILL_INLINE void flush() const {
    if constexpr (kStaged) staged_.copy<false, V, kFormat>(dtype_);
  }

 private:
  Dtype dtype_;
  View view_ = {};
  bool streams_ = false;
  Staged staged_;
};

// The values of arange() along one line.
template <class V>
struct Positions {
  V first;
  int64_t step;
  int64_t line_step;

  OPMILL_INLINE Positions operator[](const Line& line) const {
    return {first + V(line.number * line_step), step, 0};
  }
  template <class Vector>
  OPMILL_INLINE V load(Vector i) const {
    return first + V(i.number * step);
  }

  // load(i) == value, for a value that stays the same, as a class label does. It is narrowed
  // outside the loop.
  template <class Vector>
  OPMILL_INLINE Mask equals(Vector i, Int value) const {
    return load(i) == math::where(Int(V(value)) == value, V(value), V(int64_t(-1)));
  }
};

// Memory that a later tile will want. Asking for it now keeps the bus busy while a pass computes.
template <Format kFormat>
struct Prefetcher {
  static constexpr bool kWanted = kFormat.stride == Stride::One;
  static constexpr int64_t kBytes = item_size(kFormat.dtype);
  View view;

  static OPMILL_INLINE Prefetcher of(const Operand& operand, const Tile& tile, bool used) {
    if constexpr (!kWanted) return {};
    const Nest& nest = tile.nest;
    const bool shared = nest.prefetches_panel;
    if (!(used || shared) || nest.streamed >> (&operand - nest.launch.operands) & 1)
      return {{reinterpret_cast<char*>(&tile.worker), 0, 0}};
    // Passes that share the next panel each take their part of every run.
    const int64_t begins = shared ? tile.pass.begins : 0;
    const int64_t part = shared ? tile.pass.ends - begins : 64, first = tile.index[nest.lane_dim];
    const int64_t lane = (begins * nest.launch.size[nest.lane_dim] + part * first) >> 6;
    const int64_t ahead = lane - first + nest.lookahead * operand.stride[nest.lookahead_dim];
    return {view_of(operand.data + (tile.offset(operand) + ahead) * kBytes,
                    kLanes * kBytes * part >> 6, operand.stride[tile.cross_dim] * kBytes,
                    kFormat.consecutive)};
  }

  // For `count` vectors from number `i` of the line, once for each cache line.
  OPMILL_INLINE void prefetch(const Line& line, int64_t i, int count) const {
    constexpr int kEvery = kFormat.consecutive ? max(64 / (kLanes * kBytes), 1) : 1;
    if constexpr (kWanted) {
#pragma GCC unroll 8
      for (int n = 0; n < count; n += kEvery)
        __builtin_prefetch(view.data + line.number * view.line_step + (i + n) * view.step, 0, 2);
    }
  }
};

}  // namespace opmill::cpu
