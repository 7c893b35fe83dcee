"""Which operands of a stage a CUDA kernel moves as packs of neighbouring elements."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from codegen.formula.op import Op, gradient_name
from codegen.ir.graph import Node, walk
from codegen.ir.kernel_nodes import Load, SlotValue, Uniform
from codegen.ir.nodes import Const
from codegen.plan.model import Operand, Stage, Step

_GROUP_SIZES = (2, 4, 8)


def step_nodes(step: Step) -> list[Node]:
    return list(walk(value for effect in step for value in effect.values))


def loaded(step: Step) -> list[int]:
    return sorted({n.number for n in step_nodes(step) if isinstance(n, Load)})


def stored(step: Step) -> list[int]:
    return [effect.target for effect in step if effect.action in ("store", "take")]


@dataclass(frozen=True)
class Packs:
    """Operands go by their numbers in `stage`."""

    stage: Stage
    # For each operand whose elements take turns with others' in memory, all of them.
    groups: Mapping[int, tuple[int, ...]]

    @staticmethod
    def of(stage: Stage, op: Op) -> Packs:
        found = _interleaved(stage, op) if _takes_rows(stage) else []
        return Packs(stage, {member: group for group in found for member in group})

    def members(self, number: int) -> tuple[int, ...]:
        return self.groups.get(number, (number,))

    def source(self, load: Load) -> Load | None:
        """The load whose pack has this one's value. None if it is read on its own."""
        if self.stage.operands[load.number].access != "read":
            return None
        if not load.args:
            return Load(self.members(load.number)[0], load.kind, ())
        is_of_row = all(
            isinstance(index, Const | Uniform)
            or (isinstance(index, SlotValue) and not index.field)
            for index in load.args
        )
        return load if is_of_row and self._spans_row(load.number) else None

    def loads(self, step: Step) -> list[Load]:
        found = (self.source(n) for n in step_nodes(step) if isinstance(n, Load))
        return sorted(dict.fromkeys(filter(None, found)), key=lambda load: load.number)

    def gathered(self) -> tuple[int, ...]:
        found = (load for step in self.stage.passes for load in self.loads(step))
        return tuple(sorted({load.number for load in found if load.args}))

    def large(self) -> tuple[int, ...]:
        """The operands of the passes that have an element for each of the stage's.

        If there is none, as in a sum over all pairs, all of them count.
        """
        stage = self.stage
        read = (load.number for step in stage.passes for load in self.loads(step))
        written = (number for step in stage.passes for number in stored(step))
        used = sorted({m for n in (*read, *written) for m in self.members(n)})
        full = (n for n in used if n in self.gathered() or _is_full(stage, n))
        return tuple(full) or tuple(used)

    def held(self, most: int) -> tuple[Load, ...]:
        """The large inputs, first those that most passes read. Masks are not counted."""
        stage, large = self.stage, self.large()
        reads = Counter(
            load
            for step in stage.passes
            for load in self.loads(step)
            if load.number in large
        )
        if len(stage.passes) == 1:
            return tuple(reads)
        again = [load for load, count in reads.most_common() if count > 1]
        masks = [load for load in again if load.kind == "bool"]
        others = [load for load in again if load not in masks]
        return tuple(sorted(masks + others[:most], key=lambda load: load.number))

    def _spans_row(self, number: int) -> bool:
        looped, axes = self.stage.looped, self.stage.operands[number].axes
        return _takes_rows(self.stage) and {*looped} <= {*axes}


def _takes_rows(stage: Stage) -> bool:
    return stage.kind in ("map", "reduce") and bool(stage.looped)


def _is_full(stage: Stage, number: int) -> bool:
    return {*stage.kept, *stage.looped} <= {*stage.operands[number].axes}


def _interleaved(stage: Stage, op: Op) -> list[tuple[int, ...]]:
    """The operands that stand at each position of their tensor's last axis."""
    last_axes, numbers = _last_axes(op), {o: n for n, o in enumerate(stage.operands)}
    guards = {e.target: e.guard for e in stage.passes[-1] if e.action == "store"}

    def at(operand: Operand, axis: str, place: int) -> Operand:
        fixed = tuple((a, place if a == axis else p) for a, p in operand.fixed)
        return replace(operand, fixed=fixed)

    groups = []
    for operand, number in numbers.items():
        axis = last_axes.get(operand.tensor, "")
        if (axis, 0) not in operand.fixed or operand.indexed:
            continue
        places = [at(operand, axis, p) for p in range(op.shapes.axes[axis].fixed or 0)]
        members = tuple(numbers[each] for each in places if each in numbers)
        is_whole = len(members) == len(places) and len(places) in _GROUP_SIZES
        if is_whole and _is_full(stage, number):
            if len({guards.get(member) for member in members}) == 1:
                groups.append(members)
    return groups


def _last_axes(op: Op) -> dict[str, str]:
    """Of the arguments, the results and their gradients."""
    types = dict(op.shapes.arguments)
    for path in op.paths:
        types |= {n: r.type for n, r in zip(op.result_names, path.results, strict=True)}
    own = {name: type.order[-1] for name, type in types.items() if type.order}
    return own | {gradient_name(name): axis for name, axis in own.items()}
