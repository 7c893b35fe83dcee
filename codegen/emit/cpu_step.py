"""Writes the statements of one step of a CPU kernel, and lists what they use.

The templates in templates/cpu/ declare those things, and put the loops around them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from codegen.emit.cpp_body import (
    ATOM,
    TYPES,
    Body,
    check_sites,
    fold_type,
    uniform_name,
)
from codegen.emit.cpp_text import Identifiers, number_literal
from codegen.ir import build
from codegen.ir.graph import Node, walk
from codegen.ir.kernel_nodes import Load, SlotValue, Uniform
from codegen.ir.nodes import Bits, Const, Fault, Present
from codegen.passes.schedule_cpu import Schedule, is_walked
from codegen.plan.describe import tensor_label
from codegen.plan.model import Effect, Operand, Step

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


class Local(NamedTuple):
    name: str
    type: str
    source: str


def _label(operand: Operand) -> str:
    places = "".join(f"_{place}" for _, place in operand.fixed)
    return (tensor_label(operand.tensor) or "position") + places


class Variables:
    def __init__(self, schedule: Schedule) -> None:
        stage, new = schedule.stage, Identifiers(_OWN_NAMES).new
        self.tensors = [
            Variable(new(f"{_label(operand)}_tensor"), TYPES[operand.kind], number)
            for number, operand in enumerate(stage.operands)
        ]
        self.slots = [
            Variable(
                new(f"{slot.name}_slot"),
                fold_type(slot.fold, slot.kind) if slot.fold else TYPES[slot.kind],
                number,
            )
            for number, slot in enumerate(stage.slots)
        ]
        self.remembered = [
            Variable(new("remembered"), "Float", n) for n in range(schedule.remembered)
        ]
        self.names = [v.name for v in (*self.tensors, *self.slots, *self.remembered)]


class StepWriter(Body):
    """After `write`, the public lists and dictionaries are what a template prints."""

    def __init__(self, schedule: Schedule, outer: Variables, is_pass: bool) -> None:
        super().__init__(schedule.stage.names, [*_OWN_NAMES, *outer.names])
        self.schedule, self.stage, self.outer = schedule, schedule.stage, outer
        self.is_pass = is_pass
        self.vector = "i" if is_pass else "rows"
        self.uniforms: dict[object, Local] = {}
        self.uses: dict[int, Use] = {}
        self.slots: dict[int, Local] = {}
        self.folds: dict[int, Local] = {}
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
        used = {_label(self.stage.operands[number]) for number in self.uses}
        for number in self.schedule.prefetched if self.is_pass else ():
            label, tensor = (
                _label(self.stage.operands[number]),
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
            way = "packed" if self.is_pass and number in self.schedule.packed else way
            wishes = (f"{_label(operand)}_{place}" for place in ("tile", "at"))
            self.uses[number] = Use(tensor, way, *map(self.identifiers.new, wishes))
        return self.uses[number].in_line

    def _pin(self, number: int, index: str) -> str:
        """The variable that reaches the operand at an index that a line keeps."""
        if (number, index) not in self.pinned:
            wish = f"{_label(self.stage.operands[number])}_row"
            source = f"{self._reach(number)}.pinned({index})"
            self.pinned[number, index] = self._local(wish, "auto", source)
        return self.pinned[number, index].name

    def _uniform(self, node: Uniform, type: str) -> str:
        uniform = self.stage.uniforms[node.number]
        source = f"launch.uniforms[{node.number}]"
        if isinstance(uniform, Bits):
            source = f"from_bits<Real>({source})"
        elif node.kind == "float":
            source = f"Real({source}.real)"
        else:
            source += ".integer != 0" if node.kind == "bool" else ".integer"
        for operand, tensor in zip(self.stage.operands, self.outer.tensors):
            if isinstance(uniform, Present) and uniform.name == operand.tensor:
                source = f"{tensor.name}.present()"
        if (node, type) not in self.uniforms:
            name = uniform_name(uniform, self.names)
            self.uniforms[node, type] = self._local(name, type, source)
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

    def _walk(self, load: Node) -> str | None:
        """How a serial loop reads it without checks, if it can."""
        if not isinstance(load, Load) or not is_walked(load):
            return None
        if self.is_pass and load.number in self.schedule.packed:
            return "packed"
        return "shared" if load.number in self.schedule.shared else None

    def scalar(self, node: Node) -> str:
        if isinstance(node, Const):
            return number_literal(node.value)
        assert isinstance(node, Uniform)
        return self._uniform(node, "bool" if node.kind == "bool" else "int64_t")

    def leaf(self, node: Node, indices: Sequence[str]) -> str:
        if isinstance(node, SlotValue):
            return self._slot(node.number)
        if isinstance(node, Uniform):
            return self._uniform(node, TYPES[node.kind])
        assert isinstance(node, Load)
        access = self.stage.operands[node.number].access
        if access == "take":
            return "selected"
        if self.is_pass and node in self.schedule.pinned:
            row, (index,) = self._pin(node.number, indices[0]), node.args
            assert isinstance(index, SlotValue)
            self.gathered[node] = self.uses[node.number], self.outer.slots[index.number]
            return f"{row}.load(i)"
        method = f"load_{way}" if (way := self._walk(node)) else "load"
        method = "positions" if access == "position" and not self.is_pass else method
        arguments = ", ".join([self.vector, *indices])
        return f"{self._reach(node.number)}.{method}({arguments})"

    def leaf_name(self, node: Node) -> str | None:
        return (
            _label(self.stage.operands[node.number]) if isinstance(node, Load) else None
        )

    def loop_options(self, loop: Node, count: str) -> list[str]:
        if loop not in self.schedule.chained:
            return []
        body, counter = loop.args
        tests = (
            f"{self._reach(load.number)}.is_{way}({count})"
            for load in walk([body])
            if isinstance(load, Load) and (way := self._walk(load))
            if load.args[0] is counter
        )
        return [" && ".join(["!layout.key.general", *tests])]

    def _is_eager(self, node: Node) -> bool:
        return super()._is_eager(node) and not self._is_match(node)

    def _is_match(self, node: Node) -> bool:
        return self.is_pass and node in self.schedule.matches

    def _spell(self, node: Node) -> tuple[str, int]:
        if not self._is_match(node):
            return super()._spell(node)
        position, value = sorted(node.args, key=lambda arg: not isinstance(arg, Load))
        assert isinstance(position, Load)
        text = f"{self._reach(position.number)}.equals(i, {self.expression(value)})"
        return text if build.applies(node, "eq") else f"(!{text})", ATOM

    def check(self, fault: Fault, value: str, ok: str) -> str:
        site = check_sites(self.stage).index(fault)
        return f"require(launch, {site}, {self.vector}, {value}, {ok});"

    def recall(self, number: int, compute: str) -> str:
        return f"{self._memory(number)}.recall(i, {compute})"

    def effect(self, effect: Effect, values: Sequence[str]) -> str:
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
                wish = f"{_label(self.stage.operands[target])}_at"
                source = self.outer.tensors[target].name
                self.column_sums[target] = self._local(wish, "auto", source)
                return f"{self.column_sums[target].name}.add({listed});"
            case "accumulate" | "scan":
                slot, own = self.outer.slots[target], self.stage.slots[target]
                type = f"{slot.type}, {TYPES[own.kind]}"
                self.folds[target] = self._local(own.name, type, slot.name)
                return f"{self.folds[target].name}.add({listed});"
