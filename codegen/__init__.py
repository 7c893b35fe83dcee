"""Turns an ops file into PyTorch ops. See `load`, and `python -m codegen --help`."""

from codegen.errors import SpecError
from codegen.loading import load, loads
from codegen.tracing import TraceError, fuse, trace

__all__ = ["SpecError", "TraceError", "fuse", "load", "loads", "trace"]
