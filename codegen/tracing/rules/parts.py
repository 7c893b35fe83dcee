"""Slices of a dimension, writes to them, and `cat` and `stack`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sympy
from torch import Tensor

from codegen.tracing.axes import Axis, Dim, Space, atoms, flat
from codegen.tracing.rules.table import composite, rule
from codegen.tracing.sizes import Number, ceil_div
from codegen.tracing.terms import Term, apply, call, common_kind, number, position
from codegen.tracing.values import (
    Value,
    broadcast,
    broadcast_dims,
    conform,
    distinct,
    take,
)

# What torch passes for the open end of a slice.
_NO_END = 2**62


def _bounds(
    space: Space, size: Number, start: Number, end: Number
) -> tuple[Number, Number]:
    holds = space.sizes.holds

    def clamped(bound: Number) -> Number:
        bound = space.sizes.simplified(bound)
        if holds(bound < 0):
            return size + bound if holds(size + bound >= 0) else 0
        is_open = bound.is_number and bound >= _NO_END
        return bound if not is_open and holds(bound <= size) else size

    start = 0 if start is None else clamped(start)
    end = size if end is None else clamped(end)
    return start, end if holds(sympy.Ge(end - start, 0)) else start


@rule("slice")
def slice_of(
    space: Space, input: Value, dim: int, start: Number, end: Number, step: Number
) -> Value:
    own, sizes = input.at(dim), space.sizes
    start, end = _bounds(space, space.size(own), start, end)
    count = ceil_div(end - start, step)
    if sizes.are_equal(count, space.size(own)):
        return input
    part = space.dim(count, "E")
    is_dense = sizes.are_equal(step, 1) and len(own) == 1 and input.term.has(own[0])
    if is_dense and part:
        own[0].is_solid = True
        space.keep_apart([*flat(input.dims), *part])
        cut = (input.term, own, number(start), part)
        term = call("narrow", *cut, kind=input.term.kind, drops=own, adds=part)
    else:
        term = take(space, input.term, [(own, position(part) * step + start)])
    return input.with_dim(dim, [part], term)


def _place(space: Space, own: Dim, index: Number) -> Number:
    size, holds = space.size(own), space.sizes.holds
    index = size + index if holds(index < 0) else index
    holds(sympy.And(index >= 0, index < size))
    return index


@rule("select")
def _select(space: Space, input: Value, dim: int, index: Number) -> Value:
    own = input.at(dim)
    term = take(space, input.term, [(own, number(_place(space, own, index)))])
    return input.with_dim(dim, [], term)


@rule("slice_scatter")
def slice_scatter(
    space: Space,
    input: Value,
    src: Value,
    dim: int,
    start: Number,
    end: Number,
    step: Number,
) -> Value:
    own, sizes = input.at(dim), space.sizes
    size = space.size(own)
    start, end = _bounds(space, size, start, end)
    if sizes.are_equal(ceil_div(end - start, step), size):
        return Value(conform(space, src, input.dims), input.dims)
    part = src.at(dim)
    if not set(part).isdisjoint(flat(input.dims)):
        part = space.twin(part)
    new = conform(space, src, input.with_dim(dim, [part]).dims)
    offset, inside = position(own) - start, number(True)
    if not sizes.are_equal(start, 0):
        inside &= apply("ge", position(own), start)
    if not sizes.are_equal(end, size):
        inside &= apply("lt", position(own), end)
    if not sizes.are_equal(step, 1):
        inside &= apply("eq", apply("remainder", offset, step), 0)
    if any(map(new.has, atoms(part))):
        new = take(space, new, [(part, offset // step)], fill=0)
    return Value(apply("where", inside, new, input.term), input.dims)


@rule("select_scatter")
def select_scatter(
    space: Space, input: Value, src: Value, dim: int, index: Number
) -> Value:
    own = input.at(dim)
    here = apply("eq", position(own), _place(space, own, index))
    new = conform(space, src, input.with_dim(dim, []).dims)
    return Value(apply("where", here, new, input.term), input.dims)


@composite("narrow")
def _narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    start = start + input.shape[dim] if start < 0 else start
    return input[(slice(None),) * (dim % input.dim()) + (slice(start, start + length),)]


@composite("split_with_sizes")
def _split_with_sizes(
    input: Tensor, split_sizes: Sequence[int], dim: int
) -> list[Tensor]:
    if sum(split_sizes) != input.shape[dim]:
        raise RuntimeError("the sizes of the parts do not add up to the whole")
    starts = [sum(split_sizes[:place]) for place in range(len(split_sizes))]
    return [input.narrow(dim, *part) for part in zip(starts, split_sizes)]


@composite("split")
def _split(input: Tensor, split_size: Any, dim: int) -> list[Tensor]:
    if isinstance(split_size, list):
        return _split_with_sizes(input, split_size, dim)
    size, lengths = input.shape[dim], list[int]()
    while size - sum(lengths) > split_size:
        lengths.append(split_size)
    return _split_with_sizes(input, [*lengths, size - sum(lengths)], dim)


@composite("chunk")
def _chunk(input: Tensor, chunks: int, dim: int) -> list[Tensor]:
    size = input.shape[dim]
    if size % chunks:
        return _split(input, (size + chunks - 1) // chunks, dim)
    length = size // chunks
    return [input.narrow(dim, place * length, length) for place in range(chunks)]


@composite("unbind")
def _unbind(input: Tensor, dim: int) -> list[Tensor]:
    return [input.select(dim, place) for place in range(input.shape[dim])]


@rule("cat concat concatenate")
def _cat(space: Space, tensors: Sequence[Value], dim: int) -> Value:
    # Torch skips an empty 1-d tensor among others of any rank.
    rank = max(len(value.dims) for value in tensors)
    tensors = [value for value in tensors if len(value.dims) == rank]
    if len(tensors) == 1:
        return tensors[0]
    dim = tensors[0].place(dim)
    others = broadcast_dims(space, [value.with_dim(dim, [()]) for value in tensors])
    whole = space.axis(sum(space.size(value.at(dim)) for value in tensors), "L")
    whole.is_solid = True
    terms, parts = list[Term](), list[Dim]()
    for value in tensors:
        part = value.at(dim) or (space.axis(1, "One"),)
        dims = distinct(space, [*others[:dim], part, *others[dim + 1 :]], last=dim)
        space.keep_apart([*flat(dims), whole])
        terms.append(conform(space, value, dims))
        parts.append(dims[dim])
    kind = common_kind(terms)
    term = call(
        "cat", terms, (whole,), *parts, kind=kind, drops=flat(parts), adds=[whole]
    )
    return Value(term, (*others[:dim], (whole,), *others[dim + 1 :]))


@rule("stack")
def stack(space: Space, tensors: Sequence[Value], dim: int) -> Value:
    terms, dims = broadcast(space, tensors)
    dim %= len(dims) + 1
    if len(terms) == 1:
        return Value(terms[0], (*dims[:dim], (), *dims[dim:]))
    axis: Axis = space.axis(len(terms), "Pair" if len(terms) == 2 else "S")
    axis.is_solid = True
    term = call("stack", terms, (axis,), kind=common_kind(terms), adds=[axis])
    return Value(term, (*dims[:dim], (axis,), *dims[dim:]))
