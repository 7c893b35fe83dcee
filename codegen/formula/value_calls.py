"""The functions that choose, convert or stand for a value, and are no primitives."""

from __future__ import annotations

import ast

from codegen.errors import suggestion
from codegen.formula.axes import Function
from codegen.formula.binding import bind
from codegen.formula.expressions import Evaluator
from codegen.formula.values import Empty, Maybe, Value
from codegen.ir import build
from runtime.dtypes import DTYPES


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


def _cast(evaluator: Evaluator, call: ast.Call) -> Value:
    given = bind(evaluator, call, ["input", "dtype"])
    node, shapes = evaluator.number(given["input"]), evaluator.scope.shapes
    match given["dtype"]:
        case ast.Name(id=dtype) if dtype in DTYPES:
            if dtype == "bool":
                return build.convert(node, "bool")
        case ast.Attribute(value=ast.Name(id=name) as owner, attr="dtype") if (
            name in shapes.arguments
        ):
            evaluator.node(owner, evaluator.scope.argument(name))
            dtype = f"@{name}"
            if shapes.dtype_class(dtype) == "any":
                raise evaluator.error(owner, "cannot cast to the dtype of an `any`")
            if shapes.kind(dtype) == "bool":
                return build.convert(node, "bool")
        case other:
            word = evaluator.source.quote(other)
            raise evaluator.error(
                other,
                "expected a dtype such as `int32`, or a tensor argument's as `x.dtype`"
                + suggestion(word, DTYPES),
            )
    kind = shapes.kind(dtype)
    node = build.convert(node, "float" if "float" in (kind, node.kind) else "int")
    return build.cast(node, dtype, kind)


FUNCTIONS = {
    "where": Function(_where),
    "default": Function(_default),
    "detach": Function(_detach),
    "empty": Function(_empty),
    "cast": Function(_cast),
}
