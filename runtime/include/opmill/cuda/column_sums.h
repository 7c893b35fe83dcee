// Sums across rows, taken in a pass along them, as a weight's gradient is beside its input's.
//
// Few blocks run, and each takes many rows. A thread has the same columns of them all, and keeps
// their sums in registers. Each block or cluster then writes one *part* of the sums, which the next
// stage adds.
#pragma once

#include "opmill/cuda/launch.h"

namespace opmill::cuda {

template <class Tile, class V, int kOperand>
class ColumnSums {
 public:
  OPMILL_DEVICE explicit ColumnSums(const Tile& tile) : tile_(tile), first_row_(tile.share.row) {}

  // For the thread's pack number `u`, or its edge.
  template <class Place>
  OPMILL_DEVICE void add(const Place& at, int u, const V (&terms)[Place::kWidth]) {
    if constexpr (Tile::kGeneral) {
      // It holds no row, so the threads of each have a part in memory.
      V* const sum = part(first_row_) + at.coordinate;
      *sum = tile_.share.row == first_row_ ? terms[0] : *sum + terms[0];
    } else if constexpr (Place::kWidth < Tile::kWidth) {
      edge_ += terms[0];
    } else {
#pragma unroll
      for (int k = 0; k < Tile::kWidth; ++k) sums_[u][k].total += terms[k];
    }
  }

  // The whole block must call it.
  OPMILL_DEVICE void save() {
    if constexpr (Tile::kPeeled) {
      if (first_row_ < tile_.grid.rows) save_peeled(part(first_row_));
    } else if constexpr (!Tile::kGeneral) {
      V* const own = part(first_row_ / tile_.grid.rows_per_block);
#pragma unroll
      for (int u = 0; u < Tile::kUnroll; ++u) {
        Sums sums = reduce_block(sums_[u], blockDim.x - tile_.threads);
        const auto i = tile_.begin + u * tile_.threads;
        if (threadIdx.x >= tile_.threads || i >= tile_.part_end()) continue;
        V totals[Tile::kWidth];
#pragma unroll
        for (int k = 0; k < Tile::kWidth; ++k) totals[k] = sums[k].total;
        Pack<V, kNative<V>, Tile::kWidth>::of(totals).store(own + i * Tile::kWidth);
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

  // The rows of a block start differently, so each has a part of its own.
  OPMILL_DEVICE void save_peeled(V* own) {
#pragma unroll
    for (int u = 0; u < Tile::kUnroll; ++u) {
      const auto i = tile_.begin + u * tile_.threads;
      if (i >= tile_.part_end()) break;
      V* const pack = own + tile_.locate(i).coordinate;
#pragma unroll
      for (int k = 0; k < Tile::kWidth; ++k) pack[k] = sums_[u][k].total;
    }
    const auto edge = tile_.first_edge();
    if (edge < tile_.grid.edges) own[tile_.locate_edge(edge).coordinate] = edge_;
  }

  OPMILL_DEVICE V* part(int64_t number) const {
    const int64_t length = tile_.grid.packs * Tile::kWidth + tile_.grid.edges;
    return reinterpret_cast<V*>(tile_.operands[kOperand].data) + number * length;
  }

  const Tile& tile_;
  const typename Tile::Index first_row_;
  Sums sums_[Tile::kUnroll];
  V edge_ = 0;
};

// Does nothing if no block or cluster can hold a row. The call then runs other stages.
template <int kOperands, class... Uniforms>
OPMILL_HOST void launch_with_column_sums(const char* name, Kernel<kOperands, Uniforms...> kernel,
                                         const Shape& shape, const Launch& launch,
                                         Uniforms... uniforms) {
  Grid grid = measure(launch, shape);
  const int64_t holding = ceil_div(grid.packs, shape.packs_per_thread);
  int threads =
      larger(usual_threads(grid, shape), power_of_two_for(larger<int64_t>(grid.edges, 1), kWarp));
  if (holding > shape.max_threads) {
    if (shape.general || holding > kLargestCluster * shape.max_threads) return;
    if (!has_clusters(reinterpret_cast<const void*>(kernel))) return;
    if (holding <= kLargestCluster * tuning::kThreads) threads = tuning::kThreads;
    grid.clustered = true;
  }
  const int parts = power_of_two_for(ceil_div(holding, threads), kLargestCluster);
  lie_along(grid, threads, tuning::kThreads / threads);
  // Whole waves of blocks, and so many that no chain of additions is long.
  const int resident = multiprocessors() * larger(tuning::kResidentThreads / grid.threads(), 1);
  const int64_t wave = larger(resident / parts, 1);
  const int64_t most = ceil_div(grid.blocks_per_part, wave * tuning::kLongestChain) * wave;
  // Rows that are a multiple of a pack's width apart are peeled alike.
  const int unit = shape.form == Form::Peeled ? larger(shape.width / grid.rows_per_block, 1) : 1;
  grid.blocks_per_part =
      unit * smaller(ceil_div(grid.blocks_per_part, unit), larger<int64_t>(most / unit, 1));
  split(grid, parts);
  if (grid.clustered) reserve_folds(grid, launch, shape);
  grid.holds_rows = !shape.general, grid.holds_edges = true;
  const bool merges_rows = !shape.general && shape.form != Form::Peeled;
  launch.host->spread(merges_rows ? grid.blocks_per_part
                                  : smaller(grid.rows, grid.blocks_per_part * grid.rows_per_block));
  const size_t sums = grid.threads() * shape.width * (launch.wide ? sizeof(double) : sizeof(float));
  launch_grid(name, kernel, launch, grid, larger(shared_bytes(grid, shape), sums), uniforms...);
}

}  // namespace opmill::cuda
