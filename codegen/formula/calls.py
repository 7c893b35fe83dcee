"""Evaluates the function calls of a formula."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial

from codegen.errors import suggestion
from codegen.formula import advice, axis_calls, nodes, pointwise_calls, reduction_calls
from codegen.formula.binding import bind
from codegen.formula.expressions import Evaluator
from codegen.formula.graph import make
from codegen.formula.pointwise_calls import ROWS
from codegen.formula.values import Empty, Maybe, Value
from runtime.dtypes import DTYPES


def _where(evaluator: Evaluator, call: ast.Call) -> Value:
    given = bind(evaluator, call, ["condition", "input", "other"])
    condition = evaluator.number(given["condition"])
    if condition.kind != "bool":
        raise evaluator.error(
            given["condition"], "the condition must be a bool, such as `x != 0`"
        )
    arms = evaluator.each(evaluator.moved, [given["input"], given["other"]])
    return nodes.where(condition, *evaluator.alike(call, arms))


def _default(evaluator: Evaluator, call: ast.Call) -> Value:
    given = bind(evaluator, call, ["input", "value"])
    optional = evaluator.value(given["input"])
    if not isinstance(optional, Maybe) or optional.unassigned:
        node = evaluator.node(given["input"], optional)
        evaluator.value(given["value"])
        return node
    with evaluator.scope.assuming(nodes.negate(optional.given)):
        fallback = evaluator.moved(given["value"])
    node, fallback = evaluator.alike(call, [optional.node, fallback])
    if all(map(evaluator.scope.extents.of, (node, fallback))):
        # Which of the two it is may decide its shape.
        return evaluator.or_else(Maybe(node, optional.given), fallback)
    return nodes.branch(optional.given, node, fallback)


def _detach(evaluator: Evaluator, call: ast.Call) -> Value:
    return nodes.wrap(
        "detach", evaluator.moved(bind(evaluator, call, ["input"])["input"])
    )


def _empty(evaluator: Evaluator, call: ast.Call) -> Value:
    bind(evaluator, call, [])
    return Empty()


def _cast(evaluator: Evaluator, call: ast.Call) -> Value:
    given = bind(evaluator, call, ["input", "dtype"])
    node, shapes = evaluator.number(given["input"]), evaluator.scope.shapes
    match given["dtype"]:
        case ast.Name(id=dtype) if dtype in DTYPES:
            if dtype == "bool":
                return nodes.convert(node, "bool")
            args = []
        case ast.Attribute(value=ast.Name(id=name) as owner, attr="dtype") if (
            name in shapes.arguments
        ):
            evaluator.node(owner, evaluator.scope.argument(name))
            dtype, args = f"@{name}", [make("dtype_of", "int", attr=name)]
            if shapes.dtype_class(dtype) == "any":
                raise evaluator.error(owner, "cannot cast to the dtype of an `any`")
            if shapes.kind(dtype) == "bool":
                return nodes.convert(node, "bool")
        case other:
            word = evaluator.source.quote(other)
            raise evaluator.error(
                other,
                "expected a dtype such as `int32`, or a tensor argument's as `x.dtype`"
                + suggestion(word, DTYPES),
            )
    kind = shapes.kind(dtype)
    node = nodes.convert(node, "float" if "float" in (kind, node.kind) else "int")
    return make("cast", kind, [node, *args], dtype)


FUNCTIONS: dict[str, Callable[[Evaluator, ast.Call], Value]] = {
    "where": _where,
    "default": _default,
    "detach": _detach,
    "empty": _empty,
    "cast": _cast,
    **{h: partial(reduction_calls.evaluate, h) for h in reduction_calls.REDUCTIONS},
    **axis_calls.FUNCTIONS,
}

FUNCTION_NAMES = (*FUNCTIONS, *(name for name in ROWS if not name.startswith("_")))


def evaluate_call(evaluator: Evaluator, call: ast.Call, private: bool = False) -> Value:
    """`private` admits the rows that only the table itself may call."""
    if isinstance(call.func, ast.Attribute):
        name = call.func.attr
        message = f"functions are called by their name alone, as `{name}(x)`"
        if name not in FUNCTION_NAMES:
            message = advice.for_function(name, FUNCTION_NAMES)
        raise evaluator.error(call.func, message)
    if not isinstance(call.func, ast.Name):
        raise evaluator.error(call.func, "expected the name of a function")
    name = call.func.id
    if name in FUNCTIONS:
        return FUNCTIONS[name](evaluator, call)
    if name in ROWS and (private or not name.startswith("_")):
        return pointwise_calls.evaluate(evaluator, call, ROWS[name])
    raise evaluator.error(call.func, advice.for_function(name, FUNCTION_NAMES))
