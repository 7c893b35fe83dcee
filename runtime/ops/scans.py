"""Torch's scans along at most one dimension, in either direction."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .indexing import broadcast
from .reductions import Dims, along_one

Along = Callable[[Tensor, int], Tensor]


def _scan(
    inclusive: Along,
    first: float,
    x: Tensor,
    dims: Dims,
    reverse: bool,
    exclusive: bool,
) -> Tensor:
    """`first` is the result over no elements."""

    def along(x: Tensor, dim: int) -> Tensor:
        found = inclusive(x.flip(dim) if reverse else x, dim)
        if exclusive:
            start = torch.full_like(found.sum(dim, keepdim=True), first)
            found = torch.cat([start, found], dim).narrow(dim, 0, x.shape[dim])
        return found.flip(dim) if reverse else found

    return along_one(along, x, dims, keeps=True)


def cumsum(
    x: Tensor, dims: Dims, reverse: bool = False, exclusive: bool = False
) -> Tensor:
    return _scan(torch.cumsum, 0, x, dims, reverse, exclusive)


def cumprod(
    x: Tensor, dims: Dims, reverse: bool = False, exclusive: bool = False
) -> Tensor:
    return _scan(torch.cumprod, 1, x, dims, reverse, exclusive)


def cummax(
    x: Tensor, dims: Dims, reverse: bool = False, exclusive: bool = False
) -> Tensor:
    lowest = -math.inf if x.is_floating_point() else -(2**63)
    return _scan(lambda x, dim: x.cummax(dim)[0], lowest, x, dims, reverse, exclusive)


def cummin(
    x: Tensor, dims: Dims, reverse: bool = False, exclusive: bool = False
) -> Tensor:
    highest = math.inf if x.is_floating_point() else 2**63 - 1
    return _scan(lambda x, dim: x.cummin(dim)[0], highest, x, dims, reverse, exclusive)


def logcumsumexp(
    x: Tensor, dims: Dims, reverse: bool = False, exclusive: bool = False
) -> Tensor:
    return _scan(torch.logcumsumexp, -math.inf, x, dims, reverse, exclusive)


def recurrence(
    b: Tensor, dims: Dims, a: Tensor, reverse: bool = False, exclusive: bool = False
) -> Tensor:
    """`h[t] = a[t] * h[t - 1] + b[t]`, from zero."""

    def inclusive(b: Tensor, dim: int) -> Tensor:
        factors = a.unsqueeze(-1) if not dims else a.flip(dim) if reverse else a
        states = [torch.zeros_like(b.sum(dim, keepdim=True))]
        for factor, term in zip(factors.unbind(dim), b.unbind(dim)):
            states.append(factor.unsqueeze(dim) * states[-1] + term.unsqueeze(dim))
        return torch.cat(states, dim).narrow(dim, 1, b.shape[dim])

    a, b = broadcast([a, b])
    return _scan(inclusive, 0, b, dims, reverse, exclusive)
