"""The named axes of a trace, which are joined and split as ops show how they relate."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import sympy
import torch

from codegen.tracing.sizes import Number, Sizes


@dataclass(eq=False)
class Axis:
    size: Number
    # The name that it gets, if that is free.
    wish: str
    in_argument: bool = False
    # A formula names it, so it cannot vanish if its size proves to be 1.
    is_named: bool = False
    # A formula needs it as one axis, so it cannot become a group.
    is_solid: bool = False
    # What it has become: another axis, a group, or nothing.
    parts: tuple[Axis, ...] | None = None


# One dimension of a tensor: a row-major group of axes. With none, its size is 1.
Dim = tuple[Axis, ...]


def atoms(axes: Iterable[Axis]) -> Dim:
    """What these axes have become by now."""
    found: list[Axis] = []
    for axis in axes:
        found += [axis] if axis.parts is None else atoms(axis.parts)
    return tuple(found)


def flat(dims: Iterable[Dim]) -> Dim:
    return atoms(axis for dim in dims for axis in dim)


class Space:
    """`dtypes` are those of the arguments."""

    def __init__(self, dtypes: Iterable[torch.dtype]) -> None:
        self.sizes, self.dtypes = Sizes(), frozenset(dtypes)
        self._axes: list[Axis] = []
        self._apart: set[frozenset[Axis]] = set()

    def axis(self, size: Number, wish: str, in_argument: bool = False) -> Axis:
        self._axes.append(Axis(sympy.sympify(size), wish, in_argument))
        return self._axes[-1]

    def dim(self, size: Number, wish: str = "N") -> Dim:
        return () if self.sizes.are_equal(size, 1) else (self.axis(size, wish),)

    def twin(self, dim: Dim) -> Dim:
        return tuple(self.axis(axis.size, axis.wish) for axis in atoms(dim))

    def size(self, dim: Dim) -> Number:
        return self.sizes.simplified(sympy.Mul(*(axis.size for axis in atoms(dim))))

    def example(self, dim: Dim) -> int:
        return self.sizes.example(self.size(dim))

    def keep_apart(self, axes: Iterable[Axis]) -> None:
        """One value has all of these, so no two may ever become one."""
        self._apart.add(frozenset(axes))

    def _meet(self, axis: Axis, others: Sequence[Axis]) -> bool:
        groups = (set(atoms(group)) for group in self._apart)
        return any(axis in group and not group.isdisjoint(others) for group in groups)

    def _become(self, axis: Axis, parts: Dim) -> None:
        self.sizes.equate(axis.size, self.size(parts))
        axis.parts = parts
        for part in parts:
            part.in_argument |= axis.in_argument
            part.is_named |= axis.is_named
            part.is_solid |= axis.is_solid

    def join(self, a: Dim, b: Dim) -> bool:
        """Makes two dimensions of equal size the same axes, if they can be."""
        a, b = atoms(a), atoms(b)
        if a == b:
            return True
        if len(a) == len(b) > 1:
            pairs = [((one,), (other,)) for one, other in zip(a, b)]
            if any(self.example(p) != self.example(q) for p, q in pairs):
                return False
            if any(p != q and self._meet(p[0], q) for p, q in pairs):
                return False
            return all(self.join(*pair) for pair in pairs)
        if len(a) != 1 or (len(b) == 1 and self._rank(a[0]) < self._rank(b[0])):
            a, b = b, a
        if len(a) != 1 or a[0] in b or self._meet(a[0], b):
            return False
        if (len(b) > 1 and a[0].is_solid) or (not b and a[0].is_named):
            return False
        self._become(a[0], b)
        return True

    def _rank(self, axis: Axis) -> int:
        return self._axes.index(axis)

    def split(self, axis: Axis, size: Number, at_start: bool) -> Dim | None:
        """Makes it a group of two, of which the first or the last has that size."""
        if axis.is_solid:
            return None
        sizes, whole, size = self.sizes, self.size((axis,)), self.sizes.simplified(size)
        count = sizes.example(size)
        if not (axis.in_argument and sizes.is_free(whole)):
            rest = sizes.quotient(whole, size)
        elif not size.has(whole):
            rest = sizes.size(sizes.example(whole) // count)
        elif type(size).__name__ == "FloorDiv" and size.args[0] == whole:
            size, rest = sizes.size(count), size.args[1]
        else:
            return None
        first, last = (size, rest) if at_start else (rest, size)
        wish = "Pair" if last == 2 else "K"
        self._become(axis, (self.axis(first, "G"), self.axis(last, wish)))
        return axis.parts

    def tidy(self) -> None:
        """Joins the axes that are always equal in size and never meet."""
        for axis in self._axes:
            if axis.parts is None and self.size((axis,)) == 1:
                self.join((axis,), ())
        for place, axis in enumerate(self._axes):
            for other in self._axes[:place]:
                if axis.parts is not None or other.parts is not None:
                    continue
                size = self.size((axis,))
                is_twin = axis.wish == other.wish
                if size == self.size((other,)) and (is_twin or not size.is_number):
                    self.join((axis,), (other,))
