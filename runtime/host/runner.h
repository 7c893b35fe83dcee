// Runs a program's stages on the CPU, on a GPU or under the emulator.
#pragma once

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/DeviceGuard.h>

#include "call.h"

namespace opmill::host {

class Runner final : Host {
 public:
  // The tensors from `first_output` on are written, as are the arguments in `writes`.
  Runner(Call& call, const table::Program& program, int first_output, uint64_t writes)
      : call_(call),
        op_(call.op),
        program_(program),
        first_output_(first_output),
        writes_(writes) {}

  void run() {
    Registration& own = *call_.binding.registration;
    if (count(program_.stages) == 0) return;
    if (call_.device.is_cuda()) {
      if (!own.cuda.general) ask_python(call_.binding, "cuda");
      const c10::DeviceGuard guard(call_.device);
      stream_ = own.cuda_stream(call_.device.index());
      return run_stages(own.cuda, "cuda");
    }
    if (!emulating.load(std::memory_order_relaxed)) return run_stages(own.cpu, "cpu");
    if (!own.emulated.general) ask_python(call_.binding, "emulator");
    emulator_ = own.emulator;
    emulator_->begin(op_.label);
    std::exception_ptr error;
    try {
      for (int n = 0; n < op_.temporary(0); ++n) {
        if (!starts_as_zeros(n)) declare(n);
      }
      run_stages(own.emulated, "emulator");
    } catch (...) {
      error = std::current_exception();
    }
    // A call that raised has left its outputs unwritten, which is no fault of its own.
    const bool faulted = emulator_->failed();
    emulator_->end();
    if (error ? faulted : emulator_->failed()) ask_python(call_.binding, "fault");
    if (error) std::rethrow_exception(error);
  }

 private:
  void run_stages(Kernels& kernels, const char* back_end) {
    for (int n = 0; n < count(program_.temporaries); ++n) {
      const table::Temporary& temporary = item(program_.temporaries, n);
      Slot& slot = call_.declare(op_.temporary(n), temporary.type);
      if (is_its_result(temporary)) {
        slot = call_.slots[temporary.stands_for];
        slot.aliased = true;
        slot.tensor->zero_();
        declare(temporary.stands_for, emulator::Access::InOut);
      }
    }
    for (const int number : takes_shortcut() ? program_.shortcut : program_.stages) {
      stage_ = &item(op_.stages, number);
      launch(kernels, back_end, number);
      // The caching allocator hands freed GPU memory only to later work on the same stream.
      if (!emulator_) scratch_.clear();
    }
  }

  bool is_its_result(const table::Temporary& temporary) const {
    if (temporary.stands_for == kNone) return false;
    const at::Tensor* result = call_.slots[temporary.stands_for].tensor;
    return result && result->scalar_type() == temporary_dtype(temporary);
  }

  // A scatter adds straight into such an output, and need not reach every element.
  bool starts_as_zeros(int number) const {
    for (const table::Temporary& temporary : program_.temporaries) {
      if (temporary.stands_for == number && is_its_result(temporary)) return true;
    }
    return false;
  }

  bool takes_shortcut() const {
    if (!program_.takes_shortcut || emulator_ || !call_.device.is_cpu()) return false;
    for (const int number : program_.shortcut) {
      const table::Stage& stage = item(op_.stages, number);
      for (const table::Operand& spec : stage.operands) {
        const bool fills = count(spec.axes) == count(stage.kept) + count(stage.looped);
        if (!stage.reduces || !fills || count(stage.looped) != 1 || spec.access != Access::Read)
          continue;
        if (call_.shapes.stride(call_.slots[spec.tensor].placed(), item(stage.looped, 0)) > 1)
          return false;
      }
    }
    return program_.takes_shortcut(call_);
  }

  c10::ScalarType temporary_dtype(const table::Temporary& temporary) const {
    if (temporary.type.dtype_class != table::Class::Acc) return call_.dtype_of(temporary.type);
    return call_.wide ? c10::kDouble : c10::kFloat;
  }

  void launch(Kernels& kernels, const char* back_end, int number) {
    c10::SmallVector<Uniform, 16> uniforms(stage_->uniform_count);
    if (!stage_->prepare(call_, uniforms.data())) return;
    const int total = count(stage_->operands);
    c10::SmallVector<Operand, 12> operands;
    c10::SmallVector<Placed, 12> tensors(total);
    c10::SmallVector<int64_t, 12> offsets(total);
    operands.resize_for_overwrite(total);
    for (int n = 0; n < total; ++n) enter(item(stage_->operands, n), operands[n], tensors[n]);
    Launch launch;
    launch_ = &launch;
    launch.operand_count = total;
    launch.operands = operands.data();
    launch.rows = call_.shapes.product(stage_->kept);
    launch.length = call_.shapes.product(stage_->looped);
    if (launch.length == 0 && stage_->selects) selected(0);
    if (launch.rows == 0 || (launch.length == 0 && !stage_->reduces)) return;
    call_.shapes.lay_out(*stage_, tensors.data(), launch, offsets.data());
    for (int n = 0; n < total; ++n) {
      if (operands[n].data) operands[n].data += offsets[n] * item_size(operands[n].dtype);
    }
    launch.uniforms = uniforms.data();
    launch.wide = call_.wide;
    launch.deterministic = at::globalContext().deterministicAlgorithms();
    launch.stream = stream_;
    launch.host = this;
    const auto innermost = [&](Innermost& found) {
      call_.shapes.find_innermost(*stage_, tensors.data(), found);
    };
    const auto ask = [&](const std::string& what) { ask_python(call_.binding, back_end + what); };
    kernels.choose(number, launch, innermost, ask)(launch);
  }

