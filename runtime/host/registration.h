// What the host keeps for each op of a library, and how it reaches Python.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <atomic>
#include <bit>
#include <vector>

#include "instances.h"
#include "opmill/binding.h"
#include "opmill/emulator/api.h"
#include "shapes.h"

namespace opmill::host {

struct Registration {
  // What Python knows this op by.
  int64_t token = 0;
  // Empty while another library's op of the same name has replaced this one.
  std::vector<torch::Library> libraries;
  std::optional<c10::OperatorHandle> whole, forward, backward, reference, gradients;
  // What a front calls, beside `whole`.
  std::optional<c10::OperatorHandle> core_out, core_in_place, each;

  // Python builds those for CUDA and the emulator when they are first needed.
  Kernels cpu, cuda, emulated;
  void* (*cuda_stream)(int device) = nullptr;
  const emulator::Api* emulator = nullptr;
};

// One op of one package. It is never freed: a graph may hold it until the process ends.
struct Binding {
  Wrappers& wrappers;
  const table::Op& op;
  Registration* registration;
};

inline std::atomic<bool> emulating = false;

// Runs runtime/loader.py's handler. Through the dispatcher, its exceptions keep their types.
inline void ask_python(const Binding& binding, const std::string& request) {
  torch::jit::Stack stack = {binding.registration->token, request};
  c10::Dispatcher::singleton().findSchemaOrThrow("_opmill::request", "").callBoxed(&stack);
}

[[noreturn]] inline void raise(const table::Op& op, const Refusal& refusal) {
  const std::string message = op.label + (": " + refusal.message);
  TORCH_CHECK_INDEX(!refusal.index_error, message);
  TORCH_CHECK(false, message);
}

template <class Work>
auto reporting(const table::Op& op, Work work) {
  try {
    return work();
  } catch (const Refusal& refusal) {
    raise(op, refusal);
  }
}

inline int public_count(const table::Op& op) {
  return count(op.arguments) - (op.front.draws ? 1 + (op.front.lists != 0) : 0);
}

constexpr bool contains(uint64_t set, int place) { return set >> place & 1; }

// Whether autocast changes a result.
inline bool widens(const table::Op& op) {
  return std::any_of(op.paths.begin(), op.paths.end(), [](auto& path) { return path.widened; });
}

// How many tensors the private forward returns beyond the results.
inline int saved_count(const table::Op& op) { return op.statistics + std::popcount(op.old_values); }

using Pointers = c10::SmallVector<const at::Tensor*, 16>;

inline const at::Tensor* tensor_in(const c10::IValue& value) {
  return value.isTensor() ? given(value.toTensor()) : nullptr;
}

inline Pointers tensors_in(Arguments values) {
  Pointers tensors;
  for (const c10::IValue& value : values) tensors.push_back(tensor_in(value));
  return tensors;
}

// The invocation of an op whose arguments are on a stack.
class Unboxed {
  const Wrappers& wrappers_;
  const Arguments arguments_;
  const Pointers tensors_;

 public:
  Unboxed(const Binding& binding, Arguments arguments)
      : wrappers_(binding.wrappers), arguments_(arguments), tensors_(tensors_in(arguments)) {
    if (wrappers_.by_hand) invocation.by_hand = *this;
    for (const c10::IValue& value : arguments) invocation.is_symbolic |= value.isSymInt();
  }
  Unboxed(const Unboxed&) = delete;

  void operator()(program::Call& call) const { wrappers_.program(call, arguments_); }
  std::optional<Tensors> operator()(c10::DeviceType device) const {
    return wrappers_.by_hand(device, arguments_);
  }

  Invocation invocation = {tensors_, *this};
};

}  // namespace opmill::host
