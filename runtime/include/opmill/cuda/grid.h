// How a launch shares its rows among blocks and threads, and the host code that decides it.
//
// A *pack* is the neighbouring elements that a thread loads at once. They lie along a row, or
// across the rows: a thread then works on that many rows together, and the grid counts them as one.
// A block takes some rows, and one *part* of their packs.
#pragma once

#include "opmill/cuda/base.h"
#include "opmill/cuda/tuning.h"

namespace opmill::cuda {

enum class StageKind : uint8_t { Map, Reduce, Scan, Scatter, Select };

// What the generator decided for a stage. codegen/passes/schedule_cuda.py explains the fields.
struct Schedule {
  StageKind kind;
  int operands;
  int passes;
  // The first passes fold values. At most the last one does not.
  int folding_passes;
  int kept_words;
  bool keeps_axes;
  bool one_dimension;
  bool rewrites_rows;
  int max_width;
  int elements;
  int narrow_elements;
  int max_threads;
  bool reverse = false;
};

// What the host knows of a compiled kernel.
struct Shape : Schedule {
  int width;
  int unroll;
  int packs_per_thread;
  bool thread_per_row;
  // The 32-bit words of a thread's largest fold, and of all its folds.
  int largest_fold;
  int all_folds;
  int folds;
};

struct Grid {
  int64_t rows;
  int64_t packs;
  int64_t packs_per_part;
  // The blocks that share one part of all rows.
  Divisor blocks_per_part;
  // A grid of over 2^31 - 1 blocks takes several launches.
  int64_t first_block;
  // Powers of two. Each shift says which bits of threadIdx.x count them.
  int threads_per_row;
  int rows_per_block;
  int thread_shift;
  int row_shift;
  // Whether each pass is one iteration, so that what the first loads is still in registers.
  bool holds_rows;

  // A reduction whose rows are split takes two launches a pass. The first saves a fold for each
  // part, and the second merges them. The passes before `pass` have left their totals in `scratch`.
  int pass;
  bool merges;
  bool saves;
  bool finishes;
  int64_t saved_parts;
  void* scratch;

  // For each dimension of the launch, the packs that the earlier ones of its side span.
  int kept_dims;
  int dims;
  Divisor span[kMaxDims];

