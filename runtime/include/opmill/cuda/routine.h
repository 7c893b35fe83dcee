// Runs a routine on a GPU. opmill/routine.h has the words.
//
// A *team* of threads takes one *unit* of an item: a row, or some neighbouring packs of its lanes.
// Its *members* share the elements of each pass. A team lies within a warp, or is a whole block.
// The threads of those take the same turns, so one without work goes through the motions and is
// not *live*.
//
// In *ordered* mode a block goes through all items in turn, and takes those with its own indices.
// An element's writes then come from one thread, and need no atomics.
#pragma once

#include "opmill/cuda/in_place.h"

namespace opmill::cuda {

template <int kOperands>
struct RoutineArguments {
  routine::Space space;
  // A team's threads side by side, and its members. Powers of two, by their exponents.
  int across_bits, member_bits;
  // The units of a row. The blocks from `item_blocks` on take the marks of long segments. They come
  // last, so that the next phase finds their pieces in L2.
  int64_t stretches, item_blocks, blocks;
  int64_t piece, marks;
  int phase;
  // Not 0 in ordered mode.
  int owners;
  uint32_t* saved;
  // The segment of each mark, which the first phase searches for.
  int64_t* marked;
  Operand operands[kOperands];
};

// The elements of the narrowest operand that fill 128 bits. Masks do not count.
template <class Instance, class Stage>
constexpr int pack_width() {
  constexpr auto kShape = Stage::kShape;
  if (Instance::key.general || (kShape.by_segments && !kShape.across)) return 1;
  int narrowest = kWidestAccess;
  bool has_bytes = false;
  for (int n = 0; n < kShape.kOperands; ++n) {
    const OperandKey& own = Instance::key.operands[n];
    if (!kShape.packed[n] || !own.present) continue;
    has_bytes |= item_size(own.dtype) == 1;
    if (item_size(own.dtype) > 1) narrowest = smaller(narrowest, item_size(own.dtype));
  }
  return narrowest == kWidestAccess && has_bytes ? kWidestAccess : kWidestAccess / narrowest;
}

template <class Own, class Stage, class Float, int kPackWidth>
class RoutineTile {
  static constexpr int kOperands = decltype(Stage::kShape)::kOperands;
  static constexpr bool kAcross = Stage::kShape.across, kBySegments = Stage::kShape.by_segments;
  static constexpr bool kCollides = Stage::kShape.collides;
  static constexpr bool kLanesCollide = Stage::kShape.lanes_collide;
  static constexpr int kLoops = Stage::kShape.loops;

  // A member's elements of one piece at most. With a count, an unrolled loop has no exit between
  // its elements, and their loads overlap.
  struct Counted {
    int64_t first;
    int step, count, done = 0;

    OPMILL_DEVICE Counted begin() const { return *this; }
    OPMILL_DEVICE int end() const { return count; }
    OPMILL_DEVICE int64_t operator*() const { return first; }
    OPMILL_DEVICE void operator++() { first += step, ++done; }
    OPMILL_DEVICE bool operator!=(int end) const { return done < end; }
  };
  using Span = Conditional<kAcross, Counted, Strided>;

  // It has one span.
  struct Once {
    Span span;
    bool is_left;

    OPMILL_DEVICE Once begin() const { return *this; }
    OPMILL_DEVICE bool end() const { return false; }
    OPMILL_DEVICE Span operator*() const { return span; }
    OPMILL_DEVICE void operator++() { is_left = false; }
    OPMILL_DEVICE bool operator!=(bool) const { return is_left; }
  };

 public:
  using Instance = Own;
  using Shape = Stage;
  using Real = Float;
  using Arguments = RoutineArguments<kOperands>;
  static constexpr int kWidth = kPackWidth;
  static constexpr int kSavedWords = Stage::kShape.fold_bytes(sizeof(Real)) / 4;

  const Arguments& arguments;
  int64_t offsets[kOperands] = {};

  OPMILL_DEVICE explicit RoutineTile(const Arguments& own) : arguments(own), block_(blockIdx.x) {}

  OPMILL_DEVICE bool is_contended() const { return kCollides && !is_ordered(); }
  OPMILL_DEVICE bool is_live() const { return is_live_; }
  OPMILL_DEVICE bool has_valid_bounds() const { return is_valid_; }
  OPMILL_DEVICE int64_t size(int loop) const { return arguments.space.size[loop]; }
  OPMILL_DEVICE Once in_parts(Span span) const { return {span, true}; }

  // Fails after this item, since a branch here would keep later loads from starting. An access at
  // a bad index does nothing meanwhile.
  OPMILL_DEVICE void check_index(bool is_inside, const char* message) {
    fault_ = is_inside || !is_live_ ? fault_ : message;
  }

