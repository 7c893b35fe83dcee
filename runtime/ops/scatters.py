"""Scatters that do more than add, and writes at indices. Dimensions are < 0, as in indexing.py."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .indexing import broadcast, long_dims, positions, with_rank
from .symbolic import product

_NO_RANK = 2**63 - 1


def folded(
    how: str,
    x: Tensor,
    at: Mapping[int, Tensor],
    sizes: Mapping[int, Any],
    over: Sequence[int],
    ranks: Tensor,
) -> Tensor:
    """Reduces the elements that go to each position, and skips those out of range.

    Among equal extremes, the one with the least of `ranks` has the gradient and the `argmax`.
    """
    rank = max([x.dim(), ranks.dim(), *[-dim for dim in [*at, *over]]])
    x, ranks, *indices = broadcast([with_rank(x, rank), ranks, *at.values()])
    at, rank = dict(zip(at, indices)), x.dim()
    shape = [
        sizes[dim] if dim in at else 1 if dim in over else x.shape[dim]
        for dim in range(-rank, 0)
    ]
    count, flat = product(shape), torch.zeros_like(ranks)
    inside = torch.ones_like(ranks, dtype=torch.bool)
    for dim in range(-rank, 0):
        index = at[dim] if dim in at else positions(shape[dim], dim, rank, x.device)
        flat, inside = flat * shape[dim] + index, inside & (index >= 0) & (
            index < shape[dim]
        )
    # One more position takes what is skipped.
    flat = torch.where(inside, flat, count).flatten()

    def reduced(values: Tensor, name: str, first: float) -> Tensor:
        return values.new_full((count + 1,), first).scatter_reduce(
            0, flat, values, name
        )

    x, ranks = x.flatten(), ranks.flatten()
    if how == "prod":
        return reduced(x, how, 1)[:count].reshape(shape)
    top = math.inf if x.is_floating_point() else 2**63 - 1
    name, none = ("amax", -top - 1) if how.endswith("max") else ("amin", top)
    plain = x.detach()
    ties = (plain == reduced(plain, name, none)[flat]) | (plain != plain)
    first = reduced(torch.where(ties, ranks, _NO_RANK), "amin", _NO_RANK)
    if how.startswith("arg"):
        return first[:count].reshape(shape)
    picked = torch.where(ranks == first[flat], x, 0)
    found = picked.new_zeros(count + 1).index_add(0, flat, picked)
    return torch.where(first == _NO_RANK, none, found)[:count].reshape(shape)


class Rows:
    """A write as `target[at] = values`, with one row of values for each index."""

    def __init__(
        self,
        target: Tensor,
        value: Tensor,
        at: Mapping[int, Tensor],
        over: Sequence[int],
        only_if: Tensor | None,
    ) -> None:
        located = [*at.values(), *([] if only_if is None else [only_if])]
        rank = max([x.dim() for x in [target, value, *located]] + [-dim for dim in at])
        target, value = with_rank(target, rank), with_rank(value, rank)
        varying = [dim for x in located for dim in long_dims(x)]
        batch = [d for d in range(-rank, 0) if d in varying and d not in over]
        items = [*batch, *over]
        rest = [d for d in range(-rank, 0) if d not in items and d not in at]
        sizes = [(target if dim in batch else value).shape[dim] for dim in items]

        def listed(x: Tensor, kept: Sequence[int] = ()) -> Tensor:
            x = with_rank(x, rank)
            order = [*items, *kept]
            own = [x.shape[dim] for dim in kept]
            x = x.permute(order + [d for d in range(-rank, 0) if d not in order])
            x = x.reshape(x.shape[: len(order)]).expand([*sizes, *own])
            return x.reshape([product(sizes), *own])

        indices = [*at.values()]
        indices += [positions(target.shape[d], d, rank, target.device) for d in batch]
        order = [*at, *batch, *rest]
        target = target.permute(order + [d for d in range(-rank, 0) if d not in order])
        self.target = target.reshape(target.shape[: len(order)])
        self.at = tuple([listed(index) for index in indices])
        self.values = listed(value, rest)
        if only_if is not None:
            kept = listed(only_if)
            self.at, self.values = tuple([i[kept] for i in self.at]), self.values[kept]

    def merge_repeats(self, adds: bool) -> None:
        """Each row gets the sum of those with its index, or the last of them."""
        flat = torch.zeros_like(self.at[0])
        for index, size in zip(self.at, self.target.shape):
            flat = flat * size + index
        ordered, order = flat.sort(stable=True)
        last = order[torch.searchsorted(ordered, flat, right=True) - 1]
        if adds:
            self.values = torch.zeros_like(self.values).index_add(0, last, self.values)
        self.values = self.values[last]
