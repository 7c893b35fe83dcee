// Sorts the dimensions of a launch by their strides, and merges those that are contiguous.
#include <vector>

#include "shapes.h"

namespace opmill::host {

void Shapes::lay_out(const Stage& stage, const Tensor* const* tensors, Launch& launch) const {
  // A row for each operand: its stride along each dimension, and the elements that it spans.
  constexpr int kSpan = kMaxRank, width = kSpan + 1, kFewOperands = 16;
  const int operands = launch.operand_count;
  int64_t nearby[kFewOperands * width];
  std::vector<int64_t> far(operands > kFewOperands ? operands * width : 0);
  int64_t* const table = far.empty() ? nearby : far.data();
  int dims[kMaxRank];
  for (int n = 0; n < operands; ++n) {
    const Use& use = item(stage.operands, n);
    Operand& operand = launch.operands[n];
    int64_t* strides = table + n * width;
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
    strides[kSpan] = use.access == Access::Position ? 0 : span;
  }
  // The largest operand that moves along both decides.
  auto is_inside = [&](int a, int b) {
    int64_t largest = 0;
    bool inside = false;
    for (const int64_t* strides = table; strides < table + operands * width; strides += width) {
      if (!strides[a] || !strides[b] || strides[a] == strides[b] || strides[kSpan] <= largest)
        continue;
      largest = strides[kSpan], inside = strides[a] < strides[b];
    }
    return inside;
  };
  launch.dims = 0;
  auto add_dim = [&](int64_t size, int dim) {
    if (launch.dims == kMaxDims) {
      throw Refusal{"the tensors' strides leave over " + std::to_string(kMaxDims) +
                    " dimensions that cannot merge; make them contiguous"};
    }
    for (int n = 0; n < operands; ++n) {
      launch.operands[n].stride[launch.dims] = dim == kNone ? 0 : table[n * width + dim];
    }
    launch.size[launch.dims++] = size;
  };
  auto add_side = [&](List<Dims> axes, int64_t elements) {
    if (elements <= 1) return add_dim(elements, kNone);
    int sorted[kMaxRank], found = 0;
    for (int k = list_dims(axes, dims); k-- > 0;) {
      if (sizes_[dims[k]] == 1) continue;
      int place = found++;
      for (; !stage.in_order && place > 0 && is_inside(dims[k], sorted[place - 1]); --place) {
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
