// Lets at::parallel_for reach torch's threads from a compiler whose OpenMP is not torch's. The
// build includes it ahead of each unit that clang compiles.
#pragma once

#include <torch/csrc/stable/c/shim.h>

#include <atomic>
#include <exception>
#include <stdexcept>

#if !defined(_OPENMP) && TORCH_FEATURE_VERSION >= TORCH_VERSION_2_10_0
#define INTRA_OP_PARALLEL

namespace at::internal {

template <class Work>
void invoke_parallel(int64_t begin, int64_t end, int64_t grain, const Work& work) {
  // The C interface would turn an exception into a status, and lose its type.
  struct Loop {
    const Work& work;
    std::atomic<bool> failed;
    std::exception_ptr error;
  } loop = {work, false, nullptr};
  const auto run = [](int64_t first, int64_t last, void* context) {
    Loop& own = *static_cast<Loop*>(context);
    try {
      own.work(first, last);
    } catch (...) {
      if (!own.failed.exchange(true)) own.error = std::current_exception();
    }
  };
  if (torch_parallel_for(begin, end, grain, run, &loop) != 0)
    throw std::runtime_error("torch could not run a parallel loop");
  if (loop.error) std::rethrow_exception(loop.error);
}

}  // namespace at::internal
#endif
