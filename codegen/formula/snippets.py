"""Evaluates the formulas that the tables of primitives and folds are written in."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from functools import cache

from codegen.errors import Text
from codegen.formula import pointwise_calls, value_calls
from codegen.formula.expressions import Evaluator
from codegen.formula.op import Shapes
from codegen.formula.scope import Scope
from codegen.formula.syntax import Source
from codegen.formula.values import Value
from codegen.ir.graph import Node


@cache
def _source(text: str) -> Source:
    return Source(Text(text))


def evaluate(
    text: str,
    values: Mapping[str, Node],
    functions: Mapping[str, Callable[[Node], Node]] | None = None,
) -> Node:
    """The text may call any pointwise function, private ones too, and `functions`."""

    def evaluate_call(evaluator: Evaluator, call: ast.Call) -> Value:
        assert isinstance(call.func, ast.Name)
        name = call.func.id
        if functions and name in functions:
            return functions[name](evaluator.number(call.args[0]))
        if name in value_calls.FUNCTIONS:
            return value_calls.FUNCTIONS[name].evaluate(evaluator, call)
        return pointwise_calls.evaluate(evaluator, call, pointwise_calls.ROWS[name])

    scope = Scope(None, Shapes({}, (), {}, {}), [])
    scope.computes_on_any = True
    scope.variables.update(values)
    source = _source(text)
    return Evaluator(scope, source, evaluate_call).moved(source.expression)
