"""Turns a group of the kind `segments`, `write` or `check` into a stage."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from codegen.formula.op import Shapes
from codegen.ir import build
from codegen.ir.blocked_nodes import Read
from codegen.ir.graph import Axes, Names, Node, axes_of, rewrite, walk
from codegen.ir.kernel_nodes import Buffered, Uniform
from codegen.ir.nodes import Branch, Check, Const, Position, Tensor, Where
from codegen.ops.access import Gather
from codegen.ops.jagged import Ragged, SegmentReduce, bad_offsets, bounds
from codegen.ops.parts import as_view
from codegen.ops.update import RowReduce
from codegen.passes.draft import Store, Update, roots_of
from codegen.plan import costs
from codegen.plan.grouping import Group
from codegen.plan.model import Operand, Slot, Stage, reading
from codegen.plan.routine_model import Folding, Pass, Put, Routine

# A fixed axis shorter than this cannot fill a vector.
_SHORT = 8
_TOTALS = SegmentReduce | RowReduce


def routine_stage(group: Group, guard: Node, shapes: Shapes, names: Names) -> Stage:
    """The group's graphs read the other groups' values as tensors."""
    return _Builder(group, shapes, names).stage(guard)


class _Builder:
    def __init__(self, group: Group, shapes: Shapes, names: Names) -> None:
        self.group, self.shapes, self.names, self.jagged = (
            group,
            shapes,
            names,
            group.jagged,
        )
        self.rows, self.stores = group.kept, list(map(self._by_segments, group.stores))
        self.operands, self.uniforms = dict[Operand, int](), dict[Node, int]()
        self.local_names: Names = {}
        self.done: dict[Node, Node] = {}
        # For each node, the first round of passes that has the totals which it reads.
        self.rounds: dict[Node, int] = {}
        self.passes: dict[tuple[int, tuple[str, ...]], Pass] = {}
        self.count = 0

    def _by_segments(self, store: Store) -> Store:
        if not isinstance(fact := store.value, Ragged):
            return store
        (value,) = rewrite(
            [fact.in_segment], lambda n, args: as_view(n.with_args(args))
        )
        return replace(store, value=value, jagged=fact.jagged, outside=fact.outside)

    def stage(self, guard: Node) -> Stage:
        group, shapes = self.group, self.shapes
        ends = map(as_view, bounds(self.jagged)) if self.jagged else ()
        for root in (*ends, *roots_of(self.stores)):
            self._lowered(root)
        for store in self.stores:
            self._add_store(store)
        order = sorted(self.passes, key=lambda key: (not key[1], key[0]))
        passes = tuple(self.passes[key] for key in order)
        routine = self._of_segments(passes) if self.jagged else self._of_writes(passes)
        kept = (*shapes.ordered(self.rows.difference(routine.items)), *routine.items)
        looped = tuple(filter(None, routine.loops[1:]))
        slots = (
            Slot("", f.inputs[0].kind, f.fold) for each in passes for f in each.folds
        )
        return replace(
            Stage.without_passes(
                group.kind, kept, looped, (*self.operands,), guard, False
            ),
            uniforms=tuple(self.uniforms),
            slots=tuple(dict.fromkeys(slots)),
            names=self.local_names,
            routine=routine,
        )

    def _last_axis(self, axes: Axes) -> str | None:
        """The one that is likeliest to be long and contiguous in the tensors that are visited."""
        shapes = self.shapes
        own = (o.axes for o in self.operands if o.access != "position")
        order = max(own, key=lambda each: len(axes.intersection(each)), default=())
        order = (
            *shapes.ordered(axes.difference(order)),
            *(a for a in order if a in axes),
        )
        long = [a for a in order if (shapes.axes[a].fixed or _SHORT) >= _SHORT]
        last = [None, *order, *long][-1]
        return (
            next(a for a in shapes.dots if a in axes) if last in shapes.dots else last
        )

    def _of_segments(self, passes: tuple[Pass, ...]) -> Routine:
        assert (jagged := self.jagged)
        across = self._last_axis(self.rows - {jagged.outer})
        both = (o.axes for o in self.operands if {across, jagged.inner} <= {*o.axes})
        if across and (order := next(both, None)):
            across = across if order.index(across) > order.index(jagged.inner) else None
        start = self._lowered(as_view(bounds(jagged)[0]))
        check = Check(bad_offsets(jagged), (start, build.TRUE))
        return Routine(across, (jagged.outer,), passes, (), check)

    def _of_writes(self, passes: tuple[Pass, ...]) -> Routine:
        update = self.stores[0].update
        over = update.over if update else ()
        lanes = (
            None if any(each.axes for each in passes) else self._last_axis(self.rows)
        )
        # Lanes that may write to the same elements must come last in their order.
        lanes = over[-1] if lanes in over else lanes
        keys = tuple(self._lowered(index) for _, index in update.at) if update else ()
        is_keyed = over and axes_of(keys) <= {*over} - {lanes}
        return Routine(lanes, over, passes, keys if is_keyed else ())

    def _extend(self, round: int, axes: Iterable[str], **more: tuple[Any, ...]) -> None:
        key = round, self.shapes.ordered(axes)
        found = self.passes.get(key, Pass(key[1]))
        ((name, items),) = more.items()
        self.passes[key] = replace(found, **{name: (*getattr(found, name), *items)})

    def _add_store(self, store: Store) -> None:
        value, axes = self._lowered(store.value), store.space - self.rows
        if self.group.kind == "check":
            return self._extend(0, (), checks=(value,))
        update = store.update or Update((), build.TRUE, (), "Set")
        indexed = tuple(axis for axis, _ in update.at)
        operand = Operand(
            store.target,
            value.kind,
            "write",
            store.axes,
            store.fixed,
            indexed,
            store.cuts,
        )
        put = Put(
            self._number(operand),
            value,
            tuple(self._lowered(index) for _, index in update.at),
            self._lowered(update.only_if),
            update.combine,
            self._lowered(store.guard),
            store.outside and self._lowered(store.outside),
        )
        # All stores go into the last pass that any of them needs, or that runs anyway.
        needed = [
            self.rounds[each.value] for each in self.stores if each.space - self.rows
        ]
        folding = (round for (round, _), each in self.passes.items() if each.folds)
        self._extend(max([0, *needed, *folding]) if axes else 0, axes, puts=(put,))

    def _number(self, operand: Operand) -> int:
        return self.operands.setdefault(operand, len(self.operands))

    def _read(self, operand: Operand, indices: Iterable[Node] = ()) -> Node:
        return Read(
            self._number(operand), operand.kind, frozenset(operand.axes), tuple(indices)
        )

    def _lowered(self, root: Node) -> Node:
        done = self.done
        for node in walk(
            [root], lambda n: not (n in done or n.uniform or isinstance(n, _TOTALS))
        ):
            if node in done:
                continue
            if is_total := isinstance(node, _TOTALS):
                self._lowered(node.args[0])
            self.rounds[node] = (
                max([0, *(self.rounds.get(a, 0) for a in node.args)]) + is_total
            )
            done[node] = self._translated(node)
            if node in self.names and not isinstance(node, Const):
                self.local_names.setdefault(done[node], self.names[node])
        return self._whole(done[root])

    def _whole(self, node: Node) -> Node:
        """A tensor is read only where it is used whole, and not indexed."""
        if not isinstance(node, Tensor):
            return node
        return self._read(reading(node, self.shapes.ordered(node.axes)))

    def _translated(self, node: Node) -> Node:
        if isinstance(node, Const | Tensor):
            return node
        if node.uniform:
            if node in self.names:
                self.local_names.setdefault(node, self.names[node])
            return Uniform(
                self.uniforms.setdefault(node, len(self.uniforms)), node.kind
            )
        if isinstance(node, Position):
            return self._read(Operand("", "int", "position", node.order))
        if isinstance(node, Gather):
            operand = node.operand(self.shapes)
            return self._read(
                operand, (self._lowered(node.at[a]) for a in operand.indexed)
            )
        if isinstance(node, SegmentReduce | RowReduce):
            return self._total(node)
        args = [self._lowered(arg) for arg in node.args]
        if (
            build.applies(node, "div")
            and args[1].axes <= self.rows < node.axes | self.rows
        ):
            return costs.divide_by_constant(*args)
        return Where(tuple(args)) if isinstance(node, Branch) else node.with_args(args)

    def _total(self, node: SegmentReduce | RowReduce) -> Node:
        if isinstance(node, RowReduce):
            over, at = node.over, build.position(node.over)
        else:
            over, at = (node.jagged.inner,), node.args[1]
        inputs = map(self._lowered, [node.args[0], *[at] * node.fold.locates])
        name = self.names.get(node, node.fold.name)
        folding = Folding(self.count, name, node.fold, tuple(inputs))
        self._extend(self.rounds[node] - 1, over, folds=(folding,))
        self.count += 1
        return Buffered(folding.number, None, node.kind, node.axes, (), ())
