"""Views that keep every element. Most change only which axes make up which dimension."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import sympy

from codegen.tracing.axes import Axis, Dim, Space, atoms, flat
from codegen.tracing.rules.table import rule
from codegen.tracing.sizes import Number
from codegen.tracing.terms import apply, position
from codegen.tracing.values import Value, conform, moved, take


@rule("permute")
def permute(space: Space, input: Value, dims: Sequence[int]) -> Value:
    return replace(input, dims=tuple(input.dims[dim] for dim in dims))


@rule("transpose")
def transpose(space: Space, input: Value, dim0: int, dim1: int) -> Value:
    order = list(range(len(input.dims)))
    if order:
        order[dim0], order[dim1] = order[dim1], order[dim0]
    return permute(space, input, order)


@rule("t")
def _t(space: Space, input: Value) -> Value:
    return transpose(space, input, 0, -1)


@rule("unsqueeze")
def _unsqueeze(space: Space, input: Value, dim: int) -> Value:
    dim %= len(input.dims) + 1
    return replace(input, dims=(*input.dims[:dim], (), *input.dims[dim:]))


@rule("squeeze")
def _squeeze(
    space: Space, input: Value, dim: int | Sequence[int] | None = None
) -> Value:
    every = range(len(input.dims))
    asked = every if dim is None else [dim] if isinstance(dim, int) else dim
    places = {input.place(each) for each in asked}.intersection(every)
    gone = {
        p for p in places if space.sizes.holds(sympy.Eq(space.size(input.at(p)), 1))
    }
    term = conform(space, input, [() if p in gone else input.at(p) for p in every])
    return Value(term, tuple(input.at(p) for p in every if p not in gone))


@rule("flatten")
def _flatten(space: Space, input: Value, start_dim: int, end_dim: int) -> Value:
    start, end, dims = input.place(start_dim), input.place(end_dim) + 1, input.dims
    return replace(input, dims=(*dims[:start], flat(dims[start:end]), *dims[end:]))


@rule("unflatten")
def _unflatten(space: Space, input: Value, dim: int, sizes: Sequence[Number]) -> Value:
    part = reshape(space, Value(input.term, (input.at(dim),)), sizes)
    return input.with_dim(dim, part.dims, part.term)


@rule("view _unsafe_view")
def _view(space: Space, input: Value, size: Sequence[Number]) -> Value:
    return reshape(space, input, size)


@rule("reshape")
def reshape(space: Space, input: Value, shape: Sequence[Number]) -> Value:
    sizes, axes = space.sizes, list(flat(input.dims))
    open_at = [p for p, size in enumerate(shape) if sizes.example(size) == -1]
    if open_at:
        sizes.fixed(shape[open_at[0]])
    middle = open_at[0] if open_at else len(shape) - 1
    if not shape:
        return Value(conform(space, input, ()), ())
    dims: dict[int, Dim] = {}
    for at_start, places in (
        (True, range(middle)),
        (False, range(len(shape) - 1, middle, -1)),
    ):
        for place in places:
            if (dim := _peel(space, axes, shape[place], at_start)) is None:
                break
            dims[place] = dim
    left = [place for place in range(len(shape)) if place not in dims]
    rest, term = atoms(axes), input.term
    if left == [middle]:
        dims[middle] = rest
        if not open_at:
            sizes.equate(space.size(rest), shape[middle])
    else:
        known = sympy.Mul(*(shape[place] for place in left if place not in open_at))
        for place in left:
            is_open = place in open_at
            size = sizes.quotient(space.size(rest), known) if is_open else shape[place]
            dims[place] = space.dim(size, "G" if place == left[0] else "K")
        space.keep_apart(flat(dims.values()))
        term = moved(space, term, [(rest, flat(dims[place] for place in left))])
    return Value(term, tuple(dims[place] for place in range(len(shape))))


def _peel(space: Space, axes: list[Axis], size: Number, at_start: bool) -> Dim | None:
    """Removes the axes of one dimension from an end of `axes`, splitting one if need be."""
    sizes, step = space.sizes, 1 if at_start else -1
    queue = list(atoms(axes))[::step]

    def taken(count: int) -> Dim:
        axes[:] = queue[count:][::step]
        return tuple(queue[:count][::step])

    for count in range(len(queue) + 1):
        if sizes.are_equal(space.size(tuple(queue[:count])), size):
            return taken(count)
    # The sizes are written differently, so the examples decide and the entry checks.
    wanted, count = sizes.example(size), 0
    while count < len(queue) and space.example(tuple(queue[: count + 1])) < wanted:
        count += 1
    before = tuple(queue[:count])
    if count == len(queue) or not wanted or not space.example(before):
        return None
    if wanted % space.example(before):
        return None
    missing, example = wanted // space.example(before), space.example((queue[count],))
    if example % missing:
        return None
    if example == missing:
        sizes.equate(space.size((*before, queue[count])), size)
        return taken(count + 1)
    parts = space.split(
        queue[count], sizes.quotient(size, space.size(before)), at_start
    )
    if parts is None:
        return None
    queue[count : count + 1] = parts[::step]
    return taken(count + 1)


@rule("expand broadcast_to")
def expand(space: Space, input: Value, size: Sequence[Number]) -> Value:
    sizes, dims = space.sizes, []
    for own, wanted in zip([()] * (len(size) - len(input.dims)) + [*input.dims], size):
        if sizes.example(wanted) == -1:
            sizes.fixed(wanted)
        elif atoms(own) and sizes.example(wanted) == space.example(own):
            sizes.equate(space.size(own), wanted)
        else:
            own = space.dim(wanted, "R")
        dims.append(own)
    return Value(conform(space, input, dims), tuple(dims))


@rule("broadcast_in_dim")
def _broadcast_in_dim(
    space: Space, a: Value, shape: Sequence[Number], broadcast_dimensions: Sequence[int]
) -> Value:
    own = dict(zip(broadcast_dimensions, a.dims))
    dims = tuple(own.get(place, ()) for place in range(len(shape)))
    return expand(space, replace(a, dims=dims), shape)


@rule("repeat")
def _repeat(space: Space, input: Value, repeats: Sequence[Number]) -> Value:
    dims = [()] * (len(repeats) - len(input.dims)) + [*input.dims]
    grown = ((*space.dim(count, "R"), *own) for count, own in zip(repeats, dims))
    return replace(input, dims=tuple(grown))


@rule("repeat_interleave")
def _repeat_interleave(
    space: Space, input: Value, repeats: Number, dim: int | None
) -> Value:
    if dim is None:
        input, dim = _flatten(space, input, 0, -1), 0
    return input.with_dim(dim, [(*input.at(dim), *space.dim(repeats, "R"))])


@rule("flip")
def _flip(space: Space, input: Value, dims: Sequence[int]) -> Value:
    axes = [(axis,) for axis in flat(input.at(dim) for dim in dims)]
    picks = [(own, apply("sub", space.size(own) - 1, position(own))) for own in axes]
    return replace(input, term=take(space, input.term, picks))


@rule("roll")
def _roll(
    space: Space, input: Value, shifts: Sequence[Number], dims: Sequence[int]
) -> Value:
    term = input.term
    for own, shift in zip([input.at(d) for d in dims] or [flat(input.dims)], shifts):
        index = apply("remainder", position(own) - shift, space.size(own))
        term = take(space, term, [(own, index)])
    return replace(input, term=term)
