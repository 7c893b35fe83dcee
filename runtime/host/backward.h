// An op's backward on real tensors. Its arguments are checked as the forward's are.
#pragma once

#include "complex_parts.h"
#include "runner.h"

namespace opmill::host {

// The tensors among the arguments of a private backward op. Its last says what is wanted.
struct BackwardArguments {
  BackwardArguments(const table::Op& op, Given all)
      : gradients(all.slice(0, count(op.results))),
        arguments(all.slice(count(op.results), count(op.arguments))),
        results(all.slice(count(op.results) + count(op.arguments), count(op.results))),
        statistics(all.slice(all.size() - 1 - op.statistics, op.statistics)) {}

  static int size(const table::Op& op) {
    return 2 * count(op.results) + count(op.arguments) + op.statistics + 1;
  }

  Given gradients, arguments, results, statistics;
};

class Backward final : public Runner {
 public:
  Backward(const Binding& binding, const Invocation& invocation, const BackwardArguments& given,
           uint64_t wanted)
      : Runner(binding, invocation), given_(given), wanted_(wanted) {}

  // A gradient, or an undefined tensor, for each differentiable argument.
  Tensors run() {
    run_program();
    Tensors gradients;
    for (uint64_t rest = op.differentiable; rest; rest &= rest - 1) {
      gradients.push_back(finished_gradient(lowest(rest)));
    }
    return gradients;
  }

  Axis selection(const char* name, int result) override {
    const at::Tensor* tensor = given_.gradients[result];
    tensor = tensor ? tensor : given_.results[result];
    return axis(name, tensor ? tensor->numel() : 0);
  }

  bool begin_backward() override {
    first_output_ = op.gradient(0);
    moves_bits_ = false;
    uint64_t reached = 0;
    for (int n = 0; n < count(op.results); ++n) {
      const uint64_t sources = item(path().sources, n);
      const char* name = item(op.results, n);
      enter(op.result(n), op.result(n), given_.results[n], "", name);
      if (sources) {
        views_[op.result_gradient(n)].layout = views_[op.result(n)].layout;
        enter(op.result_gradient(n), op.result(n), given_.gradients[n], "the gradient of ", name);
      }
      reached |= sources;
    }
    for (int n = 0; n < op.statistics && slots_[op.statistic(n)].declared; ++n) {
      enter(op.statistic(n), op.statistic(n), given_.statistics[n], "", "a saved statistic");
    }
    wanted_ &= reached;
    for (int n = 0; n < count(op.arguments); ++n) {
      if (!slots_[n].tensor) wanted_ &= ~bit(n);
      if (contains(wanted_, n)) require_gradient(n);
      // No kernel can read an `any` tensor that is not floating, and no wanted gradient does.
      if (contains(op.opaque, n) && !program::is_float(views_[n].dtype)) slots_[n].tensor = nullptr;
    }
    return wanted_ != 0;
  }

  void allocate_gradient(const Tensor& argument, Pattern pattern) override {
    const int n = number_of(argument), number = op.gradient(n);
    if (!contains(wanted_, n)) return;
    place(views_[number], pattern);
    const Layout& layout = views_[number].layout;
    Shape shape;
    // Where the kernels sum over parts of `...` themselves, it is contiguous.
    if (!shape_of(layout, layout.ones ? nullptr : &argument, shape) && !layout.ones) {
      shape_of(layout, incoming(layout.dims), shape);
    }
    // The gradient of a broadcast argument is written whole, and then summed.
    const bool fits = slots_[n].tensor->sizes() == sizes_of(shape);
    const c10::ScalarType dtype = to_torch(argument.dtype);
    own(number, allocate(shape, fits || !is_half(dtype) ? dtype : c10::kFloat));
  }

 private:
  // Takes a tensor that must be as the one numbered `declared` was declared.
  void enter(int number, int declared, const at::Tensor* tensor, const char* prefix,
             const char* name) {
    if (!tensor) return;
    const std::string label = std::string(prefix) + name;
    require_shape(*tensor, declared, label);
    set(number, tensor);
    const c10::ScalarType expected = declared_dtype(declared), found = tensor->scalar_type();
    const bool fits = found == expected || (is_float(found) && is_float(expected));
    if (!fits || is_other(views_[number].dtype)) {
      throw Refusal{label + " must be " + dtype_name(expected) + ", but is " + dtype_name(found)};
    }
  }

  void require_gradient(int n) const {
    const auto formula = std::find_if(path().gradients.begin(), path().gradients.end(),
                                      [&](const table::Gradient& g) { return g.argument == n; });
    if (formula == path().gradients.end()) {
      throw Refusal{"there is no gradient for " + name(n) +
                    "; give the op a `compute` or a `backward` formula"};
    }
    if (!program::is_float(views_[n].dtype)) {
      throw Refusal{name(n) + " is " + show(views_[n].dtype) + ", and has no gradient"};
    }
    for (int r = 0; r < count(op.results); ++r) {
      if (contains(formula->results, r) && !slots_[op.result(r)].tensor) {
        throw Refusal{"the gradient of " + name(n) + " needs " + item(op.results, r)};
      }
    }
  }

  // The gradient of the first result that has all of these dimensions.
  const Tensor* incoming(Dims dims) const {
    for (int r = 0; r < count(op.results); ++r) {
      const Layout& layout = views_[op.result(r)].layout;
      if (!(dims & ~(layout.dims & ~layout.ones))) return &views_[op.result_gradient(r)];
    }
    return nullptr;
  }

  at::Tensor finished_gradient(int n) {
    at::Tensor gradient = std::move(slots_[op.gradient(n)].owned);
    if (!gradient.defined()) return gradient;
    const at::Tensor& argument = *given_.arguments[n];
    if (gradient.sizes() == argument.sizes()) return gradient;
    const Layout& layout = views_[op.gradient(n)].layout;
    c10::DimVector aligned;
    for (int k = 0, place = 0; k < layout.count; ++k) {
      const Dims dim = bit(layout.order[k]);
      if (layout.joined & dim) continue;
      aligned.push_back(views_[n].layout.dims & dim ? argument.size(place++) : 1);
    }
    const at::Tensor summed = gradient.sum_to_size(aligned).reshape(argument.sizes());
    return summed.new_empty(summed.sizes(), argument.options()).copy_(summed);
  }

  const BackwardArguments& given_;
  uint64_t wanted_;
};

inline Tensors run_backward(const Binding& binding, Arguments all) {
  const table::Op& op = binding.op;
  const Unboxed arguments(binding, all.slice(count(op.results), count(op.arguments)));
  const auto run = [&](Given tensors, bool) {
    const BackwardArguments given(op, tensors);
    const Invocation invocation = {given.arguments, arguments.invocation.program};
    return reporting(
        op, [&] { return Backward(binding, invocation, given, all.back().toInt()).run(); });
  };
  c10::SmallVector<bool, 8> complex;
  for (uint64_t rest = op.differentiable; rest; rest &= rest - 1) {
    const at::Tensor* tensor = arguments.invocation.tensors[lowest(rest)];
    complex.push_back(tensor && tensor->is_complex() && contains(op.opaque, lowest(rest)));
  }
  const Pointers tensors = tensors_in(all);
  if (std::count(complex.begin(), complex.end(), true) == 0) return run(tensors, false);
  return by_parts(
      tensors, [](const at::Tensor& tensor) { return tensor.is_complex(); }, run,
      [&](int place) { return complex[place]; });
}

}  // namespace opmill::host
