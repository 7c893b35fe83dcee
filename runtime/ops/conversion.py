"""Conversions between dtypes that round as the kernels' stores do."""

from __future__ import annotations

import torch
from torch import Tensor

_CARRIERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_ORDINARY = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128),
)


def carrier(dtype: torch.dtype) -> torch.dtype:
    """A dtype of the same size that torch can select and gather on every device."""
    return dtype if dtype in _ORDINARY else _CARRIERS[dtype.itemsize]


def stored(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Floats saturate at the range of an integer or a float8, and NaN is integer 0."""
    if x.dtype == dtype:
        return x
    if not x.is_floating_point() or dtype == torch.bool or dtype.is_complex:
        return x.to(dtype)
    if dtype.is_floating_point:
        if dtype.itemsize == 1:
            if dtype == torch.float8_e8m0fnu:
                # It has no sign. Torch rounds up all that is above its least value.
                x = x.abs().masked_fill(x.abs() < 1.5 * 2.0**-127, 0)
            x = x.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
            x = _off_false_ties(x.detach()) if x.dtype == torch.float64 else x
        return x.to(dtype)
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    x = x.detach().nan_to_num(0.0)
    if dtype.itemsize == 1:
        return x.clamp(low, high).to(dtype)
    # The largest integer may have no float of its own, but the next one does.
    above = x >= float(high + 1)
    whole = x.masked_fill(above, 0).clamp_min(float(low))
    if high >= 2**63:
        return whole.to(dtype).view(torch.int64).masked_fill(above, -1).view(dtype)
    return whole.long().masked_fill(above, high).to(dtype)


def _off_false_ties(x: Tensor) -> Tensor:
    """Torch narrows by way of float32, whose rounding must not make a tie.

    It views no bits, which `vmap` cannot do in torch 2.11.
    """
    near = x.float()
    # Every tie between two float8 values is a bfloat16.
    landed = (near.bfloat16() == near) & (near != x)
    return torch.where(landed, near + (x - near).sign() * near.abs() * 2**-20, near)


def rounded(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x` with the values that `dtype` would hold. Its gradient is not rounded."""
    if x.dtype == dtype:
        return x
    return with_gradient_of(x, stored(x.detach(), dtype).to(x.dtype))


def with_gradient_of(x: Tensor, near: Tensor) -> Tensor:
    """The values of `near`, a rounding of `x`."""
    still = x.detach()
    moving = near - torch.where(x.isfinite(), still - x, 0)
    return torch.where((near == still) | (still.isnan() & near.isnan()), x, moving)
