"""Jagged axes in formulas: `within(L)`, values that meet, and elements outside every segment."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

from codegen.formula.expand import expand
from codegen.formula.op import Jagged, Result, Shapes
from codegen.formula.patterns import describe_axes
from codegen.formula.syntax import is_within
from codegen.ir import build
from codegen.ir.graph import Axes, Node, rewrite
from codegen.ir.nodes import Bits, Broadcast, Pointwise, Size
from codegen.ops.access import Gather, gathered
from codegen.ops.jagged import Ragged, bad_offsets, bounds, ragged, reduced_within
from codegen.ops.order import Ranking, Search
from codegen.ops.parts import Part
from codegen.ops.reduce import Reduce, Reduction, reduced
from codegen.ops.stack import Stack

if TYPE_CHECKING:
    from codegen.formula.expressions import Evaluator
    from codegen.formula.scope import Scope


def within(evaluator: Evaluator, place: ast.expr, of: Node | None) -> Jagged | None:
    """If `place` is `within(L)`. `of` is the value that must have that axis."""
    if not is_within(place):
        return None
    scope = evaluator.scope
    if len(place.args) != 1 or place.keywords:
        raise evaluator.error(place, "`within` takes one axis, as `within(L)`")
    word = evaluator.source.quote(place.args[0])
    jagged = next((each for each in scope.shapes.jagged if each.inner == word), None)
    if jagged is None:
        if cut := next((e.inner for e in scope.shapes.jagged if e.outer == word), None):
            message = f"`{word}` counts the segments; name the axis that they cut, as `within({cut})`"
            raise evaluator.error(place.args[0], message)
        message = (
            f"no offsets cut `{word}`; declare some, as `offsets: offsets[B -> {word}]`"
        )
        raise evaluator.error(place.args[0], message)
    if of is not None and word not in of.axes:
        has = describe_axes(of.axes, scope.shapes)
        raise evaluator.error(place, f"the value has no axis `{word}`; it has {has}")
    return jagged


def split_within(
    evaluator: Evaluator, places: Sequence[ast.expr], of: Node | None
) -> tuple[Jagged | None, list[ast.expr]]:
    """The one `within(L)` among some axes, and the others."""
    own = [place for place in places if is_within(place)]
    others = [place for place in places if place not in own]
    if len(own) > 1:
        raise evaluator.error(own[1], "this takes one `within` at a time")
    jagged = within(evaluator, own[0], of) if own else None
    for place in others if jagged else ():
        if jagged and evaluator.source.quote(place) == jagged.inner:
            raise evaluator.error(place, "this axis is named twice")
    return jagged, others


def starts(jagged: Jagged) -> Node:
    start, end = bounds(jagged)
    sides = [build.const(0), start, end, build.size([jagged.inner])]
    ok = build.all_of(build.apply("le", *pair) for pair in pairwise(sides))
    return build.check(start, ok, bad_offsets(jagged))


def lengths(jagged: Jagged) -> Node:
    return build.apply("sub", bounds(jagged)[1], starts(jagged))


def holds(jagged: Jagged, index: Node) -> Node:
    """Whether each segment has that position."""
    tests = ("ge", build.const(0)), ("lt", lengths(jagged))
    return build.all_of(build.apply(key, index, bound) for key, bound in tests)


def element(jagged: Jagged, index: Node) -> Node:
    """That position of each segment along the whole axis, or -1 if it has none."""
    found = build.apply("add", starts(jagged), index)
    return build.branch(holds(jagged, index), found, build.const(-1))


def gathered_within(scope: Scope, x: Node, jagged: Jagged, index: Node) -> Node:
    """Where a segment lacks the position, the caller masks the value."""
    before, whole = ragged(jagged, "before"), element(jagged, index)
    if build.applies(index, "add", "sub") and index.args[0] is before:
        # A neighbour is a window of the whole axis.
        whole = index.with_args([build.position([jagged.inner]), index.args[1]])
    scope.segment_wise.add(found := gathered(x, {jagged.inner: scope.met(whole)}))
    return found


def _ancestors(shapes: Shapes, inner: str) -> Iterator[tuple[str, Node]]:
    """The axes that cut `inner`, nearest first, each with the index of its elements there."""
    by_inner, index = {each.inner: each for each in shapes.jagged}, None
    while jagged := by_inner.get(inner):
        own = ragged(jagged, "segment")
        index = gathered(own, {inner: index}) if index else own
        yield (inner := jagged.outer), index


def merged_axes(scope: Scope, axes: Axes) -> Axes:
    """Without those that meet a jagged axis among them."""
    pairs = (pair for axis in axes for pair in _ancestors(scope.shapes, axis))
    return axes.difference(outer for outer, _ in pairs)


def met(scope: Scope, node: Node) -> Node:
    if (loop := scope.loop) and loop.jagged and loop.axis not in node.axes:
        for outer, index in _ancestors(scope.shapes, loop.axis):
            node = _read_at(scope, node, outer, loop.at_step(index))
    return fitted(scope, node, merged_axes(scope, node.axes))


def fitted(scope: Scope, node: Node, axes: Axes) -> Node:
    """`node` for a place over `axes`, which may have elements where it has their segments."""
    for inner in sorted(axes):
        for outer, index in _ancestors(scope.shapes, inner):
            if outer not in axes:
                scope.segment_wise.add(index)
                node = _read_at(scope, node, outer, index)
    return node


def _read_at(scope: Scope, root: Node, outer: str, index: Node) -> Node:
    """It reads the parts that lack the jagged axis, so that no value has both."""

    def enter(node: Node) -> bool:
        is_open = isinstance(node, Pointwise | Stack | Gather)
        has_both = outer in node.axes and index.axes <= node.axes and bool(index.axes)
        return is_open and has_both and not isinstance(node, Broadcast)

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if outer not in node.axes:
            return node
        if not enter(node):
            return gathered(node, {outer: index})
        if not isinstance(node, Gather):
            return node.with_args(args)
        base, at = node.args[0], dict(zip(node.indexed, args[1:]))
        found = gathered(base, {outer: index, **at} if outer in base.axes else at)
        scope.segment_wise.update([found] * (node in scope.segment_wise))
        return found

    return rewrite([root], rule, None, enter)[0]


def inside(scope: Scope, axes: Axes) -> Node:
    """Whether the elements along those axes, or a loop's step, lie in some segment."""
    tests = [ragged(j, "inside") for j in scope.shapes.jagged if j.inner in axes]
    if (loop := scope.loop) and loop.jagged and loop.axis not in axes:
        tests.append(loop.at_step(ragged(loop.jagged, "inside")))
    return build.all_of(tests)


