"""Gives each returned value its dtype and pattern."""

from __future__ import annotations

import ast
from dataclasses import replace

from codegen.formula import own_shapes, segments
from codegen.formula.expressions import Evaluator
from codegen.formula.op import EMPTY_AXIS, Item, Result, Shapes, TensorType
from codegen.formula.patterns import describe_axes, selected_axis
from codegen.formula.statements import NO_RETURN, Returned
from codegen.formula.values import Empty, Selection, Value
from codegen.ir import build
from codegen.ir.graph import Node
from codegen.spec.model import Entry

_DEFAULT_DTYPES = {"bool": "bool", "int": "int64", "float": "float"}


def read_results(
    evaluator: Evaluator, entry: Entry, returned: Returned | None
) -> tuple[Result, ...]:
    names = [name.value for name in entry.signature.results]
    if returned is None:
        if names:
            last = evaluator.source.statements[-1]
            raise evaluator.error(last, NO_RETURN)
        return ()
    at, value = returned
    values = value if isinstance(value, tuple) else (value,)
    if len(values) != len(names):
        raise evaluator.error(
            at, f"this gives {len(values)} result(s), but `func` declares {len(names)}"
        )
    places = at.elts if isinstance(at, ast.Tuple | ast.List) else [at] * len(values)
    return tuple(
        _result(evaluator, entry, *item)
        for item in zip(names, places, values, strict=True)
    )


def declared_results(entry: Entry, shapes: Shapes) -> tuple[Result, ...]:
    """The results of an op with no formula."""
    types = [shapes.declared_results[name.value] for name in entry.signature.results]
    return tuple(
        Result(replace(type, dtype=_own_dtype(type.dtype, shapes)), None)
        for type in types
    )


def _own_dtype(declared: str, shapes: Shapes) -> str:
    """A result of a class that leaves the dtype open follows its first argument."""
    if declared not in ("param", "index", "any"):
        return declared if shapes.dtype_class(declared) else "float"
    alike = (name for name, type in shapes.arguments.items() if type.dtype == declared)
    name = next(alike, None)
    return f"@{name}" if name else "int64" if declared == "index" else "float"


def _result(
    evaluator: Evaluator, entry: Entry, name: str, at: ast.expr, value: Value
) -> Result:
    shapes = evaluator.scope.shapes
    declaration = entry.tensors.get(name)
    declared = declaration.dtype_class if declaration else None
    # A `ScalarType` that is None leaves the value its own dtype.
    declared = declared if declared and shapes.dtype_class(declared) else None
    if isinstance(value, Empty):
        dtype = _own_dtype(declared or "float", shapes)
        return Result(TensorType(dtype, (Item("one", (EMPTY_AXIS,)),)), None)
    node = value.value if isinstance(value, Selection) else evaluator.node(at, value)
    if name in shapes.packed:
        node = evaluator.scope.as_stored(name, evaluator.computable(at, node))
    if name in shapes.declared_results:
        node = segments.fitted(
            evaluator.scope, node, shapes.declared_results[name].axes
        )
    dtype = _dtype(evaluator, name, at, node, declared)
    node = build.stored_as(node, dtype, shapes.kind(dtype))
    if isinstance(value, Selection):
        if name in shapes.declared_results:
            raise evaluator.error(
                at, f"`x[mask]` has one axis of its own; give `{name}` a class alone"
            )
        type = TensorType(dtype, (Item("one", (selected_axis(name),)),))
        _pattern(evaluator, name, at, node)
        mask = build.all_of([value.mask, segments.inside(evaluator.scope, node.axes)])
        return Result(type, node, mask, evaluator.scope.row_major(node))
    type = replace(_pattern(evaluator, name, at, node), dtype=dtype)
    node = segments.zero_outside(evaluator.scope, node, type.axes)
    if name in shapes.declared_results:
        return Result(type, node)
    return Result(type, node, extent=evaluator.scope.extents.of(node))


def _dtype(
    evaluator: Evaluator, name: str, at: ast.expr, node: Node, declared: str | None
) -> str:
    scope = evaluator.scope
    source = scope.any_source(node)
    if source and declared not in (None, "any"):
        raise evaluator.error(at, f"`{source}` is an `any`, so `{name}` must be too")
    if declared in (None, "any"):
        return scope.dtype(node) or _DEFAULT_DTYPES[node.kind]
    return _own_dtype(declared, scope.shapes)


def _pattern(evaluator: Evaluator, name: str, at: ast.expr, node: Node) -> TensorType:
    shapes = evaluator.scope.shapes
    has = describe_axes(node.axes, shapes)
    if declared := shapes.declared_results.get(name):
        if not node.axes <= declared.axes:
            raise evaluator.error(
                at,
                f"this has the axes {has}, but `{name}` is declared with "
                f"{describe_axes(declared.axes, shapes)}",
            )
        return declared
    own_shapes.needs_own_shape(evaluator.scope, node, node.axes)
    extent = evaluator.scope.extents.of(node)
    source = shapes.covering(node.axes.union(extent))
    # Segments take the place of the axis that they cut.
    segments_of: dict[str, str] = {}
    for _, outer, inner in shapes.jagged:
        if source is None and outer in node.axes:
            segments_of = {inner: outer}
            source = shapes.covering(node.axes.union(extent, [inner]) - {outer})
    if source is None and len(node.axes) == 1 and segments_of:
        return TensorType("float", (Item("one", (*node.axes,)),))
    if source is None and node.axes:
        raise evaluator.error(
            at,
            f"no argument has all of the axes {has}, so their order is open; "
            f"declare it under `tensors`, as `{name}: float{has}`",
        )
    items = []
    for item in shapes.arguments[source].pattern if source else ():
        renamed = (segments_of.get(axis, axis) for axis in item.axes)
        axes = tuple(axis for axis in renamed if axis in node.axes)
        units = tuple(
            (part, () if extent[part] == shapes.dotted else tuple(sorted(extent[part])))
            for part in item.axes
            if part in extent and part not in node.axes
        )
        items += [Item(item.form, axes, units)] if axes or units else []
    return TensorType("float", tuple(items), source)
