// What a generated binding needs from the host in runtime/host/.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>
#include <torch/library.h>

#include <array>
#include <optional>
#include <string_view>
#include <tuple>

#include "opmill/dtype.h"

namespace opmill::host {

using Arguments = c10::ArrayRef<c10::IValue>;
using Tensors = c10::SmallVector<at::Tensor, 4>;
using HandWritten = Tensors (*)(Arguments);

struct Binding;
struct Registration;

// The host is a library of its own. A binding reaches it through this, and does not link it, so
// the two compile side by side and the hosts of several wheels never meet.
struct Api {
  Tensors (*run)(const Binding&, Arguments);
  Tensors (*run_with_autograd)(const Binding&, Arguments);
};

// What a binding holds for one op. Packages that differ only in their formulas share it.
struct Wrappers {
  // The public op's kernel, in its calling convention.
  torch::CppFunction (*kernel)();
  // Only for `calling: unboxed`, since the host's own autograd kernel is boxed.
  torch::CppFunction (*autograd_kernel)() = nullptr;
  HandWritten cpu_by_hand = nullptr;
  HandWritten cuda_by_hand = nullptr;
  // The host sets these when it registers the op.
  const Api* api = nullptr;
  const Binding* active = nullptr;

  Tensors run(Arguments arguments) const { return api->run(*active, arguments); }
  Tensors run_with_autograd(Arguments arguments) const {
    return api->run_with_autograd(*active, arguments);
  }
};

[[noreturn]] inline void refuse_boxed_call(const c10::OperatorHandle& op) {
  TORCH_CHECK(false, op.operator_name().name,
              " has `calling: unboxed`: it takes typed calls from C++, and no boxed call, such as "
              "one from Python. Use `calling: both` to allow those.");
}

template <size_t kCount>
auto unpack(Tensors results) {
  if constexpr (kCount == 1) {
    return std::move(results[0]);
  } else if constexpr (kCount > 1) {
    return [&]<size_t... kPlace>(std::index_sequence<kPlace...>) {
      return std::make_tuple(std::move(results[kPlace])...);
    }(std::make_index_sequence<kCount>());
  }
}

inline Tensors pack(at::Tensor result) { return {std::move(result)}; }
template <class... Results>
Tensors pack(std::tuple<Results...> results) {
  return std::apply([](auto&... each) { return Tensors{std::move(each)...}; }, results);
}

inline at::OptionalIntArrayRef optional_list(const std::optional<std::vector<int64_t>>& list) {
  return list ? at::OptionalIntArrayRef(*list) : std::nullopt;
}

template <auto kFunction, class Signature = decltype(kFunction)>
struct UnboxedOnly;
template <auto kFunction, class Result, class... Parameters>
struct UnboxedOnly<kFunction, Result (*)(Parameters...)> {
  Result operator()(Parameters... arguments) const {
    return kFunction(std::forward<Parameters>(arguments)...);
  }
};

template <auto kFunction>
torch::CppFunction unboxed_only() {
  return torch::CppFunction(UnboxedOnly<kFunction>());
}

}  // namespace opmill::host

// Torch gives every typed kernel a boxed wrapper. This one refuses the call instead.
template <auto kFunction, class Signature, class Result, class Parameters, bool kAllowLegacyTypes>
struct c10::impl::make_boxed_from_unboxed_functor<
    c10::impl::detail::WrapFunctionIntoRuntimeFunctor_<
        opmill::host::UnboxedOnly<kFunction, Signature>, Result, Parameters>,
    kAllowLegacyTypes> {
  static void call(OperatorKernel*, const OperatorHandle& op, DispatchKeySet, Stack*) {
    opmill::host::refuse_boxed_call(op);
  }
};
