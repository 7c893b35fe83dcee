// How a loop along an axis is cut up, on either back end.
//
// A stage's *loops* are numbered: 0 is an axis of its rows, 1 is time, and the axes that a step
// looks along follow. A *tile* is some neighbouring rows. It goes through time in *stretches*, and
// for each its operands are copied to or from dense buffers. A *frame* holds all that a run
// carries.
//
// A second run goes back over the first one's steps, and reads what that carried. So the first
// keeps a checkpoint for each *interval*, and fills in an interval's frames just before their use.
#pragma once

#include "opmill/instance.h"

namespace opmill::loop {

// As in codegen/limits.py.
constexpr int kMaxLoops = 10;
constexpr int kTime = 1;

enum class Role : uint8_t { Local, Read, Position, Write, Sum, FirstState, SecondState };

struct Buffer {
  Kind kind;
  Role role;
  // As bits. The lanes are innermost in memory, and the others follow their numbers.
  unsigned loops;
  int operand = -1;
  // Whether the first of two runs reads it.
  bool advances = false;
  // The carried value in whose first frame an input lies, or in whose last an output.
  int within = -1;

  OPMILL_INLINE constexpr bool has(int loop) const { return loops >> loop & 1; }
  OPMILL_INLINE constexpr bool is_input() const {
    return role == Role::Read || role == Role::Position;
  }
  OPMILL_INLINE constexpr bool is_output() const {
    return role == Role::Write || role == Role::Sum;
  }
};

template <int kCount>
struct Shape {
  static constexpr int kBuffers = kCount;
  int loops;
  int operands;
  // Roughly, the vector instructions for an element of a step.
  int cost;
  // Of the first run.
  bool reverse;
  bool has_two_runs;
  // Whether rows along loop 0 add to the same elements.
  bool combines_lanes;
  Buffer buffers[kCount];
};

template <Kind kKind, class Real>
struct ElementFor {
  using Type = Real;
};
template <class Real>
struct ElementFor<Kind::Int, Real> {
  using Type = int64_t;
};
template <class Real>
struct ElementFor<Kind::Bool, Real> {
  using Type = bool;
};

OPMILL_INLINE constexpr int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
OPMILL_INLINE constexpr int64_t most(int64_t a, int64_t b) { return a < b ? b : a; }
OPMILL_INLINE constexpr int64_t pieces(int64_t count, int64_t each) {
  return (count + each - 1) / each;
}

struct Sizes {
  int64_t of[kMaxLoops];
  // The lanes that a tile uses, and the elements from one line of them to the next.
  int64_t lanes, pitch;

  OPMILL_INLINE int64_t operator[](int loop) const { return of[loop]; }
};

// From a buffer's start to some positions along its loops other than kSkipped, outermost first.
template <unsigned kLoops, int kSkipped, int kLoop = kTime, class Index, class... Rest>
OPMILL_INLINE Index flattened(const Sizes& sizes, Index outer, Rest... positions) {
  if constexpr (sizeof...(Rest) == 0) {
    return outer;
  } else if constexpr (kLoop == kSkipped || !(kLoops >> kLoop & 1)) {
    return flattened<kLoops, kSkipped, kLoop + 1>(sizes, outer, positions...);
  } else {
    return [&](auto first, auto... rest) OPMILL_INLINE_LAMBDA {
      const Index own = outer * Index(sizes[kLoop]) + Index(first);
      return flattened<kLoops, kSkipped, kLoop + 1>(sizes, own, rest...);
    }(positions...);
  }
}

// All that depends on a launch's sizes.
template <int kBuffers>
struct Plan {
  Sizes sizes;
  // The launch's. Loop n has the dimensions before `ends[n]` that no earlier loop has.
  int64_t dim_sizes[kMaxDims];
  uint8_t ends[kMaxDims];
  int first_outer, kept_dims, dims;

  // A tile's rows, and a stretch's steps. An interval is whole stretches.
  int64_t rows, stretch, interval;
  // In bytes. Checkpoints and the frames of an interval are *far*; the rest is used at each step.
  int64_t offsets[kBuffers];
  int64_t buffer_bytes, staged_bytes, frame_bytes[2], near_bytes, far_bytes;

  // A worker takes a *part* of the `combined` tiles that add to the same elements. Each part but
  // the first adds to copies of its own.
  int64_t row_tiles, combined, separate, parts;
  char* copies;
  int64_t copy_offsets[kBuffers], copy_bytes;

