"""What the passes work on: one path of an op, on its way to stages."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from codegen.formula.op import Jagged, Op, Path
from codegen.ir import build
from codegen.ir.graph import Axes, Names, Node, Rule, rewrite
from codegen.ir.nodes import Cut
from codegen.ops.parts import Part
from codegen.ops.update import unchained
from codegen.plan.model import Gradients
from codegen.plan.routine_model import Combine


class Update(NamedTuple):
    """Where a store goes if not to its own position, and which elements it skips.

    Positions along `over` may go to one element. `turn` counts the earlier writes to its tensor.
    """

    at: tuple[tuple[str, Node], ...]
    only_if: Node
    over: tuple[str, ...]
    combine: Combine
    turn: int = 0

    @property
    def roots(self) -> list[Node]:
        return [self.only_if, *(index for _, index in self.at)]

    def with_roots(self, roots: Iterator[Node]) -> Update:
        only_if = next(roots)
        return self._replace(
            only_if=only_if, at=tuple((a, next(roots)) for a, _ in self.at)
        )


@dataclass(frozen=True)
class Store:
    """Puts `value` into the tensor `target`, if `guard`, at all positions of `axes`.

    With a `mask`, `axes` are walked in order and the true elements are appended.
    """

    target: str
    axes: tuple[str, ...]
    value: Node
    guard: Node = build.TRUE
    mask: Node | None = None
    fixed: tuple[tuple[str, int], ...] = ()
    # It goes to that view of the target.
    cuts: tuple[Cut, ...] = ()
    update: Update | None = None
    # It goes by these segments, whose axis `value` may have, and puts `outside` elsewhere.
    jagged: Jagged | None = None
    outside: Node | None = None

    @property
    def space(self) -> Axes:
        over = self.update.over if self.update else ()
        return frozenset(self.axes).union(
            over, [self.jagged.outer] if self.jagged else ()
        )

    @property
    def roots(self) -> list[Node]:
        found = [self.value, self.mask] if self.mask else [self.value]
        return found + (self.update.roots if self.update else [])

    def changed(self, change: Callable[[Node], Node]) -> Store:
        return with_roots([self], map(change, self.roots))[0]

    def in_part(self, cut: Cut) -> Store:
        place = self.axes.index(cut.whole)
        axes = (*self.axes[:place], *cut.into, *self.axes[place + 1 :])
        return replace(self, axes=axes, cuts=(*self.cuts, cut))


def roots_of(stores: Iterable[Store]) -> list[Node]:
    return [root for store in stores for root in store.roots]


def with_roots(stores: Iterable[Store], roots: Iterable[Node]) -> tuple[Store, ...]:
    new = iter(roots)
    return tuple(
        replace(
            s,
            value=next(new),
            mask=s.mask and next(new),
            update=s.update and s.update.with_roots(new),
        )
        for s in stores
    )


def _writes(name: str, value: Node, order: tuple[str, ...]) -> Iterator[Store]:
    """The first write to a tensor is a plain store, if it goes to all of a view."""
    whole, updates = unchained(name, value)
    if whole:
        yield Store(name, order, whole)
    for turn, each in enumerate(updates, bool(whole)):
        old, value, only_if = each.args[:3]
        store, at, over = Store(name, order, value), each.at, each.over
        for cut in each.cuts:
            store, old, at, over = store.in_part(cut), Part(cut, (old,)), {}, ()
        if at or turn or only_if is not build.TRUE:
            how = Update(
                (*at.items(),), only_if, over, "Add" if each.adds else "Set", turn
            )
            axes = tuple(axis for axis in store.axes if axis not in at)
            yield replace(store, axes=axes, update=how)
        else:
            yield (
                replace(store, value=build.apply("add", old, value))
                if each.adds
                else store
            )


@dataclass(frozen=True)
class Draft:
    """Passes add to `names`, so that a user's name follows its value."""

    op: Op
    path: Path
    names: Names
    forward: tuple[Store, ...]
    backward: tuple[Store, ...] = ()
    gradients: Gradients = Gradients({}, {}, (), (), {})
    # Whether only what a kernel can compute is left.
    decomposed: bool = False

    @staticmethod
    def of(op: Op, path: Path) -> Draft:
        results = (
            Store(name, r.order if r.mask else r.type.order, r.value, mask=r.mask)
            for name, r in zip(op.result_names, path.results, strict=True)
            if r.value
        )
        types = op.shapes.arguments
        writes = (
            s for n, v in path.writes.items() for s in _writes(n, v, types[n].order)
        )
        return Draft(op.on(path), path, dict(path.names), (*results, *writes))

    def is_small(self, node: Node) -> bool:
        return is_small(node, self.op, self.path)

    def mapped(self, change: Callable[[Sequence[Node]], Iterable[Node]]) -> Draft:
        """With the graphs of the forward changed together, and those of the backward."""
        return replace(
            self,
            forward=with_roots(self.forward, change(roots_of(self.forward))),
            backward=with_roots(self.backward, change(roots_of(self.backward))),
        )

    def each_store(self, change: Callable[[Store], Iterable[Store]]) -> Draft:
        forward, backward = (
            tuple(new for store in stores for new in change(store))
            for stores in (self.forward, self.backward)
        )
        return replace(self, forward=forward, backward=backward)

    def rewritten(self, rule: Rule) -> Draft:
        return self.mapped(lambda roots: rewrite(roots, rule, self.names))


def is_small(node: Node, op: Op, path: Path) -> bool:
    """Whether storing `node` takes no more memory than one of the op's tensors."""
    types = [*op.shapes.arguments.values(), *(r.type for r in path.results)]
    return not node.axes or any(node.axes <= type.axes for type in types)
