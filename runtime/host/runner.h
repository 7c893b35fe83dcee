// Launches a program's stages on the CPU, on a GPU or under the emulator.
#pragma once

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/DeviceGuard.h>

#include <forward_list>

#include "call.h"
#include "crew.h"
#include "queue.h"

namespace opmill::host {

// How a call goes along with those for the other positions of an op's lists.
struct Company {
  // Whether it only looks for mistakes, and writes no argument.
  bool rehearses = false;
  Crew* crew = nullptr;
  Queue* queue = nullptr;
  // For each argument its list, if it is one. The caller has checked these for shared memory.
  const Arguments* lists = nullptr;
  // The position, and how many after it differ only in their addresses.
  int64_t place = 0, likes = 0;
};

// Runs `work`, which may begin a call in `emulator`.
template <class Work>
void ending_emulation(const Binding& binding, const emulator::Api* const& emulator, Work work) {
  try {
    work();
  } catch (...) {
    // A call that raised has left its outputs unwritten, which is no fault of its own.
    const bool faulted = emulator && emulator->failed();
    if (emulator) emulator->end();
    if (faulted) ask_python(binding, "fault");
    throw;
  }
  if (!emulator) return;
  emulator->end();
  if (emulator->failed()) ask_python(binding, "fault");
}

class Runner : public Call {
 public:
  Runner(const Binding& binding, const Invocation& invocation, Company company = {})
      : Call(binding, invocation), company_(company) {}

  void run_program() {
    Queue* const queue = company_.queue;
    if (!queue) return ending_emulation(binding_, emulator_, [&] { Call::run_program(); });
    Call::run_program();
    for (at::Tensor& block : scratch_) queue->keep(std::move(block));
    for (size_t n = op.temporary(0); n < slots_.size(); ++n) {
      if (slots_[n].owned.defined()) queue->keep(slots_[n].owned);
    }
    queue->next_position();
  }

  // How many of the like positions this call has done the work of.
  int64_t likes_served() const {
    const bool serves = company_.rehearses ? !op.can_fault : path().repeats;
    return serves ? company_.likes : 0;
  }

  void start(Tensor& temporary, program::Start start, const Tensor* result) final {
    Slot& slot = slots_[number_of(temporary)];
    slot.start = start;
    if (!result || !result->present || result->dtype != slot.type.dtype) return;
    // A scatter adds straight into such an output, and need not reach every element.
    Slot& output = slots_[number_of(*result)];
    temporary = *result;
    slot.tensor = output.tensor;
    slot.aliased = true, output.start = start;
    fill(*slot.tensor, start);
  }

  bool is_separate(const Tensor& temporary) const final {
    return !slots_[number_of(temporary)].aliased;
  }

  bool runs_on_cpu() const final {
    return kernels_ ? kernels_ == &binding_.registration->cpu : device_.is_cpu() && !emulating;
  }

  // A stage with those sums rounds a row in its own way, and runs only on enough rows.
  bool may_spread() const final { return !at::globalContext().deterministicAlgorithms(); }

