// The front of an op: it draws the seed, views 4-bit floats as bytes, and goes over the lists.
// It calls torch through the dispatcher, so a tracer sees the draw and the core, and not the front.
#pragma once

#include <ATen/ops/randint.h>

#include "kernels.h"
#include "lists.h"

namespace opmill::host {

// `value` with each of its tensors changed, if it is a tensor or a list of them.
template <class Change>
c10::IValue changed(const c10::IValue& value, Change change) {
  if (const at::Tensor* tensor = tensor_in(value)) return change(*tensor, -1);
  if (!value.isTensorList()) return value;
  c10::List<at::Tensor> list;
  for (const c10::IValue& each : value.toListRef())
    list.push_back(change(each.toTensor(), list.size()));
  return list;
}

class Front {
 public:
  // `outs` are the tensors of an `out=` variant, which follow the arguments.
  Front(const BoxedCall& call, int outs)
      : binding_(call.binding),
        op_(call.op()),
        stack_(torch::jit::pop(call.stack, public_count(op_) + outs)) {}

  Stack run(const c10::OperatorHandle& core, bool is_variant) {
    const table::Front& front = op_.front;
    for (uint64_t rest = front.packed; rest; rest &= rest - 1) view_as_bytes(lowest(rest));
    const c10::Device device = placement();
    std::optional<c10::MemoryFormat> format;
    for (uint64_t rest = is_variant ? 0 : front.formats; rest; rest &= rest - 1)
      format = stack_[lowest(rest)].toOptional<c10::MemoryFormat>();
    if (front.draws) stack_.insert(stack_.begin() + public_count(op_), seed(device));

    front.lists ? run_lists() : core.callBoxed(&stack_);

    for (size_t n = 0; n < stack_.size(); ++n) {
      if (format && format != c10::MemoryFormat::Preserve)
        stack_[n] =
            changed(stack_[n], [&](const at::Tensor& t, int64_t) { return t.contiguous(*format); });
      if (contains(front.packed_results, n))
        stack_[n] = changed(
            stack_[n], [](const at::Tensor& t, int64_t) { return t.view(c10::kFloat4_e2m1fn_x2); });
    }
    return std::move(stack_);
  }

 private:
  void view_as_bytes(int n) {
    stack_[n] = changed(stack_[n], [&](const at::Tensor& tensor, int64_t place) {
      if (tensor.scalar_type() == c10::kFloat4_e2m1fn_x2) return tensor.view(c10::kByte);
      const Refusal refusal = {c10::str(item(op_.arguments, n),
                                        " must be float4_e2m1fn_x2, but is ",
                                        dtype_name(tensor.scalar_type()))};
      throw place < 0 ? refusal : at_position(place, refusal);
    });
  }

  std::optional<c10::Device> device_of_tensors() const {
    for (const c10::IValue& value : stack_) {
      const bool has_items = value.isTensorList() && !value.toListRef().empty();
      if (const at::Tensor* tensor = tensor_in(has_items ? value.toListRef()[0] : value))
        return tensor->device();
    }
    return std::nullopt;
  }

  // The device of the call. Without a tensor, only a seed can take it to another than the CPU.
  c10::Device placement() const {
    std::optional<c10::Device> device = device_of_tensors();
    for (uint64_t rest = op_.front.devices; rest; rest &= rest - 1) {
      const auto wanted = stack_[lowest(rest)].toOptional<c10::Device>();
      if (!device) device = op_.front.draws ? wanted : c10::Device(c10::kCPU);
      if (!wanted ||
          (wanted->type() == device->type() && (!wanted->has_index() || wanted == device)))
        continue;
      throw Refusal{c10::str(item(op_.arguments, lowest(rest)), " is ", *wanted,
                             ", but the results can only be on ", *device)};
    }
    for (uint64_t rest = op_.front.layouts; rest; rest &= rest - 1) {
      if (stack_[lowest(rest)].toOptional<c10::Layout>().value_or(c10::kStrided) != c10::kStrided)
        throw Refusal{c10::str(item(op_.arguments, lowest(rest)), " must be torch.strided")};
    }
    return device.value_or(c10::kCPU);
  }

