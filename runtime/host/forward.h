// An op's forward on real tensors: plain, with statistics, into `out`, and in place.
#pragma once

#include <ATen/native/Resize.h>

#include "complex_parts.h"
#include "runner.h"

namespace opmill::host {

struct Wishes {
  // Whether the statistics and the old values follow the results.
  bool statistics = false;
  bool widen = false;
  // Tensors to put the results in.
  Given outs = {};
  bool in_place = false;
};

class Forward final : public Runner {
 public:
  Forward(const Binding& binding, const Invocation& invocation, const Wishes& wishes,
          Company company = {})
      : Runner(binding, invocation, company), wishes_(wishes) {}

  Tensors run() {
    run_program();
    Tensors results;
    for (int n = 0; n < count(op.results); ++n) {
      at::Tensor& result = results.emplace_back(std::move(slots_[op.result(n)].owned));
      if (wishes_.outs.empty() || result.is_same(*wishes_.outs[n])) continue;
      resize(*wishes_.outs[n], result.sizes(), result.strides());
      result = wishes_.outs[n]->copy_(result);
    }
    for (int n = 0; wishes_.statistics && n < op.statistics; ++n) {
      at::Tensor& statistic = slots_[op.statistic(n)].owned;
      results.push_back(statistic.defined() ? std::move(statistic) : allocate_flat(0, c10::kFloat));
    }
    results.append(old_values_);
    return results;
  }

  Axis selection(const char* name, int) override {
    const Axis made = axis(name, 0);
    selections_ |= made.dims;
    return made;
  }

  bool begin_forward() override {
    first_output_ = op.result(0);
    writes_ = path().writes;
    require_separate_writes();
    if (company_.rehearses && !(op.can_fault && writes_ && runs_on_cpu())) return false;
    for (size_t n = 0; n < wishes_.outs.size(); ++n) require_usable_out(n);
    for (uint64_t rest = wishes_.statistics ? op.old_values : 0; rest; rest &= rest - 1) {
      const at::Tensor* tensor = slots_[lowest(rest)].tensor;
      old_values_.push_back(tensor ? tensor->clone(c10::MemoryFormat::Contiguous)
                                   : allocate_flat(0, c10::kFloat));
    }
    if (run_by_hand() || run_by_parts()) return false;
    for (int n = 0; n < count(op.results); ++n) {
      Shape shape;
      declared_shape(op.result(n), shape);
      const bool direct = !wishes_.outs.empty() && !is_selection(n) && writes_directly(n, shape);
      own(op.result(n), direct ? *wishes_.outs[n] : allocate(shape, result_dtype(n)));
    }
    for (int n = 0; wishes_.statistics && n < op.statistics; ++n) {
      if (slots_[op.statistic(n)].declared) allocate_declared(op.statistic(n));
    }
    return true;
  }

 private:
  static void resize(const at::Tensor& out, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
    if (at::native::resize_output(out, sizes)) out.as_strided_(sizes, strides);
  }

  static bool same_view(const at::Tensor& a, const at::Tensor& b) {
    return a.const_data_ptr() == b.const_data_ptr() && a.element_size() == b.element_size() &&
           a.sizes() == b.sizes() && a.strides() == b.strides();
  }

  bool is_selection(int n) const { return views_[op.result(n)].layout.dims & selections_; }

  c10::ScalarType result_dtype(int n) const {
    const c10::ScalarType dtype = declared_dtype(op.result(n));
    return wishes_.widen && contains(path().widened, n) && is_half(dtype) ? c10::kFloat : dtype;
  }

  static void require_writable(const at::Tensor& tensor, const std::string& label) {
    if (overlaps_itself(memory_of(tensor))) {
      throw Refusal{label + " is written, but some of its elements share memory; clone it first"};
    }
    if (tensor.is_inference() && !c10::InferenceMode::is_enabled()) {
      throw Refusal{label +
                    " is an inference tensor, and cannot be written outside inference mode"};
    }
  }

  void require_separate_writes() const {
    for (uint64_t rest = writes_; rest; rest &= rest - 1) {
      const int n = lowest(rest);
      const at::Tensor* written = slots_[n].tensor;
      if (!written) continue;
      require_writable(*written, name(n));
      for (int other = 0; !company_.lists && other < count(op.arguments); ++other) {
        const at::Tensor* tensor = slots_[other].tensor;
        if (other != n && tensor && overlaps(memory_of(*written), memory_of(*tensor))) {
          throw Refusal{name(n) + " is written, but shares memory with " + name(other)};
        }
      }
    }
  }

