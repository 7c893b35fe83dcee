"""Numbers that are integers in some calls and floats in others.

A `Scalar` is what its caller passes, and `2 ** k` is a float once `k` is negative. Beside
a float tensor either is a float, and most formulas need no more. Where the kind shows,
the formula is followed once for each.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from codegen.ir.graph import Node, walk
from codegen.ir.nodes import Apply, Bits, Cast, Const, Convert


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
        if isinstance(node, Bits) or (
            isinstance(node, Convert | Cast) and node.kind == "int"
        ):
            return choice
        floats = [arg for arg in node.args if arg.kind == "float"]
        if node.keeps_integers and all(a in depends or _is_whole(a) for a in floats):
            divides = isinstance(node, Apply) and node.primitive.divisor
            if divides or any(map(_holds_integer_tensor, floats)):
                return choice
            if node.kind == "float":
                depends.setdefault(node, choice)
    return next((depends[root] for root in roots if root in depends), None)


def _is_whole(node: Node) -> bool:
    """Whether this float may have been written as an integer."""
    if isinstance(node, Const):
        return float(node.value).is_integer()
    return isinstance(node, Convert)


def _holds_integer_tensor(node: Node) -> bool:
    return isinstance(node, Convert) and node.args[0].kind == "int" and not node.uniform
