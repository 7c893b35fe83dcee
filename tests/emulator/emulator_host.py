"""Plays the part of an op's host for the kernels of handwritten.cu."""

import ctypes
import functools
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from runtime.emulator import KernelFault, load_emulated, raise_pending
from runtime.emulator.api import Access, Api

SOURCE = Path(__file__).with_name("handwritten.cu")
INPUT, OUTPUT, IN_OUT, SCRATCH = Access

both_dtypes = pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16], ids=["float", "half"]
)


class Host:
    def __init__(self, library):
        self.library = library
        self.api = Api.of(library)

    @contextmanager
    def call(self, op="demo"):
        self.api.begin(op.encode())
        try:
            yield self
        finally:
            self.api.end()
        if self.api.failed():
            raise_pending()

    def declare(self, name, tensor, access):
        self.api.declare_tensor(name, tensor, access)

    def launch(
        self, kernel, x, y, scratch=None, *, grid=1, block=64, shared=0, **scalars
    ):
        scalars = {"n": y.numel(), "stride": 1, "bug": 0, **scalars}
        pointers = [None if t is None else t.data_ptr() for t in (x, y, scratch)]
        assert self.library.launch_kernel(
            kernel.encode(),
            x.dtype == torch.float16,
            (ctypes.c_uint * 7)(*_dim3(grid), *_dim3(block), shared),
            *map(ctypes.c_void_p, pointers),
            *map(ctypes.c_int64, scalars.values()),
        )

    def run(self, kernel, x, y=None, scratch=None, *, access=OUTPUT, **options):
        """One op call of one launch, which returns `y`."""
        y = torch.empty(x.shape, dtype=x.dtype) if y is None else y
        with self.call():
            self.declare("x", x, INPUT)
            self.declare("y", y, access)
            if scratch is not None:
                self.declare("scratch", scratch, SCRATCH)
            self.launch(kernel, x, y, scratch, **options)
        return y


def _dim3(size):
    return (size, 1, 1) if isinstance(size, int) else size


@functools.cache
def host():
    return Host(load_emulated("handwritten", SOURCE))


def run(*arguments, **options):
    return host().run(*arguments, **options)


def fault_of(*arguments, **options):
    with pytest.raises(KernelFault) as caught:
        run(*arguments, **options)
    return caught.value


def ramp(count, dtype=torch.float32):
    return torch.arange(count).to(dtype)
