"""Philox 4x32-10 in plain torch. include/opmill/math/philox.h says what it draws."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_WORD = 2**32 - 1


def _halves(number: Any) -> tuple[Any, Any]:
    return number & _WORD, (number >> 32) & _WORD


def words(counter: Any, stream: Any, seed: Any) -> tuple[Any, Any, Any, Any]:
    """Each operand holds two words, the low one first. A product may wrap around."""
    (a, b), (c, d), keys = _halves(counter), _halves(stream), _halves(seed)
    for _ in range(_ROUNDS):
        first, second = _halves(a * _MULTIPLIERS[0]), _halves(c * _MULTIPLIERS[1])
        a, b, c, d = (
            second[1] ^ b ^ keys[0],
            second[0],
            first[1] ^ d ^ keys[1],
            first[0],
        )
        keys = (keys[0] + _KEY_STEPS[0]) & _WORD, (keys[1] + _KEY_STEPS[1]) & _WORD
    return a, b, c, d


def uniform(position: Tensor, seed: Tensor, stream: Any) -> Tensor:
    """In float32, which holds each exactly."""
    a, b, c, d = words(position >> 2, torch.zeros_like(seed) + stream, seed)
    is_odd = position & 1 == 1
    low, high = torch.where(is_odd, b, a), torch.where(is_odd, d, c)
    return (torch.where(position & 2 == 0, low, high) >> 8).float() * 2.0**-24
