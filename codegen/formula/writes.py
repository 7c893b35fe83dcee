"""Evaluates the statements that write to an argument: whole, under a mask, or at indices."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial, reduce

from codegen.errors import suggestion
from codegen.formula import segments
from codegen.formula.axes import one_axis
from codegen.formula.expressions import Evaluator
from codegen.formula.patterns import describe_axes
from codegen.ir import build
from codegen.ir.graph import Axes, Node, axes_of
from codegen.ir.nodes import Cut
from codegen.ops.indices import checked_index, checked_within, read_index
from codegen.ops.part_calls import dense_cut
from codegen.ops.update import Updated
from runtime.dtypes import DTYPES

ASSIGNABLE = (
    "only a name, a tensor as `t[...]`, `t[mask]` or `t[A: i]`, or a loop's step as "
    "`y[t]`, can be assigned"
)


def has_indices(target: ast.Subscript) -> bool:
    return any(isinstance(item, ast.Slice) for item in _items(target))


def _items(target: ast.Subscript) -> list[ast.expr]:
    inner = target.slice
    if isinstance(inner, ast.Constant) and inner.value is Ellipsis:
        return []
    return inner.elts if isinstance(inner, ast.Tuple) else [inner]


def accumulate(
    evaluator: Evaluator, target: ast.Subscript, how: ast.operator, at: ast.expr
) -> None:
    """`t[A: i] += value`."""
    if not isinstance(how, ast.Add | ast.Sub):
        raise evaluator.error(
            target,
            "at an index there are `=`, `+=` and `-=`; read the old values with `gather`",
        )
    name, old = _target(evaluator, target)
    if name in evaluator.scope.shapes.packed:
        raise evaluator.error(target, "4-bit floats cannot be added to; use `=`")
    if old.kind == "bool":
        raise evaluator.error(target, "a bool tensor cannot be added to; use `=`")
    evaluator.number(target.value)
    node = evaluator.number(at)
    node = build.apply("neg", node) if isinstance(how, ast.Sub) else node
    assign(evaluator, target, at, node, adds=True)


def _target(evaluator: Evaluator, target: ast.Subscript) -> tuple[str, Node]:
    """The argument's name, and its old value."""
    scope, owner = evaluator.scope, target.value
    if not isinstance(owner, ast.Name):
        raise evaluator.error(target, ASSIGNABLE)
    if (name := owner.id) not in scope.arguments:
        hint = suggestion(name, scope.arguments)
        if not hint and _items(target):
            hint = "; to change a local, use `where` or `scatter_sum`"
        raise evaluator.error(owner, f"`{name}` is not an argument{hint}")
    if not scope.arguments[name].written:
        raise evaluator.error(
            owner, f"to write to `{name}`, declare it as `Tensor(a!) {name}` in `func`"
        )
    evaluator.node(owner, scope.argument(name))
    return name, scope.stored(name)


def assign(
    evaluator: Evaluator,
    target: ast.Subscript,
    at: ast.expr,
    node: Node,
    adds: bool = False,
) -> None:
    scope, (name, old) = evaluator.scope, _target(evaluator, target)
    place, value = _Place(evaluator, old, _items(target)), node
    if name in scope.shapes.packed:
        node = scope.as_stored(name, evaluator.computable(at, node))
    node = segments.fitted(scope, node, place.space)
    if not node.axes <= place.space:
        has = f"`{evaluator.source.quote(target) if place.at else name}` has"
        raise evaluator.error(
            at,
            f"this has the axes {describe_axes(node.axes, scope.shapes)}, "
            f"but {has} {describe_axes(place.space, scope.shapes)}",
        )
    if (source := scope.any_source(node)) and not scope.any_source(old):
        raise evaluator.error(at, f"`{source}` is an `any`, so `{name}` must be too")
    node = evaluator.alike(at, [old, node])[1]
    dtype = scope.shapes.arguments[name].dtype
    stored = build.stored_as(node, dtype if dtype in DTYPES else f"@{name}", old.kind)
    if node.args:
        scope.names.setdefault(node, f"new_{name}")

    whole = build.tensor(name, old.kind, scope.shapes.arguments[name].axes)
    before = scope.writes.get(name, whole)
    if not _items(target):
        if name in scope.updated:
            message = f"this would undo the write to a part of `{name}`; put it first"
            raise evaluator.error(target, message)
        scope.variables[name] = scope.extents.shaped(
            build.convert(node, old.kind), scope.extents.of(old), old.axes
        )
        if name in scope.shapes.packed:
            scope.variables[name] = build.convert(value, "float")
        before = whole
    else:
        scope.updated.add(name)
    if place.at or place.only_if is not build.TRUE:
        indexed, indices = tuple(place.at), place.at.values()
        args = (before, stored, place.only_if, *indices)
        stored = Updated(name, indexed, place.over, (*place.cuts,), adds, args)
    scope.writes[name] = stored


