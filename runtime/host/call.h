// One call of an op: its checked arguments, and the tensors that it allocates.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty_strided.h>

#include "overlap.h"
#include "recycling.h"
#include "scalars.h"

namespace opmill::host {

inline View view_of(const at::Tensor& tensor) {
  const c10::IntArrayRef sizes = tensor.sizes();
  return {true, int(sizes.size()), sizes.data(), tensor.strides().data()};
}

inline Memory memory_of(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.element_size(),
          view_of(tensor)};
}

// One of the op's numbered tensors. `tensor` points at an argument, or at `owned`.
struct Slot {
  const at::Tensor* tensor = nullptr;
  at::Tensor owned;
  List<table::Item> pattern = {};
  // Whether it has only those `N?` axes that its argument has.
  bool like_argument = false;
  // Whether kernels move its elements as bits.
  bool opaque = false;
  bool aliased = false;

  Placed placed() const { return {tensor ? view_of(*tensor) : View(), pattern, like_argument}; }
  void own(at::Tensor made) {
    owned = std::move(made);
    tensor = &owned;
  }
};

// Constructing it runs every check that needs no tensor's values. It throws Refusal.
class Call : public Scalars {
 public:
  Call(const Binding& binding, Arguments arguments)
      : Scalars(binding.op, arguments), binding(binding), shapes(op, *this, sizes_) {
    const int total = count(op.arguments);
    views_.resize(total);
    Promotion floats, params;
    bool wide_elements = false;
    wide = op.wide;
    for (int n = 0; n < total; ++n) {
      const at::Tensor* tensor = tensor_in(arguments[n]);
      const table::Argument& argument = item(op.arguments, n);
      if (!tensor && argument.scalar == table::Scalar::Tensor && !argument.optional) {
        throw Refusal{name(n) + " must be a tensor, not None"};
      }
      if (!tensor) continue;
      const table::Type& type = argument.type;
      const c10::ScalarType dtype = tensor->scalar_type();
      require_device(*tensor, argument.name);
      if (const char* expected = expectation(type, dtype)) {
        throw Refusal{name(n) + " must be " + expected + ", but is " + dtype_name(dtype)};
      }
      views_[n] = view_of(*tensor);
      if (type.dtype_class == table::Class::Float) floats.add(dtype, views_[n].rank > 0);
      if (type.dtype_class == table::Class::Param) params.add(dtype, views_[n].rank > 0);
      wide |= type.dtype_class != table::Class::Any && dtype == c10::kDouble;
      wide_elements |= type.dtype_class == table::Class::Any && tensor->element_size() > 4;
    }
    float_dtype_ = floats.value_or(params.value_or(c10::kFloat));
    acc_dtype = wide ? c10::kDouble : c10::kFloat;
    wide |= wide_elements;
    bind_shapes();
    require(op.requirements);
    path = &item(op.paths, op.path(*this));
    require(path->requirements);
  }

  void require_device(const at::Tensor& tensor, const char* label) {
    if (!tensor.defined()) throw Refusal{std::string(label) + " must be a tensor, not None"};
    if (!first_tensor_) first_tensor_ = label, device = tensor.device();
    if (tensor.device() != device) {
      throw Refusal{
          c10::str(label, " is on ", tensor.device(), ", but ", first_tensor_, " is on ", device)};
    }
    if (tensor.layout() != c10::kStrided || tensor.is_nested()) {
      throw Refusal{std::string(label) + " must be a dense tensor"};
    }
  }

  // Makes room for the tensors of `program`, and enters the arguments.
  void begin(const table::Program& program, bool moves_any) {
    slots.resize(op.temporary(count(program.temporaries)));
    for (int n = 0; n < count(op.arguments); ++n) {
      const table::Type& type = item(op.arguments, n).type;
      slots[n].tensor = tensor_in(arguments[n]);
      slots[n].pattern = type.pattern;
      slots[n].like_argument = true;
      slots[n].opaque = moves_any && type.dtype_class == table::Class::Any;
    }
  }

  c10::ScalarType dtype_of(const table::Type& type) const {
    if (type.dtype_class == table::Class::Exact) return kDtypes[type.which].type;
    if (type.dtype_class == table::Class::Acc) return acc_dtype;
    const at::Tensor* like =
        type.dtype_class == table::Class::Like ? tensor_in(arguments[type.which]) : nullptr;
    return like ? like->scalar_type() : float_dtype_;
  }

  void shape_of(const table::Type& type, Shape& shape) const {
    const Placed source = type.layout == kNone ? Placed() : slots[type.layout].placed();
    shapes.shape_of(type.pattern, &source, shape);
  }

