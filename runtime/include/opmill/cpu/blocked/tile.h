// The counters of a blocked kernel's loops. opmill/cpu/blocked/tiling.h has their bounds.
#pragma once

#include "opmill/cpu/blocked/tiling.h"
#include "opmill/cpu/loops.h"

namespace opmill::cpu::blocked {

// The lanes from position `first` on. Those from `lanes` on are dead, and hold anything.
template <bool kWhole>
struct Vector {
  int64_t first;
  int lanes;

  OPMILL_INLINE Mask live() const { return kWhole ? Mask(true) : first_lanes(lanes); }
  template <class Integers>
  OPMILL_INLINE Integers positions() const {
    return Integers(first) + Integers::iota();
  }
};

// The positions [first, end) of a line, in which no index meets a border.
struct Interior {
  int64_t first, end;

  // Those where offset + step * position also lies in [low, high).
  OPMILL_INLINE Interior limited(int64_t offset, int64_t step, int64_t low, int64_t high) const {
    constexpr int64_t kFar = int64_t(1) << 60;
    if (step == 0 || clamp(step, -kFar, kFar) != step || clamp(offset, -kFar, kFar) != offset)
      return {0, 0};
    low = clamp(low, -kFar, kFar) - offset, high = clamp(high, -kFar, kFar) - offset;
    const auto reaching = [](int64_t value, int64_t each) OPMILL_INLINE_LAMBDA {
      return each <= 2 ? (value + each - 1) >> (each - 1)
                       : math::floor_divide(value + each - 1, each);
    };
    return {max(first, step > 0 ? reaching(low, step) : reaching(1 - high, -step)),
            min(end, step > 0 ? reaching(high, step) : reaching(1 - low, -step))};
  }

  // The whole vectors in it, of a line that starts at `start`. They leave out its last position,
  // so a load may take one more element.
  OPMILL_INLINE Interior aligned(int64_t start) const {
    if (first >= end) return {start, start};
    const int64_t from = start + divide_up(first - start, kLanes) * kLanes;
    return {from, from + max(end - 1 - from, 0) / kLanes * kLanes};
  }
};

// The vectors of a line, one at a time.
struct Columns : Vector<false> {
  OPMILL_INLINE Columns(int64_t first, int64_t end) : end_(end) { move_to(first); }
  OPMILL_INLINE void advance() { move_to(first + kLanes); }

  // Steps over the interior, if that starts here. Returns whether a vector is left.
  OPMILL_INLINE bool skip(Interior interior) {
    if (first == interior.first) move_to(interior.end);
    return lanes > 0;
  }

 private:
  OPMILL_INLINE void move_to(int64_t place) { first = place, lanes = min(end_ - place, kLanes); }

  int64_t end_;
};

// The numbers in [first, last).
struct Range {
  struct Counter {
    int64_t value;

    OPMILL_INLINE int64_t operator*() const { return value; }
    OPMILL_INLINE void operator++() { ++value; }
    OPMILL_INLINE bool operator!=(int64_t end) const { return value < end; }
  };
  int64_t first, last;

  OPMILL_INLINE Counter begin() const { return {first}; }
  OPMILL_INLINE int64_t end() const { return last; }
};

// Calls body(position) along an inner loop. The key may know its size, as kSize.
template <int kSize, class Body>
OPMILL_INLINE void each_position(int64_t size, Body body) {
  if constexpr (kSize > 0) {
#pragma GCC unroll 8
    for (int64_t position = 0; position < kSize; ++position) body(position);
  } else {
    for (int64_t position = 0; position < size; ++position) body(position);
  }
}

// Neighbouring vectors of a line.
template <int kCount, bool kWhole>
struct Block {
  int64_t first;
  int lanes = kLanes;

  OPMILL_INLINE Vector<kWhole> operator[](int u) const {
    return {first + u * kLanes, kWhole ? kLanes : lanes};
  }
};

// Neighbouring lines. Past the end of a tile the last one repeats, and must store nothing.
struct Lines {
  int64_t first, end;

  OPMILL_INLINE int64_t operator[](int u) const { return min(first + u, end - 1); }
  // Only for a table, which has spare rows, and for an index that is tested.
  OPMILL_INLINE int64_t ahead(int u) const { return first + u; }
  OPMILL_INLINE bool has(int u) const { return first + u < end; }
};

// A thread's tiles, one after another.
class Tile : public Arena {
 public:
  // It counts by the dimensions from `first_digit` on.
  [[gnu::noinline]] Tile(const Tiling& tiling, int64_t part, int first_digit, int64_t begin,
                         int64_t end)
      : tiling(tiling), launch(tiling.launch), part(part), digit_(first_digit), left_(end - begin) {
    for (int dim = 0; dim < launch.dims; ++dim) index_[dim] = 0;
    for (int digit = digit_; digit < tiling.digits; ++digit) {
      const int dim = tiling.order[digit];
      counts_[dim] = tiling.count(dim);
      index_[dim] = begin % counts_[dim], begin /= counts_[dim];
    }
    if (digit_ < tiling.digits) --index_[tiling.order[digit_]];
    for (int n = 0; n < launch.operand_count; ++n) {
      extents_[n] = launch.operands[n].indexed ? tiling.extent(launch.operands[n]) : 0;
      buffers_[n] = nullptr;
    }
    // Dead lanes read what nothing has filled, and a stray subnormal would be slow.
    for (int table = 0; table < tiling.tables; ++table)
      tables_[table] = zeros(tiling.areas[table].bytes);
  }

