"""Turns a gradient's sum of scaled sums into one sum, which needs no temporary."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from codegen.ir import build
from codegen.ir.build import ZERO
from codegen.ir.folds import SUM
from codegen.ir.graph import Node, rewrite, walk
from codegen.ir.nodes import Choice
from codegen.ops.reduce import Reduce, reduced
from codegen.passes.draft import Draft, roots_of, with_roots


def merge_sums(draft: Draft) -> Draft:
    """Only where the inner sum drops batch axes alone, so it may be as large as its terms."""
    roots, shapes = roots_of(draft.backward), draft.op.shapes
    uses = Counter([*roots, *(arg for node in walk(roots) for arg in node.args)])
    batches = {type.order[0] for type in shapes.arguments.values() if type.order[2:]}

    def is_sum(node: Node) -> bool:
        return isinstance(node, Reduce) and node.fold is SUM and node.kind == "float"

    def opened(node: Node) -> tuple[Node, set[str]] | None:
        """A product with such a sum's terms in its place, and the axes of that sum."""
        args = node.args
        if uses[node] != 1:
            return None
        if isinstance(node, Reduce):
            is_large = is_sum(node) and {*node.over} <= batches and len(node.axes) > 2
            return (args[0], {*node.over}) if is_large else None
        if isinstance(node, Choice) and args[2] is ZERO and not args[0].axes:
            found = opened(args[1])
            return found and (node.with_args((args[0], found[0], ZERO)), found[1])
        scales = build.applies(node, "mul", "neg")
        for place, arg in enumerate(args if scales else ()):
            others = (*args[:place], *args[place + 1 :])
            found = opened(arg)
            if found and all(found[1].isdisjoint(other.axes) for other in others):
                return node.with_args((*others, found[0])), found[1]
        return None

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        found = opened(args[0]) if is_sum(node) else None
        if not found or not found[1].isdisjoint(node.looks_along):
            return node.with_args(args)
        return reduced(SUM, found[0], shapes.ordered({*found[1], *node.looks_along}))

    merged = rewrite(roots, rule, draft.names)
    return replace(draft, backward=with_roots(draft.backward, merged))
