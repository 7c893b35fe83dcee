"""Removes the tests on indices whose outcome the range analysis knows."""

from __future__ import annotations

from codegen.formula.op import Op
from codegen.ir import build
from codegen.ir.graph import Node, find
from codegen.ir.nodes import Size
from codegen.ir.ranges import Ranges
from codegen.ops.access import rebuild_access
from codegen.passes.draft import Draft


def drop_proven_checks(draft: Draft) -> Draft:
    """An index that is always in range needs no check, and its `fill` no choice.

    It comes after every pass that moves positions, since only real ones are in range.
    """
    ranges = Ranges(_sure_ties(draft.op))

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        node = rebuild_access(node, args, draft.names)
        if build.applies(node, "lt", "le", "gt", "ge") and node.args[0].kind == "int":
            return build.TRUE if ranges.proves(node) else node
        return node

    return draft.rewritten(rule)


def _sure_ties(op: Op) -> dict[str, Node]:
    """A tie to the size of an absent tensor need not hold."""
    given = (t for n, t in op.shapes.arguments.items() if not op.arguments[n].optional)
    known = {axis for type in given for axis in type.axes}
    return {
        tie.axis: tie.size
        for tie in op.ties
        if all(known.issuperset(size.of) for size in find(Size, [tie.size]))
    }
