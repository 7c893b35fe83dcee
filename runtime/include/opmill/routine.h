// How a *routine* is cut up, on either back end. It is a stage that reaches its tensors in place:
// one that goes by the segments of a jagged axis, writes at indices, or only checks those.
//
// An *item* is a segment, or one of the positions that may write to the same elements. Each item
// has *rows*, and a row makes *passes* over the stage's loops, which are numbered from 1. A *group*
// is a few vectors, or a GPU thread's pack. Groups lie along loop 0 if the lanes go across the
// rows, and otherwise along the last loop of each pass.
//
// A long segment is cut into *pieces*, and takes several *phases*. In an even phase each piece
// makes one pass and saves its folds. In the next, the first piece merges those, in a fixed order.
#pragma once

#include "opmill/instance.h"
#include "opmill/loop.h"

namespace opmill::routine {

enum class Combine : uint8_t { Set, Add, Max, Min };

template <int kCount>
struct Shape {
  static constexpr int kOperands = kCount;
  int loops = 0;
  // Roughly, the vector instructions for an element, and the vectors of a CPU's largest group.
  int cost = 0;
  int widest = 0;
  bool across = false;
  // As bits, the loops that groups lie along.
  unsigned along = 0;
  // Whether a store combines its value with the element's.
  bool updates = false;
  // Whether items may write to the same elements, whether lanes may, and whether an item has one
  // index for all that it writes.
  bool collides = false;
  bool lanes_collide = false;
  bool is_keyed = false;
  bool by_segments = false;
  int passes = 0;
  bool ends_in_folds = false;
  // Of all the folds of a pass, at most.
  int fields = 0;
  bool folds_integers = false;
  // For each operand, as bits: the loops along which whole groups of it move.
  unsigned packed[kCount] = {};

  constexpr int phases() const { return 2 * passes - !ends_in_folds; }
  constexpr int fold_bytes(int real_bytes) const {
    return fields * (folds_integers ? 8 : real_bytes);
  }
};

// A launch's dimensions. Unless the lanes go across the rows, loop 0 counts among those.
struct Space {
  int first_item, first_row, dims;
  int64_t size[kMaxDims];
  int64_t items = 1, rows = 1;

  Space(const Launch& launch, int loops, bool across)
      : first_item(loops), first_row(launch.kept_dims), dims(launch.dims) {
    for (int dim = 0; dim < dims; ++dim) {
      size[dim] = launch.size[dim];
      if (dim >= first_row || (dim == 0 && !across)) rows *= size[dim];
      if (dim >= first_item && dim < first_row) items *= size[dim];
    }
  }
};

template <class Instance, int kOperand>
OPMILL_INLINE bool is_present(const Launch& launch) {
  if constexpr (Instance::key.general) return launch.operands[kOperand].present;
  return Instance::key.operands[kOperand % kMaxKeyedOperands].present;
}

// Returns `flat % size`, and leaves `flat / size`.
OPMILL_INLINE int64_t next_digit(int64_t& flat, int64_t size) {
  if (size == 1) return 0;
  const int64_t whole = flat;
  flat = (flat | size) >> 32 ? flat / size : uint32_t(flat) / uint32_t(size);
  return whole - flat * size;
}

// Calls step(dim, position) for position number `flat` among the dimensions [first, end).
template <class Step>
OPMILL_INLINE void each_digit(const Space& space, int first, int end, int64_t flat, Step step) {
  for (int dim = first; dim + 1 < end; ++dim) step(dim, next_digit(flat, space.size[dim]));
  if (first < end) step(end - 1, flat);
}

template <bool kAcross, class Step>
OPMILL_INLINE void each_digit_of_row(const Space& space, int64_t row, Step step) {
  if constexpr (!kAcross) step(0, next_digit(row, space.size[0]));
  each_digit(space, space.first_row, space.dims, row, step);
}

// Which of `owners` makes all the writes with these indices.
template <class... Indices>
OPMILL_INLINE int owner_of(int owners, Indices... indices) {
  uint64_t mixed = 0;
  ((mixed = (mixed + uint64_t(indices)) * 0x9e3779b97f4a7c15u, mixed ^= mixed >> 29), ...);
  return int((mixed * 0x9e3779b97f4a7c15u >> 32) * uint64_t(owners) >> 32);
}

template <Combine kCombine, class V>
OPMILL_INLINE V combined(V before, V value) {
  // Integers wrap around.
  if constexpr (kCombine == Combine::Add && math::detail::kSame<V, int64_t>) {
    return math::add(before, value);
  } else if constexpr (kCombine == Combine::Add) {
    return before + value;
  }
  if constexpr (kCombine == Combine::Max) return math::maximum(before, value);
  if constexpr (kCombine == Combine::Min) return math::minimum(before, value);
  return value;
}

// One for each `k`. An array's constructor would be a loop, which keeps them out of registers.
template <class Fold, int kLeft, int... kDone>
struct Folds : Folds<Fold, kLeft - 1, kLeft, kDone...> {};

template <class Fold, int... kDone>
struct Folds<Fold, 0, kDone...> {
  Fold each[sizeof...(kDone)] = {(void(kDone), Fold())...};

