"""Splits an entry into a front and a core.

The core is an ordinary op: it takes single tensors, bytes in place of 4-bit floats, and its
seed as an argument. The front has the signature that the user wrote, and calls the core.
runtime/host/front.h is the front of every op, and runtime/ops/front.py that of a reference.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from codegen.errors import Text
from codegen.formula.syntax import FormulaError, Source
from codegen.spec.model import OPTIONS, Argument, Axis, Check, Declaration, Entry, Group
from codegen.spec.tensors import last_axis
from runtime.dtypes import FLOAT4

SEED, PLACE = "_seed", "_place"
# The two values of one byte.
PAIR = "pair in a byte"


def bytes_axis(axis: str) -> str:
    """The hidden name of the axis that holds `axis` two to a byte. It is also its size."""
    return f"{axis} // 2"


def packed_axes(entry: Entry) -> dict[str, str]:
    """For each tensor of 4-bit floats, the axis that it packs."""
    declared = (entry.front or entry).tensors.items()
    lasts = ((n, last_axis(d.pattern)) for n, d in declared if d.dtype_class == FLOAT4)
    return {name: axis.name.value for name, axis in lasts if axis}


def draws(entry: Entry) -> bool:
    with suppress(FormulaError):
        lines = Source(entry.compute).statements if entry.compute else ()
        return any(_is_draw(node) for line in lines for node in ast.walk(line))
    return False


def _is_draw(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="rand_like" | "randn_like")):
            return True
        case ast.keyword(arg="rounding"):
            return True
    return False


def core_of(entry: Entry) -> Entry:
    """The entry itself, if it needs no front."""
    signature, packed = entry.signature, packed_axes(entry)
    is_placed = any(each.type in OPTIONS[1:] for each in signature.arguments)
    if not (signature.has_lists or packed or is_placed or draws(entry)):
        return entry
    arguments = [
        replace(each, listed=False, optional=each.optional or each.type == "Generator")
        for each in signature.arguments
    ]
    tensors, axes, checks = dict(entry.tensors), [*entry.axes], [*entry.checks]
    if draws(entry):
        arguments.append(Argument(Text(SEED), "Tensor", keyword_only=True))
        tensors[SEED] = Declaration(Text("int64[]"), "int64", ())
        if signature.has_lists:
            arguments.append(Argument(Text(PLACE), "int", keyword_only=True))
    for name in packed:
        tensors[name], values = _in_bytes(tensors[name])
        axes.append(values)
    for axis in dict.fromkeys(packed.values()):
        message = f"`{FLOAT4}` packs {axis} two to a byte"
        checks.insert(0, Check(Text(f"{axis} % 2 == 0"), message))
    axes += [Axis(Text(PAIR), size=Text("2"))] * bool(packed)
    return replace(
        entry,
        signature=replace(signature, arguments=tuple(arguments)),
        tensors=tensors,
        axes=tuple(axes),
        checks=tuple(checks),
        front=entry,
    )


def _in_bytes(declared: Declaration) -> tuple[Declaration, Axis]:
    """With the axis that has left its pattern."""
    values = last_axis(declared.pattern)
    assert declared.pattern and values
    name = replace(values.name, value=bytes_axis(values.name.value))
    own, (*others, last) = Axis(name, size=Text(name.value)), declared.pattern
    pattern = (
        *others,
        Group((*last.axes[:-1], own)) if isinstance(last, Group) else own,
    )
    return replace(declared, dtype_class="uint8", pattern=pattern), values


def conflicts(entry: Entry) -> Iterator[str]:
    """What the front of this core cannot be combined with."""
    if not (front := entry.front):
        return
    reshaping = ["a `Tensor[]`"] * front.signature.has_lists
    reshaping += [f"`{FLOAT4}`"] * bool(packed_axes(front))
    hiding = reshaping + ["random numbers"] * draws(front)
    if reshaping and (entry.out_variant or entry.inplace_variant):
        yield f"an op with {reshaping[0]} has no `autogen` variants"
    if hiding and entry.dispatch:
        yield f"an op with {hiding[0]} cannot have a hand-written kernel"
    if entry.calling == "unboxed":
        what = [*hiding, "a `Device`, `Layout` or `MemoryFormat`"][0]
        yield f"an op with {what} cannot have `calling: unboxed`"
