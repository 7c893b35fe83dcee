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
  Arguments outs = {};
  bool in_place = false;
};

class Forward {
 public:
  Forward(const Binding& binding, Arguments arguments, const Wishes& wishes)
      : call_(binding, arguments), op_(binding.op), path_(*call_.path), wishes_(wishes) {}

  Tensors run() {
    call_.begin(path_.forward, true);
    require_separate_writes();
    for (size_t n = 0; n < wishes_.outs.size(); ++n) require_usable_out(n);
    const HandWritten by_hand = hand_written();
    const Tensors old = wishes_.statistics && op_.old_values ? old_values() : Tensors();
    Tensors results = by_hand               ? run_by_hand(by_hand)
                      : has_wide_elements() ? run_by_parts()
                                            : run_kernels();
    for (size_t n = 0; n < wishes_.outs.size(); ++n) {
      const at::Tensor& out = wishes_.outs[n].toTensor();
      if (!results[n].is_same(out)) {
        resize(out, results[n].sizes(), results[n].strides());
        out.copy_(results[n]);
      }
      results[n] = out;
    }
    while (wishes_.statistics && int(results.size()) < count(op_.results) + op_.statistics) {
      results.push_back(call_.allocate_flat(0, c10::kFloat));
    }
    results.append(old);
    return results;
  }

 private:
  Tensors old_values() const {
    Tensors copies;
    for (int n = 0; n < count(op_.arguments); ++n) {
      if (!contains(op_.old_values, n)) continue;
      const at::Tensor* tensor = call_.slots[n].tensor;
      copies.push_back(tensor ? tensor->clone(c10::MemoryFormat::Contiguous)
                              : call_.allocate_flat(0, c10::kFloat));
    }
    return copies;
  }

  static void resize(const at::Tensor& out, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
    if (at::native::resize_output(out, sizes)) out.as_strided_(sizes, strides);
  }

  static bool same_view(const at::Tensor& a, const at::Tensor& b) {
    return a.const_data_ptr() == b.const_data_ptr() && a.element_size() == b.element_size() &&
           a.sizes() == b.sizes() && a.strides() == b.strides();
  }

  c10::ScalarType result_dtype(int n) const {
    const table::Result& result = item(path_.results, n);
    const c10::ScalarType dtype = call_.dtype_of(result.type);
    return wishes_.widen && result.widens && is_half(dtype) ? c10::kFloat : dtype;
  }

  void require_separate_writes() const {
    for (int n = 0; path_.writes && n < count(op_.arguments); ++n) {
      const at::Tensor* written = call_.slots[n].tensor;
      if (!written || !contains(path_.writes, n)) continue;
      call_.require_writable(*written, call_.name(n));
      const Placed own = call_.slots[n].placed();
      Shape whole;
      call_.shapes.shape_of(own.pattern, nullptr, whole, &own.view);
      if (const c10::IntArrayRef sizes(whole.sizes, whole.rank); written->sizes() != sizes) {
        throw Refusal{c10::str(call_.name(n), " is written, so it cannot be broadcast from ",
                               written->sizes(), " to ", sizes)};
      }
      for (int other = 0; other < count(op_.arguments); ++other) {
        const at::Tensor* tensor = call_.slots[other].tensor;
        if (other != n && tensor && overlaps(memory_of(*written), memory_of(*tensor))) {
          throw Refusal{call_.name(n) + " is written, but shares memory with " + call_.name(other)};
        }
      }
    }
  }

  void require_usable_out(int n) {
    const at::Tensor& out = wishes_.outs[n].toTensor();
    const char* label = wishes_.in_place ? item(op_.arguments, 0).name : "out";
    call_.require_device(out, label);
    call_.require_writable(out, label);
    if (wishes_.in_place) call_.require_shape(out, item(path_.results, n).type, label);
    if (!c10::canCast(result_dtype(n), out.scalar_type())) {
      throw Refusal{"the result is " + dtype_name(result_dtype(n)) + ", which cannot be cast to " +
                    dtype_name(out.scalar_type()) + ", the dtype of " + label};
    }
    for (int other = 0; other < count(op_.arguments); ++other) {
      const at::Tensor* tensor = call_.slots[other].tensor;
      if (tensor && !same_view(out, *tensor) && overlaps(memory_of(out), memory_of(*tensor))) {
        throw Refusal{label + (" shares some of its memory with " + call_.name(other)) +
                      "; clone one of them first"};
      }
    }
    for (int other = 0; other < n; ++other) {
      if (overlaps(memory_of(out), memory_of(wishes_.outs[other].toTensor()))) {
        throw Refusal{"two of the out tensors share memory"};
      }
    }
  }

