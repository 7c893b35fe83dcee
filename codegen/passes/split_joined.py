"""Stores each part of a joined value by itself, into a view of the target."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from codegen.ir import build
from codegen.ir.build import ZERO
from codegen.ir.graph import Node, find, walk
from codegen.ops.access import rebuild_access
from codegen.ops.parts import Joined, sliced
from codegen.passes.draft import Draft, Store, roots_of

_MOST_STORES = 32


def split_joined_stores(draft: Draft) -> Draft:
    """Afterwards no `Joined` is left. One that is not stored becomes a choice among gathers."""
    names = draft.names

    def added(node: Node, args: tuple[Node, ...]) -> Node:
        """The gradients of all parts of a `split` are one."""
        node = rebuild_access(node, args, names)
        if build.applies(node, "add"):
            a, b = node.args
            if isinstance(a, Joined) and isinstance(b, Joined) and a.cuts == b.cuts:
                return a.with_args([_plus(*pair) for pair in zip(a.args, b.args)])
        return node

    def split(store: Store, room: int = _MOST_STORES) -> Iterator[Store]:
        for node in walk([store.value], lambda node: not node.is_stored):
            if (
                isinstance(node, Joined)
                and len(node.parts) <= room
                and _splits(store, node)
            ):
                for cut in node.cuts:
                    part = store.changed(partial(sliced, cut=cut, names=names))
                    yield from split(part.in_part(cut), room // len(node.parts))
                return
        yield store

    def lowered(node: Node, args: tuple[Node, ...]) -> Node:
        node = rebuild_access(node, args, names)
        return node.as_choices(names) if isinstance(node, Joined) else node

    if not find(Joined, roots_of([*draft.forward, *draft.backward])):
        return draft
    return draft.rewritten(added).each_store(split).rewritten(lowered)


def _plus(a: Node, b: Node) -> Node:
    return b if a is ZERO else a if b is ZERO else build.apply("add", a, b)


def _splits(store: Store, joined: Joined) -> bool:
    parts = {axis for part in joined.parts for axis in part}
    taken = store.space.union(dict(store.update.at) if store.update else ())
    return joined.whole in store.axes and not store.mask and taken.isdisjoint(parts)
