// How a blocked kernel reaches the operands that move with its loops. `kLoops` are those that an
// operand has besides the lanes' own, and each access gives a position along each of them.
#pragma once

#include "opmill/cpu/blocked/tile.h"
#include "opmill/cpu/staging.h"

namespace opmill::cpu::blocked {

// A start, and a step for each of some positions.
template <class Start, int kCount>
struct Grid {
  Start start;
  int64_t steps[kCount + 1];

  template <class... Positions>
  OPMILL_INLINE Start operator()(Positions... positions) const {
    static_assert(sizeof...(Positions) == kCount);
    [[maybe_unused]] int n = 0;
    Start found = start;
    ((found += positions * steps[n++]), ...);
    return found;
  }
};

template <Dtype kDtype, int... kLoops>
OPMILL_INLINE Grid<char*, sizeof...(kLoops)> grid_of(const Tile& tile, const Operand& operand) {
  constexpr int64_t kBytes = item_size(kDtype);
  return {operand.data + tile.offset(operand) * kBytes, {operand.stride[kLoops] * kBytes...}};
}

template <class V, Dtype kDtype>
OPMILL_INLINE ElementOf<V> load_scalar(const char* at) {
  if constexpr (kDtype == Dtype::Float16) return load_same<V, kDtype>(at)[0];
  return load_as<ElementOf<V>>(at, kDtype);
}

// An operand that lacks the axis of the lanes.
template <class V, Format kFormat, int... kLoops>
class Scalars {
 public:
  OPMILL_INLINE Scalars(const Tile& tile, int number)
      : grid_(grid_of<kFormat.dtype, kLoops...>(tile, tile.launch.operands[number])) {}

  template <class... Positions>
  OPMILL_INLINE ElementOf<V> load(Positions... positions) const {
    if constexpr (kFormat.absent) return 0;
    return load_scalar<V, kFormat.dtype>(grid_(positions...));
  }
  template <class... Positions>
  OPMILL_INLINE void store(ElementOf<V> value, Positions... positions) const {
    store_as(grid_(positions...), kFormat.dtype, value);
  }

 private:
  Grid<char*, sizeof...(kLoops)> grid_;
};

// The row-major position along several axes, or along one that is not a loop.
template <int... kLoops>
class Offsets {
 public:
  OPMILL_INLINE Offsets(const Tile& tile, int number)
      : operand_(tile.launch.operands[number]),
        grid_{tile.offset(operand_), {operand_.stride[kLoops]...}},
        lane_step_(operand_.stride[0]) {}

  template <class... Positions>
  OPMILL_INLINE int64_t load(Positions... positions) const {
    return grid_(positions...);
  }
  template <class Integers, bool kWhole, class... Positions>
  OPMILL_INLINE Integers load(Vector<kWhole> i, Positions... positions) const {
    return Integers(grid_(positions...) + i.first * lane_step_) +
           Integers::iota() * Integers(lane_step_);
  }

 private:
  const Operand& operand_;
  Grid<int64_t, sizeof...(kLoops)> grid_;
  int64_t lane_step_;
};

// A tile of an operand whose lanes are not contiguous, and its dense copy.
struct Copy {
  static constexpr int kMost = kMaxLoops;

  // The members of a group count as one more loop, which comes last.
  [[gnu::noinline]] Copy(Tile& tile, int number, List<int> loops, int members,
                         int64_t member_stride, int element_bytes) {
    const Operand& operand = tile.launch.operands[number];
    const int64_t first = tile.offset(operand) + tile.first * operand.stride[0];
    memory =
        operand.data + (first + tile.first_line * operand.stride[1]) * item_size(operand.dtype);
    lanes = tile.end - tile.first, lane_stride = operand.stride[0];
    int64_t bytes = (divide_up(tile.tiling.lanes, kLanes) | 1) * kLanes * element_bytes;
    const auto add = [&](int64_t now, int64_t most, int64_t stride) {
      sizes[count] = stride ? now : 1, strides[count] = stride, steps[count] = stride ? bytes : 0;
      bytes *= stride ? most : 1;
      if (stride && (!strides[cross] || stride < strides[cross])) cross = count;
      ++count;
    };
    for (const int loop : loops) {
      const int64_t most = loop == 1 ? tile.tiling.lines : tile.tiling.size[loop];
      add(loop == 1 ? tile.end_line - tile.first_line : most, most, operand.stride[loop]);
    }
    add(members, members, member_stride);
    dense = tile.buffer(number, bytes);
    origin = dense - tile.first * element_bytes;
    if (loops.size() > 0 && item(loops, 0) == 1) origin -= tile.first_line * steps[0];
  }
  Copy() = default;

