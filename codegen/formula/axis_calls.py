"""The functions that take axes: gathers, scatters, and their kin."""

from __future__ import annotations

import ast
from collections.abc import Callable

from codegen import limits
from codegen.formula import advice, nodes, own_shapes
from codegen.formula.binding import bind
from codegen.formula.expressions import Evaluator
from codegen.formula.extents import merged, without
from codegen.formula.graph import Axes, Fault, Node
from codegen.formula.patterns import axis_expressions, describe_axes, integer_literal
from codegen.formula.values import Broken, Reported, Value


def _axes(evaluator: Evaluator, place: ast.expr, of: Node | None) -> Axes:
    """The axes that one expression names. `of` is the value that must have them."""
    scope, shapes = evaluator.scope, evaluator.scope.shapes
    word = evaluator.source.quote(place)
    selector = word if isinstance(place, ast.Name) else integer_literal(place)
    if selector is not None and any(selector == s.dim for s in shapes.selectors):
        if isinstance(selector, str) and scope.variables[word] == Broken():
            raise Reported
        if isinstance(selector, str) and scope.variables[word] != scope.argument(word):
            raise evaluator.error(
                place, f"`{word}` was reassigned, so it names no axis"
            )
        if not shapes.dots or (of is not None and not scope.is_plain(of)):
            has = f", not {describe_axes(of.axes, shapes)}" if of else ""
            raise evaluator.error(
                place,
                f"`{word}` picks axes only from a value with the plain axes [...]{has}; "
                "name the axis under `tensors` instead",
            )
        which = own_shapes.selector(scope, selector, of)
        return frozenset(a for a in shapes.dots if which in shapes.axes[a].picked_by)
    if word == "..." and shapes.dots:
        axes = frozenset(shapes.dots)
    elif word in shapes.axes:
        axes = frozenset([word])
    else:
        raise evaluator.error(place, advice.for_axis(word, shapes.axes))
    if of is not None and not axes <= of.axes.union(scope.extents.of(of)):
        has = describe_axes(of.axes, shapes)
        raise evaluator.error(place, f"the value has no axis `{word}`; it has {has}")
    return axes


def all_axes(evaluator: Evaluator, call: ast.Call, of: Node | None) -> Axes:
    found: Axes = frozenset()
    for place in axis_expressions(call):
        axes = _axes(evaluator, place, of)
        if axes <= found:
            raise evaluator.error(place, "this axis is named twice")
        found |= axes
    return found


def _one_axis(evaluator: Evaluator, place: ast.expr, of: Node | None) -> str:
    shapes = evaluator.scope.shapes
    word = evaluator.source.quote(place)
    if word in evaluator.scope.arguments or integer_literal(place) is not None:
        raise evaluator.error(place, "expected one axis, by its name under `tensors`")
    axis, *rest = _axes(evaluator, place, of)
    if rest or shapes.axes[axis].form != "one":
        raise evaluator.error(place, f"expected one axis, but `{word}` can be several")
    return axis


def _size(evaluator: Evaluator, call: ast.Call) -> Value:
    bind(evaluator, call, ["axis"], variadic=True)
    return nodes.size(all_axes(evaluator, call, None))


def _arange(evaluator: Evaluator, call: ast.Call) -> Value:
    place = bind(evaluator, call, ["axis"])["axis"]
    if integer_literal(place) is not None and not evaluator.scope.shapes.dots:
        raise evaluator.error(place, "`arange` takes an axis by name, as `arange(D)`")
    axes = _axes(evaluator, place, None)
    return nodes.position(evaluator.scope.shapes.ordered(axes))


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
    if index.op == "const" and fixed is not None and 0 <= index.attr < fixed:
        return index
    if index.op == "const" and (index.attr < 0 or fixed is not None):
        raise evaluator.error(place, f"this is out of range; the last is `{axis} - 1`")
    fault = Fault(evaluator.source.quote(place), axis)
    return evaluator.scope.checked(index, nodes.in_range(index, axis), fault)


