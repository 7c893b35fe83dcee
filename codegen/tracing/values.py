"""Lines up torch's positional dimensions with the formula's named axes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sympy

from codegen.tracing.axes import Axis, Dim, Space, atoms, flat
from codegen.tracing.terms import Term, apply, call, number, position


@dataclass(frozen=True)
class Value:
    """A tensor. Its term is repeated along those axes of `dims` that it lacks."""

    term: Term
    dims: tuple[Dim, ...]
    # For `x[mask]`: which positions of the first dimension exist.
    mask: Term | None = None

    def place(self, dim: int) -> int:
        return dim % max(len(self.dims), 1)

    def at(self, dim: int) -> Dim:
        return atoms(self.dims[dim]) if self.dims else ()

    def with_dim(self, dim: int, new: Sequence[Dim], term: Term | None = None) -> Value:
        """With any number of dimensions in the place of one."""
        dim = self.place(dim)
        dims = (*self.dims[:dim], *new, *self.dims[dim + 1 :])
        return replace(self, term=term or self.term, dims=dims)


def as_value(operand: Any) -> Value:
    return operand if isinstance(operand, Value) else Value(number(operand), ())


def spread(term: Term, axes: Iterable[Axis]) -> Term:
    """The same values, but with these axes, as a reduction or a scan needs them."""
    for axis in atoms(axes):
        if not term.has(axis):
            if term.kind == "bool":
                term = apply("bitwise_and", term, apply("ge", position((axis,)), 0))
            else:
                term = apply("add", term, apply("mul", 0, position((axis,))))
    return term


def _gather(space: Space, term: Term, axis: Axis, index: Term, fill: Any) -> Term:
    if term.op == "position" and atoms(term.args[0]) == (axis,) and fill is None:
        if index.op == "position":
            return index
    axis.is_solid = True
    filled = {} if fill is None else {"fill": number(fill)}
    found = call(
        "gather",
        *(term, (axis,), index),
        kind=term.kind,
        drops=[axis],
        adds=index.axes,
        **filled,
    )
    space.keep_apart(found.axes)
    return found


def take(
    space: Space, term: Term, picks: Sequence[tuple[Dim, Term]], fill: Any = None
) -> Term:
    """Reads at an index for each of some dimensions, all at once."""
    steps: list[tuple[Axis, Term]] = []
    for dim, index in picks:
        dim = atoms(dim)
        if not dim and fill is not None:
            dim = (space.axis(1, "One"),)
        for place, axis in enumerate(dim):
            own = index // space.size(dim[place + 1 :])
            steps.append((axis, apply("remainder", own, axis.size) if place else own))
    if fill is not None:
        term = spread(term, [axis for axis, _ in steps])
    steps = [step for step in steps if term.has(step[0])]
    # An index that brings an axis which is yet to be gathered would read a diagonal.
    for place, (axis, index) in enumerate(steps):
        if any(earlier.has(axis) for _, earlier in steps[:place]):
            twin = space.twin((axis,))
            space.keep_apart([axis, *twin])
            term = _gather(space, term, axis, position(twin), None)
            steps[place] = (twin[0], index)
    for axis, index in steps:
        term = _gather(space, term, axis, index, fill)
    return term


def moved(space: Space, term: Term, moves: Sequence[tuple[Dim, Dim]]) -> Term:
    """Gives dimensions other axes of the same total size."""
    picks: list[tuple[Dim, Term]] = []
    for old, new in ((atoms(old), atoms(new)) for old, new in moves):
        space.sizes.equate(space.size(old), space.size(new))
        pairs = list(zip(old, new))
        if len(old) == len(new) and all(
            space.sizes.are_equal(a.size, b.size) for a, b in pairs
        ):
            picks += [((a,), position((b,))) for a, b in pairs if a is not b]
        else:
            picks.append((old, position(new)))
    return take(space, term, picks)


def solid(space: Space, value: Value, dim: int) -> tuple[Value, Axis]:
    """With that dimension as one axis, which the term has."""
    own = value.at(dim)
    if len(own) != 1:
        new = (space.axis(space.size(own), "L" if own else "One"),)
        value = value.with_dim(dim, [new], moved(space, value.term, [(own, new)]))
        space.keep_apart(flat(value.dims))
        own = new
    own[0].is_solid = True
    return replace(value, term=spread(value.term, own)), own[0]


def distinct(space: Space, dims: Sequence[Dim], last: int = -1) -> tuple[Dim, ...]:
    """With new axes for those that stand twice. At `last`, they give way to all others."""
    found, seen = list(dims), set[Axis]()
    for place in sorted(range(len(dims)), key=lambda place: place == last):
        if not seen.isdisjoint(atoms(dims[place])):
            found[place] = space.twin(dims[place])
        seen.update(atoms(found[place]))
    space.keep_apart(seen)
    return tuple(found)


def conform(space: Space, value: Value, dims: Sequence[Dim]) -> Term:
    """Its term, broadcast to `dims`."""
    space.keep_apart(flat(dims))
    space.keep_apart(flat(value.dims))
    moves = []
    extra = [()] * (len(value.dims) - len(dims))
    for own, wanted in zip(reversed(value.dims), reversed([*extra, *dims])):
        if atoms(own) and space.example(own) == 1:
            is_one = space.sizes.are_equal(space.size(own), 1)
            if is_one or space.example(wanted) != 1:
                wanted = ()
        if atoms(own) and not space.join(own, wanted):
            moves.append((own, wanted))
    return moved(space, value.term, moves)


def broadcast_dims(space: Space, values: Sequence[Value]) -> tuple[Dim, ...]:
    def preference(dim: Dim) -> tuple[bool, bool, int]:
        return space.example(dim) != 1, space.size(dim) != sympy.S.One, len(dim)

    dims = []
    for place in range(-max(len(value.dims) for value in values), 0):
        own = {value.at(place): None for value in values if len(value.dims) >= -place}
        dims.append(max(own, key=preference) if len(own) > 1 else next(iter(own)))
    return distinct(space, dims)


def broadcast(
    space: Space, values: Sequence[Value]
) -> tuple[list[Term], tuple[Dim, ...]]:
    dims = broadcast_dims(space, values)
    return [conform(space, value, dims) for value in values], dims