  Plan(const Launch& launch, int loops) : kept_dims(launch.kept_dims), dims(launch.dims) {
    for (int dim = 0; dim < dims; ++dim) dim_sizes[dim] = launch.size[dim];
    for (int loop = 0, dim = 0; loop < loops; ++loop) {
      ends[loop] = launch.ends[loop];
      for (sizes.of[loop] = 1; dim < ends[loop]; ++dim) sizes.of[loop] *= dim_sizes[dim];
    }
    first_outer = ends[loops - 1];
  }

  // Of the dimensions beyond the loops.
  int64_t outer(int first, int end) const {
    int64_t count = 1;
    for (int dim = first; dim < end; ++dim) count *= dim_sizes[dim];
    return count;
  }

  // Of a buffer, given `stretch` and the pitch.
  int64_t elements(Buffer buffer, int lanes_loop, bool has_lanes) const {
    int64_t count = (has_lanes ? sizes.pitch : 1) * (buffer.has(kTime) ? stretch : 1);
    for (int loop = kTime + 1; loop < kMaxLoops; ++loop)
      count *= buffer.has(loop) && loop != lanes_loop ? sizes[loop] : 1;
    return count;
  }

  // Sets the memory, given the same. has_lanes(buffer) says which take the pitch.
  template <class HasLanes>
  void arrange(const Shape<kBuffers>& shape, int real_bytes, int lanes_loop, HasLanes has_lanes) {
    constexpr int64_t kAlignment = 64;
    buffer_bytes = staged_bytes = frame_bytes[0] = frame_bytes[1] = 0;
    for (int n = 0; n < kBuffers; ++n) {
      const Buffer& buffer = shape.buffers[n];
      if (buffer.within >= 0) continue;
      int64_t bytes = buffer.kind == Kind::Float ? real_bytes : buffer.kind == Kind::Int ? 8 : 1;
      bytes *= elements(buffer, lanes_loop, has_lanes(buffer));
      int64_t& used = buffer.role == Role::FirstState    ? frame_bytes[0]
                      : buffer.role == Role::SecondState ? frame_bytes[1]
                                                         : buffer_bytes;
      offsets[n] = used;
      used += pieces(bytes, kAlignment) * kAlignment;
      staged_bytes += buffer.has(kTime) ? bytes : 0;
    }
    const int64_t steps = most(sizes[kTime], 1);
    const int64_t root = int64_t(__builtin_sqrt(double(steps)));
    interval = shape.has_two_runs ? pieces(root, stretch) * stretch : steps;
    near_bytes = buffer_bytes + 2 * frame_bytes[shape.has_two_runs];
    far_bytes =
        (pieces(steps, interval) + 1 + shape.has_two_runs * most(interval, 2)) * frame_bytes[0];
  }

  // Counts the tiles, given `rows`.
  void count(const Shape<kBuffers>& shape) {
    row_tiles = pieces(sizes[0], rows);
    combined = outer(first_outer, kept_dims) * (shape.combines_lanes ? row_tiles : 1);
    separate = outer(kept_dims, dims) * (shape.combines_lanes ? 1 : row_tiles);
  }

  // Lays out one part's copies of the sums.
  void measure_copies(const Shape<kBuffers>& shape, const Launch& launch) {
    copy_bytes = 0;
    for (int n = 0; n < kBuffers; ++n) {
      copy_offsets[n] = copy_bytes;
      if (shape.buffers[n].role != Role::Sum) continue;
      const Operand& operand = launch.operands[shape.buffers[n].operand];
      copy_bytes += extent(operand) * item_size(operand.dtype);
    }
  }

  // In elements, of an operand that has no gaps.
  int64_t extent(const Operand& operand) const {
    int64_t count = operand.present;
    for (int dim = 0; dim < dims; ++dim) count *= operand.stride[dim] ? dim_sizes[dim] : 1;
    return count;
  }

  // The offset of position number `flat` among the dimensions [first, end). `repeats` is set if an
  // earlier position has the same.
  OPMILL_INLINE int64_t offset(const Operand& operand, int first, int end, int64_t flat,
                               bool& repeats) const {
    int64_t found = 0;
    for (int dim = first; dim < end; ++dim) {
      const int64_t rest = dim + 1 < end ? flat / dim_sizes[dim] : 0;
      const int64_t index = flat - rest * dim_sizes[dim];
      found += index * operand.stride[dim], flat = rest;
      repeats |= index > 0 && operand.stride[dim] == 0;
    }
    return found;
  }