  void launch(const Stage& stage) final {
    if (company_.rehearses && (has_stopped_ |= writes_argument(stage))) return;
    if (!kernels_) choose_back_end();
    if (company_.queue && !stage.defers) company_.queue->flush();
    const int total = count(stage.operands);
    c10::SmallVector<Operand, 12> operands;
    c10::SmallVector<const Tensor*, 12> tensors(total);
    operands.resize_for_overwrite(total);
    std::forward_list<PartOfTensor> parts;
    for (int n = 0; n < total; ++n) {
      const Use& use = item(stage.operands, n);
      tensors[n] = enter(use, operands[n]);
      for (const program::Cut& cut : use.cuts) {
        if (tensors[n])
          tensors[n] = take_part(*tensors[n], cut, parts.emplace_front(), operands[n]);
      }
    }
    Launch launch;
    Services services(*this, stage, launch);
    launch.operand_count = total;
    launch.operands = operands.data();
    launch.rows = size_of(union_of(stage.kept));
    launch.length = size_of(union_of(stage.looped));
    if (launch.length == 0) services.selected(0);
    const bool loops = count(stage.loops) > 0;
    if (!loops && (launch.rows == 0 || (launch.length == 0 && !stage.reduces))) return;
    StrideTable table(total);
    tabulate(stage, tensors.data(), launch, table);
    launch.uniforms = stage.uniforms.begin();
    launch.wide = compute_dtype == Dtype::Float64;
    launch.deterministic = at::globalContext().deterministicAlgorithms();
    launch.independent_rows = launch.deterministic && count(stage.kept) > 0;
    launch.small_integers = true;
    for (const double magnitude : stage.magnitudes)
      launch.small_integers &= magnitude < INT32_MAX || !runs_on_cpu();
    launch.stream = stream_;
    launch.host = &services;
    const auto innermost = [&](Innermost& found) {
      if (!stage.reads_strides) return find_innermost(stage, tensors.data(), found);
      found = {};
    };
    const auto ask = [&](const std::string& what) {
      const auto errand = [&] { ask_python(binding_, back_end_ + what); };
      company_.crew ? company_.crew->on_caller(errand) : errand();
    };
    if (count(stage.blockings) && runs_on_cpu() && instance_settings.enabled) {
      Innermost lanes;
      if (lay_out_blocked(stage, tensors.data(), table, launch, lanes)) {
        StageFunction blocked = kernels_->specialised(stage.number, launch, lanes, ask);
        // A wheel lacks most sizes, and has an instance that reads them.
        lanes.loops = {};
        if (!blocked) blocked = kernels_->specialised(stage.number, launch, lanes, ask);
        if (blocked) {
          blocked(launch);
          if (!services.declined) return repeat(blocked, stage, launch);
        }
      }
    }
    if (!loops) lay_out(stage, table, launch);
    if (stage.is_routine) {
      if (!lay_out_routine(stage, table, launch)) return;
    } else if (loops && !lay_out_loop(stage, table, launch)) {
      return;
    }
    const StageFunction kernel = kernels_->choose(stage.number, launch, innermost, ask);
    kernel(launch);
    repeat(kernel, stage, launch);
    // The caching allocator hands freed GPU memory only to later work on the same stream.
    if (!emulator_ && !company_.queue) scratch_.clear();
  }

 protected:
  // The tensors from this one on are written, as are the arguments in `writes_`.
  int first_output_ = 0;
  uint64_t writes_ = 0;
  // False in a backward, which computes on the elements of `any` tensors.
  bool moves_bits_ = true;
  const Company company_;

 private:
  // What the kernels of one launch may ask for.
  class Services final : public Host {
   public:
    Services(Runner& call, const Stage& stage, Launch& launch)
        : call_(call), stage_(stage), launch_(launch) {}

    void* scratch(size_t bytes) override {
      const at::Tensor& block = call_.scratch_.emplace_back(call_.allocate_flat(bytes, c10::kByte));
      if (call_.emulator_) call_.announce("scratch", block, emulator::Access::Scratch);
      return block.mutable_data_ptr();
    }

    int64_t read(const int64_t* address) override {
      if (call_.emulator_) {
        call_.emulator_->synchronize();
        if (call_.emulator_->failed()) throw Refusal{"a kernel has failed"};
      }
      if (call_.device_.is_cpu()) return *address;
      for (const at::Tensor& block : call_.scratch_) {
        const int64_t at =
            reinterpret_cast<const uint8_t*>(address) - block.const_data_ptr<uint8_t>();
        if (at >= 0 && at < block.numel())
          return block.narrow(0, at, 8).view(c10::kLong).item<int64_t>();
      }
      TORCH_INTERNAL_ASSERT(false, "a kernel may only read back its scratch memory");
    }

