// The bounds of a blocked kernel's loops, chosen once a launch.
//
// Its *loops* are numbered: 0 is the axis of the lanes, 1 that of the lines, and the inner axes
// follow. A *tile* is some lines of some lanes, at one position of the launch's outer dimensions.
#pragma once

#include <initializer_list>

#include "opmill/cpu/arena.h"
#include "opmill/cpu/layout.h"
#include "opmill/cpu/tuning.h"
#include "opmill/list.h"

namespace opmill::cpu::blocked {

// As in codegen/passes/blocking.py.
constexpr int kMaxLoops = 12;
constexpr int kMaxTables = 16;
constexpr int kMaxRows = 5;

// The part of the generator's decisions that the run-time choices depend on.
struct Plan {
  // The inner axes that the launch has.
  int inner = 0;
  // Roughly, the vector instructions at each position of them.
  int cost = 0;
  // The vectors of a line, and the lines, that go through the inner loops together.
  int vectors = 1;
  int lines = 1;
  // The operand that it scatters to, or the number of sums that it takes over all tiles.
  int target = -1;
  int totals = 0;
  // In both cases: whether different lanes, and different lines, add to the same elements.
  bool combines_lanes = false;
  bool combines_lines = false;
};

struct Shape {
  Key key;
  Plan plan;

  // A vector of doubles is two registers already.
  constexpr int vectors() const { return key.wide ? max(plan.vectors / 4, 1) : plan.vectors; }

  // Of an inner loop, or 0 if only the launch has it.
  constexpr int size(int loop) const { return key.loops[loop - 2]; }

  constexpr Format operator[](int operand) const {
    const OperandKey& own = key.operands[operand];
    return {own.dtype,       own.present ? own.stride : Stride::Zero, !own.present, true, 0,
            key.fits_32_bits};
  }
};

// A sum of each loop's position times a step.
struct Form {
  int64_t steps[kMaxLoops];
};

// A table has an element for each value that these forms take in a tile.
struct Box {
  int element_bytes;
  Form column;
  List<Form> rows = {};
};

// The values of a form. `low` and `high` leave out the lanes and the line.
struct Span {
  int64_t low, high, line_step;
};

// Where a table's elements lie. If its column moves by several from lane to lane, each *phase* of
// that step has a row of its own, so that a load is always contiguous.
struct Area {
  int element_bytes, rows;
  int64_t lane_step, phases;
  Span column, row[kMaxRows];
  // In bytes. The second is for each value of `column`.
  int64_t row_step[kMaxRows], *offsets;
  int64_t bytes;
};

class Tiling : public Arena {
 public:
  // `counts` are the lengths of the serial loops, which come after the launch's inner axes.
  [[gnu::noinline, gnu::cold]] Tiling(const Launch& launch, const Shape& shape,
                                      List<int64_t> counts, List<Box> boxes)
      : launch(launch), shape(shape), plan(shape.plan), first_outer(2 + plan.inner) {
    for (; loops_ < first_outer; ++loops_) size[loops_] = launch.size[loops_];
    for (const int64_t count : counts) size[loops_++] = count;
    for (int loop = 2; loop < loops_; ++loop) iterations_ *= max(size[loop], 1);
    for (const Box& box : boxes) fits &= measure(box, areas[tables++]);
    choose_threads();
    if (fits) choose_tile();
    if (!fits) return;
    for (int table = 0; table < tables; ++table) arrange(areas[table]);
    choose_sharing();
  }

  const Launch& launch;
  const Shape& shape;
  const Plan& plan;
  const int first_outer;

  // False if the kernel would need too much memory for these sizes. Nothing below is set then.
  bool fits = true;
  int64_t size[kMaxLoops];
  // Of a tile.
  int64_t lanes, lines;
  int tables = 0;
  Area areas[kMaxTables];

  // Tiles are counted by the launch's dimensions in this order. Those whose tiles add to the same
  // elements come first, and make up `combined` tiles.
  int digits = 0, order[kMaxDims];
  int first_separate;
  int64_t combined = 1, separate = 1;

