"""Reads what a `for` steps along. A `range(n)` gets an axis of its own, with a hidden name."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from codegen.errors import Text
from codegen.formula.patterns import integer_literal, named_axes
from codegen.formula.syntax import FormulaError, Source
from codegen.spec.model import Axis, Entry

# So few steps are written out, and their work is spread like any other.
MOST_WRITTEN_OUT = 4
_PREFIX = "range("
_ARITHMETIC = ast.BinOp | ast.Add | ast.Sub | ast.Mult | ast.Load


def course(loop: ast.For) -> tuple[ast.expr, bool, bool]:
    """The axis or the count, whether it stands in a `range`, and whether it is reversed."""
    place, reverse = _inside("reversed", loop.iter)
    return *_inside("range", place), reverse


def _inside(function: str, place: ast.expr) -> tuple[ast.expr, bool]:
    match place:
        case ast.Call(func=ast.Name(id=name), args=[only], keywords=[]) if (
            name == function
        ):
            return only, True
    return place, False


def range_axis(count: ast.expr) -> str:
    return f"{_PREFIX}{ast.unparse(count)})"


def is_range_axis(axis: str) -> bool:
    return axis.startswith(_PREFIX)


def with_range_axes(entry: Entry) -> Entry:
    sizes = {axis.name.value for axis in named_axes(entry)}
    integers = {
        argument.name.value
        for argument in entry.signature.arguments
        if argument.type in ("int", "SymInt") and not argument.optional
    }
    found: dict[str, str] = {}
    for text in filter(None, (entry.compute, *entry.backward.values())):
        with suppress(FormulaError):
            for loop in _outermost(Source(text).statements):
                count, is_range, _ = course(loop)
                if is_range and (size := _size(count, sizes, integers)):
                    found[range_axis(count)] = size
    added = (Axis(Text(name), size=Text(size)) for name, size in found.items())
    return replace(entry, axes=(*entry.axes, *added))


def _outermost(block: Sequence[ast.stmt]) -> Iterator[ast.For]:
    for statement in block:
        if isinstance(statement, ast.For):
            yield statement
        elif isinstance(statement, ast.If):
            yield from _outermost([*statement.body, *statement.orelse])


def _size(
    count: ast.expr, sizes: Collection[str], integers: Collection[str]
) -> str | None:
    """None unless the count needs an axis, and no mistake can lie in it."""
    if (literal := integer_literal(count)) is not None:
        return str(literal) if MOST_WRITTEN_OUT < literal < 2**63 else None
    names = [node.id for node in ast.walk(count) if isinstance(node, ast.Name)]
    numbers = [node.value for node in ast.walk(count) if isinstance(node, ast.Constant)]
    is_plain = (
        all(
            isinstance(n, _ARITHMETIC | ast.Name | ast.Constant)
            for n in ast.walk(count)
        )
        and all(name in sizes or name in integers for name in names)
        and all(type(number) is int and number < 2**20 for number in numbers)
    )
    needs_axis = is_plain and len(numbers) < 4 and ast.unparse(count) not in sizes
    return f"maximum({ast.unparse(count)}, 0)" if needs_axis else None