  template <class Tensor, class V>
  OPMILL_DEVICE void fill_outside(const Tensor& tensor, V value) {
    if (arguments.phase > 0) return;
    const routine::Span whole = segments().whole();
    const int64_t count = size(1) - (whole.last - whole.first), lanes = kAcross ? size(0) : 1;
#pragma unroll 1
    for (int64_t left : across_grid(count * lanes * arguments.space.rows)) {
      const int64_t lane = routine::next_digit(left, lanes),
                    place = routine::next_digit(left, count);
      row_ = left, locate(0);
      tensor.along(0, lane)
          .along(1, place < whole.first ? place : place + size(1) - count)
          .store(value);
    }
  }

  OPMILL_DEVICE bool next_item() {
    if (fault_) fail(fault_);
    if (is_ordered() && item_ >= 0 && ++item_ < arguments.space.items) return locate(item_), true;
    for (; block_ < arguments.blocks; block_ += gridDim.x) {
      enter_block();
      // Most marks lie in short segments.
      if (is_piece_ && !__any_sync(kWholeWarp, is_live_)) continue;
      block_ += gridDim.x;
      return locate(kBySegments ? own_.segment : item_), true;
    }
    return false;
  }

  template <class... Indices>
  OPMILL_DEVICE bool owns(Indices... indices) const {
    return !is_ordered() || routine::owner_of(arguments.owners, indices...) == owner_;
  }

  template <class Run>
  OPMILL_DEVICE void each_row(Run run) const {
    run();
  }

  template <class Run>
  OPMILL_DEVICE void each_group(Run run) {
    const int thread = threadIdx.x & ((1 << arguments.across_bits) - 1);
    int64_t first = ((stretch_ << arguments.across_bits) + thread) * kWidth;
    if constexpr (kBySegments) {
      is_live_ &= first < size(0);
      run(Group<0, kWidth>{is_live_ ? first : 0});
    } else if (is_live_ && first < size(0)) {
      do run(Group<0, kWidth>{first});
      while (kLanesCollide && is_ordered() && (first += kWidth) < size(0));
    }
  }

  OPMILL_DEVICE Span span(int pass, int loop) const {
    const routine::Span all = kBySegments ? own_.span : routine::Span{0, size(loop)};
    const bool runs = is_live_ && (!is_piece_ || arguments.phase == 2 * pass);
    if constexpr (kAcross) {
      const int step = 1 << member_bits(), length = runs ? int(all.last - all.first) : 0;
      return {all.first + member(), step, (length - member() + step - 1) >> member_bits()};
    } else {
      return {all.first + member() * kWidth, runs ? all.last : 0, kWidth << member_bits()};
    }
  }

  template <int kLoop, class Run>
  OPMILL_DEVICE void along(Strided span, Run run) const {
#pragma unroll 2
    for (const int64_t first : span) run(Group<kLoop, kWidth>{first});
  }

  // Returns whether the folds have their totals.
  template <class... Folds>
  OPMILL_DEVICE bool reduce(int pass, Group<0, kWidth> lanes, Folds (&... folds)[kWidth]) const {
    if (is_piece_ && 2 * pass > arguments.phase) return false;
    int words = pass * kSavedWords;
    ((exchange<kAcross ? kWidth : 1>(pass, lanes.first, words, folds), words += kWordsOf<Folds>),
     ...);
    return !is_piece_ || 2 * pass < arguments.phase;
  }

  template <class... Folds>
  OPMILL_DEVICE bool reduce_along(int pass, Folds (&... folds)[kWidth]) const {
#pragma unroll
    for (int k = 1; k < kWidth; ++k) (folds[0].merge(folds[k]), ...);
    return reduce(pass, Group<0, kWidth>{0}, folds...);
  }

  template <class Fold>
  OPMILL_DEVICE auto total(const Fold& fold) const {
    return fold.result();
  }

  OPMILL_DEVICE bool finishes_row() const {
    return is_live_ && member() == 0 && (!is_piece_ || arguments.phase % 2);
  }

 private:
  OPMILL_DEVICE bool is_ordered() const { return kCollides && arguments.owners > 0; }
  OPMILL_DEVICE int member_bits() const { return kLoops > 1 ? arguments.member_bits : 0; }

  OPMILL_DEVICE int member() const {
    return threadIdx.x >> arguments.across_bits & ((1 << member_bits()) - 1);
  }

  OPMILL_DEVICE routine::Segments segments() const {
    return {arguments.operands, kLoops, arguments.space.items, size(1)};
  }

