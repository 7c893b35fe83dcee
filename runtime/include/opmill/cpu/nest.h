// The bounds of a stage's loops: what depends on sizes and addresses, chosen once a launch.
//
// Threads share the rows, or else each row. A thread takes its rows a *panel* at a time, and a
// pass over a panel goes by *tiles*. A *run* is the first looped dimension. A *step* is a vector
// of a run when the lanes lie along rows, and an element of it when they lie across them.
#pragma once

#include "opmill/cpu/layout.h"
#include "opmill/cpu/tuning.h"
#include "opmill/vec/streaming.h"

namespace opmill::cpu {

class Nest {
 public:
  // It runs once a launch, so it is compiled for size.
  [[gnu::noinline, gnu::cold]] Nest(const Launch& launch, const Layout& layout)
      : launch(launch), layout(layout), schedule(layout.schedule), kept_dims(launch.kept_dims) {
    for (int dim = 0; dim < launch.dims; ++dim) order[dim] = dim;
    independent_rows = launch.independent_rows && !schedule.pointwise;
    masks_all = independent_rows && layout.across_rows();
    choose_lanes();
    if (!follows_key) return;
    if (schedule.pointwise && !across_rows) keep_all_but_lanes();
    row_dim = order[0], run_dim = order[kept_dims], lane_dim = across_rows ? row_dim : run_dim;
    steps_per_run = across_rows ? size(kept_dims) : divide_up(size(kept_dims), kLanes);
    steps = steps_per_run;
    for (int place = 0; place < kept_dims; ++place) rows *= size(place);
    for (int place = kept_dims; place < launch.dims; ++place) length *= size(place);
    for (int place = kept_dims + 1; place < launch.dims; ++place) steps *= size(place);
    choose_threads();
    choose_tiles();
    if (independent_rows) fix_tiles();
    if (!layout.key.general) choose_prefetches(), choose_streams();
    // Without them a pass is not unrolled, and adds in another order.
    const int64_t lines = independent_rows && !across_rows ? kLanes : panel_lines;
    const int64_t bytes = schedule.remembered * kLanes * (launch.wide ? 8 : 4) * lines;
    remembers = !splits_rows && double(bytes) * steps <= tuning::kRememberedBytes;
  }

  const Launch& launch;
  const Layout& layout;
  const Schedule& schedule;

  // Whether the order in which a row's elements are combined may depend on its length alone.
  bool independent_rows;
  // Whether whole vectors of rows go the way of the last one, which may be short.
  bool masks_all;
  // False if the key's dimension is too short for the lanes. Nothing below is set then.
  bool follows_key = true;
  bool across_rows = false;
  // The launch's dimensions, innermost first. The first `kept_dims` span the rows.
  int order[kMaxDims];
  int kept_dims;
  int row_dim, run_dim, lane_dim;
  int64_t rows = 1, length = 1;
  int64_t steps_per_run, steps;

  int64_t threads;
  bool splits_rows;
  // A panel has a line for each row, or for each vector of rows.
  int64_t panel_rows, panel_lines;
  // A tile of a single row takes this many runs as its lines.
  int64_t tile_runs = 1;
  int64_t tile_steps = INT64_MAX;
  bool remembers;

  // A pass prefetches `lookahead` positions further along this dimension.
  int lookahead_dim = 0;
  int64_t lookahead = 0;
  // Whether that is the next panel, of which each pass prefetches a part.
  bool prefetches_panel = false;
  // A bit for each operand whose stores go past the caches.
  uint64_t streamed = 0;

  int64_t size(int place) const { return launch.size[order[place]]; }

 private:
  struct Operands {
    const Operand *first, *last;
    const Operand* begin() const { return first; }
    const Operand* end() const { return last; }
  };
  Operands operands() const { return {launch.operands, launch.operands + launch.operand_count}; }

  // Whether a pass moves through the operand's memory.
  bool in_passes(const Operand& operand) const {
    bool moves = operand.indexed || schedule.pointwise;
    for (int place = kept_dims; place < launch.dims; ++place) moves |= operand.stride[order[place]];
    return moves && operand.present && operand.access <= Access::Scatter;
  }

  // The elements of the stage for each one of the operand's.
  double reuse(const Operand& operand) const {
    double times = 1;
    for (int dim = 0; dim < launch.dims; ++dim) times *= operand.stride[dim] ? 1 : launch.size[dim];
    return times;
  }

  // For each element, of the operands that span the stage.
  double spanning_bytes() const {
    double bytes = 0;
    for (const Operand& operand : operands()) {
      if (in_passes(operand) && reuse(operand) == 1) bytes += item_size(operand.dtype);
    }
    return bytes;
  }