  OPMILL_INLINE int64_t along(const Operand& operand, int loop, int64_t position) const {
    bool repeats = false;
    return offset(operand, ends[loop - 1], ends[loop], position, repeats);
  }

  // For positions along kLoops other than kSkipped, in the order of their numbers.
  template <unsigned kLoops, int kSkipped, class... Positions>
  OPMILL_INLINE int64_t along(const Operand& operand, Positions... positions) const {
    [[maybe_unused]] int loop = 0;
    [[maybe_unused]] const auto next = [&]() OPMILL_INLINE_LAMBDA {
      do ++loop;
      while (loop == kSkipped || !(kLoops >> loop & 1));
      return loop;
    };
    int64_t found = 0;
    ((found += along(operand, next(), positions)), ...);
    return found;
  }
};

// `slot` is its place in the stretch. The frames are those of each run.
struct Step {
  int64_t time, slot;
  char *before[2], *after[2];
};

// The steps of a stretch, in the order that they are taken. Others count in the first run's order.
struct Steps {
  int64_t count, begin, first_time;
  bool goes_back, reverse;
  // Of the interval. Its frames between two checkpoints are all kept, or take turns.
  int64_t first, length, kept_mask;
  char *checkpoint, *frames, *second;
  int64_t frame_bytes, second_bytes;

  OPMILL_INLINE Step operator[](int64_t turn) const {
    const int64_t place = goes_back ? count - 1 - turn : turn, step = begin + place;
    const int64_t slot = reverse ? count - 1 - place : place;
    return {first_time + slot,
            slot,
            {frame(step - first), second + (~step & 1) * second_bytes},
            {frame(step + 1 - first), second + (step & 1) * second_bytes}};
  }

 private:
  OPMILL_INLINE char* frame(int64_t place) const {
    if (place == 0) return checkpoint;
    return place == length ? checkpoint + frame_bytes : frames + (place & kept_mask) * frame_bytes;
  }
};

// A worker's way through its tiles, and through their stretches.
template <class Stage>
class Walk {
 public:
  static constexpr int kBuffers = decltype(Stage::kShape)::kBuffers;
  static constexpr bool kTwoRuns = Stage::kShape.has_two_runs, kReverse = Stage::kShape.reverse;
  static constexpr bool kCombinesLanes = Stage::kShape.combines_lanes;
  using Plan = loop::Plan<kBuffers>;

  OPMILL_INLINE bool advances() const { return pass_ != Pass::Step; }

  // The frames of a run before its first step, and after its last.
  OPMILL_INLINE char* start_of(int run) const {
    return run == 0 ? far_ : turns() + (length() & 1) * plan_.frame_bytes[1];
  }
  OPMILL_INLINE char* end_of(int run) const {
    return run == 0 ? far_ + pieces(length(), plan_.interval) * plan_.frame_bytes[0] : turns();
  }

  OPMILL_INLINE Steps steps() const {
    const int64_t interval = plan_.interval, bytes = plan_.frame_bytes[0];
    const int64_t number = kTwoRuns ? begin_ / interval : 0, first = number * interval;
    const bool keeps = kTwoRuns && (pass_ != Pass::Advance || first + interval >= length());
    return {end_ - begin_,
            begin_,
            first_time(),
            kTwoRuns && !advances(),
            kReverse,
            first,
            least(interval, length() - first),
            keeps ? -1 : 1,
            far_ + number * bytes,
            kTwoRuns ? end_of(0) + bytes : turns(),
            turns(),
            bytes,
            plan_.frame_bytes[1]};
  }

 protected:
  // A *unit* is one part of the tiles that add to the same elements.
  OPMILL_INLINE Walk(const Plan& plan, const Operand* operands, char* near, char* far,
                     int64_t first_unit, int64_t end_unit, int64_t unit_step)
      : plan_(plan),
        operands_(operands),
        near_(near),
        far_(far),
        unit_(first_unit - unit_step),
        end_unit_(end_unit),
        unit_step_(unit_step) {}

