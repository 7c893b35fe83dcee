"""Turns a group into a stage: what happens once a row, and what in each pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from codegen.formula.op import Shapes
from codegen.ir import build
from codegen.ir.graph import Names, Node, rewrite, walk
from codegen.ir.kernel_nodes import (
    Load,
    Loop,
    Recall,
    SlotValue,
    Uniform,
    free_counters,
)
from codegen.ir.nodes import Apply, Branch, Const, Position, Tensor, Where
from codegen.ops.access import Gather
from codegen.plan import costs
from codegen.plan.effects import Effects
from codegen.plan.grouping import Group, in_simple_folds
from codegen.plan.model import Effect, Operand, Repeat, Slot, Stage, Step, reading
from codegen.plan.routine_model import ROUTINES
from codegen.plan.routine_stage import routine_stage


def build_stage(group: Group, guard: Node, shapes: Shapes, names: Names) -> Stage:
    """The group's graphs read the other groups' values as tensors."""
    first = next(iter(group.produces), None)
    if first and (own := first.own_stage(group, guard, shapes, names)):
        return own
    if group.kind in ROUTINES:
        return routine_stage(group, guard, shapes, names)
    operands: dict[Operand, int] = {}
    uniforms: dict[Node, int] = {}

    def built(group: Group) -> Stage:
        effects = Effects(group, shapes, names, operands)
        return _StageBuilder(effects, uniforms).build(guard)

    stage = built(group)
    split = in_simple_folds(group, names)
    if split is None:
        return stage
    simple = built(split)
    return replace(
        stage,
        operands=simple.operands,
        uniforms=simple.uniforms,
        in_simple_folds=simple,
    )


class _StageBuilder:
    def __init__(self, effects: Effects, uniforms: dict[Node, int]) -> None:
        self.effects, self.uniforms = effects, uniforms
        self.group, self.shapes, self.names = (
            effects.group,
            effects.shapes,
            effects.names,
        )
        self.kept = self.group.kept
        if self.group.kind == "map":
            looped = self.shapes.ordered(self.group.looped)
            self.kept = costs.hoisted_axes(self.group.roots, looped)
        self.slots = list(effects.slots)
        self.in_slot: dict[Node, Node] = dict(effects.totals)
        self.local_names: Names = {}
        self.free: dict[Node, frozenset[Node]] = {}

    def build(self, guard: Node) -> Stage:
        group, last_row = self.group, self.effects.last_row
        passes = [self._with_hoisted_divisions(step) for step in self.effects.passes]
        self.free = free_counters(v for step in passes for e in step for v in e.values)
        repeats = self._repeats(passes, last_row)
        rows: list[Step] = []
        finished: list[Step] = []
        for step in self._remembering(passes):
            rows.append(self._keeps(step))
            finished.append(tuple(map(self._explicit, step)))
        rows.append(tuple(map(self._explicit, last_row)))
        order, tensors = group.order, {each.tensor for each in self.effects.operands}
        return Stage(
            group.kind,
            self.shapes.ordered(self.kept),
            self.shapes.ordered(group.looped - self.kept) if order is None else order,
            tuple(self.effects.operands),
            tuple(self.uniforms),
            tuple(self.slots),
            tuple(rows),
            tuple(finished),
            guard,
            self.local_names,
            repeats,
            in_order=order is not None,
            reverse=group.reverse,
            positions=tuple(p for p in self.shapes.positions if p[0] in tensors),
        )

    def _repeats(
        self, passes: Sequence[Sequence[Effect]], last_row: Sequence[Effect]
    ) -> tuple[Repeat, ...]:
        values = [value for step in passes for e in step for value in e.values]
        inner = set(filter(self._per_element, walk(values, self._per_element)))
        found: list[Repeat] = []
        for node in walk([*values, *(v for effect in last_row for v in effect.values)]):
            if type(node) is Loop:
                space = self.kept | self.group.looped if node in inner else self.kept
                along = (a for a in space - node.axes if not self.shapes.axes[a].fixed)
                axes = frozenset(along)
                count = node.args[1].args[0]
                found += (Repeat(node.fold, axis, axes) for axis in count.looks_along)
        return tuple(dict.fromkeys(repeat for repeat in found if repeat.along))

    def _per_row(self, node: Node) -> bool:
        # The only loads yet are those that move with the elements by themselves.
        moves = isinstance(node, Load) or self.free.get(node)
        return node.axes <= self.kept and not moves

    def _per_element(self, node: Node) -> bool:
        return not self._per_row(node) and node not in self.effects.totals

    def _with_hoisted_divisions(self, step: Sequence[Effect]) -> list[Effect]:
        self.free = free_counters(value for effect in step for value in effect.values)

        def rule(node: Node, args: tuple[Node, ...]) -> Node:
            if not self._per_element(node):
                return node
            if build.applies(node, "div") and self._per_row(node.args[1]):
                return costs.divide_by_constant(*args)
            return node.with_args(args)

        return [
            replace(
                e, values=tuple(rewrite(e.values, rule, self.names, self._per_element))
            )
            for e in step
        ]

    def _remembering(self, passes: list[list[Effect]]) -> list[list[Effect]]:
        """Lets a later pass recall the expensive values that an earlier one computed."""
        if self.group.kind != "reduce":
            return passes
        # Each such value, with the first pass that computes it and its form there.
        computed: dict[Node, tuple[int, Node]] = {}
        numbers: dict[Node, int] = {}
        result: list[list[Effect]] = []
        forms: dict[Node, Node] = {}

        def rule(node: Node, args: tuple[Node, ...]) -> Node:
            if node not in computed:
                if not self._per_element(node):
                    return node
                forms[node] = node.with_args(args)
                return forms[node]
            if node not in numbers:
                numbers[node] = len(numbers)
                first, form = computed[node]
                result[first].append(
                    Effect("remember", numbers[node], (form,), build.TRUE)
                )
            return Recall(numbers[node], (node,))

        def enter(node: Node) -> bool:
            return self._per_element(node) and node not in computed

        for step in passes:
            forms.clear()
            effects = [
                replace(e, values=tuple(rewrite(e.values, rule, None, enter)))
                for e in step
            ]
            fresh = (n for n in forms if n.kind == "float" and not self.free[n])
            worth = [node for node in fresh if self._is_expensive(node, enter)]
            computed |= {node: (len(result), forms[node]) for node in worth}
            result.append(effects)
        self.free = free_counters(v for step in result for e in step for v in e.values)
        return result

    def _is_expensive(self, node: Node, is_computed: Callable[[Node], bool]) -> bool:
        gathers = (n for n in walk([node], is_computed) if isinstance(n, Gather))
        indices = (
            i for gather in filter(is_computed, gathers) for i in gather.args[1:]
        )
        is_scattered = any(map(self._per_element, indices))
        return is_scattered or costs.cost(node, is_computed) >= costs.EXPENSIVE

    def _keeps(self, step: Sequence[Effect]) -> Step:
        """The row step before a pass: it leaves in slots what the pass needs."""
        values = [value for effect in step for value in effect.values]
        bases = {
            n.args[0] for n in walk(values, self._per_element) if isinstance(n, Gather)
        }
        wanted = [
            node
            for node in walk(values, self._per_element)
            if self._per_row(node) and not node.uniform and node not in self.in_slot
            if node not in bases or not isinstance(node, Tensor)
        ]
        keeps = []
        for place, node in enumerate(wanted, len(self.slots)):
            keeps.append(self._explicit(Effect("keep", place, (node,), build.TRUE)))
        for node in wanted:
            own = node.key if isinstance(node, Apply) else node.tensor_read or "value"
            self.slots.append(Slot(self.names.get(node, own), node.kind))
            self.in_slot[node] = SlotValue(len(self.slots) - 1, None, node.kind)
        return tuple(keeps)

    def _explicit(self, effect: Effect) -> Effect:
        """`effect` over slots, loads and uniforms."""
        done: dict[Node, Node] = {}

        def is_leaf(node: Node) -> bool:
            return node.uniform or node in self.in_slot or isinstance(node, Load)

        roots = [*effect.values, effect.guard]
        for node in walk(roots, lambda node: not is_leaf(node)):
            done[node] = self.in_slot.get(node) or self._translate(node, done)
            if node in self.names and not isinstance(node, Const):
                self.local_names.setdefault(done[node], self.names[node])
        *values, guard = (self._resolve(done[root]) for root in roots)
        return replace(effect, values=tuple(values), guard=guard)

    def _translate(self, node: Node, done: dict[Node, Node]) -> Node:
        if isinstance(node, Const | Load | Tensor):
            return node
        if node.uniform:
            number = self.uniforms.setdefault(node, len(self.uniforms))
            if node in self.names:
                self.local_names.setdefault(node, self.names[node])
            return Uniform(number, node.kind)
        if isinstance(node, Position):
            return self.effects.load(Operand("", "int", "position", node.order))
        if isinstance(node, Gather):
            return self._indexed_load(node, done)
        args = tuple(self._resolve(done[arg]) for arg in node.args)
        return Where(args) if isinstance(node, Branch) else node.with_args(args)

    def _resolve(self, node: Node) -> Node:
        """A tensor becomes a load only where it is used whole, and not indexed."""
        if not isinstance(node, Tensor):
            return node
        axes = self.shapes.ordered(node.axes)
        return self.effects.load(reading(node, axes))

    def _indexed_load(self, node: Gather, done: dict[Node, Node]) -> Node:
        operand = node.operand(self.shapes)
        indices = [self._resolve(done[node.at[axis]]) for axis in operand.indexed]
        return self.effects.load(operand, indices)
