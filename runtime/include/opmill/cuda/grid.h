// How a launch shares its rows among blocks and threads. planning.h decides it.
//
// A *pack* is the neighbouring elements that a thread loads at once. They lie along a row, or
// across the rows: a thread then works on that many rows together, and the grid counts them as one.
// A block takes some rows, and one *part* of their packs. A *run* is a row's first dimension. Where
// runs start at odd addresses, each is *peeled*: its middle is packs, and the rest are its *edges*.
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
  bool may_double = false;
  bool reverse = false;
  bool spreads = false;
  bool over_parts = false;
  // Whether one launch serves many positions of an op's lists: see members.h.
  bool listed = false;
};

// A specialised instance has a kernel for each way in which a call's elements can move.
enum class Form : uint8_t {
  Packed,  // As whole, aligned packs.
  Peeled,  // The large operands as aligned packs between edges, and the others one by one.
  Narrow,  // One at a time, for any size and address.
};

// What the host knows of a compiled kernel.
struct Shape : Schedule {
  Form form;
  bool general;
  int width;
  // The operand whose addresses say where a peeled run's packs start.
  int leader;
  int unroll;
  int packs_per_thread;
  bool thread_per_row;
  // Whether a later pass uses the packs that an earlier one loaded.
  bool holds;
  // The 32-bit words of a thread's largest exchange of folds, and of all its folds.
  int largest_fold;
  int all_folds;
  int folds;
};

// Where a kernel finds a side's dimension `n` among sizes and strides. The sides grow from the two
// ends, so that those which most calls have are at constant addresses: 0 is the innermost and 1 the
// outermost. Any others follow, from the inside.
OPMILL_INLINE constexpr int slot_of(Side side, int n) {
  return side == Side::Looped ? n : kMaxDims - 1 - n;
}

// The same for a dimension of the launch.
OPMILL_HOST int slot_of(const Launch& launch, int dim) {
  const bool kept = dim < launch.kept_dims;
  const int n = kept ? dim : dim - launch.kept_dims;
  const bool outermost = dim + 1 == (kept ? launch.kept_dims : launch.dims);
  return slot_of(kept ? Side::Kept : Side::Looped, n == 0 ? 0 : outermost ? 1 : n + 1);
}

struct Grid {
  int64_t rows;
  int64_t packs;
  int64_t parts;
  int64_t packs_per_part;
  int64_t blocks_per_part;
  // Neighbouring blocks are the parts of some rows if those form a cluster, and else the rows of
  // one part. This is how many.
  Divisor neighbours;
  bool clustered;
  // A grid of over 2^31 - 1 blocks takes several launches.
  int64_t first_block;
  // Powers of two. Each shift says which bits of threadIdx.x count them.
  int threads_per_row;
  int rows_per_block;
  int thread_shift;
  int row_shift;
  // Whether a thread has one iteration, or one edge, so that later passes find it in registers.
  bool holds_rows;
  bool holds_edges;

  // How far into an aligned pack the leader's first element lies.
  unsigned phase;
  int64_t edges;
  Divisor edges_per_run;

  // Without a cluster, a reduction whose rows are split takes two launches a pass. The first saves
  // a fold for each part, and the second merges them. The passes before `pass` have left their
  // totals in `scratch`.
  int pass;
  bool merges;
  bool saves;
  bool finishes;
  int64_t saved_parts;
  void* scratch;
  // Above 0 in a scatter that adds in fixed point. See scatter.h.
  int fixed_bits;

  // For each side its dimensions, and by slot their sizes. The packed one counts packs.
  int dims[2];
  Divisor size[kMaxDims];

  int64_t blocks() const { return blocks_per_part * parts; }
  int threads() const { return threads_per_row * rows_per_block; }
  // The bits of threadIdx.x in which the threads of a row differ.
  OPMILL_INLINE unsigned row_mask() const { return (threads_per_row - 1) << thread_shift; }
};

}  // namespace opmill::cuda
