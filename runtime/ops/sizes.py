"""The helpers of a generated call program. include/opmill/sizes.h has the same ones.

Sizes may be symbolic. A test that has several parts gives a list of conditions.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from runtime.dtypes import DTYPES, FLOATS

from .symbolic import product, surely

# One dimension of a tensor: for each axis in it, the axis and which of its
# dimensions that is. The parts of `...` are all counted together, as `DOTS`.
# A dimension with no axis has size 1.
Place = tuple[str, int]
Dimension = tuple[Place, ...]
DOTS = "..."

# Some dimensions of `...`. The lowest bit is the last one.
Dims = int
Sizes = tuple[Any, ...]
# The value of a `dim` argument. No dimension at all stands for every one.
Picks = int | Sequence[int] | None

_FLOATS = tuple(getattr(torch, name) for name in FLOATS)
_QUANTIZED = (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4)


class Axis:
    """It is unknown if only absent tensors have it. It then has no dimension, and size 1."""

    def __init__(
        self, name: str, sizes: Sizes, known: bool = True, dims: Dims = 0
    ) -> None:
        self.name, self.sizes, self.known, self.dims = name, sizes, known, dims

    @property
    def size(self) -> Any:
        return self.sizes[0] if len(self.sizes) == 1 else product(self.sizes)

    @property
    def places(self) -> list[Place]:
        return [(self.name, at) for at in range(len(self.sizes))]


class WithOnes:
    def __init__(self, dims: Dims, ones: Dims) -> None:
        self.dims, self.ones = dims, ones


# One place in a pattern.
Part = Axis | Dims | WithOnes | list[Dimension]


def unknown(name: str) -> Axis:
    return Axis(name, (), known=False)


def merged(group: Sequence[Axis]) -> Part:
    places = tuple([place for axis in group for place in axis.places])
    return [places] if places else []


def only_if(condition: bool, axis: Axis) -> Part:
    return axis if condition else []


def with_ones(dims: Dims, ones: Dims) -> Part:
    """With the dimensions `ones` too, each of size 1."""
    return WithOnes(dims, ones)


def larger(a: int, b: int) -> int:
    return max(a, b)


def is_zero(size: Any) -> bool:
    return surely(size == 0)


def divides(part: Any, whole: Any) -> Any:
    return whole == 0 if is_zero(part) else whole % part == 0


def quotient(whole: Any, part: Any) -> Any:
    return 0 if is_zero(part) else whole // part


def stretched(sizes: Sequence[Any]) -> Any:
    """The size of an axis that these sizes broadcast to, if they do."""
    return ([size for size in sizes if not surely(size == 1)] + [1])[0]


def stretches(size: Any, to: Any) -> Any:
    return True if surely(size == 1) else size == to


def equal(a: Sizes, b: Sizes) -> list[Any]:
    return [own == other for own, other in zip(a, b)] if len(a) == len(b) else [False]


def broadcasts(a: Sizes, b: Sizes) -> list[Any]:
    return [
        own == other
        for own, other in zip(a[::-1], b[::-1])
        if not surely(other == 1) and not surely(own == 1)
    ]


def rank_of(dims: Dims) -> int:
    return 0 if dims == 0 else (dims & 1) + rank_of(dims >> 1)


def spanned(shapes: Sequence[Sizes]) -> Dims:
    """The dimensions of `...` that one of these shapes has."""
    return (1 << max([0] + [len(sizes) for sizes in shapes])) - 1


def held(dots: Axis, shapes: Sequence[Sizes]) -> Dims:
    """Those that one of them has at full size."""
    dims = 0
    for sizes in shapes:
        for bit, (own, full) in enumerate(zip(sizes[::-1], dots.sizes[::-1])):
            if not surely(own == 1) or surely(full == 1):
                dims = dims | 1 << bit
    return dims


def _listed(picks: Picks) -> list[int]:
    if picks is None:
        return []
    dims: Any = picks if isinstance(picks, (list, tuple)) else [picks]
    return [int(dim) for dim in dims]


def dim_limit(among: Dims) -> int:
    """As in torch, a 0-d tensor takes the `dim`s of a 1-d one."""
    return max(rank_of(among), 1)


def in_range(picks: Picks, among: Dims) -> bool:
    limit = dim_limit(among)
    return all([-limit <= dim < limit for dim in _listed(picks)])


def pick(picks: Picks, among: Dims) -> Dims:
    listed = _listed(picks)
    dims = 0 if listed else among
    for dim in listed:
        dims = dims | 1 << (-1 - dim) % dim_limit(among)
    return dims & among


def distinct(picks: Picks, among: Dims) -> bool:
    count = len(_listed(picks))
    return count < 2 or rank_of(pick(picks, among)) == count


def is_float(dtype: torch.dtype) -> bool:
    return dtype in _FLOATS


def is_index(dtype: torch.dtype) -> bool:
    return dtype in (torch.int32, torch.int64)


def is_quantized(dtype: torch.dtype) -> bool:
    return dtype in _QUANTIZED


def is_real(number: Any) -> bool:
    return not isinstance(number, complex)


def shown(value: Any) -> str:
    """For a message, exactly as runtime/host/messages.h has it."""
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(str, value))}]"
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def is_among(dtype: torch.dtype | None, dtypes: Sequence[torch.dtype]) -> bool:
    return dtype in dtypes


def picked_dtype(dtype: Any) -> Any:
    return dtype


def is_storable(dtype: torch.dtype | None) -> bool:
    return dtype is None or shown(dtype) in DTYPES


def length_of(items: Sequence[Any] | None) -> int:
    return len(items or ())


def item_of(items: Sequence[Any] | None, place: int) -> Any:
    return items[place] if items and -len(items) <= place < len(items) else 0


def as_sizes(sizes: Sequence[Any]) -> Sizes:
    return tuple(sizes)


def is_shape(sizes: Sequence[Any]) -> list[Any]:
    return [size >= 0 for size in sizes]
