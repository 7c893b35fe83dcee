"""Lets a reduction along a packed axis go by bytes, and so share a stage with their store."""

from __future__ import annotations

from dataclasses import replace

from codegen.formula.front import PAIR, bytes_axis
from codegen.ir import build
from codegen.ir.graph import Node, rewrite
from codegen.ops.access import rebuild_access, substitute
from codegen.ops.float4 import in_pairs
from codegen.ops.parts import sliced
from codegen.ops.reduce import Reduce, combined, reduced
from codegen.ops.sweep import stepping
from codegen.passes.draft import Draft, roots_of, with_roots


def reduce_by_pairs(draft: Draft) -> Draft:
    names, roots = draft.names, roots_of(draft.forward)
    stored = {axis for store in draft.forward for axis in store.axes}
    packed = {*draft.op.shapes.packed.values()} - stored
    axes = sorted(axis for axis in packed if bytes_axis(axis) in stored)
    in_loops = stepping(roots) if axes else ()

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        node = rebuild_access(old, args, names)
        if (
            not isinstance(node, Reduce)
            or len(node.fold.identity) > 1
            or old in in_loops
        ):
            return node
        axis = next((axis for axis in axes if axis in node.over), None)
        if axis is None:
            return node
        pairs = sliced(node.args[0], in_pairs(axis), names)
        both = (substitute(pairs, {PAIR: build.const(n)}, names) for n in range(2))
        over = [bytes_axis(axis) if each == axis else each for each in node.over]
        return reduced(node.fold, combined(node.fold, *both), over)

    if not axes:
        return draft
    return replace(
        draft, forward=with_roots(draft.forward, rewrite(roots, rule, names))
    )