    void selected(int64_t total) override {
      for (int n = 0; n < launch_.operand_count; ++n) {
        const Use& use = item(stage_.operands, n);
        if (use.access != Access::Take && use.access != Access::Append) continue;
        const int number = call_.number_of(*use.tensor);
        const Slot& slot = call_.slots_[number];
        if (use.access == Access::Append) {
          call_.own(number, call_.allocate_flat(total, slot.tensor->scalar_type()));
          launch_.operands[n].data = static_cast<char*>(slot.owned.mutable_data_ptr());
          call_.announce(number);
        } else if (slot.tensor && slot.tensor->numel() != total) {
          throw Refusal{call_.label(number) + filled(" has {} elements, but the mask selects {}",
                                                     {slot.tensor->numel(), total})};
        }
      }
    }

    void spread(int64_t parts) override {
      call_.has_spread = true;
      call_.set_size(call_.parts().dims, parts);
      for (int n = 0; n < launch_.operand_count; ++n) {
        const Use& use = item(stage_.operands, n);
        if (use.access != Access::Spread) continue;
        const int number = call_.number_of(*use.tensor);
        call_.allocate_declared(number);
        launch_.operands[n].data =
            static_cast<char*>(call_.slots_[number].owned.mutable_data_ptr());
        call_.announce(number);
      }
    }

    void decline() override { declined = true; }

    [[noreturn]] void fail(int site, int64_t value) override {
      call_.fail_at(item(stage_.sites, site), value);
    }

    void parallel(int64_t parts, void (*work)(void*, int64_t), void* context) override {
      at::parallel_for(0, parts, 1, [&](int64_t begin, int64_t end) {
        for (int64_t part = begin; part < end; ++part) work(context, part);
      });
    }

    int threads() override { return at::in_parallel_region() ? 1 : at::get_num_threads(); }

    void defer(const Deferred& own) override {
      call_.company_.queue ? call_.company_.queue->add(own) : Host::defer(own);
    }

    bool declined = false;

   private:
    Runner& call_;
    const Stage& stage_;
    Launch& launch_;
  };

  static constexpr int64_t kClearedPerThread = 256 << 10;

  static void fill(const at::Tensor& tensor, program::Start start) {
    const bool lowest = start == program::Start::Lowest;
    if (start == program::Start::Zero && tensor.is_cpu() && tensor.is_non_overlapping_and_dense()) {
      // It need not read the memory first, as torch's loop does.
      char* const data = static_cast<char*>(tensor.mutable_data_ptr());
      at::parallel_for(0, tensor.nbytes(), kClearedPerThread, [&](int64_t first, int64_t last) {
        std::memset(data + first, 0, last - first);
      });
    } else if (start == program::Start::Zero) {
      tensor.zero_();
    } else if (tensor.is_floating_point()) {
      tensor.fill_(lowest ? -kInfinity : kInfinity);
    } else {
      tensor.fill_(lowest ? INT64_MIN : INT64_MAX);
    }
  }

  // The same launch for each like position, which spares them the program.
  void repeat(StageFunction kernel, const Stage& stage, Launch& launch) {
    for (int64_t like = 0; like < likes_served(); ++like) {
      for (int n = 0; n < launch.operand_count; ++n) {
        const Use& use = item(stage.operands, n);
        if (!use.tensor || !contains(op.front.lists, number_of(*use.tensor))) continue;
        const c10::IValue* before = &company_.lists[number_of(*use.tensor)][company_.place + like];
        const auto data = [&](const c10::IValue& value) {
          const at::Tensor& tensor = value.toTensor();
          return static_cast<const char*>(use.access == Access::Read ? tensor.const_data_ptr()
                                                                     : tensor.mutable_data_ptr());
        };
        launch.operands[n].data += data(before[1]) - data(before[0]);
      }
      kernel(launch);
      scratch_.clear();
    }
  }

  bool writes_argument(const Stage& stage) const {
    return std::any_of(stage.operands.begin(), stage.operands.end(), [&](const Use& use) {
      const bool writes = use.access == Access::Write || use.access == Access::Scatter;
      return writes && number_of(*use.tensor) < count(op.arguments);
    });
  }

