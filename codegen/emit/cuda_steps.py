"""Names a stage's values, and writes each of its steps as C++ over element `k` of a pack."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from codegen.emit.cpp_body import TYPES, Body, uniform_name
from codegen.emit.cpp_text import Identifiers, string_literal
from codegen.ir import build
from codegen.ir.graph import Node, find
from codegen.ir.kernel_nodes import Load, SlotValue, Uniform
from codegen.ir.nodes import Apply, Fault
from codegen.passes.schedule_cuda import Schedule
from codegen.plan.model import Effect, Operand, Stage, Step

# The variables of the templates.
_OWN_NAMES = "arguments member tile first u i k at launch name At Rough Packed Peeled Narrow".split()
_SELECT_NAMES = "count selected values scanned done next grid packed".split()


class Names:
    """The C++ names of a stage's operands, uniforms and slots, by number."""

    def __init__(self, schedule: Schedule, taken: Iterable[str]) -> None:
        stage = schedule.stage
        own = [*taken, *_OWN_NAMES, *(_SELECT_NAMES if stage.kind == "select" else ())]
        own += (f"pass_{number}" for number in range(len(stage.passes)))
        new = Identifiers(own).new
        # The members of a group are one variable.
        groups, found = schedule.packs.groups, dict[int, str]()
        for number, operand in enumerate(stage.operands):
            whole = (
                replace(operand, fixed=operand.fixed[:-1])
                if number in groups
                else operand
            )
            if (first := schedule.packs.members(number)[0]) not in found:
                found[first] = new(_operand_name(whole, stage))
            found[number] = found[first]
        self.operands = [found[number] for number in range(len(stage.operands))]
        self.uniforms = [new(uniform_name(u, stage.names)) for u in stage.uniforms]
        self.slots = [new(slot.name) for slot in stage.slots]
        self.held = {n: new(f"{self.operands[n.number]}_packs") for n in schedule.held}
        self.early = {n: new(f"{self.operands[n.number]}_row") for n in schedule.early}
        self.all = [*own, *self.operands, *self.uniforms, *self.slots]
        self.all += [*self.held.values(), *self.early.values()]


@dataclass(frozen=True)
class Transfer:
    """A variable that a step loads from, stores to or adds to `target`."""

    variable: str
    target: str
    type: str = ""
    guard: str | None = None
    # What a load or a fold takes besides, and the values that a store has for each element.
    indices: str = ""
    members: int = 1


@dataclass
class StepView:
    # The held operands that this step is the first to load, and those that it revisits.
    ahead: list[Transfer] = field(default_factory=list)
    again: list[Transfer] = field(default_factory=list)
    # All of those. `variable` is the name of one pack, and `target` that of the thread's.
    held: list[Transfer] = field(default_factory=list)
    loads: list[Transfer] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    stores: list[Transfer] = field(default_factory=list)
    terms: list[Transfer] = field(default_factory=list)
    # The second inputs of those terms that have one.
    factors: list[Transfer] = field(default_factory=list)
    spreads: list[Transfer] = field(default_factory=list)
    folds: list[str] = field(default_factory=list)
    # The parts that come first, after each of which the row's threads scan together.
    scans: list[StepView] = field(default_factory=list)
    # The operands that it writes or scatters to.
    targets: list[str] = field(default_factory=list)
    # Whether its statements, loads or stores need the place `at`.
    locates: bool = False


def step_view(
    step: Step,
    schedule: Schedule,
    names: Names,
    op_name: str,
    earlier: Sequence[Step] = (),
) -> StepView:
    """`earlier` are the passes before this one."""
    # A kernel recomputes what it could remember, and a select's template does the taking.
    effects = tuple(
        replace(e, action="count", values=e.values[1:]) if e.action == "take" else e
        for e in step
        if e.action not in ("remember", "scan")
    )
    body, packs = _Body(effects, schedule, names, op_name), schedule.packs
    view, seen = body.view, {load for s in earlier for load in packs.loads(s)}
    for load in packs.loads(effects):
        if load in names.early:
            body.packs[load] = names.early[load]
            continue
        tensor = names.operands[load.number]
        indices = "".join(f", {body.row_value(index)}" for index in load.args)
        body.packs[load] = body.identifiers.new(f"{tensor}_pack")
        if load not in names.held:
            view.loads.append(Transfer(body.packs[load], tensor, indices=indices))
            continue
        transfer = Transfer(names.held[load], tensor, indices=indices)
        (view.again if load in seen else view.ahead).append(transfer)
        view.held.append(Transfer(body.packs[load], transfer.variable))
        if not schedule.peels:
            body.packs[load] = f"{transfer.variable}[u]"
    view.lines = body.step(effects)
    for scan in (effect for effect in step if effect.action == "scan"):
        own = (replace(scan, action="accumulate"),)
        view.scans.append(part := step_view(own, schedule, names, op_name))
        view.ahead += [t for t in part.ahead if t not in (*view.ahead, *view.again)]
    sources = map(packs.source, find(Load, (v for e in effects for v in e.values)))
    at_hand = {*names.held, *names.early}
    view.locates = bool(view.targets) or not at_hand.issuperset(sources)
    return view


