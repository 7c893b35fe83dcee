// One call of an op: the torch tensors behind those that its program sees.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/scalar_tensor.h>

#include "messages.h"
#include "overlap.h"
#include "recycling.h"
#include "registration.h"

namespace opmill::host {

inline Memory memory_of(const at::Tensor& tensor) {
  const View view = {int(tensor.dim()), tensor.sizes().data(), tensor.strides().data()};
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.element_size(), view};
}

inline c10::IntArrayRef sizes_of(const Shape& shape) { return {shape.sizes, size_t(shape.rank)}; }
inline c10::IntArrayRef strides_in(const Shape& shape) {
  return {shape.strides, size_t(shape.rank)};
}

// What the host keeps for one of the op's numbered tensors.
struct Slot {
  // It points at an argument, or at `owned`.
  const at::Tensor* tensor = nullptr;
  at::Tensor owned;
  // These three are what the program declared.
  const Tensor* like = nullptr;
  program::Type type = Dtype::Float32;
  bool declared = false;
  // What it starts as, if it is updated, and whether a temporary is its result's memory.
  std::optional<program::Start> start;
  bool aliased = false;
};

// By itself it runs a program's checks and allocates nothing. A mistake throws Refusal.
class Call : public Shapes {
 public:
  Call(const Binding& binding, const Invocation& invocation)
      : Shapes(binding.op), binding_(binding), invocation_(invocation) {
    views_.resize(op.temporary(op.temporaries));
    slots_.resize(views_.size());
    tensors_ = views_.data();
  }
  virtual ~Call() = default;

  void run_program() {
    for (int n = 0; n < count(op.arguments); ++n) {
      const at::Tensor* tensor = invocation_.tensors[n];
      if (tensor || contains(op.required, n)) require_device(tensor, item(op.arguments, n));
      if (tensor) set(n, tensor);
      slots_[n].type.opaque = contains(op.opaque, n);
    }
    invocation_.program(*this);
  }

  // It reads no size, so it serves symbolic tensors too.
  uint64_t find_possible_paths() {
    reads_sizes = false;
    for (int n = 0; n < count(op.arguments); ++n) {
      const at::Tensor* tensor = invocation_.tensors[n];
      if (tensor) views_[n].present = true, views_[n].dtype = from_torch(tensor->scalar_type());
    }
    invocation_.program(*this);
    return possible_paths;
  }

  const table::Path& path() const { return item(op.paths, path_index); }

  [[noreturn]] void fail(const char* message, List<program::Shown> values = {}) const final {
    throw Refusal{with_shapes(filled(message, values))};
  }

  [[noreturn]] void fail_index(const char* message, List<program::Shown> values) const final {
    throw Refusal{with_shapes(filled(message, values)), true};
  }

  [[noreturn]] void fail_at(const program::Site& site, int64_t value) const final {
    if (!site.axis) throw Refusal{with_shapes(site.message), site.index_error};
    throw Refusal{filled("index {}, from `", {value}) + site.message +
                      "`, is out of range for axis " + site.axis->name +
                      filled(" of size {}", {site.axis->size}),
                  true};
  }

  Axis selection(const char* name, int) override { return axis(name, 0); }

  void promote(List<const Tensor*> floats, List<const Tensor*> params) final {
    bool wide = op.wide, wide_elements = false;
    // As torch.result_type: tensors without dimensions count only among themselves.
    std::optional<Dtype> found[2][2];
    for (const bool is_param : {false, true}) {
      for (const Tensor* tensor : is_param ? params : floats) {
        if (!tensor->present || !program::is_float(tensor->dtype)) continue;
        std::optional<Dtype>& own = found[is_param][tensor->rank == 0];
        own = !own || own == tensor->dtype ? tensor->dtype
                                           : std::max({*own, tensor->dtype, Dtype::Float32});
        wide |= tensor->dtype == Dtype::Float64;
      }
    }
    for (uint64_t rest = op.opaque; rest; rest &= rest - 1) {
      const at::Tensor* tensor = slots_[lowest(rest)].tensor;
      wide_elements |= tensor && tensor->element_size() > 4;
    }
    const Dtype of_params = found[1][0].value_or(found[1][1].value_or(Dtype::Float32));
    float_dtype = found[0][0].value_or(found[0][1].value_or(of_params));
    acc_dtype = wide ? Dtype::Float64 : Dtype::Float32;
    compute_dtype = wide_elements ? Dtype::Float64 : acc_dtype;
  }

