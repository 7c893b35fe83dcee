// Sorts the dimensions of a launch by their strides, and merges those that are contiguous.
#include "shapes.h"

namespace opmill::host {

bool StrideTable::is_inside(int a, int b) const {
  int64_t largest = 0;
  bool inside = false;
  for (int n = 0; n < operands_; ++n) {
    const int64_t* strides = (*this)[n];
    if (!strides[a] || !strides[b] || strides[a] == strides[b] || strides[kSpan] <= largest)
      continue;
    largest = strides[kSpan], inside = strides[a] < strides[b];
  }
  return inside;
}

void StrideTable::append(Launch& launch, int64_t size, int dim) const {
  if (launch.dims == kMaxDims) {
    throw Refusal{"the tensors' strides leave over " + std::to_string(kMaxDims) +
                  " dimensions that cannot merge; make them contiguous"};
  }
  for (int n = 0; n < operands_; ++n)
    launch.operands[n].stride[launch.dims] = dim == kNone ? 0 : (*this)[n][dim];
  launch.size[launch.dims++] = size;
}

bool StrideTable::continues(const Launch& launch, int dim) const {
  const int last = launch.dims - 1;
  for (int n = 0; n < operands_; ++n) {
    if ((*this)[n][dim] != launch.operands[n].stride[last] * launch.size[last]) return false;
  }
  return true;
}

const Tensor* Shapes::take_part(const Tensor& whole, const program::Cut& cut, PartOfTensor& part,
                                Operand& operand) const {
  int64_t strides[kMaxRank], inside = 1;
  int into[kMaxRank];
  strides_of(&whole, strides, true);
  const int64_t step = cut.whole.dims ? strides[lowest(cut.whole.dims)] : 0;
  const int count = list_dims(cut.into, into);
  for (int k = count; k-- > 0; inside = program::times(inside, sizes_[into[k]]))
    strides[into[k]] = program::times(inside, step);
  // The program has checked the sum of the parts, but that may have wrapped around.
  if (cut.start < 0 || inside > cut.whole.size - cut.start)
    throw Refusal{std::string("the parts of ") + cut.whole.name + " are larger than it"};
  if (operand.data) operand.data += cut.start * step * item_size(operand.dtype);

  Tensor& view = part.tensor;
  view.present = true, view.dtype = whole.dtype;
  view.shape = part.shape.sizes, view.strides = part.shape.strides;
  const auto add = [&](int dim) {
    view.layout.dims |= bit(dim), view.layout.order[view.layout.count++] = dim;
    part.shape.sizes[view.rank] = sizes_[dim], part.shape.strides[view.rank++] = strides[dim];
  };
  for (int k = 0; k < whole.layout.count; ++k) {
    if (!(cut.whole.dims & bit(whole.layout.order[k]))) {
      add(whole.layout.order[k]);
    } else {
      for (int n = 0; n < count; ++n) add(into[n]);
    }
  }
  return &view;
}

void Shapes::tabulate(const Stage& stage, const Tensor* const* tensors, Launch& launch,
                      StrideTable& table) const {
  int dims[kMaxRank];
  for (int n = 0; n < launch.operand_count; ++n) {
    const Use& use = item(stage.operands, n);
    Operand& operand = launch.operands[n];
    int64_t* strides = table[n];
    strides_of(tensors[n], strides);
    const auto along = [&](const Axis& axis) { return axis.dims ? strides[lowest(axis.dims)] : 0; };
    for (const program::Fixed& at : use.fixed) {
      if (operand.data) operand.data += at.position * along(at.axis) * item_size(operand.dtype);
    }
    operand.indexed = 0;
    for (const Axis& axis : use.indexed) {
      operand.index_size[operand.indexed] = axis.size;
      operand.index_stride[operand.indexed++] = along(axis);
    }
    int64_t step = 1;
    for (int k = use.access == Access::Position ? list_dims(use.axes, dims) : 0; k-- > 0;) {
      strides[dims[k]] = step;
      step *= sizes_[dims[k]];
    }
    const Dims own = union_of(use.axes);
    int64_t span = 1;
    for (Dims rest = named_ | dots_; rest; rest &= rest - 1) {
      const int dim = lowest(rest);
      if (!(own & bit(dim))) strides[dim] = 0;
      if (strides[dim]) span *= sizes_[dim];
    }
    strides[StrideTable::kSpan] = use.access == Access::Position ? 0 : span;
  }
}

void Shapes::lay_out(const Stage& stage, const StrideTable& table, Launch& launch) const {
  int dims[kMaxRank];
  launch.dims = 0;
  auto add_side = [&](List<Dims> axes, int64_t elements) {
    if (elements <= 1) return table.append(launch, elements, kNone);
    int sorted[kMaxRank], found = 0;
    for (int k = list_dims(axes, dims); k-- > 0;) {
      if (sizes_[dims[k]] == 1) continue;
      int place = found++;
      for (; !stage.in_order && place > 0 && table.is_inside(dims[k], sorted[place - 1]); --place) {
        sorted[place] = sorted[place - 1];
      }
      sorted[place] = dims[k];
    }
    for (int k = 0; k < found; ++k) {
      if (k > 0 && table.continues(launch, sorted[k])) {
        launch.size[launch.dims - 1] *= sizes_[sorted[k]];
      } else {
        table.append(launch, sizes_[sorted[k]], sorted[k]);
      }
    }
  };
  add_side(stage.kept, launch.rows);
  launch.kept_dims = launch.dims;
  add_side(stage.looped, launch.length);
}

Dims Shapes::of_size(Dims dims, int64_t size) const {
  Dims found = 0;
  for (; dims; dims &= dims - 1) found |= sizes_[lowest(dims)] == size ? bit(lowest(dims)) : 0;
  return found;
}

void Shapes::take_dims(const StrideTable& table, Launch& launch, Dims& left, Dims own,
                       Dims others) const {
  int first = kNone;
  for (Dims rest = own & left; rest; rest &= rest - 1) {
    if (first == kNone || !table.is_inside(first, lowest(rest))) first = lowest(rest);
  }
  table.append(launch, first == kNone ? 1 : sizes_[first], first);
  if (first == kNone) return;
  left &= ~bit(first);
  for (Dims rest = others & left; rest;) {
    const int dim = lowest(rest);
    rest &= rest - 1;
    if (!table.continues(launch, dim)) continue;
    launch.size[launch.dims - 1] *= sizes_[dim];
    left &= ~bit(dim), rest = others & left;
  }
}

bool Shapes::lay_out_loop(const Stage& stage, const StrideTable& table, Launch& launch) const {
  // Without rows, one stands in for them, in case some result lacks their axis.
  const Dims kept = union_of(stage.kept), empty = of_size(kept, 0);
  bool writes = false;
  for (int n = 0; n < launch.operand_count; ++n) {
    Operand& operand = launch.operands[n];
    const Dims own = union_of(item(stage.operands, n).axes);
    operand.present &= !of_size(own, 0);
    writes |=
        operand.present && (operand.access == Access::Write || operand.access == Access::Scatter);
  }
  if (!writes) return false;
  Dims left = (kept | union_of(stage.looped)) & ~empty;
  left &= ~of_size(left, 1);
  const Dims combined = stage.combined, lanes = item(stage.loops, 0);
  launch.dims = 0;
  take_dims(table, launch, left, lanes, kept & (lanes & combined ? combined : ~combined));
  launch.ends[0] = launch.dims;
  for (int loop = 1; loop < count(stage.loops); ++loop) {
    const Dims own = item(stage.loops, loop);
    do take_dims(table, launch, left, own, own);
    while (left & own);
    launch.ends[loop] = launch.dims;
  }
  while (left & combined) take_dims(table, launch, left, combined, combined);
  launch.kept_dims = launch.dims;
  do take_dims(table, launch, left, left, left);
  while (left);
  return true;
}

bool Shapes::lay_out_routine(const Stage& stage, const StrideTable& table, Launch& launch) const {
  const Dims kept = union_of(stage.kept), items = stage.combined, lanes = item(stage.loops, 0);
  // With no segments, all elements lie outside them.
  if (of_size(stage.by_segments ? kept & ~items : kept, 0)) return false;
  Dims left = kept & ~of_size(kept, 1);
  const auto take = [&](int dim) {
    table.append(launch, dim == kNone ? 1 : sizes_[dim], dim);
    left &= dim == kNone ? left : ~bit(dim);
  };
  // Items stay in row-major order, which decides the last of several writes.
  int dims[kMaxRank];
  int listed = list_dims(stage.kept, dims);
  const auto next_item = [&] {
    while (listed-- > 0) {
      if (left & items & bit(dims[listed])) return dims[listed];
    }
    return kNone;
  };
  launch.dims = 0;
  if (lanes & items) {
    take(lanes & left ? kMaxRank - 1 - __builtin_clzll(lanes & left) : kNone);
  } else {
    take_dims(table, launch, left, lanes, ~items);
  }
  for (int loop = 1; loop < count(stage.loops); ++loop) {
    const Dims own = item(stage.loops, loop);
    take(own ? lowest(own) : kNone);
  }
  do take(next_item());
  while (left & items);
  launch.kept_dims = launch.dims;
  while (left) take_dims(table, launch, left, left, left);
  return true;
}

}  // namespace opmill::host
