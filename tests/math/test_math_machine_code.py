"""The sm_90 code of every row's C++, executed on the CPU, against torch.

The executor's special functions are more exact than a GPU's, so this is no test of ulps.
"""

import ctypes

import pytest
import torch
from math_harness import KINDS, assert_same, result_dtype, rows_source
from primitive_samples import anywhere, edges, typical
from test_math_functions import exact_value, is_exact, rows, trusted

from benchmarks.sass.binary import compile_cubin, read_kernel
from benchmarks.sass.device import Device
from runtime.build import find_nvcc

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(find_nvcc() is None, reason="needs nvcc"),
]

SOURCE = """
#include "opmill/scalar.h"
using namespace opmill;

#define ROW(name, R, T, operands, ...)                                         \\
  extern "C" __global__ void name##_##T(R* out, const T* in, int count) {      \\
    const int n = blockIdx.x * blockDim.x + threadIdx.x;                       \\
    if (n >= count) return;                                                    \\
    [[maybe_unused]] const T a = in[n], b = in[1 % operands * count + n],      \\
                             c = in[2 % operands * count + n];                 \\
    out[n] = __VA_ARGS__;                                                      \\
  }
"""


@pytest.fixture(scope="module")
def on_device(tmp_path_factory):
    source = tmp_path_factory.mktemp("rows") / "rows.cu"
    source.write_text(SOURCE + rows_source("ROW"))
    cubin = compile_cubin(source)

    def compute(key, operands):
        inputs = torch.stack(list(operands.values()))
        count, dtype = inputs.size(1), inputs.dtype
        out = torch.empty(count, dtype=result_dtype(key, dtype))
        kernel = read_kernel(cubin, f"{key}_{KINDS[dtype]}")
        Device().run(kernel, -(-count // 128), 128, out, inputs, ctypes.c_int(count))
        return out

    return compute


@rows(is_exact)
def test_exact_functions_equal_torch(on_device, key, dtype):
    for operands in (
        typical(key, dtype, 4096),
        anywhere(key, dtype, 4096),
        edges(key, dtype),
    ):
        found = on_device(key, operands)
        assert_same(found, trusted(key, operands), *operands.values())


@rows(lambda key, dtype: not is_exact(key, dtype))
def test_other_functions_are_close_to_torch(on_device, key, dtype):
    """To its float64 answer, or where a step overflows, to its answer in `dtype`."""
    limits = torch.finfo(dtype)
    # Near a zero of these, the error is as large as that of the terms that cancel.
    cancels = key.startswith(("logaddexp", "digamma", "lgamma", "lerp", "sinc"))
    rtol = 16 * limits.eps
    atol = rtol * (1 if cancels else limits.tiny)
    for operands in (typical(key, dtype, 4096), edges(key, dtype)):
        found = on_device(key, operands)
        exact, torchs = (
            found.isclose(answer.to(dtype), rtol, atol, equal_nan=True)
            for answer in (exact_value(key, operands), trusted(key, operands))
        )
        wrong = ~(exact | torchs)
        assert not wrong.any(), [x[wrong][:4] for x in (*operands.values(), found)]