  void enter(const table::Operand& spec, Operand& operand, Placed& placed) {
    operand.kind = spec.kind;
    operand.access = spec.access;
    operand.data = nullptr;
    operand.present = spec.access == Access::Position;
    operand.dtype = spec.kind == Kind::Bool  ? Dtype::Bool
                    : spec.kind == Kind::Int ? Dtype::Int64
                    : call_.wide             ? Dtype::Float64
                                             : Dtype::Float32;
    if (spec.access == Access::Position) return;
    Slot& slot = call_.slots[spec.tensor];
    if (!slot.tensor && spec.tensor >= op_.temporary(0)) {
      const table::Temporary& temporary =
          item(program_.temporaries, spec.tensor - op_.temporary(0));
      slot.own(call_.allocate(temporary.type, temporary_dtype(temporary)));
      if (temporary.zeroed) slot.owned.zero_();
      declare(spec.tensor, temporary.zeroed ? emulator::Access::InOut : emulator::Access::Scratch);
    }
    if (!slot.tensor) return;
    if (spec.access == Access::Take && !slot.tensor->is_contiguous()) {
      slot.own(slot.tensor->contiguous());
      declare(spec.tensor);
    }
    const c10::ScalarType type = slot.tensor->scalar_type();
    const bool reads = spec.access == Access::Read || spec.access == Access::Take;
    operand.present = true;
    operand.dtype = slot.opaque ? bits_dtype(type) : own_dtype(type).value_or(Dtype::Bits8);
    operand.data = static_cast<char*>(reads ? const_cast<void*>(slot.tensor->const_data_ptr())
                                            : slot.tensor->mutable_data_ptr());
    if (spec.access != Access::Append && spec.access != Access::Take) placed = slot.placed();
  }

  void declare(int number) {
    const bool updated = number < count(op_.arguments) && contains(writes_, number);
    declare(number, updated                   ? emulator::Access::InOut
                    : number >= first_output_ ? emulator::Access::Output
                                              : emulator::Access::Input);
  }

  void declare(int number, emulator::Access access) {
    if (emulator_ && call_.slots[number].tensor)
      declare(label(number), *call_.slots[number].tensor, access);
  }

  void declare(const std::string& name, const at::Tensor& tensor, emulator::Access access) {
    const View view = view_of(tensor);
    emulator_->declare({name.c_str(), tensor.const_data_ptr(), tensor.element_size(), view.rank,
                        view.sizes, view.strides, access});
  }

  std::string label(int n) const {
    if (n < op_.result(0)) return call_.name(n);
    if (n < op_.statistic(0)) return item(op_.results, n - op_.result(0));
    if (n < op_.result_gradient(0)) return "saved_" + std::to_string(n - op_.statistic(0));
    if (n < op_.gradient(0)) return "grad_" + label(op_.result(n - op_.result_gradient(0)));
    if (n < op_.temporary(0)) return "grad_" + label(n - op_.gradient(0));
    return "temporary_" + std::to_string(n - op_.temporary(0));
  }

  void* scratch(size_t bytes) override {
    scratch_.push_back(call_.allocate_flat(bytes, c10::kByte));
    if (emulator_) declare("scratch", scratch_.back(), emulator::Access::Scratch);
    return scratch_.back().mutable_data_ptr();
  }

  int64_t read(const int64_t* address) override {
    if (emulator_) {
      emulator_->synchronize();
      if (emulator_->failed()) throw Refusal{"a kernel has failed"};
    }
    if (call_.device.is_cpu()) return *address;
    for (const at::Tensor& block : scratch_) {
      const int64_t at =
          reinterpret_cast<const uint8_t*>(address) - block.const_data_ptr<uint8_t>();
      if (at >= 0 && at < block.numel())
        return block.narrow(0, at, 8).view(c10::kLong).item<int64_t>();
    }
    TORCH_INTERNAL_ASSERT(false, "a kernel may only read back its scratch memory");
  }

  void selected(int64_t total) override {
    for (int n = 0; n < launch_->operand_count; ++n) {
      const table::Operand& spec = item(stage_->operands, n);
      if (spec.access != Access::Take && spec.access != Access::Append) continue;
      Slot& slot = call_.slots[spec.tensor];
      if (spec.access == Access::Append) {
        slot.own(call_.allocate_flat(total, slot.tensor->scalar_type()));
        launch_->operands[n].data = static_cast<char*>(slot.owned.mutable_data_ptr());
        declare(spec.tensor);
      } else if (slot.tensor && slot.tensor->numel() != total) {
        throw Refusal{c10::str(label(spec.tensor), " has ", slot.tensor->numel(),
                               " elements, but the mask selects ", total)};
      }
    }
  }

  [[noreturn]] void fail(int site, int64_t value) override {
    call_.refuse(item(stage_->sites, site).message, item(stage_->sites, site).axis, value);
    __builtin_unreachable();
  }

  void parallel(int64_t parts, void (*work)(void*, int64_t), void* context) override {
    at::parallel_for(0, parts, 1, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) work(context, part);
    });
  }

  int threads() override { return at::get_num_threads(); }

  Call& call_;
  const table::Op& op_;
  const table::Program& program_;
  const int first_output_;
  const uint64_t writes_;
  const table::Stage* stage_ = nullptr;
  Launch* launch_ = nullptr;
  void* stream_ = nullptr;
  const emulator::Api* emulator_ = nullptr;
  std::vector<at::Tensor> scratch_;
};

}  // namespace opmill::host
