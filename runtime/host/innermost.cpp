// Finds a stage's innermost dimension, in a way that no batch size or sequence length changes.
#include "instances.h"
#include "pattern_walk.h"

namespace opmill::host {
namespace {

// Where an operand lies in memory. A dimension of size 1 counts, with the stride that torch gave
// it.
struct Placement {
  // The dimensions along which it is not broadcast.
  uint64_t held;
  // Those with the least stride: of all, of the kept ones, and of the looped ones. On a tie the
  // later one wins, as in a contiguous tensor.
  struct Least {
    int dim;
    int64_t stride;
  } own, kept, looped;
};

bool is_last_axis(const table::Op& op, int axis) {
  if (item(op.axes, axis).form != Form::One) return false;
  for (const table::Argument& argument : op.arguments) {
    bool seen = false;
    for (const Item& part : argument.type.pattern) {
      for (const int each : part.axes) {
        if (seen) return false;
        seen = each == axis;
      }
    }
  }
  return true;
}

}  // namespace

void Shapes::find_innermost(const table::Stage& stage, const Placed* tensors,
                            Innermost& found) const {
  const int operands = count(stage.operands);
  const uint64_t kept = dims_of(stage.kept), looped = dims_of(stage.looped);
  found.is_last_axis = count(stage.looped) == 1 && is_last_axis(op_, item(stage.looped, 0));

  Placement placements[kMaxKeyedOperands];
  int dims[kMaxRank];
  for (int n = 0; n < operands; ++n) {
    const table::Operand& spec = item(stage.operands, n);
    const uint64_t own = dims_of(spec.axes);
    Placement& at = placements[n];
    at.held = 0;
    at.own = at.kept = at.looped = {kNone, INT64_MAX};
    if (spec.access == Access::Position && own) {
      at.held = own;
      at.own = {dims[list_dims(spec.axes, dims) - 1], 1};
    }
    if (!tensors[n].view.present) continue;
    const auto enter = [&](int dim, int64_t stride) {
      if (stride == 0) return;
      if (stride <= at.own.stride) at.own = {dim, stride};
      if (!(own & bit(dim))) return;
      at.held |= bit(dim);
      Placement::Least& least = kept & bit(dim) ? at.kept : at.looped;
      if (stride <= least.stride) least = {dim, stride};
    };
    for_each_dim(tensors[n], [&](const Item& part, int place, int dim) {
      if (place == kNone) return;
      int64_t stride = tensors[n].view.strides[place];
      if (dim != kNone) {
        const bool broadcast = tensors[n].view.sizes[place] != sizes_[dim];
        if (!broadcast && !(units_of(part) & bit(dim))) enter(dim, stride);
        return;
      }
      int64_t inside = tensors[n].view.sizes[place];
      for (const int member : part.axes) {
        const int inner = lowest(dims_[member]);
        inside = sizes_[inner] ? inside / sizes_[inner] : 1;
        enter(inner, stride * inside);
      }
    });
  }

  // The operand that holds most of these dimensions decides. An input comes before an output.
  const auto leader = [&](uint64_t among) -> const Placement* {
    const Placement* best = nullptr;
    for (int n = 0, most = 1; n < operands; ++n) {
      if (!tensors[n].view.present) continue;
      const int score = 2 * __builtin_popcountll(placements[n].held & among) +
                        (item(stage.operands, n).access == Access::Read);
      if (score > most) most = score, best = placements + n;
    }
    return best;
  };
  const Placement* all = stage.selects ? nullptr : leader(kept | looped);
  bool is_kept = kept && !looped;
  if (all) {
    is_kept = all->kept.stride < all->looped.stride ||
              (all->kept.stride == all->looped.stride && all->own.dim == all->kept.dim);
  }
  found.side = is_kept ? Side::Kept : Side::Looped;

  int dim = kNone;
  if (const Placement* side = stage.selects ? nullptr : leader(is_kept ? kept : looped)) {
    dim = (is_kept ? side->kept : side->looped).dim;
  } else if (const int listed = list_dims(is_kept ? stage.kept : stage.looped, dims)) {
    dim = dims[listed - 1];
  }
  found.dropped = dim == kNone || sizes_[dim] == 1;
  for (int n = 0; n < operands; ++n) {
    const Placement& at = placements[n];
    found.strides[n] = dim == kNone || !(at.held & bit(dim))     ? Stride::Zero
                       : at.own.dim == dim && at.own.stride == 1 ? Stride::One
                                                                 : Stride::Any;
  }
}

}  // namespace opmill::host
