// Copies a stretch of an operand, with any strides, to or from a loop's dense buffer.
#pragma once

#include "opmill/cpu/staging.h"

namespace opmill::cpu {

// `Count` fills the buffer with the offsets themselves.
enum class Move : uint8_t { Load, Store, Add, Count };

// Dimensions, innermost in the buffer first. Strides and steps count elements.
struct Box {
  int dims = 0;
  int64_t size[kMaxDims], stride[kMaxDims], step[kMaxDims];
  bool is_empty = false;

  void add(int64_t own_size, int64_t own_stride, int64_t own_step) {
    is_empty |= own_size == 0;
    const int last = dims - 1;
    if (dims > 0 && own_size == 1) return;
    if (dims > 0 && own_stride == stride[last] * size[last] &&
        own_step == step[last] * size[last]) {
      size[last] *= own_size;
      return;
    }
    size[dims] = own_size, stride[dims] = own_stride, step[dims++] = own_step;
  }
};

template <Move kMove, class V, Dtype kDtype>
OPMILL_INLINE void move_line(Dtype dtype, char* memory, int64_t stride, ElementOf<V>* dense,
                             int64_t count) {
  const int64_t apart = stride * item_size(known<kDtype>(dtype));
  const auto move = [&](int64_t first, int lanes, int64_t own_stride) OPMILL_INLINE_LAMBDA {
    char *const at = memory + first * apart, *const own = reinterpret_cast<char*>(dense + first);
    if constexpr (kMove == Move::Load) {
      store_first<V, kDtypeOf<V>>(load_lanes<V, kDtype>(at, dtype, own_stride, lanes), own, lanes);
    } else {
      V value = load_first<V, kDtypeOf<V>>(own, lanes);
      if constexpr (kMove == Move::Add)
        value += load_lanes<V, kDtype>(at, dtype, own_stride, lanes);
      store_lanes<V, kDtype>(value, at, dtype, own_stride, lanes);
    }
  };
  int64_t first = 0;
  if (stride == 1) {
    for (; first + kLanes <= count; first += kLanes) move(first, kLanes, 1);
  }
  for (; first < count; first += kLanes) move(first, min(count - first, kLanes), stride);
}

// Lane n has the sum of line n, once kLines is kLanes.
template <class V, int kLines>
OPMILL_INLINE V line_sums(const ElementOf<V>* dense, int64_t step, int64_t count, int64_t lines) {
  V total = ElementOf<V>(0);
  if (lines <= 0) return total;
  if constexpr (kLines > 1) {
    constexpr int kHalf = kLines / 2;
    const V low = line_sums<V, kHalf>(dense, step, count, lines);
    const V high = line_sums<V, kHalf>(dense + kHalf * step, step, count, lines - kHalf);
    return trade<kHalf, 0>(low, high) + trade<kHalf, 1>(low, high);
  } else {
    int64_t first = 0;
    for (; first + kLanes <= count; first += kLanes) total += V::load(dense + first);
    if (first < count)
      total += math::where(first_lanes(count - first), V::load(dense + first), V(ElementOf<V>(0)));
    return total;
  }
}

// The lanes of each line of the buffer all add to one element.
template <class V>
[[gnu::noinline]] void add_lines(ElementOf<V>* memory, int64_t apart, const ElementOf<V>* dense,
                                 int64_t step, int64_t count, int64_t lines) {
  for (; lines > 0; lines -= kLanes, memory += kLanes * apart, dense += kLanes * step) {
    const V sums = line_sums<V, kLanes>(dense, step, count, lines);
    if (apart == 1 && lines >= kLanes) {
      (V::load(memory) + sums).store(memory);
    } else {
      ElementOf<V> each[kLanes];
      sums.store(each);
      for (int n = 0; n < min(lines, kLanes); ++n) memory[n * apart] += each[n];
    }
  }
}

// Memory is contiguous from line to line of the buffer, which are `step` apart.
template <Move kMove, class V, Dtype kDtype>
OPMILL_INLINE void move_transposed(Dtype dtype, char* memory, int64_t stride, ElementOf<V>* dense,
                                   int64_t step, int64_t count, int64_t lines) {
  constexpr bool kLoad = kMove == Move::Load;
  const int64_t bytes = item_size(known<kDtype>(dtype));
  Vec<float> square[kLanes] = {};
  for (int64_t first = 0; first < count; first += kLanes) {
    for (int64_t line = 0; line < lines; line += kLanes) {
      const int wide = min(count - first, kLanes), tall = min(lines - line, kLanes);
      char* const at = memory + (first * stride + line) * bytes;
      const auto own = [&](int n) {
        return reinterpret_cast<char*>(dense + (line + n) * step + first);
      };
      for (int n = 0; n < (kLoad ? wide : tall); ++n) {
        square[n] = kLoad ? load_lanes<V, kDtype>(at + n * stride * bytes, dtype, 1, tall)
                          : load_first<V, kDtypeOf<V>>(own(n), wide);
      }
      transpose_square(square);
      for (int n = 0; n < (kLoad ? tall : wide); ++n) {
        kLoad ? store_first<V, kDtypeOf<V>>(square[n], own(n), wide)
              : store_lanes<V, kDtype>(square[n], at + n * stride * bytes, dtype, 1, tall);
      }
    }
  }
}

// `offset` is that of the box's first element in `memory`.
template <Move kMove, class V, Dtype kDtype>
[[gnu::noinline]] void move_box(const Box& box, Dtype dtype, char* memory, int64_t offset,
                                ElementOf<V>* dense) {
  if (box.is_empty) return;
  // The lines follow the operand's memory.
  int cross = 0;
  for (int dim = 1; dim < box.dims; ++dim)
    cross = !cross || box.stride[dim] < box.stride[cross] ? dim : cross;
  const int64_t count = box.size[0], stride = box.stride[0], lines = cross ? box.size[cross] : 1;
  const int64_t apart = box.stride[cross], step = box.step[cross];
  const int64_t bytes = item_size(known<kDtype>(dtype));
  int64_t index[kMaxDims] = {};
  for (int carried = 0; carried < box.dims;) {
    int64_t first = offset;
    ElementOf<V>* own = dense;
    for (int dim = 1; dim < box.dims; ++dim)
      first += index[dim] * box.stride[dim], own += index[dim] * box.step[dim];
    int64_t line = 0;
    if constexpr (kDtypeOf<V> == Dtype::Float32 && kMove != Move::Add) {
      if (stride > 1 && apart == 1 && min(count, lines) >= kLanes / 4) {
        move_transposed<kMove, V, kDtype>(dtype, memory + first * bytes, stride, own, step, count,
                                          lines);
        line = lines;
      }
    }
    if constexpr (kMove == Move::Add) {
      if (stride == 0) {
        add_lines<V>(reinterpret_cast<ElementOf<V>*>(memory) + first, apart, own, step, count,
                     lines);
        line = lines;
      }
    }
    for (; line < lines; ++line) {
      const int64_t start = first + line * apart;
      if constexpr (kMove == Move::Count) {
        for (int64_t n = 0; n < count; ++n) own[line * step + n] = start + n * stride;
      } else {
        move_line<kMove, V, kDtype>(dtype, memory + start * bytes, stride, own + line * step,
                                    count);
      }
    }
    for (carried = 1; carried < box.dims; index[carried++] = 0) {
      if (carried != cross && ++index[carried] < box.size[carried]) break;
    }
  }
}

}  // namespace opmill::cpu
