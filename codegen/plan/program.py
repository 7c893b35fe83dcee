"""Plans a set of stores: their stages, and the temporaries between them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from codegen.formula.op import Shapes
from codegen.ir import build
from codegen.ir.graph import (
    NO_AXES,
    Axes,
    Names,
    Node,
    find,
    rewrite,
    tensors_read,
    walk,
)
from codegen.ir.kernel_nodes import free_counters
from codegen.ir.nodes import Check, Const, IsSeparate, Tensor, TensorPart, cuts_of
from codegen.ir.structural import Produced
from codegen.ops.access import Gather
from codegen.ops.parts import as_view
from codegen.ops.update import RowReduce
from codegen.passes.draft import Store, roots_of, with_roots
from codegen.plan import fusion
from codegen.plan.grouping import Group, Grouping, visible
from codegen.plan.model import Program, Shortcut, Stage, Temporary
from codegen.plan.steps import build_stage
from codegen.plan.updates import update_sets

_TEMPORARY_DTYPES = {"float": "acc", "int": "int64", "bool": "bool"}


def plan_program(
    stores: Sequence[Store], written: Collection[str], shapes: Shapes, names: Names
) -> Program:
    """`written` are the targets that are arguments, and so may be read as well."""
    return _Planner(list(stores), written, shapes, names).plan()


def _viewing(node: Node, args: tuple[Node, ...]) -> Node:
    return as_view(node.with_args(args))


def _view_orders(stores: Sequence[Store], shapes: Shapes) -> Iterator[tuple[str, ...]]:
    for view in find(TensorPart, roots_of(stores)):
        if view.name in shapes.arguments:
            whole = Store(view.name, shapes.arguments[view.name].order, view)
            yield reduce(Store.in_part, view.cuts, whole).axes
    yield from (store.axes for store in stores if store.cuts)


class _Planner:
    def __init__(
        self,
        stores: list[Store],
        written: Collection[str],
        shapes: Shapes,
        names: Names,
    ) -> None:
        self.written, self.names = written, names
        self.temporaries: list[Temporary] = []
        self.stores = with_roots(stores, rewrite(roots_of(stores), _viewing, names))
        self.shapes = replace(shapes, views=tuple(_view_orders(self.stores, shapes)))
        self.checked: set[Node] = set()
        self.grouping = Grouping(self.stores)
        self.in_memory: dict[Node, Tensor] = {}

    def plan(self) -> Program:
        for store in self.stores:
            if store.target not in self.written:
                self._place_result(store)
        groups = self._with_writes(self.grouping.ordered())
        self._connect(groups)
        guards = self._guards(groups)
        stages = [self._stage(group, guards[group]) for group in groups]
        safe = len(stages) == 1 and self._overwrites_safely(groups[0], stages[0])
        shortcut = self._shortcut(dict(zip(groups, stages, strict=True)), guards)
        return Program(tuple(stages), tuple(self.temporaries), safe, shortcut)

    def _overwrites_safely(self, group: Group, stage: Stage) -> bool:
        """Whether each element is read before it is stored, and nothing fails midway."""
        return (
            group.is_shared
            and not stage.routine
            and not any(o.indexed or o.fixed or o.cuts for o in stage.operands)
            and not any(isinstance(node, Check) for node in walk(group.roots))
            and (not group.produces or all(s.space > group.kept for s in self.stores))
        )

    def _stage(
        self, group: Group, guard: Node, instead: Mapping[Node, Node] | None = None
    ) -> Stage:
        reading = self._reading_memory(group, instead or {})
        return build_stage(reading, guard, self.shapes, self.names)

    def _shortcut(
        self, stages: Mapping[Group, Stage], guards: Mapping[Group, Node]
    ) -> Shortcut | None:
        pair = None if self.written else fusion.crossing(list(stages), self.shapes)
        if pair is None:
            return None
        along, across = pair
        sums: dict[Node, Tensor] = {}
        spreads = []
        for node in across.produces:
            sums[node] = self._temporary(node, in_parts=True)
            spreads.append(Store(sums[node].name, tuple(across.kept), node.args[0]))
        fused = self._stage(replace(along, spreads=spreads), build.TRUE)
        whole = Group("map", NO_AXES, across.kept, stores=across.stores)
        in_parts = None
        if fusion.suits_a_gpu(fused):
            space = across.kept | across.looped
            of_parts = {
                node: node.with_args((build.tensor(total.name, "float", space),))
                for node, total in sums.items()
            }
            stage = self._stage(across, build.TRUE, of_parts)
            in_parts = replace(stage, over_parts=True)
        return Shortcut(
            fusion.worthwhile(along, across, guards),
            stages[along],
            stages[across],
            fused,
            self._stage(whole, build.TRUE, sums),
            in_parts,
        )

    def _temporary(
        self,
        node: Node,
        dtype: str | None = None,
        stands_for: str | None = None,
        in_parts: bool = False,
    ) -> Tensor:
        name = f"temporary {len(self.temporaries)}"
        type = self.shapes.plain_type(dtype or _TEMPORARY_DTYPES[node.kind], node.axes)
        start = node.starts_as if isinstance(node, Produced) else None
        self.temporaries.append(Temporary(name, type, start, stands_for, in_parts))
        return build.tensor(name, node.kind, node.axes)

    def _place_result(self, store: Store) -> None:
        """A value with a stage of its own needs no copy, if it is a result and nothing else."""
        node = store.value
        others = roots_of(other for other in self.stores if other is not store)
        whole = node.axes == store.space and not (
            store.mask or store.fixed or store.cuts
        )
        if (
            not isinstance(node, Produced)
            or node.shares_stage
            or not whole
            or node in walk(others)
        ):
            self.grouping.place(store)
            return
        home = self.grouping.home[node]
        if not node.starts_as:
            home.stores.append(store)
            return
        name = self._materialise(node, stands_for=store.target).name
        guard = build.all_of([store.guard, IsSeparate(name)])
        self.grouping.add(
            Group("map", NO_AXES, store.space), replace(store, guard=guard)
        )
        home.stores[-1] = replace(home.stores[-1], guard=store.guard)

    def _materialise(self, node: Node, stands_for: str | None = None) -> Tensor:
        if node not in self.in_memory:
            tensor = self._temporary(node, stands_for=stands_for)
            axes = self.shapes.ordered(node.axes)
            self.grouping.home[node].stores.append(Store(tensor.name, axes, node))
            self.in_memory[node] = tensor
        return self.in_memory[node]

    def _with_writes(self, groups: list[Group]) -> list[Group]:
        """Writes come last, so that every read sees old values and an error none."""
        every = [store for store in self.stores if store.target in self.written]
        writes = [store for store in every if not store.update]
        checks = self._checks(every)
        joins = not any(group.needs for group in checks)
        before, tail = (groups[:-1], groups[-1:]) if joins else (groups, [])
        read = tensors_read(roots_of(self.stores))
        for store in writes:
            # One of a row's own can join too, if no other row could still read the old value.
            by_rows = store.target not in read and store.space
            fitting = [
                g for g in tail if store.space == g.kept | g.looped or by_rows == g.kept
            ]
            group = self.grouping.place(store, fitting)
            if group not in tail:
                tail.append(group)
        groups = before + checks + tail
        copies: list[Group] = []
        for place, group in enumerate(groups):
            for number, store in enumerate(group.stores):
                if store in writes and self._endangers(store, groups[place:]):
                    group.stores[number], copy = self._deferred(store)
                    copies.append(Group("map", NO_AXES, copy.space, stores=[copy]))
        updates = []
        for rows, stores in update_sets([s for s in every if s.update], self.shapes):
            updates.append(group := Group("write", rows, NO_AXES))
            for store in stores:
                self.grouping.add(group, store)
        return groups + copies + updates

    def _checks(self, writes: Sequence[Store]) -> list[Group]:
        """The CPU makes the checks of all writes first, so that none can fail midway."""
        found = [
            n
            for n in visible(roots_of(writes))
            if isinstance(n, Check) and not n.uniform
        ]
        free, groups = free_counters(found), dict[Axes, Group]()
        for check in found:
            if not free[check] and not find(RowReduce, [check]):
                axes = self.shapes.ordered(check.axes)
                group = groups.setdefault(
                    check.axes, Group("check", check.axes, NO_AXES)
                )
                self.grouping.add(group, Store("", axes, check))
                self.checked.add(check)
        return list(groups.values())

    def _endangers(self, store: Store, groups: Sequence[Group]) -> bool:
        """Whether something in `groups` can fail, or read the target after the store."""
        for group in groups:
            for node in visible(group.roots):
                if isinstance(node, Check) and not (
                    node.uniform or node in self.checked
                ):
                    return True
                base = node.args[0] if isinstance(node, Gather) else node
                if not isinstance(base, Tensor) or base.name != store.target:
                    continue
                if group is not groups[0] or cuts_of(base) != store.cuts:
                    return True
                if isinstance(node, Gather):
                    constant = all(isinstance(i, Const) for i in node.args[1:])
                    if not constant or node.axes != store.space:
                        return True
        return False

    def _deferred(self, store: Store) -> tuple[Store, Store]:
        shaped = build.tensor(store.target, store.value.kind, store.axes)
        tensor = self._temporary(shaped, f"@{store.target}")
        return replace(store, target=tensor.name, fixed=(), cuts=()), replace(
            store, value=tensor
        )

    def _connect(self, groups: Sequence[Group]) -> None:
        for group in groups:
            for node in visible(group.roots):
                if isinstance(node, Produced) and node not in group.produces:
                    self._materialise(node)

    def _guards(self, groups: Sequence[Group]) -> dict[Group, Node]:
        """A stage runs if one of its stores is wanted, or a later stage needs it."""
        between = {t.name for t in self.temporaries if not t.stands_for}
        between &= {tensor.name for tensor in self.in_memory.values()}
        guards: dict[Group, Node] = {}
        for group in reversed(groups):
            own = [store.guard for store in group.stores if store.target not in between]
            later = [guards[other] for other in guards if group in other.needs]
            guards[group] = build.any_of(dict.fromkeys([*own, *later]))
        return guards

    def _reading_memory(self, group: Group, instead: Mapping[Node, Node]) -> Group:
        """`group`, with the values of other groups replaced by their temporaries.

        `instead` has other replacements, which come first.
        """

        def replaced(node: Node) -> bool:
            foreign = isinstance(node, Produced) and node not in group.produces
            return foreign or node in instead

        def rule(node: Node, args: tuple[Node, ...]) -> Node:
            if replaced(node):
                return instead[node] if node in instead else self.in_memory[node]
            return _viewing(node, args)

        return group.rewritten(
            lambda roots: rewrite(roots, rule, self.names, lambda n: not replaced(n))
        )
