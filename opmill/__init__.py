"""Turns formulas into PyTorch ops. See `load` and `fuse`, and `opmill --help`."""

from typing import Any

import codegen
from codegen import SpecError, load, loads
from runtime import KernelFault, emulate
from runtime.build import BuildError
from runtime.emulator import DeviceAssertion

__all__ = [
    "BuildError",
    "DeviceAssertion",
    "KernelFault",
    "SpecError",
    "emulate",
    "fuse",
    "load",
    "loads",
    "trace",
]


def __getattr__(name: str) -> Any:
    """`trace` and `fuse` import torch's tracer, which takes seconds, so they wait."""
    if name in __all__:
        return getattr(codegen, name)
    raise AttributeError(f"module 'opmill' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
