// Brings the folds of a row together: across a warp, across a block, and through scratch memory
// across blocks. The order is fixed, so results repeat bit for bit.
#pragma once

#include "opmill/cuda/grid.h"

namespace opmill::cuda {

template <class T>
constexpr int kWordsOf = (sizeof(T) + 3) / 4;

// One T for each row of a thread. Element k of a pack belongs to `[k]`: to the thread's only row,
// or, where packs lie across the rows, to its k-th.
template <class T, int kRows>
struct Rows {
  T rows[kRows]{};

  OPMILL_DEVICE T& operator[](int k) { return rows[k % kRows]; }

  // The rest is for folds.
  template <class V, int kWidth>
  OPMILL_DEVICE void add(const V (&terms)[kWidth]) {
    if constexpr (kWidth > kRows) {
      rows[0].add_all(terms);
    } else {
#pragma unroll
      for (int k = 0; k < kRows; ++k) rows[k].add(terms[k]);
    }
  }

  OPMILL_DEVICE void merge(const Rows& other) {
#pragma unroll
    for (int k = 0; k < kRows; ++k) rows[k].merge(other.rows[k]);
  }

  // What another thread of the warp holds.
  OPMILL_DEVICE Rows of_lane(unsigned lane) const {
    const auto shuffle = [lane](auto field) {
      return decltype(field)(__shfl_sync(kWholeWarp, field, lane));
    };
    Rows other;
#pragma unroll
    for (int k = 0; k < kRows; ++k) other.rows[k].assign(rows[k], shuffle);
    return other;
  }
};

// An array of `count` values in memory, word by word, so that a warp's accesses adjoin.
template <class T, class Index>
struct Table {
  uint32_t* words;
  Index count;

  OPMILL_DEVICE void store(Index at, const T& value) const {
    uint32_t own[kWordsOf<T>] = {};
    __builtin_memcpy(own, &value, sizeof value);
#pragma unroll
    for (int n = 0; n < kWordsOf<T>; ++n) words[n * count + at] = own[n];
  }

  OPMILL_DEVICE T load(Index at) const {
    uint32_t own[kWordsOf<T>];
#pragma unroll
    for (int n = 0; n < kWordsOf<T>; ++n) own[n] = words[n * count + at];
    T value;
    __builtin_memcpy(static_cast<void*>(&value), own, sizeof value);
    return value;
  }
};

// Merges the folds of the threads whose numbers differ only in the adjoining bits of `mask`, and
// gives each the same total. The whole block must call it.
template <class Folds>
OPMILL_DEVICE Folds reduce_block(Folds folds, unsigned mask) {
  const unsigned own = threadIdx.x, first = own & ~mask;
#pragma unroll 1
  for (unsigned bit = mask & -mask; bit & mask % kWarp; bit *= 2) {
    folds.merge(folds.of_lane(own ^ bit));
  }
  // A merge need not commute exactly, so all take the first thread's result.
  if (mask < kWarp) return mask == 0 ? folds : folds.of_lane(first);
  const Table<Folds, unsigned> shared{dynamic_shared<uint32_t>(), blockDim.x};
  const unsigned warps = mask - mask % kWarp, step = warps & -warps;
  shared.store(own, folds);
  __syncthreads();
  folds = shared.load(first);
#pragma unroll 1
  for (unsigned other = step; other <= warps; other += step) folds.merge(shared.load(first + other));
  __syncthreads();
  return folds;
}

// A thread's place in a grid.
template <class Index>
struct Share {
  Index row;
  Index part;
  unsigned thread;
  // The last block may have threads beyond the last row.
  bool has_row;
};

// Gives the total of a row's folds in `pass`. In a launch of split rows it may instead be the
// total of this part, which is then saved. The folds before these have `words_before` words.
template <class Folds, class Index>
OPMILL_DEVICE Folds reduce_row(Folds folds, const Grid& grid, Share<Index> share, int pass,
                               int words_before) {
  if (grid.saved_parts == 0) return reduce_block(folds, grid.row_mask());
  const int64_t total = grid.saved_parts * grid.rows, count = total + grid.rows;
  const Table<Folds, int64_t> saved{
      static_cast<uint32_t*>(grid.scratch) + words_before * count + share.row, count};
  if (pass < grid.pass) return share.has_row ? saved.load(total) : folds;
  if (grid.merges && share.has_row) {
#pragma unroll 1
    for (int64_t part = share.thread; part < grid.saved_parts; part += grid.threads_per_row) {
      folds.merge(saved.load(part * grid.rows));
    }
  }
  folds = reduce_block(folds, grid.row_mask());
  if (grid.saves && share.has_row && share.thread == 0) {
    saved.store(grid.merges ? total : share.part * grid.rows, folds);
  }
  return folds;
}

template <class Folds, class Index>
OPMILL_OUT_OF_LINE Folds reduce_row_out_of_line(Folds folds, const Grid& grid, Share<Index> share,
                                                int pass, int words_before) {
  return reduce_row(folds, grid, share, pass, words_before);
}

}  // namespace opmill::cuda
