"""Lets scatters that are added together share one stage and one target."""

from __future__ import annotations

from functools import reduce

from codegen.ir import build
from codegen.ir.graph import Node
from codegen.ops.access import Scatter, rebuild_access
from codegen.passes.draft import Draft

_MOST_TERMS = 16


def merge_scatters(draft: Draft) -> Draft:
    """The gradient of an interpolation is one for each neighbour, and each would need memory."""

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        node = rebuild_access(node, args, draft.names)
        if not build.applies(node, "add"):
            return node
        for rest, other in (node.args, node.args[::-1]):
            if isinstance(other, Scatter) and (merged := _merged(rest, other)):
                return merged
        return node

    return draft.rewritten(rule)


def _merged(total: Node, added: Scatter) -> Node | None:
    """`total + added`, if `total` is a like scatter, or a sum that ends in one."""
    *others, last = total.args if build.applies(total, "add") else (total,)
    if not isinstance(last, Scatter) or len(last.terms + added.terms) > _MOST_TERMS:
        return None
    if (last.indexed, last.over, last.axes) != (added.indexed, added.over, added.axes):
        return None
    both: Node = last.with_args(last.args + added.args)
    return reduce(lambda a, b: build.apply("add", b, a), others, both)
