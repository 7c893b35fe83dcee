// The counters of a stage's loops: panels of rows, tiles of a panel, lines of a tile, and vectors
// of a line. opmill/cpu/nest.h has their bounds.
#pragma once

#include "opmill/cpu/arena.h"
#include "opmill/cpu/nest.h"

namespace opmill::cpu {

// As in codegen/passes/schedule_cpu.py.
constexpr int kMostUnrolled = 4;

// A vector of a line whose lanes are all live, and its place among those of the unrolled loop.
struct Whole {
  int64_t number;
  int place, places;
  static constexpr int lanes = kLanes;

  OPMILL_INLINE Mask live() const { return true; }
};

// A vector whose lanes from `lanes` on lie past the end. They hold anything.
struct Masked {
  int64_t number;
  int lanes;
  static constexpr int place = 0;

  OPMILL_INLINE Mask live() const { return first_lanes(lanes); }
};

// A vector of a panel's rows, for the code between passes.
struct Rows : Masked {
  const Nest& nest;
  // The panel's first row, by the launch's dimensions.
  const int64_t* index;
};

// What one run of the inner loop covers. The first `whole` of its vectors have no dead lane.
struct Line {
  int64_t number;
  int64_t vectors;
  int64_t whole;
  int tail;
  // Which of the panel's lines it belongs to, and the step there that it starts at.
  int64_t row;
  int64_t step;
  bool across_rows;

  OPMILL_INLINE Masked operator[](int64_t i) const { return {i, i < whole ? kLanes : tail}; }
};

// A tile of an operand, in elements. The lanes run along one side, and `cross` is the other.
struct Block {
  char* data;
  int64_t lanes, lane_stride;
  int64_t cross, cross_stride;

  bool operator==(const Block&) const = default;
};

// Dense memory for a block of an operand that a kernel cannot address directly.
struct Buffer {
  char* data;
  int64_t bytes;
  Block holds;
  bool lanes_inside;
};

// What belongs to one thread.
class Worker : public Arena {
 public:
  Worker(const Nest& nest, int64_t part) : nest(nest), part(part) {}
  ~Worker() {
    if (nest.streamed) finish_streaming();
  }

  [[gnu::noinline]] Buffer& buffer(const Operand& operand, int64_t bytes) {
    if (!buffers_) {
      buffers_ = take<Buffer>(nest.launch.operand_count);
      for (int n = 0; n < nest.launch.operand_count; ++n) buffers_[n].bytes = 0;
    }
    Buffer& own = buffers_[&operand - nest.launch.operands];
    if (own.bytes < bytes) {
      own.bytes = max(bytes, 2 * own.bytes);
      own.data = take<char>(own.bytes), own.holds.data = nullptr;
    }
    return own;
  }

  // The start of this thread's share of `count`, or of the next one's.
  int64_t share(int64_t count, int next = 0) const {
    if (nest.threads == 1) return next * count;
    return count / nest.threads * (part + next) + min(count % nest.threads, part + next);
  }

  const Nest& nest;
  const int64_t part;

 private:
  Buffer* buffers_ = nullptr;
};

// Sets `index` to the position number `flat` among the dimensions [first, end) of the nest.
[[gnu::noinline]] inline void locate(const Nest& nest, int64_t* index, int first, int end,
                                     int64_t flat) {
  for (int place = first; place < end; ++place) {
    const int64_t size = nest.size(place);
    index[nest.order[place]] = flat < size ? flat : flat % size;
    flat = flat < size ? 0 : flat / size;
  }
}

// In elements.
OPMILL_INLINE int64_t offset_of(const Operand& operand, const int64_t* index, int dims) {
  int64_t offset = index[0] * operand.stride[0] + index[1] * operand.stride[1];
  for (int dim = 2; dim < dims; ++dim) offset += index[dim] * operand.stride[dim];
  return offset;
}

// Counts through the items of a range that has `size()` and `operator[]`.
template <class Range>
struct Iterator {
  const Range& range;
  int64_t number;

