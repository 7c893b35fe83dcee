// Sums across rows, taken in a pass along them, as a weight's gradient is beside its input's.
//
// Few blocks run, and each takes many rows. A thread has the same columns of them all, and keeps
// their sums in registers. Each block then writes one *part* of the sums, which the next stage
// adds.
#pragma once

#include "opmill/cuda/launch.h"

namespace opmill::cuda {

template <class Tile, class V, int kOperand>
class ColumnSums {
 public:
  OPMILL_DEVICE explicit ColumnSums(const Tile& tile) : tile_(tile), first_row_(tile.share.row) {}

  // For the thread's pack number `u`.
  template <class Place>
  OPMILL_DEVICE void add(const Place& at, int u, const V (&terms)[Tile::kWidth]) {
    if constexpr (Tile::kGeneral) {
      // It holds no row, so the threads of each have a part in memory.
      V* const sum = part(first_row_) + at.coordinate;
      *sum = tile_.share.row == first_row_ ? terms[0] : *sum + terms[0];
    } else {
#pragma unroll
      for (int k = 0; k < Tile::kWidth; ++k) sums_[u][k].total += terms[k];
    }
  }

  // The whole block must call it.
  OPMILL_DEVICE void save() {
    if constexpr (!Tile::kGeneral) {
#pragma unroll
      for (int u = 0; u < Tile::kUnroll; ++u) {
        Sums sums = reduce_block(sums_[u], blockDim.x - tile_.threads);
        const auto i = tile_.begin + u * tile_.threads;
        if (threadIdx.x >= tile_.threads || i >= tile_.grid.packs) continue;
        V totals[Tile::kWidth];
#pragma unroll
        for (int k = 0; k < Tile::kWidth; ++k) totals[k] = sums[k].total;
        Pack<V, kNative<V>, Tile::kWidth>::of(totals).store(part(blockIdx.x) + i * Tile::kWidth);
      }
    }
  }

 private:
  struct Sum {
    V total = 0;

    OPMILL_DEVICE void merge(const Sum& other) { total += other.total; }
    template <class Change>
    OPMILL_DEVICE void assign(const Sum& from, Change change) {
      total = change(from.total);
    }
  };
  using Sums = Rows<Sum, Tile::kWidth>;

  OPMILL_DEVICE V* part(int64_t number) const {
    const int64_t length = tile_.grid.packs * Tile::kWidth;
    return reinterpret_cast<V*>(tile_.operands[kOperand].data) + number * length;
  }

  const Tile& tile_;
  const typename Tile::Index first_row_;
  Sums sums_[Tile::kUnroll];
};

template <int kOperands, class... Uniforms>
OPMILL_HOST void launch_with_column_sums(const char* name, Kernel<kOperands, Uniforms...> kernel,
                                         const Shape& shape, const Launch& launch,
                                         Uniforms... uniforms) {
  Grid grid = measure(launch, shape);
  const int threads = usual_threads(grid, shape);
  lie_along(grid, threads, tuning::kThreads / threads);
  grid.holds_rows = grid.packs <= threads * shape.unroll;
  if (!shape.general && !grid.holds_rows) throw Error(name, "a row is too long for its registers");
  // Whole waves of blocks, and so many that no chain of additions is long.
  const int64_t wave = multiprocessors() * larger(tuning::kResidentThreads / grid.threads(), 1);
  const int64_t waves = ceil_div(grid.blocks_per_part, wave * tuning::kLongestChain);
  grid.blocks_per_part = smaller(grid.blocks_per_part, waves * wave);
  split(grid, 1);
  launch.host->spread(shape.general ? smaller(grid.rows, grid.blocks() * grid.rows_per_block)
                                    : grid.blocks());
  const size_t sums = grid.threads() * shape.width * (launch.wide ? sizeof(double) : sizeof(float));
  launch_grid(name, kernel, launch, grid, larger(shared_bytes(grid, shape), sums), uniforms...);
}

}  // namespace opmill::cuda