  OPMILL_INLINE Fold& operator[](int k) { return each[k]; }
};

template <class Fold, int kWidth>
OPMILL_INLINE void merge(Fold (&totals)[kWidth], const Fold (&parts)[kWidth]) {
  loop::each_number<kWidth>([&](auto k)
                                OPMILL_INLINE_LAMBDA { totals[k.value].merge(parts[k.value]); });
}

// Where an operand lies for a statement. `Self` adds the loads and stores of a back end.
template <class Self>
struct Place {
  const Operand& operand;
  // Of the tile's row, and from there. Both count elements.
  const int64_t& row;
  int64_t moved = 0;
  bool is_inside = true;

  OPMILL_INLINE Self along(int loop, int64_t position) const {
    Self next = static_cast<const Self&>(*this);
    next.moved += position * operand.stride[loop];
    return next;
  }

  // Out of range, a load gives 0 and a store does nothing.
  template <class... Indices>
  OPMILL_INLINE Self at(Indices... indices) const {
    Self next = static_cast<const Self&>(*this);
    int axis = 0;
    ((next.is_inside &= uint64_t(indices) < uint64_t(operand.index_size[axis]),
      next.moved = uint64_t(next.moved) + uint64_t(indices) * operand.index_stride[axis++]),
     ...);
    return next;
  }

  OPMILL_INLINE int64_t position() const { return uint64_t(row) + uint64_t(moved); }
};

struct Span {
  int64_t first, last;
};

// A piece has its length's worth of elements, and the last of a segment has the rest too.
struct Piece {
  int64_t segment;
  Span span;
  // Among its segment's `count`. It is none if that is 0.
  int64_t number, count;
};

// The first two operands hold their starts and ends. Nothing here trusts those.
struct Segments {
  const Operand* bounds;
  int dim;
  int64_t count, length;

  OPMILL_INLINE Span operator[](int64_t segment) const {
    return {bound(0, segment), bound(1, segment)};
  }

  OPMILL_INLINE bool is_valid(Span span) const {
    return 0 <= span.first && span.first <= span.last && span.last <= length;
  }

  static OPMILL_INLINE bool is_long(Span span, int64_t piece) {
    return span.last - span.first >= 2 * piece;
  }

  // All of them together.
  OPMILL_INLINE Span whole() const {
    const Span span = count > 0 ? Span{bound(0, 0), bound(1, count - 1)} : Span{0, 0};
    return is_valid(span) ? span : Span{0, length};
  }

  // The first segment for which is_past(segment, its end) holds, or `count`.
  template <class IsPast>
  OPMILL_INLINE int64_t first_past(IsPast is_past) const {
    int64_t low = 0;
    for (int64_t high = count; low < high;) {
      const int64_t middle = low + (high - low) / 2;
      is_past(middle, bound(1, middle)) ? high = middle : low = middle + 1;
    }
    return low;
  }

  // The multiples of `piece` along the axis are *marks*. Those in a long segment number its pieces.
  OPMILL_INLINE int64_t segment_at(int64_t mark, int64_t piece) const {
    return first_past([&](int64_t, int64_t end) { return end > mark * piece; });
  }

  OPMILL_INLINE Piece piece_at(int64_t mark, int64_t piece, int64_t segment) const {
    const int64_t at = mark * piece;
    const Span own = segment < count ? (*this)[segment] : Span{0, 0};
    if (!is_valid(own) || own.first > at || !is_long(own, piece)) return {};
    const int64_t number = (at - own.first) / piece, pieces = (own.last - own.first) / piece;
    if (number >= pieces) return {};
    const int64_t first = own.first + number * piece;
    return {segment, {first, number + 1 == pieces ? own.last : first + piece}, number, pieces};
  }

 private:
  OPMILL_INLINE int64_t bound(int side, int64_t segment) const {
    const Operand& own = bounds[side];
    const int64_t at = segment * own.stride[dim];
    return own.dtype == Dtype::Int32 ? reinterpret_cast<const int32_t*>(own.data)[at]
                                     : reinterpret_cast<const int64_t*>(own.data)[at];
  }
};

}  // namespace opmill::routine

namespace opmill::kernels {
using routine::Combine;
}
