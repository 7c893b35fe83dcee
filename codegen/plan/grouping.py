"""Groups reductions and stores into as few stages as their dependencies allow."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeGuard

from codegen.formula.op import Jagged
from codegen.ir.effort import spend
from codegen.ir.graph import NO_AXES, Axes, Names, Node, find, rewrite, walk
from codegen.ir.nodes import IsSeparate, Tensor
from codegen.ir.structural import Produced, Space
from codegen.ops.access import Gather
from codegen.ops.parts import Part
from codegen.ops.reduce import Reduce, evaluate_over
from codegen.passes.draft import Store, roots_of, with_roots


def visible(roots: Iterable[Node]) -> list[Node]:
    """The nodes that computing `roots` takes, with produced values as leaves."""
    return list(walk(roots, lambda node: not isinstance(node, Produced)))


@dataclass(eq=False)
class Group:
    """A stage in the making. It starts with the fields of a `Space`.

    `produces` maps each value to the pass that ends it.
    """

    kind: str
    kept: Axes
    looped: Axes
    order: tuple[str, ...] | None = None
    reverse: bool = False
    jagged: Jagged | None = None
    produces: dict[Produced, int] = field(default_factory=dict)
    stores: list[Store] = field(default_factory=list)
    needs: list[Group] = field(default_factory=list)
    # Values that the last pass also sums across the rows.
    spreads: list[Store] = field(default_factory=list)

    @property
    def space(self) -> Space:
        return Space(
            self.kind, self.kept, self.looped, self.order, self.reverse, self.jagged
        )

    @property
    def roots(self) -> list[Node]:
        inputs = [arg for node in self.produces for arg in node.args]
        return inputs + roots_of([*self.stores, *self.spreads])

    def first_pass(self, roots: Sequence[Node]) -> int:
        """The first pass in which `roots` can be computed."""
        found = set(visible(roots))
        return max(
            (p + 1 for node, p in self.produces.items() if node in found), default=0
        )

    def rewritten(self, change: Callable[[Sequence[Node]], Sequence[Node]]) -> Group:
        """With its graphs changed. It produces what its stores then need."""
        stores = [*self.stores, *self.spreads]
        roots = change(roots_of(stores))
        changed, count = list(with_roots(stores, roots)), len(self.stores)
        group = replace(
            self, produces={}, stores=changed[:count], spreads=changed[count:]
        )
        for node in walk(roots):
            if isinstance(node, Produced):
                group.produces[node] = group.first_pass(node.args)
        return group

    @property
    def is_shared(self) -> bool:
        """Whether more stores may join it."""
        appends = any(store.mask for store in self.stores)
        # A copy that is skipped has memory, into which another store's stage could flush.
        copies = find(IsSeparate, (store.guard for store in self.stores))
        return not (appends or copies) and all(
            node.shares_stage for node in self.produces
        )

    def upstream(self) -> list[Group]:
        """The groups that must run before this one, in an order that works."""
        found: dict[Group, None] = {}

        def visit(group: Group) -> None:
            spend(len(group.needs))
            for need in group.needs:
                if need not in found:
                    visit(need)
                    found[need] = None

        visit(self)
        return list(found)


class Grouping:
    def __init__(self, stores: Sequence[Store]) -> None:
        self.groups: list[Group] = []
        self.home: dict[Node, Group] = {}
        self._sources: dict[Hashable, Group] = {}
        for node in walk(root for store in stores for root in store.roots):
            if isinstance(node, Produced):
                self._produce(node)

    def ordered(self) -> list[Group]:
        return Group("map", NO_AXES, NO_AXES, needs=self.groups).upstream()

    def admits(self, group: Group, roots: Sequence[Node]) -> bool:
        for node in visible(roots):
            home = self.home.get(node)
            if home and home is not group and group in home.upstream():
                return False
            if isinstance(node, Gather | Part) and node.args[0] in group.produces:
                return False
        return True

    def add(self, group: Group, store: Store) -> None:
        self._join(group, store.roots)
        group.stores.append(store)

    def place(self, store: Store, among: Sequence[Group] | None = None) -> Group:
        """Adds `store` to the group of `among` that suits it best, or to a new one."""
        if store.mask:
            group = Group("select", NO_AXES, store.space, store.axes)
        else:
            group = Group("map", NO_AXES, store.space)
            if jagged := store.jagged:
                inner = frozenset([jagged.inner])
                group = Group("segments", store.space - inner, inner, jagged=jagged)
            options = self.groups if among is None else among
            ranked = [(self._benefit(option, store), option) for option in options]
            benefit, best = max(ranked, key=lambda pair: pair[0], default=(0, group))
            group = best if benefit else group
        self.add(group, store)
        return group

    def _benefit(self, group: Group, store: Store) -> int:
        fills = store.space == group.kept | group.looped
        if not group.is_shared or not self.admits(group, store.roots):
            return 0
        if store.jagged != group.jagged and (fills or store.jagged):
            return 0
        used = visible(store.roots)
        if any(node in group.produces for node in used):
            return 3 if fills or (store.space == group.kept and not store.jagged) else 0
        if not fills:
            return 0
        if group.kind == "map":
            return 1
        large = {
            node
            for node in used
            if isinstance(node, Tensor) and node.axes == {*store.axes}
        }
        return 0 if large.isdisjoint(visible(group.roots)) else 2

    def _produce(self, node: Produced) -> None:
        space = node.space
        alike = (
            group
            for group in (self.groups if node.shares_stage else ())
            if group.space == space
            and all(other.shares_stage for other in group.produces)
            and self.admits(group, node.args)
        )
        group = self._sources.setdefault(node.source, next(alike, Group(*space)))
        self._join(group, node.args)
        group.produces[node] = group.first_pass(node.args)
        self.home[node] = group

    def _join(self, group: Group, roots: Sequence[Node]) -> None:
        if group not in self.groups:
            self.groups.append(group)
        for node in visible(roots):
            home = self.home.get(node)
            if home and home is not group and home not in group.needs:
                group.needs.append(home)


def in_simple_folds(group: Group, names: Names) -> Group | None:
    """`group` with each fold in the passes that its table gives; None if it has no such."""

    def splits(node: Node) -> TypeGuard[Reduce]:
        return isinstance(node, Reduce) and bool(node.fold.in_passes)

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if splits(node):
            return evaluate_over(node.fold.in_passes, {"x": args[0]}, node.over)[
                node.field
            ]
        return node.with_args(args)

    if not any(map(splits, group.produces)):
        return None
    return group.rewritten(lambda roots: rewrite(roots, rule, names))
