// One call of a hand-written CUDA function, as runtime/emulator/extension.py asks for it.
#pragma once

#include <string>

#include "opmill/by_hand.h"
#include "opmill/emulator/extension/runtime_api.h"

namespace opmill::emulator {

struct Request {
  const char* op;
  // Those of the arguments, and then of the results.
  const char* const* names;
  const bool* written;
  // A handwritten::Call.
  void* call;
  // This gets each tensor argument's storage before the function runs.
  const void** storages;
};

inline void declare(const char* name, const at::Tensor& tensor, Access access) {
  opmill_emulator_api()->declare({name, tensor.const_data_ptr(), tensor.element_size(),
                                  tensor.dim(), tensor.sizes().data(), tensor.strides().data(),
                                  access});
}

inline const at::Tensor* tensor_in(const at::Tensor& value) { return &value; }
inline const at::Tensor* tensor_in(const std::optional<at::Tensor>& value) {
  return value ? &*value : nullptr;
}
inline const at::Tensor* tensor_in(const auto&) { return nullptr; }

// Returns the message of what the function threw, or null. A fault is left pending.
template <class Held>
const char* serve(const Request& request, handwritten::Results (*function)(Held&)) {
  const Api& api = *opmill_emulator_api();
  auto& call = *static_cast<handwritten::Call<Held>*>(request.call);
  int place = 0;
  const auto enter = [&](const at::Tensor* tensor) {
    if (tensor && tensor->defined()) {
      declare(request.names[place], *tensor,
              request.written[place] ? Access::InOut : Access::Input);
      request.storages[place] = tensor->storage().data();
    }
    ++place;
  };
  thread_local std::optional<std::string> thrown;
  thrown.reset();
  auto run = [&] {
    try {
      heap.begin_call();
      std::apply([&](const auto&... values) { (enter(tensor_in(values)), ...); }, call.arguments);
      call.results = function(call.arguments);
      for (const at::Tensor& result : call.results) {
        if (result.defined() && result.has_storage())
          declare(request.names[place], result, Access::Output);
        ++place;
      }
    } catch (const c10::Error& error) {
      thrown = error.what_without_backtrace();
    } catch (const std::exception& error) {
      thrown = error.what();
    } catch (...) {
      thrown = "it threw what is no std::exception";
    }
  };
  api.begin(request.op);
  run_launcher([](void* context) { (*static_cast<decltype(run)*>(context))(); }, &run);
  api.end();
  return thrown ? thrown->c_str() : nullptr;
}

}  // namespace opmill::emulator
