"""Pointwise ops and conversions. Each function of the language is a rule by its name."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from codegen.formula.pointwise_calls import ROWS
from codegen.tracing.axes import Space, atoms
from codegen.tracing.errors import TraceError
from codegen.tracing.rules.table import composite, rule
from codegen.tracing.terms import (
    Term,
    apply,
    are_alike,
    as_float,
    call,
    detached,
    number,
)
from codegen.tracing.values import Value, as_value, broadcast, conform

_RENAMED = {
    "__and__": "bitwise_and",
    "__or__": "bitwise_or",
    "__xor__": "bitwise_xor",
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
    "log_sigmoid": "logsigmoid",
    "max": "maximum",
    "min": "minimum",
}
# Their gradient is finite wherever their operands are.
_HARMLESS = frozenset("add sub mul neg abs where eq ne lt le gt ge".split())
_WRAPPING = frozenset(
    "add sub mul neg pow square bitwise_not bitwise_left_shift".split()
)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def fitted(term: Term, dtype: torch.dtype) -> Term:
    """Of the dtype's kind, and wrapped as a narrow integer would be."""
    if dtype.is_floating_point:
        return as_float(term)
    if dtype == torch.bool:
        if term.op == "number" and isinstance(term.args[0], int | float):
            return number(bool(term.args[0]))
        return term if term.kind == "bool" else apply("ne", term, 0)
    if term.kind != "int" or (dtype.itemsize < 8 and term.op in _WRAPPING):
        return call("cast", term, dtype_name(dtype), kind="int")
    return term


def converted(space: Space, term: Term, dtype: torch.dtype) -> Term:
    """A formula rounds once, so a trip to float32 and back to an argument's dtype goes."""
    if dtype.is_floating_point:
        if dtype == torch.float32 or dtype in space.dtypes and dtype.itemsize > 1:
            return as_float(term)
        return call("cast", term, dtype_name(dtype), kind="float")
    if dtype != torch.bool and dtype.itemsize < 8:
        return call("cast", term, dtype_name(dtype), kind="int")
    return fitted(term, dtype)


def elementwise(
    space: Space, combine: Callable[..., Term], *operands: Any, harmless: bool = True
) -> Value:
    values = [as_value(each) for each in operands]
    masks = [value.mask for value in values if value.mask]
    terms, dims = broadcast(space, values)
    if not masks:
        return Value(combine(*terms), dims)
    for value in values:
        is_full = len(value.dims) == len(dims)
        if value.mask:
            fits = is_full and are_alike(value.mask, masks[0])
            fits = fits and value.at(0) == atoms(dims[0])
        else:
            fits = not is_full or not value.at(0)
        if not fits:
            raise TraceError("`x[mask]` can only meet values picked by the same mask")
    if not harmless:
        # The elements left out are computed too, and must not send back a NaN.
        terms = [
            apply("where", masks[0], t, detached(t)) if t.has_gradient else t
            for t in terms
        ]
    return Value(combine(*terms), dims, masks[0])


def _function(name: str, space: Space, **given: Any) -> Value:
    """Torch's schema and the language's function list their parameters in one order."""
    parameters = max((row.parameters for row in ROWS[name]), key=len)
    values = list(given.values())
    if len(values) > len(parameters):
        raise TraceError(f"the function `{name}` has no `{[*given][-1]}` in formulas")
    operands, options = [], {}
    for (parameter, default), value in zip(parameters.items(), values):
        if default is None:
            operands.append(value)
        elif isinstance(value, Value) or value != ast.literal_eval(default):
            options[parameter] = value
    texts = {key: value for key, value in options.items() if isinstance(value, str)}
    keys = [key for key in options if key not in texts]

    def combine(*terms: Term) -> Term:
        if name == "clamp" and len(keys) == 2:
            return apply(name, *terms)
        named = dict(zip(keys, terms[len(operands) :]))
        return apply(name, *terms[: len(operands)], **named, **texts)

    every = [*operands, *(options[key] for key in keys)]
    return elementwise(space, combine, *every, harmless=name in _HARMLESS)


@rule("elu", selections=True)
def _elu(space: Space, input: Value, alpha: Any) -> Value:
    return _function("elu", space, input=input, alpha=alpha)


@rule("isclose", selections=True)
def _isclose(space: Space, input: Value, other: Value, rtol: Any, atol: Any) -> Value:
    return _function("isclose", space, input=input, other=other, rtol=rtol, atol=atol)


def _binary(name: str, space: Space, input: Value, other: Value) -> Value:
    return _function(name, space, input=input, other=other)


for _name, _rows in ROWS.items():
    if not _name.startswith("_") and _name not in ("elu", "isclose"):
        _own = partial(_function, _rows[0].name)
        rule(f"{_name} special_{_name}", selections=True)(_own)
for _name, _ours in _RENAMED.items():
    _general = _function if _ours == "logsigmoid" else _binary
    rule(_name, selections=True)(partial(_general, _ours))


@rule("rsub", selections=True)
def _rsub(space: Space, input: Value, other: Any, alpha: Any) -> Value:
    return _function("sub", space, input=other, other=input, alpha=alpha)


@rule("where", selections=True)
def _where(space: Space, condition: Value, input: Any, other: Any) -> Value:
    def combine(test: Term, *arms: Term) -> Term:
        return apply("where", fitted(test, torch.bool), *arms)

    return elementwise(space, combine, condition, input, other)


@rule("masked_fill", selections=True)
def _masked_fill(space: Space, input: Value, mask: Value, value: Any) -> Value:
    return _where(space, mask, value, input)


@rule("detach", selections=True)
def _detach(space: Space, input: Value) -> Value:
    return replace(input, term=detached(input.term))


@rule("alias clone contiguous lift_fresh positive resolve_conj conj", selections=True)
@rule("to _to_copy type_as", selections=True)
def _same(space: Space, input: Value, other: Any = None) -> Value:
    """The recorder has converted it already."""
    return input


@rule("convert_element_type", selections=True)
def _convert(space: Space, a: Value, dtype: torch.dtype) -> Value:
    return replace(a, term=converted(space, a.term, dtype))


@rule("copy")
def _copy(space: Space, input: Value, src: Any) -> Value:
    return Value(conform(space, as_value(src), input.dims), input.dims)


@composite("prelu")
def _prelu(input: Tensor, weight: Tensor) -> Tensor:
    shape = [-1, *[1] * (input.dim() - 2)] if input.dim() > 1 else []
    return torch.where(input > 0, input, weight.view(shape) * input)


@composite("glu")
def _glu(input: Tensor, dim: int) -> Tensor:
    value, gate = input.chunk(2, dim)
    return value * gate.sigmoid()
