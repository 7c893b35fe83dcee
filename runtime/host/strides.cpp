// The strides of new tensors, and the merged dimensions of a launch.
#include <vector>

#include "pattern_walk.h"

namespace opmill::host {

using std::to_string;

// In row-major order. The parts of `...` interleave, so they are listed together.
int Shapes::list_dims(List<int> axes, int* dims) const {
  const uint64_t all = dims_of(axes);
  uint64_t listed = 0;
  int count = 0;
  for (const int axis : axes) {
    uint64_t next = (dims_[axis] & dots_ ? all & dots_ : dims_[axis]) & ~listed;
    for (listed |= next; next; next &= next - 1) dims[count++] = lowest(next);
  }
  return count;
}

void Shapes::strides_of(const Placed& tensor, int64_t* strides) const {
  for (int dim = 0; dim < rank_; ++dim) strides[dim] = 0;
  if (!tensor.view.present) return;
  for_each_dim(tensor, [&](const Item& part, int place, int dim) {
    if (place == kNone || tensor.view.sizes[place] == 1) return;
    int64_t stride = tensor.view.strides[place];
    if (dim != kNone) return void(strides[dim] = stride);
    for (int k = count(part.axes) - 1; k >= 0; --k) {
      const int inner = lowest(dims_[item(part.axes, k)]);
      strides[inner] = sizes_[inner] == 1 ? 0 : stride;
      stride *= sizes_[inner];
    }
  });
}

bool Shapes::shape_of(List<Item> pattern, const Placed* source, Shape& shape,
                      const View* argument) const {
  int64_t strides[kMaxRank], keys[kMaxRank];
  strides_of(source ? *source : Placed{}, strides);
  // An argument's gradient has the argument's own `N?` axes, and all of `...`.
  Placed tensor = {{}, pattern, argument && !Ranks(pattern).variadic};
  if (argument) tensor.view = *argument;
  int order[kMaxRank];
  bool keyed = false;
  shape.rank = 0;
  for_each_dim(tensor, [&](const Item& part, int place, int dim) {
    if (place == kNone) return;
    shape.sizes[place] = dim == kNone                ? product(part.axes)
                         : units_of(part) & bit(dim) ? 1
                                                     : sizes_[dim];
    for (int k = 0; part.form == Form::Group && k < count(part.axes); ++k) {
      const int inner = lowest(dims_[item(part.axes, k)]);
      if (sizes_[inner] > 1) dim = inner;
    }
    keys[place] = shape.sizes[place] > 1 ? strides[dim] : 0;
    keyed |= keys[place] != 0;
    order[shape.rank++] = place;
    for (int before = place - 1, at = place; keys[place] && before >= 0; --before) {
      if (keys[order[before]] == 0) continue;
      if (keys[order[before]] >= keys[place]) break;
      order[at] = order[before], order[at = before] = place;
    }
  });
  int64_t stride = 1;
  for (int place = shape.rank - 1; place >= 0; --place) {
    shape.strides[order[place]] = stride;
    if (shape.sizes[order[place]] > 1 &&
        __builtin_mul_overflow(stride, shape.sizes[order[place]], &stride)) {
      throw Refusal{"the sizes multiply to more than 2^63 elements"};
    }
  }
  return keyed;
}

void Shapes::lay_out(const table::Stage& stage, const Placed* tensors, Launch& launch,
                     int64_t* offsets) const {
  const int operands = launch.operand_count, width = rank_ + 1;
  int64_t nearby[512];
  std::vector<int64_t> far(operands * width > 512 ? operands * width : 0);
  int64_t* const table = far.empty() ? nearby : far.data();
  int dims[kMaxRank];
  for (int n = 0; n < operands; ++n) {
    const table::Operand& spec = item(stage.operands, n);
    Operand& operand = launch.operands[n];
    int64_t* strides = table + n * width;
    strides_of(tensors[n], strides);
    offsets[n] = 0;
    for (const table::Fixed& at : spec.fixed)
      offsets[n] += at.position * strides[lowest(dims_[at.axis])];
    operand.indexed = 0;
    for (const int axis : spec.indexed) {
      operand.index_size[operand.indexed] = axis_sizes_[axis];
      operand.index_stride[operand.indexed++] = strides[lowest(dims_[axis])];
    }
    int64_t step = 1;
    for (int k = spec.access == Access::Position ? list_dims(spec.axes, dims) : 0; k-- > 0;) {
      strides[dims[k]] = step;
      step *= sizes_[dims[k]];
    }
    // The last column holds the elements that the operand spans: the larger, the more it counts.
    const uint64_t own = dims_of(spec.axes);
    int64_t span = 1;
    for (int dim = 0; dim < rank_; ++dim) {
      if (!(own & bit(dim))) strides[dim] = 0;
      if (strides[dim]) span *= sizes_[dim];
    }
    strides[rank_] = spec.access == Access::Position ? 0 : span;
  }
  auto is_inside = [&](int a, int b) {
    int64_t largest = 0;
    bool inside = false;
    for (const int64_t* strides = table; strides < table + operands * width; strides += width) {
      if (!strides[a] || !strides[b] || strides[a] == strides[b] || strides[rank_] <= largest)
        continue;
      largest = strides[rank_], inside = strides[a] < strides[b];
    }
    return inside;
  };
  launch.dims = 0;
  auto add_dim = [&](int64_t size, int dim) {
    if (launch.dims == kMaxDims) {
      throw Refusal{"the tensors' strides leave over " + to_string(kMaxDims) +
                    " dimensions that cannot merge; make them contiguous"};
    }
    for (int n = 0; n < operands; ++n) {
      launch.operands[n].stride[launch.dims] = dim == kNone ? 0 : table[n * width + dim];
    }
    launch.size[launch.dims++] = size;
  };
  auto add_side = [&](List<int> axes, int64_t elements) {
    if (elements <= 1) return add_dim(elements, kNone);
    int sorted[kMaxRank], found = 0;
    for (int k = list_dims(axes, dims); k-- > 0;) {
      if (sizes_[dims[k]] == 1) continue;
      int place = found++;
      for (; !stage.selects && place > 0 && is_inside(dims[k], sorted[place - 1]); --place) {
        sorted[place] = sorted[place - 1];
      }
      sorted[place] = dims[k];
    }
    for (int k = 0; k < found; ++k) {
      const int last = launch.dims - 1;
      bool merges = k > 0;
      for (int n = 0; merges && n < operands; ++n) {
        merges =
            table[n * width + sorted[k]] == launch.operands[n].stride[last] * launch.size[last];
      }
      if (merges) launch.size[last] *= sizes_[sorted[k]];
      if (!merges) add_dim(sizes_[sorted[k]], sorted[k]);
    }
  };
  add_side(stage.kept, launch.rows);
  launch.kept_dims = launch.dims;
  add_side(stage.looped, launch.length);
}

}  // namespace opmill::host
