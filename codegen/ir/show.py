"""Spells a uniform condition as a formula would."""

from __future__ import annotations

from collections.abc import Sequence

from codegen.ir.build import applies
from codegen.ir.graph import Node, walk
from codegen.ir.nodes import (
    Apply,
    Check,
    Choice,
    Const,
    Convert,
    DtypeIs,
    DtypeOf,
    IsInteger,
    IsSeparate,
    IsWhole,
    ItemOf,
    LengthOf,
    Present,
    Scalar,
    Size,
    TextIs,
)

_WORDS = {"logical_and": " and ", "logical_or": " or "}
_LONGEST = 200


def show(root: Node) -> str:
    """The text can stand on either side of an `and`."""
    texts: dict[Node, str] = {}
    for node in walk([root]):
        text = _spell(node, [texts[arg] for arg in node.args])
        # A shared value is spelled at each use, so the whole can be exponential.
        texts[node] = text if len(text) <= _LONGEST else "(...)"
    return _beside_and(root, texts[root])


def _beside_and(node: Node, text: str) -> str:
    """`text` without the outer parentheses, where it binds as tightly as `and`."""
    while isinstance(node, Convert | Check):
        node = node.args[0]
    is_loose = isinstance(node, Choice) or applies(node, "logical_or")
    return text[1:-1] if text[0] == "(" and not is_loose else text


def _spell(node: Node, args: Sequence[str]) -> str:
    match node:
        case Const():
            return repr(node.value)
        case Scalar() | DtypeOf():
            return node.name
        case Size():
            return node.of[0] if len(node.of) == 1 else f"size({', '.join(node.of)})"
        case Present():
            return f"({node.name} is not None)"
        case IsInteger():
            return f"({node.name} is an integer)"
        case IsWhole():
            return f"({' * '.join(node.names)} has all of ...)"
        case IsSeparate():
            return f"({node.name} is separate)"
        case TextIs():
            return f"({node.name} == {node.text!r})"
        case DtypeIs():
            return f"({node.name} is {' | '.join(node.dtypes)})"
        case LengthOf():
            return f"len({node.name})"
        case ItemOf():
            return f"{node.name}[{node.place}]"
        case Choice():
            return f"({args[1]} if {args[0]} else {args[2]})"
        case Apply(key="logical_not", args=[denied]):
            if isinstance(denied, Present):
                return f"({denied.name} is None)"
            if applies(denied, "eq") and args[0].count(" == ") == 1:
                return args[0].replace(" == ", " != ")
            return f"(not {args[0]})"
        case Apply() if node.key in _WORDS:
            sides = map(_beside_and, node.args, args)
            return f"({_WORDS[node.key].join(sides)})"
        case Apply(primitive=row):
            if "(" in row.torch:
                return f"{row.name}({', '.join(args)})"
            return f"({row.torch.format(**dict(zip(row.operands, args, strict=True)))})"
    return args[0]
