// A thread's tile: its row, and its packs of that row. A generated kernel is a template over the
// tile's type, which joins what the generator decided (a Schedule) to what the call fixed (a Key).
#pragma once

#include "opmill/cuda/roles.h"
#include "opmill/cuda/tensors.h"

namespace opmill::cuda {

// The first parameter of every kernel.
template <int kOperands>
struct Arguments {
  Grid grid;
  Operand operands[kOperands];
};

// Where a pack of `kCount` elements starts on one side of the launch: its coordinate in the first
// dimension, and what the other dimensions add to the offset of each operand.
template <class Index, Side kSide, int kOperands, int kCount>
struct Place {
  static constexpr int kWidth = kCount;

  Index coordinate;
  Index others[larger(kOperands, 1)];

  OPMILL_DEVICE Index offset(int operand, Index stride) const {
    return coordinate * stride + (kOperands > 0 ? others[operand] : 0);
  }

  // Of item `index`, where the first dimension has `run` items. With no operands, it is the only
  // one.
  static OPMILL_DEVICE Place of(Index index, const Divisor& run, const Grid& grid,
                                const Operand* operands) {
    Place place{index};
    if constexpr (kOperands > 0) {
      const int dims = grid.dims[int(kSide)];
      if (dims == 1) return place;
      Index rest = run.divide(index);
      place.coordinate -= rest * Index(run.value);
#pragma unroll 1
      for (int dim = 2; dim < dims; ++dim) {
        const Divisor& size = grid.size[slot_of(kSide, dim)];
        const Index quotient = size.divide(rest);
        place.advance(rest - quotient * Index(size.value), dim, operands);
        rest = quotient;
      }
      place.advance(rest, 1, operands);
    }
    return place;
  }

 private:
  OPMILL_DEVICE void advance(Index steps, int dim, const Operand* operands) {
#pragma unroll
    for (int n = 0; n < kOperands; ++n) {
      others[n] += steps * Index(operands[n].stride[slot_of(kSide, dim)]);
    }
  }
};

// The widest pack whose accesses to the large operands adjoin from thread to thread.
template <class Stage>
constexpr int widest_pack(const Key& key) {
  if (key.general || (Stage::kSchedule.spreads && key.inner == Side::Kept)) return 1;
  int size = 0;
  Stage::Large::each([&](int n) {
    const OperandKey operand = key.operands[n];
    const int members = role_in<Stage>(n).members;
    if (operand.present && (operand.stride == Stride::One || members > 1)) {
      size = larger(size, members * item_size(operand.dtype));
    }
  });
  if (size == 0 || size > kWidestAccess) return 1;
  int width = smaller(kWidestAccess / size, Stage::kSchedule.max_width);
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
  constexpr Schedule schedule = Stage::kSchedule;
  if (key.general) return 1;
  if (schedule.spreads) return larger(schedule.elements / (key.wide ? 2 : 1) / width, 1);
  const bool across = key.inner == Side::Kept;
  int packs = width == 1 ? schedule.narrow_elements : larger(schedule.elements / width, 1);
  int words = 0;
  Stage::Held::each([&](int n) { words += (width * item_size(key.operands[n].dtype) + 3) / 4; });
  const bool is_light = width > 1 && !key.wide && 2 * packs * words <= tuning::kLightWords;
  if (schedule.may_double && is_light) packs *= 2;
  if (across) packs = smaller(packs, tuning::kPacksAcross);
  // Doubles and 64-bit offsets together leave fewer registers.
  const int budget = key.wide && !key.fits_32_bits ? tuning::kHeldWords / 2 : tuning::kHeldWords;
  while (packs > 1 && packs * words > budget) packs /= 2;
  return key.length == 0 || across ? packs : smaller(packs, key.length / width);
}

// The operand whose addresses say where a peeled run's packs start.
template <class Stage>
constexpr int leader_of(const Key& key) {
  int leader = 0;
  Stage::Large::each([&](int n) {
    const bool is_dense = !key.general && key.operands[n].stride == Stride::One;
    if (is_dense && !Stage::Gathered::has(n)) leader = n;
  });
  return leader;
}

template <class Instance, class Stage, Form kOwnForm>
class Tile {
  static constexpr Schedule kSchedule = Stage::kSchedule;

