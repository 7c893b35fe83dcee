"""Arithmetic on sizes and scalars: float64 and int64 as in C++, where Python raises.

What sizes commonly meet keeps them symbolic, so that a new size needs no new trace.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from . import torch_private
from .conversion import stored
from .symbolic import require, surely

as_float, as_int = torch.sym_float, torch.sym_int


def is_integer(value: Any) -> bool:
    return isinstance(value, (int, torch.SymInt))


def or_zero(value: Any) -> Any:
    return 0 if value is None else value


def wrap(value: Any) -> Any:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return (value + 2**63) % 2**64 - 2**63
    return value


def checked(value: Any, ok: Any, message: str) -> Any:
    require(ok, lambda: message)
    return value


@torch_private.constant_result
def by_torch(function: Callable[..., torch.Tensor], *operands: Any) -> Any:
    """`function` of the operands as 0-d tensors, unseen by any tracer."""
    with torch_private.untraced():
        return function(*map(_as_tensor, operands)).item()


def _as_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, (bool, torch.SymBool)):
        return torch.tensor(bool(value), device="cpu")
    if is_integer(value):
        return torch.tensor(int(value), device="cpu")
    return torch.tensor(float(value), dtype=torch.float64, device="cpu")


def cast(value: Any, dtype: torch.dtype) -> Any:
    wide = torch.float64 if dtype.is_floating_point else torch.int64
    return by_torch(lambda x: stored(x, dtype).to(wide), value)


def div(a: Any, b: Any) -> Any:
    return by_torch(torch.div, a, b) if surely(b == 0) else a / b


def floor_divide(a: Any, b: Any) -> Any:
    if is_integer(a) and is_integer(b):
        return 0 if surely(b == 0) else wrap(a // b)
    return by_torch(torch.floor_divide, a, b)


def remainder(a: Any, b: Any) -> Any:
    if is_integer(a) and is_integer(b):
        return 0 if surely(b == 0) else a % b
    return by_torch(torch.remainder, a, b)


def pow(base: Any, exponent: Any) -> Any:
    if is_integer(base) and is_integer(exponent):
        return by_torch(torch.pow, base, exponent)
    # Python raises where the power overflows or is complex.
    if (0 < base <= 1 and exponent >= 0) or (1 <= base < 2**63 and abs(exponent) <= 8):
        return base**exponent
    return by_torch(torch.pow, base, exponent)


def sqrt(value: Any) -> Any:
    return math.nan if surely(value < 0) else torch.sym_sqrt(value)  # type: ignore[attr-defined]


def rsqrt(value: Any) -> Any:
    return div(1.0, sqrt(value))


def reciprocal(value: Any) -> Any:
    return div(1.0, value)


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and value != value


def maximum(a: Any, b: Any) -> Any:
    return math.nan if _is_nan(a) or _is_nan(b) else torch.sym_max(a, b)


def minimum(a: Any, b: Any) -> Any:
    return math.nan if _is_nan(a) or _is_nan(b) else torch.sym_min(a, b)
