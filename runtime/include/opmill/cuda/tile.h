// A thread's tile: its row, and its packs of that row. A generated kernel is a template over the
// tile's type, which joins what the generator decided (a Schedule) to what the call fixed (a Key).
#pragma once

#include "opmill/cuda/reductions.h"
#include "opmill/cuda/tensors.h"

namespace opmill::cuda {

// The lists of a generated stage.
template <int... kNumbers>
struct Operands {
  template <class Visit>
  static constexpr void each([[maybe_unused]] Visit visit) {
    (visit(kNumbers), ...);
  }
};

template <class... Types>
struct Folds {
  static constexpr int kCount = sizeof...(Types);
  static constexpr int kWords = (0 + ... + kWordsOf<Types>);

  static constexpr int largest() {
    int words = 0;
    ((words = larger(words, kWordsOf<Types>)), ...);
    return words;
  }
};

// The first parameter of every kernel.
template <int kOperands>
struct Arguments {
  Grid grid;
  Operand operands[kOperands];
};

// Where a pack of `kCount` elements starts on one side of the launch: its coordinate in the first
// dimension, and what the other dimensions add to the offset of each operand.
template <class Index, int kOperands, int kCount>
struct Place {
  static constexpr int kWidth = kCount;

  Index coordinate;
  Index others[larger(kOperands, 1)];

  OPMILL_DEVICE Index offset(int operand, Index stride) const {
    return coordinate * stride + (kOperands > 0 ? others[operand] : 0);
  }

  // With no operands, the side has one dimension.
  static OPMILL_DEVICE Place of(Index index, int scale, const Grid& grid, const Operand* operands,
                                int first, int end) {
    Place place{};
    if constexpr (kOperands > 0) {
#pragma unroll 1
      for (int dim = end - 1; dim > first; --dim) {
        const Index quotient = grid.span[dim].divide(index);
        index -= quotient * Index(grid.span[dim].value);
#pragma unroll
        for (int n = 0; n < kOperands; ++n) {
          place.others[n] += quotient * Index(operands[n].stride[dim]);
        }
      }
    }
    place.coordinate = index * scale;
    return place;
  }
};

// The widest pack whose accesses to the large operands adjoin from thread to thread.
template <class Stage>
constexpr int widest_pack(const Key& key) {
  if (key.general) return 1;
  int size = 0;
  Stage::Large::each([&](int n) {
    const OperandKey operand = key.operands[n];
    if (operand.present && operand.stride == Stride::One) size = larger(size, item_size(operand.dtype));
  });
  int width = size == 0 ? 1 : smaller(kWidestAccess / size, Stage::kSchedule.max_width);
  const int row_words = Stage::Folds::kWords + Stage::kSchedule.kept_words;
  const int most_rows = smaller(tuning::kRowWordsAcross / larger(row_words, 1),
                                tuning::kFoldWordsAcross / larger(Stage::Folds::largest(), 1));
  while (width > 1 && (key.inner == Side::Kept ? width > most_rows : key.length % width != 0)) {
    width /= 2;
  }
  return width;
}

// The packs that a thread loads before it computes.
template <class Stage>
constexpr int packs_in_flight(const Key& key, int width) {
  if (key.general) return 1;
  const bool across = key.inner == Side::Kept;
  int packs = width == 1 ? Stage::kSchedule.narrow_elements : larger(Stage::kSchedule.elements / width, 1);
  if (across) packs = smaller(packs, tuning::kPacksAcross);
  int words = 0;
  Stage::Held::each([&](int n) { words += (width * item_size(key.operands[n].dtype) + 3) / 4; });
  // Doubles and 64-bit offsets together leave fewer registers.
  const int budget = key.wide && !key.fits_32_bits ? tuning::kHeldWords / 2 : tuning::kHeldWords;
  while (packs > 1 && packs * words > budget) packs /= 2;
  return key.length == 0 || across ? packs : smaller(packs, key.length / width);
}

template <class Instance, class Stage, int kPackWidth>
class Tile {
 public:
  static constexpr int kOperands = Stage::kSchedule.operands;
  static constexpr bool kKeepsAxes = Stage::kSchedule.keeps_axes;
  static constexpr bool kReverse = Stage::kSchedule.reverse;

  using Real = typename Stage::Real;
  using Arguments = cuda::Arguments<kOperands>;
  // Unsigned, so that the last step of a loop cannot overflow.
  using Index = Conditional<Instance::key.fits_32_bits, uint32_t, uint64_t>;

  static constexpr bool kGeneral = Instance::key.general;
  static constexpr bool kAcross = Instance::key.inner == Side::Kept;
  static constexpr int kWidth = kPackWidth;
  static constexpr int kRows = kAcross ? kWidth : 1;
  static constexpr int kLargestFold = kRows * Stage::Folds::largest();
  static constexpr int kUnroll = packs_in_flight<Stage>(Instance::key, kWidth);
  static constexpr int kMaxThreads = kAcross ? tuning::kThreads : Stage::kSchedule.max_threads;
  // A row this short belongs to one thread, and its loops have constant bounds.
  static constexpr int kShortRow =
      kAcross || Stage::kSchedule.kind == StageKind::Select ? 0 : Instance::key.length / kWidth;

