"""Gives each loop a stage, with as much of the work that follows it as a step can do."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from codegen.ir import build
from codegen.ir.folds import SUM
from codegen.ir.graph import Axes, Names, Node, find, rewrite, walk
from codegen.ir.kernel_nodes import Counter, Loop, free_counters
from codegen.ops.access import Gather, Scatter, gathered, substitute
from codegen.ops.reduce import Reduce, over_any, reduced
from codegen.ops.sweep import Sweep, open_nodes, stepping
from codegen.passes.draft import Draft, roots_of
from codegen.passes.loop_region import Region, is_chained, is_float_sum, is_nested

# A fixed axis shorter than this cannot fill a vector, so a step loops over it.
_SHORT = 8


def fuse_loops(draft: Draft) -> Draft:
    """Afterwards the loops are hidden in `Outcome` nodes."""
    forward = roots_of(draft.forward)
    if not find(Sweep, [*forward, *roots_of(draft.backward)]):
        return draft
    reduced_axes = _looked_along(forward, draft)

    def fused(roots: Sequence[Node]) -> Sequence[Node]:
        roots = _in_step_form(roots, draft)
        while sweeps := find(Sweep, roots):
            inner = _inner_axes(sweeps, reduced_axes, draft)
            roots = _with_split_reductions(roots, sweeps[0].axis, inner, draft)
            roots = Region(roots, find(Sweep, roots)[0], inner, draft).fused()
        return roots

    return draft.mapped(fused)


def _looked_along(roots: Sequence[Node], draft: Draft) -> Axes:
    """The axes that the formula itself takes out of values which are too large to store.

    A sum over several is left to the rows, which would else be too few.
    """
    in_loops, found = stepping(roots), set[str]()
    for node in walk(roots):
        if not isinstance(node, Reduce | Gather) or node.args[0] not in in_loops:
            continue
        own = set(node.looks_along) - in_loops[node.args[0]]
        is_local = not is_float_sum(node) or (len(own) == 1 and node in in_loops)
        if is_local and not draft.is_small(node.args[0]):
            found |= own
    return frozenset(found)


def _inner_axes(sweeps: Sequence[Sweep], reduced_axes: Axes, draft: Draft) -> Axes:
    """For the first of `sweeps`, and those that may join it."""
    first, axes = sweeps[0], draft.op.shapes.axes
    found = {*reduced_axes, *(a for a in axes if (axes[a].fixed or _SHORT) < _SHORT)}
    for sweep in sweeps:
        if sweep.axis == first.axis and is_nested(sweep.axes, first.axes):
            body = sweep.body
            looking = (
                n
                for n in body
                if isinstance(n, Reduce) or n.args[:1] and n.args[0] in body
            )
            found.update(axis for node in looking for axis in node.looks_along)
    return frozenset(found - {first.axis})


def _in_step_form(roots: Sequence[Node], draft: Draft) -> list[Node]:
    """Without the scatters inside a loop, and the gathers that pick one step of a large value."""
    body, in_loops = open_nodes(roots), stepping(roots)

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        node = old.with_args(args)
        if isinstance(node, Scatter) and old in body:
            return _as_sums(node, draft.names)
        if (
            isinstance(node, Gather)
            and node.kind != "bool"
            and not draft.is_small(args[0])
        ):
            for axis in in_loops.get(old.args[0], frozenset()).intersection(
                node.indexed
            ):
                rest = node.at
                index = rest.pop(axis)
                value = gathered(args[0], rest) if rest else args[0]
                is_fixed = (
                    index.axes <= value.axes and not free_counters([index])[index]
                )
                if axis not in node.axes and is_fixed:
                    here = build.apply("eq", build.position([axis]), index)
                    picked = build.branch(here, value, build.zero(node.kind))
                    return reduced(SUM, picked, [axis])
        return node

    return rewrite(roots, rule, draft.names)


def _as_sums(scatter: Scatter, names: Names) -> Node:
    """Each position adds up what is sent to it. An axis on both sides needs a serial loop."""
    depth = max((counter.depth for counter in find(Counter, [scatter])), default=0)
    both = [axis for axis in scatter.over if axis in scatter.indexed]
    at = {a: Counter(depth + n, (build.size([a]),)) for n, a in enumerate(both, 1)}
    value, *indices = (substitute(arg, at, names) for arg in scatter.args)
    pairs = zip(scatter.indexed, indices, strict=True)
    hits = build.all_of(build.apply("eq", build.position([a]), i) for a, i in pairs)
    term = build.branch(hits, value, build.zero(value.kind))
    for counter in at.values():
        term = Loop(SUM, (term, counter))
    return over_any(SUM, term, [axis for axis in scatter.over if axis not in both])


def _with_split_reductions(
    roots: Iterable[Node], axis: str, inner: Axes, draft: Draft
) -> list[Node]:
    """A row does its own part of a reduction that also runs across the rows."""
    roots = list(roots)
    in_loops = stepping(roots)

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        node = old.with_args(args)
        if not is_chained(node) or axis not in in_loops.get(old.args[0], ()):
            return node
        assert isinstance(node, Reduce)
        own = [each for each in node.over if each in inner or each == axis]
        rest = [each for each in node.over if each not in own]
        if not (own and rest):
            return node
        return reduced(node.fold, reduced(node.fold, args[0], own), rest)

    return rewrite(roots, rule, draft.names)