  template <bool kLoad, class V, Dtype kDtype, int kLength>
  [[gnu::noinline]] void run() const {
    int64_t index[kMost] = {}, ahead = 0;
    for (int n = count - 1; n >= 0; --n) {
      if (n != cross && sizes[n] > 1) ahead = tuning::kPrefetchedPieces * strides[n];
    }
    // The hardware cannot follow short pieces that lie far apart.
    const int64_t piece = lanes * lane_stride;
    const bool prefetches = kLoad && ahead > tuning::kPrefetchedPieces * piece &&
                            piece * item_size(kDtype) <= tuning::kPrefetchedRowBytes;
    for (int carried = 0; carried < count;) {
      int64_t offset = 0, dense_offset = 0;
      for (int n = 0; n < count; ++n)
        offset += index[n] * strides[n], dense_offset += index[n] * steps[n];
      const cpu::Block block = {memory + offset * item_size(kDtype), lanes, lane_stride,
                                sizes[cross], strides[cross]};
      for (int64_t at = 0; prefetches && at < piece; at += 64 / item_size(kDtype))
        __builtin_prefetch(block.data + (ahead + at) * item_size(kDtype));
      copy_block<kLoad, V, kDtype, kLength>(block, kDtype, dense + dense_offset,
                                            kLanes * sizeof(ElementOf<V>), steps[cross]);
      for (carried = 0; carried < count; index[carried++] = 0) {
        if (carried != cross && ++index[carried] < sizes[carried]) break;
      }
    }
  }

  char *memory, *dense;
  // Where the copy would have position 0 of every loop.
  char* origin;
  int64_t lanes, lane_stride;
  // The block that is transposed at once lies along the loop `cross`.
  int count = 0, cross = 0;
  int64_t sizes[kMost], strides[kMost], steps[kMost];
};

// What the generator knows of an operand that has the axis of the lanes.
struct Use {
  bool loads;
  // The operands that stand at each position of their tensor's last axis are one *group*. An
  // access then ends with the member's number.
  int members = 1;
  // How many elements probably lie between one lane and the next.
  int length = 0;
};

template <class V, Format kFormat, Use kUse, int... kLoops>
class Direct {
  static constexpr bool kCopied = kFormat.stride == Stride::Any;
  static constexpr Dtype kDtype = kCopied ? kDtypeOf<V> : kFormat.dtype;
  static constexpr int kCount = sizeof...(kLoops) + (kUse.members > 1);
  static constexpr int kLength = kUse.length <= kMaxShortLength ? kUse.length : 0;

 public:
  // `second` is the next member of a group.
  OPMILL_INLINE Direct(Tile& tile, int number, int second = 0) : number_(number), second_(second) {
    if constexpr (kCopied) {
      const Copy copy = copy_of(tile);
      if constexpr (kUse.loads) copy.run<true, V, kFormat.dtype, kLength>();
      grid_.start = copy.origin;
#pragma GCC unroll 8
      for (int n = 0; n < kCount; ++n) grid_.steps[n] = copy.steps[n];
    } else {
      const Operand& operand = tile.launch.operands[number];
      grid_ = {operand.data + tile.offset(operand) * item_size(kDtype),
               {operand.stride[kLoops] * item_size(kDtype)..., member_bytes(tile)}};
    }
  }

  template <bool kWhole, class... Positions>
  OPMILL_INLINE V load(Vector<kWhole> i, Positions... positions) const {
    if constexpr (kFormat.absent) return V(ElementOf<V>(0));
    if constexpr (kFormat.stride == Stride::Zero) return load_same<V, kDtype>(grid_(positions...));
    const char* const at = grid_(positions...) + i.first * item_size(kDtype);
    if constexpr (kWhole || kCopied) return load_whole<V, kDtype>(at);
    return load_first<V, kDtype>(at, i.lanes);
  }

  template <bool kWhole, class... Positions>
  OPMILL_INLINE void store(Vector<kWhole> i, V value, Positions... positions) const {
    char* const at = grid_(positions...) + i.first * item_size(kDtype);
    if constexpr (kWhole || kCopied) return store_whole<V, kDtype>(value, at);
    store_first<V, kDtype>(value, at, i.lanes);
  }

  // After a tile's stores.
  OPMILL_INLINE void flush(Tile& tile) const {
    if constexpr (kCopied) copy_of(tile).template run<false, V, kFormat.dtype, kLength>();
  }

 private:
  OPMILL_INLINE int64_t member_bytes(const Tile& tile) const {
    const Operand* const operands = tile.launch.operands;
    return kUse.members > 1 ? operands[second_].data - operands[number_].data : 0;
  }
  OPMILL_INLINE Copy copy_of(Tile& tile) const {
    return {tile,
            number_,
            {kLoops...},
            kUse.members,
            member_bytes(tile) / item_size(kFormat.dtype),
            sizeof(ElementOf<V>)};
  }

  int number_, second_;
  Grid<char*, kCount> grid_;
};

}  // namespace opmill::cpu::blocked
