"""The passes that leave only what a kernel can compute, in loops that it can run."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from codegen.formula.expand import expand
from codegen.formula.op import Shapes
from codegen.ir import build
from codegen.ir.folds import Fold
from codegen.ir.graph import Names, Node, find, walk
from codegen.ir.kernel_nodes import Counter, Loop
from codegen.ir.nodes import Const, Detach, Hold
from codegen.ops.access import rebuild_access, substitute
from codegen.ops.reduce import Reduce, evaluate_over
from codegen.passes.draft import Draft, Store

_MOST_UNROLLED_TERMS = 4
_MOST_UNROLLED_STORES = 16


def decompose(draft: Draft) -> Draft:
    """Writes out defined functions, and pushes gathers down to the loads."""

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if isinstance(node, Detach | Hold):
            return args[0]
        return rebuild_access(node, args, draft.names)

    expanded = draft.mapped(lambda roots: expand(roots, draft.names, lambda row: True))
    return replace(expanded.rewritten(rule), decomposed=True)


def serialise_reductions(draft: Draft) -> Draft:
    """Unrolls the reductions of a few terms, and loops over those too large to store."""
    shapes, names = draft.op.shapes, draft.names

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        node = rebuild_access(node, args, names)
        if not isinstance(node, Reduce):
            return node
        fold, over = node.fold, node.over
        if not fold.locates and 0 < _count(over, shapes) <= _MOST_UNROLLED_TERMS:
            terms = [substitute(args[0], at, names) for at in _positions(over, shapes)]
            return _chain(fold, terms)
        loopable = all(shapes.axes[axis].form == "one" for axis in over)
        if (
            loopable
            and (not fold.locates or len(over) == 1)
            and not draft.is_small(node)
        ):
            return _loops(fold, over, args[0], names)
        return node

    return draft.rewritten(rule)


def unroll_stacked_stores(draft: Draft) -> Draft:
    """Makes one store for each position of the fixed axes that a value is stacked along."""

    def unrolled(stores: Sequence[Store]) -> tuple[Store, ...]:
        return tuple(part for store in stores for part in _unrolled(store, draft))

    return replace(
        draft, forward=unrolled(draft.forward), backward=unrolled(draft.backward)
    )


def _count(axes: Sequence[str], shapes: Shapes) -> int:
    return math.prod(shapes.axes[axis].fixed or 0 for axis in axes)


def _positions(axes: Sequence[str], shapes: Shapes) -> Iterator[dict[str, Node]]:
    for places in product(*(range(shapes.axes[axis].fixed or 0) for axis in axes)):
        yield dict(zip(axes, map(build.const, places), strict=True))


def _chain(fold: Fold, terms: Sequence[Node]) -> Node:
    total, field = terms[0], fold.result
    for term in terms[1:]:
        parts = {f"a_{field}": total, f"b_{field}": term}
        total = evaluate_over(fold.combine, parts, ())[field]
    return total


def _loops(fold: Fold, axes: Sequence[str], body: Node, names: Names) -> Node:
    for axis in reversed(axes):
        depth = 1 + max((inner.depth for inner in find(Counter, [body])), default=0)
        counter = Counter(depth, (build.size([axis]),))
        body = Loop(fold, (substitute(body, {axis: counter}, names), counter))
    return body


def _unrolled(store: Store, draft: Draft) -> list[Store]:
    shapes = draft.op.shapes
    axes = [axis for axis in store.axes if shapes.axes[axis].fixed]
    visible = set(walk([store.value], lambda node: not node.is_stored)) if axes else ()
    axes = [axis for axis in axes if build.position([axis]) in visible]
    if store.mask or not axes or _count(axes, shapes) > _MOST_UNROLLED_STORES:
        return [store]
    return [
        replace(
            store,
            axes=tuple(axis for axis in store.axes if axis not in axes),
            value=substitute(store.value, at, draft.names),
            fixed=tuple(
                (a, int(i.value)) for a, i in at.items() if isinstance(i, Const)
            ),
        )
        for at in _positions(axes, shapes)
    ]
