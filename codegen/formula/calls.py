"""Evaluates the function calls of a formula."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from codegen import limits, ops
from codegen.formula import advice, pointwise_calls, value_calls
from codegen.formula.expressions import Evaluator
from codegen.formula.op import Selector
from codegen.formula.patterns import integer_literal
from codegen.formula.pointwise_calls import ROWS
from codegen.formula.syntax import Source
from codegen.formula.values import Value
from codegen.spec.model import Entry
from codegen.spec.tensors import axes_by_name

FUNCTIONS = value_calls.FUNCTIONS | ops.FUNCTIONS

FUNCTION_NAMES = (*FUNCTIONS, *(name for name in ROWS if not name.startswith("_")))


def evaluate_call(evaluator: Evaluator, call: ast.Call) -> Value:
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
        return FUNCTIONS[name].evaluate(evaluator, call)
    if name in ROWS and not name.startswith("_"):
        return pointwise_calls.evaluate(evaluator, call, ROWS[name])
    raise evaluator.error(call.func, advice.for_function(name, FUNCTION_NAMES))


def read_selectors(entry: Entry, sources: Sequence[Source]) -> list[Selector]:
    """The `dim`s that these formulas pick axes by."""
    types = {a.name.value: a.type for a in entry.signature.arguments}
    axes = axes_by_name(entry.tensors, entry.axes)
    found: dict[str | int, None] = {}
    for source in sources:
        parts = (n for statement in source.statements for n in ast.walk(statement))
        for place in (place for part in parts for place in dim_places(part)):
            literal = integer_literal(place)
            if literal is not None and abs(literal) <= 64:
                found[literal] = None
            elif isinstance(place, ast.Name) and place.id not in axes:
                if types.get(place.id) in ("int", "SymInt", "int[]"):
                    found[place.id] = None
            if len(found) > limits.DIMS:
                message = f"an op may have at most {limits.DIMS} `dim`s"
                raise source.error(place, message)
    return [Selector(dim) for dim in found]


def dim_places(part: ast.AST) -> list[ast.expr]:
    match part:
        case ast.Call(func=ast.Name(id=name)) if name in FUNCTIONS:
            return FUNCTIONS[name].dims(part)
    return []
