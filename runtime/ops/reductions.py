"""Torch's reductions over any dimensions, none included, each kept with size 1."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .symbolic import product, surely

Dims = tuple[int, ...]


def _is_empty(x: Tensor, dims: Dims) -> bool:
    return builtins.any([surely(x.shape[dim] == 0) for dim in dims])


def _over(
    function: Callable[..., Tensor], x: Tensor, dims: Dims, **given: Any
) -> Tensor:
    """To torch, no dimensions mean all of them."""
    if not dims:
        return function(x.unsqueeze(-1), dim=-1, **given)
    return function(x, dim=dims, keepdim=True, **given)


def along_one(
    function: Callable[[Tensor, int], Tensor],
    x: Tensor,
    dims: Dims,
    keeps: bool = False,
) -> Tensor:
    """For a function of one dimension. It `keeps` that one's size, or makes it 1."""
    if len(dims) == 1:
        return function(x, dims[0])
    last = tuple(range(-len(dims), 0))
    moved = x.movedim(dims, last)
    rank = x.dim() - len(dims)
    outer, inner = tuple(moved.shape[:rank]), tuple(moved.shape[rank:])
    found = function(moved.reshape((*outer, product(inner))), -1)
    shape = outer + (inner if keeps else (1,) * len(dims))
    return found.reshape(shape).movedim(last, dims)


def sum(x: Tensor, dims: Dims) -> Tensor:
    return _over(torch.sum, x, dims)


def mean(x: Tensor, dims: Dims) -> Tensor:
    return _over(torch.mean, x, dims)


def any(x: Tensor, dims: Dims) -> Tensor:
    return _over(torch.any, x, dims)


def all(x: Tensor, dims: Dims) -> Tensor:
    return _over(torch.all, x, dims)


def prod(x: Tensor, dims: Dims) -> Tensor:
    return along_one(lambda x, dim: torch.prod(x, dim, keepdim=True), x, dims)


def var(x: Tensor, dims: Dims, correction: Any) -> Tensor:
    count = product([x.shape[dim] for dim in dims])
    if surely(count <= correction) or surely(x.numel() == 0):
        # The same NaN or infinity as torch's, without its warning.
        return sum((x - mean(x, dims)).square(), dims) / 0.0
    return _over(torch.var, x, dims, correction=correction)


def std(x: Tensor, dims: Dims, correction: Any) -> Tensor:
    count = product([x.shape[dim] for dim in dims])
    if surely(count <= correction) or surely(x.numel() == 0):
        return var(x, dims, correction).sqrt()
    return _over(torch.std, x, dims, correction=correction)


def norm(x: Tensor, dims: Dims, p: float) -> Tensor:
    if _is_empty(x, dims):
        return sum(x, dims) + (math.inf if p < 0 else 0)
    if p == 0:
        # Torch's has no gradient at all, where the kernels give zeros.
        return sum(torch.where(x == 0, x.sign(), 1), dims)
    return _over(torch.linalg.vector_norm, x, dims, ord=p)


def amax(x: Tensor, dims: Dims, detached: bool = False) -> Tensor:
    """`torch.max` sends the gradient to the first extreme; `torch.amax` is quicker."""
    if _is_empty(x, dims):
        return sum(x, dims) - math.inf
    if detached:
        return _over(torch.amax, x, dims)
    return along_one(lambda x, dim: torch.max(x, dim, keepdim=True)[0], x, dims)


def amin(x: Tensor, dims: Dims, detached: bool = False) -> Tensor:
    if _is_empty(x, dims):
        return sum(x, dims) + math.inf
    if detached:
        return _over(torch.amin, x, dims)
    return along_one(lambda x, dim: torch.min(x, dim, keepdim=True)[0], x, dims)


def argmax(x: Tensor, dims: Dims) -> Tensor:
    """Only a gradient asks for the extreme of nothing, and then does not use it."""
    if _is_empty(x, dims):
        return sum(x, dims).long()
    return along_one(lambda x, dim: torch.argmax(x, dim, keepdim=True), x, dims)


def argmin(x: Tensor, dims: Dims) -> Tensor:
    if _is_empty(x, dims):
        return sum(x, dims).long()
    return along_one(lambda x, dim: torch.argmin(x, dim, keepdim=True), x, dims)


def logsumexp(x: Tensor, dims: Dims, exact: bool) -> Tensor:
    """Torch's gradient, `exp(x - result)`, is inexact far from zero: shift first."""
    if not exact:
        return _over(torch.logsumexp, x, dims)
    top = amax(x.detach(), dims, detached=True).nan_to_num(0.0, 0.0, 0.0)
    return _over(torch.logsumexp, x - top, dims) + top


def softmax(x: Tensor, dims: Dims) -> Tensor:
    return along_one(torch.softmax, x, dims, keeps=True)


def log_softmax(x: Tensor, dims: Dims) -> Tensor:
    return along_one(torch.log_softmax, x, dims, keeps=True)
