"""Numbers that are integers in some calls and floats in others.

A `Scalar` is what its caller passes, and `2 ** k` is a float once `k` is negative. Beside
a float tensor either is a float, and most formulas need no more. Where the kind shows,
the formula is followed once for each.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from codegen.formula.graph import Node, walk
from codegen.formula.primitive import Typing
from codegen.formula.primitives import PRIMITIVES

_KEEP_THE_KIND = ("where", "branch", "stack", "index", "scatter", "detach", "broadcast")


class Choice(NamedTuple):
    """The number is an integer if `condition` holds.

    `refusal` is the error for other calls, should the formula need an integer.
    """

    condition: Node
    refusal: str | None = None


def deciding(roots: Iterable[Node], open_kinds: Mapping[Node, Choice]) -> Choice | None:
    """A choice that changes `roots`, which took each of `open_kinds` for a float."""
    roots, depends = list(roots), dict(open_kinds)
    for node in walk(roots if open_kinds else ()):
        choice = next((depends[arg] for arg in node.args if arg in depends), None)
        if choice is None:
            continue
        if node.op == "bits" or (node.op in ("convert", "cast") and node.kind == "int"):
            return choice
        floats = [arg for arg in node.args if arg.kind == "float"]
        if _takes_integers(node) and all(a in depends or _is_whole(a) for a in floats):
            divides = node.op == "apply" and PRIMITIVES[node.attr].divisor
            if divides or any(map(_holds_integer_tensor, floats)):
                return choice
            if node.kind == "float":
                depends.setdefault(node, choice)
    return next((depends[root] for root in roots if root in depends), None)


def _takes_integers(node: Node) -> bool:
    if node.op == "apply":
        typing = PRIMITIVES[node.attr].typing
        return typing in (Typing.NUMERIC, Typing.ORDERED, Typing.COMPARE)
    if node.op == "reduce":
        return node.attr[0] in ("sum", "prod", "amax", "amin", "argmax", "argmin")
    return node.op in _KEEP_THE_KIND


def _is_whole(node: Node) -> bool:
    """Whether this float may have been written as an integer."""
    return node.op == "convert" or (node.op == "const" and node.attr.is_integer())


def _holds_integer_tensor(node: Node) -> bool:
    return node.op == "convert" and node.args[0].kind == "int" and not node.uniform
