"""Spells a uniform condition as a formula would."""

from __future__ import annotations

from collections.abc import Sequence

from codegen.formula.graph import Node, walk
from codegen.formula.primitives import PRIMITIVES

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
    while node.op in ("convert", "check"):
        node = node.args[0]
    is_loose = node.op in ("branch", "where") or node.attr == "logical_or"
    return text[1:-1] if text[0] == "(" and not is_loose else text


def _spell(node: Node, args: Sequence[str]) -> str:
    match node.op:
        case "const":
            return repr(node.attr)
        case "size":
            return (
                node.attr[0] if len(node.attr) == 1 else f"size({', '.join(node.attr)})"
            )
        case "present":
            return f"({node.attr} is not None)"
        case "is_integer":
            return f"({node.attr} is an integer)"
        case "is_whole":
            return f"({' * '.join(node.attr)} has all of ...)"
        case "text_is":
            return f"({node.attr[0]} == {node.attr[1]!r})"
        case "branch" | "where":
            return f"({args[1]} if {args[0]} else {args[2]})"
        case "apply" if node.attr == "logical_not":
            denied = node.args[0]
            if denied.op == "present":
                return f"({denied.attr} is None)"
            if denied.attr == "eq" and args[0].count(" == ") == 1:
                return args[0].replace(" == ", " != ")
            return f"(not {args[0]})"
        case "apply" if node.attr in _WORDS:
            sides = map(_beside_and, node.args, args)
            return f"({_WORDS[node.attr].join(sides)})"
        case "apply":
            row = PRIMITIVES[node.attr]
            if "(" in row.torch:
                return f"{row.name}({', '.join(args)})"
            return f"({row.torch.format(**dict(zip(row.operands, args, strict=True)))})"
    return args[0] if args else str(node.attr)
