"""The passes that leave only what a kernel can compute, in loops that it can run."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import product

from codegen.formula.expand import expand
from codegen.formula.op import Shapes
from codegen.ir import build
from codegen.ir.folds import Fold
from codegen.ir.graph import Names, Node, find, walk
from codegen.ir.kernel_nodes import Counter, Loop
from codegen.ir.nodes import Check, Const, Detach, Hold, Size
from codegen.ir.structural import Structural
from codegen.ops.access import rebuild_access, substitute
from codegen.ops.reduce import Reduce, combined
from codegen.passes.draft import Draft, Store
from codegen.spec.model import is_unit

_MOST_UNROLLED_TERMS = 4
_MOST_UNROLLED_STORES = 16


def decompose(draft: Draft) -> Draft:
    """Writes out defined functions, and pushes gathers down to the loads."""

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if isinstance(node, Detach | Hold):
            return args[0]
        node = rebuild_access(node, args, draft.names)
        return node.lowered(draft.names) if isinstance(node, Structural) else node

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
            return reduce(partial(combined, fold), terms)
        loopable = all(shapes.axes[axis].form == "one" for axis in over)
        if (
            loopable
            and (not fold.locates or len(over) == 1)
            and not _may_be_stored(node, draft)
        ):
            return serial_loops(fold, over, args[0], names)
        return node

    return draft.rewritten(rule)


def unroll_stacked_stores(draft: Draft) -> Draft:
    """Makes one store for each position of the fixed axes that a value is stacked along."""
    return draft.each_store(partial(_unrolled, draft=draft))


def shift_for_division(draft: Draft) -> Draft:
    """Divides an integer by a power of two with a shift, and takes its remainder with a mask."""

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        node = rebuild_access(node, args, draft.names)
        if not build.applies(node, "floor_divide", "remainder") or node.uniform:
            return node
        divisor = args[1].args[0] if isinstance(args[1], Check) else args[1]
        known = _count(divisor.of, draft.op.shapes) if isinstance(divisor, Size) else 0
        value = divisor.value if isinstance(divisor, Const) else known
        if not isinstance(value, int) or value <= 0 or value.bit_count() != 1:
            return node
        if node.key == "remainder":
            return build.apply("bitwise_and", args[0], build.const(value - 1))
        count = build.const(value.bit_length() - 1)
        return build.apply("bitwise_right_shift", args[0], count)

    return draft.rewritten(rule)


def _may_be_stored(node: Reduce, draft: Draft) -> bool:
    """A few fixed positions may take the place of a long axis that it reduces."""
    shapes = draft.op.shapes
    fixed = [axis for axis in node.axes if shapes.axes[axis].fixed]
    is_long = not all(shapes.axes[axis].fixed for axis in node.over)
    rest = build.tensor("", node.kind, node.args[0].axes.difference(fixed))
    trades = is_long and _count(fixed, shapes) <= _MOST_UNROLLED_STORES
    return draft.is_small(node) or (trades and draft.is_small(rest))


def _count(axes: Sequence[str], shapes: Shapes) -> int:
    return math.prod(shapes.axes[axis].fixed or 0 for axis in axes)


def _positions(axes: Sequence[str], shapes: Shapes) -> Iterator[dict[str, Node]]:
    for places in product(*(range(shapes.axes[axis].fixed or 0) for axis in axes)):
        yield dict(zip(axes, map(build.const, places), strict=True))


def serial_loops(fold: Fold, axes: Sequence[str], body: Node, names: Names) -> Node:
    for axis in reversed(axes):
        depth = 1 + max((inner.depth for inner in find(Counter, [body])), default=0)
        counter = Counter(depth, (build.size([axis]),))
        body = Loop(fold, (substitute(body, {axis: counter}, names), counter))
    return body


def _unrolled(store: Store, draft: Draft) -> list[Store]:
    shapes = draft.op.shapes
    axes = [axis for axis in store.axes if shapes.axes[axis].fixed]
    visible = set(walk([store.value], lambda node: not node.is_stored)) if axes else ()
    axes = [a for a in axes if build.position([a]) in visible or is_unit(a)]
    axes = [a for a in axes if not any(a in each[1:] for each in shapes.jagged)]
    if store.mask or not axes or _count(axes, shapes) > _MOST_UNROLLED_STORES:
        return [store]
    return [
        replace(
            store.changed(partial(substitute, at=at, names=draft.names)),
            axes=tuple(axis for axis in store.axes if axis not in axes),
            fixed=tuple(
                (a, int(i.value)) for a, i in at.items() if isinstance(i, Const)
            ),
        )
        for at in _positions(axes, shapes)
    ]
