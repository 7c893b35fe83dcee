"""Names a stage's values, and writes each of its steps as C++ over element `k` of a pack."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from codegen.emit.cpp_body import TYPES, Body, uniform_name
from codegen.emit.cpp_text import Identifiers, string_literal
from codegen.ir import build
from codegen.ir.graph import Node
from codegen.ir.kernel_nodes import Load, SlotValue, Uniform
from codegen.ir.nodes import Fault
from codegen.passes.schedule_cuda import Schedule, loaded
from codegen.plan.model import Effect, Operand, Stage, Step

# The variables of the templates.
_OWN_NAMES = "arguments tile first u i k at launch name".split()
_SELECT_NAMES = "count selected values scanned done next grid packed".split()


class Names:
    """The C++ names of a stage's operands, uniforms and slots, by number."""

    def __init__(self, schedule: Schedule, taken: Iterable[str]) -> None:
        stage = schedule.stage
        own = [*taken, *_OWN_NAMES, *(_SELECT_NAMES if stage.kind == "select" else ())]
        new = Identifiers(own).new
        self.operands = [new(_operand_name(o, stage)) for o in stage.operands]
        self.uniforms = [new(uniform_name(u, stage.names)) for u in stage.uniforms]
        self.slots = [new(slot.name) for slot in stage.slots]
        self.held = {n: new(f"{self.operands[n]}_packs") for n in schedule.held}
        self.all = [*own, *self.operands, *self.uniforms, *self.slots]
        self.all += self.held.values()


@dataclass(frozen=True)
class Transfer:
    """A variable that a step loads from, stores to or adds to `target`."""

    variable: str
    target: str
    type: str = ""
    guard: str | None = None


@dataclass
class StepView:
    # The held operands that this step is the first to load, and those that it revisits.
    ahead: list[Transfer] = field(default_factory=list)
    again: list[Transfer] = field(default_factory=list)
    loads: list[Transfer] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    stores: list[Transfer] = field(default_factory=list)
    terms: list[Transfer] = field(default_factory=list)
    folds: list[str] = field(default_factory=list)
    # The parts that come first, after each of which the row's threads scan together.
    scans: list[StepView] = field(default_factory=list)
    # The operands that it writes or scatters to.
    targets: list[str] = field(default_factory=list)
    # Whether its statements, loads or stores need the place `at`.
    locates: bool = False


def step_view(
    step: Step, stage: Stage, names: Names, op_name: str, earlier: Sequence[Step] = ()
) -> StepView:
    """`earlier` are the passes before this one."""
    # A kernel recomputes what it could remember, and a select's template does the taking.
    effects = tuple(
        replace(e, action="count", values=e.values[1:]) if e.action == "take" else e
        for e in step
        if e.action not in ("remember", "scan")
    )
    body = _Body(effects, stage, names, op_name)
    view, seen = body.view, {number for s in earlier for number in loaded(s)}
    for number in loaded(effects):
        operand, tensor = stage.operands[number], names.operands[number]
        if number in names.held:
            transfer = Transfer(names.held[number], tensor)
            (view.again if number in seen else view.ahead).append(transfer)
            body.packs[number] = f"{transfer.variable}[u]"
        elif operand.access == "read" and not operand.indexed:
            body.packs[number] = body.identifiers.new(f"{tensor}_pack")
            view.loads.append(Transfer(body.packs[number], tensor))
    view.lines = body.step(effects)
    for scan in (effect for effect in step if effect.action == "scan"):
        part = step_view((replace(scan, action="accumulate"),), stage, names, op_name)
        view.scans.append(part)
        view.ahead += [t for t in part.ahead if t not in (*view.ahead, *view.again)]
    view.locates = bool(view.targets or set(loaded(effects)) - names.held.keys())
    return view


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


class _Body(Body):
    def __init__(self, step: Step, stage: Stage, own: Names, op_name: str) -> None:
        # A value that goes into a slot has given the slot its name.
        kept = {effect.values[0] for effect in step if effect.action == "keep"}
        names = {n: name for n, name in stage.names.items() if n not in kept}
        super().__init__(names, own.all)
        self.stage, self.own, self.op_name = stage, own, op_name
        self.view = StepView()
        self.packs: dict[int, str] = {}

    def leaf(self, node: Node, indices: Sequence[str]) -> str:
        match node:
            case Uniform():
                return self.own.uniforms[node.number]
            case SlotValue():
                return f"{self.own.slots[node.number]}[k]"
            case Load() if node.number in self.packs:
                return f"{self.packs[node.number]}[k]"
            case Load() if indices:
                tensor = self.own.operands[node.number]
                return f"{tensor}.gather(at, k, {', '.join(indices)})"
            case Load():
                return f"{self.own.operands[node.number]}(at, k)"
        raise AssertionError(f"{node} is no leaf of a stage")

    def check(self, fault: Fault, value: str, ok: str) -> str:
        message = fault.message
        if fault.axis:
            message = f"index out of range for axis {fault.axis} in `{message}`"
        text = string_literal(f"{self.op_name}: {message}")
        return f"if (!{ok if ok.isidentifier() else f'({ok})'}) cuda::fail({text});"

    def effect(self, effect: Effect, values: Sequence[str]) -> str:
        listed, view = ", ".join(values), self.view
        match effect.action:
            case "keep":
                return f"{self.own.slots[effect.target]}[k] = {listed};"
            case "accumulate":
                view.folds.append(slot := self.own.slots[effect.target])
                if len(values) > 1:
                    return f"{slot}[k].add({listed});"
                return self._through(view.terms, slot, "terms", effect, listed)
            case "store":
                view.targets.append(tensor := self.own.operands[effect.target])
                return self._through(view.stores, tensor, "pack", effect, listed)
            case "scatter":
                view.targets.append(tensor := self.own.operands[effect.target])
                return f"{tensor}.atomic_add(at, k, {listed});"
            case "append":
                return f"values[k] = {values[0]};\nselected[k] = {values[1]};"
            case "count":
                return f"selected[k] = {listed};"
        raise AssertionError(f"a CUDA kernel cannot {effect.action}")

    def _through(
        self, into: list[Transfer], target: str, noun: str, effect: Effect, value: str
    ) -> str:
        """Collects a pack's values in an array, which goes to `target` whole."""
        variable = self.identifiers.new(f"{target}_{noun}")
        guard = None if effect.guard is build.TRUE else self.scalar(effect.guard)
        into.append(Transfer(variable, target, TYPES[effect.values[0].kind], guard))
        return f"{variable}[k] = {value};"