def zero_outside(scope: Scope, node: Node, axes: Axes) -> Node:
    if not any(each.inner in axes for each in scope.shapes.jagged):
        return node
    source = scope.any_source(node)
    zero = Bits(source, (build.const(0),)) if source else build.zero(node.kind)
    return build.branch(inside(scope, axes), node, zero)


def with_zeros_outside(scope: Scope, roots: Sequence[Node]) -> list[Node]:
    """What looks along a whole jagged axis finds 0 outside every segment."""
    cut = frozenset(each.inner for each in scope.shapes.jagged)

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if isinstance(node, Reduction | Gather | Part | Ranking | Search):
            axes = cut.intersection(node.looks_along, args[0].axes)
            is_plain = node not in scope.segment_wise and not isinstance(
                args[0], Ragged
            )
            if axes and is_plain:
                args = (zero_outside(scope, args[0], axes), *args[1:])
        changed = node.with_args(args)
        if node in scope.places:
            scope.places.setdefault(changed, scope.places[node])
        return changed

    return rewrite(roots, rule, scope.names) if cut else list(roots)


def finished(scope: Scope, results: Sequence[Result]) -> tuple[Result, ...]:
    """Applies `with_zeros_outside` to the results and the writes."""

    def changed(node: Node | None) -> Node | None:
        return node and with_zeros_outside(scope, [node])[0]

    writes = with_zeros_outside(scope, list(scope.writes.values()))
    scope.writes = dict(zip(scope.writes, writes))
    return tuple(
        replace(r, value=changed(r.value), mask=changed(r.mask)) for r in results
    )


def reduction_within(scope: Scope, plain: Node, jagged: Jagged) -> Node:
    """`plain` reduces its operand over the whole jagged axis, and perhaps over others."""
    x = plain.args[0]
    stand_in = build.tensor("", x.kind, x.axes)
    (whole,) = expand([plain.with_args([stand_in, *plain.args[1:]])], {})

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if node is stand_in or node in parameters:
            return x if node is stand_in else node
        if isinstance(node, Size) and jagged.inner in node.of:
            others = build.size({*node.of} - {jagged.inner})
            return build.simplified("mul", lengths(jagged), others)
        if isinstance(node, Reduce):
            total = reduced_within(node.fold, args[0], jagged)
            others_over = [axis for axis in node.over if axis != jagged.inner]
            return reduced(node.fold, total, others_over) if others_over else total
        node = node.with_args(args)
        return fitted(scope, node, merged_axes(scope, node.axes))

    parameters = set(plain.args[1:])
    return rewrite([whole], rule, None, lambda node: node not in parameters)[0]
