"""Turns an entry's patterns into axes and tensor types."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from codegen.formula.front import packed_axes
from codegen.formula.op import (
    EMPTY_AXIS,
    Axis,
    Item,
    Jagged,
    Selector,
    Shapes,
    TensorType,
)
from codegen.spec import model
from runtime.dtypes import DTYPES


def named_axes(entry: model.Entry) -> Iterator[model.Axis]:
    for declaration in entry.tensors.values():
        for item in declaration.parts:
            if isinstance(item, model.Group):
                yield from item.axes
            elif isinstance(item, model.Axis):
                yield item
    yield from entry.axes


def integer_literal(expression: ast.expr) -> int | None:
    match expression:
        case ast.Constant(value=int(value)) if not isinstance(value, bool):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(value))):
            return -value
    return None


def _dots(selectors: Sequence[Selector]) -> list[Axis]:
    subsets = (
        subset
        for count in range(len(selectors) + 1)
        for subset in combinations(range(len(selectors)), count)
    )
    return [
        Axis(
            "..." + ",".join(str(selectors[i]) for i in subset),
            "dots",
            picked_by=frozenset(subset),
        )
        for subset in subsets
    ]


def read_shapes(entry: model.Entry, selectors: Sequence[Selector]) -> Shapes:
    """No axis is fixed yet."""
    axes: dict[str, Axis] = {}

    def item(source: model.Axis | model.Group | model.Star | model.Dots) -> Item:
        if isinstance(source, model.Dots):
            parts = _dots(selectors)
            made = Item("dots", tuple(axis.name for axis in parts))
        elif isinstance(source, model.Star):
            parts = [Axis(source.name.value, "star")]
            made = Item("star", (source.name.value,))
        elif isinstance(source, model.Group):
            parts = [Axis(axis.name.value, "one") for axis in source.axes]
            made = Item("group", tuple(axis.name for axis in parts))
        else:
            parts = [Axis(source.name.value, "one")]
            made = Item("optional" if source.optional else "one", (source.name.value,))
            made = replace(made, broadcasts=source.broadcasts)
        axes.update({axis.name: axis for axis in parts})
        return made

    arguments = {}
    for argument in entry.signature.arguments:
        if argument.type == "Tensor":
            name = argument.name.value
            declared = entry.tensors.get(name)
            pattern = declared.pattern if declared else None
            items = map(item, (model.Dots(),) if pattern is None else pattern)
            dtype = declared.dtype_class if declared else "float"
            arguments[name] = TensorType(dtype, tuple(items))
    results = {
        name: TensorType(declared.dtype_class, tuple(map(item, declared.pattern)))
        for name, declared in entry.tensors.items()
        if name not in arguments and declared.pattern is not None
    }
    cutting = {name: each.cuts for name, each in entry.tensors.items() if each.cuts}
    for axis in (*(axis for both in cutting.values() for axis in both), *entry.axes):
        item(axis)
    jagged = tuple(
        Jagged(n, b.name.value, a.name.value) for n, (b, a) in cutting.items()
    )
    picking = (
        a.name.value for a in entry.signature.arguments if a.type == "ScalarType"
    )
    shapes = Shapes(
        axes,
        tuple(selectors),
        arguments,
        {},
        jagged=jagged,
        dtype_arguments=dict.fromkeys(picking, " | ".join(DTYPES)),
        packed=packed_axes(entry),
    )
    results = {
        name: replace(type, layout=shapes.covering(type.axes))
        for name, type in results.items()
    }
    return replace(shapes, declared_results=results)


def narrowed_types(shapes: Shapes) -> dict[str, TensorType]:
    """The arguments that a selector knows to lack parts of `...`."""
    found = {}
    for name, type in shapes.arguments.items():
        selectors = enumerate(shapes.selectors)
        needed = {n for n, s in selectors if s.dim is None and name in s.within}
        held = tuple(p for p in shapes.dots if needed <= shapes.axes[p].picked_by)
        own = Item("dots", held, tuple((p, ()) for p in shapes.dots if p not in held))
        if needed:
            items = (own if item.form == "dots" else item for item in type.pattern)
            found[name] = replace(type, pattern=tuple(items))
    return found


def with_axes(shapes: Shapes, added: Sequence[Axis]) -> Shapes:
    return replace(shapes, axes={**shapes.axes, **{axis.name: axis for axis in added}})


def selected_axis(result: str) -> str:
    return f"selected {result}"


def result_axes(types: Sequence[TensorType], shapes: Shapes) -> list[Axis]:
    """The axes that only `x[mask]` and `empty()` results have."""
    names = (name for type in types for name in type.order if name not in shapes.axes)
    return [
        Axis(name, "one", fixed=0) if name == EMPTY_AXIS else Axis(name, "selected")
        for name in dict.fromkeys(names)
    ]


def describe_axes(axes: frozenset[str], shapes: Shapes) -> str:
    names = list(shapes.ordered(axes))
    if shapes.dots and axes.issuperset(shapes.dots):
        names = [name for name in names if name not in shapes.dots[1:]]
    elif any(selector.dim is None for selector in shapes.selectors):
        parts = [name for name in names if name in shapes.dots]
        labels = (_describe_parts(parts, shapes) if n in parts else n for n in names)
        names = list(dict.fromkeys(labels))
    elif shapes.selectors:
        names = [name.replace("...", "") or "the rest of ..." for name in names]
    return f"[{', '.join(names)}]"


def _describe_parts(parts: Sequence[str], shapes: Shapes) -> str:
    """By what the parts have in common, since there may be many."""
    traits = []
    for number, selector in enumerate(shapes.selectors):
        picked = {number in shapes.axes[part].picked_by for part in parts}
        if len(picked) == 1:
            traits.append(str(selector) if True in picked else f"not {selector}")
    is_all = len(parts) << len(traits) == len(shapes.dots)
    where = f" ({'; '.join(traits)})" if traits else ""
    return f"{'...' if is_all else 'some of ...'}{where}"
