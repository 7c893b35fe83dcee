// The one unit of the host that includes torch: each such unit takes seconds to compile.
// It registers a library's ops, and is what runtime/loader.py calls.
#include "kernels.h"

namespace opmill::host {

Tensors run(const Binding& binding, Arguments arguments) {
  if (!binding.autograd_kernel) return run_forward(binding, arguments, {});
  // An unboxed op cannot pass through the boxed kernel that bumps versions.
  Tensors results = run_forward(binding, arguments, {});
  if (writes_arguments(binding.op)) bump_versions(written_tensors(binding, arguments));
  return results;
}

Tensors run_with_autograd(const Binding& binding, Arguments arguments) {
  Stack stack = arguments.vec();
  if (!differentiate(binding, stack)) {
    const at::AutoDispatchBelowADInplaceOrView guard;
    return run(binding, arguments);
  }
  Tensors results;
  for (c10::IValue& value : stack) results.push_back(std::move(value).toTensor());
  return results;
}

namespace {

using c10::DispatchKey;

class BoxedFunctor final : public c10::OperatorKernel {
 public:
  BoxedFunctor(const Binding& binding, void (*kernel)(const Boxed&))
      : binding_(binding), kernel_(kernel) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, Stack* stack) {
    kernel_({binding_, handle, keys, *stack});
  }

 private:
  const Binding& binding_;
  void (*kernel_)(const Boxed&);
};

class Registrar {
 public:
  explicit Registrar(Binding& binding)
      : binding_(binding), op_(binding.op), own_(*binding.registration) {}

  void register_all() {
    own_.libraries.emplace_back(torch::Library::IMPL, op_.space, std::nullopt, __FILE__, __LINE__);
    const c10::OperatorName whole = name(op_.name, op_.overload);
    own_.whole = handle(whole);
    for (const DispatchKey key : {DispatchKey::CPU, DispatchKey::CUDA}) add_whole(whole, key);
    const auto typed_autograd = binding_.autograd_kernel;
    add(whole, DispatchKey::Autograd, typed_autograd ? typed_autograd() : boxed(autograd_kernel));
    if (!typed_autograd && may_lack_tensors())
      add(whole, DispatchKey::BackendSelect, boxed(backend_select_kernel));
    const bool writes = writes_arguments(op_);
    if (writes && !typed_autograd) {
      add(whole, DispatchKey::ADInplaceOrView, boxed(whole_version_kernel));
    }
    if (op_.out_overload) {
      add_op(name(op_.name, op_.out_overload), out_kernel, out_autograd_kernel, out_version_kernel);
    }
    if (op_.in_place) {
      add_op(name(op_.name + std::string("_"), op_.overload), in_place_kernel,
             in_place_autograd_kernel, in_place_version_kernel);
    }
    if (!op_.differentiable) return;
    own_.forward = add_op(private_name("forward"), forward_kernel, forward_autograd_kernel,
                          writes ? forward_version_kernel : nullptr);
    own_.backward = add_op(private_name("backward"), backward_kernel, backward_autograd_kernel);
    own_.reference = handle(private_name("reference"));
    own_.backward_reference = handle(private_name("backward_reference"));
    if (typed_autograd || !widens()) return;
    for (const DispatchKey key : {DispatchKey::AutocastCPU, DispatchKey::AutocastCUDA}) {
      add(whole, key, boxed(autocast_kernel));
    }
  }

 private:
  c10::OperatorName name(const std::string& base, const char* overload) const {
    return {op_.space + ("::" + base), overload};
  }

  c10::OperatorName private_name(const char* suffix) const {
    return name(std::string("_") + op_.label + "_" + suffix, "");
  }

  // The name stays in the dispatcher for good, so that no handle to it can dangle.
  static c10::OperatorHandle handle(const c10::OperatorName& name) {
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    new c10::RegistrationHandleRAII(dispatcher.registerName(name));
    return *dispatcher.findOp(name);
  }

  torch::CppFunction boxed(void (*kernel)(const Boxed&)) const {
    return torch::CppFunction::makeFromBoxedFunctor(
        std::make_unique<BoxedFunctor>(binding_, kernel));
  }

  void add(const c10::OperatorName& name, DispatchKey key, torch::CppFunction kernel) {
    own_.libraries.back().impl(c10::toString(name).c_str(),
                               torch::dispatch(key, std::move(kernel)));
  }

  // Torch holds a name to its first C++ signature. Reloaded with another, the op is boxed only.
  void add_whole(const c10::OperatorName& name, DispatchKey key) {
    try {
      add(name, key, binding_.kernel());
    } catch (const c10::Error& error) {
      if (error.msg().find("C++ signatures") == std::string::npos) throw;
      if (binding_.autograd_kernel) {
        throw std::runtime_error("a new signature with `calling: unboxed` needs a new process");
      }
      add(name, key, boxed(whole_kernel));
    }
  }

  c10::OperatorHandle add_op(const c10::OperatorName& name, void (*kernel)(const Boxed&),
                             void (*autograd)(const Boxed&),
                             void (*version)(const Boxed&) = nullptr) {
    add(name, DispatchKey::CPU, boxed(kernel));
    add(name, DispatchKey::CUDA, boxed(kernel));
    add(name, DispatchKey::Autograd, boxed(autograd));
    if (version) add(name, DispatchKey::ADInplaceOrView, boxed(version));
    return handle(name);
  }

  bool may_lack_tensors() const {
    return std::none_of(op_.arguments.begin(), op_.arguments.end(),
                        [](const table::Argument& argument) {
                          return argument.scalar == table::Scalar::Tensor && !argument.optional;
                        });
  }

  bool widens() const {
    for (const table::Path& path : op_.paths) {
      for (const table::Result& result : path.results) {
        if (result.widens) return true;
      }
    }
    return false;
  }

  Binding& binding_;
  const table::Op& op_;
  Registration& own_;
};

}  // namespace
}  // namespace opmill::host

using opmill::StageFunction;
using namespace opmill::host;

OPMILL_EXPORT Binding* opmill_bind(Wrappers* wrappers, const opmill::table::Op* op,
                                   const StageFunction* cpu_stages, int64_t token) {
  Binding* binding = new Binding{*wrappers, *wrappers, *op, new Registration};
  binding->registration->token = token;
  binding->registration->cpu.general = cpu_stages;
  return binding;
}

// Returns what went wrong, or null.
OPMILL_EXPORT const char* opmill_register(Binding* binding) {
  static const Api api = {run, run_with_autograd};
  static std::string error;
  binding->shared.api = &api;
  binding->shared.active = binding;
  try {
    binding->registration->libraries.clear();
    Registrar(*binding).register_all();
    return nullptr;
  } catch (const std::exception& failure) {
    binding->registration->libraries.clear();
    return (error = failure.what()).c_str();
  }
}

OPMILL_EXPORT void opmill_unregister(Binding* binding) { binding->registration->libraries.clear(); }

OPMILL_EXPORT void opmill_set_emulating(bool active) { emulating = active; }

OPMILL_EXPORT void opmill_set_cuda(Binding* binding, const StageFunction* stages,
                                   void* (*stream)(int)) {
  binding->registration->cuda_stream = stream;
  binding->registration->cuda.general = stages;
}

OPMILL_EXPORT void opmill_set_emulator(Binding* binding, const StageFunction* stages,
                                       const opmill::emulator::Api* api) {
  binding->registration->emulator = api;
  binding->registration->emulated.general = stages;
}
