// The dimensions of a call, and the sizes and strides of new tensors.
#include "shapes.h"

namespace opmill::host {

using program::rank_of;
using program::times;

namespace {

constexpr char kTooLarge[] = "the sizes multiply to more than 2^63 elements";

}  // namespace

void Shapes::require_room(int dims) const {
  if (dims >= kMaxRank) fail("the tensors have over 63 dimensions together");
}

int64_t Shapes::size_of(Dims dims) const {
  int64_t total = 1;
  for (; dims; dims &= dims - 1) total = times(total, sizes_[lowest(dims)]);
  if (total == INT64_MAX) fail(kTooLarge);
  return total;
}

Axis Shapes::axis(const char* name, int64_t size) { return axes(name, {&size, 1}); }

Axis Shapes::axes(const char* name, Sizes sizes) {
  require_room(rank_of(named_ | dots_) + sizes.count);
  const int first = rank_of(named_);
  const Dims dims = (bit(sizes.count) - 1) << first;
  for (int n = 0; n < sizes.count; ++n) sizes_[first + n] = sizes.data[n];
  named_ |= dims;
  return {name, true, dims, size_of(dims), {sizes_ + first, sizes.count}};
}

Axis Shapes::broadcast(Sizes sizes) {
  require_room(rank_of(named_) + sizes.count);
  for (int n = 0, dim = kMaxRank - 1; n < sizes.count; ++n, --dim) {
    if (!(dots_ & bit(dim)) || sizes_[dim] == 1) sizes_[dim] = sizes.from_right(n);
  }
  dots_ |= program::last(sizes.count);
  const int rank = rank_of(dots_);
  return {"...", true, dots_, size_of(dots_), {sizes_ + kMaxRank - rank, rank}};
}

Axis Shapes::part(const char* name, Dims dims) { return {name, true, dims, size_of(dims)}; }

// It takes the one dimension that `require_room` keeps free.
Axis Shapes::parts() {
  if (!parts_) {
    parts_ = bit(rank_of(named_));
    named_ |= parts_;
    set_size(parts_, 1);
  }
  return part("parts", parts_);
}

void Shapes::place(Tensor& tensor, Pattern pattern) {
  Layout& layout = tensor.layout;
  const auto add = [&](Dims dims) {
    layout.dims |= dims;
    for (; dims; dims &= dims - 1) layout.order[layout.count++] = lowest(dims);
  };
  for (const program::Part& part : pattern) {
    add(part.dims);
    layout.ones |= part.ones;
    const int first = layout.count;
    for (const Dims member : part.group) {
      if (layout.count > first) layout.joined |= member;
      add(member);
    }
  }
}

void Shapes::strides_of(const Tensor* tensor, int64_t* strides, bool keeps_ones) const {
  for (Dims dims = named_ | dots_; dims; dims &= dims - 1) strides[lowest(dims)] = 0;
  if (!tensor || !tensor->present) return;
  int64_t stride = 0;
  bool continues = false;
  for (int k = tensor->layout.count - 1, place = tensor->rank; k >= 0; --k) {
    const int dim = tensor->layout.order[k];
    const bool counts = sizes_[dim] != 1 || keeps_ones;
    if (!continues) {
      const bool is_own = tensor->shape[--place] != 1 || (keeps_ones && sizes_[dim] == 1);
      stride = is_own ? tensor->strides[place] : 0;
    }
    if (counts) strides[dim] = stride;
    continues = tensor->layout.joined & bit(dim);
    if (continues) stride *= sizes_[dim];
  }
}

int64_t Shapes::stride(const Tensor& tensor, const Axis& axis) const {
  int64_t strides[kMaxRank];
  strides_of(&tensor, strides);
  return axis.dims ? strides[kMaxRank - 1 - __builtin_clzll(axis.dims)] : 0;
}

bool Shapes::same_strides(const Tensor& a, const Tensor& b) const {
  int64_t own[kMaxRank], theirs[kMaxRank];
  strides_of(&a, own);
  strides_of(&b, theirs);
  for (Dims dims = named_ | dots_; dims; dims &= dims - 1) {
    if (own[lowest(dims)] != theirs[lowest(dims)]) return false;
  }
  return true;
}

bool Shapes::shape_of(const Layout& layout, const Tensor* like, Shape& shape) const {
  // A dimension's key is the stride that `like` has along it, or 0.
  int64_t strides[kMaxRank], keys[kMaxRank];
  strides_of(like, strides);
  shape.rank = 0;
  for (int k = 0; k < layout.count; ++k) {
    const int dim = layout.order[k];
    if (!(layout.joined & bit(dim))) shape.sizes[shape.rank] = 1, keys[shape.rank++] = 0;
    if (layout.ones & bit(dim) || sizes_[dim] == 1) continue;
    int64_t& size = shape.sizes[shape.rank - 1];
    size = times(size, sizes_[dim]);
    keys[shape.rank - 1] = size ? strides[dim] : 0;
  }

  // Those with a key are sorted among their own places. The others stay where they are.
  int order[kMaxRank];
  bool keyed = false;
  for (int place = 0; place < shape.rank; ++place) {
    order[place] = place;
    keyed |= keys[place] != 0;
    for (int before = place - 1, at = place; keys[place] && before >= 0; --before) {
      if (keys[order[before]] == 0) continue;
      if (keys[order[before]] >= keys[place]) break;
      order[at] = order[before], order[at = before] = place;
    }
  }
  int64_t stride = 1;
  for (int place = shape.rank - 1; place >= 0; --place) {
    shape.strides[order[place]] = stride;
    stride = times(stride, program::larger(shape.sizes[order[place]], 1));
  }
  if (stride == INT64_MAX) fail(kTooLarge);
  return keyed;
}

}  // namespace opmill::host
