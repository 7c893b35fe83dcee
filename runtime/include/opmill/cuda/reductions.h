// Brings the folds of a row together: across a warp, across a block, and through scratch memory
// across the blocks of a cluster or of a launch. The order is fixed, so results repeat bit for bit.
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

  template <class Change>
  OPMILL_DEVICE void assign(const Rows& from, Change change) {
#pragma unroll
    for (int k = 0; k < kRows; ++k) rows[k].assign(from.rows[k], change);
  }
};

// Several folds as one.
template <class First, class... Others>
struct Joined {
  First first;
  Joined<Others...> others;

  static OPMILL_DEVICE Joined of(const First& own, const Others&... rest) {
    return {own, Joined<Others...>::of(rest...)};
  }
  OPMILL_DEVICE void copy_to(First& own, Others&... rest) const {
    own = first, others.copy_to(rest...);
  }
  OPMILL_DEVICE void merge(const Joined& from) {
    first.merge(from.first), others.merge(from.others);
  }
  template <class Change>
  OPMILL_DEVICE void assign(const Joined& from, Change change) {
    first.assign(from.first, change), others.assign(from.others, change);
  }
};

template <class Last>
struct Joined<Last> : Last {
  static OPMILL_DEVICE Joined of(const Last& own) { return {own}; }
  OPMILL_DEVICE void copy_to(Last& own) const { own = *this; }
};

// What another thread of the warp holds: that in `lane`, or that whose lane differs in `bit`.
template <class Folds>
OPMILL_DEVICE Folds of_lane(const Folds& own, unsigned lane) {
  Folds other;
  other.assign(
      own, [lane](auto field) { return decltype(field)(__shfl_sync(kWholeWarp, field, lane)); });
  return other;
}

template <class Folds>
OPMILL_DEVICE Folds of_partner(const Folds& own, unsigned bit) {
  Folds other;
  other.assign(
      own, [bit](auto field) { return decltype(field)(__shfl_xor_sync(kWholeWarp, field, bit)); });
  return other;
}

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

// Merges the folds of the lanes whose numbers differ only in the adjoining bits of `mask`. A merge
// need not commute exactly, so only the first lane's result counts. The whole warp must call it.
template <class Folds>
OPMILL_DEVICE Folds reduce_lanes(Folds folds, unsigned mask) {
  if constexpr (kWordsOf<Folds> <= tuning::kUnrolledFoldWords) {
#pragma unroll
    for (unsigned bit = 1; bit < kWarp; bit *= 2) {
      if (bit & mask) folds.merge(of_partner(folds, bit));
    }
  } else {
#pragma unroll 1
    for (unsigned bit = mask & -mask; bit & mask; bit *= 2) folds.merge(of_partner(folds, bit));
  }
  return folds;
}

// If a row has them, their totals go to the lanes of each.
OPMILL_INLINE constexpr bool has_whole_warps(unsigned mask) { return mask % kWarp == kWarp - 1; }

// As reduce_lanes for threads, each of which gets the total. The whole block must call it.
template <class Folds>
OPMILL_DEVICE Folds reduce_block(Folds folds, unsigned mask) {
  const unsigned own = threadIdx.x, first = own & ~mask;
  const unsigned lanes = mask % kWarp, warps = mask - lanes;
  folds = reduce_lanes(folds, lanes);
  if (warps == 0) return lanes == 0 ? folds : of_lane(folds, first);
  const bool by_lanes = has_whole_warps(mask);
  const Table<Folds, unsigned> shared{dynamic_shared<uint32_t>(), by_lanes ? kWarp : blockDim.x};
  if (!by_lanes || own % kWarp == 0) shared.store(by_lanes ? own / kWarp : own, folds);
  __syncthreads();
  if (by_lanes) {
    folds = shared.load(first / kWarp + (own & warps / kWarp));
    folds = of_lane(reduce_lanes(folds, warps / kWarp), 0);
  } else {
    const unsigned step = warps & -warps;
    folds = shared.load(first);
#pragma unroll 1
    for (unsigned other = step; other <= warps; other += step)
      folds.merge(shared.load(first + other));
  }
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

// A row's place in scratch memory. The folds before these have `words_before` words.
template <class Folds, class Index>
OPMILL_DEVICE Table<Folds, int64_t> saved_folds(const Grid& grid, Index row, int words_before) {
  const int64_t count = (grid.saved_parts + 1) * grid.rows;
  return {static_cast<uint32_t*>(grid.scratch) + words_before * count + row, count};
}

// Merges the totals of a cluster's blocks. All their threads must call it.
template <class Folds, class Index>
OPMILL_DEVICE Folds reduce_cluster(Folds folds, const Grid& grid, Share<Index> share,
                                   int words_before) {
  const auto saved = saved_folds<Folds>(grid, share.row, words_before);
  if (share.has_row && share.thread == 0) saved.store(share.part * grid.rows, folds);
  sync_cluster();
  const unsigned mask = unsigned(grid.parts) - 1;
  if (share.has_row) folds = saved.load((threadIdx.x & mask) * grid.rows);
  return of_lane(reduce_lanes(folds, mask), 0);
}

// Gives the total of a row's folds in `pass`. Where rows are split over launches it may instead be
// the total of this part, which is then saved.
template <class Folds, class Index>
OPMILL_DEVICE Folds reduce_row(Folds folds, const Grid& grid, Share<Index> share, int pass,
                               int words_before) {
  const auto saved = [&] { return saved_folds<Folds>(grid, share.row, words_before); };
  // It comes after the parts.
  const int64_t total = grid.saved_parts;
  if (pass < grid.pass) return share.has_row ? saved().load(total * grid.rows) : folds;
  if (grid.merges && share.has_row) {
#pragma unroll 1
    for (int64_t part = share.thread; part < grid.saved_parts; part += grid.threads_per_row) {
      folds.merge(saved().load(part * grid.rows));
    }
  }
  folds = reduce_block(folds, grid.row_mask());
  if (grid.clustered) return reduce_cluster(folds, grid, share, words_before);
  if (grid.saves && share.has_row && share.thread == 0) {
    saved().store((grid.merges ? total : share.part) * grid.rows, folds);
  }
  return folds;
}

template <class Folds, class Index>
OPMILL_OUT_OF_LINE Folds reduce_row_out_of_line(Folds folds, const Grid& grid, Share<Index> share,
                                                int pass, int words_before) {
  return reduce_row(folds, grid, share, pass, words_before);
}

}  // namespace opmill::cuda
