"""Gathers and scatters of tensors that line up from the right. Dimensions are < 0."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .symbolic import product, surely


def with_rank(x: Tensor, rank: int) -> Tensor:
    return x if x.dim() >= rank else x.reshape((1,) * (rank - x.dim()) + tuple(x.shape))


def broadcast(tensors: Sequence[Tensor]) -> list[Tensor]:
    """`torch.broadcast_tensors`, which the vmap of `is_grads_batched` lacks."""
    shape = [1] * max([tensor.dim() for tensor in tensors])
    for tensor in tensors:
        for dim in long_dims(tensor):
            shape[dim] = tensor.shape[dim]
    return [tensor.expand(shape) for tensor in tensors]


def long_dims(x: Tensor) -> list[int]:
    return [dim for dim in range(-x.dim(), 0) if not surely(x.shape[dim] == 1)]


def positions(size: Any, dim: int, rank: int, device: torch.device) -> Tensor:
    shape = [1] * rank
    shape[dim] = size
    return torch.arange(size, device=device).view(shape)


def _aligned(x: Tensor, at: Mapping[int, Tensor]) -> tuple[Tensor, dict[int, Tensor]]:
    rank = max([x.dim()] + [max(-dim, index.dim()) for dim, index in at.items()])
    return with_rank(x, rank), {dim: with_rank(i, rank) for dim, i in at.items()}


def _nearest(at: Mapping[int, Tensor], sizes: Mapping[int, Any]) -> dict[int, Tensor]:
    return {dim: index.clamp(0, sizes[dim] - 1) for dim, index in at.items()}


def _clamped(
    at: Mapping[int, Tensor], sizes: Mapping[int, Any]
) -> tuple[dict[int, Tensor], Tensor]:
    """The nearest positions that exist, and where they are the ones asked for."""
    near = _nearest(at, sizes)
    inside, *rest = [near[dim] == at[dim] for dim in at]
    for other in rest:
        inside = inside & other
    return near, inside


def gather(x: Tensor, at: Mapping[int, Tensor], guarded: bool) -> Tensor:
    """If `guarded`, a position out of range reads the nearest, and the caller masks it.

    A 0 there could become a divisor, and autograd would then carry NaN past the mask.
    """
    x, at = _aligned(x, at)
    if guarded:
        if any([surely(x.shape[dim] == 0) for dim in at]):
            x = x.sum(list(at), keepdim=True, dtype=x.dtype)
        at = _nearest(at, {dim: x.shape[dim] for dim in at})
    if len(at) == 1:
        ((dim, index),) = at.items()
        long = long_dims(index)
        lacking = [d for d in long if d != dim and surely(x.shape[d] == 1)]
        if len(long) == 1 and (lacking or long[0] == dim):
            return x.index_select(dim, index.flatten()).transpose(dim, long[0])
        if not lacking:
            shape = list(x.shape)
            shape[dim] = index.shape[dim]
            return x.gather(dim, index.expand(shape))
    rank = x.dim()
    indices = [
        at[dim] if dim in at else positions(x.shape[dim], dim, rank, x.device)
        for dim in range(-rank, 0)
    ]
    return x[tuple(indices)]


def scatter(
    x: Tensor,
    at: Mapping[int, Tensor],
    sizes: Mapping[int, Any],
    summed: Sequence[int],
    guarded: bool,
) -> Tensor:
    """Adds `x` into dimensions of `sizes`. If `guarded`, skips what is out of range."""
    x, at = _aligned(with_rank(x, -min([0, *summed])), at)
    rank = x.dim()
    if guarded:
        at, inside = _clamped(at, sizes)
        x = torch.where(inside, x, 0)
    x, first = broadcast([x, *at.values()])[:2]
    shape = [
        sizes[dim] if dim in at else 1 if dim in summed else x.shape[dim]
        for dim in range(-rank, 0)
    ]
    if any([surely(size == 0) for size in sizes.values()]):
        return x.sum().expand(shape).clone()
    dim, long = next(iter(at)), [d for d in long_dims(x) if d in summed]
    if len(at) == 1 and len(long) == 1 and long_dims(at[dim]) == long:
        shape[dim], shape[long[0]] = shape[long[0]], shape[dim]
        total = x.new_zeros(shape).index_add(long[0], at[dim].flatten(), x)
        return total.transpose(dim, long[0])
    at = {**at, dim: first}
    indices = [
        at[d] if d in at else positions(shape[d], d, rank, x.device)
        for d in range(-rank, 0)
    ]
    return x.new_zeros(shape).index_put(tuple(indices), x, accumulate=True)


def unflattened(
    x: Tensor, dim: int, dims: Sequence[int], sizes: Sequence[Any]
) -> Tensor:
    """A view in which `dim` has become `dims`, which had size 1."""
    count = len(dims)
    x = with_rank(x, -min([dim, *dims])).unsqueeze(-1).transpose(dim - 1, -1)
    x = x.reshape([*x.shape[:-1], *sizes])
    for place, own in enumerate(dims):
        x = x.transpose(own - count, place - count)
    return x.reshape(x.shape[: x.dim() - count])


def flattened(x: Tensor, dims: Sequence[int], dim: int) -> Tensor:
    """The reverse."""
    count = len(dims)
    x = with_rank(x, -min([dim, *dims]))
    outer = list(x.shape)
    size = product([outer[own] for own in dims])
    x = x.reshape(outer + [1] * count)
    for place, own in enumerate(dims):
        x, outer[own] = x.transpose(own - count, place - count), 1
    return x.reshape([*outer, size]).transpose(dim - 1, -1).squeeze(-1)


def concatenated(tensors: Sequence[Tensor], dim: int) -> Tensor:
    """`torch.cat`, with the other dimensions broadcast."""
    shape = [1] * max([tensor.dim() for tensor in tensors])
    for tensor in tensors:
        for other in long_dims(tensor):
            shape[other] = tensor.shape[other]
    shape[dim] = -1
    return torch.cat([with_rank(x, len(shape)).expand(shape) for x in tensors], dim)


def search(ordered: Tensor, dim: int, x: Tensor, right: bool) -> Tensor:
    """`torch.searchsorted` along `dim`, with the other dimensions broadcast."""
    rank = max(ordered.dim(), x.dim())
    rows = with_rank(ordered, rank).unsqueeze(-1).transpose(dim - 1, -1)
    x = with_rank(x, rank)
    shape = broadcast([rows.new_empty(rows.shape[:-1]), x])[0].shape
    # The dimensions that all rows share go last, as the values to look for in one row.
    own = [d for d in range(rank) if not surely(rows.shape[d] == 1)]
    order = own + [d for d in range(rank) if d not in own]
    sizes = [shape[d] for d in order]
    wanted = (
        x.expand(shape)
        .permute(order)
        .reshape([*sizes[: len(own)], product(sizes[len(own) :])])
    )
    rows = rows.reshape([*sizes[: len(own)], rows.shape[-1]])
    found = torch.searchsorted(rows.contiguous(), wanted.contiguous(), right=right)
    return found.reshape(sizes).permute([order.index(d) for d in range(rank)])
