"""Finds the row of the table of primitives that a call means."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence

from codegen.formula.binding import bind
from codegen.formula.expressions import NONE, Evaluator
from codegen.formula.syntax import FormulaError
from codegen.formula.values import Maybe, StringArgument, Undecided, Value
from codegen.ir import build
from codegen.ir.graph import Node
from codegen.ir.nodes import Present, TextIs
from codegen.ir.primitive import Primitive
from codegen.ir.primitives import PRIMITIVES


def _rows_by_name() -> dict[str, list[Primitive]]:
    rows: dict[str, list[Primitive]] = {}
    for row in PRIMITIVES.values():
        for name in (row.name, *row.aliases):
            rows.setdefault(name, []).append(row)
    return rows


ROWS = _rows_by_name()


def evaluate(evaluator: Evaluator, call: ast.Call, rows: Sequence[Primitive]) -> Node:
    """An optional or `str` argument may leave the row to each call of the op."""
    widest = max(rows, key=lambda row: len(row.parameters))
    optional = [name for name, default in widest.parameters.items() if default]
    places = bind(evaluator, call, list(widest.parameters), optional=optional)
    given = dict(zip(places, evaluator.each(evaluator.value, places.values())))
    fitting = {
        row.key: condition
        for row in rows
        if given.keys() <= row.parameters.keys()
        if evaluator.decided(condition := _fits(evaluator, row, given)) is not False
    }
    if not fitting:
        raise _mismatch(evaluator, call, rows, places)
    key, condition = next(iter(fitting.items()))
    if not evaluator.decided(condition):
        if len(fitting) > 1:
            raise Undecided(condition)
        message = f"`{evaluator.source.quote(call)}` {_needs(rows)}"
        evaluator.scope.require(condition, message)
    row = PRIMITIVES[key]
    with evaluator.scope.assuming(condition):
        operands = [
            _operand(
                evaluator, row, name, places.get(name, call), given.get(name, NONE)
            )
            for name in row.operands
        ]
    return evaluator.apply(call, key, *operands)


def _operand(
    evaluator: Evaluator, row: Primitive, name: str, at: ast.expr, value: Value
) -> Node:
    default = ast.literal_eval(row.parameters[name] or "None")
    if default is not None and isinstance(value, Maybe) and not value.unassigned:
        value = evaluator.or_else(value, build.const(default))
    return evaluator.computable(at, evaluator.node(at, value))


def _is_given(evaluator: Evaluator, value: Value) -> Node:
    if isinstance(value, StringArgument):
        optional = evaluator.scope.arguments[value.name].optional
        return Present(value.name) if optional else build.TRUE
    if isinstance(value, Maybe) and not value.unassigned:
        return value.given
    return build.TRUE


def _fits(evaluator: Evaluator, row: Primitive, given: Mapping[str, Value]) -> Node:
    conditions = []
    for name, default in row.parameters.items():
        value = given.get(name, NONE)
        is_given = _is_given(evaluator, value)
        if name not in row.fixed:
            conditions += [is_given] if default == "None" else []
            continue
        wanted = row.fixed[name]
        if isinstance(value, StringArgument) and wanted is not None:
            same: Node = TextIs(value.name, str(wanted))
        else:
            same = build.const(isinstance(value, str) and value == wanted)
        is_default = default == repr(wanted)
        conditions.append(
            build.any_of([same, build.negate(is_given)]) if is_default else same
        )
    return build.all_of(conditions)


def _words(rows: Sequence[Primitive]) -> dict[str, list[str]]:
    """The values of each parameter that takes strings."""
    names = (
        n for row in rows for n, word in row.fixed.items() if isinstance(word, str)
    )
    return {
        name: list(dict.fromkeys(repr(row.fixed[name]) for row in rows))
        for name in names
    }


def _needs(rows: Sequence[Primitive]) -> str:
    for name, words in _words(rows).items():
        return f"needs `{name}` to be {' or '.join(words)}"
    names = [f"`{n}`" for n, default in rows[0].parameters.items() if default == "None"]
    return f"needs a value for {' or '.join(names)}"


def _mismatch(
    evaluator: Evaluator,
    call: ast.Call,
    rows: Sequence[Primitive],
    places: Mapping[str, ast.expr],
) -> FormulaError:
    at = next((places[name] for name in _words(rows) if name in places), call)
    return evaluator.error(at, f"`{rows[0].name}` {_needs(rows)}")
