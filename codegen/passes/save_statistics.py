"""Chooses the small values that a forward keeps for its backward."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from codegen.formula.expand import expand
from codegen.ir import build
from codegen.ir.graph import Node, rewrite, walk
from codegen.ir.nodes import Apply, Detach, Hold, Present
from codegen.ir.structural import Produced, Structural
from codegen.ops.order import Ranking
from codegen.ops.reduce import Reduce
from codegen.ops.sweep import stepping
from codegen.passes.differentiate import gradient_stores, unchecked
from codegen.passes.draft import Draft, Store
from codegen.plan.model import Statistic, statistic_name


def save_statistics(draft: Draft) -> Draft:
    """The forward stores the reductions that gradients need, and those read them."""
    exact = draft.gradients.exact
    if draft.op.entry.dispatch or not exact:
        return draft
    statistics = _statistics(draft, list(exact.values()))
    saved = {n: build.tensor(s.name, n.kind, n.axes) for n, s in statistics.items()}
    roots = rewrite(
        list(exact.values()),
        lambda node, args: saved.get(node) or build.rebuild(node, args),
        draft.names,
        enter=lambda node: node not in saved,
    )
    values = dict(zip(exact, roots, strict=True))
    kept = tuple(statistics.values())
    stores = (Store(s.name, s.type.order, s.value, Present(s.name)) for s in kept)
    results = [s for s in draft.forward if s.target not in draft.path.writes]
    return replace(
        draft,
        forward=(*results, *stores, *draft.forward[len(results) :]),
        backward=gradient_stores(draft, values),
        gradients=replace(draft.gradients, values=values, statistics=kept),
    )


def _statistics(draft: Draft, gradients: Sequence[Node]) -> dict[Node, Statistic]:
    """The last values of the gradients that are still as small as a reduction.

    So rms_norm saves its inverse root and not the sum beneath it.
    """
    names, shapes = draft.names, draft.op.shapes
    results = [result.value for result in draft.path.results if result.value]
    checked = list(walk(expand(results, names)))
    checked += [
        n.first_extreme for n in checked if isinstance(n, Reduce) and n.is_extreme
    ]
    forward = dict(zip(unchecked(checked, names), checked, strict=True))
    savable: set[Node] = set()
    in_loops = stepping(gradients)
    for node in walk(gradients):
        if node in in_loops:
            small = False
        elif node.is_worth_saving:
            small = draft.is_small(node) or isinstance(node, Ranking)
        else:
            follows = any(a in savable and a.axes == node.axes for a in node.args)
            small = follows and node.kind == "float" and not isinstance(node, Produced)
        if small and node in forward:
            savable.add(node)
    savable = {node for node in savable if not isinstance(node, Hold | Detach)}
    frontier = [n for n in walk(gradients, lambda n: n not in savable) if n in savable]
    return {
        node: Statistic(
            statistic_name(place),
            names.get(node) or _label(node),
            shapes.plain_type("acc" if node.kind == "float" else "int64", node.axes),
            forward[node],
        )
        for place, node in enumerate(frontier)
    }


def _label(node: Node) -> str:
    if isinstance(node, Structural):
        return node.label
    return node.key.strip("_") if isinstance(node, Apply) else "value"