  void require_usable_out(int n) {
    const char* label = wishes_.in_place ? item(op.arguments, 0) : "out";
    require_device(wishes_.outs[n], label);
    const at::Tensor& out = *wishes_.outs[n];
    require_writable(out, label);
    if (wishes_.in_place) require_shape(out, op.result(n), label);
    if (!c10::canCast(result_dtype(n), out.scalar_type())) {
      throw Refusal{"the result is " + dtype_name(result_dtype(n)) + ", which cannot be cast to " +
                    dtype_name(out.scalar_type()) + ", the dtype of " + label};
    }
    for (int other = 0; other < count(op.arguments); ++other) {
      const at::Tensor* tensor = slots_[other].tensor;
      if (tensor && !same_view(out, *tensor) && overlaps(memory_of(out), memory_of(*tensor))) {
        throw Refusal{label + (" shares some of its memory with " + name(other)) +
                      "; clone one of them first"};
      }
    }
    for (int other = 0; other < n; ++other) {
      if (overlaps(memory_of(out), memory_of(*wishes_.outs[other]))) {
        throw Refusal{"two of the out tensors share memory"};
      }
    }
  }

  // Whether the kernels can write result `n` straight into its out tensor.
  bool writes_directly(int n, const Shape& shape) {
    const at::Tensor& out = *wishes_.outs[n];
    if (!path().overwrites_safely || out.scalar_type() != result_dtype(n)) return false;
    if (out.sizes() != sizes_of(shape)) {
      // Resizing could move, or grow into, the memory of an argument.
      for (const at::Tensor* tensor : invocation_.tensors) {
        if (tensor && tensor->is_alias_of(out)) return false;
      }
      resize(out, sizes_of(shape), strides_in(shape));
      return true;
    }
    Tensor view = views_[op.result(n)];
    describe(view, out);
    for (int other = 0; other < count(op.arguments); ++other) {
      const at::Tensor* tensor = slots_[other].tensor;
      if (tensor && same_view(out, *tensor) && !same_strides(view, views_[other])) return false;
    }
    return true;
  }

  bool run_by_hand() {
    if (!invocation_.by_hand) return false;
    const bool emulates = device_.is_cpu() && emulating;
    const c10::OptionalDeviceGuard guard(device_);
    std::optional<Tensors> results = invocation_.by_hand(emulates ? kEmulator : device_.type());
    // The emulator runs the formula's CUDA rather than a CPU kernel.
    if (emulates && !results && op.hand_written_only) results = invocation_.by_hand(c10::kCPU);
    if (!results && op.hand_written_only) {
      throw Refusal{"there is no formula, and no hand-written kernel for " +
                    c10::DeviceTypeName(device_.type(), true)};
    }
    for (int n = 0; results && n < count(op.results); ++n) accept(n, (*results)[n]);
    return results.has_value();
  }

  void accept(int n, const at::Tensor& result) {
    const int number = op.result(n);
    const std::string label = std::string("the hand-written kernel's ") + item(op.results, n);
    if (!result.defined()) throw Refusal{label + " is undefined"};
    if (is_selection(n)) set_size(views_[number].layout.dims, result.numel());
    require_shape(result, number, label);
    if (result.scalar_type() != declared_dtype(number)) {
      throw Refusal{label + " must be " + dtype_name(declared_dtype(number)) + ", but is " +
                    dtype_name(result.scalar_type())};
    }
    // Compiled code relies on the declared strides, and autograd on fresh memory.
    Shape shape;
    declared_shape(number, shape);
    bool fits = result.scalar_type() == result_dtype(n);
    for (int dim = 0; dim < shape.rank; ++dim) {
      fits &= shape.sizes[dim] < 2 || shape.strides[dim] == result.stride(dim);
    }
    for (const Slot& slot : slots_) fits &= !slot.tensor || !slot.tensor->is_alias_of(result);
    own(number, fits ? result : allocate(shape, result_dtype(n)).copy_(result));
  }

  bool run_by_parts() {
    const auto splits = [](const at::Tensor& tensor) { return tensor.element_size() > 8; };
    const Given tensors = invocation_.tensors;
    if (!op.opaque || std::none_of(tensors.begin(), tensors.end(),
                                   [&](const at::Tensor* t) { return t && splits(*t); })) {
      return false;
    }
    if (writes_) throw Refusal{"an op that writes cannot take complex128 tensors"};
    const auto run = [&](Given parts, bool imaginary) {
      const Invocation invocation = {parts, invocation_.program};
      Forward part(binding_, invocation, {wishes_.statistics, wishes_.widen});
      part.imaginary_ = imaginary;
      return part.run();
    };
    const Tensors made = by_parts(tensors, splits, run, [&](int n) {
      return n < count(op.results) && result_dtype(n) == c10::kComplexDouble;
    });
    // The whole call has copied the old values already.
    const int kept = count(op.results) + (wishes_.statistics ? op.statistics : 0);
    for (int n = 0; n < kept; ++n) own(op.result(n), made[n]);
    return true;
  }

  const Wishes wishes_;
  Dims selections_ = 0;
  Tensors old_values_;
};

inline Tensors run_forward(const Binding& binding, const Invocation& invocation,
                           const Wishes& wishes) {
  return reporting(binding.op, [&] { return Forward(binding, invocation, wishes).run(); });
}

}  // namespace opmill::host
