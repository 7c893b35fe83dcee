"""Readies the writes at an index or under a condition for kernels that run last."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeGuard

from codegen.formula.op import Shapes
from codegen.ir.folds import Fold
from codegen.ir.graph import Axes, Node, axes_of, find, tensors_read, walk
from codegen.ir.kernel_nodes import free_counters
from codegen.ir.nodes import Check, Tensor
from codegen.ir.structural import Produced, Structural
from codegen.ops.access import Gather, rewrite_in_place
from codegen.ops.order import Stored
from codegen.ops.reduce import Reduce, evaluate_over
from codegen.ops.update import RowReduce
from codegen.passes.draft import Draft, Store, roots_of


def prepare_updates(draft: Draft) -> Draft:
    """Their kernels make the reductions that nothing else needs, and read nothing that is written."""
    sets: dict[Hashable, list[Store]] = defaultdict(list)
    for store in draft.forward:
        if store.update:
            sets[store.update._replace(combine="Set")].append(store)
    changed: dict[Store, Store] = {}
    for own in sets.values():
        shared = set(walk(roots_of(s for s in draft.forward if s not in own)))
        largest = max((store.value.axes for store in own), key=len)
        for store in own:
            plain = store.changed(partial(_with_small_copies, largest, store, draft))
            fused = _with_row_reductions(plain, shared, draft)
            fused = fused if _is_safe(fused.value, fused, draft) else plain
            changed[store] = fused.changed(partial(_safe, store=fused, draft=draft))
    return replace(draft, forward=tuple(changed.get(s, s) for s in draft.forward))


def _is_safe(root: Node, store: Store, draft: Draft) -> bool:
    """Whether it reads no element that a write may have changed, and is checked beforehand."""
    assert store.update
    used = list(walk([root], lambda node: not isinstance(node, Produced)))
    free = free_counters([root])
    checks = (node for node in used if isinstance(node, Check))
    if any(free[check] or find(RowReduce, [check]) for check in checks):
        return False
    written = {n.name for n in used if isinstance(n, Tensor)}.intersection(
        draft.path.writes
    )
    if not written:
        return True
    moves = store.update.at or store.update.turn or store.fixed or store.cuts
    looks = any(
        isinstance(node, Structural) and store.target in tensors_read(node.args[:1])
        for node in used
        if not isinstance(node, Produced)
    )
    alone = sum(other.target == store.target for other in draft.forward) == 1
    return written == {store.target} and alone and not moves and not looks


def _with_small_copies(largest: Axes, store: Store, draft: Draft, root: Node) -> Node:
    """What it reads of a written tensor is copied first, if that has fewer axes than `largest`."""

    def change(node: Node) -> Node | None:
        is_small = isinstance(node, Gather | Tensor) and node.axes < largest
        return _safe(node, store, draft) if is_small else None

    return rewrite_in_place([root], change, draft.names)[0]


def _safe(root: Node, store: Store, draft: Draft) -> Node:
    return root if _is_safe(root, store, draft) else Stored(root.axes, (root,))


def fits_rows(store: Store, rows: Axes, shapes: Shapes) -> bool:
    """Whether a kernel over `rows` can make the write in one pass of each."""
    assert store.update
    located = axes_of(store.update.roots).union(store.update.over)
    is_plain = all(shapes.axes[axis].form == "one" for axis in store.space - rows)
    return located <= rows <= store.space and is_plain


def _with_row_reductions(store: Store, shared: Container[Node], draft: Draft) -> Store:
    shapes, names = draft.op.shapes, draft.names
    assert store.update
    locating = set(walk(store.update.roots))

    def is_private(node: Node) -> TypeGuard[Reduce]:
        return (
            isinstance(node, Reduce)
            and node not in shared
            and node not in locating
            and all(shapes.axes[axis].form == "one" for axis in node.over)
            and fits_rows(store, node.axes, shapes)
        )

    own = list(filter(is_private, walk([store.value], lambda node: not node.is_stored)))
    if not own:
        return store
    rows = max((node.axes for node in own), key=len)

    def joins(node: Node) -> TypeGuard[Reduce]:
        return is_private(node) and node.axes == rows

    def in_row(fold: Fold, x: Node, over: Sequence[str]) -> Node:
        return RowReduce(fold, tuple(over), (x,))

    def change(node: Node) -> Node | None:
        if not joins(node):
            return None
        if not node.fold.in_passes:
            return in_row(node.fold, node.args[0], node.over)
        known = {"x": node.args[0]}
        return evaluate_over(node.fold.in_passes, known, node.over, in_row)[node.field]

    (value,) = rewrite_in_place(
        [store.value], change, names, lambda n: not n.is_stored or joins(n)
    )
    return replace(store, value=value)
