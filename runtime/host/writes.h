// Which arguments a call writes, so that their version counters can be bumped.
#pragma once

#include "call.h"

namespace opmill::host {

inline uint64_t possible_paths(const Binding& binding, const Invocation& invocation) {
  if (count(binding.op.paths) == 1) return 1;
  return reporting(binding.op, [&] { return Call(binding, invocation).find_possible_paths(); });
}

// Where symbolic sizes decide the path, it is all that any of the paths left writes.
inline uint64_t written_arguments(const Binding& binding, const Invocation& invocation) {
  uint64_t by_any = 0, by_all = ~uint64_t(0);
  for (uint64_t paths = possible_paths(binding, invocation); paths; paths &= paths - 1) {
    by_any |= item(binding.op.paths, lowest(paths)).writes;
    by_all &= item(binding.op.paths, lowest(paths)).writes;
  }
  if (by_any == by_all || invocation.is_symbolic) return by_any;
  for (const at::Tensor* tensor : invocation.tensors) {
    if (tensor && tensor->unsafeGetTensorImpl()->has_symbolic_sizes_strides()) return by_any;
  }
  try {
    Call call(binding, invocation);
    call.run_program();
    return call.path().writes;
  } catch (const Refusal&) {
    // The kernel below reports the mistake, unless a subclass accepts more than the host does.
    return by_any;
  }
}

inline Tensors written_tensors(const Binding& binding, const Invocation& invocation) {
  Tensors tensors;
  for (uint64_t rest = written_arguments(binding, invocation); rest; rest &= rest - 1) {
    if (const at::Tensor* tensor = invocation.tensors[lowest(rest)]) tensors.push_back(*tensor);
  }
  return tensors;
}

}  // namespace opmill::host
