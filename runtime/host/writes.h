// Which arguments a call writes, so that their version counters can be bumped.
#pragma once

#include "call.h"

namespace opmill::host {

inline bool writes_arguments(const table::Op& op) {
  return std::any_of(op.paths.begin(), op.paths.end(),
                     [](const table::Path& path) { return path.writes != 0; });
}

inline bool has_symbolic_sizes(const c10::IValue& value) {
  const at::Tensor* tensor = tensor_in(value);
  return tensor ? tensor->unsafeGetTensorImpl()->has_symbolic_sizes_strides() : value.isSymInt();
}

// Where symbolic sizes decide the path, it is all that any of the paths left writes.
inline uint64_t written_arguments(const Binding& binding, Arguments arguments) {
  const table::Op& op = binding.op;
  if (count(op.paths) == 1) return item(op.paths, 0).writes;
  const uint64_t paths = op.possible_paths(Scalars(op, arguments));
  uint64_t by_any = 0, by_all = ~uint64_t(0);
  for (int p = 0; p < count(op.paths); ++p) {
    if (!contains(paths, p)) continue;
    by_any |= item(op.paths, p).writes;
    by_all &= item(op.paths, p).writes;
  }
  if (by_any == by_all || std::any_of(arguments.begin(), arguments.end(), has_symbolic_sizes)) {
    return by_any;
  }
  try {
    return Call(binding, arguments).path->writes;
  } catch (const Refusal&) {
    // The kernel below reports the mistake, unless a subclass accepts more than the host does.
    return by_any;
  }
}

inline Tensors written_tensors(const Binding& binding, Arguments arguments) {
  const uint64_t written =
      reporting(binding.op, [&] { return written_arguments(binding, arguments); });
  Tensors tensors;
  for (int n = 0; n < int(arguments.size()); ++n) {
    const at::Tensor* tensor = tensor_in(arguments[n]);
    if (tensor && contains(written, n)) tensors.push_back(*tensor);
  }
  return tensors;
}

inline void bump_versions(const Tensors& tensors) {
  for (const at::Tensor& tensor : tensors) tensor.unsafeGetTensorImpl()->bump_version();
}

}  // namespace opmill::host
