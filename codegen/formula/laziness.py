"""Which nodes a run must compute, when an arm that is not taken is never run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from codegen.ir.graph import Node
from codegen.ir.nodes import Branch


def is_lazy(node: Node) -> bool:
    return isinstance(node, Branch) and node.args[0].uniform


def sure_needs(order: Sequence[Node]) -> Mapping[Node, int]:
    """For each node, the nodes that it needs whichever arms are taken.

    `order` has arguments first, and a set of nodes is the bits of their places in it.
    """
    found: dict[Node, int] = {}
    for bit, node in enumerate(order):
        needs = [found[arg] for arg in node.args]
        if is_lazy(node):
            needs = [needs[0], needs[1] & needs[2]]
        found[node] = 1 << bit
        for each in needs:
            found[node] |= each
    return found
