"""Reads the indices of gathers, scatters and writes, and checks them."""

from __future__ import annotations

import ast

from codegen.formula import segments
from codegen.formula.expressions import Evaluator
from codegen.formula.op import Jagged
from codegen.ir import build
from codegen.ir.graph import Node
from codegen.ir.nodes import Const, Fault


def read_index(evaluator: Evaluator, place: ast.expr) -> Node:
    index = evaluator.number(place)
    if index.kind != "int":
        raise evaluator.error(
            place,
            f"an index must be an integer, not a {index.kind}; "
            "declare an index tensor with the class `index`",
        )
    return index


def checked_index(
    evaluator: Evaluator,
    place: ast.expr,
    index: Node,
    axis: str,
    only_if: Node = build.TRUE,
) -> Node:
    fixed = evaluator.scope.shapes.axes[axis].fixed
    if isinstance(index, Const) and fixed is not None and 0 <= index.value < fixed:
        return index
    if isinstance(index, Const) and (index.value < 0 or fixed is not None):
        raise evaluator.error(place, f"this is out of range; the last is `{axis} - 1`")
    fault = Fault(evaluator.source.quote(place), axis)
    return evaluator.scope.checked(index, build.in_range(index, axis), fault, only_if)


def checked_within(
    evaluator: Evaluator,
    place: ast.expr,
    index: Node,
    jagged: Jagged,
    only_if: Node = build.TRUE,
) -> Node:
    """A position in each segment."""
    word, scope = evaluator.source.quote(place), evaluator.scope
    message = f"`{word}` is out of range for its segment of {jagged.inner}"
    ok = scope.met(segments.holds(jagged, index))
    return scope.checked(index, ok, Fault(message, index_error=True), only_if)
