// The tools of a scan. The threads of a row scan neighbouring packs together, and carry the total
// to their next ones. The order is fixed, so results repeat bit for bit.
#pragma once

#include "opmill/cuda/launch.h"

namespace opmill::cuda {

template <class Folds>
OPMILL_DEVICE Folds followed(Folds first, const Folds& second) {
  first.merge(second);
  return first;
}

// Among the threads whose numbers differ only in the adjoining bits of `mask`: returns the fold of
// the earlier ones, and leaves that of all in `total`. The whole block must call it.
template <class Folds>
OPMILL_DEVICE Folds scan_threads(Folds& total, unsigned mask) {
  const unsigned own = threadIdx.x;
  Folds before;
#pragma unroll 1
  for (unsigned bit = mask & -mask; bit & mask % kWarp; bit *= 2) {
    const Folds other = of_partner(total, bit);
    if (own & bit) before = followed(other, before);
    total = own & bit ? followed(other, total) : followed(total, other);
  }
  if (mask < kWarp) return before;
  const Table<Folds, unsigned> shared{dynamic_shared<uint32_t>(), blockDim.x};
  const unsigned warps = mask - mask % kWarp, step = warps & -warps;
  shared.store(own, total);
  __syncthreads();
  total = Folds();
#pragma unroll 1
  for (unsigned other = 0; other <= warps; other += step) {
    if (other == (own & warps)) before = followed(total, before);
    total.merge(shared.load((own & ~mask) + other));
  }
  __syncthreads();
  return before;
}

template <class Tile, class Fold>
class Scan {
  using Folds = PerRow<Tile, Fold>;

 public:
  // The fold of all that precedes element k of the pack.
  OPMILL_DEVICE const Fold& operator[](int k) const { return before_[k]; }

  // Scans the thread's own pack.
  template <class... V>
  OPMILL_DEVICE void add(const V (&... inputs)[Tile::kWidth]) {
#pragma unroll
    for (int n = 0; n < Tile::kWidth; ++n) {
      const int k = Tile::kReverse ? Tile::kWidth - 1 - n : n;
      before_[k] = pack_[k];
      pack_[k].add(inputs[k]...);
    }
  }

  // Adds what precedes the pack. The whole block must call it.
  OPMILL_DEVICE void join(const Tile& tile) {
    Folds earlier = followed(carry_, scan_threads(pack_, tile.row_mask()));
    carry_.merge(pack_);
    pack_ = Folds();
#pragma unroll
    for (int k = 0; k < Tile::kWidth; ++k) before_[k] = followed(earlier[k], before_[k]);
  }

  // Starts from the totals that the row's earlier parts saved. The whole block must call it.
  OPMILL_DEVICE void start(const Tile& tile, int slot) {
#pragma unroll 1
    for (int64_t first = 0; first < int64_t(tile.share.part); first += tile.threads) {
      const int64_t part = first + tile.share.thread;
      if (tile.has_row() && part < int64_t(tile.share.part)) {
        pack_ = saved(tile, slot).load(part * tile.grid.rows);
      }
      join(tile);
    }
  }

  OPMILL_DEVICE void save(const Tile& tile, int slot) const {
    if (!tile.has_row() || tile.share.thread > 0) return;
    saved(tile, slot).store(tile.share.part * tile.grid.rows, carry_);
  }

 private:
  static OPMILL_DEVICE Table<Folds, int64_t> saved(const Tile& tile, int slot) {
    constexpr int kWords = Tile::kLargestFold;
    const int64_t count = tile.grid.saved_parts * tile.grid.rows;
    return {static_cast<uint32_t*>(tile.grid.scratch) + slot * kWords * count + tile.share.row,
            count};
  }

  Fold before_[Tile::kWidth];
  Folds pack_;
  Folds carry_;
};

// One launch, or one for each pass if there are too few rows to fill the device.
template <int kOperands, class... Uniforms>
OPMILL_HOST void launch_scan(const char* name, Kernel<kOperands, Uniforms...> kernel,
                             const Shape& shape, const Launch& launch, Uniforms... uniforms) {
  Grid grid = plan_grid(launch, shape, nullptr);
  grid.pass = shape.passes - 1;
  if (grid.parts > 1) {
    grid.pass = 0;
    grid.saved_parts = grid.parts;
    const int64_t words = grid.saved_parts * grid.rows * shape.largest_fold * shape.folds;
    grid.scratch = launch.host->scratch(words * sizeof(uint32_t));
  }
  for (; grid.pass < shape.passes; ++grid.pass) {
    launch_grid(name, kernel, launch, grid, shared_bytes(grid, shape), uniforms...);
  }
}

}  // namespace opmill::cuda
