// Copies a tile of a strided operand to or from dense vectors. Where its other side is contiguous,
// whole vectors are loaded and transposed in registers.
#pragma once

#include "opmill/cpu/elements.h"
#include "opmill/cpu/loops.h"

namespace opmill::cpu {

// Where a tile's vectors lie. Steps count bytes.
struct View {
  char* data;
  int64_t step;
  int64_t line_step;
};

// From steps along the lanes' dimension and the other one.
OPMILL_INLINE View view_of(char* data, int64_t along, int64_t cross, bool lanes_inside) {
  return {data, lanes_inside ? along : cross, lanes_inside ? cross : along};
}

[[gnu::noinline]] inline void transpose_square(Vec<float>* square) { transpose(square); }

// Where lane `lane` of vector kTo comes from among all the lanes of the sources, if rows of
// kLength elements are taken apart (kLoad) or put together.
template <bool kLoad, int kLength, int kTo>
constexpr int source_of(int lane) {
  const int flat = kTo * kLanes + lane;
  return kLoad ? lane * kLength + kTo : flat % kLength * kLanes + flat / kLength;
}

// The shuffle that adds what source kFrom has for vector kTo. The first takes two sources.
template <bool kLoad, int kLength, int kTo, int kFrom>
constexpr int shuffled(int lane) {
  const int source = source_of<kLoad, kLength, kTo>(lane);
  if (source / kLanes == kFrom) return kLanes + source % kLanes;
  return kFrom == 1 ? source % kLanes : lane;
}

// The same for a power of two, by taking pairs apart or putting them together again and again.
template <bool kLoad, int kLength, int kLeft = kLength>
OPMILL_INLINE void transpose_pairs(const Vec<float>* from, Vec<float>* to) {
  Vec<float> next[kLength];
  Vec<float>* const own = kLeft == 2 ? to : next;
#pragma GCC unroll 4
  for (int n = 0; n < kLength / 2; ++n) {
    if constexpr (kLoad) {
      const isa::F32 a = from[2 * n].raw, b = from[2 * n + 1].raw;
      own[n].raw = isa::shuffle<isa::every_other<0>>(a, b);
      own[n + kLength / 2].raw = isa::shuffle<isa::every_other<1>>(a, b);
    } else {
      const isa::F32 a = from[n].raw, b = from[n + kLength / 2].raw;
      own[2 * n].raw = isa::shuffle<isa::interleaved<0>>(a, b);
      own[2 * n + 1].raw = isa::shuffle<isa::interleaved<1>>(a, b);
    }
  }
  if constexpr (kLeft > 2) transpose_pairs<kLoad, kLength, kLeft / 2>(next, to);
}

// Transposes kLanes short rows, which fill kLength vectors.
template <bool kLoad, int kLength, int kTo = 0, int kFrom = 1>
OPMILL_INLINE void transpose_short(const Vec<float>* from, Vec<float>* to) {
  if constexpr (kLength == kLanes) {
#pragma GCC unroll 8
    for (int n = 0; n < kLength; ++n) to[n] = from[n];
    transpose(to);
  } else if constexpr ((kLength & (kLength - 1)) == 0) {
    transpose_pairs<kLoad, kLength>(from, to);
  } else if constexpr (kFrom < kLength) {
    const isa::F32 before = kFrom == 1 ? from[0].raw : to[kTo].raw;
    to[kTo].raw = isa::shuffle<shuffled<kLoad, kLength, kTo, kFrom>>(before, from[kFrom].raw);
    transpose_short<kLoad, kLength, kTo, kFrom + 1>(from, to);
  } else if constexpr (kTo + 1 < kLength) {
    transpose_short<kLoad, kLength, kTo + 1, 1>(from, to);
  }
}

// Moves kLanes short rows that lie side by side to or from kLength vectors, `cross` bytes apart.
template <bool kLoad, class V, Dtype kDtype, int kLength>
OPMILL_INLINE void copy_short_rows(char* at, char* dense, int64_t cross) {
  constexpr int64_t kBytes = kLanes * item_size(kDtype);
  Vec<float> from[kLength], to[kLength];
#pragma GCC unroll 8
  for (int n = 0; n < kLength; ++n) {
    from[n].raw = kLoad ? words_of(load_whole<V, kDtype>(at + n * kBytes))
                        : isa::load<isa::F32>(dense + n * cross);
  }
  transpose_short<kLoad, kLength>(from, to);
#pragma GCC unroll 8
  for (int n = 0; n < kLength; ++n) {
    kLoad ? isa::store(dense + n * cross, to[n].raw)
          : store_whole<V, kDtype>(from_words<V>(to[n].raw), at + n * kBytes);
  }
}

// The dense vectors are `along` and `cross` bytes apart.
template <bool kLoad, class V, Dtype kDtype, int kLength>
[[gnu::noinline]] void copy_block(const Block block, Dtype dtype, char* dense, int64_t along,
                                  int64_t cross) {
  const int64_t bytes = item_size(known<kDtype>(dtype));
  int64_t done = 0;
  if constexpr (kShuffles<V> && kLength > 1) {
    if (block.cross == kLength && block.cross_stride == 1 && block.lane_stride == kLength) {
      for (; done + kLanes <= block.lanes; done += kLanes) {
        copy_short_rows<kLoad, V, kDtype, kLength>(block.data + done * kLength * bytes,
                                                   dense + done / kLanes * along, cross);
      }
    }
  }
  // The walk follows the operand's memory.
  const int64_t group = block.cross_stride < block.lane_stride ? kLanes : 1;
  for (int64_t first = 0; first < block.cross; first += group) {
    const int count = min(group, block.cross - first);
    for (int64_t lane = done; lane < block.lanes; lane += kLanes) {
      char* const at = block.data + (first * block.cross_stride + lane * block.lane_stride) * bytes;
      char* const own = dense + first * cross + lane / kLanes * along;
      const auto vector = [&](int n) { return reinterpret_cast<ElementOf<V>*>(own + n * cross); };
      const int lanes = min(kLanes, block.lanes - lane);
      if constexpr (kShuffles<V> && kLength <= 1) {
        if (lanes == kLanes && count == kLanes && block.cross_stride == 1) {
          Vec<float> square[kLanes];
          const int64_t apart = block.lane_stride * bytes;
          for (int n = 0; n < kLanes; ++n) {
            square[n].raw = words_of(kLoad ? load_lanes<V, kDtype>(at + n * apart, dtype, 1, kLanes)
                                           : V::load(vector(n)));
          }
          transpose_square(square);
          for (int n = 0; n < kLanes; ++n) {
            const V value = from_words<V>(square[n].raw);
            if constexpr (kLoad) value.store(vector(n));
            if constexpr (!kLoad) store_lanes<V, kDtype>(value, at + n * apart, dtype, 1, kLanes);
          }
          continue;
        }
      }
      for (int n = 0; n < count; ++n) {
        char* const element = at + n * block.cross_stride * bytes;
        if constexpr (kLoad) {
          load_lanes<V, kDtype>(element, dtype, block.lane_stride, lanes).store(vector(n));
        } else {
          store_lanes<V, kDtype>(V::load(vector(n)), element, dtype, block.lane_stride, lanes);
        }
      }
    }
  }
}

// A block of an operand as dense vectors: in place if it is that already, else in a buffer.
class Staged {
 public:
  Staged() = default;
  [[gnu::noinline]] Staged(Worker& worker, const Operand& operand, Block block, bool lanes_inside,
                           int element_bytes, bool same_dtype) {
    alignas(64) static constexpr char kZeros[kLanes * 8] = {};
    const int64_t vector_bytes = kLanes * element_bytes;
    if (!operand.present) {
      view = {const_cast<char*>(kZeros), 0, 0};
    } else if (same_dtype && block.lane_stride == 1 && block.lanes % kLanes == 0) {
      view = view_of(block.data, vector_bytes, block.cross_stride * element_bytes, lanes_inside);
    } else {
      // What is broadcast is copied once.
      if (!block.lane_stride) block.lanes = 1;
      if (!block.cross_stride) block.cross = 1;
      const int64_t vectors = divide_up(block.lanes, kLanes);
      Buffer& buffer = worker.buffer(operand, vectors * block.cross * vector_bytes);
      along_ = block.lane_stride ? (lanes_inside ? 1 : block.cross) * vector_bytes : 0;
      cross_ = block.cross_stride ? (lanes_inside ? vectors : 1) * vector_bytes : 0;
      view = view_of(buffer.data, along_, cross_, lanes_inside);
      const bool held = buffer.holds.data && buffer.holds == block;
      if (operand.access == Access::Write || !held || buffer.lanes_inside != lanes_inside)
        pending_ = &buffer.holds;
      buffer.holds = block, buffer.lanes_inside = lanes_inside;
    }
  }

  template <bool kLoad, class V, Format kFormat>
  OPMILL_INLINE void copy(Dtype dtype) const {
    if (!pending_) return;
    copy_block<kLoad, V, kFormat.dtype, kFormat.length>(*pending_, dtype, view.data, along_,
                                                        cross_);
  }

  View view;

 private:
  const Block* pending_ = nullptr;
  int64_t along_, cross_;
};

[[gnu::noinline]] inline Staged stage(const Operand& operand, const Tile& tile, int element_bytes,
                                      bool same_dtype) {
  const Block block = {operand.data + tile.offset(operand) * item_size(operand.dtype), tile.lanes,
                       operand.stride[tile.nest.lane_dim], tile.cross,
                       operand.stride[tile.cross_dim]};
  return {tile.worker, operand, block, tile.lanes_inside, element_bytes, same_dtype};
}

}  // namespace opmill::cpu
