// Runs a routine on the CPU's threads. opmill/routine.h has the words.
#pragma once

#include "opmill/cpu/in_place.h"

namespace opmill::cpu {

// The numbers from `first` to before `last`.
struct Counting : routine::Span {
  OPMILL_INLINE Counting begin() const { return *this; }
  OPMILL_INLINE int64_t end() const { return last; }
  OPMILL_INLINE int64_t operator*() const { return first; }
  OPMILL_INLINE void operator++() { ++first; }
  OPMILL_INLINE bool operator!=(int64_t end) const { return first < end; }
};

// The same, `kEach` at a time.
template <int64_t kEach>
struct InParts : routine::Span {
  OPMILL_INLINE InParts begin() const { return *this; }
  OPMILL_INLINE int64_t end() const { return last; }
  OPMILL_INLINE Counting operator*() const { return {{first, min(first + kEach, last)}}; }
  OPMILL_INLINE void operator++() { first += kEach; }
  OPMILL_INLINE bool operator!=(int64_t end) const { return first < end; }
};

// Part number `part` of so many, of the numbers before `count`.
inline routine::Span share_of(int64_t count, int64_t part, int64_t parts) {
  const auto start = [&](int64_t own) { return count / parts * own + min(count % parts, own); };
  return {start(part), start(part + 1)};
}

// A *unit* is a row, or a stretch of its lanes where threads share the rows of an item.
struct RoutinePlan : routine::Space {
  // How many threads the work is worth, and how many there are.
  int64_t work, threads, stretches = 1;
  // As bits, the loops that whole groups may lie along.
  unsigned dense = ~0u;
  // Whether stores go past the caches.
  bool streams;

  template <int kOperands>
  RoutinePlan(const Launch& launch, const routine::Shape<kOperands>& shape)
      : Space(launch, shape.loops, shape.across) {
    double elements = 1;
    for (int loop = 1; loop < shape.loops; ++loop) elements = max(elements, size[loop]);
    elements = shape.by_segments ? elements + items : elements * items;
    double written = 0, touched = 0;
    for (int n = 0; n < kOperands; ++n) {
      const Operand& own = launch.operands[n];
      if (!own.present || !shape.packed[n]) continue;
      for (int loop = 0; loop < shape.loops; ++loop) {
        if (own.stride[loop] != 1) dense &= ~(shape.packed[n] & 1u << loop);
      }
      double bytes = item_size(own.dtype) * (own.indexed && !shape.by_segments ? items : 1);
      for (int dim = 0; dim < dims; ++dim) bytes *= own.stride[dim] ? size[dim] : 1;
      touched += bytes, written += own.access == Access::Write ? bytes : 0;
    }
    const double vectors = shape.across ? divide_up(size[0], kLanes) : 1.0 / kLanes;
    const int cost = shape.cost * ((dense & shape.along) == shape.along ? 1 : tuning::kStridedCost);
    const double worth = elements * rows * vectors * cost / tuning::kWorkPerThread;
    work = worth < 1e6 ? worth : 1e6;
    threads = clamp(work, 1, launch.host->threads());
    streams = written >= tuning::kStreamedBytes * threads && touched >= tuning::kLastCacheBytes;
  }

  // Returns the number of units.
  int64_t cut_lanes() {
    stretches = divide_up(size[0], tuning::kStretchVectors * kLanes);
    return rows * stretches;
  }
};

template <class Own, class Stage>
class RoutineTile {
 public:
  using Instance = Own;
  static constexpr const auto& kShape = Stage::kShape;
  // Doubles take two registers, and the general instance would only take longer to compile.
  static constexpr int kWidth = Instance::key.general ? 1 : kShape.widest >> Instance::key.wide;

  const Operand* const operands;
  int64_t offsets[kShape.kOperands];

  OPMILL_INLINE int64_t size(int loop) const { return plan_.size[loop]; }

  OPMILL_INLINE bool streams() const { return plan_.streams; }

  OPMILL_INLINE auto in_parts(Counting span) const {
    return InParts<tuning::kChainedElements*(kShape.across ? 1 : kWidth * kLanes)>{span};
  }

  template <class Run>
  OPMILL_INLINE void each_row(Run run) {
    for (int64_t row = units_.first; row < units_.last; ++row) enter_row(row), run();
  }