  [[gnu::noinline]] bool next() {
    if (left_-- == 0) return false;
    for (int digit = digit_; digit < tiling.digits; ++digit) {
      const int dim = tiling.order[digit];
      if (++index_[dim] < counts_[dim]) break;
      index_[dim] = 0;
    }
    first = index_[0] * tiling.lanes, end = min(first + tiling.lanes, tiling.size[0]);
    first_line = index_[1] * tiling.lines;
    end_line = min(first_line + tiling.lines, tiling.size[1]);
    return true;
  }

  // Calls work(block) for blocks of up to kMost vectors.
  template <int kMost, class Work>
  OPMILL_INLINE void each_block(Work work) const {
    int64_t at = first;
    const int64_t stop = end;
    for (; at + kMost * kLanes <= stop; at += kMost * kLanes) work(Block<kMost, true>{at});
    if constexpr (kMost >= 8) {
      if (at + kMost / 2 * kLanes <= stop)
        work(Block<kMost / 2, true>{at}), at += kMost / 2 * kLanes;
    }
    for (; at < stop; at += kLanes) work(Block<1, false>{at, int(min(stop - at, kLanes))});
  }

  OPMILL_INLINE int64_t line_after(int64_t line) const { return min(line + 1, end_line - 1); }

  // What the outer dimensions add to an operand's offset, in elements.
  OPMILL_INLINE int64_t offset(const Operand& operand) const {
    int64_t offset = 0;
    for (int dim = tiling.first_outer; dim < launch.dims; ++dim)
      offset += index_[dim] * operand.stride[dim];
    return offset;
  }

  // The number of its position among the outer dimensions that are kept.
  int64_t row() const {
    int64_t row = 0;
    for (int dim = launch.dims - 1; dim >= launch.kept_dims; --dim)
      row = row * launch.size[dim] + index_[dim];
    return row;
  }

  OPMILL_INLINE int64_t extent(int operand) const { return extents_[operand]; }
  OPMILL_INLINE char* table(int number) const { return tables_[number]; }
  OPMILL_INLINE char* copy() const { return tiling.copies + part * tiling.copy_bytes; }
  // An operand asks for the same size in each tile.
  char* buffer(int operand, int64_t bytes) {
    return buffers_[operand] ? buffers_[operand] : buffers_[operand] = zeros(bytes);
  }

  const Tiling& tiling;
  const Launch& launch;
  const int64_t part;
  // Its lanes and its lines.
  int64_t first, end, first_line, end_line;

 private:
  char* zeros(int64_t bytes) {
    return static_cast<char*>(__builtin_memset(take<char>(bytes), 0, bytes));
  }

  const int digit_;
  int64_t left_;
  int64_t index_[kMaxDims], counts_[kMaxDims];
  int64_t extents_[kMaxKeyedOperands];
  char* buffers_[kMaxKeyedOperands];
  char* tables_[kMaxTables];
};

// The start of a thread's share of `count`.
constexpr int64_t share_of(int64_t count, int64_t threads, int64_t part) {
  return count / threads * part + min(count % threads, part);
}

[[gnu::noinline]] inline void run_tiles(const Tiling& tiling, void (*function)(const void*, Tile&),
                                        const void* loop) {
  auto work = [&](int64_t part) {
    const int64_t all = tiling.combined * tiling.separate;
    const auto start = [&](int next) {
      if (tiling.shares_indices) return next * all;
      const int64_t unit = tiling.copies ? 1 : tiling.combined;
      return share_of(all / unit, tiling.threads, part + next) * unit;
    };
    Tile tile(tiling, part, 0, start(0), start(1));
    if (tiling.copies) __builtin_memset(tile.copy(), 0, tiling.copy_bytes);
    function(loop, tile);
  };
  if (tiling.threads == 1) return work(0);
  tiling.launch.host->parallel(
      tiling.threads, [](void* work_, int64_t part) { call<decltype(work)>(work_, part); }, &work);
}

// Calls loop(tile) on each thread.
template <class Loop>
OPMILL_INLINE void share_tiles(const Tiling& tiling, const Loop& loop) {
  run_tiles(tiling, call<Loop, Tile>, &loop);
}

}  // namespace opmill::cpu::blocked