 public:
  static constexpr int kOperands = kSchedule.operands;
  static constexpr bool kKeepsAxes = kSchedule.keeps_axes;
  static constexpr bool kReverse = kSchedule.reverse;

  using Real = typename Stage::Real;
  using Arguments = cuda::Arguments<kOperands>;
  // Unsigned, so that the last step of a loop cannot overflow.
  using Index = Conditional<Instance::key.fits_32_bits, uint32_t, uint64_t>;

  static constexpr bool kGeneral = Instance::key.general;
  static constexpr bool kAcross = Instance::key.inner == Side::Kept;
  static constexpr Form kForm = kOwnForm;
  static constexpr bool kPeeled = kForm == Form::Peeled;
  static constexpr int kWidth = kForm == Form::Narrow ? 1 : widest_pack<Stage>(Instance::key);
  static constexpr int kRows = kAcross ? kWidth : 1;
  // Small folds of one pass go from thread to thread together.
  static constexpr bool kJoinsFolds = kSchedule.kind == StageKind::Reduce && !kAcross &&
                                      Stage::Folds::kWords <= tuning::kJoinedWords;
  static constexpr int kLargestFold =
      kJoinsFolds ? Stage::Folds::kWords : kRows * Stage::Folds::largest();
  static constexpr int kUnroll = packs_in_flight<Stage>(Instance::key, kWidth);
  static constexpr int kMaxThreads =
      kAcross && !kSchedule.spreads ? tuning::kThreads : kSchedule.max_threads;
  // A row this short belongs to one thread, and its loops have constant bounds.
  static constexpr int kShortRow =
      kAcross || kSchedule.spreads || kSchedule.kind == StageKind::Select
          ? 0
          : Instance::key.length / kWidth;
  static constexpr bool kOneIteration =
      kSchedule.spreads ? !kGeneral : kShortRow > 0 && kShortRow <= kUnroll;
  static constexpr int kLeader = leader_of<Stage>(Instance::key);

  static constexpr const Key& key() { return Instance::key; }
  // Whether the elements of a pack all have the same indices into the gathered operands.
  static constexpr bool shares_indices() {
    bool all = kForm == Form::Packed;
    Stage::Indices::each([&](int n) { all &= key_of(n).stride == Stride::Zero; });
    return all;
  }
  static constexpr Role role_of(int operand) { return role_in<Stage>(operand); }
  static constexpr OperandKey key_of(int operand) {
    return kGeneral ? OperandKey{} : Instance::key.operands[operand];
  }

  static constexpr bool rounds_to_16_bits() {
    bool all = !kGeneral;
    Stage::Rounded::each([&](int n) {
      const OperandKey own = key_of(n);
      all &= !own.present || own.dtype == Dtype::Float16 || own.dtype == Dtype::BFloat16;
    });
    return all;
  }

  static constexpr Shape shape() {
    return {Stage::kSchedule,
            kForm,
            kGeneral,
            kWidth,
            kLeader,
            kUnroll,
            kGeneral ? kSchedule.elements : kUnroll,
            kShortRow > 0,
            !kGeneral && kSchedule.passes > 1 && Stage::Held::kCount > 0,
            kLargestFold,
            kRows * Stage::Folds::kWords,
            Stage::Folds::kCount};
  }

  const Grid& grid;
  const Operand* operands;
  Share<Index> share;
  Place<Index, Side::Kept, kKeepsAxes ? kOperands : 0, kRows> row{};
  // The thread takes packs begin, begin + threads, ... of the row, up to end.
  Index begin;
  Index end;
  Index threads;

  OPMILL_DEVICE explicit Tile(const Arguments& arguments)
      : Tile(arguments.grid, arguments.operands, nullptr) {}