  template <class Run>
  OPMILL_INLINE void each_group(Run run) {
    const int64_t stretches = plan_.stretches, lanes = tuning::kStretchVectors * kLanes;
    for (int64_t unit = units_.first; unit < units_.last;) {
      int64_t row = unit;
      const int64_t first = routine::next_digit(row, stretches);
      const int64_t last = min(stretches, first + units_.last - unit);
      enter_row(row);
      along<0>({{first * lanes, last == stretches ? size(0) : last * lanes}}, run);
      unit += last - first;
    }
  }

  template <int kLoop, class Run>
  OPMILL_INLINE void along(Counting span, Run run) const {
    int64_t first = span.first;
    const auto groups = [&]<int kCount>(Group<kLoop, kCount>) OPMILL_INLINE_LAMBDA {
      for (; first + kCount * kLanes <= span.last; first += kCount * kLanes)
        run(Group<kLoop, kCount>{first});
    };
    if constexpr (kWidth > 1) {
      if (plan_.dense >> kLoop & 1) {
        groups(Group<kLoop, kWidth>());
        if constexpr (kWidth > 4) groups(Group<kLoop, 4>());
      }
    }
    for (; first < span.last; first += kLanes)
      run(Tail<kLoop>{first, int(min(span.last - first, kLanes))});
  }

  // Of a fold along the lanes, once it is reduced.
  template <class Fold>
  OPMILL_INLINE auto total(const Fold& fold) const {
    return across_lanes(fold).result()[0];
  }

 protected:
  ~RoutineTile() {
    if (streams()) finish_streaming();
  }

  RoutineTile(const RoutinePlan& plan, const Launch& launch)
      : operands(launch.operands), plan_(plan) {}

  OPMILL_INLINE void enter_item(int64_t item) {
    for (int64_t& offset : offsets) offset = 0;
    routine::each_digit(plan_, plan_.first_item, plan_.first_row, item, stepping());
    __builtin_memcpy(item_offsets_, offsets, sizeof offsets);
  }

  template <class Fold>
  static OPMILL_INLINE void join(Fold (&folds)[kWidth]) {
#pragma GCC unroll 8
    for (int k = 1; k < kWidth; ++k) folds[0].merge(folds[k]);
  }

  const RoutinePlan& plan_;
  routine::Span units_;
  int64_t row_;

 private:
  OPMILL_INLINE auto stepping() {
    return [this](int dim, int64_t position) OPMILL_INLINE_LAMBDA {
#pragma GCC unroll 8
      for (int n = 0; n < kShape.kOperands; ++n) offsets[n] += position * operands[n].stride[dim];
    };
  }

  OPMILL_INLINE void enter_row(int64_t row) {
    if (row_ = row; plan_.rows == 1) return;
    __builtin_memcpy(offsets, item_offsets_, sizeof offsets);
    routine::each_digit_of_row<kShape.across>(plan_, row, stepping());
  }

  int64_t item_offsets_[kShape.kOperands];
};

// Every thread goes through all items in order. It takes those with its own indices, or else its
// own units of each. So an element's writes come from one thread, and the last one stays.
template <class Instance, class Stage>
class WriteTile : public RoutineTile<Instance, Stage> {
 public:
  WriteTile(const RoutinePlan& plan, const Launch& launch, routine::Span units, int owner,
            int owners)
      : WriteTile::RoutineTile(plan, launch), owner_(owner), owners_(owners) {
    this->units_ = units;
  }

  OPMILL_INLINE bool next_item() {
    if (++item_ >= this->plan_.items) return false;
    return this->enter_item(item_), true;
  }

  template <class... Indices>
  OPMILL_INLINE bool owns(Indices... indices) const {
    return routine::owner_of(owners_, indices...) == owner_;
  }

  OPMILL_INLINE Counting span(int /*pass*/, int loop) const { return {{0, this->size(loop)}}; }

  template <class... Folds>
  OPMILL_INLINE bool reduce_along(int /*pass*/, Folds&... folds) const {
    return (this->join(folds), ...), true;
  }

  OPMILL_INLINE bool finishes_row() const { return true; }

