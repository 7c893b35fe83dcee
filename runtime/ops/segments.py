"""The segments of a jagged axis, in plain torch. Dimensions are < 0, as in indexing.py."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import indexing, scatters


class Segments:
    """`elements` counts along the dimension `inner`, and the segments lie along `outer`.

    For each element it has its `segment`, and how many of that come `before` and `after` it.
    Outside every segment its `segment` is -1, and it counts as alone. So a formula that suits
    a segment of one element makes no NaN there, which a second derivative would spread.
    """

    def __init__(
        self, offsets: Tensor, outer: int, elements: Tensor, inner: int
    ) -> None:
        self._offsets, self._outer, self._inner = offsets.contiguous(), outer, inner
        self._count, self._length = offsets.shape[0] - 1, elements.shape[inner]
        following = torch.searchsorted(self._offsets, elements, right=True)
        self.inside = (following > 0) & (following <= self._count)
        start = offsets[(following - 1).clamp(min=0)]
        end = offsets[following.clamp(max=self._count)]
        self.segment = torch.where(self.inside, following - 1, -1)
        self.before = torch.where(self.inside, elements - start, 0)
        self.after = torch.where(self.inside, end - 1 - elements, 0)

    def are_valid(self) -> Tensor:
        start, end = self._offsets[:-1], self._offsets[1:]
        return (start >= 0) & (start <= end) & (end <= self._length)

    def reduce(self, how: str, x: Tensor) -> Tensor:
        at, sizes = {self._outer: self.segment}, {self._outer: self._count}
        if how == "sum":
            return indexing.scatter(x, at, sizes, [self._inner], guarded=True)
        return scatters.folded(how, x, at, sizes, [self._inner], self.before)

    def scan(
        self, function: Callable[..., Tensor], *inputs: Tensor, **flags: Any
    ) -> Tensor:
        """One of scans.py, on each segment in turn."""
        dim, ends = self._inner, self._offsets.tolist() if self._count else [0]
        inputs = tuple(indexing.broadcast([*inputs, self.inside])[:-1])
        pieces = zip(*[x.tensor_split(ends, dim) for x in inputs])
        return torch.cat([function(x, (dim,), *a, **flags) for x, *a in pieces], dim)