  // A member of a list has its own `data` for each operand.
  OPMILL_DEVICE Tile(const Grid& grid, const Operand* operands, char* const* data)
      : grid(grid), operands(operands), data_(data) {
    Index block = Index(grid.first_block) + blockIdx.x;
    threads = kShortRow ? 1 : grid.threads_per_row;
    share.thread = threadIdx.x >> grid.thread_shift & (threads - 1);
    share.part = 0;
    if constexpr (kShortRow == 0) {
      const Index far = grid.neighbours.divide(block),
                  near = block - far * Index(grid.neighbours.value);
      const bool clustered = kSchedule.kind == StageKind::Reduce && grid.clustered;
      share.part = clustered ? near : far, block = clustered ? far : near;
    }
    const Index first = share.part * Index(grid.packs_per_part);
    begin = first + share.thread;
    part_end_ = kShortRow ? kShortRow : smaller<Index>(first + grid.packs_per_part, grid.packs);
    enter(block * grid.rows_per_block + place_in_block());
  }

  // In a stage with column sums, a block takes many rows. False if it has had its last.
  OPMILL_DEVICE bool next_row() {
    enter(share.row + Index(grid.blocks_per_part) * grid.rows_per_block);
    saved_words_ = 0;
    return share.row - place_in_block() < Index(grid.rows);
  }

  OPMILL_DEVICE char* const& data_of(int operand) const {
    return kSchedule.listed ? data_[operand] : operands[operand].data;
  }

  OPMILL_DEVICE bool has_row() const { return share.has_row; }

  OPMILL_DEVICE unsigned row_mask() const { return kShortRow ? 0 : grid.row_mask(); }

  // Where the thread's packs end, whether or not it has a row.
  OPMILL_DEVICE Index part_end() const { return part_end_; }

  // Whether any thread of the block has a pack when this one is at `index`.
  OPMILL_DEVICE bool in_part(Index index) const { return index - share.thread < part_end_; }

  // Pack `index` of the row, in the order of the stage's passes.
  OPMILL_DEVICE auto locate(Index index) const {
    if constexpr (kReverse) index = Index(grid.packs) - 1 - index;
    auto at = InRow<kWidth>::of(index, grid.size[slot_of(Side::Looped, 0)], grid, operands);
    at.coordinate = at.coordinate * (kWidth / kRows) + head_of(at);
    return at;
  }

  // The edges go to the row's last threads first, which have the fewest packs.
  OPMILL_DEVICE Index first_edge() const {
    return edge_step() - 1 - (share.part * threads + share.thread);
  }
  OPMILL_DEVICE Index edge_step() const { return Index(grid.parts) * threads; }
  // None if an earlier launch has made the pass.
  OPMILL_DEVICE Index edges(int pass = 0) const {
    return share.has_row && pass >= grid.pass ? Index(grid.edges) : 0;
  }

  OPMILL_DEVICE auto locate_edge(Index index) const {
    auto at = InRow<1>::of(index, grid.edges_per_run, grid, operands);
    const Index middle = Index(grid.size[slot_of(Side::Looped, 0)].value) * kWidth;
    if (at.coordinate >= head_of(at)) at.coordinate += middle;
    return at;
  }

  // For the operands that have one element a row.
  OPMILL_DEVICE Place<Index, Side::Looped, 0, kRows> row_start() const { return {}; }

  template <class Source>
  OPMILL_DEVICE auto load_row(const Source& tensor) const {
    decltype(tensor.load(row_start())) pack{};
    if (share.has_row) pack = tensor.load(row_start());
    return pack;
  }

  // Where a pass of a reduction begins. It is empty if an earlier launch has made it.
  OPMILL_DEVICE Index begin_pass(int pass) const {
    return !kShortRow && !kSchedule.spreads && pass < grid.pass ? end : begin;
  }

  // Where the iteration after the one at `first` begins.
  OPMILL_DEVICE Index after(Index first) const {
    return kOneIteration ? ~Index(0) : first + kUnroll * threads;
  }