  void choose_back_end() {
    Registration& own = *binding_.registration;
    if (device_.is_cuda()) {
      if (!own.cuda.general) ask_python(binding_, "cuda");
      guard_.reset_device(device_);
      stream_ = own.cuda_stream(device_.index());
      kernels_ = &own.cuda, back_end_ = "cuda";
    } else if (!emulating.load(std::memory_order_relaxed)) {
      kernels_ = &own.cpu, back_end_ = "cpu";
    } else {
      if (!own.emulated.general) ask_python(binding_, "emulator");
      kernels_ = &own.emulated, back_end_ = "emulator";
      if (!company_.queue || !std::exchange(company_.queue->emulator, own.emulator))
        own.emulator->begin(op.label);
      emulator_ = own.emulator;
      for (int n = 0; n < op.temporary(0); ++n) announce(n);
    }
  }

  // Returns the tensor whose strides the operand follows, if there is one.
  const Tensor* enter(const Use& use, Operand& operand) {
    operand.kind = use.kind;
    operand.access = use.access;
    operand.data = nullptr;
    operand.present = use.access == Access::Position;
    operand.dtype = use.kind == Kind::Bool  ? Dtype::Bool
                    : use.kind == Kind::Int ? Dtype::Int64
                                            : compute_dtype;
    if (!use.tensor || (use.access == Access::Spread && !runs_on_cpu())) return nullptr;
    has_spread |= use.access == Access::Spread;
    const int number = number_of(*use.tensor);
    const Slot& slot = slots_[number];
    if (!slot.tensor && number >= op.temporary(0)) {
      allocate_declared(number);
      if (slot.start) fill(slot.owned, *slot.start);
      announce(number);
    }
    if (!slot.tensor) return nullptr;
    if (use.access == Access::Take && !slot.tensor->is_contiguous()) {
      own(number, slot.tensor->contiguous());
      announce(number);
    }
    const bool reads = use.access == Access::Read || use.access == Access::Take;
    const bool as_bits = slot.type.opaque && moves_bits_;
    operand.present = true;
    operand.dtype = as_bits                       ? bits_dtype(slot.tensor->scalar_type())
                    : is_other(use.tensor->dtype) ? Dtype::Bits8
                                                  : use.tensor->dtype;
    operand.data = static_cast<char*>(reads ? const_cast<void*>(slot.tensor->const_data_ptr())
                                            : slot.tensor->mutable_data_ptr());
    return use.access == Access::Append || use.access == Access::Take ? nullptr : use.tensor;
  }

  // Tells the emulator what kernels may do with a tensor's memory.
  void announce(int number) {
    const Slot& slot = slots_[number];
    if (!emulator_ || !slot.tensor) return;
    const bool updated = slot.start || (number < count(op.arguments) && contains(writes_, number));
    announce(label(number), *slot.tensor,
             updated                     ? emulator::Access::InOut
             : number >= op.temporary(0) ? emulator::Access::Scratch
             : number >= first_output_   ? emulator::Access::Output
                                         : emulator::Access::Input);
  }

  void announce(const std::string& name, const at::Tensor& tensor, emulator::Access access) {
    const View view = memory_of(tensor).view;
    emulator_->declare({name.c_str(), tensor.const_data_ptr(), tensor.element_size(), view.rank,
                        view.sizes, view.strides, access});
  }

  std::string label(int n) const {
    if (n < op.result(0)) return name(n);
    if (n < op.statistic(0)) return item(op.results, n - op.result(0));
    if (n < op.result_gradient(0)) return "saved_" + std::to_string(n - op.statistic(0));
    if (n < op.gradient(0)) return "grad_" + label(op.result(n - op.result_gradient(0)));
    if (n < op.temporary(0)) return "grad_" + label(n - op.gradient(0));
    return "temporary_" + std::to_string(n - op.temporary(0));
  }

  Kernels* kernels_ = nullptr;
  const char* back_end_ = nullptr;
  c10::OptionalDeviceGuard guard_;
  void* stream_ = nullptr;
  const emulator::Api* emulator_ = nullptr;
  std::vector<at::Tensor> scratch_;
  bool has_stopped_ = false;
};

}  // namespace opmill::host
