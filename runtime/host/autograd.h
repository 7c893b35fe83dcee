// Records an op in the autograd graph. It reads no concrete size, so it also runs under tracing.
#pragma once

#include <torch/csrc/autograd/function.h>

#include "backward.h"
#include "writes.h"

namespace opmill::host {

using torch::jit::Stack;
namespace ag = torch::autograd;

// A shared_ptr in older releases of torch, an intrusive_ptr in newer ones.
using NodePointer = decltype(ag::Edge::function);

template <class Node, class... Parameters>
auto make_node(Parameters&&... parameters) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>(std::forward<Parameters>(parameters)...);
  } else {
    return std::make_shared<Node>(std::forward<Parameters>(parameters)...);
  }
}

// What a call's tensors ask of autograd.
struct Needs {
  // By place among the values, if grad mode is on.
  uint64_t gradients = 0;
  bool any_gradient = false;
  bool tangents = false;
  bool other_device = false;

  explicit Needs(Arguments values) {
    for (size_t n = 0; n < values.size(); ++n) {
      const at::Tensor* tensor = tensor_in(values[n]);
      if (!tensor || !tensor->unsafeGetTensorImpl()->autograd_meta()) continue;
      tangents |= tensor->_fw_grad(0).defined();
      if (!tensor->requires_grad() || !c10::GradMode::is_enabled()) continue;
      any_gradient = true;
      gradients |= n < 64 ? uint64_t(1) << n : 0;
      other_device |= !tensor->is_cpu() && !tensor->is_cuda() && !tensor->is_meta();
    }
  }

  // The plain-torch formula serves where no generated gradient can.
  bool reference() const { return tangents || other_device; }
};

inline bool may_be_traced(const at::Tensor& tensor) {
  return tensor.key_set().has(c10::DispatchKey::Python);
}

// A copy that shares the tensor's history, to save before the tensor is overwritten. Inductor
// would drop a clone and save the tensor itself, so whatever may be traced takes an opaque op.
inline at::Tensor snapshot(const at::Tensor& tensor) {
  if (!may_be_traced(tensor)) return tensor.clone();
  Stack stack = {tensor};
  {
    const at::AutoDispatchBelowADInplaceOrView guard;
    c10::Dispatcher::singleton().findSchemaOrThrow("_opmill::snapshot", "").callBoxed(&stack);
  }
  const at::Tensor copy = stack.back().toTensor();
  if (tensor.requires_grad()) ag::impl::set_gradient_edge(copy, ag::impl::gradient_edge(tensor));
  return copy;
}

class OpBackward final : public ag::Node {
 public:
  OpBackward(const Binding& binding, Arguments arguments, uint64_t wanted)
      : binding_(binding), op_(binding.op), wanted_(wanted), kept_(arguments.size()) {
    uint64_t paths = 1, needed = 0, written = 0;
    if (count(op_.paths) > 1) {
      paths = reporting(op_, [&] { return op_.possible_paths(Scalars(op_, arguments)); });
    }
    for (int p = 0; p < count(op_.paths); ++p) {
      if (!contains(paths, p)) continue;
      const table::Path& path = item(op_.paths, p);
      written |= path.writes;
      for (const table::Gradient& gradient : path.gradients) {
        if (!contains(wanted, gradient.argument)) continue;
        needed |= gradient.arguments, needed_results_ |= gradient.results;
      }
      for (int n = 0; n < count(path.results); ++n) {
        if (item(path.results, n).sources & wanted) differentiable_results_ |= uint64_t(1) << n;
      }
    }
    ag::edge_list edges;
    for (int n = 0; n < count(op_.arguments); ++n) {
      const at::Tensor* tensor = tensor_in(arguments[n]);
      if (contains(op_.differentiable, n)) {
        edges.push_back(contains(wanted, n) ? ag::impl::gradient_edge(*tensor) : ag::Edge());
      }
      Kept& kept = kept_[n];
      if (!tensor) {
        kept.value = arguments[n];
      } else if (contains(needed & op_.old_values, n)) {
        needed_old_values_ |= uint64_t(1) << n;
      } else if (contains(needed, n)) {
        // Compiled code counts as a write of all that the schema says may be written.
        const bool copies =
            contains(written, n) || (item(op_.arguments, n).written && may_be_traced(*tensor));
        kept.tensor.emplace(copies ? snapshot(*tensor) : *tensor, false);
      } else {
        kept.sizes.emplace(tensor->sym_sizes());
        kept.dtype = tensor->scalar_type();
      }
    }
    set_next_edges(std::move(edges));
  }

