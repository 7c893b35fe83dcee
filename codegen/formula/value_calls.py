"""The functions that choose, convert or stand for a value, and are no primitives."""

from __future__ import annotations

import ast

from codegen.formula import list_values
from codegen.formula.axes import Function
from codegen.formula.binding import bind
from codegen.formula.expressions import Evaluator
from codegen.formula.values import DimList, Empty, Maybe, Value
from codegen.ir import build


def _where(evaluator: Evaluator, call: ast.Call) -> Value:
    given = bind(evaluator, call, ["condition", "input", "other"])
    condition = evaluator.number(given["condition"])
    if condition.kind != "bool":
        raise evaluator.error(
            given["condition"], "the condition must be a bool, such as `x != 0`"
        )
    arms = evaluator.each(evaluator.moved, [given["input"], given["other"]])
    return build.where(condition, *evaluator.alike(call, arms))


def _default(evaluator: Evaluator, call: ast.Call) -> Value:
    given = bind(evaluator, call, ["input", "value"])
    optional = evaluator.value(given["input"])
    if not isinstance(optional, Maybe) or optional.unassigned:
        node = evaluator.node(given["input"], optional)
        evaluator.value(given["value"])
        return node
    with evaluator.scope.assuming(build.negate(optional.given)):
        fallback = evaluator.moved(given["value"])
    node, fallback = evaluator.alike(call, [optional.node, fallback])
    if all(map(evaluator.scope.extents.of, (node, fallback))):
        # Which of the two it is may decide its shape.
        return evaluator.or_else(Maybe(node, optional.given), fallback)
    return build.branch(optional.given, node, fallback)


def _detach(evaluator: Evaluator, call: ast.Call) -> Value:
    return build.detach(evaluator.moved(bind(evaluator, call, ["input"])["input"]))


def _empty(evaluator: Evaluator, call: ast.Call) -> Value:
    bind(evaluator, call, [])
    return Empty()


def _len(evaluator: Evaluator, call: ast.Call) -> Value:
    place = bind(evaluator, call, ["list"])["list"]
    if not isinstance(listed := evaluator.value(place), DimList):
        message = "`len` takes a list argument; use an axis's name for its size, or `size(A, B)`"
        raise evaluator.error(place, message)
    return list_values.length(evaluator, place, listed)


def _limits(evaluator: Evaluator, call: ast.Call) -> Value:
    word = evaluator.source.quote(call)
    raise evaluator.error(call, f"pick one of its numbers, as `{word}.max`")


FUNCTIONS = {
    "where": Function(_where),
    "default": Function(_default),
    "detach": Function(_detach),
    "empty": Function(_empty),
    "len": Function(_len),
    "finfo": Function(_limits),
    "iinfo": Function(_limits),
}
