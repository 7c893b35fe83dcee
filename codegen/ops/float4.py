"""Between 4-bit floats along an axis, and the bytes that hold two each."""

from __future__ import annotations

from codegen.formula.front import PAIR, bytes_axis
from codegen.ir import build
from codegen.ir.graph import Node
from codegen.ir.nodes import Cut
from codegen.ops.access import gathered
from codegen.ops.parts import Joined, Part
from codegen.ops.stack import Stack


def in_pairs(axis: str) -> Cut:
    return Cut(axis, ((bytes_axis(axis), PAIR),), 0)


def packed(values: Node, axis: str) -> Node:
    low = high = codes = build.apply("_e2m1_code", values)
    if axis in values.axes:
        pairs = Part(in_pairs(axis), (codes,))
        low, high = (gathered(pairs, {PAIR: build.const(n)}) for n in range(2))
    return build.apply("add", low, build.apply("mul", high, build.const(16)))


def unpacked(stored: Node, axis: str) -> Node:
    low = build.apply("bitwise_and", stored, build.const(15))
    high = build.apply("bitwise_right_shift", stored, build.const(4))
    pairs = Stack(PAIR, tuple(build.apply("_e2m1_value", each) for each in (low, high)))
    return Joined(axis, in_pairs(axis).parts, (pairs,))