  // Roughly, the cycles for a vector's worth of elements with the lanes along `dim`.
  double cost_along(int dim) const {
    const int64_t size = launch.size[dim];
    double cost = 1 + schedule.cost / 2.0;
    for (const Operand& operand : operands()) {
      if (!in_passes(operand) || operand.stride[dim] == 0) continue;
      double strided = operand.stride[dim] < kLanes ? kLanes : 2 * kLanes;
      if (operand.indexed) {
        strided += schedule.cost;
      } else {
        strided /= reuse(operand) < 8 ? reuse(operand) : 8;
      }
      cost += operand.stride[dim] == 1 ? 1 : strided;
    }
    const double vectors = divide_up(size, kLanes);
    // A row that the lanes lie along ends with a fold; across rows, each few elements do.
    const double overhead = dim < kept_dims ? 0.5 * vectors : 8;
    return (cost * vectors + overhead * schedule.passes) * kLanes / size;
  }

  void choose_lanes() {
    const bool general = layout.key.general;
    across_rows = layout.across_rows();
    const int keyed = across_rows ? 0 : kept_dims;
    if (schedule.in_order || schedule.lanes == Lanes::AlongRows || launch.length == 0) return;
    if (independent_rows) return;
    const bool small = double(launch.rows) * launch.length < tuning::kArrangedElements;
    if (!general && (small || launch.size[keyed] >= kLanes)) return;
    int best = keyed;
    double lowest = cost_along(keyed) / (general ? 1 : tuning::kGainOverKey);
    for (int dim = 0; dim < launch.dims; ++dim) {
      const double cost = dim == keyed || launch.size[dim] == 1 ? lowest : cost_along(dim);
      if (cost < lowest) best = dim, lowest = cost;
    }
    follows_key = general || best == keyed;
    across_rows = best < kept_dims;
    move(best, across_rows ? 0 : kept_dims);
  }

  // The rows then follow the memory of the operands that span the stage.
  void keep_all_but_lanes() {
    move(kept_dims, launch.dims - 1);
    kept_dims = launch.dims - 1;
    int64_t strides[kMaxDims];
    for (int place = 0; place < kept_dims; ++place) {
      const int dim = order[place];
      strides[dim] = INT64_MAX - (size(place) > 1);
      for (const Operand& operand : operands()) {
        if (size(place) > 1 && in_passes(operand) && reuse(operand) == 1)
          strides[dim] = min(strides[dim], operand.stride[dim]);
      }
      int sorted = place;
      while (sorted > 0 && strides[order[sorted - 1]] > strides[dim]) --sorted;
      move(place, sorted);
    }
  }

  void move(int from, int to) {
    const int dim = order[from];
    for (; from > to; --from) order[from] = order[from - 1];
    for (; from < to; ++from) order[from] = order[from + 1];
    order[to] = dim;
  }

  // Whether some operand's rows lie between each other.
  bool interleaves() const {
    bool found = false;
    for (const Operand& operand : operands()) {
      const int64_t apart = operand.stride[row_dim];
      found |= in_passes(operand) && apart != 0 && apart < operand.stride[run_dim];
    }
    return found;
  }

  void choose_threads() {
    const double vectors = double(rows) * (length + 1) / kLanes;
    const double work = vectors * (schedule.cost + 2 * launch.operand_count);
    const double wanted = work / tuning::kWorkPerThread;
    threads = wanted < 2 ? 1 : min(wanted < 1e6 ? wanted : 1e6, launch.host->threads());
    // Threads that scatter into short parts of the same rows take cache lines from each other.
    if (schedule.interchanged && across_rows)
      threads = clamp(rows / tuning::kScatteredPerThread, 1, threads);
    if (threads == 1 || schedule.whole_rows || independent_rows || length < threads * kLanes) {
      splits_rows = false;
    } else if (across_rows) {
      splits_rows = rows < threads * tuning::kVectorsPerThread * kLanes;
    } else {
      const bool uneven = rows < 4 * threads && rows % threads != 0;
      splits_rows = uneven || (rows < threads * kLanes && interleaves());
    }
    if (!splits_rows) threads = min(threads, rows);
  }

  // Steps that lie a large power of two apart share a few sets of the cache. With too many, a cache
  // line is gone before the next vector of rows comes for the rest of it.
  int64_t steps_without_conflict() const {
    int64_t crowding = 0;
    for (const Operand& operand : operands()) {
      const int64_t apart = operand.stride[run_dim] * item_size(operand.dtype);
      if (in_passes(operand) && operand.stride[row_dim] && !operand.indexed)
        crowding += min(apart & -apart, tuning::kCacheWayBytes);
    }
    return tuning::kCacheWays * tuning::kCacheWayBytes / max(crowding, 1);
  }