  int64_t threads;
  // How threads keep apart, if they share tiles that add to the same elements: each takes a range
  // of the first index, or has a copy of the sums.
  bool shares_indices = false;
  char* copies = nullptr;
  int64_t copy_bytes = 0;

  int64_t count(int dim) const {
    return dim > 1 ? launch.size[dim] : divide_up(size[dim], dim == 0 ? lanes : lines);
  }

  // A table has rows for the lines that fill up the last group in registers.
  int64_t whole_lines() const { return divide_up(lines, plan.lines) * plan.lines; }

  // From an operand's first element to just past its last.
  int64_t extent(const Operand& operand) const {
    int64_t last = 0;
    for (int dim = 0; dim < launch.dims; ++dim)
      last += (launch.size[dim] - 1) * operand.stride[dim];
    for (int axis = 0; axis < operand.indexed; ++axis) {
      if (operand.index_size[axis] == 0) return 0;
      last += (operand.index_size[axis] - 1) * operand.index_stride[axis];
    }
    return operand.present ? last + 1 : 0;
  }

 private:
  bool measure(const Form& form, Span& span) const {
    span = {0, 0, form.steps[1]};
    for (int loop = 0; loop < loops_; ++loop) {
      const int64_t step = form.steps[loop], last = loop < 2 ? 1 : max(size[loop] - 1, 0);
      if (__builtin_fabs(double(step) * last) > tuning::kLargestTables) return false;
      if (loop >= 2) (step < 0 ? span.low : span.high) += step * last;
    }
    return true;
  }

  bool measure(const Box& box, Area& area) const {
    area.element_bytes = box.element_bytes, area.lane_step = box.column.steps[0], area.rows = 0;
    bool modest = area.lane_step > 0 && measure(box.column, area.column);
    for (const Form& row : box.rows) modest &= measure(row, area.row[area.rows++]);
    if (modest) area.phases = min(area.lane_step, area.column.high - area.column.low + 1);
    return modest;
  }

  int64_t columns(const Area& area) const {
    return lanes + (area.column.high - area.column.low) / area.lane_step;
  }
  int64_t rows(const Span& span) const {
    return span.high - span.low + 1 + (whole_lines() - 1) * max(span.line_step, -span.line_step);
  }
  double elements(const Area& area) const {
    double total = double(area.phases) * columns(area);
    for (int row = 0; row < area.rows; ++row) total *= rows(area.row[row]);
    return total;
  }

  // Of the tables and the copies of strided operands, for the tile as it now is.
  double bytes() const {
    double total = 0;
    for (int table = 0; table < tables; ++table)
      total += elements(areas[table]) * areas[table].element_bytes;
    for (int n = 0; n < launch.operand_count; ++n) {
      const Operand& operand = launch.operands[n];
      if (operand.indexed || operand.access == Access::Position) continue;
      if (shape[n].stride != Stride::Any) continue;
      double own = 4.0 * lanes * (operand.stride[1] ? lines : 1);
      for (int dim = 2; dim < first_outer; ++dim) own *= operand.stride[dim] ? size[dim] : 1;
      total += own;
    }
    return total;
  }

  void choose_threads() {
    double work = iterations_ * (plan.cost + 2) * divide_up(size[0], kLanes) * size[1];
    for (int dim = first_outer; dim < launch.dims; ++dim) work *= launch.size[dim];
    const double wanted = work / tuning::kWorkPerThread;
    threads = wanted < 2 ? 1 : min(wanted < 1e6 ? wanted : 1e6, launch.host->threads());
  }

  // Each of these halves a side of the tile, unless that leaves less than `least`.
  static bool halve(int64_t& side, int64_t unit, int64_t least) {
    const int64_t half = divide_up(divide_up(side, 2), unit) * unit;
    return half >= least && half < side && (side = half);
  }
  bool halve_lanes(int64_t least) { return halve(lanes, kLanes * shape.vectors(), least); }
  bool halve_lines(int64_t least) { return halve(lines, plan.lines, least); }

