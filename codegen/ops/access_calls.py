"""The functions that read or add at computed positions."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from functools import partial

from codegen.formula import own_shapes, segments, values
from codegen.formula.axes import Function, all_axes, one_axis
from codegen.formula.binding import bind
from codegen.formula.expressions import Evaluator
from codegen.formula.extents import merged, without
from codegen.ir import build
from codegen.ir.folds import AMAX, AMIN, SUM, Fold
from codegen.ir.graph import Axes, Node, axes_of, tensors_read
from codegen.ir.nodes import Branch
from codegen.ops.access import gathered, scattered
from codegen.ops.indices import checked_index, checked_within, read_index
from codegen.ops.jagged import ragged
from codegen.ops.part_calls import dense_cut
from codegen.ops.parts import Part
from codegen.ops.scatter_extreme import extreme_of


def _gather(evaluator: Evaluator, call: ast.Call) -> values.Value:
    given = bind(evaluator, call, ["input", "axis", "index", "fill"], optional=["fill"])
    node, scope, place = (
        evaluator.moved(given["input"]),
        evaluator.scope,
        given["index"],
    )
    jagged = segments.within(evaluator, given["axis"], node)
    axis = jagged.inner if jagged else one_axis(evaluator, given["axis"], node)
    index = read_index(evaluator, place)
    if "fill" in given:
        if jagged:
            found = segments.gathered_within(scope, node, jagged, index)
        else:
            found = gathered(node, {axis: index})
        exists = (
            segments.holds(jagged, index) if jagged else build.in_range(index, axis)
        )
        arms = evaluator.alike(call, [found, evaluator.moved(given["fill"])])
        return build.choose(Branch, exists, *arms)
    if jagged:
        index = checked_within(evaluator, place, index, jagged)
        return segments.gathered_within(scope, node, jagged, index)
    # A write to the same part can then be made in place.
    if any(
        scope.arguments[n].written for n in tensors_read([node]) if n in scope.arguments
    ):
        if cut := dense_cut(evaluator, place, index, axis, node.axes):
            return Part(cut, (node,))
    return gathered(node, {axis: checked_index(evaluator, place, index, axis)})


def _scatter(fold: Fold, evaluator: Evaluator, call: ast.Call) -> values.Value:
    parameters, optional = ["input", "axis", "index"], ["over", "where"]
    given = bind(evaluator, call, [*parameters, *optional], optional)
    node, scope, place = (
        evaluator.number(given["input"]),
        evaluator.scope,
        given["index"],
    )
    jagged = segments.within(evaluator, given["axis"], None)
    axis = jagged.inner if jagged else one_axis(evaluator, given["axis"], None)
    index, only_if = read_index(evaluator, place), _condition(evaluator, given)
    node = build.convert(node, "int") if node.kind == "bool" else node
    space = segments.merged_axes(scope, axes_of([node, index, only_if]))
    node, index, only_if = (
        segments.fitted(scope, n, space) for n in (node, index, only_if)
    )
    extent = merged(map(scope.extents.of, (node, index, only_if)))
    terms = scope.extents.shaped(node, extent, space)
    summed, at = index.axes.union(scope.extents.of(index)), dict[str, Node]()
    if "over" in given:
        summed, at = _over(evaluator, given["over"], terms)
    if jagged:
        index = checked_within(evaluator, place, index, jagged, only_if)
        index = scope.met(segments.element(jagged, index))
        terms = scope.extents.shaped(terms, extent, index.axes)
        summed |= index.axes & {jagged.outer, jagged.inner}
    else:
        index = checked_index(evaluator, place, index, axis, only_if)
    if held := (terms.axes - summed) & {axis, *at}:
        message = f"the value already has the axis `{min(held)}`"
        raise evaluator.error(given["axis"], message)
    scope.passes += 1
    own_shapes.needs_own_shape(scope, terms, summed)
    only_if = build.all_of([only_if, segments.inside(scope, terms.axes)])
    at[axis] = build.branch(only_if, index, build.const(-1))
    over = [each for each in scope.row_major(terms) if each in summed]
    total = (
        scattered(node, at, over) if fold is SUM else extreme_of(fold, node, at, over)
    )
    scope.places.setdefault(total, evaluator.source.locate(call))
    return scope.extents.shaped(total, without(extent, summed))


def _condition(evaluator: Evaluator, given: Mapping[str, ast.expr]) -> Node:
    only_if = evaluator.number(given["where"]) if "where" in given else build.TRUE
    if only_if.kind != "bool":
        raise evaluator.error(given["where"], "expected a condition, as `where=i >= 0`")
    return only_if


def _over(
    evaluator: Evaluator, place: ast.expr, terms: Node
) -> tuple[Axes, dict[str, Node]]:
    """The axes that go, and the index of each element's segment if those stay apart."""
    places = place.elts if isinstance(place, ast.Tuple | ast.List) else [place]
    jagged, others = segments.split_within(evaluator, places, terms)
    summed = all_axes(evaluator, others, terms)
    if not jagged:
        return summed, {}
    return summed | {jagged.inner}, {jagged.outer: ragged(jagged, "segment")}


FUNCTIONS = {
    "gather": Function(_gather),
    **{f"scatter_{f.name}": Function(partial(_scatter, f)) for f in (SUM, AMAX, AMIN)},
}
