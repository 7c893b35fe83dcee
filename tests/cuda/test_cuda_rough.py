"""The quicker functions of 16-bit kernels, on every value of those dtypes."""

from contextlib import contextmanager

import pytest
import torch

import codegen
import runtime
from benchmarks.sass.host import machine_code
from runtime.build import find_nvcc

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("specialised")]

OPS = """
- func: rough::all_four(Tensor x, Tensor y) -> (Tensor, Tensor, Tensor, Tensor)
  compute: return exp(x), sigmoid(x), y / x, reciprocal(x)
"""


@contextmanager
def running(package, how):
    if how == "machine code" and find_nvcc() is None:
        pytest.skip("needs nvcc")
    with runtime.emulate() if how == "emulated" else machine_code(package):
        yield


@pytest.mark.parametrize("how", ["emulated", "machine code"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_each_is_the_nearest_value_or_all_but(how, dtype):
    package = codegen.loads(OPS)
    x = torch.arange(-(2**15), 2**15).short().view(dtype)
    y = x[torch.randperm(len(x))]
    with running(package, how):
        found = package.all_four(x, y)
    wide = x.double()
    # In float32, exp(-x) overflows before the sigmoid underflows.
    exact = wide.exp(), wide.sigmoid() * (wide > -88.7), y.double() / wide, 1 / wide
    for ours, truth in zip(found, exact):
        ends = torch.stack([(truth * (1 + e)).to(dtype) for e in (-(2**-16), 2**-16)])
        assert ((ours == ends).any(0) | (ours.isnan() & truth.isnan())).all()
