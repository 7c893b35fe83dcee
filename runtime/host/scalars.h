// The values of a call's arguments, as generated uniform expressions read them.
#pragma once

#include <ATen/ops/scalar_tensor.h>

#include "dtypes.h"
#include "registration.h"

namespace opmill::host {

class Scalars : public Values {
 public:
  // Reads no size, so it serves symbolic tensors too. A symbolic integer reads as 0.
  Scalars(const table::Op& op, Arguments arguments) : op(op), arguments(arguments) {
    for (int n = 0; n < count(op.arguments); ++n) {
      const c10::IValue& value = arguments[n];
      const table::Scalar type = item(op.arguments, n).scalar;
      scalars_[n].integer = value.isInt() ? value.toInt() : value.isBool() && value.toBool();
      scalars_[n].real = 0;
      if (value.isNone() || (type != table::Scalar::Float && type != table::Scalar::Number))
        continue;
      if (value.isComplexDouble()) throw Refusal{name(n) + " must be real, not complex"};
      scalars_[n].real = value.isDouble() ? value.toDouble() : value.toScalar().toDouble();
    }
  }
  virtual ~Scalars() = default;

  bool present(int n) const override {
    return arguments[n].isTensor() ? arguments[n].toTensor().defined() : !arguments[n].isNone();
  }
  bool is_integer(int n) const override {
    const c10::IValue& value = arguments[n];
    return value.isNone() || value.isInt() || value.isBool() || value.isSymInt();
  }
  bool is_whole(List<int>) const override { return true; }
  bool text_is(int n, const char* text, size_t length) const override {
    return arguments[n].isString() && arguments[n].toStringRef() == std::string_view(text, length);
  }
  int64_t dtype(int n) const override {
    const c10::ScalarType type = present(n) ? arguments[n].toTensor().scalar_type() : c10::kFloat;
    const std::optional<Dtype> own = own_dtype(type);
    return own ? int(*own) : 256 + int(type);
  }
  int64_t bits(int n, double value) const override { return element(n, value); }
  int64_t bits(int n, int64_t value) const override { return element(n, value); }
  bool is_separate(int) const override { return true; }

  [[noreturn]] void refuse(const char* message, int axis, int64_t value) const override {
    if (axis == kNone) throw Refusal{message};
    throw Refusal{"index " + std::to_string(value) + ", from `" + message +
                      "`, is out of range for axis " + item(op.axes, axis).name + " of size " +
                      std::to_string(size(axis)),
                  true};
  }

  void require(List<table::Requirement> requirements) const {
    for (const table::Requirement& requirement : requirements) {
      if (requirement.holds(*this)) continue;
      std::string found;
      for (int n = 0; n < count(op.arguments); ++n) {
        if (contains(requirement.arguments, n)) found += ", " + describe(n);
      }
      for (int axis = 0; axis < count(op.axes); ++axis) {
        if (!contains(requirement.axes, axis)) continue;
        found += c10::str(", ", item(op.axes, axis).name, "=", size(axis));
      }
      found = found.empty() ? "" : " (" + found.substr(2) + ")";
      throw Refusal{requirement.message + found, requirement.index_error};
    }
  }

  std::string name(int n) const { return item(op.arguments, n).name; }

  const table::Op& op;
  const Arguments arguments;
  // Set while the imaginary parts of complex elements are moved.
  bool imaginary = false;

 private:
  std::string describe(int n) const {
    const at::Tensor* tensor = tensor_in(arguments[n]);
    if (!tensor) return name(n) + "=" + (present(n) ? c10::str(arguments[n]) : "None");
    return c10::str(name(n), ": ", dtype_name(tensor->scalar_type()), tensor->sizes());
  }

  int64_t element(int n, const at::Scalar& value) const {
    int64_t bits = 0;
    if (!present(n) || imaginary) return bits;
    const c10::ScalarType type = arguments[n].toTensor().scalar_type();
    try {
      const at::Tensor tensor = at::scalar_tensor(value, c10::TensorOptions(type));
      std::memcpy(&bits, tensor.const_data_ptr(), tensor.element_size());
    } catch (const std::runtime_error&) {
      throw Refusal{
          c10::str(value, " does not fit the dtype of ", name(n), ", ", dtype_name(type))};
    }
    return bits;
  }
};

}  // namespace opmill::host