  void choose_tiles() {
    int64_t row_bytes = 0, vectors = tuning::kWidestPanel;
    for (const Operand& operand : operands()) {
      if (!in_passes(operand) || !operand.stride[row_dim]) continue;
      if (operand.access == Access::Read && operand.stride[run_dim])
        row_bytes += min(length, INT32_MAX) * item_size(operand.dtype);
      // Strided rows are copied, and a narrow panel keeps the copy in L1.
      const int64_t copied = operand.indexed ? operand.index_size[0] : min(length, kLanes * 2);
      if (operand.stride[row_dim] > 1)
        vectors = clamp(tuning::kStagedVectors / 2 / max(copied, 1), 1, vectors);
    }
    const bool rereads = schedule.passes > 1;
    if (across_rows) {
      const int64_t cached = tuning::kPanelBytes / kLanes / max(row_bytes, 1);
      if (rereads) vectors = min(vectors, max(cached, tuning::kNarrowestPanel));
      panel_rows = min(vectors * kLanes, size(0));
      panel_lines = divide_up(panel_rows, kLanes);
      // A wide panel is many streams through memory; a narrow one is nearly one.
      tile_steps = min(tuning::kStagedVectors / panel_lines, steps_without_conflict());
      tile_steps = max(tile_steps, tuning::kStreams);
    } else {
      const int64_t group_bytes = tuning::kGroupBytes * (rereads ? 1 : 16);
      // Short rows share the work that each panel takes.
      const int64_t fit = min(tuning::kStagedVectors / max(steps, 1), tuning::kWidestPanel);
      const int64_t most = independent_rows || schedule.whole_rows ? kLanes : max(fit, kLanes);
      panel_lines = interleaves() ? kLanes : clamp(group_bytes / max(row_bytes, 1), 1, most);
      if (panel_lines > kLanes) panel_lines -= panel_lines % kLanes;
      if (min(panel_lines, size(0)) == 1 && launch.dims > kept_dims + 1 && !schedule.interchanged) {
        const int64_t runs = tuning::kStagedVectors / max(steps_per_run, 1);
        tile_runs = clamp(runs, schedule.in_order ? 1 : kLanes, tuning::kWidestPanel);
        tile_runs = min(tile_runs, size(kept_dims + 1));
      }
      panel_rows = panel_lines = min(panel_lines, size(0));
    }
    const int line_dim = tile_runs > 1 ? order[kept_dims + 1] : row_dim;
    for (int n = 0; n < launch.operand_count; ++n) {
      const Operand& operand = launch.operands[n];
      if (!in_passes(operand) || operand.indexed || !operand.stride[run_dim]) continue;
      if (layout[n].stride != Stride::Any) continue;
      const int64_t lines = operand.stride[line_dim] ? max(panel_lines, tile_runs) : 1;
      tile_steps = min(tile_steps, tuning::kStagedVectors / lines);
    }
  }

  // Each tile is folded on its own, so its size must not follow the panel's. This one fits any.
  void fix_tiles() {
    tile_runs = 1;
    if (tile_steps == INT64_MAX) return;
    tile_steps = tuning::kStagedVectors / (across_rows ? tuning::kWidestPanel : kLanes);
  }

  void choose_prefetches() {
    if (across_rows) {
      lookahead_dim = run_dim, lookahead = min(tile_steps, tuning::kFoldedVectors);
      // The hardware follows a wide panel, and the next tile would evict this one.
      if (panel_lines == tuning::kWidestPanel && steps_without_conflict() <= tuning::kStreams)
        lookahead = 0;
      return;
    }
    prefetches_panel = schedule.passes > 1 && !splits_rows && rows > 1 &&
                       spanning_bytes() * panel_rows * length <= tuning::kPrefetchedBytes;
    if (prefetches_panel) {
      lookahead_dim = row_dim, lookahead = panel_rows;
    } else if (size(kept_dims) >= 4 * tuning::kPrefetchedElements || length == 0) {
      lookahead_dim = run_dim, lookahead = tuning::kPrefetchedElements;
    } else {
      // A short run looks ahead to the runs that follow it.
      lookahead_dim = launch.dims > kept_dims + 1 ? order[kept_dims + 1] : row_dim;
      lookahead = divide_up(tuning::kPrefetchedElements, size(kept_dims));
    }
  }

  // Stores go past the caches if the stage is too large to stay there, nothing reads the operand,
  // and its vectors fill whole cache lines in order.
  void choose_streams() {
    const double elements = double(rows) * length / threads;
    if (!kCanStream || elements * 8 < tuning::kStreamedBytes) return;
    if (spanning_bytes() * rows * length < tuning::kLastCacheBytes) return;
    for (int n = 0; n < launch.operand_count; ++n) {
      const Operand& operand = launch.operands[n];
      if (operand.access != Access::Write || layout[n].stride != Stride::One) continue;
      const int64_t bytes = item_size(operand.dtype), vector = min(kLanes * bytes, 64);
      bool fits = elements * bytes >= tuning::kStreamedBytes && reuse(operand) == 1;
      fits &= reinterpret_cast<uintptr_t>(operand.data) % vector == 0;
      fits &= launch.size[lane_dim] * bytes >= tuning::kStreamedRunBytes;
      // Two streams of partial cache lines take twice as long as ordinary stores.
      fits &= vector == 64 || (!across_rows && !streamed);
      for (int dim = 0; dim < launch.dims; ++dim)
        fits &= dim == lane_dim || operand.stride[dim] * bytes % vector == 0;
      for (const Operand& other : operands())
        fits &= &other == &operand || other.data != operand.data;
      streamed |= uint64_t(fits) << n;
    }
  }
};

}  // namespace opmill::cpu
