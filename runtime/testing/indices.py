"""Draws offsets, and the slots of writes."""

from __future__ import annotations

import math

import torch
from torch import Tensor


def _below(end: int, generator: torch.Generator) -> int:
    return int(torch.randint(end, (), generator=generator))


def offsets(
    count: int, length: int, generator: torch.Generator, filled: bool
) -> Tensor:
    """Of `count` segments. Unless they must be `filled`, many are empty and one may be long."""
    if filled:
        return torch.arange(count + 1) * length // max(count, 1)
    weights = torch.rand(count + 2, generator=generator, dtype=torch.float64) ** 2
    weights *= (
        torch.rand(count + 2, generator=generator) < (0.3, 0.8)[_below(2, generator)]
    )
    if count:
        weights[1 + _below(count, generator)] += 0.1 + weights.sum() * _below(
            2, generator
        )
    # The first and the last stand for the elements outside every segment.
    weights[[0, -1]] *= 0.3 * _below(2, generator)
    ends = weights.cumsum(0) / weights.sum().clamp(min=1e-9)
    return (ends[:-1] * length).round().long().clamp(max=length)


def slots(
    shape: torch.Size, capacity: int, may_pad: bool, generator: torch.Generator
) -> Tensor:
    """Distinct ones, as far as `capacity` or padding allows."""
    count = math.prod(shape)
    found = torch.randperm(max(capacity, count), generator=generator)[:count]
    if may_pad:
        is_padding = (found >= capacity) | (
            torch.rand(count, generator=generator) < 0.2
        )
        return torch.where(is_padding, -1, found).view(shape)
    return (found % max(capacity, 1)).view(shape)
