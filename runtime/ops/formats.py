"""The primitives of codegen/ir/bit_rows.py, in plain torch."""

from __future__ import annotations

import torch
from torch import Tensor

from .conversion import with_gradient_of

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def bits_of(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.detach().to(dtype).view(_INTEGERS[dtype.itemsize]).long()


def from_bits(bits: Tensor, dtype: torch.dtype) -> Tensor:
    found = bits.to(_INTEGERS[dtype.itemsize]).view(dtype)
    return found if dtype.itemsize > 2 else found.float()


def binade(x: Tensor) -> Tensor:
    """The largest power of two that is at most `abs(x)`."""
    power = torch.exp2(torch.frexp(x).exponent - torch.ones_like(x))
    return torch.where(x == 0, 0, power)


def rounded_at_random(x: Tensor, chance: Tensor, eps: Tensor, tiny: Tensor) -> Tensor:
    """Away from zero, as often as it lies further from the neighbour towards zero."""
    still = x.detach()
    scale = torch.maximum(binade(still), tiny)
    steps = still.abs() / scale / eps
    near = (steps.floor() + (chance < steps - steps.floor())) * eps * scale
    return with_gradient_of(
        x, torch.where(still.isfinite(), near.copysign(still), still)
    )


def e2m1_code(x: Tensor) -> Tensor:
    """From 0 to 15. A tie goes to the even one, and NaN to 0."""
    size = x.detach().abs()
    code = 8 * (torch.signbit(x) & ~x.isnan())
    for low, (a, b) in enumerate(zip(_E2M1, _E2M1[1:])):
        code = code + (size >= (a + b) / 2 if low % 2 else size > (a + b) / 2)
    return code.to(x.dtype)


def e2m1_value(code: Tensor) -> Tensor:
    values = [*_E2M1, *[-value for value in _E2M1]]
    return torch.tensor(values, dtype=code.dtype, device=code.device)[code.long()]


def rounded_to_e2m1(x: Tensor) -> Tensor:
    return with_gradient_of(x, e2m1_value(e2m1_code(x)))
