// Records an op in the autograd graph. It reads no concrete size, so it also runs under tracing.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include "backward.h"
#include "writes.h"

namespace opmill::host {

namespace ag = torch::autograd;

// A shared_ptr in older releases of torch, an intrusive_ptr in newer ones.
using NodePointer = decltype(ag::Edge::function);

template <class Node, class... Parameters>
auto make_node(Parameters&&... parameters) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>(std::forward<Parameters>(parameters)...);
  } else {
    // Torch's deleter frees a long chain of nodes in a loop, where recursion would overflow.
    return std::shared_ptr<Node>(new Node(std::forward<Parameters>(parameters)...),
                                 [](Node* node) { deleteNode(node); });
  }
}

// What a call's tensors ask of autograd.
struct Needs {
  // By place among the values, if grad mode is on.
  uint64_t gradients = 0;
  bool any_gradient = false;
  bool tangents = false;
  bool other_device = false;

  explicit Needs(Arguments values) : Needs(Given(tensors_in(values))) {}
  explicit Needs(Given values) {
    for (size_t n = 0; n < values.size(); ++n) {
      const at::Tensor* tensor = values[n];
      if (!tensor || !tensor->unsafeGetTensorImpl()->autograd_meta()) continue;
      tangents |= tensor->_fw_grad(0).defined();
      if (!tensor->requires_grad() || !c10::GradMode::is_enabled()) continue;
      any_gradient = true;
      gradients |= n < 64 ? uint64_t(1) << n : 0;
      other_device |= !tensor->is_cpu() && !tensor->is_cuda() && !tensor->is_meta();
    }
  }

  bool any() const { return any_gradient || tangents; }
  // The plain-torch formula serves where no generated gradient can.
  bool reference() const { return tangents || other_device; }
};

inline bool may_be_traced(const at::Tensor& tensor) {
  return tensor.key_set().has(c10::DispatchKey::Python);
}