  // Whether the kernels can write result `n` straight into its out tensor.
  bool writes_directly(int n, const Shape& shape) {
    const at::Tensor& out = wishes_.outs[n].toTensor();
    const c10::IntArrayRef sizes(shape.sizes, shape.rank), strides(shape.strides, shape.rank);
    if (!path_.forward.overwrites_safely || out.scalar_type() != result_dtype(n)) return false;
    if (out.sizes() != sizes) {
      // Resizing could move, or grow into, the memory of an argument.
      for (int other = 0; other < count(op_.arguments); ++other) {
        const at::Tensor* tensor = call_.slots[other].tensor;
        if (tensor && tensor->is_alias_of(out)) return false;
      }
      resize(out, sizes, strides);
      return true;
    }
    int64_t own[kMaxRank], theirs[kMaxRank];
    call_.shapes.strides_of({view_of(out), item(path_.results, n).type.pattern, false}, own);
    for (int other = 0; other < count(op_.arguments); ++other) {
      const Slot& slot = call_.slots[other];
      if (!slot.tensor || !same_view(out, *slot.tensor)) continue;
      call_.shapes.strides_of(slot.placed(), theirs);
      if (!std::equal(own, own + call_.shapes.rank(), theirs)) return false;
    }
    return true;
  }

  HandWritten hand_written() const {
    const Binding& binding = call_.binding;
    const bool emulated = emulating.load(std::memory_order_relaxed) && op_.has_formula;
    const HandWritten own = call_.device.is_cuda() ? binding.cuda_by_hand
                            : emulated             ? nullptr
                                                   : binding.cpu_by_hand;
    if (own || op_.has_formula) return own;
    throw Refusal{
        c10::str("there is no formula, and no hand-written kernel for ", call_.device.type())};
  }

  Tensors run_by_hand(HandWritten kernel) {
    const c10::OptionalDeviceGuard guard(call_.device);
    Tensors results = kernel(call_.arguments);
    for (int n = 0; n < count(op_.results); ++n) {
      const table::Type& type = item(path_.results, n).type;
      const std::string label = std::string("the hand-written kernel's ") + item(op_.results, n);
      if (!results[n].defined()) throw Refusal{label + " is undefined"};
      call_.require_shape(results[n], type, label);
      if (results[n].scalar_type() != call_.dtype_of(type)) {
        throw Refusal{label + " must be " + dtype_name(call_.dtype_of(type)) + ", but is " +
                      dtype_name(results[n].scalar_type())};
      }
      // Compiled code relies on the declared strides, and autograd on fresh memory.
      Shape shape;
      call_.shape_of(type, shape);
      bool fits = results[n].scalar_type() == result_dtype(n);
      for (int dim = 0; dim < shape.rank; ++dim) {
        fits &= shape.sizes[dim] < 2 || shape.strides[dim] == results[n].stride(dim);
      }
      for (const Slot& slot : call_.slots)
        fits &= !slot.tensor || !slot.tensor->is_alias_of(results[n]);
      if (!fits) results[n] = call_.allocate(shape, result_dtype(n)).copy_(results[n]);
      call_.slots[op_.result(n)].own(results[n]);
    }
    return results;
  }

  bool has_wide_elements() const {
    for (int n = 0; call_.wide && n < count(op_.arguments); ++n) {
      if (call_.slots[n].tensor && call_.slots[n].tensor->element_size() > 8) return true;
    }
    return false;
  }

  Tensors run_by_parts() {
    if (path_.writes) throw Refusal{"an op that writes cannot take complex128 tensors"};
    auto run = [&](Arguments arguments, bool imaginary) {
      Forward part(call_.binding, arguments, {wishes_.statistics, wishes_.widen});
      part.call_.imaginary = imaginary;
      Tensors made = part.run();
      // The whole call has copied the old values already.
      if (wishes_.statistics) made.resize(count(op_.results) + op_.statistics);
      return made;
    };
    return by_parts(
        call_.arguments, [](int, const at::Tensor& tensor) { return tensor.element_size() > 8; },
        run,
        [&](int n) { return n < count(op_.results) && result_dtype(n) == c10::kComplexDouble; });
  }

  Tensors run_kernels() {
    const int results = count(op_.results);
    for (int n = 0; n < results; ++n) {
      const table::Type& type = item(path_.results, n).type;
      Slot& slot = call_.declare(op_.result(n), type);
      if (call_.selected_axis(type) != kNone) {
        slot.own(call_.allocate_flat(0, result_dtype(n)));
        continue;
      }
      Shape shape;
      call_.shape_of(type, shape);
      const bool direct = !wishes_.outs.empty() && writes_directly(n, shape);
      slot.own(direct ? wishes_.outs[n].toTensor() : call_.allocate(shape, result_dtype(n)));
    }
    const int statistics = wishes_.statistics ? count(path_.statistics) : 0;
    for (int n = 0; n < statistics; ++n) {
      const table::Type& type = item(path_.statistics, n);
      call_.declare(op_.statistic(n), type).own(call_.allocate(type, call_.dtype_of(type)));
    }
    Runner(call_, path_.forward, op_.result(0), path_.writes).run();
    Tensors made;
    for (int n = 0; n < results + statistics; ++n)
      made.push_back(std::move(call_.slots[op_.result(n)].owned));
    return made;
  }

  Call call_;
  const table::Op& op_;
  const table::Path& path_;
  const Wishes wishes_;
};

inline Tensors run_forward(const Binding& binding, Arguments arguments, const Wishes& wishes) {
  return reporting(binding.op, [&] { return Forward(binding, arguments, wishes).run(); });
}

}  // namespace opmill::host
