// Finds a stage's innermost dimension, in a way that no batch size or sequence length changes.
#include "instances.h"
#include "shapes.h"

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

}  // namespace

void Shapes::find_innermost(const Stage& stage, const Tensor* const* tensors,
                            Innermost& found) const {
  const int operands = count(stage.operands);
  const uint64_t kept = union_of(stage.kept), looped = union_of(stage.looped);
  found.is_last_axis = stage.loops_last_axis;

  Placement placements[kMaxKeyedOperands];
  int dims[kMaxRank];
  for (int n = 0; n < operands; ++n) {
    const Use& spec = item(stage.operands, n);
    const uint64_t own = union_of(spec.axes);
    Placement& at = placements[n];
    at.held = 0;
    at.own = at.kept = at.looped = {kNone, INT64_MAX};
    if (spec.access == Access::Position && own) {
      at.held = own;
      at.own = {dims[list_dims(spec.axes, dims) - 1], 1};
    }
    if (!tensors[n]) continue;
    const auto enter = [&](int dim, int64_t stride) {
      if (stride == 0) return;
      if (stride <= at.own.stride) at.own = {dim, stride};
      if (!(own & bit(dim))) return;
      at.held |= bit(dim);
      Placement::Least& least = kept & bit(dim) ? at.kept : at.looped;
      if (stride <= least.stride) least = {dim, stride};
    };
    const Tensor& tensor = *tensors[n];
    // What a dimension of the tensor holds inside the axis at hand. Above 1 only in a group.
    int64_t inside = 1;
    for (int k = 0, place = -1; k < tensor.layout.count; ++k) {
      const int dim = tensor.layout.order[k];
      if (!(tensor.layout.joined & bit(dim))) inside = tensor.shape[++place];
      const bool may_broadcast = dots_ & bit(dim) || tensor.shape[place] == 1;
      const bool broadcast = may_broadcast && inside != sizes_[dim];
      if (broadcast || tensor.layout.ones & bit(dim)) continue;
      inside = sizes_[dim] ? inside / sizes_[dim] : 1;
      enter(dim, tensor.strides[place] * inside);
    }
  }

  // The operand that holds most of these dimensions decides. An input comes before an output.
  const auto leader = [&](uint64_t among) -> const Placement* {
    const Placement* best = nullptr;
    for (int n = 0, most = 1; n < operands; ++n) {
      if (!tensors[n]) continue;
      const Use& use = item(stage.operands, n);
      const Placement& at = placements[n];
      // A tensor that is gathered by whole rows spans the axes of its indices too.
      const bool by_rows = at.own.dim != kNone && at.held & among & bit(at.own.dim);
      const int spanned = __builtin_popcountll(at.held & among) + by_rows * count(use.indexed);
      const int score = 2 * spanned + (use.access == Access::Read);
      if (score > most) most = score, best = placements + n;
    }
    return best;
  };
  const Placement* all = stage.in_order ? nullptr : leader(kept | looped);
  bool is_kept = kept && !looped;
  if (all) {
    is_kept = all->kept.stride < all->looped.stride ||
              (all->kept.stride == all->looped.stride && all->own.dim == all->kept.dim);
  }
  found.side = is_kept ? Side::Kept : Side::Looped;

  int dim = kNone;
  if (const Placement* side = stage.in_order ? nullptr : leader(is_kept ? kept : looped)) {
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
