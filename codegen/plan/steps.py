"""Turns a group into a stage: what happens once a row, and what in each pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from codegen.formula import nodes
from codegen.formula.graph import Names, Node, make, rewrite, walk
from codegen.formula.op import Shapes
from codegen.plan import costs
from codegen.plan.grouping import Group
from codegen.plan.lower import Store
from codegen.plan.model import Access, Effect, Operand, Repeat, Slot, Stage, Step
from runtime.dtypes import Kind


def free_counters(roots: Iterable[Node]) -> dict[Node, frozenset[Node]]:
    """For each node, the variables of the enclosing loops that it uses."""
    free: dict[Node, frozenset[Node]] = {}
    for node in walk(roots):
        used = frozenset[Node]().union(*(free[arg] for arg in node.args))
        if node.op == "counter":
            used = frozenset([node])
        free[node] = used - {node.args[1]} if node.op == "loop" else used
    return free


class StageBuilder:
    """The group's graphs read the other groups' values as tensors."""

    def __init__(self, group: Group, shapes: Shapes, names: Names) -> None:
        self.group, self.shapes, self.names = group, shapes, names
        self.kept = group.kept
        if group.kind == "map":
            self.kept = costs.hoisted_axes(group.roots, shapes.ordered(group.looped))
        self.operands: dict[Operand, int] = {}
        self.uniforms: dict[Node, int] = {}
        self.slots: list[Slot] = []
        self.in_slot: dict[Node, Node] = {}
        self.local_names: Names = {}
        self.free: dict[Node, frozenset[Node]] = {}

    def build(self, guard: Node) -> Stage:
        group = self.group
        passes, last_row = self._effects()
        passes = [self._with_hoisted_divisions(step) for step in passes]
        self.free = free_counters(v for step in passes for e in step for v in e.values)
        repeats = self._repeats(passes, last_row)
        passes = self._remembering(passes)
        rows: list[Step] = []
        finished: list[Step] = []
        for step in passes:
            rows.append(self._keeps(step))
            finished.append(tuple(map(self._explicit, step)))
            for effect in step:
                if effect.action == "accumulate":
                    node = list(group.produces)[effect.target]
                    self.in_slot[node] = self._slot_node(effect.target, node)
        rows.append(tuple(map(self._explicit, last_row)))
        return Stage(
            group.kind,
            self.shapes.ordered(self.kept),
            self._looped(),
            tuple(self.operands),
            tuple(self.uniforms),
            tuple(self.slots),
            tuple(rows),
            tuple(finished),
            guard,
            self.local_names,
            repeats,
        )

    def _repeats(
        self, passes: Sequence[Sequence[Effect]], last_row: Sequence[Effect]
    ) -> tuple[Repeat, ...]:
        values = [value for step in passes for e in step for value in e.values]
        inner = set(filter(self._per_element, walk(values, self._per_element)))
        found = []
        for node in walk([*values, *(v for effect in last_row for v in effect.values)]):
            if node.op == "loop":
                space = self.kept | self.group.looped if node in inner else self.kept
                along = (a for a in space - node.axes if not self.shapes.axes[a].fixed)
                (axis,) = node.args[1].args[0].attr
                found.append(Repeat(node.attr, axis, frozenset(along)))
        return tuple(dict.fromkeys(repeat for repeat in found if repeat.along))

    def _looped(self) -> tuple[str, ...]:
        group = self.group
        if group.kind != "select":
            return self.shapes.ordered(group.looped - self.kept)
        return group.stores[0].axes

    def _effects(self) -> tuple[list[list[Effect]], list[Effect]]:
        """The passes and the last row step, still over the graph's own nodes."""
        group = self.group
        if group.kind == "select":
            return self._select(group.stores[0]), []
        if group.kind == "scatter":
            return [[self._scatter(group.stores[0])]], []
        count = max(group.produces.values(), default=0) + 1
        passes: list[list[Effect]] = [[] for _ in range(count)]
        for node, number in group.produces.items():
            (how, axes), x = node.attr, node.args[0]
            values = (x, nodes.position(axes)) if how in nodes.ARG_REDUCTIONS else (x,)
            passes[number].append(
                Effect("accumulate", len(self.slots), values, nodes.TRUE)
            )
            self.slots.append(Slot(self.names.get(node, how), node.kind, how, x.kind))
        by_row = [s for s in group.stores if group.produces and s.space == group.kept]
        by_element = [store for store in group.stores if store not in by_row]
        used = walk(store.value for store in by_element)
        if any(group.produces.get(node) == count - 1 for node in used):
            passes.append([])
        passes[-1] += map(self._store, by_element)
        for spread in group.spreads:
            target = self._number(
                Operand(spread.target, "float", "spread", spread.axes)
            )
            passes[-1].append(Effect("spread", target, (spread.value,), nodes.TRUE))
        return passes, [self._store(store) for store in by_row]

    def _store(self, store: Store) -> Effect:
        operand = Operand(
            store.target, store.value.kind, "write", store.axes, store.fixed
        )
        return Effect("store", self._number(operand), (store.value,), store.guard)

    def _scatter(self, store: Store) -> Effect:
        node, kept = store.value, self.shapes.ordered(self.kept)
        operand = Operand(store.target, node.kind, "scatter", kept, (), node.attr[0])
        return Effect("scatter", self._number(operand), node.args, nodes.TRUE)

    def _select(self, store: Store) -> list[list[Effect]]:
        if store.mask:
            mask = store.mask
            target = self._number(Operand(store.target, store.value.kind, "append", ()))
            effect = Effect("append", target, (store.value, mask), nodes.TRUE)
        else:
            mask = store.value.args[0]
            source = self._load(store.value.attr[0], "float", "take", ())
            target = self._store(store).target
            effect = Effect("take", target, (source, mask), nodes.TRUE)
        return [[Effect("count", 0, (mask,), nodes.TRUE)], [effect]]

    def _per_row(self, node: Node) -> bool:
        taken = node.op == "load" and list(self.operands)[node.attr].access == "take"
        return node.axes <= self.kept and not self.free.get(node) and not taken

    def _per_element(self, node: Node) -> bool:
        return not self._per_row(node)

    def _with_hoisted_divisions(self, step: Sequence[Effect]) -> list[Effect]:
        self.free = free_counters(value for effect in step for value in effect.values)

        def rule(node: Node, args: tuple[Node, ...]) -> Node:
            if self._per_row(node):
                return node
            if (
                node.op == "apply"
                and node.attr == "div"
                and self._per_row(node.args[1])
            ):
                return costs.divide_by_constant(*args)
            return _with_args(node, args)

        return [
            replace(
                e, values=tuple(rewrite(e.values, rule, self.names, self._per_element))
            )
            for e in step
        ]

    def _remembering(self, passes: list[list[Effect]]) -> list[list[Effect]]:
        """Lets a later pass recall the dear values that an earlier one computed."""
        if self.group.kind != "reduce":
            return passes
        computed: dict[Node, int] = {}
        numbers: dict[Node, int] = {}
        result: list[list[Effect]] = []

        def rule(node: Node, args: tuple[Node, ...]) -> Node:
            if node not in computed:
                return node if self._per_row(node) else _with_args(node, args)
            if node not in numbers:
                numbers[node] = len(numbers)
                effect = Effect("remember", numbers[node], (node,), nodes.TRUE)
                result[computed[node]].append(effect)
            return make("recall", node.kind, [node], numbers[node])

        def enter(node: Node) -> bool:
            return self._per_element(node) and node not in computed

        for step in passes:
            effects = [
                replace(e, values=tuple(rewrite(e.values, rule, None, enter)))
                for e in step
            ]
            pairs = zip(step, effects, strict=True)
            untouched = [v for a, b in pairs for v in a.values if a.values == b.values]
            for node in walk(untouched, self._per_element):
                if (
                    node.kind == "float"
                    and self._per_element(node)
                    and not self.free[node]
                ):
                    if costs.cost(node, self._per_element) >= costs.DEAR:
                        computed.setdefault(node, len(result))
            result.append(effects)
        self.free = free_counters(v for step in result for e in step for v in e.values)
        return result

    def _keeps(self, step: Sequence[Effect]) -> Step:
        """The row step before a pass: it leaves in slots what the pass needs."""
        values = [value for effect in step for value in effect.values]
        bases = {n.args[0] for n in walk(values, self._per_element) if n.op == "index"}
        wanted = [
            node
            for node in walk(values, self._per_element)
            if self._per_row(node) and not node.uniform and node not in self.in_slot
            if node not in bases or node.op != "tensor"
        ]
        keeps = []
        for place, node in enumerate(wanted, len(self.slots)):
            keeps.append(self._explicit(Effect("keep", place, (node,), nodes.TRUE)))
        for node in wanted:
            own = node.attr if node.op in ("tensor", "apply") else "value"
            self.slots.append(Slot(self.names.get(node, own), node.kind))
            self.in_slot[node] = self._slot_node(len(self.slots) - 1, node)
        return tuple(keeps)

    def _slot_node(self, number: int, node: Node) -> Node:
        return make("slot", node.kind, attr=number)

    def _explicit(self, effect: Effect) -> Effect:
        """`effect` over slots, loads and uniforms."""
        done: dict[Node, Node] = {}

        def is_leaf(node: Node) -> bool:
            return node.uniform or node in self.in_slot or node.op == "load"

        roots = [*effect.values, effect.guard]
        for node in walk(roots, lambda node: not is_leaf(node)):
            done[node] = self.in_slot.get(node) or self._translate(node, done)
            if node in self.names and node.op != "const":
                self.local_names.setdefault(done[node], self.names[node])
        *values, guard = (self._resolve(done[root]) for root in roots)
        return replace(effect, values=tuple(values), guard=guard)

    def _translate(self, node: Node, done: dict[Node, Node]) -> Node:
        if node.op in ("const", "load", "tensor"):
            return node
        if node.uniform:
            number = self.uniforms.setdefault(node, len(self.uniforms))
            if node in self.names:
                self.local_names.setdefault(node, self.names[node])
            return make("uniform", node.kind, attr=number)
        if node.op == "position":
            return self._load("", "int", "position", node.attr)
        if node.op == "index":
            return self._indexed_load(node, done)
        args = [self._resolve(done[arg]) for arg in node.args]
        return make(
            "where" if node.op == "branch" else node.op, node.kind, args, node.attr
        )

    def _resolve(self, node: Node) -> Node:
        """A tensor becomes a load only where it is used whole, and not indexed."""
        if node.op != "tensor":
            return node
        return self._load(node.attr, node.kind, "read", self.shapes.ordered(node.axes))

    def _indexed_load(self, node: Node, done: dict[Node, Node]) -> Node:
        base, at = node.args[0], nodes.indices_of(node)
        fixed = {
            axis: i.attr
            for axis, i in at.items()
            if i.op == "const" and 0 <= i.attr < (self.shapes.axes[axis].fixed or 0)
        }
        indexed = tuple(axis for axis in at if axis not in fixed)
        return self._load(
            base.attr,
            base.kind,
            "read",
            self.shapes.ordered(base.axes.difference(at)),
            [self._resolve(done[at[axis]]) for axis in indexed],
            fixed=tuple(fixed.items()),
            indexed=indexed,
        )

    def _load(
        self,
        tensor: str,
        kind: Kind,
        access: Access,
        axes: tuple[str, ...],
        indices: Sequence[Node] = (),
        **placement: Any,
    ) -> Node:
        number = self._number(Operand(tensor, kind, access, axes, **placement))
        return make("load", kind, indices, number, axes=())

    def _number(self, operand: Operand) -> int:
        return self.operands.setdefault(operand, len(self.operands))


def _with_args(node: Node, args: Sequence[Node]) -> Node:
    return make(node.op, node.kind, args, node.attr, node.axes) if args else node