  OPMILL_DEVICE void enter_block() {
    is_piece_ = kBySegments && block_ >= arguments.item_blocks;
    int64_t block = is_piece_ ? block_ - arguments.item_blocks : block_;
    if (is_ordered()) owner_ = int(routine::next_digit(block, arguments.owners));

    const int team_bits = arguments.across_bits + member_bits();
    int64_t unit = block * (blockDim.x >> team_bits) + (threadIdx.x >> team_bits);
    stretch_ = kAcross ? routine::next_digit(unit, arguments.stretches) : 0;
    row_ = routine::next_digit(unit, arguments.space.rows);
    is_live_ = unit < (is_ordered() ? 1 : is_piece_ ? arguments.marks : arguments.space.items);
    item_ = is_live_ ? unit : 0;
    if constexpr (kBySegments) find_segment(threadIdx.x % (1u << team_bits) == 0);
  }

  OPMILL_DEVICE void find_segment(bool leads_team) {
    if (is_piece_) {
      const bool searches = arguments.phase == 0;
      const int64_t segment =
          searches ? segments().segment_at(item_, arguments.piece) : arguments.marked[item_];
      if (searches && is_live_ && leads_team && row_ == 0 && stretch_ == 0)
        arguments.marked[item_] = segment;
      own_ = segments().piece_at(item_, arguments.piece, segment);
      is_live_ &= own_.count > 0 && (arguments.phase % 2 == 0 || own_.number == 0);
    } else {
      own_ = {item_, segments()[item_], 0, 0};
      is_valid_ = segments().is_valid(own_.span);
      is_live_ &= is_valid_ && !segments().is_long(own_.span, arguments.piece);
    }
  }

  OPMILL_DEVICE void locate(int64_t item) {
    const auto step = [&](int dim, int64_t position) OPMILL_INLINE_LAMBDA {
#pragma unroll
      for (int n = 0; n < kOperands; ++n)
        offsets[n] += position * arguments.operands[n].stride[dim];
    };
#pragma unroll
    for (int n = 0; n < kOperands; ++n) offsets[n] = 0;
    const routine::Space& space = arguments.space;
    routine::each_digit(space, kLoops, kBySegments ? kLoops + 1 : space.first_row, item, step);
    routine::each_digit_of_row<kAcross>(space, row_, step);
  }

  // Brings the members' folds together. A piece saves them, or takes the total of its segment.
  template <int kCount, class Fold>
  OPMILL_DEVICE void exchange(int pass, int64_t lane, int words, Fold (&folds)[kWidth]) const {
    const int64_t lanes = kAcross ? size(0) : 1, each = arguments.space.rows * lanes;
    const Table<Fold, int64_t> saved = {arguments.saved + words * arguments.marks * each,
                                        arguments.marks * each};
    const int64_t own = item_ * each + row_ * lanes + lane / kCount, apart = lanes / kCount;
    const bool uses_scratch = is_piece_ && is_live_;
    if (is_piece_ && arguments.phase > 2 * pass + 1) {
#pragma unroll
      for (int k = 0; k < kCount; ++k) {
        if (uses_scratch) folds[k] = saved.load(own - own_.number * each + k * apart);
      }
      return;
    }
    if (uses_scratch && arguments.phase % 2) {
#pragma unroll 2
      for (const int64_t piece : Strided{member(), own_.count, 1 << member_bits()}) {
#pragma unroll
        for (int k = 0; k < kCount; ++k) folds[k].merge(saved.load(own + piece * each + k * apart));
      }
    }
    if (const unsigned mask = ((1u << member_bits()) - 1) << arguments.across_bits) {
#pragma unroll
      for (int k = 0; k < kCount; ++k) folds[k] = reduce_block(folds[k], mask);
    }
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      if (uses_scratch && member() == 0) saved.store(own + k * apart, folds[k]);
    }
  }

  int64_t block_, item_ = -1, row_ = 0, stretch_ = 0;
  routine::Piece own_ = {};
  int owner_ = 0;
  const char* fault_ = nullptr;
  bool is_live_ = false, is_piece_ = false, is_valid_ = true;
};

template <class Tile>
OPMILL_HOST bool has_whole_packs(const Launch& launch) {
  constexpr auto kShape = Tile::Shape::kShape;
  constexpr int kWidth = Tile::kWidth;
  bool fits = true;
  for (int n = 0; n < kShape.kOperands; ++n) {
    const Operand& own = launch.operands[n];
    for (int loop = 0; loop < kShape.loops; ++loop) {
      if (!(kShape.packed[n] >> loop & 1) || !own.present) continue;
      fits &= own.stride[loop] == 1;
      fits &= uintptr_t(own.data) % smaller(kWidth * item_size(own.dtype), kWidestAccess) == 0;
      for (int dim = 0; dim < launch.dims; ++dim)
        fits &= dim == loop || own.stride[dim] % kWidth == 0;
      for (int axis = 0; axis < own.indexed; ++axis) fits &= own.index_stride[axis] % kWidth == 0;
    }
  }
  for (int loop = 0; loop < kShape.loops; ++loop)
    fits &= !(kShape.along >> loop & 1) || launch.size[loop] % kWidth == 0;
  return fits;
}