  // Declares what the tensor `number` is, before it has memory.
  Slot& declare(int number, const table::Type& type) {
    Slot& slot = slots[number];
    slot.pattern = type.pattern;
    slot.opaque = type.dtype_class == table::Class::Like && slots[type.which].opaque;
    return slot;
  }

  at::Tensor allocate(const table::Type& type, c10::ScalarType dtype) const {
    Shape shape;
    shape_of(type, shape);
    return allocate(shape, dtype);
  }

  at::Tensor allocate(const Shape& shape, c10::ScalarType dtype) const {
    const c10::IntArrayRef sizes(shape.sizes, shape.rank), strides(shape.strides, shape.rank);
    if (!device.is_cpu())
      return at::empty_strided(sizes, strides, c10::TensorOptions(dtype).device(device));
    double bytes = c10::elementSize(dtype);
    for (const int64_t size : sizes) bytes *= size;
    if (bytes < Recycler::kSmallest) return at::detail::empty_strided_cpu(sizes, strides, dtype);
    return at::detail::empty_strided_generic(sizes, strides, &Recycler::instance(),
                                             c10::DispatchKeySet(c10::DispatchKey::CPU), dtype);
  }

  at::Tensor allocate_flat(int64_t size, c10::ScalarType dtype) const {
    Shape shape;
    shape.rank = 1, shape.sizes[0] = size, shape.strides[0] = 1;
    return allocate(shape, dtype);
  }

  // The axis of an `x[mask]` result, or kNone.
  int selected_axis(const table::Type& type) const {
    const bool is_flat = count(type.pattern) == 1 && item(type.pattern, 0).form == table::Form::One;
    const int axis = is_flat ? item(item(type.pattern, 0).axes, 0) : kNone;
    return axis != kNone && item(op.axes, axis).form == table::Form::Selected ? axis : kNone;
  }

  // Refuses a tensor that is not what `type` makes of this call.
  void require_shape(const at::Tensor& tensor, const table::Type& type, const std::string& label) {
    require_device(tensor, label.c_str());
    const int axis = selected_axis(type);
    if (axis != kNone) shapes.set_selected(axis, tensor.numel());
    Shape shape;
    shapes.shape_of(type.pattern, nullptr, shape);
    const c10::IntArrayRef wanted(shape.sizes, shape.rank);
    if (tensor.sizes() != wanted) {
      throw Refusal{c10::str(label, " has the shape ", tensor.sizes(), ", but must have ", wanted)};
    }
  }

  void require_writable(const at::Tensor& tensor, const std::string& label) const {
    if (overlaps_itself(memory_of(tensor))) {
      throw Refusal{label + " is written, but some of its elements share memory; clone it first"};
    }
    if (tensor.is_inference() && !c10::InferenceMode::is_enabled()) {
      throw Refusal{label +
                    " is an inference tensor, and cannot be written outside inference mode"};
    }
  }

  bool present(int n) const override {
    return n < count(op.arguments) ? Scalars::present(n) : slots[n].tensor != nullptr;
  }
  bool is_whole(List<int> some) const override { return shapes.is_whole(some); }
  bool is_separate(int n) const override { return !slots[n].aliased; }

  const Binding& binding;
  Shapes shapes;
  const table::Path* path;
  c10::Device device = c10::kCPU;
  c10::ScalarType acc_dtype;
  bool wide;
  c10::SmallVector<Slot, 24> slots;

 private:
  void bind_shapes() {
    Picked picked[kMaxSelectors];
    int64_t single[kMaxSelectors];
    c10::SmallVector<int64_t, 8> lists[kMaxSelectors];
    for (int n = 0; n < count(op.selectors); ++n) {
      const table::Selector& selector = item(op.selectors, n);
      single[n] = selector.literal;
      picked[n] = {"an axis of the formula", single + n, 1};
      if (selector.argument == kNone) continue;
      const c10::IValue& value = arguments[selector.argument];
      picked[n].name = item(op.arguments, selector.argument).name;
      single[n] = integer(selector.argument);
      if (value.isList()) {
        for (const c10::IValue& dim : value.toListRef()) lists[n].push_back(dim.toInt());
      }
      if (!value.isInt()) picked[n].dims = lists[n].data(), picked[n].count = lists[n].size();
    }
    shapes.bind(views_.data(), picked);
  }

  c10::SmallVector<View, 8> views_;
  const char* first_tensor_ = nullptr;
  c10::ScalarType float_dtype_;
};

}  // namespace opmill::host
