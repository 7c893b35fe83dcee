"""Writes each step of a stage as a C++ function of one element."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from codegen.emit.cpp_body import TYPES, Body, uniform_name
from codegen.emit.cpp_text import Identifiers, string_literal
from codegen.ir.graph import Node, walk
from codegen.ir.kernel_nodes import Load, SlotValue, Uniform
from codegen.ir.nodes import Fault
from codegen.plan.model import Effect, Operand, Stage, Step

# What a step's statements may mention, beside its parameters.
_OWN_NAMES = ("row", "uniform", "cuda")
# The members of a select's `Row` in which a pass leaves its results.
_CHOICE = ("selected", "value")


@dataclass(frozen=True)
class StageNames:
    """The C++ names of a stage's operands, uniforms and slots, by number."""

    operands: tuple[str, ...]
    uniforms: tuple[str, ...]
    slots: tuple[str, ...]

    @staticmethod
    def of(stage: Stage) -> StageNames:
        operands, uniforms = Identifiers(_OWN_NAMES), Identifiers()
        slots = Identifiers(_CHOICE if stage.kind == "select" else ())
        return StageNames(
            tuple(operands.new(_operand_name(o, stage)) for o in stage.operands),
            tuple(uniforms.new(uniform_name(u, stage.names)) for u in stage.uniforms),
            tuple(slots.new(slot.name) for slot in stage.slots),
        )


@dataclass(frozen=True)
class StepView:
    """`ports` and `parameters` are those of opmill/cuda/steps.h."""

    name: str
    ports: tuple[str, ...]
    parameters: tuple[str, ...]
    totals: tuple[str, ...]
    lines: tuple[str, ...]


def working_effects(step: Step) -> list[Effect]:
    """A kernel recomputes what it could remember, and does the taking by itself."""
    return [
        Effect("count", 0, e.values[1:], e.guard) if e.action == "take" else e
        for e in step
        if e.action != "remember"
    ]


def step_nodes(step: Step) -> list[Node]:
    return list(walk(v for effect in working_effects(step) for v in effect.values))


def step_operands(step: Step) -> list[int]:
    """The operands that a step reads, then those that it writes."""
    read = sorted({node.number for node in step_nodes(step) if isinstance(node, Load)})
    return read + [e.target for e in step if e.action in ("store", "scatter")]


def port(stage: Stage, names: StageNames, number: int) -> str:
    operand, tensor = stage.operands[number], f"Tensors::{names.operands[number]}"
    if operand.access == "position":
        return f"cuda::Position<{tensor}>"
    how = "Index" if operand.indexed else operand.access.capitalize()
    return f"cuda::{how}<{tensor}, {TYPES[operand.kind]}>"


def step_view(
    name: str, step: Step, stage: Stage, names: StageNames, op_name: str
) -> StepView:
    effects, numbers = working_effects(step), step_operands(step)
    guards = [effect.guard for effect in effects]
    uses_uniforms = any(isinstance(n, Uniform) for n in (*step_nodes(step), *guards))
    uses_row = any(isinstance(node, SlotValue) for node in step_nodes(step)) or any(
        effect.action not in ("store", "scatter") for effect in effects
    )
    return StepView(
        name,
        tuple(port(stage, names, number) for number in numbers),
        (
            "const Uniforms& uniform" if uses_uniforms else "const Uniforms&",
            "Row& row" if uses_row else "Row&",
            *(f"{_parameter(stage.operands[n])} {names.operands[n]}" for n in numbers),
        ),
        tuple(names.slots[e.target] for e in effects if e.action == "accumulate"),
        tuple(_CudaBody(stage, names, op_name).step(effects)),
    )


def _parameter(operand: Operand) -> str:
    type = TYPES[operand.kind]
    if operand.indexed:
        return f"cuda::Indexed<{type}, Types>"
    return f"{type}&" if operand.access == "write" else type


def _operand_name(operand: Operand, stage: Stage) -> str:
    if operand.access == "position":
        return "_".join(("position", *operand.axes))
    words = [operand.tensor, *(str(place) for _, place in operand.fixed)]
    others = {
        (other.access, bool(other.indexed))
        for other in stage.operands
        if other.tensor == operand.tensor
    }
    if operand.access == "write" and any(access == "read" for access, _ in others):
        words.insert(0, "new")
    if operand.indexed and ("read", False) in others:
        words.append("at")
    return "_".join(words)


class _CudaBody(Body):
    def __init__(self, stage: Stage, own: StageNames, op_name: str) -> None:
        super().__init__(stage.names, [*_OWN_NAMES, *own.operands])
        self.stage, self.own, self.op_name = stage, own, op_name

    def leaf(self, node: Node, indices: Sequence[str]) -> str:
        if isinstance(node, Uniform):
            return f"uniform.{self.own.uniforms[node.number]}"
        if isinstance(node, SlotValue):
            return f"row.{self.own.slots[node.number]}"
        assert isinstance(node, Load)
        name = self.own.operands[node.number]
        return f"{name}({', '.join(indices)})" if indices else name

    def check(self, fault: Fault, value: str, ok: str) -> str:
        message = fault.message
        if fault.axis:
            message = f"index out of range for axis {fault.axis} in `{message}`"
        text = string_literal(f"{self.op_name}: {message}")
        return f"if (!{ok if ok.isidentifier() else f'({ok})'}) cuda::fail({text});"

    def effect(self, effect: Effect, values: Sequence[str]) -> str:
        match effect.action:
            case "keep":
                return f"row.{self.own.slots[effect.target]} = {values[0]};"
            case "accumulate":
                return f"row.{self.own.slots[effect.target]}.add({', '.join(values)});"
            case "store":
                return f"{self.own.operands[effect.target]} = {values[0]};"
            case "scatter":
                return f"{self.own.operands[effect.target]}.add({', '.join(values)});"
            case "append":
                return f"row.value = {values[0]};\nrow.selected = {values[1]};"
            case _:
                return f"row.selected = {values[0]};"