 private:
  const int owner_, owners_;
  int64_t item_ = -1;
};

template <class Work>
OPMILL_INLINE void on_threads(const Launch& launch, int64_t threads, Work work) {
  const auto run = [](void* own, int64_t part) { call<Work>(own, part); };
  threads == 1 ? run(&work, 0) : launch.host->parallel(threads, run, &work);
}

template <class Tile, class Run>
OPMILL_INLINE void share_writes(const Launch& launch, const Run& run) {
  RoutinePlan plan(launch, Tile::kShape);
  const bool has_stretches = Tile::kShape.across && !Tile::kShape.lanes_collide;
  const bool by_indices =
      Tile::kShape.is_keyed && plan.items >= tuning::kItemsPerOwner * plan.threads;
  const int64_t units = has_stretches && !by_indices ? plan.cut_lanes() : plan.rows;
  const int64_t threads = by_indices ? plan.threads : min(plan.threads, units);
  on_threads(launch, threads, [&](int64_t part) {
    const routine::Span own = by_indices ? routine::Span{0, units} : share_of(units, part, threads);
    Tile tile(plan, launch, own, by_indices ? part : 0, by_indices ? threads : 1);
    run(tile);
  });
}

struct SegmentPlan : RoutinePlan {
  using RoutinePlan::RoutinePlan;

  routine::Segments segments;
  int64_t piece, marks = 0, vectors, units;
  // A *task* is one of `splits` of the units, in one of `ranges` of segments or in a piece.
  // Threads take the next that is left.
  int64_t ranges, splits = 1;
  int phase = 0;
  mutable int64_t next_task;
  char* saved;
};

template <class Instance, class Stage>
class SegmentTile : public RoutineTile<Instance, Stage> {
  using Base = RoutineTile<Instance, Stage>;

 public:
  using Base::kShape;
  static constexpr int64_t kSavedBytes = kLanes * kShape.fold_bytes(sizeof(RealOf<Instance>));

  SegmentTile(const SegmentPlan& plan, const Launch& launch, int64_t thread)
      : Base(plan, launch), plan_(plan), thread_(thread) {}

  template <class Tensor, class T>
  [[gnu::noinline]] void fill_outside(const Tensor& tensor, T value) {
    const routine::Span whole = plan_.segments.whole();
    const int64_t length = plan_.segments.length;
    if (plan_.phase > 0 || whole.last - whole.first == length) return;
    const VectorOf<T> values[] = {VectorOf<T>(value)};
    this->enter_item(0), this->units_ = {0, plan_.rows};
    const routine::Span sides[] = {{0, whole.first}, {whole.last, length}};
    for (const routine::Span side : sides) {
      const routine::Span own = share_of(side.last - side.first, thread_, plan_.threads);
      const int64_t first = side.first + own.first, last = side.first + own.last;
      this->each_row([&] {
        const int64_t lines = kShape.across ? last - first : 1;
        const int64_t end = kShape.across ? this->size(0) : last;
        for (int64_t line = 0; line < lines; ++line) {
          for (int64_t at = kShape.across ? 0 : first; at < end; at += kLanes) {
            const Tail<!kShape.across> lanes = {at, int(min(end - at, kLanes))};
            tensor.along(1, kShape.across ? first + line : 0).store(lanes, values);
          }
        }
      });
    }
  }

  OPMILL_INLINE bool next_item() {
    for (;;) {
      while (range_.first < range_.last) {
        own_.span = plan_.segments[own_.segment = range_.first++];
        if (!plan_.segments.is_long(own_.span, plan_.piece))
          return this->enter_item(own_.segment), true;
      }
      if (!next_task()) return false;
      if (own_.count > 0) return this->enter_item(own_.segment), true;
    }
  }

  OPMILL_INLINE Counting span(int pass, int /*loop*/) const {
    return {own_.count == 0 || plan_.phase == 2 * pass ? own_.span : routine::Span{0, 0}};
  }

  // An element whose gathered row is worth prefetching now.
  OPMILL_INLINE int64_t ahead(int64_t element) const {
    return min(element + tuning::kPrefetchedRows, plan_.segments.length - 1);
  }

  // Returns whether the folds have their totals.
  template <class Lanes, class... Folds>
  OPMILL_INLINE bool reduce(int pass, Lanes lanes, Folds (&... folds)[Lanes::kWidth]) const {
    return reduce_first<Lanes::kWidth>(pass, lanes.first / kLanes, folds...);
  }

  template <int kCount, int kAll, class... Folds>
  OPMILL_INLINE bool reduce_first(int pass, int64_t vector, Folds (&... folds)[kAll]) const {
    if (__builtin_expect(own_.count == 0, true)) return true;
    if (2 * pass > plan_.phase) return false;
#pragma GCC unroll 8
    for (int k = 0; k < kCount; ++k) {
      int64_t before = 0;
      ((folds[k] = exchanged(pass, vector + k, before, folds[k]), before += sizeof(Folds)), ...);
    }
    return 2 * pass < plan_.phase;
  }