class _Place:
    """What stands in a write's brackets."""

    def __init__(
        self, evaluator: Evaluator, old: Node, items: Sequence[ast.expr]
    ) -> None:
        self.evaluator, scope = evaluator, evaluator.scope
        conditions = [item for item in items if not isinstance(item, ast.Slice)]
        self.only_if = scope.met(build.all_of(map(self._condition, conditions)))
        self.at: dict[str, Node] = {}
        self.cuts: list[Cut] = []
        given = [
            self._index(item, old) for item in items if isinstance(item, ast.Slice)
        ]
        kept = old.axes.difference(axis for axis, *_ in given)
        cut = (
            segments.within(evaluator, item.lower, None)
            for *_, item in given
            if item.lower
        )
        space = kept.union(axes_of(i for _, i, _ in given), (j.outer for j in cut if j))
        self.space = segments.merged_axes(scope, space)
        self.only_if = segments.fitted(scope, self.only_if, self.space)
        if not self.only_if.axes <= self.space:
            raise evaluator.error(
                conditions[0],
                f"the condition has the axes {describe_axes(self.only_if.axes, scope.shapes)}, "
                f"but what is written has {describe_axes(self.space, scope.shapes)}",
            )
        for axis, index, item in given:
            if axis in self.at:
                raise evaluator.error(item, "this axis is named twice")
            index = segments.fitted(scope, index, self.space)
            self.at[axis] = self._checked(axis, index, item, old.axes, len(given))
        for axis in sorted(kept - self.space):
            self.at[axis] = segments.fitted(scope, build.position([axis]), self.space)
        self.only_if = build.all_of([self.only_if, segments.inside(scope, self.space)])
        everything = reduce(
            partial(build.apply, "add"), self.at.values(), build.const(0)
        )
        self.over = tuple(a for a in scope.row_major(everything) if a not in kept)

    def _condition(self, item: ast.expr) -> Node:
        is_dots = isinstance(item, ast.Constant) and item.value is Ellipsis
        if is_dots or (node := self.evaluator.number(item)).kind != "bool":
            raise self.evaluator.error(
                item, "expected a condition, or an axis and its index as in `t[A: i]`"
            )
        return node

    def _index(self, item: ast.Slice, old: Node) -> tuple[str, Node, ast.Slice]:
        if not (item.lower and item.upper) or item.step:
            message = "expected an axis and its index, as in `t[A: i]`; the other axes need no `:`"
            raise self.evaluator.error(item, message)
        jagged = segments.within(self.evaluator, item.lower, old)
        axis = jagged.inner if jagged else one_axis(self.evaluator, item.lower, None)
        if axis not in old.axes:
            has = describe_axes(old.axes, self.evaluator.scope.shapes)
            message = f"the written tensor has no axis `{axis}`; it has {has}"
            raise self.evaluator.error(item.lower, message)
        return axis, read_index(self.evaluator, item.upper), item

    def _checked(
        self, axis: str, index: Node, item: ast.Slice, axes: Axes, count: int
    ) -> Node:
        evaluator = self.evaluator
        assert item.lower and item.upper
        if jagged := segments.within(evaluator, item.lower, None):
            index = checked_within(evaluator, item.upper, index, jagged, self.only_if)
            return evaluator.scope.met(segments.element(jagged, index))
        if count == 1 and self.only_if is build.TRUE:
            if cut := dense_cut(evaluator, item.upper, index, axis, axes):
                self.cuts.append(cut)
                return index
        return checked_index(evaluator, item.upper, index, axis, self.only_if)
