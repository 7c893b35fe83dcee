"""Turns formulas into PyTorch ops. See `load` and `fuse`, and `opmill --help`."""

from codegen import SpecError, TraceError, fuse, load, loads, trace
from runtime import KernelFault, emulate
from runtime.build import BuildError
from runtime.emulator import DeviceAssertion

__all__ = [
    "BuildError",
    "DeviceAssertion",
    "KernelFault",
    "SpecError",
    "TraceError",
    "emulate",
    "fuse",
    "load",
    "loads",
    "trace",
]
