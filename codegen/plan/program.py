"""Plans a set of stores: their stages, and the temporaries between them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from codegen.formula.op import Shapes
from codegen.ir import build
from codegen.ir.folds import AMAX
from codegen.ir.graph import NO_AXES, Names, Node, find, rewrite, walk
from codegen.ir.kernel_nodes import free_counters
from codegen.ir.nodes import Check, Const, IsSeparate, Tensor
from codegen.ir.structural import Produced
from codegen.ops.access import Gather
from codegen.ops.reduce import over_any
from codegen.passes.draft import Store, roots_of, with_roots
from codegen.plan import fusion
from codegen.plan.grouping import Group, Grouping, visible
from codegen.plan.model import Program, Shortcut, Stage, Temporary
from codegen.plan.steps import build_stage

_TEMPORARY_DTYPES = {"float": "acc", "int": "int64", "bool": "bool"}


def plan_program(
    stores: Sequence[Store], written: Collection[str], shapes: Shapes, names: Names
) -> Program:
    """`written` are the targets that are arguments, and so may be read as well."""
    return _Planner(list(stores), written, shapes, names).plan()


class _Planner:
    def __init__(
        self,
        stores: list[Store],
        written: Collection[str],
        shapes: Shapes,
        names: Names,
    ) -> None:
        self.written, self.shapes, self.names = written, shapes, names
        self.temporaries: list[Temporary] = []
        self.stores = self._checking_first(stores)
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

    def _checking_first(self, stores: list[Store]) -> list[Store]:
        """Checks the few indices of a large write in a stage of their own.

        The write then cannot fail midway, and needs no temporary.
        """
        writes = [store for store in stores if store.target in self.written]
        found = [n for n in find(Check, roots_of(writes)) if not n.uniform]
        free = free_counters(found)
        if not found or not all(
            not free[check]
            and not find(Produced, [check])  # type: ignore[type-abstract]
            and any(check.axes < store.space for store in writes)
            for check in found
        ):
            return stores
        checking = []
        for check in found:
            largest = over_any(AMAX, check, self.shapes.ordered(check.axes))
            checking.append(Store(self._temporary(largest).name, (), largest))

        def rule(node: Node, args: tuple[Node, ...]) -> Node:
            return args[0] if node in found else node.with_args(args)

        return [
            *checking,
            *with_roots(stores, rewrite(roots_of(stores), rule, self.names)),
        ]

    def _overwrites_safely(self, group: Group, stage: Stage) -> bool:
        """Whether each element is read before it is stored, and nothing fails midway."""
        return (
            group.is_shared
            and not any(operand.indexed or operand.fixed for operand in stage.operands)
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
        zeroed = isinstance(node, Produced) and node.starts_as_zeros
        self.temporaries.append(Temporary(name, type, zeroed, stands_for, in_parts))
        return build.tensor(name, node.kind, node.axes)

    def _place_result(self, store: Store) -> None:
        """A value with a stage of its own needs no copy, if it is a result and nothing else."""
        node = store.value
        others = roots_of(other for other in self.stores if other is not store)
        whole = node.axes == store.space and not store.mask and not store.fixed
        if (
            not isinstance(node, Produced)
            or node.shares_stage
            or not whole
            or node in walk(others)
        ):
            self.grouping.place(store)
            return
        home = self.grouping.home[node]
        if not node.starts_as_zeros:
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
        writes = [store for store in self.stores if store.target in self.written]
        tail = groups[-1:]
        for store in writes:
            fitting = [g for g in tail if store.space == g.kept | g.looped]
            group = self.grouping.place(store, fitting)
            if group not in tail:
                tail.append(group)
        groups = groups[:-1] + tail
        copies: list[Group] = []
        for place, group in enumerate(groups):
            for number, store in enumerate(group.stores):
                if store in writes and self._endangers(store, groups[place:]):
                    group.stores[number], copy = self._deferred(store)
                    copies.append(Group("map", NO_AXES, copy.space, stores=[copy]))
        return groups + copies

    def _endangers(self, store: Store, groups: Sequence[Group]) -> bool:
        """Whether something in `groups` can fail, or read the target after the store."""
        for group in groups:
            for node in visible(group.roots):
                if isinstance(node, Check) and not node.uniform:
                    return True
                base = node.args[0] if isinstance(node, Gather) else node
                if not isinstance(base, Tensor) or base.name != store.target:
                    continue
                if group is not groups[0]:
                    return True
                if isinstance(node, Gather):
                    constant = all(isinstance(i, Const) for i in node.args[1:])
                    if not constant or node.axes != store.space:
                        return True
        return False

    def _deferred(self, store: Store) -> tuple[Store, Store]:
        shaped = build.tensor(store.target, store.value.kind, store.axes)
        tensor = self._temporary(shaped, f"@{store.target}")
        return replace(store, target=tensor.name, fixed=()), replace(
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
            return node.with_args(args)

        return group.rewritten(
            lambda roots: rewrite(roots, rule, self.names, lambda n: not replaced(n))
        )
