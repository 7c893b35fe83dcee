"""The items and the length of an `int[]`, `float[]` or `bool[]` argument."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, cast

from codegen.formula.patterns import integer_literal
from codegen.formula.values import DimList
from codegen.ir import build
from codegen.ir.graph import Node
from codegen.ir.nodes import ItemOf, LengthOf, Present
from runtime.dtypes import Kind

if TYPE_CHECKING:
    from codegen.formula.expressions import Evaluator


def length(evaluator: Evaluator, at: ast.expr, listed: DimList) -> Node:
    scope, name = evaluator.scope, listed.name
    if scope.arguments[name].optional and not scope.certain(Present(name)):
        raise evaluator.error(
            at, f"`{name}` may be None here; use `if {name} is not None`"
        )
    return LengthOf(name)


def _item(evaluator: Evaluator, listed: DimList, place: int) -> Node:
    kind = evaluator.scope.arguments[listed.name].type.removesuffix("[]")
    return ItemOf(listed.name, place, cast(Kind, kind))


def item(evaluator: Evaluator, subscript: ast.Subscript, listed: DimList) -> Node:
    place = integer_literal(subscript.slice)
    if place is None or abs(place) > 64:
        message = f"a list takes a constant place, as `{listed.name}[0]`"
        raise evaluator.error(subscript.slice, message)
    count = place + 1 if place >= 0 else -place
    enough = build.apply("ge", length(evaluator, subscript, listed), build.const(count))
    evaluator.scope.require(enough, f"{listed.name} must have at least {count} item(s)")
    return _item(evaluator, listed, place)


def unpacked(
    evaluator: Evaluator, at: ast.expr, listed: DimList, count: int
) -> tuple[Node, ...]:
    fits = build.apply("eq", length(evaluator, at, listed), build.const(count))
    evaluator.scope.require(fits, f"{listed.name} must have {count} item(s)")
    return tuple(_item(evaluator, listed, place) for place in range(count))
