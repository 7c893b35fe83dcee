// What a generated binding needs from the host in runtime/host/.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/SmallVector.h>
#include <torch/library.h>

#include <optional>
#include <tuple>

#include "opmill/arguments.h"

namespace opmill::host {

using torch::jit::Stack;
using Arguments = c10::ArrayRef<c10::IValue>;
using Tensors = c10::SmallVector<at::Tensor, 4>;
// One for each argument; null where that is no tensor.
using Given = c10::ArrayRef<const at::Tensor*>;

// What `by_hand` is asked for under the emulator: the CUDA kernel, on CPU tensors.
inline constexpr c10::DeviceType kEmulator = c10::kMeta;

// A call's arguments, wherever they are.
struct Invocation {
  Given tensors;
  // Runs the op's program on the arguments that are not tensors.
  c10::function_ref<void(program::Call&)> program;
  // Runs the op's hand-written kernel for a device, if it has one.
  c10::function_ref<std::optional<Tensors>(c10::DeviceType)> by_hand = {};
  // Whether one of the integers is symbolic. Only tracers pass those, and they box them.
  bool is_symbolic = false;
};

// The boxed kernels that the host has for any op, in runtime/host/kernels.h.
enum class Kernel {
  Autograd,
  Version,
  BackendSelect,
  Autocast,
  Out,
  OutAutograd,
  OutVersion,
  InPlace,
  InPlaceAutograd,
  InPlaceVersion,
  Forward,
  ForwardAutograd,
  ForwardVersion,
  Backward,
  BackwardAutograd,
  Front,
  FrontOut,
  FrontInPlace,
  Each,
  EachAutograd,
  EachVersion,
};

// As torch::Library, but none of its templates is compiled for each line.
class Library {
 public:
  virtual void impl(const char* name, c10::DispatchKey key, Kernel kernel) = 0;
  virtual void impl(const char* name, c10::DispatchKey key, torch::CppFunction (*make)()) = 0;
  // The formula decides these two, so a binding must not know them.
  virtual bool has_gradient() const = 0;
  virtual bool widens() const = 0;

 protected:
  ~Library() = default;
};

struct Binding;

// The host is a library of its own. A binding reaches it through this, and does not link it, so
// the two compile side by side and the hosts of several wheels never meet.
struct Api {
  Tensors (*run)(const Binding&, const Invocation&);
  // Replaces the arguments on the stack by the results.
  void (*run_boxed)(const Binding&, Stack&);
  // Runs the host's kernel for autograd or for version counters, whichever `keys` start with.
  void (*run_layer)(const Binding&, c10::DispatchKeySet keys, Stack&);
  Tensors (*written)(const Binding&, const Invocation&);
  bool (*needs_autograd)(Given);
  // False, with the stack as it was, if autograd has no part in the call after all.
  bool (*differentiate)(const Binding&, Stack&);
  const c10::OperatorHandle& (*handle)(const Binding&);
  void (*ask_python)(const Binding&, const std::string& request);
};

// What a binding holds for one op. Packages that differ only in their formulas share it.
struct Wrappers {
  const char* space;
  // Those of the op, and of the private ops that autograd calls.
  struct {
    const char *op, *forward, *backward, *reference, *gradients;
  } names;
  void (*register_kernels)(Library&);
  // The last two fields of an Invocation, for arguments on a stack.
  void (*program)(program::Call&, Arguments);
  std::optional<Tensors> (*by_hand)(c10::DeviceType, Arguments) = nullptr;
  bool refuses_boxed_calls = false;
  // The gradients then come from Python, which makes those calls.
  bool backward_calls_ops = false;
  // The host sets these when it registers the op.
  const Api* api = nullptr;
  const Binding* active = nullptr;

  Tensors run(const Invocation& invocation) const { return api->run(*active, invocation); }
  void run(Stack& stack) const { api->run_boxed(*active, stack); }
  Tensors written(const Invocation& invocation) const { return api->written(*active, invocation); }
};

// A call that fails must not get here.
inline void bump_versions(const Tensors& tensors) {
  for (const at::Tensor& tensor : tensors) tensor.unsafeGetTensorImpl()->bump_version();
}

template <class Result>
Result unpack(Tensors results) {
  if constexpr (std::is_same_v<Result, at::Tensor>) {
    return std::move(results[0]);
  } else if constexpr (!std::is_void_v<Result>) {
    return [&]<size_t... kPlace>(std::index_sequence<kPlace...>) {
      return Result(std::move(results[kPlace])...);
    }(std::make_index_sequence<std::tuple_size_v<Result>>());
  }
}

inline Tensors pack(at::Tensor result) { return {std::move(result)}; }
template <class... Results>
Tensors pack(std::tuple<Results...> results) {
  return std::apply([](auto&... each) { return Tensors{std::move(each)...}; }, results);
}

}  // namespace opmill::host