  int64_t parts() const { return larger<int64_t>(ceil_div(packs, packs_per_part), 1); }
  int64_t blocks() const { return blocks_per_part.value * parts(); }
  int threads() const { return threads_per_row * rows_per_block; }
  // The bits of threadIdx.x in which the threads of a row differ.
  OPMILL_INLINE unsigned row_mask() const { return (threads_per_row - 1) << thread_shift; }
};

constexpr int power_of_two_for(int64_t count, int most) {
  return 1 << ceil_log2(smaller<int64_t>(count, most));
}

// A grid with its sizes, and no blocks yet.
OPMILL_HOST Grid measure(const Launch& launch, int width) {
  Grid grid{};
  grid.kept_dims = launch.kept_dims;
  grid.dims = launch.dims;
  grid.finishes = true;
  const int packed_dim = launch.inner == Side::Kept ? 0 : launch.kept_dims;
  grid.rows = grid.packs = 1;
  for (int dim = 0; dim < launch.dims; ++dim) {
    int64_t& count = dim < launch.kept_dims ? grid.rows : grid.packs;
    grid.span[dim] = Divisor::of(count);
    count *= dim == packed_dim ? launch.size[dim] / width : launch.size[dim];
  }
  grid.packs_per_part = larger<int64_t>(grid.packs, 1);
  return grid;
}

// Short rows share a small block, which is made of whole warps.
OPMILL_HOST void shape_blocks(Grid& grid, int threads_per_row, int least_rows) {
  const int filling = power_of_two_for(grid.rows, larger(tuning::kFewThreads / threads_per_row, 1));
  grid.threads_per_row = threads_per_row;
  grid.rows_per_block = larger(larger(filling, least_rows), kWarp / threads_per_row);
  grid.blocks_per_part = Divisor::of(ceil_div(grid.rows, grid.rows_per_block));
}

// Neighbouring threads take neighbouring packs of a row.
OPMILL_HOST void lie_along(Grid& grid, int threads_per_row) {
  shape_blocks(grid, threads_per_row, 1);
  grid.thread_shift = 0;
  grid.row_shift = ceil_log2(threads_per_row);
}

// Neighbouring threads take neighbouring rows, each of which has `work` to share.
OPMILL_HOST void lie_across(Grid& grid, int64_t work, int adjacent_rows) {
  const int rows = power_of_two_for(grid.rows, adjacent_rows);
  const int64_t wanted = ceil_div(work, tuning::kPacksAcross);
  shape_blocks(grid, power_of_two_for(wanted, tuning::kThreads / rows), rows);
  grid.thread_shift = ceil_log2(grid.rows_per_block);
  grid.row_shift = 0;
}

// Splits the rows so that no thread has too many packs, and the device is full.
OPMILL_HOST void split(Grid& grid, const Launch& launch, const Shape& shape, int usual_packs) {
  const int64_t packs = ceil_div(grid.packs, grid.threads_per_row);
  if (packs <= 1) return;
  const int most_packs = shape.kind == StageKind::Reduce ? tuning::kLongestChain
                         : shape.keeps_axes ? larger(usual_packs, tuning::kPacksPerRowStep)
                                            : usual_packs;
  // Splitting costs a scan another pass.
  int64_t parts = shape.kind == StageKind::Scan ? 1 : ceil_div(packs, most_packs);
  const int64_t processors = multiprocessors(), blocks = grid.blocks_per_part.value;
  const bool is_large = launch.rows * launch.length / processors >= tuning::kElementsWorthSplitting;
  if (blocks < processors && (is_large || packs > tuning::kLoadWorthSplitting * usual_packs)) {
    const int64_t filling = ceil_div(processors * tuning::kBlocksPerMultiprocessor, blocks);
    parts = larger(parts, smaller(filling, ceil_div(packs * shape.width, tuning::kFewestElements)));
  }
  grid.packs_per_part = ceil_div(packs, parts) * grid.threads_per_row;
}

OPMILL_HOST Grid plan_grid(const Launch& launch, const Shape& shape) {
  Grid grid = measure(launch, shape.width);
  // Rows never add to the same element, so one thread a row fixes the order of a scatter's sums.
  if (shape.thread_per_row || (shape.kind == StageKind::Scatter && launch.deterministic)) {
    lie_along(grid, 1);
  } else if (launch.inner == Side::Kept) {
    lie_across(grid, grid.packs, tuning::kAdjacentRows);
    split(grid, launch, shape, tuning::kPacksAcross);
  } else {
    const int adjacent = smaller(tuning::kAdjacentElements / shape.width, kWarp);
    const int64_t wanted = ceil_div(grid.packs, shape.packs_per_thread);
    lie_along(grid, larger(power_of_two_for(wanted, shape.max_threads),
                           power_of_two_for(grid.packs, adjacent)));
    split(grid, launch, shape, shape.packs_per_thread);
  }
  grid.holds_rows = grid.parts() == 1 && grid.packs <= grid.threads_per_row * shape.unroll;
  return grid;
}

// The grids that run a map, a reduction or a scatter, in order.
class Grids {
 public:
  Grids(const Launch& launch, const Shape& shape) : shape_(shape), grid_(plan_grid(launch, shape)) {
    if (shape.kind != StageKind::Reduce || grid_.parts() == 1) return;
    grid_.saved_parts = grid_.parts();
    // One more part holds the totals.
    const int64_t words = (grid_.saved_parts + 1) * grid_.rows * shape.all_folds;
    grid_.scratch = launch.host->scratch(words * sizeof(uint32_t));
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
    grid.packs = 0;
    grid.merges = grid.finishes = true;
    grid.saves = grid.pass + 1 < shape_.passes;
    lie_across(grid, grid.saved_parts, tuning::kAdjacentRowsInMerge);
    return grid;
  }

 private:
  Shape shape_;
  Grid grid_;
  int count_ = 1;
};

}  // namespace opmill::cuda
