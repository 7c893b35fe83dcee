// The boxed kernels that the host registers for every op.
#pragma once

#include "autograd.h"
#include "forward.h"

namespace opmill::host {

// What a boxed kernel is called with.
struct BoxedCall {
  const Binding& binding;
  const c10::OperatorHandle& handle;
  c10::DispatchKeySet keys;
  Stack& stack;

  const table::Op& op() const { return binding.op; }
  Arguments last(int count) const { return torch::jit::last(stack, count); }

  // The op's own arguments, with `after` more on the stack.
  Unboxed arguments(int after = 0) const {
    const int total = count(op().arguments);
    return {binding, last(total + after).slice(0, total)};
  }

  // Replaces the call's `count` arguments by its results.
  void finish(int count, Tensors results) const {
    torch::jit::drop(stack, count);
    for (at::Tensor& result : results) {
      stack.push_back(result.defined() ? c10::IValue(std::move(result)) : c10::IValue());
    }
  }

  // From autograd. Only an op that writes has a kernel at ADInplaceOrView; others fall through.
  void redispatch() const {
    const at::AutoDispatchBelowADInplaceOrView guard;
    handle.redispatchBoxed(keys & c10::after_autograd_keyset, &stack);
  }

  // From ADInplaceOrView. There a subclass is still the tensor that autograd saves, while the
  // kernels below see only the tensors inside it. A call that fails bumps nothing.
  void redispatch_writing(const Tensors& written) const {
    const at::AutoDispatchBelowADInplaceOrView guard;
    handle.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, &stack);
    bump_versions(written);
  }
};

inline void whole_kernel(const BoxedCall& call) {
  call.finish(count(call.op().arguments),
              run_forward(call.binding, call.arguments().invocation, {}));
}

inline void forward_kernel(const BoxedCall& call) {
  const Wishes wishes = {.statistics = true, .widen = call.stack.back().toBool()};
  call.finish(count(call.op().arguments) + 1,
              run_forward(call.binding, call.arguments(1).invocation, wishes));
}

inline void backward_kernel(const BoxedCall& call) {
  const int total = BackwardArguments::size(call.op());
  call.finish(total, run_backward(call.binding, call.last(total)));
}

inline void out_kernel(const BoxedCall& call) {
  const int results = count(call.op().results);
  const Pointers outs = tensors_in(call.last(results));
  call.finish(count(call.op().arguments) + results,
              run_forward(call.binding, call.arguments(results).invocation, {.outs = outs}));
}

inline void in_place_kernel(const BoxedCall& call) {
  const Unboxed arguments = call.arguments();
  const Wishes wishes = {.outs = arguments.invocation.tensors.slice(0, 1), .in_place = true};
  call.finish(count(call.op().arguments), run_forward(call.binding, arguments.invocation, wishes));
}

inline void version_kernel(const BoxedCall& call) {
  const Tensors written = written_tensors(call.binding, call.arguments().invocation);
  call.redispatch_writing(written);
}

inline void forward_version_kernel(const BoxedCall& call) {
  const Tensors written = written_tensors(call.binding, call.arguments(1).invocation);
  call.redispatch_writing(written);
}

inline void out_version_kernel(const BoxedCall& call) {
  Tensors outs;
  for (const c10::IValue& out : call.last(count(call.op().results))) outs.push_back(out.toTensor());
  call.redispatch_writing(outs);
}

inline void in_place_version_kernel(const BoxedCall& call) {
  call.redispatch_writing({call.last(count(call.op().arguments))[0].toTensor()});
}