  program::Type dtype_of(const Tensor& argument) const final {
    return {argument.present ? argument.dtype : float_dtype,
            slots_[number_of(argument)].type.opaque};
  }

  int64_t bits(const Tensor& argument, double value) const final {
    return element(argument, value);
  }
  int64_t bits(const Tensor& argument, int64_t value) const final {
    return element(argument, value);
  }

  void declare(Tensor& tensor, program::Type type, Pattern pattern, const Tensor* like) final {
    place(tensor, pattern);
    Slot& slot = slots_[number_of(tensor)];
    slot.type = type, slot.like = like, slot.declared = true;
  }

 protected:
  int number_of(const Tensor& tensor) const { return &tensor - tensors_; }
  std::string name(int argument) const { return item(op.arguments, argument); }

  static void describe(Tensor& view, const at::Tensor& tensor) {
    const c10::IntArrayRef sizes = tensor.sizes();
    view.present = true;
    view.dtype = from_torch(tensor.scalar_type());
    view.rank = sizes.size();
    view.shape = sizes.data();
    view.strides = tensor.strides().data();
  }

  void set(int number, const at::Tensor* tensor) {
    slots_[number].tensor = tensor;
    describe(views_[number], *tensor);
  }

  void own(int number, at::Tensor tensor) {
    slots_[number].owned = std::move(tensor);
    set(number, &slots_[number].owned);
  }

  c10::ScalarType declared_dtype(int number) const { return to_torch(slots_[number].type.dtype); }

  void declared_shape(int number, Shape& shape) const {
    shape_of(views_[number].layout, slots_[number].like, shape);
  }

  void allocate_declared(int number) {
    Shape shape;
    declared_shape(number, shape);
    own(number, allocate(shape, declared_dtype(number)));
  }

  at::Tensor allocate(const Shape& shape, c10::ScalarType dtype) const {
    const c10::IntArrayRef sizes = sizes_of(shape), strides = strides_in(shape);
    if (!device_.is_cpu())
      return at::empty_strided(sizes, strides, c10::TensorOptions(dtype).device(device_));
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

  void require_device(const at::Tensor* tensor, const char* label) {
    if (!tensor) throw Refusal{std::string(label) + " must be a tensor, not None"};
    if (!first_tensor_) first_tensor_ = label, device_ = tensor->device();
    if (tensor->device() != device_) {
      throw Refusal{std::string(label) + " is on " + tensor->device().str() + ", but " +
                    first_tensor_ + " is on " + device_.str()};
    }
    if (tensor->layout() != c10::kStrided || tensor->is_nested()) {
      throw Refusal{std::string(label) + " must be a dense tensor"};
    }
  }

  // Refuses a tensor that is not what the program declared as `number`.
  void require_shape(const at::Tensor& tensor, int number, const std::string& label) {
    require_device(&tensor, label.c_str());
    Shape shape;
    declared_shape(number, shape);
    if (tensor.sizes() != sizes_of(shape)) {
      throw Refusal{
          c10::str(label, " has the shape ", tensor.sizes(), ", but must have ", sizes_of(shape))};
    }
  }

  const Binding& binding_;
  const Invocation& invocation_;
  c10::Device device_ = c10::kCPU;
  c10::SmallVector<Tensor, 24> views_;
  c10::SmallVector<Slot, 24> slots_;
  // Set while the imaginary parts of complex elements are moved.
  bool imaginary_ = false;

 private:
  std::string with_shapes(const std::string& message) const {
    std::string shapes;
    for (int n = 0; n < public_count(op); ++n) {
      if (views_[n].present) shapes += ", " + name(n) + ": " + show(views_[n].sizes());
    }
    return shapes.empty() ? message : message + " (" + shapes.substr(2) + ")";
  }

  int64_t element(const Tensor& argument, const at::Scalar& value) const {
    int64_t bits = 0;
    if (!argument.present || imaginary_) return bits;
    const c10::ScalarType type = to_torch(argument.dtype);
    try {
      const at::Tensor tensor = at::scalar_tensor(value, c10::TensorOptions(type));
      std::memcpy(&bits, tensor.const_data_ptr(), tensor.element_size());
    } catch (const std::runtime_error&) {
      throw Refusal{c10::str(value, " does not fit the dtype of ", name(number_of(argument)), ", ",
                             dtype_name(type))};
    }
    return bits;
  }

  const char* first_tensor_ = nullptr;
};

}  // namespace opmill::host
