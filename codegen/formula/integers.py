"""Arithmetic on integer constants, which must not wrap unnoticed."""

from __future__ import annotations

from collections.abc import Sequence

from codegen.ir.graph import Node
from codegen.ir.nodes import Const

LEAST, MOST = -(2**63), 2**63 - 1


def exact(key: str, operands: Sequence[Node]) -> int | None:
    """The value of a primitive that can overflow, or one that is out of range as well."""
    values = [
        int(n.value) for n in operands if isinstance(n, Const) and n.kind == "int"
    ]
    if len(values) < len(operands):
        return None
    match key, values:
        case "add", [a, b]:
            return a + b
        case "sub", [a, b]:
            return a - b
        case "mul", [a, b]:
            return a * b
        case "pow", [a, b] if b >= 0:
            return int(a ** min(b, 64 + b % 2))
        case "bitwise_left_shift", [a, b] if b >= 0:
            return a << min(b, 64)
    return None