// Without a tensor there is no device to dispatch on, and the op runs on the CPU.
inline void backend_select_kernel(const BoxedCall& call) {
  const Arguments all = call.last(count(call.op().arguments));
  const c10::DispatchKeySet below(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
  const bool has_tensor = std::any_of(all.begin(), all.end(), tensor_in);
  call.handle.redispatchBoxed(
      has_tensor ? call.keys & below : c10::DispatchKeySet(c10::DispatchKey::CPU), &call.stack);
}

// Returns false, with the stack as it was, if autograd has no part in the call.
inline bool differentiate(const Binding& binding, Stack& stack) {
  const table::Op& op = binding.op;
  const Needs needs(torch::jit::last(stack, count(op.arguments)));
  require_plain_writes(op, needs);
  if (!op.differentiable || !(needs.tangents || needs.gradients & op.differentiable)) return false;
  if (needs.reference()) {
    binding.registration->reference->callBoxed(&stack);
    return true;
  }
  stack.push_back(false);
  record(binding, needs, stack);
  torch::jit::drop(stack, saved_count(op));
  return true;
}

inline void autograd_kernel(const BoxedCall& call) {
  if (!differentiate(call.binding, call.stack)) call.redispatch();
}

inline void forward_autograd_kernel(const BoxedCall& call) {
  const table::Op& op = call.op();
  const Needs needs(call.last(count(op.arguments) + 1));
  require_plain_writes(op, needs);
  if (!needs.tangents && !(needs.gradients & op.differentiable)) return call.redispatch();
  if (!needs.reference()) return record(call.binding, needs, call.stack);
  call.stack.pop_back();
  call.binding.registration->reference->callBoxed(&call.stack);
  for (int n = 0; n < saved_count(op); ++n) {
    call.stack.push_back(
        call.stack.back().toTensor().new_empty({0}, c10::TensorOptions(c10::kFloat)));
  }
}

inline void backward_autograd_kernel(const BoxedCall& call) {
  const Needs needs(call.last(BackwardArguments::size(call.op())));
  if (!needs.any() && !call.binding.wrappers.backward_calls_ops) return call.redispatch();
  call.binding.registration->gradients->callBoxed(&call.stack);
}

inline void out_autograd_kernel(const BoxedCall& call) {
  const Needs needs(call.last(count(call.op().arguments) + count(call.op().results)));
  if (!needs.any()) return call.redispatch();
  raise(call.op(), {"out= has no gradient, but one of the arguments requires grad"});
}

// With gradients, it is the op on a copy of the old value, and then torch's own copy_.
inline void in_place_autograd_kernel(const BoxedCall& call) {
  const table::Op& op = call.op();
  const Arguments all = call.last(count(op.arguments));
  const Needs needs(all);
  if (!needs.any()) return call.redispatch();
  const at::Tensor self = all[0].toTensor();
  const at::Tensor old = needs.tangents ? self.clone() : snapshot(self);
  for (auto value = call.stack.end() - all.size(); value != call.stack.end(); ++value) {
    const at::Tensor* tensor = tensor_in(*value);
    if (tensor && tensor->is_same(self)) *value = old;
  }
  call.binding.registration->whole->callBoxed(&call.stack);
  const at::Tensor result = call.stack.back().toTensor();
  const char* name = item(op.arguments, 0);
  if (result.sym_sizes() != self.sym_sizes()) {
    raise(op, {c10::str(name, " has the shape ", self.sym_sizes(), ", but must have ",
                        result.sym_sizes())});
  }
  if (!c10::canCast(result.scalar_type(), self.scalar_type())) {
    raise(op, {"the result is " + dtype_name(result.scalar_type()) + ", which cannot be cast to " +
               dtype_name(self.scalar_type()) + ", the dtype of " + name});
  }
  call.stack.back() = self.copy_(result);
}

// Half activations stay as they are, but a loss comes out in float32, as torch's own do.
inline void autocast_kernel(const BoxedCall& call) {
  const c10::impl::ExcludeDispatchKeyGuard guard(c10::autocast_dispatch_keyset);
  call.stack.push_back(true);
  call.binding.registration->forward->callBoxed(&call.stack);
  torch::jit::drop(call.stack, saved_count(call.op()));
}

}  // namespace opmill::host