  // Whether the packs that an earlier pass loaded are all of the thread's.
  OPMILL_DEVICE bool holds_row() const { return kOneIteration || (!kShortRow && grid.holds_rows); }
  OPMILL_DEVICE bool holds_edges() const { return grid.holds_edges; }

  // Waits for all the threads of the row that this launch has. The whole block must call it.
  OPMILL_DEVICE void wait_for_row() const { grid.clustered ? sync_cluster() : __syncthreads(); }

  // Gives all threads of a row its totals. Returns false if the row is split over blocks, and the
  // next launch takes over from here. The whole block must call it.
  template <class... Totals>
  OPMILL_DEVICE bool reduce(int pass, Totals&... totals) {
    if constexpr (kShortRow == 0 && kJoinsFolds && sizeof...(Totals) > 1) {
      auto all = Joined<Totals...>::of(totals...);
      reduce_one(pass, all);
      all.copy_to(totals...);
    } else if constexpr (kShortRow == 0) {
      (reduce_one(pass, totals), ...);
    }
    return kShortRow || kSchedule.spreads || pass < grid.pass || !grid.saves;
  }

  // Whether this thread stores what there is one of in a row.
  OPMILL_DEVICE bool finishes_row() const {
    return grid.finishes && share.has_row && share.part == 0 && share.thread == 0;
  }

 private:
  template <int kCount>
  using InRow = Place<Index, Side::Looped, kSchedule.one_dimension ? 0 : kOperands, kCount>;

  OPMILL_DEVICE Index place_in_block() const {
    return threadIdx.x >> grid.row_shift & (grid.rows_per_block - 1);
  }

  OPMILL_DEVICE void enter(Index number) {
    share.row = number;
    share.has_row = number < Index(grid.rows);
    end = share.has_row ? part_end_ : 0;
    if constexpr (kKeepsAxes) {
      row = row.of(number, grid.size[slot_of(Side::Kept, 0)], grid, operands);
      row.coordinate *= kRows;
    }
  }

  // The edges that come before the first pack of a run.
  template <class At>
  OPMILL_DEVICE Index head_of(const At& at) const {
    const Index stride = Index(operands[kLeader].stride[slot_of(Side::Kept, 0)]);
    const Index start = grid.phase + row.offset(kLeader, stride) + at.offset(kLeader, 0);
    return kPeeled ? (0 - start) % kWidth : 0;
  }

  template <class Total>
  OPMILL_DEVICE void reduce_one(int pass, Total& total) {
    if constexpr (kGeneral) {
      total = reduce_row_out_of_line(total, grid, share, pass, saved_words_);
    } else if constexpr (kSchedule.spreads || kSchedule.over_parts) {
      total = reduce_block(total, grid.row_mask());
      if (kSchedule.spreads && grid.clustered)
        total = reduce_cluster(total, grid, share, saved_words_);
    } else {
      total = reduce_row(total, grid, share, pass, saved_words_);
    }
    saved_words_ += kWordsOf<Total>;
  }

  char* const* data_;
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

// What a thread has loaded of a tensor, and not yet used.
template <class Source>
struct Held {
  typename Source::template Loaded<Source::kWidth> packs[Source::kUnroll];
  typename Source::template Loaded<1> edge;

  OPMILL_DEVICE auto& operator[](int u) { return packs[u]; }
};

// That form, or the narrow one if the key does not allow it.
template <class Stage>
constexpr Form possible_form(const Key& key, Form form) {
  const bool has_packs = widest_pack<Stage>(key) > 1;
  const bool allows = form == Form::Packed
                          ? has_packs || (!key.general && Stage::Interleaved::kCount > 0)
                          : has_packs && key.inner == Side::Looped && key.length == 0;
  return allows ? form : Form::Narrow;
}

template <class Instance, class Stage, Form kForm>
using TileOf = Tile<Distinct<Instance>, Stage, possible_form<Stage>(Instance::key, kForm)>;

}  // namespace opmill::cuda