def _gather(evaluator: Evaluator, call: ast.Call) -> Value:
    given = bind(evaluator, call, ["input", "axis", "index", "fill"], optional=["fill"])
    node = evaluator.moved(given["input"])
    axis = _one_axis(evaluator, given["axis"], node)
    index = _index(evaluator, given["index"])
    if "fill" not in given:
        return nodes.index(
            node, {axis: _checked(evaluator, given["index"], index, axis)}
        )
    arms = [nodes.index(node, {axis: index}), evaluator.moved(given["fill"])]
    return nodes.choose(
        "branch", nodes.in_range(index, axis), *evaluator.alike(call, arms)
    )


def _scatter_sum(evaluator: Evaluator, call: ast.Call) -> Value:
    given = bind(evaluator, call, ["input", "axis", "index"])
    node = evaluator.number(given["input"])
    axis = _one_axis(evaluator, given["axis"], None)
    index = _index(evaluator, given["index"])
    if axis in node.axes - index.axes:
        raise evaluator.error(given["axis"], f"the value already has the axis `{axis}`")
    scope = evaluator.scope
    scope.passes += 1
    node = nodes.convert(node, "int") if node.kind == "bool" else node
    checked = _checked(evaluator, given["index"], index, axis)
    extent = merged(map(scope.extents.of, (node, index)))
    summed = index.axes.union(scope.extents.of(index))
    terms = scope.extents.shaped(node, extent, index.axes)
    own_shapes.needs_own_shape(scope, terms, summed)
    scattered = nodes.scatter(node, {axis: checked}, summed & terms.axes)
    scope.places.setdefault(scattered, evaluator.source.locate(call))
    return scope.extents.shaped(scattered, without(extent, summed))


def _fixed_size(evaluator: Evaluator, place: ast.expr, axis: str) -> int:
    fixed = evaluator.scope.shapes.axes[axis].fixed
    if fixed is None:
        raise evaluator.error(
            place, f"`{axis}` needs a fixed size, as `{axis}=2` under `tensors`"
        )
    if not 0 < fixed <= limits.UNBOUND_POSITIONS:
        raise evaluator.error(
            place, f"`{axis}` must have 1 to {limits.UNBOUND_POSITIONS} positions"
        )
    return fixed


def _unbind(evaluator: Evaluator, call: ast.Call) -> Value:
    given = bind(evaluator, call, ["input", "axis"])
    node = evaluator.moved(given["input"])
    axis = _one_axis(evaluator, given["axis"], node)
    count = _fixed_size(evaluator, given["axis"], axis)
    return tuple(nodes.index(node, {axis: nodes.const(i)}) for i in range(count))


def _stack(evaluator: Evaluator, call: ast.Call) -> Value:
    given = bind(evaluator, call, ["tensors", "axis"])
    place, values = given["tensors"], evaluator.value(given["tensors"])
    if not isinstance(values, tuple):
        raise evaluator.error(place, "expected a list, as in `stack([a, b], Axis)`")
    axis = _one_axis(evaluator, given["axis"], None)
    count = _fixed_size(evaluator, given["axis"], axis)
    if len(values) != count:
        raise evaluator.error(place, f"`{axis}` has size {count}, not {len(values)}")
    listed = place.elts if isinstance(place, ast.List | ast.Tuple) else [place] * count
    items = [evaluator.node(*pair) for pair in zip(listed, values, strict=True)]
    if any(axis in item.axes for item in items):
        raise evaluator.error(place, f"a value here already has the axis `{axis}`")
    return nodes.stack(evaluator.alike(call, items), axis)


FUNCTIONS: dict[str, Callable[[Evaluator, ast.Call], Value]] = {
    "size": _size,
    "arange": _arange,
    "gather": _gather,
    "scatter_sum": _scatter_sum,
    "unbind": _unbind,
    "stack": _stack,
}