  OPMILL_INLINE auto operator*() const { return range[number]; }
  OPMILL_INLINE void operator++() { ++number; }
  OPMILL_INLINE bool operator!=(int64_t end) const { return number < end; }
};

// The lines of a tile. They are a copy, since any store might change a tile for all the compiler
// knows.
struct TileLines {
  int64_t count;
  // The whole vectors along the lanes' dimension, and the lanes that are left.
  int64_t whole;
  int tail;
  int64_t cross, step;
  // From one line to the next, if those are the runs of a single row; else 0.
  int64_t steps_per_line;
  bool across_rows, lanes_inside, masks_all;

  OPMILL_INLINE Iterator<TileLines> begin() const { return {*this, 0}; }
  OPMILL_INLINE int64_t end() const { return count; }
  OPMILL_INLINE Line operator[](int64_t line) const {
    if (!lanes_inside) {
      const bool is_whole = line < whole;
      return {line, cross,      is_whole && !masks_all ? cross : 0, is_whole ? kLanes : tail, line,
              step, across_rows};
    }
    return {line,       whole + (tail > 0),        whole,
            tail,       steps_per_line ? 0 : line, step + line * steps_per_line,
            across_rows};
  }
};

struct Pass {
  bool folds = false;
  // Whether its tiles go from the end of the row, which must be one run, to the start.
  bool reverse = false;
  // Its part of the stage's time is [begins, ends), in 64ths.
  int begins = 0;
  int ends = 64;
};

// Some steps of all the lines of a panel, or of some runs of a single row.
class Tile {
 public:
  Tile(Worker& worker, Pass pass, const int64_t* first_row, int64_t rows, int64_t begin,
       int64_t end)
      : worker(worker),
        nest(worker.nest),
        pass(pass),
        rows_(rows),
        step_(begin),
        begin_(begin),
        end_(end) {
    for (int dim = 0; dim < nest.launch.dims; ++dim) index[dim] = first_row[dim];
  }

  [[gnu::noinline]] bool next() {
    const int64_t per_run = nest.steps_per_run;
    step_ += steps_, first_ += steps_;
    if (first_ == last_) {
      // The runs are done. Go on to the next ones.
      step_ += (runs_ - 1) * per_run;
      if (step_ == end_) return false;
      const int64_t run = step_ < per_run ? 0 : step_ / per_run;
      if (run > 0) locate(nest, index, nest.kept_dims + 1, nest.launch.dims, run);
      first_ = step_ - run * per_run, last_ = min(per_run, first_ + end_ - step_), runs_ = 1;
      if (nest.tile_runs > 1 && last_ - first_ == per_run) {
        const int dim = nest.order[nest.kept_dims + 1];
        runs_ = min(nest.tile_runs, nest.launch.size[dim] - index[dim]);
        runs_ = min(runs_, (end_ - step_) / per_run);
      }
    }
    steps_ = min(last_ - first_, nest.tile_steps);
    if (pass.folds) steps_ = min(steps_, tuning::kFoldedVectors);
    const int64_t first = pass.reverse ? begin_ + end_ - first_ - steps_ : first_;
    if (nest.across_rows) {
      index[nest.run_dim] = first;
      lanes = rows_, cross = steps_, cross_dim = nest.run_dim;
    } else {
      index[nest.run_dim] = first * kLanes;
      lanes = min(steps_ * kLanes, nest.launch.size[nest.run_dim] - first * kLanes);
      cross = runs_ > 1 ? runs_ : rows_;
      cross_dim = runs_ > 1 ? nest.order[nest.kept_dims + 1] : nest.row_dim;
    }
    lanes_inside = nest.across_rows == nest.schedule.interchanged;
    return true;
  }

  OPMILL_INLINE TileLines lines(const Layout& layout) const {
    const bool across_rows = layout.key.general ? nest.across_rows : layout.across_rows();
    const bool inside = across_rows == layout.schedule.interchanged;
    return {inside ? cross : divide_up(lanes, kLanes),
            int64_t(uint64_t(lanes) / kLanes),
            int(uint64_t(lanes) % kLanes),
            cross,
            step_,
            runs_ > 1 ? nest.steps_per_run : 0,
            across_rows,
            inside,
            nest.masks_all};
  }

