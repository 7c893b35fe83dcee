"""Reductions, softmaxes, scans and sorts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from codegen.tracing.axes import Dim, Space, flat
from codegen.tracing.errors import TraceError
from codegen.tracing.rules.table import composite, rule
from codegen.tracing.sizes import Number
from codegen.tracing.terms import Over, Term, apply, as_float, call, number, position
from codegen.tracing.values import Value, solid, spread
from runtime.dtypes import Kind

Dims = int | Sequence[int] | None
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("any", "all"), "bool"),
    **dict.fromkeys(("argmax", "argmin"), "int"),
    **dict.fromkeys("mean var std norm logsumexp logcumsumexp".split(), "float"),
}
_KEEP_ONE_ELEMENT = ("sum", "prod", "mean", "amax", "amin", "any", "all", "logsumexp")
# What stands in for the elements that a mask leaves out.
_NEUTRAL = {"sum": 0, "mean": 0, "prod": 1, "any": False, "all": True}
_FLOAT_NEUTRAL = {**_NEUTRAL, "amax": -math.inf, "amin": math.inf}


def _kind(name: str, term: Term) -> Kind:
    counts = term.kind == "bool" and name.endswith(("sum", "prod"))
    return _KINDS.get(name, "int" if counts else term.kind)


def fold(name: str, term: Term, axes: Dim, **options: Any) -> Term:
    named: dict[str, Any] = {key: number(value) for key, value in options.items()}
    kind = _kind(name, term)
    return call(name, spread(term, axes), Over(axes), kind=kind, drops=axes, **named)


def _places(input: Value, dim: Dims) -> set[int]:
    asked = [dim] if isinstance(dim, int) else dim or range(len(input.dims))
    return {input.place(each) for each in asked}


def _left(input: Value, places: set[int], keepdim: bool) -> tuple[Dim, ...]:
    marked = [() if p in places else dim for p, dim in enumerate(input.dims)]
    return tuple(dim for p, dim in enumerate(marked) if keepdim or p not in places)


def _reduced(
    name: str, space: Space, input: Value, dim: Dims, keepdim: bool, **options: Any
) -> Value:
    places = _places(input, dim)
    axes, left = flat(map(input.at, sorted(places))), _left(input, places, keepdim)
    term = input.term
    if name in ("any", "all") and term.kind != "bool":
        term = apply("ne", term, 0)
    if input.mask and 0 in places:
        neutral = _FLOAT_NEUTRAL if term.kind == "float" else _NEUTRAL
        if name not in neutral:
            raise TraceError(f"`{name}` of `x[mask]` cannot be said in a formula")
        term = apply("where", input.mask, term, neutral[name])
        if name == "mean":
            total, count = fold("sum", term, axes), fold("sum", input.mask, axes)
            return Value(apply("div", total, count), left)
        return Value(fold(name, term, axes), left)
    if axes or name not in _KEEP_ONE_ELEMENT:
        term = fold(name, term, axes or (space.axis(1, "One"),), **options)
    return Value(term, left, input.mask)


def _plain(
    name: str, space: Space, input: Value, dim: Dims = None, keepdim: bool = False
) -> Value:
    return _reduced(name, space, input, dim, keepdim)


def _deviation(
    name: str,
    space: Space,
    input: Value,
    dim: Dims = None,
    keepdim: bool = False,
    unbiased: bool = True,
    correction: Number = None,
) -> Value:
    correction = int(unbiased) if correction is None else correction
    options = {} if correction == 1 else {"correction": correction}
    return _reduced(name, space, input, dim, keepdim, **options)


def _with_mean(
    name: str,
    space: Space,
    input: Value,
    dim: Dims = None,
    keepdim: bool = False,
    unbiased: bool = True,
    correction: Number = None,
) -> tuple[Value, Value]:
    deviation = _deviation(name, space, input, dim, keepdim, unbiased, correction)
    return deviation, _plain("mean", space, input, dim, keepdim)


@rule("linalg_vector_norm")
def _vector_norm(
    space: Space, input: Value, ord: Number, dim: Dims, keepdim: bool
) -> Value:
    return _reduced(
        "norm", space, input, dim, keepdim, **({} if ord == 2 else {"p": ord})
    )


@rule("norm")
def _norm(
    space: Space, input: Value, p: Number, dim: Dims = None, keepdim: bool = False
) -> Value:
    return _vector_norm(space, input, 2 if p is None else p, dim, keepdim)


def _arg_extreme(
    name: str, space: Space, input: Value, dim: int | None, keepdim: bool
) -> Value:
    left = _left(input, _places(input, dim), keepdim)
    if dim is None:
        input, dim = Value(input.term, (flat(input.dims),)), 0
    input, axis = solid(space, input, dim)
    return Value(fold(name, input.term, (axis,)), left)


def _extreme(
    name: str, space: Space, input: Value, dim: int, keepdim: bool
) -> tuple[Value, Value]:
    values = _plain(f"a{name}", space, input, dim, keepdim)
    return values, _arg_extreme(f"arg{name}", space, input, dim, keepdim)


def _overall(name: str, space: Space, input: Value) -> Value:
    return _plain(name, space, input)


def _softmax(name: str, space: Space, input: Value, dim: int) -> Value:
    axes = input.at(dim)
    if not axes:
        one = (space.axis(1, "One"),)
        alone = call(name, spread(input.term, one), Over(one), kind="float")
        return replace(input, term=fold("sum", alone, one))
    term = call(name, spread(input.term, axes), Over(axes), kind="float")
    return replace(input, term=term)


def _internal_softmax(
    name: str, space: Space, input: Value, dim: int, half_to_float: bool
) -> Value:
    return _softmax(name, space, input, dim)


def _scan(name: str, space: Space, input: Value, dim: int) -> Value:
    if not input.at(dim):
        return input
    input, axis = solid(space, input, dim)
    term = as_float(input.term) if name == "logcumsumexp" else input.term
    return replace(input, term=call(name, term, (axis,), kind=_kind(name, term)))


def _running_extreme(
    name: str, space: Space, input: Value, dim: int
) -> tuple[Value, Value]:
    input, axis = solid(space, input, dim)
    best = _scan(name, space, input, dim)
    is_new = apply("eq", input.term, best.term)
    if input.term.kind == "float":
        is_new = apply("bitwise_or", is_new, apply("isnan", input.term))
    places = replace(input, term=apply("where", is_new, position((axis,)), 0))
    return best, _scan("cummax", space, places, dim)


for _name in _KEEP_ONE_ELEMENT:
    rule(_name, selections=True)(partial(_plain, _name))
for _name in ("var", "std"):
    rule(_name)(partial(_deviation, _name))
    rule(f"{_name}_mean")(partial(_with_mean, _name))
for _name in ("max", "min"):
    rule(_name)(partial(_extreme, _name))
    rule(_name, selections=True)(partial(_overall, f"a{_name}"))
    rule(f"arg{_name}")(partial(_arg_extreme, f"arg{_name}"))
    rule(f"cum{_name}")(partial(_running_extreme, f"cum{_name}"))
for _name in ("softmax", "log_softmax"):
    rule(f"{_name} special_{_name}")(partial(_softmax, _name))
    rule(f"_{_name}")(partial(_internal_softmax, _name))
for _name in ("cumsum", "cumprod", "logcumsumexp"):
    rule(_name)(partial(_scan, _name))


def _values_and_places(both: Term, dims: tuple[Dim, ...]) -> tuple[Value, Value]:
    values = call("item", both, "0", kind=both.kind)
    return Value(values, dims), Value(call("item", both, "1", kind="int"), dims)


@rule("sort")
def _sort(
    space: Space, input: Value, dim: int, descending: bool, stable: bool | None = None
) -> tuple[Value, Value]:
    input, axis = solid(space, input, dim)
    options: dict[str, Any] = {"descending": "True"} if descending else {}
    both = call("sort", input.term, (axis,), kind=input.term.kind, **options)
    return _values_and_places(both, input.dims)


@rule("topk")
def _topk(
    space: Space, input: Value, k: Number, dim: int, largest: bool, sorted: bool
) -> tuple[Value, Value]:
    input, axis = solid(space, input, dim)
    best = space.axis(k, "K")
    best.is_solid = True
    space.keep_apart([*flat(input.dims), best])
    options: dict[str, Any] = {} if largest else {"largest": "False"}
    args, kind = (input.term, (axis,), (best,)), input.term.kind
    both = call("topk", *args, kind=kind, drops=[axis], adds=[best], **options)
    return _values_and_places(both, input.with_dim(dim, [(best,)]).dims)


@composite("kthvalue")
def _kthvalue(input: Tensor, k: int, dim: int, keepdim: bool) -> tuple[Tensor, ...]:
    picked = (each.select(dim, k - 1) for each in input.sort(dim))
    return tuple(each.unsqueeze(dim) if keepdim else each for each in picked)


@composite("median")
def _median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return _median(input.flatten(), 0)[0]
    # A NaN sorts last, and is the median of any row that has one.
    middle = _kthvalue(input, (input.shape[dim] + 1) // 2, dim, keepdim)
    last = _kthvalue(input, input.shape[dim], dim, keepdim)
    return tuple(torch.where(last[0].isnan(), *pair) for pair in zip(last, middle))


@composite("cdist")
def _cdist(x1: Tensor, x2: Tensor, p: float) -> Tensor:
    return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


@composite("histc")
def _histc(input: Tensor, bins: int, min: float, max: float) -> Any:
    """With equal bounds, torch takes them from the values."""
    if min == max:
        return NotImplemented
    values = input.detach().reshape(-1, 1)
    places = ((values - min) * bins / (max - min)).floor().clamp_max(bins - 1)
    hits = places == torch.arange(bins, device=input.device)
    return (hits & (values <= max)).sum(0)
