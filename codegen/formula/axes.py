"""Reads the axes that a call names."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import NamedTuple

from codegen.formula import advice, own_shapes
from codegen.formula.expressions import Evaluator
from codegen.formula.patterns import describe_axes, integer_literal
from codegen.formula.syntax import is_within
from codegen.formula.values import Broken, Reported, Value
from codegen.ir.graph import Axes, Node


class Function(NamedTuple):
    """A function of formulas. `dims` finds the places where it takes a call-time `dim`."""

    evaluate: Callable[[Evaluator, ast.Call], Value]
    dims: Callable[[ast.Call], list[ast.expr]] = lambda call: []


def axis_places(call: ast.Call, positional: Sequence[ast.expr]) -> list[ast.expr]:
    """Each axis among `positional` and under `dim=`, with tuples and lists opened."""
    given = [*positional, *(k.value for k in call.keywords if k.arg == "dim")]
    nested = (e.elts if isinstance(e, ast.Tuple | ast.List) else [e] for e in given)
    return [expression for group in nested for expression in group]


def named_by(evaluator: Evaluator, place: ast.expr, of: Node | None) -> Axes:
    """The axes that one expression names. `of` is the value that must have them."""
    scope, shapes = evaluator.scope, evaluator.scope.shapes
    word = evaluator.source.quote(place)
    if is_within(place):
        message = (
            f"this needs an axis of one length, which `{word}` is not; `gather` pads it"
        )
        raise evaluator.error(place, message)
    if scope.loop and scope.loop.is_trial:
        of = None
    selector = word if isinstance(place, ast.Name) else integer_literal(place)
    if selector is not None and any(selector == s.dim for s in shapes.selectors):
        if isinstance(selector, str) and scope.variables[word] == Broken():
            raise Reported
        if isinstance(selector, str) and scope.variables[word] != scope.argument(word):
            raise evaluator.error(
                place, f"`{word}` was reassigned, so it names no axis"
            )
        if not shapes.dots or (of is not None and not scope.is_plain(of)):
            has = f", not {describe_axes(of.axes, shapes)}" if of else ""
            raise evaluator.error(
                place,
                f"`{word}` picks axes only from a value with the plain axes [...]{has}; "
                "name the axis under `tensors` instead",
            )
        which = own_shapes.selector(scope, selector, of)
        return frozenset(a for a in shapes.dots if which in shapes.axes[a].picked_by)
    if word == "..." and shapes.dots:
        axes = frozenset(shapes.dots)
    elif word in shapes.axes:
        axes = frozenset([word])
    else:
        raise evaluator.error(place, advice.for_axis(word, shapes.axes))
    if of is not None and not axes <= of.axes.union(scope.extents.of(of)):
        has = describe_axes(of.axes, shapes)
        raise evaluator.error(place, f"the value has no axis `{word}`; it has {has}")
    return axes


def all_axes(evaluator: Evaluator, places: Sequence[ast.expr], of: Node | None) -> Axes:
    found: Axes = frozenset()
    for place in places:
        axes = named_by(evaluator, place, of)
        if axes <= found:
            raise evaluator.error(place, "this axis is named twice")
        found |= axes
    return found


def one_axis(evaluator: Evaluator, place: ast.expr, of: Node | None) -> str:
    shapes = evaluator.scope.shapes
    word = evaluator.source.quote(place)
    is_argument = word in evaluator.scope.arguments and word not in shapes.axes
    if is_argument or integer_literal(place) is not None:
        raise evaluator.error(place, "expected one axis, by its name under `tensors`")
    axis, *rest = named_by(evaluator, place, of)
    if rest or shapes.axes[axis].form != "one":
        raise evaluator.error(place, f"expected one axis, but `{word}` can be several")
    return axis