  OPMILL_INLINE bool next_tile() {
    if (++item_ >= end_item_) {
      if ((unit_ += unit_step_) >= end_unit_) return false;
      part_ = unit_ % plan_.parts;
      const int64_t each = plan_.combined / plan_.parts, left = plan_.combined % plan_.parts;
      item_ = each * part_ + least(part_, left), end_item_ = item_ + each + (part_ < left);
    }
    combined_ = item_, separate_ = unit_ / plan_.parts;
    const int64_t tiled = kCombinesLanes ? combined_ : separate_;
    (kCombinesLanes ? combined_ : separate_) = tiled / plan_.row_tiles;
    first_row_ = tiled % plan_.row_tiles * plan_.rows;
    rows_ = least(plan_.rows, plan_.sizes[0] - first_row_);
    pass_ = kTwoRuns ? Pass::Advance : Pass::Step, begin_ = end_ = 0;
    return true;
  }

  // `is_held_` then says whether the first run has just loaded this very stretch.
  OPMILL_INLINE bool move_on() {
    const int64_t stretch = plan_.stretch, interval = plan_.interval;
    is_held_ = false;
    if (!kTwoRuns || pass_ != Pass::Step) {
      const bool has_ended = end_ == length() || (pass_ == Pass::Replay && end_ % interval == 0);
      if (has_ended && (!kTwoRuns || end_ == 0)) return false;
      if (has_ended) return pass_ = Pass::Step, is_held_ = true;
      begin_ = end_;
    } else if (begin_ == 0) {
      return false;
    } else if (begin_ % interval != 0) {
      begin_ -= stretch;
    } else {
      begin_ -= interval, pass_ = Pass::Replay;
    }
    end_ = least(begin_ + stretch, length());
    return true;
  }

  // Whether the buffer's operand is copied in before this stretch.
  OPMILL_INLINE bool loads(bool in_first_run) const {
    return advances() ? in_first_run : !(is_held_ && in_first_run);
  }
  OPMILL_INLINE bool has_stepped() const { return !advances() && begin_ < end_; }

  OPMILL_INLINE int64_t length() const { return plan_.sizes[kTime]; }
  OPMILL_INLINE int64_t first_time() const { return kReverse ? length() - end_ : begin_; }

  // Of the tile's first row. `repeats` is set if earlier rows have the same elements.
  OPMILL_INLINE int64_t offset(const Operand& operand, bool& repeats) const {
    repeats = first_row_ > 0 && operand.stride[0] == 0;
    return first_row_ * operand.stride[0] +
           plan_.offset(operand, plan_.first_outer, plan_.kept_dims, combined_, repeats) +
           plan_.offset(operand, plan_.kept_dims, plan_.dims, separate_, repeats);
  }

  // Of an input or an output.
  template <int kNumber>
  OPMILL_INLINE char* buffer() const {
    constexpr int kState = Stage::kShape.buffers[kNumber].within;
    if constexpr (kState < 0) {
      return near_ + plan_.offsets[kNumber];
    } else {
      constexpr int kRun = Stage::kShape.buffers[kState].role == Role::SecondState;
      constexpr bool kStarts = Stage::kShape.buffers[kNumber].role == Role::Read;
      return (kStarts ? start_of(kRun) : end_of(kRun)) + plan_.offsets[kState];
    }
  }

  // The memory that this part adds to.
  OPMILL_INLINE char* sums(const Operand& operand, int buffer) const {
    if (part_ == 0) return operand.data;
    return plan_.copies + (part_ - 1) * plan_.copy_bytes + plan_.copy_offsets[buffer];
  }

  const Plan& plan_;
  const Operand* const operands_;
  char *const near_, *const far_;
  int64_t first_row_ = 0, rows_ = 0;
  // The stretch, in the first run's order.
  int64_t begin_ = 0, end_ = 0;

 private:
  enum class Pass : uint8_t { Advance, Replay, Step };

  // The two frames of the run that keeps no others.
  OPMILL_INLINE char* turns() const { return near_ + plan_.buffer_bytes; }

  int64_t unit_;
  const int64_t end_unit_, unit_step_;
  int64_t part_ = 0, item_ = 0, end_item_ = 0, combined_ = 0, separate_ = 0;
  Pass pass_ = Pass::Step;
  bool is_held_ = false;
};

// Calls visit(Number<n>()) for each n in [kFirst, kEnd).
template <int kValue>
struct Number {
  static constexpr int value = kValue;
};
template <int kEnd, int kFirst = 0, class Visit>
OPMILL_INLINE void each_number(const Visit& visit) {
  if constexpr (kFirst < kEnd) {
    visit(Number<kFirst>());
    each_number<kEnd, kFirst + 1>(visit);
  }
}

}  // namespace opmill::loop
