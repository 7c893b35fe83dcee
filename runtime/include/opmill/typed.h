// Makes torch's kernels of a binding's wrappers, and passes typed calls on without boxing them.
#pragma once

// GCC raises this falsely wherever torch boxes an optional tensor.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#endif

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "opmill/binding.h"

namespace opmill::host {

using BoxedFunction = void(const c10::OperatorHandle&, c10::DispatchKeySet, Stack*);

[[noreturn]] inline void refuse(const c10::OperatorHandle& op, c10::DispatchKeySet, Stack*) {
  TORCH_CHECK(false, op.operator_name().name,
              " has `calling: unboxed`: it takes typed calls from C++, and no boxed call, such as "
              "one from Python. Use `calling: both` to allow those.");
}

// The boxed side of an op's kernels for autograd and for version counters.
template <const Wrappers& kOp>
void layer(const c10::OperatorHandle&, c10::DispatchKeySet keys, Stack* stack) {
  kOp.api->run_layer(*kOp.active, keys, *stack);
}

template <class Signature>
struct Typed;

// Ops with one signature share all of this.
template <class Result, class... Parameters>
struct Typed<Result(Parameters...)> {
  static Result redispatch(const Wrappers& op, c10::DispatchKeySet keys, Parameters... arguments) {
    const at::AutoDispatchBelowADInplaceOrView guard;
    const c10::OperatorHandle& handle = op.api->handle(*op.active);
    return handle.template typed<Result(Parameters...)>().redispatch(keys, arguments...);
  }

  // A graph keeps its arguments boxed, so a call that records one boxes them.
  static Result autograd(const Wrappers& op, c10::DispatchKeySet keys, Given tensors,
                         Parameters... arguments) {
    if (op.api->needs_autograd(tensors)) {
      Stack stack = {c10::IValue(arguments)...};
      if (op.api->differentiate(*op.active, stack)) {
        Tensors results;
        for (c10::IValue& value : stack) results.push_back(std::move(value).toTensor());
        return unpack<Result>(std::move(results));
      }
    }
    return redispatch(op, keys & c10::after_autograd_keyset, arguments...);
  }

  static Result version(const Wrappers& op, c10::DispatchKeySet keys, const Tensors& written,
                        Parameters... arguments) {
    keys = keys & c10::after_ADInplaceOrView_keyset;
    if constexpr (std::is_void_v<Result>) {
      redispatch(op, keys, arguments...);
      bump_versions(written);
    } else {
      Result result = redispatch(op, keys, arguments...);
      bump_versions(written);
      return result;
    }
  }
};

template <auto kUnboxed, BoxedFunction* kBoxed, class Signature = decltype(kUnboxed)>
struct Pair;
template <auto kUnboxed, BoxedFunction* kBoxed, class Result, class... Parameters>
struct Pair<kUnboxed, kBoxed, Result (*)(Parameters...)> {
  Result operator()(Parameters... arguments) const {
    return kUnboxed(std::forward<Parameters>(arguments)...);
  }
};

// A kernel whose typed calls go to one function, and whose boxed calls go to the other.
template <auto kUnboxed, BoxedFunction* kBoxed>
torch::CppFunction paired() {
  return torch::CppFunction(Pair<kUnboxed, kBoxed>());
}

}  // namespace opmill::host

// Torch would write the boxed side itself, which is slow to compile and cannot refuse a call.
template <auto kUnboxed, opmill::host::BoxedFunction* kBoxed, class Signature, class Result,
          class Parameters, bool kAllowLegacyTypes>
struct c10::impl::make_boxed_from_unboxed_functor<
    c10::impl::detail::WrapFunctionIntoRuntimeFunctor_<
        opmill::host::Pair<kUnboxed, kBoxed, Signature>, Result, Parameters>,
    kAllowLegacyTypes> {
  static void call(OperatorKernel*, const OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
    kBoxed(op, keys, stack);
  }
};