// How a DTensor is cut decides its random numbers, so a backward needs more than its shape.
inline bool may_be_sharded(const at::Tensor& tensor) {
  return may_be_traced(tensor) && !tensor.key_set().has(c10::DispatchKey::Functionalize);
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

// A scalar, a saved tensor, or only the shape of one that no wanted gradient reads.
struct Kept {
  c10::IValue value;
  std::optional<ag::SavedVariable> tensor;
  std::optional<c10::SymDimVector> sizes;
  c10::ScalarType dtype = c10::kFloat;
};

// Calls the private backward. `saved` has the values of the tensors and sizes in `kept`.
inline ag::variable_list call_backward(const Binding& binding, const ag::variable_list& gradients,
                                       const std::vector<Kept>& kept, const Stack& saved,
                                       uint64_t wanted) {
  ag::variable_list results(std::popcount(binding.op.differentiable));
  const auto like = std::find_if(gradients.begin(), gradients.end(),
                                 [](const at::Tensor& gradient) { return gradient.defined(); });
  if (!wanted || like == gradients.end()) return results;
  Stack stack;
  stack.reserve(BackwardArguments::size(binding.op));
  for (const at::Tensor& gradient : gradients) {
    stack.push_back(gradient.defined() ? c10::IValue(gradient) : c10::IValue());
  }
  auto next = saved.begin();
  for (const Kept& each : kept) {
    if (each.sizes) {
      c10::SymDimVector sizes;
      while (sizes.size() < each.sizes->size()) sizes.push_back(next++->toSymInt());
      stack.push_back(like->new_zeros({}, like->options().dtype(each.dtype)).expand_symint(sizes));
    } else {
      stack.push_back(each.tensor ? *next++ : each.value);
    }
  }
  stack.push_back(int64_t(wanted));
  const bool calls_ops = binding.wrappers.backward_calls_ops;
  if (binding.registration->libraries.empty()) {
    // The dispatcher now holds another op of this name, whose gradient is not this one's.
    if (calls_ops || Needs(stack).any_gradient) {
      raise(binding.op, {"the op was loaded anew since this forward; run the forward again"});
    }
    const Tensors found = run_backward(binding, stack);
    return {found.begin(), found.end()};
  }
  (calls_ops ? binding.registration->gradients : binding.registration->backward)->callBoxed(&stack);
  for (size_t n = 0; n < results.size(); ++n) {
    if (stack[n].isTensor()) results[n] = std::move(stack[n]).toTensor();
  }
  return results;
}

class OpBackward final : public ag::Node {
 public:
  OpBackward(const Binding& binding, Arguments arguments, uint64_t wanted)
      : binding_(binding), op_(binding.op), wanted_(wanted), kept_(arguments.size()) {
    const uint64_t paths = possible_paths(binding, Unboxed(binding, arguments).invocation);
    uint64_t needed = 0, written = 0;
    for (int p = 0; p < count(op_.paths); ++p) {
      if (!contains(paths, p)) continue;
      const table::Path& path = item(op_.paths, p);
      written |= path.writes;
      for (const table::Gradient& gradient : path.gradients) {
        if (!contains(wanted, gradient.argument)) continue;
        needed |= gradient.arguments, needed_results_ |= gradient.results;
      }
      for (int n = 0; n < count(op_.results); ++n) {
        if (item(path.sources, n) & wanted) differentiable_results_ |= uint64_t(1) << n;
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
      } else if (contains(needed, n) || (op_.front.draws && may_be_sharded(*tensor))) {
        // Compiled code counts as a write of all that the schema says may be written.
        const bool copies =
            contains(written, n) || (contains(op_.written, n) && may_be_traced(*tensor));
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
    const uint64_t wanted = wanted_now();
    if (!wanted) return ag::variable_list(num_outputs());
    return call_backward(binding_, gradients, kept_, unpacked(), wanted);
  }

  // Compiled autograd keys its graphs by all that this collects.
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& key) const override {
    key.collect(uint64_t(reinterpret_cast<uintptr_t>(&binding_)));
    key.collect(wanted_);
    for (size_t n = 0; n < kept_.size(); ++n) {
      const Kept& kept = kept_[n];
      key.collect(kept.tensor.has_value());
      if (kept.tensor) key.collect(*kept.tensor, int(n) >= count(op_.arguments));
      key.collect(kept.sizes.has_value());
      if (kept.sizes) key.collect(c10::SymIntArrayRef(*kept.sizes));
      key.collect(kept.dtype);
      // As text, a scalar is a constant of the graph, and not one of its inputs.
      key.collect(c10::str(kept.value.tagKind(), kept.value));
    }
  }

  // Puts a call of the backward op into compiled autograd's graph.
  ag::variable_list apply_with_saved(const ag::variable_list& gradients,
                                     torch::dynamo::autograd::SwapSavedVariables& swap) override {
    namespace compiled = torch::dynamo::autograd;
    for (Kept& kept : kept_) swap.before(kept.tensor), swap.before(kept.sizes);
    const Stack saved = unpacked();
    for (Kept& kept : kept_) swap.after(kept.tensor), swap.after(kept.sizes);

    std::vector<at::TypePtr> types;
    for (const c10::IValue& value : saved) {
      types.push_back(value.isTensor() ? at::TypePtr(at::TensorType::get())
                                       : at::SymIntType::get());
    }
    // The function outlives this node, and must not keep its tensors.
    const auto outline = std::make_shared<std::vector<Kept>>();
    for (const Kept& kept : kept_) {
      Kept& copy = outline->emplace_back(Kept{kept.value, {}, {}, kept.dtype});
      if (kept.tensor) copy.tensor.emplace();
      if (kept.sizes) copy.sizes.emplace(kept.sizes->size());
    }
    const auto function = [&binding = binding_, outline, wanted = wanted_now()](
                              const ag::variable_list& incoming, const Stack& values) {
      return call_backward(binding, incoming, *outline, values, wanted);
    };
    const auto& python = compiled::getPyCompilerInterface();
    const std::string bound = python->bind_function(swap.get_py_compiler(), name(), function, types,
                                                    /*is_custom_function=*/true);
    const c10::IValue metadata =
        compiled::IValuePacker<std::vector<std::optional<ag::InputMetadata>>>::pack(
            compiled::get_input_metadata(next_edges()));
    return python->call_function(swap.get_py_compiler(), "apply_functional", bound, gradients,
                                 saved, metadata);
  }

 private:
  // Of the arguments that required grad, those that this backward pass is after.
  uint64_t wanted_now() const {
    uint64_t wanted = 0;
    for (int n = 0, edge = 0; n < count(op_.arguments); ++n) {
      if (contains(op_.differentiable, n) && task_should_compute_output(edge++)) wanted |= bit(n);
    }
    return wanted & wanted_;
  }

  // The tensors and the sizes in `kept_`, in their order.
  Stack unpacked() {
    Stack saved;
    saved.reserve(kept_.size());
    for (const Kept& kept : kept_) {
      if (kept.tensor) saved.push_back(kept.tensor->unpack(getptr()));
      if (kept.sizes) saved.insert(saved.end(), kept.sizes->begin(), kept.sizes->end());
    }
    return saved;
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

inline Refusal written_needs_no_grad(const table::Op& op, int argument) {
  return {item(op.arguments, argument) +
          std::string(" is written, so it must not require grad; detach it, "
                      "or call the op under torch.no_grad()")};
}

inline void require_plain_writes(const table::Op& op, const Needs& needs) {
  if (const uint64_t refused = needs.gradients & op.written)
    raise(op, written_needs_no_grad(op, lowest(refused)));
}

// Replaces the arguments and `_widen` on the stack by what the private forward returns.
inline void record(const Binding& binding, const Needs& needs, Stack& stack) {
  const table::Op& op = binding.op;
  const Arguments arguments =
      torch::jit::last(stack, count(op.arguments) + 1).slice(0, count(op.arguments));
  const auto node = make_node<OpBackward>(binding, arguments, needs.gradients & op.differentiable);
  {
    const c10::impl::ExcludeDispatchKeyGuard guard(
        op.written ? c10::autograd_dispatch_keyset
                   : c10::autograd_dispatch_keyset_with_ADInplaceOrView);
    binding.registration->forward->callBoxed(&stack);
  }
  node->attach(node, torch::jit::last(stack, count(op.results) + saved_count(op)));
}

}  // namespace opmill::host
