"""`size`, `arange` and `within`."""

from __future__ import annotations

import ast

from codegen.formula import segments
from codegen.formula.axes import Function, all_axes, axis_places, named_by
from codegen.formula.binding import bind
from codegen.formula.expressions import Evaluator
from codegen.formula.patterns import integer_literal
from codegen.formula.values import Value
from codegen.ir import build
from codegen.ops.jagged import ragged


def _all_places(call: ast.Call) -> list[ast.expr]:
    return axis_places(call, call.args)


def _size(evaluator: Evaluator, call: ast.Call) -> Value:
    bind(evaluator, call, ["axis"], variadic=True)
    jagged, others = segments.split_within(evaluator, _all_places(call), None)
    size = build.size(all_axes(evaluator, others, None))
    return build.simplified("mul", segments.lengths(jagged), size) if jagged else size


def _arange(evaluator: Evaluator, call: ast.Call) -> Value:
    place = bind(evaluator, call, ["axis"])["axis"]
    if jagged := segments.within(evaluator, place, None):
        return ragged(jagged, "before")
    if integer_literal(place) is not None and not evaluator.scope.shapes.dots:
        raise evaluator.error(place, "`arange` takes an axis by name, as `arange(D)`")
    axes = named_by(evaluator, place, None)
    return build.position(evaluator.scope.shapes.ordered(axes))


def _within(evaluator: Evaluator, call: ast.Call) -> Value:
    message = "`within(L)` stands for an axis, as in `sum(x, within(L))`"
    raise evaluator.error(call, message)


FUNCTIONS = {
    "within": Function(_within, _all_places),
    "size": Function(_size, _all_places),
    "arange": Function(_arange, _all_places),
}