  OPMILL_INLINE int64_t offset(const Operand& operand) const {
    return offset_of(operand, index, nest.launch.dims);
  }

  Worker& worker;
  const Nest& nest;
  const Pass pass;
  // Its first element, by the launch's dimensions.
  int64_t index[kMaxDims];
  // Its elements along the lanes' dimension, and along the other one.
  int64_t lanes, cross;
  int cross_dim;
  // Whether the inner loop moves along the lanes' dimension.
  bool lanes_inside;

 private:
  const int64_t rows_;
  int64_t step_;
  const int64_t begin_, end_;
  // It covers `steps_` steps from `first_` of `runs_` runs, and the tiles go on to `last_`.
  int64_t first_ = 0, last_ = 0, steps_ = 0, runs_ = 1;
};

template <class Function, class Argument>
void call(const void* function, Argument& argument) {
  (*static_cast<const Function*>(function))(argument);
}

// A thread's rows. Neighbours along the first kept dimension go through each pass together.
class Panel : public Worker {
 public:
  [[gnu::noinline]] Panel(const Nest& nest, int64_t part) : Worker(nest, part), end_(nest.rows) {
    for (int dim = 0; dim < nest.launch.dims; ++dim) index_[dim] = 0;
    if (nest.splits_rows || nest.threads == 1) return;
    const auto at_whole_vector = [&](int64_t row) {
      return nest.across_rows ? row - row % nest.size(0) % kLanes : row;
    };
    row_ = at_whole_vector(share(nest.rows)), end_ = at_whole_vector(share(nest.rows, 1));
    locate(nest, index_, 0, nest.kept_dims, row_);
  }

  [[gnu::noinline]] bool next() {
    row_ += rows, rows_before += rows;
    if (row_ == end_) return false;
    index_[nest.row_dim] += rows;
    for (int place = 0; index_[nest.order[place]] == nest.size(place); ++place)
      index_[nest.order[place]] = 0, ++index_[nest.order[place + 1]];
    rows = min(min(nest.panel_rows, nest.size(0) - index_[nest.row_dim]), end_ - row_);
    return true;
  }

  // Calls loop(tile), on all threads if they share these rows.
  template <class Loop>
  OPMILL_INLINE void pass(Pass pass, const Loop& loop) {
    run(pass, call<Loop, Tile>, &loop);
  }

  OPMILL_INLINE Iterator<Panel> begin() const { return {*this, 0}; }
  OPMILL_INLINE int64_t end() const { return divide_up(rows, kLanes); }
  OPMILL_INLINE Rows operator[](int64_t vector) const {
    return {{vector, int(min(rows - vector * kLanes, kLanes))}, nest, index_};
  }

  int64_t rows = 0;
  // In this thread's earlier panels.
  int64_t rows_before = 0;

 private:
  [[gnu::noinline]] void run(Pass pass, void (*function)(const void*, Tile&), const void* loop) {
    if (!nest.splits_rows) {
      Tile tile(*this, pass, index_, rows, 0, nest.steps);
      return function(loop, tile);
    }
    auto work = [&](int64_t part) {
      Worker own(nest, part);
      Tile tile(own, pass, index_, rows, own.share(nest.steps), own.share(nest.steps, 1));
      function(loop, tile);
    };
    nest.launch.host->parallel(
        nest.threads, [](void* work_, int64_t part) { call<decltype(work)>(work_, part); }, &work);
  }

  int64_t index_[kMaxDims];
  int64_t row_ = 0, end_;
};

[[gnu::noinline]] inline void run_panels(const Nest& nest, void (*function)(const void*, Panel&),
                                         const void* loop) {
  auto work = [&](int64_t part) {
    Panel panel(nest, part);
    function(loop, panel);
  };
  if (nest.splits_rows || nest.threads == 1) return work(0);
  nest.launch.host->parallel(
      nest.threads, [](void* work_, int64_t part) { call<decltype(work)>(work_, part); }, &work);
}

// Calls loop(panel) on each thread that gets rows of its own.
template <class Loop>
OPMILL_INLINE void share_rows(const Nest& nest, const Loop& loop) {
  run_panels(nest, call<Loop, Panel>, &loop);
}

}  // namespace opmill::cpu
