"""Reads and writes at indices that a tensor gives, or under a mask."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from codegen.tracing.axes import Dim, Space, atoms, flat
from codegen.tracing.errors import TraceError
from codegen.tracing.rules.parts import slice_of
from codegen.tracing.rules.table import composite, rule
from codegen.tracing.terms import Term, apply, are_alike, call, position
from codegen.tracing.values import (
    Value,
    as_value,
    broadcast,
    broadcast_dims,
    conform,
    distinct,
    solid,
    spread,
    take,
)

_NEVER_NEGATIVE = ("position", "argmax", "argmin")


def _from_the_end(space: Space, index: Term, dim: Dim) -> Term:
    """Torch's subscripts count back from the end; a formula's do not."""
    if index.op in _NEVER_NEGATIVE or index.op == "item" and index.args[1] == "1":
        return index
    return apply("where", apply("lt", index, 0), index + space.size(dim), index)


def _indexed(
    space: Space, input: Value, indices: dict[int, Value], wraps: bool
) -> Value:
    places = list(indices)
    shared = broadcast_dims(space, list(indices.values()))
    kept = [dim for place, dim in enumerate(input.dims) if place not in indices]
    shared = distinct(space, [*kept, *shared])[len(kept) :]
    picks = []
    for place, value in indices.items():
        index, own = conform(space, value, shared), input.at(place)
        picks.append((own, _from_the_end(space, index, own) if wraps else index))
    at = places[0] if places[-1] - places[0] == len(places) - 1 else 0
    return Value(take(space, input.term, picks), (*kept[:at], *shared, *kept[at:]))


def _mask(
    space: Space, input: Value, indices: Sequence[Value | None]
) -> tuple[Term, int] | None:
    """The mask of `x[mask]` or `x[:, mask]`, and where its dimensions end."""
    given = [(place, index) for place, index in enumerate(indices) if index]
    if all(index.term.kind != "bool" for _, index in given):
        return None
    if len(given) > 1 or given[0][1].mask:
        raise TraceError("a mask beside other indices cannot be said in a formula")
    start, mask = given[0]
    end = start + len(mask.dims)
    return conform(space, mask, input.dims[start:end]), end


@rule("index _unsafe_index")
def _index(space: Space, input: Value, indices: Sequence[Value | None]) -> Value:
    if masked := _mask(space, input, indices):
        if indices[0] is None:
            raise TraceError("a mask can only pick along the first dimensions")
        mask, end = masked
        return Value(input.term, (flat(input.dims[:end]), *input.dims[end:]), mask)
    given = {place: index for place, index in enumerate(indices) if index}
    return _indexed(space, input, given, wraps=True)


@rule("masked_select")
def _masked_select(space: Space, input: Value, mask: Value) -> Value:
    (term, kept), dims = broadcast(space, [input, mask])
    return Value(term, (flat(dims),), kept)


@rule("index_select")
def _index_select(space: Space, input: Value, dim: int, index: Value) -> Value:
    index = replace(index, dims=index.dims or ((),))
    return _indexed(space, input, {input.place(dim): index}, wraps=False)


@composite("embedding")
def _embedding(weight: Tensor, indices: Tensor, padding_idx: int) -> Tensor:
    rows = weight.index_select(0, indices.flatten()).unflatten(0, indices.shape)
    if padding_idx < 0:
        return rows
    return torch.where(indices[..., None] == padding_idx, rows.detach(), rows)


def _cropped(space: Space, value: Value, index: Value, but: int | None) -> Value:
    """An index may be smaller than the tensor beside it."""
    for place in range(len(value.dims)):
        own = index.at(place)
        if place != but and space.example(own) != space.example(value.at(place)):
            value = slice_of(space, value, place, 0, space.size(own), 1)
        elif place != but:
            space.sizes.equate(space.size(own), space.size(value.at(place)))
    return value


@rule("gather")
def _gather(space: Space, input: Value, dim: int, index: Value) -> Value:
    dim = input.place(dim)
    input = _cropped(space, input, index, but=dim)
    dims = distinct(space, input.with_dim(dim, [index.at(dim)]).dims, last=dim)
    picks = [(input.at(dim), conform(space, index, dims))]
    return Value(take(space, input.term, picks), dims[: len(index.dims)])


def _scattered(
    space: Space, input: Value, dim: int, index: Value, src: Value
) -> tuple[Value, Term, Term, Dim]:
    """The input with one axis at `dim`; the index and the source; and their own axes."""
    dim = input.place(dim)
    input, _ = solid(space, input, dim)
    own = index.at(dim) or (space.axis(1, "One"),)
    if not set(own).isdisjoint(flat(input.dims)):
        own = space.twin(own)
    space.keep_apart([*flat(input.dims), *own])
    dims = input.with_dim(dim, [own]).dims
    return input, conform(space, index, dims), conform(space, src, dims), atoms(own)


def _scatter_call(name: str, term: Term, target: Dim, index: Term, over: Dim) -> Term:
    kind = "int" if term.kind == "bool" else term.kind
    args = (spread(term, over), target, index)
    return call(name, *args, kind=kind, drops=over, adds=target, over=over)


def _spanning(space: Space, input: Value, dim: int, index: Value) -> None:
    for place in set(range(len(input.dims))) - {input.place(dim)}:
        own, whole = index.at(place), input.at(place)
        if space.example(own) != space.example(whole):
            raise TraceError("a scatter's index must span the other dimensions")
        space.sizes.equate(space.size(own), space.size(whole))


def _added(space: Space, input: Value, dim: int, index: Value, src: Value) -> Value:
    base, at, term, over = _scattered(space, input, dim, index, src)
    total = _scatter_call("scatter_sum", term, base.at(dim), at, over)
    return replace(base, term=total if input.term.is_number(0) else base.term + total)


@rule("scatter_add")
def _scatter_add(
    space: Space, input: Value, dim: int, index: Value, src: Value
) -> Value:
    _spanning(space, input, dim, index)
    return _added(space, input, dim, index, _cropped(space, src, index, but=None))


@rule("index_add")
def _index_add(
    space: Space, input: Value, dim: int, index: Value, source: Value, alpha: Any
) -> Value:
    after = [()] * (len(input.dims) - 1 - input.place(dim))
    before = [()] * input.place(dim)
    index = replace(index, dims=(*before, flat(index.dims), *after))
    return _added(space, input, dim, index, replace(source, term=source.term * alpha))


def _written(space: Space, input: Value, dim: int, index: Value, src: Value) -> Value:
    """Of several writes to one position, the last stays."""
    base, at, term, over = _scattered(space, input, dim, index, src)
    last = _scatter_call("scatter_amax", position(over), base.at(dim), at, over)
    new = take(space, term, [(over, apply("clamp_min", last, 0))])
    old = input.term if input.term.op == "number" else base.term
    return replace(base, term=apply("where", apply("ge", last, 0), new, old))


@rule("scatter")
def _scatter(
    space: Space,
    input: Value,
    dim: int,
    index: Value,
    src: Any = None,
    value: Any = None,
) -> Value:
    _spanning(space, input, dim, index)
    if src is None and not index.at(dim):
        hit = apply("eq", position(input.at(dim)), conform(space, index, input.dims))
        return replace(input, term=apply("where", hit, value, input.term))
    source = as_value(value) if src is None else _cropped(space, src, index, but=None)
    return _written(space, input, dim, index, source)


@rule("index_put _unsafe_index_put", selections=True)
def _index_put(
    space: Space,
    input: Value,
    indices: Sequence[Value | None],
    values: Value,
    accumulate: bool,
) -> Value:
    if input.mask or any(index and index.mask for index in indices):
        raise TraceError("a write into `x[mask]` cannot be said in a formula")
    if masked := _mask(space, input, indices):
        mask, end = masked
        rest = input.dims[end:]
        if values.mask and are_alike(values.mask, mask):
            new = conform(space, values, (flat(input.dims[:end]), *rest))
        elif values.mask or flat(values.dims[: max(len(values.dims) - len(rest), 0)]):
            raise TraceError(
                "`x[mask] = y` needs a `y` that is picked by the same mask"
            )
        else:
            new = conform(space, values, rest)
        new = apply("add", input.term, new) if accumulate else new
        return replace(input, term=apply("where", mask, new, input.term))
    given = [(place, index) for place, index in enumerate(indices) if index]
    if len(given) > 1 or len(given[0][1].dims) != 1 or values.mask:
        raise TraceError("a write at indices must have one 1-d index; try `scatter`")
    dim, index = given[0]
    dims = [index.at(0) if place == dim else () for place in range(len(input.dims))]
    index = Value(_from_the_end(space, index.term, input.at(dim)), tuple(dims))
    return (_added if accumulate else _written)(space, input, dim, index, values)


@rule("diagonal")
def _diagonal(space: Space, input: Value, offset: int, dim1: int, dim2: int) -> Value:
    rows, columns = input.at(dim1), input.at(dim2)
    down, right = max(-offset, 0), max(offset, 0)
    height, width = space.size(rows) - down, space.size(columns) - right
    dim = space.dim(height if space.sizes.holds(height <= width) else width, "I")
    picks = [(rows, position(dim) + down), (columns, position(dim) + right)]
    gone = (input.place(dim1), input.place(dim2))
    kept = [own for place, own in enumerate(input.dims) if place not in gone]
    return Value(take(space, input.term, picks), (*kept, dim))


@composite("take_along_dim")
def _take_along_dim(input: Tensor, indices: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        return input.flatten()[indices.flatten()]
    sizes = [b if a == 1 else a for a, b in zip(input.shape, indices.shape)]
    sizes[dim] = -1
    indices = torch.where(indices < 0, indices + input.shape[dim], indices)
    return input.expand(sizes).gather(dim, indices.expand(sizes))
