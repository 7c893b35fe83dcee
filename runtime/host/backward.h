// An op's backward on real tensors. Its arguments are checked as the forward's are.
#pragma once

#include "complex_parts.h"
#include "runner.h"

namespace opmill::host {

// The arguments of a private backward op.
struct BackwardArguments {
  BackwardArguments(const table::Op& op, Arguments all)
      : gradients(all.slice(0, count(op.results))),
        arguments(all.slice(count(op.results), count(op.arguments))),
        results(all.slice(count(op.results) + count(op.arguments), count(op.results))),
        statistics(all.slice(all.size() - 1 - op.statistics, op.statistics)),
        wanted(all.back().toInt()) {}

  static int size(const table::Op& op) {
    return 2 * count(op.results) + count(op.arguments) + op.statistics + 1;
  }

  Arguments gradients, arguments, results, statistics;
  uint64_t wanted;
};

class Backward {
 public:
  Backward(const Binding& binding, Arguments all)
      : op_(binding.op), given_(op_, all), call_(binding, given_.arguments), path_(*call_.path) {}

  // A gradient, or an undefined tensor, for each differentiable argument.
  Tensors run() {
    call_.begin(path_.backward, false);
    uint64_t reached = 0;
    for (int n = 0; n < count(op_.results); ++n) {
      const table::Result& result = item(path_.results, n);
      const std::string name = item(op_.results, n);
      enter(op_.result(n), given_.results[n], result.type, name);
      if (result.sources)
        enter(op_.result_gradient(n), given_.gradients[n], result.type, "the gradient of " + name);
      reached |= result.sources;
    }
    for (int n = 0; n < count(path_.statistics); ++n) {
      enter(op_.statistic(n), given_.statistics[n], item(path_.statistics, n), "a saved statistic");
    }
    for (int n = 0; n < count(op_.arguments); ++n) {
      const at::Tensor* argument = call_.slots[n].tensor;
      const bool wanted = argument && contains(given_.wanted & reached, n);
      if (wanted) allocate_gradient(n);
      // No kernel can read an `any` tensor that is not floating, and no wanted gradient does.
      if (argument && item(op_.arguments, n).type.dtype_class == table::Class::Any &&
          !is_float(argument->scalar_type())) {
        call_.slots[n].tensor = nullptr;
      }
    }
    Runner(call_, path_.backward, op_.gradient(0), 0).run();
    Tensors gradients;
    for (int n = 0; n < count(op_.arguments); ++n) {
      if (contains(op_.differentiable, n)) gradients.push_back(finished_gradient(n));
    }
    return gradients;
  }

 private:
  void enter(int number, const c10::IValue& value, const table::Type& type,
             const std::string& label) {
    const at::Tensor* tensor = call_.declare(number, type).tensor = tensor_in(value);
    if (!tensor) return;
    call_.require_shape(*tensor, type, label);
    const c10::ScalarType expected = call_.dtype_of(type), found = tensor->scalar_type();
    if (!own_dtype(found) || (found != expected && !(is_float(found) && is_float(expected)))) {
      throw Refusal{label + " must be " + dtype_name(expected) + ", but is " + dtype_name(found)};
    }
  }

  void allocate_gradient(int n) {
    const auto formula = std::find_if(path_.gradients.begin(), path_.gradients.end(),
                                      [&](const table::Gradient& g) { return g.argument == n; });
    const Slot& argument = call_.slots[n];
    if (formula == path_.gradients.end()) {
      throw Refusal{"there is no gradient for " + call_.name(n) +
                    ": give the op a `compute` formula, or one under `backward`"};
    }
    if (!is_float(argument.tensor->scalar_type())) {
      throw Refusal{call_.name(n) + " is " + dtype_name(argument.tensor->scalar_type()) +
                    ", and has no gradient"};
    }
    for (int r = 0; r < count(op_.results); ++r) {
      if (contains(formula->results, r) && !call_.slots[op_.result(r)].tensor) {
        throw Refusal{"the gradient of " + call_.name(n) + " needs " + item(op_.results, r)};
      }
    }
    const Placed own = argument.placed();
    Shape shape;
    if (!call_.shapes.shape_of(own.pattern, &own, shape, &own.view)) {
      const Placed source = incoming_layout(n);
      call_.shapes.shape_of(own.pattern, &source, shape, &own.view);
    }
    // The gradient of a broadcast argument is written whole, and then summed.
    auto fits = [&] {
      return argument.tensor->sizes() == c10::IntArrayRef(shape.sizes, shape.rank);
    };
    if (!fits() && count(formula->narrowed)) {
      call_.shapes.shape_of(formula->narrowed, nullptr, shape, &own.view);
    }
    Slot& slot = call_.slots[op_.gradient(n)];
    slot.pattern = own.pattern;
    slot.like_argument = true;
    const c10::ScalarType dtype = argument.tensor->scalar_type();
    slot.own(call_.allocate(shape, fits() || !is_half(dtype) ? dtype : c10::kFloat));
  }

  // The gradient of the first result that has all the axes of argument `n`.
  Placed incoming_layout(int n) const {
    auto axes = [](List<table::Item> pattern) {
      uint64_t set = 0;
      for (const table::Item& part : pattern) {
        for (const int axis : part.axes) set |= uint64_t(1) << axis;
      }
      return set;
    };
    for (int r = 0; r < count(op_.results); ++r) {
      if (axes(call_.slots[n].pattern) & ~axes(item(path_.results, r).type.pattern)) continue;
      return call_.slots[op_.result_gradient(r)].placed();
    }
    return {};
  }

  at::Tensor finished_gradient(int n) {
    at::Tensor gradient = std::move(call_.slots[op_.gradient(n)].owned);
    if (!gradient.defined()) return gradient;
    const at::Tensor& argument = given_.arguments[n].toTensor();
    if (gradient.sizes() == argument.sizes()) return gradient;
    // The dimensions that the argument lacks are the first of `...`, wherever that stands.
    const List<table::Item> pattern = call_.slots[n].pattern;
    const auto dots = std::find_if(pattern.begin(), pattern.end(), [](const table::Item& part) {
      return part.form == table::Form::Dots;
    });
    c10::DimVector aligned(argument.sizes());
    aligned.insert(aligned.begin() + (dots - pattern.begin()), gradient.dim() - argument.dim(), 1);
    const at::Tensor summed = gradient.sum_to_size(aligned).reshape(argument.sizes());
    return summed.new_empty(summed.sizes(), argument.options()).copy_(summed);
  }

  const table::Op& op_;
  const BackwardArguments given_;
  Call call_;
  const table::Path& path_;
};

inline Tensors run_backward(const Binding& binding, Arguments all) {
  const table::Op& op = binding.op;
  auto run = [&](Arguments own, bool) {
    return reporting(op, [&] { return Backward(binding, own).run(); });
  };
  const Arguments arguments = BackwardArguments(op, all).arguments;
  auto is_complex = [&](int n) {
    const at::Tensor* tensor = tensor_in(arguments[n]);
    return tensor && tensor->is_complex() &&
           item(op.arguments, n).type.dtype_class == table::Class::Any;
  };
  c10::SmallVector<bool, 8> complex;
  for (int n = 0; n < count(op.arguments); ++n) {
    if (contains(op.differentiable, n)) complex.push_back(is_complex(n));
  }
  if (std::count(complex.begin(), complex.end(), true) == 0) return run(all, false);
  return by_parts(
      all, [](int, const at::Tensor& tensor) { return tensor.is_complex(); }, run,
      [&](int place) { return complex[place]; });
}

}  // namespace opmill::host