  template <class... Folds>
  OPMILL_INLINE bool reduce_along(int pass, Folds (&... folds)[Base::kWidth]) const {
    (this->join(folds), ...);
    return reduce_first<1>(pass, 0, folds...);
  }

  OPMILL_INLINE bool finishes_row() const { return own_.count == 0 || plan_.phase % 2; }

 private:
  [[gnu::noinline]] bool next_task() {
    int64_t task = __atomic_fetch_add(&plan_.next_task, 1, __ATOMIC_RELAXED);
    this->units_ = share_of(plan_.units, routine::next_digit(task, plan_.splits), plan_.splits);
    own_ = {};
    if (task < plan_.marks) {
      mark_ = task;
      own_ = plan_.segments.piece_at(mark_, plan_.piece,
                                     plan_.segments.segment_at(mark_, plan_.piece));
      if (plan_.phase % 2 && own_.number > 0) own_ = {};
      return true;
    }
    if ((task -= plan_.marks) >= plan_.ranges || plan_.phase > 0) return false;
    // A segment weighs its elements, and one more.
    const routine::Span whole = plan_.segments.whole();
    const routine::Span weights =
        share_of(whole.last - whole.first + plan_.items, task, plan_.ranges);
    const auto reaching = [&](int64_t weight) {
      return plan_.segments.first_past(
          [&](int64_t segment, int64_t end) { return end - whole.first + segment >= weight; });
    };
    range_ = {reaching(weights.first), reaching(weights.last)};
    return true;
  }

  // Saves a piece's fold, or gives the total of its segment.
  template <class Fold>
  [[gnu::noinline]] Fold exchanged(int pass, int64_t vector, int64_t before, Fold own) const {
    const auto saved = [&](int64_t mark) {
      const int64_t row = (pass * plan_.marks + mark) * plan_.rows + this->row_;
      return reinterpret_cast<Fold*>(plan_.saved + (row * plan_.vectors + vector) * kSavedBytes +
                                     before);
    };
    if (plan_.phase == 2 * pass) return *saved(mark_) = own;
    if (plan_.phase > 2 * pass + 1) return *saved(mark_ - own_.number);
    Fold total;
    for (const Counting marks : InParts<tuning::kChainedElements>{{mark_, mark_ + own_.count}}) {
      Fold part;
      for (const int64_t mark : marks) part.merge(*saved(mark));
      total.merge(part);
    }
    return *saved(mark_) = total;
  }

  const SegmentPlan& plan_;
  const int64_t thread_;
  routine::Span range_ = {0, 0};
  // A short segment is no piece.
  routine::Piece own_ = {};
  int64_t mark_ = 0;
};

template <class Tile, class Run>
OPMILL_INLINE void share_segments(const Launch& launch, int check, const Run& run) {
  constexpr const auto& kShape = Tile::kShape;
  SegmentPlan plan(launch, kShape);
  plan.segments = {launch.operands, plan.first_item, plan.items, plan.size[1]};
  plan.piece = tuning::kPieceElements * (kShape.across ? 1 : kLanes);
  bool are_valid = true, has_long = false;
  for (int64_t segment = 0; segment < plan.items; ++segment) {
    const routine::Span own = plan.segments[segment];
    are_valid &= plan.segments.is_valid(own);
    has_long |= are_valid && plan.segments.is_long(own, plan.piece);
  }
  require(launch, check, 0, are_valid);

  plan.vectors = kShape.across ? divide_up(plan.size[0], kLanes) : 1;
  plan.ranges = plan.threads > 1
                    ? plan.threads * clamp(plan.work / plan.threads / tuning::kWorkPerTask, 1,
                                           tuning::kTasksPerThread)
                    : 1;
  plan.units = plan.rows;
  if (plan.items < plan.ranges && plan.threads > 1) {
    plan.units = kShape.across ? plan.cut_lanes() : plan.rows;
    plan.splits = min(plan.units, plan.threads);
  }
  if (has_long) {
    plan.marks = divide_up(plan.size[1], plan.piece);
    const int64_t folds = kShape.passes * plan.marks * plan.rows * plan.vectors;
    plan.saved = static_cast<char*>(launch.host->scratch(folds * Tile::kSavedBytes));
  }
  for (; plan.phase < (has_long ? kShape.phases() : 1); ++plan.phase) {
    plan.next_task = 0;
    on_threads(launch, plan.threads, [&](int64_t thread) {
      Tile tile(plan, launch, thread);
      run(tile);
    });
  }
}

}  // namespace opmill::cpu