// The members of a team. A row's bits depend on them, so in that mode other rows have no say.
template <class Tile>
OPMILL_HOST int members_for(const Launch& launch, const routine::Space& space, int64_t threads,
                            int most) {
  constexpr auto kShape = Tile::Shape::kShape;
  if (!kShape.by_segments) {
    int64_t longest = 1;
    for (int loop = 1; loop < kShape.loops; ++loop) longest = larger(longest, space.size[loop]);
    return power_of_two_for(ceil_div(longest, Tile::kWidth * tuning::kPassPacks), most);
  }
  if (launch.deterministic) return larger(most * kWarp / tuning::kRoutineThreads, 1);
  const int64_t usual = space.size[1] / larger<int64_t>(space.items, 1);
  const int64_t filling = multiprocessors() * tuning::kBusyThreads / larger<int64_t>(threads, 1);
  // Along a segment, neighbouring members have neighbouring elements.
  const int64_t wanted =
      kShape.across ? usual / tuning::kSegmentElements : smaller<int64_t>(usual / 2, kWarp);
  return power_of_two_for(larger(wanted, smaller(filling, usual / 2)), most);
}

// It never waits for the device. Only a jagged axis that could hold a long segment takes phases.
template <class Tile, class... Uniforms>
OPMILL_HOST void launch_routine(const char* name,
                                void (*kernel)(typename Tile::Arguments, Uniforms...),
                                const Launch& launch, Uniforms... uniforms) {
  constexpr auto kShape = Tile::Shape::kShape;
  constexpr int kThreads = tuning::kRoutineThreads;
  typename Tile::Arguments own = {
      {launch, kShape.loops, kShape.across}, 0, 0, 1, 0, 0, 0, 0, 0, 0, nullptr, nullptr, {}};
  __builtin_memcpy(own.operands, launch.operands, sizeof own.operands);
  const routine::Space& space = own.space;

  bool is_ordered = kShape.collides && launch.deterministic;
  for (const Operand& each : own.operands)
    is_ordered |= kShape.collides && kShape.updates && each.access == Access::Write &&
                  item_size(each.dtype) == 1;
  if (kShape.across && !(is_ordered && kShape.lanes_collide)) {
    const int64_t packs = space.size[0] / Tile::kWidth;
    own.across_bits = ceil_log2(power_of_two_for(packs, kWarp));
    own.stretches = ceil_div(packs, 1 << own.across_bits);
  }
  const int64_t units = space.rows * own.stretches;
  const int most = kThreads >> own.across_bits;
  const int members =
      members_for<Tile>(launch, space, space.items * units << own.across_bits, most);
  const auto run = [&](int members, int64_t items, int64_t least_blocks) {
    own.member_bits = ceil_log2(members);
    const int team = members << own.across_bits;
    const int largest = team > kWarp         ? team
                        : kShape.by_segments ? tuning::kSegmentThreads
                                             : kThreads;
    const int threads =
        larger(power_of_two_for((items + own.marks) * units, largest / team) * team, kWarp);
    own.item_blocks = ceil_div(items * units, threads / team) * larger(own.owners, 1);
    own.blocks = own.item_blocks + ceil_div(own.marks * units, threads / team);
    const size_t shared_bytes = team > kWarp ? threads * tuning::kLargestLoopFold : 0;
    cuda::launch(name, kernel, blocks_for(larger(own.blocks, least_blocks), 1), threads,
                 shared_bytes, launch.stream, own, uniforms...);
  };

  if (is_ordered)
    own.owners = kShape.is_keyed ? int(smaller<int64_t>(space.items, multiprocessors())) : 1;
  if (!kShape.by_segments) return run(members, is_ordered ? 1 : space.items, 1);

  own.piece = tuning::kPieceElements * members;
  if (space.items > 0 && space.size[1] >= 2 * own.piece) {
    own.marks = ceil_div(space.size[1], own.piece);
    own.marked = static_cast<int64_t*>(launch.host->scratch(own.marks * sizeof(int64_t)));
    const int64_t folds = own.marks * space.rows * (kShape.across ? space.size[0] : 1);
    if (Tile::kSavedWords > 0)
      own.saved = static_cast<uint32_t*>(
          launch.host->scratch(kShape.passes * folds * Tile::kSavedWords * 4));
  }
  run(members, space.items, ceil_div(space.size[1] * units, tuning::kPieceElements * most) + 1);
  while (own.marks > 0 && ++own.phase < kShape.phases()) run(own.phase % 2 ? most : members, 0, 1);
}

}  // namespace opmill::cuda
