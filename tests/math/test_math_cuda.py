"""nvcc takes every scalar function and conversion as device code."""

import re
import shutil
import subprocess

import pytest
from math_harness import INCLUDE, rows_source

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")

SOURCE = """
#include "opmill/scalar.h"
using namespace opmill;

#define ROW(name, R, T, operands, ...)                           \\
  __global__ void name##_##T(R* out, const T* in) {              \\
    [[maybe_unused]] const T a = in[0], b = in[1], c = in[2];    \\
    *out = __VA_ARGS__;                                          \\
  }
#define KIND(T)                                                  \\
  __global__ void move_##T(void* to, const void* from, Dtype a, Dtype b) { \\
    store_as(to, a, math::convert<T>(load_as<T>(from, b)));      \\
  }
KIND(bool) KIND(int64_t) KIND(float) KIND(double)

__global__ void casts(float* x, double* y, int64_t* n, Dtype dtype) {
  *n = math::wrap_to(math::truncate_to(*x, dtype) ^ math::truncate_to(*y, dtype), dtype);
  *x = math::round_to(*x, dtype);
  *y = math::round_to(*y, dtype);
}
"""


@pytest.mark.parametrize(
    "arch", ["sm_90", pytest.param("sm_75", marks=pytest.mark.full)]
)
def test_device_code_compiles_without_warnings_or_spills(tmp_path, arch):
    source = tmp_path / "all.cu"
    source.write_text(SOURCE + rows_source("ROW"))
    flags = [
        "-std=c++17",
        f"-arch={arch}",
        "--fmad=false",
        "-Werror=all-warnings",
        "-Xcompiler=-Wall,-Werror",
    ]
    command = ["nvcc", *flags, "-Xptxas=-v", f"-I{INCLUDE}", "-c", source]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(re.findall(r"(\d+) bytes spill", done.stderr)) == {"0"}
