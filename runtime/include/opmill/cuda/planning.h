// The host code that turns the sizes of a launch into grids.
//
// In a launch whose rows are independent, only a row's length may decide how its threads share it.
#pragma once

#include "opmill/cuda/grid.h"

namespace opmill::cuda {

constexpr int power_of_two_for(int64_t count, int most) {
  return 1 << ceil_log2(smaller<int64_t>(count, most));
}

OPMILL_HOST uint64_t address_in_elements(const Operand& operand) {
  return reinterpret_cast<uintptr_t>(operand.data) / item_size(operand.dtype);
}

// A grid with its sizes, and no blocks yet.
OPMILL_HOST Grid measure(const Launch& launch, const Shape& shape) {
  Grid grid{};
  grid.dims[int(Side::Kept)] = launch.kept_dims;
  grid.dims[int(Side::Looped)] = launch.dims - launch.kept_dims;
  grid.finishes = true;
  grid.rows = grid.packs = grid.parts = 1;
  const int packed_dim = launch.inner == Side::Kept ? 0 : launch.kept_dims;
  const bool is_peeled = shape.form == Form::Peeled;
  const int64_t run = launch.size[packed_dim];
  // However a peeled run lies, it has room for this many.
  const int64_t packs = (is_peeled ? run - (shape.width - 1) : run) / shape.width;
  for (int dim = 0; dim < launch.dims; ++dim) {
    const int64_t size = dim == packed_dim ? packs : launch.size[dim];
    grid.size[slot_of(launch, dim)] = Divisor::of(size);
    (dim < launch.kept_dims ? grid.rows : grid.packs) *= size;
  }
  grid.packs_per_part = larger<int64_t>(grid.packs, 1);
  if (is_peeled) {
    grid.phase = address_in_elements(launch.operands[shape.leader]) % shape.width;
    grid.edges_per_run = Divisor::of(run - packs * shape.width);
    grid.edges = launch.length - grid.packs * shape.width;
  }
  return grid;
}

// Short rows share a small block, which is made of whole warps.
OPMILL_HOST void shape_blocks(Grid& grid, int threads_per_row, int least_rows) {
  const int filling = power_of_two_for(grid.rows, larger(tuning::kFewThreads / threads_per_row, 1));
  grid.threads_per_row = threads_per_row;
  grid.rows_per_block = larger(larger(filling, least_rows), kWarp / threads_per_row);
  grid.blocks_per_part = ceil_div(grid.rows, grid.rows_per_block);
}

// Neighbouring threads take neighbouring packs of a row.
OPMILL_HOST void lie_along(Grid& grid, int threads_per_row, int least_rows = 1) {
  shape_blocks(grid, threads_per_row, least_rows);
  grid.thread_shift = 0;
  grid.row_shift = ceil_log2(threads_per_row);
}

// Neighbouring threads take neighbouring rows, each of which has `work` to share.
OPMILL_HOST void lie_across(Grid& grid, const Launch& launch, int64_t work, int adjacent_rows) {
  // With a whole warp across, the threads of a row merge in one order however large the block is.
  const int rows = launch.independent_rows ? kWarp : power_of_two_for(grid.rows, adjacent_rows);
  const int64_t wanted = ceil_div(work, tuning::kPacksAcross);
  shape_blocks(grid, power_of_two_for(wanted, tuning::kThreads / rows), rows);
  grid.thread_shift = ceil_log2(grid.rows_per_block);
  grid.row_shift = 0;
}

// Enough to take a row in one iteration, and to read whole cache lines.
OPMILL_HOST int usual_threads(const Grid& grid, const Shape& shape) {
  const int adjacent = smaller(tuning::kAdjacentElements / shape.width, kWarp);
  return larger(power_of_two_for(ceil_div(grid.packs, shape.packs_per_thread), shape.max_threads),
                power_of_two_for(grid.packs, adjacent));
}

// The threads of a reduction's row. Fewer share the cost of its merge, and more fill the device.
OPMILL_HOST int folding_threads(const Grid& grid, const Launch& launch, const Shape& shape) {
  const int usual = usual_threads(grid, shape);
  if (launch.independent_rows) return usual;
  const auto filling = [&](int64_t each) {
    const int64_t wanted = multiprocessors() * each / grid.rows;
    return power_of_two_for(smaller(wanted, grid.packs), shape.max_threads);
  };
  if (shape.holds) return larger(usual, filling(tuning::kFewestThreads));
  const int sharing = larger(usual / tuning::kIterationsPerMerge, smaller(usual, kWarp));
  return larger(larger(sharing, smaller(usual, filling(tuning::kBusyThreads))),
                filling(tuning::kFewestThreads));
}

// So many that no thread has too many packs, and the device is full.
OPMILL_HOST int64_t wanted_parts(const Grid& grid, const Launch& launch, const Shape& shape,
                                 int usual_packs) {
  const int64_t packs = ceil_div(grid.packs, grid.threads_per_row);
  if (packs <= 1) return 1;
  const bool folds = shape.folds > 0;
  if (folds && launch.independent_rows) return ceil_div(packs, tuning::kLongestChain);
  const int most_packs = folds              ? tuning::kLongestChain
                         : shape.keeps_axes ? larger(usual_packs, tuning::kPacksPerRowStep)
                                            : usual_packs;
  // Splitting costs a scan another pass.
  const int64_t parts = shape.kind == StageKind::Scan ? 1 : ceil_div(packs, most_packs);
  const int64_t processors = multiprocessors(), blocks = grid.blocks_per_part;
  const bool is_large = launch.rows * launch.length / processors >= tuning::kElementsWorthSplitting;
  const bool is_loaded = packs > tuning::kLoadWorthSplitting * usual_packs;
  if (blocks >= processors || !(is_large || is_loaded)) return parts;
  const int64_t filling = ceil_div(processors * tuning::kBlocksPerMultiprocessor, blocks);
  return larger(parts, smaller(filling, ceil_div(packs * shape.width, tuning::kFewestElements)));
}

// The blocks of a cluster can wait for each other, so a split row needs no second launch, and a
// long one stays in their registers. Returns the number of parts, in a cluster or not.
OPMILL_HOST int64_t try_cluster(Grid& grid, const Launch& launch, const Shape& shape, int64_t parts,
                                const void* kernel) {
  if (grid.threads_per_row < kWarp || shape.listed) return parts;
  if (parts > kLargestCluster && launch.length > tuning::kLongestInCluster) return parts;
  const int64_t holding = shape.holds ? ceil_div(grid.packs, shape.unroll) : 0;
  if ((parts == 1 && holding <= tuning::kThreads) || !has_clusters(kernel)) return parts;
  grid.clustered = true;
  if (parts == 1 && holding <= kLargestCluster * tuning::kThreads) {
    // Small blocks share a multiprocessor, where one loads while another computes.
    lie_along(grid, tuning::kThreads);
  }
  return power_of_two_for(larger(parts, ceil_div(holding, grid.threads_per_row)), kLargestCluster);
}

OPMILL_HOST void split(Grid& grid, int64_t parts) {
  if (parts > 1) {
    const int64_t unit = grid.clustered ? kWarp : grid.threads_per_row;
    grid.packs_per_part = ceil_div(ceil_div(grid.packs, unit), parts) * unit;
    grid.parts = grid.clustered ? parts : ceil_div(grid.packs, grid.packs_per_part);
  }
  grid.neighbours = Divisor::of(grid.clustered ? grid.parts : grid.blocks_per_part);
}

OPMILL_HOST Grid plan_grid(const Launch& launch, const Shape& shape, const void* kernel) {
  Grid grid = measure(launch, shape);
  int64_t parts = 1;
  if (shape.thread_per_row) {
    lie_along(grid, 1);
  } else if (shape.over_parts) {
    lie_across(grid, launch, grid.packs, tuning::kAdjacentRowsInMerge);
  } else if (launch.inner == Side::Kept) {
    lie_across(grid, launch, grid.packs, tuning::kAdjacentRows);
    parts = wanted_parts(grid, launch, shape, tuning::kPacksAcross);
  } else {
    const bool reduces = shape.kind == StageKind::Reduce;
    // Tensors of all sizes can share a launch if their blocks are alike.
    const bool is_flat = shape.listed && launch.rows == 1 && !launch.independent_rows;
    lie_along(grid, is_flat   ? smaller(shape.max_threads, tuning::kThreads)
                    : reduces ? folding_threads(grid, launch, shape)
                              : usual_threads(grid, shape));
    parts = wanted_parts(grid, launch, shape, shape.packs_per_thread);
    if (reduces) parts = try_cluster(grid, launch, shape, parts, kernel);
  }
  split(grid, parts);
  const bool is_one_launch = grid.parts == 1 || grid.clustered;
  grid.holds_rows = is_one_launch && grid.packs_per_part <= grid.threads_per_row * shape.unroll;
  grid.holds_edges = is_one_launch && grid.edges <= grid.threads_per_row * grid.parts;
  return grid;
}

// Memory for the folds of each part of a split row. One more part holds the totals.
OPMILL_HOST void reserve_folds(Grid& grid, const Launch& launch, const Shape& shape) {
  grid.saved_parts = grid.parts;
  const int64_t words = (grid.saved_parts + 1) * grid.rows * shape.all_folds;
  grid.scratch = launch.host->scratch(words * sizeof(uint32_t));
}

// The grids that run a map or a reduction, in order.
class Grids {
 public:
  Grids(const Launch& launch, const Shape& shape, const void* kernel)
      : launch_(launch), shape_(shape), grid_(plan_grid(launch, shape, kernel)) {
    if (shape.kind != StageKind::Reduce || grid_.parts == 1) return;
    reserve_folds(grid_, launch, shape);
    if (grid_.clustered) return;
    // What the last row step overwrites, other blocks of the last pass may still be reading.
    // It then runs in a launch of its own.
    grid_.finishes = !shape.rewrites_rows;
    count_ = shape.rewrites_rows ? 2 * shape.passes : shape.passes + shape.folding_passes;
  }

  int count() const { return count_; }

  Grid operator[](int number) const {
    Grid grid = grid_;
    if (count_ == 1) return grid;
    grid.pass = number / 2;
    grid.saves = true;
    if (number % 2 == 0) return grid;
    grid.packs = grid.edges = 0;
    grid.parts = 1;
    grid.merges = grid.finishes = true;
    grid.saves = grid.pass + 1 < shape_.passes;
    lie_across(grid, launch_, grid.saved_parts, tuning::kAdjacentRowsInMerge);
    split(grid, 1);
    return grid;
  }

 private:
  const Launch& launch_;
  Shape shape_;
  Grid grid_;
  int count_ = 1;
};

}  // namespace opmill::cuda
