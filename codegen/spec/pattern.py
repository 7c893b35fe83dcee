"""Reads `class[pattern]`, a value under `tensors`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from codegen import limits
from codegen.errors import Text, suggestion
from codegen.spec.cursor import Cursor
from codegen.spec.expressions import check_characters
from codegen.spec.model import (
    UNIT,
    Axis,
    Declaration,
    Dots,
    Group,
    Pattern,
    Star,
    bounds_axis,
    is_unit,
)
from codegen.spec.names import check_name
from codegen.spec.source import Refusal, quote, strip
from runtime.dtypes import DTYPES, FAMILIES, FLOAT4, members

CLASSES = (*FAMILIES, "offsets", *DTYPES, FLOAT4)
_OTHER_SPELLINGS = {
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "double": "float64",
    "int": "index",
    "long": "int64",
    "Tensor": "float",
}
_BARE_ONE = re.compile(r"\s*1\s*[],]")
_DELIMITER = re.compile(r"[][(),]")


def _class(cursor: Cursor, dtype_arguments: Sequence[str]) -> Text:
    word, known = cursor.word("a class, as in `float[N, D]`"), [
        *CLASSES,
        *dtype_arguments,
    ]
    if word.value not in known:
        near = suggestion(_OTHER_SPELLINGS.get(word.value, word.value.lower()), known)
        advice = near or f"; the classes are {', '.join(known)}"
        raise Refusal(word, f"unknown class {quote(word.value)}{advice}")
    return word if word.value in CLASSES else replace(word, value=f"@{word.value}")


def parse_declaration(text: Text, dtype_arguments: Sequence[str] = ()) -> Declaration:
    cursor = Cursor(text)
    words = [_class(cursor, dtype_arguments)]
    while cursor.take("|"):
        words.append(_class(cursor, dtype_arguments))
    for word in words if len(words) > 1 else ():
        if word.value == "acc" or not members(word.value):
            message = (
                "a choice holds `float`, `param`, `index` and dtypes of whole bytes"
            )
            raise Refusal(word, message)
    name = " | ".join(dict.fromkeys(word.value for word in words))
    if name == "offsets":
        return _offsets(text, cursor)
    if not cursor.take("["):
        cursor.expect_end("`[` and a pattern, or nothing")
        return Declaration(text, name, None)
    pattern = _pattern(cursor)
    if cursor.sees("?"):
        raise cursor.unexpected("nothing more (only `func` marks a tensor as optional)")
    cursor.expect_end("nothing after the pattern")
    return Declaration(text, name, pattern)


def _offsets(text: Text, cursor: Cursor) -> Declaration:
    form = "as in `offsets[B -> L]`"
    cursor.expect("[", f"the segments and the axis that they cut, {form}")
    outer = _axis_name(cursor, f"the axis of the segments, {form}")
    cursor.expect("->", f"`->` and the axis that is cut, {form}")
    inner = _axis_name(cursor, f"the axis that is cut, {form}")
    cursor.expect("]", f"`]`, {form}")
    cursor.expect_end("nothing after the pattern")
    if outer.value == inner.value:
        raise Refusal(inner, f"the segments need an axis of their own, {form}")
    bounds = replace(outer, value=bounds_axis(outer.value))
    pattern = (Axis(bounds, size=Text(bounds.value)),)
    return Declaration(text, "index", pattern, (Axis(outer), Axis(inner)))


def named_parts(pattern: Pattern | None) -> Iterator[Axis | Star]:
    for part in pattern or ():
        if isinstance(part, Group):
            yield from part.axes
        elif not isinstance(part, Dots):
            yield part


def _pattern(cursor: Cursor) -> Pattern:
    parts: list[Axis | Group | Star | Dots] = []
    open_ended: Text | None = None
    while not cursor.take("]"):
        start = cursor.at
        is_one = _BARE_ONE.match(cursor.text.value, cursor.at)
        parts.append(_unit(cursor, parts) if is_one else _part(cursor))
        if isinstance(parts[-1], Star | Dots):
            if open_ended:
                raise Refusal(
                    cursor.since(start),
                    f"a pattern has at most one `*S` or `...`, and this one already has `{open_ended.value}`",
                )
            open_ended = cursor.since(start)
        if not cursor.sees("]"):
            cursor.expect(",", "`,` or `]`")

    seen = set()
    for part in named_parts(tuple(parts)):
        name = part.name.value
        if name in seen:
            raise Refusal(
                part.name,
                f"axis `{name}` stands twice in this pattern; for a second axis "
                f"of the same size write `{name}2={name}`",
            )
        seen.add(name)
        if len(seen) > limits.AXES:
            raise Refusal(part.name, f"an op has a limit of {limits.AXES} axes")
        if open_ended and isinstance(part, Axis) and part.optional:
            raise Refusal(
                part.name,
                f"`{name}?` cannot share a pattern with `{open_ended.value}`: "
                "the rank would not tell which of them an axis belongs to",
            )
    return tuple(parts)


def _unit(cursor: Cursor, before: Sequence[Axis | Group | Star | Dots]) -> Axis:
    one = cursor.word("1")
    count = sum(is_unit(part.name.value) for part in named_parts(tuple(before)))
    return Axis(replace(one, value=UNIT + f" #{count + 1}" * (count > 0)), size=one)


def _part(cursor: Cursor) -> Axis | Group | Star | Dots:
    if cursor.take("..."):
        return Dots()
    if cursor.take("*"):
        return Star(_axis_name(cursor, "a name after `*`, as in `*S`"))
    if not cursor.take("("):
        return _axis(cursor, "an axis, `*S`, `...` or a group")
    axes: list[Axis] = []
    while not (axes and cursor.take(")")):
        axis = _axis(cursor, "an axis name (a group holds only single axes)")
        if axis.optional:
            raise Refusal(axis.name, "an axis inside a group cannot be optional")
        if axis.broadcasts:
            raise Refusal(axis.name, "an axis inside a group cannot broadcast")
        axes.append(axis)
        if not cursor.sees(")"):
            cursor.expect(",", "`,` or `)`")
    return Group(tuple(axes))


def _axis_name(cursor: Cursor, expected: str) -> Text:
    name = cursor.word(expected)
    if name.value.isdigit():
        message = f"every axis has a name; write {quote('Name=' + name.value)}"
        if cursor.sees("*"):
            message = f"a product of sizes is a group, as `(Parts={name.value}, D)`"
        raise Refusal(name, message)
    check_name(name, "an axis")
    return name


def _axis(cursor: Cursor, expected: str) -> Axis:
    name = _axis_name(cursor, expected)
    if cursor.take("|"):
        cursor.expect("1", "`1`, as in `B|1`")
        if cursor.sees("=") or cursor.sees("?"):
            raise cursor.unexpected("`,` or `]` (give it a size under `axes`)")
        return Axis(name, broadcasts=True)
    optional = cursor.take("?")
    if any(map(cursor.sees, "+-*/")):
        raise cursor.unexpected("`,` or `]` (a computed size needs a name: `O=N+1`)")
    if not cursor.take("="):
        return Axis(name, optional)
    if optional:
        raise Refusal(
            name,
            "an optional axis has size 1 when absent, so it cannot be tied to a size; "
            "state the condition under `checks`",
        )
    return Axis(name, size=_size(cursor))


def _size(cursor: Cursor) -> Text:
    """Everything up to the comma or bracket that ends the axis."""
    depth, end = 0, len(cursor.text.value)
    for delimiter in _DELIMITER.finditer(cursor.text.value, cursor.at):
        if delimiter[0] in "([":
            depth += 1
        elif depth == 0:
            end = delimiter.start()
            break
        elif delimiter[0] != ",":
            depth -= 1
    size = strip(cursor.text.slice(cursor.at, end))
    if not size.value:
        raise cursor.unexpected("a size after `=`")
    check_characters(size)
    cursor.move_to(end)
    return size