  // Takes what the private forward returned.
  void attach(const NodePointer& self, Arguments outputs) {
    for (int n = 0; n < count(op_.results); ++n) {
      const at::Tensor& result = outputs[n].toTensor();
      const bool floating = is_float(result.scalar_type()) || result.is_complex();
      if (floating && contains(differentiable_results_, n)) {
        ag::impl::set_gradient_edge(result, {self, add_input_metadata(result)});
      } else {
        add_input_metadata(undefined_input());
      }
    }
    int place = count(op_.results) + op_.statistics;
    for (int n = 0; n < place; ++n) {
      const bool keeps = n >= count(op_.results) || contains(needed_results_, n);
      kept_.emplace_back();
      if (keeps) kept_.back().tensor.emplace(outputs[n].toTensor(), true);
    }
    for (int n = 0; place < int(outputs.size()); ++n) {
      if (contains(needed_old_values_, n))
        kept_[n].tensor.emplace(outputs[place].toTensor(), false);
      place += contains(op_.old_values, n);
    }
  }

  std::string name() const override { return std::string(op_.label) + "_backward"; }

  void release_variables() override {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (Kept& kept : kept_) {
      if (kept.tensor) kept.tensor->reset_data();
    }
  }

  ag::variable_list apply(ag::variable_list&& gradients) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    uint64_t wanted = 0;
    for (int n = 0, edge = 0; n < count(op_.arguments); ++n) {
      if (!contains(op_.differentiable, n)) continue;
      if (task_should_compute_output(edge++)) wanted |= wanted_ & uint64_t(1) << n;
    }
    ag::variable_list results(num_outputs());
    const auto like =
        std::find_if(gradients.begin(), gradients.end(), [](auto& g) { return g.defined(); });
    if (!wanted || like == gradients.end()) return results;
    Stack stack;
    stack.reserve(BackwardArguments::size(op_));
    for (const at::Tensor& gradient : gradients) {
      stack.push_back(gradient.defined() ? c10::IValue(gradient) : c10::IValue());
    }
    for (const Kept& kept : kept_) {
      if (kept.tensor) {
        stack.push_back(kept.tensor->unpack(getptr()));
      } else if (kept.sizes) {
        stack.push_back(
            like->new_zeros({}, like->options().dtype(kept.dtype)).expand_symint(*kept.sizes));
      } else {
        stack.push_back(kept.value);
      }
    }
    stack.push_back(int64_t(wanted));
    if (binding_.registration->libraries.empty()) return apply_after_reload(stack);
    binding_.registration->backward->callBoxed(&stack);
    for (size_t n = 0; n < results.size(); ++n) {
      if (stack[n].isTensor()) results[n] = std::move(stack[n]).toTensor();
    }
    return results;
  }

 private:
  // A scalar, a saved tensor, or only the shape of one that no wanted gradient reads.
  struct Kept {
    c10::IValue value;
    std::optional<ag::SavedVariable> tensor;
    std::optional<c10::SymDimVector> sizes;
    c10::ScalarType dtype = c10::kFloat;
  };

  // The dispatcher now holds another op of this name, whose gradient is not this one's.
  ag::variable_list apply_after_reload(const Stack& stack) const {
    if (Needs(stack).any_gradient) {
      raise(op_, {"the op was loaded anew since this forward; run the forward again"});
    }
    const Tensors gradients = run_backward(binding_, stack);
    return {gradients.begin(), gradients.end()};
  }

  const Binding& binding_;
  const table::Op& op_;
  const uint64_t wanted_;
  uint64_t needed_results_ = 0;
  uint64_t needed_old_values_ = 0;
  uint64_t differentiable_results_ = 0;
  // The arguments, the results and the statistics.
  std::vector<Kept> kept_;
};

inline void require_plain_writes(const table::Op& op, const Needs& needs) {
  for (int n = 0; needs.any_gradient && n < count(op.arguments); ++n) {
    const table::Argument& argument = item(op.arguments, n);
    if (argument.written && contains(needs.gradients, n)) {
      raise(op, {argument.name + std::string(" is written, so it must not require grad; detach it, "
                                             "or call the op under torch.no_grad()")});
    }
  }
}

// Replaces the arguments and `_widen` on the stack by what the private forward returns.
inline void record(const Binding& binding, const Needs& needs, Stack& stack) {
  const table::Op& op = binding.op;
  const Arguments arguments =
      torch::jit::last(stack, count(op.arguments) + 1).slice(0, count(op.arguments));
  const auto node = make_node<OpBackward>(binding, arguments, needs.gradients & op.differentiable);
  {
    const c10::impl::ExcludeDispatchKeyGuard guard(
        writes_arguments(op) ? c10::autograd_dispatch_keyset
                             : c10::autograd_dispatch_keyset_with_ADInplaceOrView);
    binding.registration->forward->callBoxed(&stack);
  }
  node->attach(node, torch::jit::last(stack, count(op.results) + saved_count(op)));
}

}  // namespace opmill::host
