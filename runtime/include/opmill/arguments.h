// Turns torch's arguments, typed or boxed, into those of a call program.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <optional>
#include <string_view>

#include "opmill/call.h"
#include "opmill/torch_dtypes.h"

namespace opmill::host {

// An absent optional is None, or an undefined tensor.
inline const at::Tensor* given(const at::Tensor& tensor) {
  return tensor.defined() ? &tensor : nullptr;
}
inline const at::Tensor* given(const std::optional<at::Tensor>& tensor) {
  return tensor ? given(*tensor) : nullptr;
}

inline int64_t plain(int64_t value) { return value; }
inline double plain(double value) { return value; }
inline bool plain(bool value) { return value; }
// A symbolic one reads as 0. A program that is given one does not look at it.
inline int64_t plain(const c10::SymInt& value) {
  return value.is_symbolic() ? 0 : value.expect_int();
}
inline program::Text plain(std::string_view text) { return {text.data(), text.size()}; }
inline program::Sizes plain(at::IntArrayRef list) { return {list.data(), int(list.size())}; }

inline program::Reals plain(at::ArrayRef<double> list) { return {list.data(), int(list.size())}; }
inline Dtype plain(at::ScalarType type) { return from_torch(type); }
inline program::Option plain(const at::Generator&) { return {}; }
inline program::Option plain(at::Device) { return {}; }
inline program::Option plain(at::Layout) { return {}; }
inline program::Option plain(at::MemoryFormat) { return {}; }

template <class Bools>
program::Flags flags_of(const Bools& list) {
  program::Flags flags = {0, int(list.size())};
  for (int n = 0; n < std::min(flags.count, 64); ++n) flags.bits |= uint64_t(bool(list[n])) << n;
  return flags;
}
inline program::Flags plain(const c10::List<bool>& list) { return flags_of(list); }
template <size_t kSize>
program::Flags plain(const std::array<bool, kSize>& list) {
  return flags_of(list);
}

inline program::Number plain(const at::Scalar& value) {
  if (value.isComplex()) return {.is_complex = true};
  if (value.isFloatingPoint()) return {.real = value.toDouble(), .is_integer = false};
  return {.real = value.toDouble(), .integer = value.toLong(), .is_bool = value.isBoolean()};
}

template <class T>
auto plain(const std::optional<T>& value) {
  using Maybe = program::Maybe<decltype(plain(*value))>;
  return value ? Maybe{plain(*value), true} : Maybe();
}

inline program::Maybe<program::Sizes> plain(at::OptionalIntArrayRef list) {
  return {list.has_value() ? plain(*list) : program::Sizes(), list.has_value()};
}

// One argument on a stack. What it gives lives as long as it does.
class Boxed {
 public:
  explicit Boxed(const c10::IValue& value) : value_(value) {}

  template <class T>
  T as() {
    if constexpr (std::is_same_v<T, int64_t>) {
      return value_.isInt() ? value_.toInt() : 0;
    } else if constexpr (std::is_same_v<T, double>) {
      return value_.isDouble() ? value_.toDouble() : value_.toScalar().toDouble();
    } else if constexpr (std::is_same_v<T, bool>) {
      return value_.toBool();
    } else if constexpr (std::is_same_v<T, program::Number>) {
      return plain(value_.toScalar());
    } else if constexpr (std::is_same_v<T, program::Text>) {
      return plain(std::string_view(value_.toStringRef()));
    } else if constexpr (std::is_same_v<T, Dtype>) {
      return plain(value_.toScalarType());
    } else if constexpr (std::is_same_v<T, program::Option>) {
      return {};
    } else if constexpr (std::is_same_v<T, program::Flags>) {
      return plain(value_.toBoolList());
    } else if constexpr (std::is_same_v<T, program::Reals>) {
      reals_ = value_.toDoubleVector();
      return plain(at::ArrayRef<double>(reals_));
    } else {
      list_ = value_.toDimVector();
      return plain(at::IntArrayRef(list_));
    }
  }

  template <class T>
  program::Maybe<T> maybe() {
    return value_.isNone() ? program::Maybe<T>() : program::Maybe<T>{as<T>(), true};
  }

 private:
  const c10::IValue& value_;
  at::DimVector list_;
  std::vector<double> reals_;
};

inline at::OptionalIntArrayRef optional_list(const std::optional<std::vector<int64_t>>& list) {
  return list ? at::OptionalIntArrayRef(*list) : std::nullopt;
}

inline std::optional<at::ArrayRef<double>> optional_list(
    const std::optional<std::vector<double>>& list) {
  return list ? std::optional<at::ArrayRef<double>>(*list) : std::nullopt;
}

inline int64_t concrete(const c10::SymInt& value) { return value.expect_int(); }
inline std::optional<int64_t> concrete(const std::optional<c10::SymInt>& value) {
  return value ? std::optional(value->expect_int()) : std::nullopt;
}

}  // namespace opmill::host
