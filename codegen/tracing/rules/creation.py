"""Tensors that are made from sizes and numbers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import sympy
import torch
from torch import Tensor

from codegen.tracing.axes import Space
from codegen.tracing.rules.table import composite, rule
from codegen.tracing.sizes import Number, ceil_div
from codegen.tracing.terms import apply, number, position
from codegen.tracing.values import Value, as_value


@rule("full new_full")
def _full(
    space: Space, size: Sequence[Number], fill_value: Any, input: Any = None
) -> Value:
    return Value(number(fill_value), tuple(space.dim(each) for each in size))


@rule("full_like", selections=True)
def _full_like(space: Space, input: Value, fill_value: Any) -> Value:
    return Value(as_value(fill_value).term, input.dims, input.mask)


@rule("fill")
def _fill(space: Space, input: Value, value: Any) -> Value:
    return _full_like(space, input, value)


def _constant(
    value: int, space: Space, size: Sequence[Number], input: Any = None
) -> Value:
    return _full(space, size, value)


def _constant_like(value: int, space: Space, input: Value) -> Value:
    return _full_like(space, input, value)


rule("zeros new_zeros empty new_empty")(partial(_constant, 0))
rule("ones new_ones")(partial(_constant, 1))
rule("zeros_like empty_like zero", selections=True)(partial(_constant_like, 0))
rule("ones_like", selections=True)(partial(_constant_like, 1))


@rule("scalar_tensor")
def _scalar(space: Space, s: Number) -> Value:
    return as_value(s)


@rule("arange")
def _arange(space: Space, end: Number, start: Number = 0, step: Number = 1) -> Value:
    sizes = space.sizes
    if not all(sympy.sympify(each).is_integer for each in (start, end, step)):
        count = sympy.ceiling(sizes.fixed(end - start) / sizes.fixed(step))
    elif sizes.holds(step > 0):
        count = ceil_div(end - start, step)
    else:
        count = ceil_div(start - end, -step)
    dim = space.dim(count, "I")
    return Value(position(dim) * step + start, (dim,))


@rule("linspace")
def _linspace(space: Space, start: Any, end: Any, steps: Number) -> Value:
    first, last, dim = as_value(start).term, as_value(end).term, space.dim(steps, "I")
    if not space.sizes.holds(steps > 1):
        return Value(first, (dim,))
    return Value(
        apply("lerp", first, last, apply("div", position(dim), steps - 1)), (dim,)
    )


@rule("eye")
def _eye(space: Space, n: Number, m: Number = None) -> Value:
    rows, columns = space.dim(n, "I"), space.dim(n if m is None else m, "J")
    return Value(apply("eq", position(rows), position(columns)), (rows, columns))


@composite("one_hot")
def _one_hot(input: Tensor, num_classes: int) -> Tensor:
    if num_classes < 0:
        num_classes = int(input.max()) + 1
    return input[..., None] == torch.arange(num_classes, device=input.device)


def _triangle(test: str, space: Space, input: Value, diagonal: Number) -> Value:
    kept = apply(test, position(input.at(-1)), position(input.at(-2)) + diagonal)
    return Value(apply("where", kept, input.term, 0), input.dims)


rule("tril")(partial(_triangle, "le"))
rule("triu")(partial(_triangle, "ge"))