  // The core gets None for the generator, so that no graph holds it.
  at::Tensor seed(c10::Device device) {
    std::optional<at::Generator> generator;
    for (uint64_t rest = op_.front.generators; rest; rest &= rest - 1) {
      c10::IValue& value = stack_[lowest(rest)];
      if (!generator) generator = value.toOptional<at::Generator>();
      value = c10::IValue();
    }
    const auto options = c10::TensorOptions(c10::kLong).device(device);
    return generator ? at::randint(0, INT64_MAX, {}, generator, options)
                     : at::randint(0, INT64_MAX, {}, options);
  }

  void run_lists() {
    Lists lists(binding_, stack_);
    bool needs_autograd = false, is_traced = false, is_plain = true;
    lists.each_tensor(~uint64_t(0), [&](const at::Tensor& tensor, int argument, int64_t place) {
      const at::Tensor* const given = &tensor;
      const Needs needs = Needs(Given(given));
      if (needs.any_gradient && contains(op_.written, argument))
        throw at_position(place, written_needs_no_grad(op_, argument));
      needs_autograd |= needs.any();
      is_traced |= may_be_traced(tensor);
      is_plain &= (tensor.is_cpu() || tensor.is_cuda()) && !tensor.key_set().has_any(kWrappers);
    });
    // Autocast acts on the core, and no compiler takes an op that writes and returns lists.
    const bool may_widen =
        widens(op_) && !c10::impl::tls_is_dispatch_keyset_excluded(c10::autocast_dispatch_keyset);
    const bool is_mixed = is_traced && op_.written && count(op_.results);
    if (lists.length > 0 && !needs_autograd && !may_widen && !is_mixed && !is_transformed())
      return binding_.registration->each->callBoxed(&stack_);

    if (is_plain) lists.check();
    std::vector<std::vector<at::Tensor>> results(count(op_.results));
    for (int64_t place = 0; place < lists.length; ++place) {
      Stack own = lists.arguments_at(place);
      try {
        binding_.registration->whole->callBoxed(&own);
      } catch (const c10::IndexError& error) {
        // An index that no write needs is checked only as its kernel runs.
        const std::string& text = error.msg();
        throw at_position(place, {text.substr(text.find(' ') + 1), /*index_error=*/true});
      }
      for (size_t n = 0; n < results.size(); ++n) results[n].push_back(own[n].toTensor());
    }
    stack_ = Stack(results.begin(), results.end());
  }

  static bool is_transformed() {
    return c10::impl::tls_is_dispatch_key_included(
        c10::DispatchKey::FuncTorchDynamicLayerFrontMode);
  }

  static constexpr c10::DispatchKeySet kWrappers = c10::DispatchKeySet(
      {c10::DispatchKey::Python, c10::DispatchKey::Functionalize, c10::DispatchKey::Batched,
       c10::DispatchKey::FuncTorchBatched, c10::DispatchKey::FuncTorchGradWrapper});

  const Binding& binding_;
  const table::Op& op_;
  Stack stack_;
};

inline void run_front(const BoxedCall& call, const c10::OperatorHandle& core, int outs,
                      bool is_variant) {
  for (c10::IValue& result :
       reporting(call.op(), [&] { return Front(call, outs).run(core, is_variant); }))
    call.stack.push_back(std::move(result));
}

inline void front_kernel(const BoxedCall& call) {
  run_front(call, *call.binding.registration->whole, 0, false);
}

inline void front_out_kernel(const BoxedCall& call) {
  run_front(call, *call.binding.registration->core_out, count(call.op().results), true);
}

inline void front_in_place_kernel(const BoxedCall& call) {
  run_front(call, *call.binding.registration->core_in_place, 0, true);
}

inline int each_count(const table::Op& op) { return public_count(op) + op.front.draws; }

inline void each_kernel(const BoxedCall& call) {
  const int total = each_count(call.op());
  const auto results =
      reporting(call.op(), [&] { return Lists(call.binding, call.last(total)).run(); });
  torch::jit::drop(call.stack, total);
  call.stack.insert(call.stack.end(), results.begin(), results.end());
}

// The front has seen that no tensor needs a gradient.
inline void each_autograd_kernel(const BoxedCall& call) { call.redispatch(); }

inline void each_version_kernel(const BoxedCall& call) {
  const Arguments given = call.last(each_count(call.op()));
  const Stack arguments(given.begin(), given.end());
  call.redispatch_writing({});
  reporting(call.op(), [&] {
    Lists(call.binding, arguments)
        .each_tensor(call.op().written, [](const at::Tensor& tensor, int, int64_t) {
          tensor.unsafeGetTensorImpl()->bump_version();
        });
  });
}

}  // namespace opmill::host
