"""Writes the statements of one step of a CPU kernel, and lists what they use.

The templates in templates/cpu/ declare those things, and put the loops around them.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from codegen.emit.cpp_body import ATOM, TYPES, check_sites, fold_name, fold_type
from codegen.emit.cpp_text import Identifiers, number_literal
from codegen.emit.cpu_operands import Local, operand_label
from codegen.emit.cpu_values import CpuBody, uniform_source
from codegen.ir import build
from codegen.ir.graph import Node
from codegen.ir.kernel_nodes import Load, SlotValue, Uniform
from codegen.ir.nodes import Fault, Present
from codegen.passes.schedule_cpu import Schedule
from codegen.plan.model import Effect, Step

# What the templates declare or call. Capitalised names never reach a user's variable.
_OWN_NAMES = """
    launch layout nest panel rows tile line i first element require share_rows from_bits
    selection selected count count_true
    """.split()


class Variable(NamedTuple):
    """One that lives as long as the stage, for an operand, a slot or a remembered value."""

    name: str
    type: str
    number: int


class Use(NamedTuple):
    """How a step reaches an operand: `way` is a method of opmill/cpu/tensor.h."""

    tensor: str
    way: str
    in_tile: str
    in_line: str


class Variables:
    def __init__(self, schedule: Schedule) -> None:
        stage, new = schedule.stage, Identifiers(_OWN_NAMES).new
        small = schedule.integers.small
        narrow = {node.number for node in small if isinstance(node, Load)}
        narrow |= {
            e.target
            for e in stage.effects
            if e.action == "store" and e.values[0] in small
        }
        self.tensors = [
            Variable(
                new(f"{operand_label(operand)}_tensor"),
                "Small" if number in narrow else TYPES[operand.kind],
                number,
            )
            for number, operand in enumerate(stage.operands)
        ]
        self.slots = []
        for number, slot in enumerate(stage.slots):
            type = fold_type(slot.fold, slot.kind) if slot.fold else TYPES[slot.kind]
            type = "Small" if SlotValue(number, None, "int") in small else type
            self.slots.append(Variable(new(f"{slot.name}_slot"), type, number))
        self.remembered = [
            Variable(new("remembered"), "Float", n) for n in range(schedule.remembered)
        ]
        self.names = [v.name for v in (*self.tensors, *self.slots, *self.remembered)]


class StepWriter(CpuBody):
    """After `write`, the public lists and dictionaries are what a template prints."""

    def __init__(self, schedule: Schedule, outer: Variables, is_pass: bool) -> None:
        stage, taken = schedule.stage, [*_OWN_NAMES, *outer.names]
        super().__init__(stage, schedule.integers, stage.names, taken)
        self.schedule, self.outer = schedule, outer
        self.is_pass = is_pass
        self.vector = "i" if is_pass else "rows"
        self.uniforms: dict[object, Local] = {}
        self.uses: dict[int, Use] = {}
        self.slots: dict[int, Local] = {}
        self.folds: dict[int, Local] = {}
        # For a fold that locates: its type, and that of its chains.
        self.in_order: dict[int, str] = {}
        self.remembered: dict[int, Local] = {}
        self.column_sums: dict[int, Local] = {}
        self.prefetched: list[Local] = []
        self.pinned: dict[tuple[int, str], Local] = {}
        # The operands that are read by whole rows, each with the slot of its index.
        self.gathered: dict[Node, tuple[Use, Variable]] = {}
        # In an interchanged scatter: the statements that find the index, and what they use.
        self.finding: list[str] = []
        self.finding_uses: list[Use] = []
        self.index = ""

    def write(self, step: Step) -> StepWriter:
        if self.is_pass and self.schedule.interchanged:
            self.vector = "first"
            self._reach(step[0].target)
            (self.index,) = self.expressions(step[0].values[1:])
            self.finding, self.finding_uses = self.lines, list(self.uses.values())
            self.lines, self.vector = [], "i"
        self.step(step)
        sources = (local.source for local in self.pinned.values())
        words = set(
            re.findall(
                r"\w+", " ".join([*self.lines, *self.finding, *sources, self.index])
            )
        )
        self.uniforms = {k: u for k, u in self.uniforms.items() if u.name in words}
        used = {operand_label(self.stage.operands[number]) for number in self.uses}
        for number in self.schedule.prefetched if self.is_pass else ():
            label, tensor = (
                operand_label(self.stage.operands[number]),
                self.outer.tensors[number],
            )
            source = f"{tensor.name}.ahead(tile, {number_literal(label in used)})"
            self.prefetched.append(self._local(f"next_{label}", "auto", source))
        return self

    def _local(self, wish: str, type: str, source: str) -> Local:
        return Local(self.identifiers.new(wish), type, source)

    def _reach(self, number: int) -> str:
        """The variable that loads and stores the operand."""
        operand, tensor = self.stage.operands[number], self.outer.tensors[number].name
        if not self.is_pass and not operand.indexed:
            return tensor
        if number not in self.uses:
            ways = {"read": "input", "write": "output", "position": "positions"}
            way = "indexed" if operand.indexed else ways[operand.access]
            wishes = (f"{operand_label(operand)}_{place}" for place in ("tile", "at"))
            self.uses[number] = Use(tensor, way, *map(self.identifiers.new, wishes))
        return self.uses[number].in_line

    def _pin(self, number: int, index: str) -> str:
        """The variable that reaches the operand at an index that a line keeps."""
        if (number, index) not in self.pinned:
            wish = f"{operand_label(self.stage.operands[number])}_row"
            source = f"{self._reach(number)}.pinned({index})"
            self.pinned[number, index] = self._local(wish, "auto", source)
        return self.pinned[number, index].name

    def uniform(self, node: Uniform, type: str) -> str:
        uniform = self.stage.uniforms[node.number]
        source = uniform_source(self.stage, node)
        for operand, tensor in zip(self.stage.operands, self.outer.tensors):
            if isinstance(uniform, Present) and uniform.name == operand.tensor:
                source = f"{tensor.name}.present()"
        if (node, type) not in self.uniforms:
            self.uniforms[node, type] = self._local(self.name_of(node), type, source)
        return self.uniforms[node, type].name

    def _slot(self, number: int) -> str:
        slot = self.outer.slots[number]
        if number in self.folds:
            return f"{self.folds[number].name}.before"
        if self.is_pass and self.schedule.interchanged:
            return f"{slot.name}[i.number]"
        if number not in self.slots:
            wish = self.stage.slots[number].name
            self.slots[number] = self._local(wish, slot.type, slot.name)
        return self.slots[number].name

    def _memory(self, number: int) -> str:
        if number not in self.remembered:
            source = self.outer.remembered[number].name
            self.remembered[number] = self._local(f"{source}_at", "auto", source)
        return self.remembered[number].name

    def leaf(self, node: Node, indices: Sequence[str]) -> str:
        if isinstance(node, SlotValue):
            return self._slot(node.number)
        if isinstance(node, Uniform):
            return self.uniform(node, TYPES[node.kind])
        assert isinstance(node, Load)
        access = self.stage.operands[node.number].access
        if access == "take":
            return "selected"
        if self.is_pass and node in self.schedule.pinned:
            row = self._pin(node.number, ", ".join(["line", *indices]))
            if len(node.args) == 1 and isinstance(index := node.args[0], SlotValue):
                slot = self.outer.slots[index.number]
                self.gathered[node] = self.uses[node.number], slot
            return f"{row}.load(i)"
        method = "positions" if access == "position" and not self.is_pass else "load"
        if len(indices) > 1:
            pairs = zip(node.args, indices, strict=True)
            indices = [f"Int({t})" if a in self.integers.small else t for a, t in pairs]
        arguments = ", ".join([self.vector, *indices])
        return f"{self._reach(node.number)}.{method}({arguments})"

    def leaf_name(self, node: Node) -> str | None:
        return (
            operand_label(self.stage.operands[node.number])
            if isinstance(node, Load)
            else None
        )

    def _is_eager(self, node: Node) -> bool:
        return super()._is_eager(node) and not self._is_match(node)

    def _is_match(self, node: Node) -> bool:
        return self.is_pass and node in self.schedule.matches

    def _spell(self, node: Node) -> tuple[str, int]:
        if not self._is_match(node):
            return super()._spell(node)
        position, value = sorted(node.args, key=lambda arg: not isinstance(arg, Load))
        assert isinstance(position, Load)
        self.expression(value)
        wide, _ = self.as_type(value, "Int")
        text = f"{self._reach(position.number)}.equals(i, {wide})"
        return text if build.applies(node, "eq") else f"(!{text})", ATOM

    def check(self, fault: Fault, value: str, ok: str) -> str:
        site = check_sites(self.stage).index(fault)
        return f"require(launch, {site}, {self.vector}, {value}, {ok});"

    def recall(self, number: int, compute: str) -> str:
        return f"{self._memory(number)}.recall(i, {compute})"

    def _chain(self, effect: Effect) -> None:
        fold, total = (
            self.schedule.located[effect.target],
            self.outer.slots[effect.target],
        )
        chain = f"{fold_name(fold, 'float')}<Float, {self.type_of(effect.values[1])}>"
        self.in_order[effect.target] = f"{total.type}, {chain}"

    def effect(self, effect: Effect, values: Sequence[str]) -> str:
        if effect.action == "accumulate" and effect.target in self.schedule.located:
            self._chain(effect)
        elif effect.action not in ("keep", "store"):
            pairs = zip(effect.values, values, strict=True)
            values = [f"Int({t})" if v in self.integers.small else t for v, t in pairs]
        target, listed = effect.target, ", ".join([self.vector, *values])
        match effect.action:
            case "keep":
                return f"{self.outer.slots[target].name}[rows] = {values[0]};"
            case "store":
                return f"{self._reach(target)}.store({listed});"
            case "scatter" if self.schedule.interchanged:
                return f"{self._pin(target, self.index)}.add(i, {values[0]});"
            case "scatter":
                return f"{self._reach(target)}.add({listed});"
            case "remember":
                return f"{self._memory(target)}.remember({listed});"
            case "count":
                return f"count += count_true({listed});"
            case "append":
                return f"selected.append({listed});"
            case "take":
                return f"{self._reach(target)}.store(i, selected.take(i, {values[1]}));"
            case "spread":
                wish = f"{operand_label(self.stage.operands[target])}_at"
                source = self.outer.tensors[target].name
                self.column_sums[target] = self._local(wish, "auto", source)
                return f"{self.column_sums[target].name}.add({listed});"
            case "accumulate" | "scan":
                slot, own = self.outer.slots[target], self.stage.slots[target]
                type = f"{slot.type}, {TYPES[own.kind]}"
                self.folds[target] = self._local(own.name, type, slot.name)
                return f"{self.folds[target].name}.add({listed});"
