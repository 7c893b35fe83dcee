// Picks the blocked CPU kernel that suits a launch, and orders the dimensions for it.
#include <algorithm>

#include "instances.h"
#include "shapes.h"

namespace opmill::host {
namespace {

// The host knows no instruction set. Most have this many lanes.
constexpr int64_t kUsualLanes = 8;
// A launch this small keeps its kernel however few its lanes, so that it reaches no new key.
constexpr int64_t kFewElements = 4096;
// The cycles for a vector: of the formula, of an operand that is transposed, and of a gathered one.
constexpr double kOwnCost = 2, kTransposedCost = 3, kScatteredCost = 8;

// For each element, as the launch is now laid out. A row's bits may depend on the choice, so
// where rows are independent only strides count.
double cost_of(const Stage& stage, const Blocking& blocking, const StrideTable& table,
               const Launch& launch) {
  const double elements = double(launch.rows) * launch.length;
  double cost = kOwnCost;
  for (int n = 0; n < launch.operand_count; ++n) {
    const Operand& operand = launch.operands[n];
    if (!operand.present || operand.access == Access::Position) continue;
    int64_t apart = INT64_MAX;
    for (int axis = 0; axis < operand.indexed; ++axis) {
      if (item(item(stage.operands, n).indexed, axis).dims & blocking.moved)
        apart = std::min(apart, operand.index_stride[axis]);
    }
    if (apart != INT64_MAX) cost += apart <= 1 ? 1 : kScatteredCost;
    if (operand.stride[0] <= 1) continue;
    const double share = launch.independent_rows ? 1 : table[n][StrideTable::kSpan] / elements;
    cost += operand.indexed ? kScatteredCost : kTransposedCost * share;
  }
  const int64_t lanes = launch.size[0], filled = (lanes + kUsualLanes - 1) / kUsualLanes;
  return launch.independent_rows ? cost : cost * filled * kUsualLanes / lanes;
}

}  // namespace

bool Shapes::lay_out(const Stage& stage, const Blocking& blocking, const StrideTable& table,
                     Launch& launch) const {
  Dims left = union_of(stage.kept) | union_of(stage.looped);
  left &= ~of_size(left, 1);
  if (program::rank_of(left) + 2 + count(blocking.inner) > kMaxDims) return false;

  const auto add = [&](Dims own, Dims others) { take_dims(table, launch, left, own, others); };
  const Dims inner = union_of(blocking.inner), combined = blocking.combined;
  launch.dims = 0;
  for (const Dims own : {blocking.lanes, blocking.line})
    add(own, ~inner & (own & combined ? combined : ~combined));
  for (const Dims own : blocking.inner) add(own, own);
  if (left & inner) return false;
  while (left & combined) add(combined, combined);
  launch.kept_dims = launch.dims;
  while (left) add(left, left);
  return true;
}

bool Shapes::lay_out_blocked(const Stage& stage, const Tensor* const* tensors,
                             const StrideTable& table, Launch& launch, Innermost& found) const {
  const bool is_small = double(launch.rows) * launch.length <= kFewElements;
  int best = kNone, last = kNone;
  double least = 0;
  for (int n = 0; n < count(stage.blockings) && launch.length > 0; ++n) {
    const Blocking& blocking = item(stage.blockings, n);
    if (blocking.longest && launch.length > blocking.longest) continue;
    if (blocking.columns && size_of(blocking.columns) > kMaxShortLength) continue;
    if (blocking.splits_rows && launch.independent_rows) continue;
    if (!lay_out(stage, blocking, table, launch)) return false;
    last = n;
    if (launch.size[0] < blocking.narrowest && !is_small && !launch.independent_rows) continue;
    const double cost = cost_of(stage, blocking, table, launch);
    if (best == kNone || cost < least) best = n, least = cost;
  }
  if (best == kNone) return false;
  const Blocking& blocking = item(stage.blockings, best);
  if (best != last) lay_out(stage, blocking, table, launch);

  found = {.side = Side::Kept, .dropped = false, .is_last_axis = false};
  for (int n = 0; n < launch.operand_count; ++n) {
    int64_t stride = launch.operands[n].stride[0];
    // Any stride is true of a single lane, so it takes the one that a larger size would have.
    if (launch.size[0] == 1 && union_of(item(stage.operands, n).axes) & blocking.lanes) {
      int64_t strides[kMaxRank];
      strides_of(tensors[n], strides, true);
      stride = tensors[n] ? strides[kMaxRank - 1 - __builtin_clzll(blocking.lanes)] : 1;
    }
    found.strides[n] = stride == 0 ? Stride::Zero : stride == 1 ? Stride::One : Stride::Any;
  }
  for (int n = 0; n < count(blocking.inner); ++n) {
    const int64_t size = launch.size[2 + n];
    if (item(blocking.inner, n) & blocking.keyed && size <= kMaxShortLength) found.loops[n] = size;
  }
  found.blocking = best + 1;
  return true;
}

}  // namespace opmill::host
