// Complex elements of an `any` tensor that kernels cannot move whole go in two runs.
#pragma once

#include <ATen/ops/complex.h>
#include <ATen/ops/imag.h>
#include <ATen/ops/real.h>

#include "registration.h"

namespace opmill::host {

// Calls run(tensors, imaginary) on the real and on the imaginary parts of the tensors that
// `splits`, and joins the results for which is_complex(place) holds.
template <class Splits, class Run, class IsComplex>
Tensors by_parts(Given tensors, Splits splits, Run run, IsComplex is_complex) {
  Tensors results[2];
  for (const bool imaginary : {false, true}) {
    Tensors parts(tensors.size());
    Pointers own(tensors.begin(), tensors.end());
    for (size_t n = 0; n < own.size(); ++n) {
      if (!own[n] || !splits(*own[n])) continue;
      own[n] = &(parts[n] = imaginary ? at::imag(*own[n]) : at::real(*own[n]));
    }
    results[imaginary] = run(own, imaginary);
  }
  for (size_t n = 0; n < results[0].size(); ++n) {
    at::Tensor& result = results[0][n];
    if (result.defined() && is_complex(n)) result = at::complex(result, results[1][n]);
  }
  return std::move(results[0]);
}

}  // namespace opmill::host