def device_message(op_name: str, fault: Fault) -> str:
    message = fault.message
    if fault.axis:
        message = f"index out of range for axis {fault.axis} in `{message}`"
    return string_literal(f"{op_name}: {message}")


def device_check(op_name: str, fault: Fault, ok: str) -> str:
    text = device_message(op_name, fault)
    return f"if (!{ok if ok.isidentifier() else f'({ok})'}) cuda::fail({text});"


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
    def __init__(
        self, step: Step, schedule: Schedule, own: Names, op_name: str
    ) -> None:
        # A value that goes into a slot has given the slot its name.
        kept = {effect.values[0] for effect in step if effect.action == "keep"}
        names = {n: name for n, name in schedule.stage.names.items() if n not in kept}
        super().__init__(names, own.all)
        self.schedule, self.own, self.op_name = schedule, own, op_name
        self.view = StepView()
        self.packs: dict[Load, str] = {}

    def row_value(self, node: Node) -> str:
        """For all the rows of the thread at once."""
        if isinstance(node, SlotValue):
            return self.own.slots[node.number]
        return self.scalar(node)

    def own_function(self, node: Apply) -> str | None:
        return f"Rough::{node.key.lstrip('_')}" if node in self.schedule.rough else None

    def leaf(self, node: Node, indices: Sequence[str]) -> str:
        match node:
            case Uniform():
                return self.own.uniforms[node.number]
            case SlotValue():
                return f"{self.own.slots[node.number]}[k]"
            case Load() if source := self.schedule.packs.source(node):
                return f"{self.packs[source]}[{self._place_of(node.number)}]"
            case Load() if indices:
                tensor = self.own.operands[node.number]
                together = "_together" * (node in self.schedule.packs.together)
                return f"{tensor}.gather{together}(at, k, {', '.join(indices)})"
            case Load():
                return f"{self.own.operands[node.number]}(at, k)"
        raise AssertionError(f"{node} is no leaf of a stage")

    def check(self, fault: Fault, value: str, ok: str) -> str:
        return device_check(self.op_name, fault, ok)

    def effect(self, effect: Effect, values: Sequence[str]) -> str:
        listed, view = ", ".join(values), self.view
        match effect.action:
            case "keep":
                return f"{self.own.slots[effect.target]}[k] = {listed};"
            case "accumulate":
                view.folds.append(slot := self.own.slots[effect.target])
                if (
                    fold := self.schedule.stage.slots[effect.target].fold
                ) and fold.scales:
                    return self._scaled(slot, effect, values)
                if len(values) > 1:
                    return f"{slot}[k].add({listed});"
                return self._through(view.terms, slot, "terms", effect, listed)
            case "store":
                view.targets.append(tensor := self.own.operands[effect.target])
                return self._store(tensor, effect, listed)
            case "spread":
                view.targets.append(tensor := self.own.operands[effect.target])
                return self._through(view.spreads, tensor, "terms", effect, listed)
            case "scatter":
                view.targets.append(tensor := self.own.operands[effect.target])
                return f"{tensor}.atomic_add(at, k, {listed});"
            case "append":
                return f"values[k] = {values[0]};\nselected[k] = {values[1]};"
            case "count":
                return f"selected[k] = {listed};"
        raise AssertionError(f"a CUDA kernel cannot {effect.action}")

    def _scaled(self, slot: str, effect: Effect, values: Sequence[str]) -> str:
        terms, factors = self.view.terms, self.view.factors
        term = self._through(terms, slot, "terms", effect, values[0])
        factor = self._through(factors, slot, "factors", effect, values[1])
        terms[-1] = replace(terms[-1], indices=f", {factors[-1].variable}")
        return f"{term}\n{factor}"

    def _place_of(self, operand: int) -> str:
        """Of element `k` in the operand's pack, or in that of its group."""
        members = self.schedule.packs.members(operand)
        place = f"{len(members)} * k + {members.index(operand)}"
        return "k" if len(members) == 1 else place.removesuffix(" + 0")

    def _store(self, tensor: str, effect: Effect, value: str) -> str:
        stores = self.view.stores
        if all(each.target != tensor for each in stores):
            self._through(stores, tensor, "pack", effect, value)
            members = self.schedule.packs.members(effect.target)
            stores[-1] = replace(stores[-1], members=len(members))
        variable = next(each.variable for each in stores if each.target == tensor)
        return f"{variable}[{self._place_of(effect.target)}] = {value};"

    def _through(
        self, into: list[Transfer], target: str, noun: str, effect: Effect, value: str
    ) -> str:
        """Collects a pack's values in an array, which goes to `target` whole."""
        variable = self.identifiers.new(f"{target}_{noun}")
        guard = None if effect.guard is build.TRUE else self.scalar(effect.guard)
        into.append(Transfer(variable, target, TYPES[effect.values[0].kind], guard))
        return f"{variable}[k] = {value};"
