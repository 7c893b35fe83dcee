"""The functions that read or add at computed positions."""

from __future__ import annotations

import ast

from codegen.formula import own_shapes, values
from codegen.formula.axes import Function, one_axis
from codegen.formula.binding import bind
from codegen.formula.expressions import Evaluator
from codegen.formula.extents import merged, without
from codegen.ir import build
from codegen.ir.graph import Node
from codegen.ir.nodes import Branch, Const, Fault
from codegen.ops.access import gathered, scattered


def _index(evaluator: Evaluator, place: ast.expr) -> Node:
    index = evaluator.number(place)
    if index.kind != "int":
        raise evaluator.error(
            place,
            f"an index must be an integer, not a {index.kind}; "
            "declare an index tensor with the class `index`",
        )
    return index


def _checked(evaluator: Evaluator, place: ast.expr, index: Node, axis: str) -> Node:
    fixed = evaluator.scope.shapes.axes[axis].fixed
    if isinstance(index, Const) and fixed is not None and 0 <= index.value < fixed:
        return index
    if isinstance(index, Const) and (index.value < 0 or fixed is not None):
        raise evaluator.error(place, f"this is out of range; the last is `{axis} - 1`")
    fault = Fault(evaluator.source.quote(place), axis)
    return evaluator.scope.checked(index, build.in_range(index, axis), fault)


def _gather(evaluator: Evaluator, call: ast.Call) -> values.Value:
    given = bind(evaluator, call, ["input", "axis", "index", "fill"], optional=["fill"])
    node = evaluator.moved(given["input"])
    axis = one_axis(evaluator, given["axis"], node)
    index = _index(evaluator, given["index"])
    if "fill" not in given:
        return gathered(node, {axis: _checked(evaluator, given["index"], index, axis)})
    arms = [gathered(node, {axis: index}), evaluator.moved(given["fill"])]
    return build.choose(
        Branch, build.in_range(index, axis), *evaluator.alike(call, arms)
    )


def _scatter_sum(evaluator: Evaluator, call: ast.Call) -> values.Value:
    given = bind(evaluator, call, ["input", "axis", "index"])
    node = evaluator.number(given["input"])
    axis = one_axis(evaluator, given["axis"], None)
    index = _index(evaluator, given["index"])
    if axis in node.axes - index.axes:
        raise evaluator.error(given["axis"], f"the value already has the axis `{axis}`")
    scope = evaluator.scope
    scope.passes += 1
    node = build.convert(node, "int") if node.kind == "bool" else node
    checked = _checked(evaluator, given["index"], index, axis)
    extent = merged(map(scope.extents.of, (node, index)))
    summed = index.axes.union(scope.extents.of(index))
    terms = scope.extents.shaped(node, extent, index.axes)
    own_shapes.needs_own_shape(scope, terms, summed)
    total = scattered(node, {axis: checked}, summed & terms.axes)
    scope.places.setdefault(total, evaluator.source.locate(call))
    return scope.extents.shaped(total, without(extent, summed))


FUNCTIONS = {"gather": Function(_gather), "scatter_sum": Function(_scatter_sum)}
