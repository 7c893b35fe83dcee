// The C++ half of an extension, which checks the arguments and would register the op.
#include <torch/extension.h>

#include "greeting.h"

torch::Tensor scale_kernel_launch(torch::Tensor x, float by);

torch::Tensor scale_cuda(torch::Tensor x, float by) {
  TORCH_CHECK(x.device().is_cuda(), "x must be a CUDA tensor");
  return scale_kernel_launch(x.contiguous(), by);
}

static std::vector<torch::Tensor> scale_cpu(torch::Tensor& x, float by) { return {x * by + SHIFT}; }

TORCH_LIBRARY(two_files, m) { m.def("scale(Tensor x, float by) -> Tensor"); }
TORCH_LIBRARY_IMPL(two_files, CUDA, m) { m.impl("scale", &scale_cuda); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &scale_cuda, py::arg("x"), py::arg("by")); }
