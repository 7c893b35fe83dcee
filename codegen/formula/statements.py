"""Runs a formula's statements along one path."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple

from codegen.formula import assignments, list_values, writes
from codegen.formula.expressions import NONE, OPERATORS, UNASSIGNED, Evaluator
from codegen.formula.loops import run_loop, step_name
from codegen.formula.syntax import assigned_names, is_write
from codegen.formula.values import Broken, DimList, Maybe, Reported, Undecided, Value
from codegen.ir import build
from codegen.ir.graph import Node

NO_RETURN = "the formula can end here without a value; add a `return`"
_INSTEAD: dict[type, str] = {
    ast.While: "; a loop has a known length, as `for _ in range(n)`",
    ast.Assert: "; conditions go under `checks`",
    ast.Raise: "; conditions go under `checks`",
    ast.FunctionDef: "; write the function's body alone",
    ast.Import: "; torch's functions are there already, as `exp(x)`",
    ast.ImportFrom: "; torch's functions are there already, as `exp(x)`",
    ast.AnnAssign: "; leave out the annotation",
}


class Returned(NamedTuple):
    at: ast.expr
    value: Value


def run(evaluator: Evaluator) -> Returned | None:
    """What the formula returns. A last line that is an expression is returned.

    Mistakes in the lines before it go to the scope's `errors`.
    """
    *body, last = evaluator.source.statements
    if isinstance(last, ast.Expr):
        last = ast.copy_location(ast.Return(last.value), last)
    outcome = _block(evaluator, [*body, last])
    if outcome is None and evaluator.scope.errors:
        raise Reported
    if outcome is None or outcome.value is None:
        return None
    value = evaluator.value(outcome.value)
    return None if value is NONE else Returned(outcome.value, value)


def _block(evaluator: Evaluator, block: Sequence[ast.stmt]) -> ast.Return | None:
    scope = evaluator.scope
    for statement, following in zip(block, [*block[1:], None], strict=False):
        scope.statements += 1
        if isinstance(statement, ast.Return):
            if following:
                message = "this line is never reached, since the one above returns"
                scope.errors.append(evaluator.error(following, message))
            return statement
        with scope.attempt():
            if returned := _statement(evaluator, statement):
                return returned
            continue
        scope.variables.update(dict.fromkeys(assigned_names(statement), Broken()))
    return None


def _statement(evaluator: Evaluator, statement: ast.stmt) -> ast.Return | None:
    match statement:
        case ast.If():
            return _if(evaluator, statement)
        case ast.For():
            run_loop(evaluator, statement, _block)
        case ast.Assign(targets=targets, value=expression):
            value = evaluator.value(expression)
            for target in targets:
                _assign(evaluator, target, expression, value)
        case ast.AugAssign(target=target, op=op, value=expression) if (
            type(op) in OPERATORS
        ):
            old: ast.expr = target
            if is_write(target, evaluator.scope.counter):
                if writes.has_indices(target):
                    writes.accumulate(evaluator, target, op, expression)
                    return None
                old = target.value
            operands = evaluator.each(evaluator.number, [old, expression])
            value = evaluator.apply(target, OPERATORS[type(op)], *operands)
            _assign(evaluator, target, expression, evaluator.scope.met(value))
        case ast.Pass():
            pass
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr="append"))):
            step = f"y[{evaluator.scope.counter or 't'}] = value"
            message = f"a formula has no lists; in a loop, `{step}` collects the steps"
            raise evaluator.error(statement, message)
        case ast.Expr():
            raise evaluator.error(
                statement, "this value is not used; assign it, or `return` it"
            )
        case _:
            hint = _INSTEAD.get(type(statement), "")
            raise evaluator.error(
                statement,
                f"a formula holds only assignments, `if`, `for` and `return`{hint}",
            )
    return None


def _if(evaluator: Evaluator, statement: ast.If) -> ast.Return | None:
    scope, test = evaluator.scope, None
    with scope.attempt():
        test = evaluator.condition(statement.test)
    if test is None:
        _search_arms(evaluator, statement)
        raise Reported
    if (answer := evaluator.decided(test)) is not None:
        return _block(evaluator, statement.body if answer else statement.orelse)
    parts = ast.walk(statement)
    if any(isinstance(n, ast.Return) or is_write(n, scope.counter) for n in parts):
        raise Undecided(test)
    before, passes, arms = scope.variables, scope.passes, []
    for holds, block in (
        (test, statement.body),
        (build.negate(test), statement.orelse),
    ):
        scope.variables = dict(before)
        with scope.assuming(holds):
            _block(evaluator, block)
        arms.append(scope.variables)
    if scope.passes != passes:
        raise Undecided(test)
    scope.variables = {}
    for name in {**arms[0], **arms[1]}:
        a, b = (arm.get(name, UNASSIGNED) for arm in arms)
        _bind(evaluator, name, evaluator.merge(statement, test, a, b))
    return None


def _search_arms(evaluator: Evaluator, statement: ast.If) -> None:
    """Looks for more mistakes under an `if` whose condition has one."""
    scope = evaluator.scope
    before, scope.lacks_facts = scope.variables, True
    for block in (statement.body, statement.orelse):
        scope.variables = dict(before)
        with scope.attempt():
            if (returned := _block(evaluator, block)) and returned.value:
                evaluator.value(returned.value)
    scope.variables = before


def _bind(evaluator: Evaluator, name: str, value: Value) -> None:
    evaluator.scope.variables[name] = value
    node = value.node if isinstance(value, Maybe) else value
    if isinstance(node, Node) and node.args:
        evaluator.scope.names.setdefault(node, name.removesuffix(step_name("")))


def _local(evaluator: Evaluator, target: ast.Name) -> str:
    scope, name = evaluator.scope, target.id
    is_size = name in scope.shapes.axes and name not in scope.shapes.arguments
    if is_size or (name in build.CONSTANTS and name not in scope.arguments):
        what = "an axis" if name in scope.shapes.axes else "a constant"
        raise evaluator.error(target, f"`{name}` is {what}; choose another name")
    if name in scope.arguments and scope.arguments[name].written:
        advice = (
            "carry a local, and write it after the loop"
            if scope.loop
            else f"use `{name}[...] = value`"
        )
        raise evaluator.error(target, f"`{name}` is written to; {advice}")
    return name


def _assign(evaluator: Evaluator, target: ast.expr, at: ast.expr, value: Value) -> None:
    scope = evaluator.scope
    if scope.loop:
        scope.loop.check(evaluator, at, value)
    match target:
        case ast.Name():
            _bind(evaluator, _local(evaluator, target), value)
            assignments.note(evaluator, target, value)
        case ast.Subscript(
            value=ast.Name() as made
        ) if scope.loop and scope.loop.is_step(target):
            _bind(
                evaluator, step_name(_local(evaluator, made)), evaluator.node(at, value)
            )
            assignments.note(evaluator, target, value)
        case ast.Tuple(elts=targets) | ast.List(elts=targets):
            if isinstance(value, DimList):
                value = list_values.unpacked(evaluator, at, value, len(targets))
            count = len(value) if isinstance(value, tuple) else 1
            if not isinstance(value, tuple) or count != len(targets):
                message = f"{len(targets)} names cannot take {count} value(s)"
                if evaluator.source.quote(at).startswith(("cummax(", "cummin(")):
                    message += "; a scan gives no positions"
                raise evaluator.error(target, message)
            for part, item in zip(targets, value, strict=True):
                _assign(evaluator, part, at, item)
        case ast.Subscript(value=ast.Name()):
            writes.assign(evaluator, target, at, evaluator.node(at, value))
        case _:
            raise evaluator.error(target, writes.ASSIGNABLE)