  static constexpr OperandKey key_of(int operand) {
    return kGeneral ? OperandKey{} : Instance::key.operands[operand];
  }

  static constexpr Shape shape() {
    return {Stage::kSchedule,
            kWidth,
            kUnroll,
            kGeneral ? Stage::kSchedule.elements : kUnroll,
            kShortRow > 0,
            kLargestFold,
            kRows * Stage::Folds::kWords,
            Stage::Folds::kCount};
  }

  const Grid& grid;
  const Operand* operands;
  Share<Index> share;
  Place<Index, kKeepsAxes ? kOperands : 0, kRows> row{};
  // The thread takes packs begin, begin + threads, ... of the row, up to end.
  Index begin;
  Index end;
  Index threads;

  OPMILL_DEVICE explicit Tile(const Arguments& arguments)
      : grid(arguments.grid), operands(arguments.operands) {
    const Index block = Index(grid.first_block) + blockIdx.x;
    threads = kShortRow ? 1 : grid.threads_per_row;
    share.thread = threadIdx.x >> grid.thread_shift & (threads - 1);
    share.part = kShortRow ? 0 : grid.blocks_per_part.divide(block);
    share.row = (block - share.part * Index(grid.blocks_per_part.value)) * grid.rows_per_block +
                (threadIdx.x >> grid.row_shift & (grid.rows_per_block - 1));
    share.has_row = share.row < Index(grid.rows);
    if constexpr (kKeepsAxes) {
      row = row.of(share.row, kRows, grid, operands, 0, grid.kept_dims);
    }
    const Index first = share.part * Index(grid.packs_per_part);
    const Index count = smaller(Index(grid.packs_per_part), Index(grid.packs) - first);
    begin = first + share.thread;
    part_end_ = kShortRow ? kShortRow : first + count;
    end = share.has_row ? part_end_ : 0;
  }

  OPMILL_DEVICE bool has_row() const { return share.has_row; }

  OPMILL_DEVICE unsigned row_mask() const { return kShortRow ? 0 : grid.row_mask(); }

  // Whether any thread of the block has a pack when this one is at `index`.
  OPMILL_DEVICE bool in_part(Index index) const { return index - share.thread < part_end_; }

  // Pack `index` of the row, in the order of the stage's passes.
  OPMILL_DEVICE auto locate(Index index) const {
    if constexpr (kReverse) index = Index(grid.packs) - 1 - index;
    using Found = Place<Index, Stage::kSchedule.one_dimension ? 0 : kOperands, kWidth>;
    return Found::of(index, kWidth / kRows, grid, operands, grid.kept_dims, grid.dims);
  }

  // For the operands that have one element a row.
  OPMILL_DEVICE Place<Index, 0, kRows> row_start() const { return {}; }

  // Where a pass of a reduction begins. It is empty if an earlier launch has made it.
  OPMILL_DEVICE Index begin_pass(int pass) const {
    return !kShortRow && pass < grid.pass ? end : begin;
  }

  // Whether the packs that an earlier pass loaded are the whole row.
  OPMILL_DEVICE bool holds_row() const { return kShortRow ? kShortRow <= kUnroll : grid.holds_rows; }

  // Gives all threads of a row its totals. Returns false if the row is split over blocks, and the
  // next launch takes over from here. The whole block must call it.
  template <class... Totals>
  OPMILL_DEVICE bool reduce(int pass, Totals&... totals) {
    if constexpr (kShortRow == 0) (reduce_one(pass, totals), ...);
    return kShortRow || pass < grid.pass || !grid.saves;
  }

  // Whether this thread stores what there is one of in a row.
  OPMILL_DEVICE bool finishes_row() const {
    return grid.finishes && share.has_row && share.part == 0 && share.thread == 0;
  }

 private:
  template <class Total>
  OPMILL_DEVICE void reduce_one(int pass, Total& total) {
    if constexpr (kGeneral) {
      total = reduce_row_out_of_line(total, grid, share, pass, saved_words_);
    } else {
      total = reduce_row(total, grid, share, pass, saved_words_);
    }
    saved_words_ += kWordsOf<Total>;
  }

  Index part_end_;
  int saved_words_ = 0;
};

template <class Tile, class T>
using PerRow = Rows<T, Tile::kRows>;

// The type that an instance computes its floats in.
template <class Instance>
using Real = Conditional<Instance::key.wide, double, float>;

// The two general instances differ only in `wide`, which the schedule has already taken in. A stage
// that has one floating type then has one general kernel.
template <class Instance>
using Distinct = Conditional<Instance::key.general, General<false>, Instance>;

// One element at a time, for any size and address.
template <class Instance, class Stage>
using NarrowTile = Tile<Distinct<Instance>, Stage, 1>;

// Whole aligned packs. It is the narrow tile where the key allows none.
template <class Instance, class Stage>
using PackedTile = Tile<Distinct<Instance>, Stage, widest_pack<Stage>(Instance::key)>;

}  // namespace opmill::cuda
