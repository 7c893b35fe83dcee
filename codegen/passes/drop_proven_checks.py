"""Removes the tests on indices whose outcome the range analysis knows."""

from __future__ import annotations

from codegen.formula.op import Op
from codegen.ir import build
from codegen.ir.graph import Node, find
from codegen.ir.nodes import Branch, Size
from codegen.ir.ranges import Ranges
from codegen.ops.access import Gather, rebuild_access
from codegen.passes.draft import Draft


def drop_proven_checks(draft: Draft) -> Draft:
    """An index that is always in range needs no check, and its `fill` no choice.

    It comes after every pass that moves positions, since only real ones are in range.
    """
    ranges = Ranges(sure_ties(draft.op))

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        node = rebuild_access(node, args, draft.names)
        if build.applies(node, "lt", "le", "gt", "ge") and node.args[0].kind == "int":
            return build.TRUE if ranges.proves(node) else node
        return _without_zero_fill(node) if isinstance(node, Branch) else node

    return draft.rewritten(rule)


def _without_zero_fill(choice: Branch) -> Node:
    """Out of range, a load gives 0 by itself."""
    condition, load, fill = choice.args
    if not isinstance(load, Gather) or fill is not build.zero(choice.kind):
        return choice
    ranges = (build.in_range(index, axis) for axis, index in load.at.items())
    implied = {test for each in ranges for test in build.conjuncts(each)}
    rest = build.all_of(
        test for test in build.conjuncts(condition) if test not in implied
    )
    return build.branch(rest, load, fill)


def sure_ties(op: Op) -> dict[str, Node]:
    """A tie to the size of an absent tensor need not hold."""
    given = (t for n, t in op.shapes.arguments.items() if not op.arguments[n].optional)
    known = {axis for type in given for axis in type.axes}
    return {
        tie.axis: tie.size
        for tie in op.ties
        if all(known.issuperset(size.of) for size in find(Size, [tie.size]))
    }
