// The one unit of the host that includes torch: each such unit takes seconds to compile.
// It registers a library's ops, and is what runtime/loader.py calls.
#include "front.h"

namespace opmill::host {

namespace {

using c10::DispatchKey;
using BoxedKernel = void (*)(const BoxedCall&);

// By Kernel.
constexpr BoxedKernel kKernels[] = {autograd_kernel,
                                    version_kernel,
                                    backend_select_kernel,
                                    autocast_kernel,
                                    out_kernel,
                                    out_autograd_kernel,
                                    out_version_kernel,
                                    in_place_kernel,
                                    in_place_autograd_kernel,
                                    in_place_version_kernel,
                                    forward_kernel,
                                    forward_autograd_kernel,
                                    forward_version_kernel,
                                    backward_kernel,
                                    backward_autograd_kernel,
                                    front_kernel,
                                    front_out_kernel,
                                    front_in_place_kernel,
                                    each_kernel,
                                    each_autograd_kernel,
                                    each_version_kernel};

constexpr Api kApi = {
    .run = [](const Binding& binding,
              const Invocation& invocation) { return run_forward(binding, invocation, {}); },
    .run_boxed =
        [](const Binding& binding, Stack& stack) {
          whole_kernel({binding, *binding.registration->whole, {}, stack});
        },
    .run_layer =
        [](const Binding& binding, c10::DispatchKeySet keys, Stack& stack) {
          const bool versions = keys.highestPriorityTypeId() == DispatchKey::ADInplaceOrView;
          (versions ? version_kernel
                    : autograd_kernel)({binding, *binding.registration->whole, keys, stack});
        },
    .written = written_tensors,
    .needs_autograd = [](Given tensors) { return Needs(tensors).any(); },
    .differentiate = differentiate,
    .handle = [](const Binding& binding) -> const c10::OperatorHandle& {
      return *binding.registration->whole;
    },
    .ask_python = ask_python,
};

class BoxedFunctor final : public c10::OperatorKernel {
 public:
  BoxedFunctor(const Binding& binding, BoxedKernel kernel) : binding_(binding), kernel_(kernel) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, Stack* stack) {
    kernel_({binding_, handle, keys, *stack});
  }

 private:
  const Binding& binding_;
  const BoxedKernel kernel_;
};

class Registrar final : public Library {
 public:
  explicit Registrar(Binding& binding) : binding_(binding), own_(*binding.registration) {}

  void register_all() {
    const Wrappers& wrappers = binding_.wrappers;
    own_.libraries.emplace_back(torch::Library::IMPL, wrappers.space, std::nullopt, __FILE__,
                                __LINE__);
    own_.whole = handle(wrappers.names.op);
    if (has_gradient()) {
      own_.forward = handle(wrappers.names.forward);
      own_.backward = handle(wrappers.names.backward);
      own_.reference = handle(wrappers.names.reference);
      own_.gradients = handle(wrappers.names.gradients);
    }
    // The names are those of codegen/emit/schemas.py.
    const std::string core = wrappers.names.op, own = std::string("_") + binding_.op.label;
    if (core == own + "_core") {
      own_.core_out = handle(core + ".out"), own_.core_in_place = handle(core + "_");
      own_.each = handle(own + "_each");
    }
    wrappers.register_kernels(*this);
  }

  void impl(const char* name, DispatchKey key, Kernel kernel) override {
    add(name, key, boxed(kKernels[int(kernel)]));
  }

  // Torch holds a name to its first C++ signature. Reloaded with another, the op is boxed only.
  // Any other error comes again from the second try.
  void impl(const char* name, DispatchKey key, torch::CppFunction (*make)()) override {
    try {
      add(name, key, make());
    } catch (const c10::Error&) {
      add(name, key,
          boxed(key == DispatchKey::Autograd          ? autograd_kernel
                : key == DispatchKey::ADInplaceOrView ? version_kernel
                                                      : whole_kernel));
      if (binding_.wrappers.refuses_boxed_calls) {
        throw std::runtime_error("a new signature with `calling: unboxed` needs a new process");
      }
    }
  }

  bool has_gradient() const override { return binding_.op.differentiable; }

  bool widens() const override { return host::widens(binding_.op); }

 private:
  // The name stays in the dispatcher for good, so that no handle to it can dangle.
  c10::OperatorHandle handle(const std::string& name) const {
    const size_t dot = std::min(name.find('.'), name.size());
    const c10::OperatorName full(binding_.wrappers.space + ("::" + name.substr(0, dot)),
                                 name.substr(std::min(dot + 1, name.size())));
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    new c10::RegistrationHandleRAII(dispatcher.registerName(full));
    return *dispatcher.findOp(full);
  }

  torch::CppFunction boxed(BoxedKernel kernel) const {
    return torch::CppFunction::makeFromBoxedFunctor(
        std::make_unique<BoxedFunctor>(binding_, kernel));
  }

  void add(const char* name, DispatchKey key, torch::CppFunction kernel) {
    if (key == DispatchKey::CPU || key == DispatchKey::CompositeImplicitAutograd) handle(name);
    own_.libraries.back().impl(name, torch::dispatch(key, std::move(kernel)));
  }

  Binding& binding_;
  Registration& own_;
};

}  // namespace
}  // namespace opmill::host

using opmill::StageFunction;
using namespace opmill::host;

OPMILL_EXPORT Binding* opmill_bind(Wrappers* wrappers, const opmill::table::Op* op,
                                   const StageFunction* cpu_stages, int64_t token) {
  Binding* binding = new Binding{*wrappers, *op, new Registration};
  binding->registration->token = token;
  binding->registration->cpu.general = cpu_stages;
  return binding;
}

// Returns what went wrong, or null.
OPMILL_EXPORT const char* opmill_register(Binding* binding) {
  static std::string error;
  binding->wrappers.api = &kApi;
  binding->wrappers.active = binding;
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
