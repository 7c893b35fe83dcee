"""One call of an op, with every axis's size known. It holds no tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .description import Item, Op, Path, TensorType
from .symbolic import product, surely

# One dimension of a tensor: for each axis in it, the axis and which of its
# dimensions that is. The parts of `...` are all counted together, as `DOTS`.
# A dimension with no axis has size 1.
Place = tuple[str, int]
Dimension = tuple[Place, ...]
DOTS = "..."


class Call:
    """`call["eps"]` is a scalar argument, and `call.size("N", "S")` a product."""

    def __init__(self, op: Op) -> None:
        self.op = op
        self.path_index = 0
        self.scalars: dict[str, Any] = {}
        # These four hold the tensors that were given.
        self.shapes: dict[str, tuple[Any, ...]] = {}
        self.strides: dict[str, tuple[Any, ...]] = {}
        self.dtypes: dict[str, torch.dtype] = {}
        self.dimensions: dict[str, list[Dimension]] = {}
        # The sizes of each axis's dimensions. `DOTS` has all of the broadcast shape.
        self.extents: dict[str, tuple[Any, ...]] = {}
        # The part of `...` that each of its dimensions belongs to.
        self.parts: list[str] = []
        # Axes that only absent arguments have, and `N?` axes that no argument has.
        self.missing: list[str] = []
        self.lacking: list[str] = []
        self.float_dtype = torch.float32
        # Whether it computes on a float64 argument.
        self.wide = False
        self.device = torch.device("cpu")

    def __getitem__(self, name: str) -> Any:
        return self.scalars[name]

    @property
    def path(self) -> Path:
        return self.op.paths[self.path_index]

    def given(self, name: str) -> bool:
        return name in self.shapes or self.scalars.get(name) is not None

    def set_selected(self, axis: str, size: Any) -> None:
        self.extents[axis] = (size,)
        self.missing = [other for other in self.missing if other != axis]

    def places(self, axes: Sequence[str]) -> list[Place]:
        """The dimensions of `axes`, in order. Those of `...` keep their own order."""
        found: list[Place] = []
        dots_done = False
        for axis in axes:
            if not axis.startswith(DOTS):
                found += [(axis, i) for i in range(len(self.extents[axis]))]
            elif not dots_done:
                found += [(DOTS, i) for i, p in enumerate(self.parts) if p in axes]
                dots_done = True
        return found

    def extent(self, place: Place) -> Any:
        return self.extents[place[0]][place[1]]

    def size(self, *axes: str) -> Any:
        return product([self.extent(place) for place in self.places(axes)])

    def dots_of(self, names: Sequence[str]) -> list[tuple[int, Any]]:
        """The place and the size of each dimension that these arguments have in `...`."""
        return [
            (dimension[0][1], size)
            for name in names
            if name in self.shapes
            for dimension, size in zip(self.dimensions[name], self.shapes[name])
            if dimension[0][0] == DOTS
        ]

    def held(self, names: Sequence[str]) -> list[int]:
        """The dimensions of `...` that one of these arguments is not broadcast along."""
        full = self.extents[DOTS]
        own = [
            at
            for at, n in self.dots_of(names)
            if not surely(n == 1) or surely(full[at] == 1)
        ]
        return [at for at in range(len(full)) if at in own]

    def is_whole(self, *names: str) -> bool:
        return len(self.held(names)) == len(self.extents[DOTS])

    def first_dot(self, names: Sequence[str]) -> int:
        """Where the `...` of these arguments starts within that of all."""
        return min([len(self.extents[DOTS])] + [at for at, _ in self.dots_of(names)])

    def dimensions_of(self, pattern: Sequence[Item]) -> list[Dimension]:
        """The dimensions of a tensor that the op allocates."""
        found: list[Dimension] = []
        for item in pattern:
            if item.units:
                firsts = {
                    part: self.first_dot(within) if within else 0
                    for part, within in item.units
                }
                for at, part in enumerate(self.parts):
                    if part in item.axes:
                        found.append(((DOTS, at),))
                    elif part in firsts and at >= firsts[part]:
                        found.append(())
            elif item.form in ("star", "dots"):
                found += [(place,) for place in self.places(item.axes)]
            elif item.form == "optional" and item.axes[0] in self.lacking:
                continue
            elif not all([axis in self.missing for axis in item.axes]):
                found.append(tuple(self.places(item.axes)))
        return found

    def shape(self, type: TensorType) -> tuple[Any, ...]:
        dimensions = self.dimensions_of(type.pattern)
        return tuple([product([self.extent(p) for p in d]) for d in dimensions])

    def dtype(self, name: str) -> torch.dtype:
        """The dtype of a class, or of `@argument`."""
        if name.startswith("@"):
            return self.dtypes.get(name[1:], self.float_dtype)
        if name == "acc":
            return torch.float64 if self.op.wide or self.wide else torch.float32
        return self.float_dtype if name == "float" else getattr(torch, name)

    def result_dtype(self, place: int, widen: bool = False) -> torch.dtype:
        dtype = self.dtype(self.path.results[place].dtype)
        if widen and place in self.path.widened and dtype.itemsize == 2:
            return torch.float32
        return dtype