  void choose_tile() {
    lanes = size[0], lines = size[1];
    while (lanes > tuning::kLongestLine && halve_lanes(1)) continue;
    while (lines > tuning::kMostLines && halve_lines(1)) continue;
    if (plan.totals) {
      constexpr int64_t kMost = tuning::kTotalledVectors * kLanes;
      while (lanes * lines > kMost && (halve_lines(plan.lines) || halve_lanes(1))) continue;
    }
    // Tables that lines share are worth some lines. Past that, short lines cost more than they
    // save.
    const int64_t shared = tables ? tuning::kLinesPerTable : 1;
    for (double before = bytes(); before > tuning::kTileBytes; before = bytes()) {
      const int64_t tall = lines;
      if (halve_lines(shared) && bytes() < 0.75 * before) continue;
      lines = tall;
      if (!halve_lanes(tuning::kShortestLine) && !halve_lines(1) && !halve_lanes(1)) break;
      if (bytes() > 0.9 * before) break;
    }
    fits = bytes() <= tuning::kLargestTables;
    for (int table = 0; table < tables; ++table)
      fits &= elements(areas[table]) <=
              tuning::kTableWaste * iterations_ * max(lanes, kLanes) * whole_lines();

    // Smaller tiles are shared more evenly. Those that add to the same elements are left alone.
    const auto separate_tiles = [&] {
      double tiles = (plan.combines_lanes ? 1 : count(0)) * (plan.combines_lines ? 1 : count(1));
      for (int dim = launch.kept_dims; dim < launch.dims; ++dim) tiles *= launch.size[dim];
      return tiles;
    };
    const int64_t narrowest = plan.target < 0 ? 1 : tuning::kScatteredPerThread;
    while (!is_even(separate_tiles())) {
      if (!plan.combines_lines && halve_lines(shared)) continue;
      if (!plan.combines_lanes && halve_lanes(narrowest)) continue;
      if (plan.combines_lines || !halve_lines(1)) break;
    }
  }

  bool is_even(double tiles) const {
    return tiles >= tuning::kTilesPerThread * threads || int64_t(tiles) % threads == 0;
  }

  void arrange(Area& area) {
    // A vector may start at the last column.
    const int64_t pitch = (divide_up(columns(area), kLanes) + 1) * kLanes * area.element_bytes;
    area.bytes = area.phases * pitch;
    for (int row = area.rows - 1; row >= 0; --row) {
      area.row_step[row] = area.bytes;
      area.bytes *= rows(area.row[row]);
    }
    const int64_t shifts = area.column.high - area.column.low + 1;
    area.offsets = take<int64_t>(shifts) - area.column.low;
    for (int64_t shift = 0; shift < shifts; ++shift) {
      area.offsets[area.column.low + shift] =
          shift % area.lane_step * pitch + shift / area.lane_step * area.element_bytes;
    }
  }

  void choose_sharing() {
    for (const bool combining : {true, false}) {
      first_separate = digits;
      for (int dim = 0; dim < launch.dims; ++dim) {
        const bool combines = dim == 0   ? plan.combines_lanes
                              : dim == 1 ? plan.combines_lines
                                         : dim < launch.kept_dims;
        if (combines != combining || (dim >= 2 && dim < first_outer)) continue;
        order[digits++] = dim;
        (combines ? combined : separate) *= count(dim);
      }
    }
    if (plan.totals) {
      double sums = double(separate) * plan.totals;
      for (int dim = 2; dim < first_outer; ++dim) sums *= size[dim];
      fits = make_copies(sums * sizeof(double));
    } else if (plan.target >= 0 && !is_even(separate)) {
      const Operand& target = launch.operands[plan.target];
      // The order in which copies add up depends on the number of threads.
      const bool copies_target = plan.combines_lanes && !launch.deterministic &&
                                 make_copies(double(extent(target)) * item_size(target.dtype));
      shares_indices = !copies_target;
    } else {
      threads = min(threads, separate);
    }
  }

  bool make_copies(double bytes) {
    if (bytes * threads > tuning::kLargestCopies) return false;
    copy_bytes = divide_up(int64_t(bytes) + 1, 64) * 64;
    copies = take<char>(copy_bytes * threads);
    return true;
  }

  int loops_ = 0;
  double iterations_ = 1;
};

}  // namespace opmill::cpu::blocked
