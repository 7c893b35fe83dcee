"""Which operands of a stage a CUDA kernel moves as packs of neighbouring elements."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from codegen.formula.op import Op
from codegen.ir.graph import Node, find, walk
from codegen.ir.kernel_nodes import Counter as LoopCounter
from codegen.ir.kernel_nodes import Load, SlotValue, Uniform
from codegen.ir.nodes import Const
from codegen.passes.interleaving import interleaved
from codegen.plan.model import Stage, Step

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
        groups = interleaved(stage, op) if _takes_rows(stage) else []
        found = (group for group in groups if _fits_a_pack(stage, group))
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
        return load if is_of_row and self._lies_along_row(load.number) else None

    def loads(self, step: Step) -> list[Load]:
        found = (self.source(n) for n in step_nodes(step) if isinstance(n, Load))
        return sorted(dict.fromkeys(filter(None, found)), key=lambda load: load.number)

    def gathered(self) -> tuple[int, ...]:
        found = (load for step in self.stage.passes for load in self.loads(step))
        return tuple(sorted({load.number for load in found if load.args}))

    @cached_property
    def together(self) -> frozenset[Load]:
        """The other gathers, where some axis of the tensor leaves the indices unchanged."""
        stage = self.stage

        def is_alike(load: Load) -> bool:
            used = list(walk(load.args))
            if any(isinstance(node, SlotValue | LoopCounter) for node in used):
                return False
            moving = (stage.operands[n.number].axes for n in find(Load, load.args))
            return bool(set(stage.operands[load.number].axes).difference(*moving))

        found = find(Load, (v for step in stage.passes for e in step for v in e.values))
        singles = (load for load in found if load.args and not self.source(load))
        return frozenset(filter(is_alike, singles) if _takes_rows(stage) else ())

    def indices(self) -> list[int]:
        roots = (index for load in self.together for index in load.args)
        return sorted({load.number for load in find(Load, roots)})

    def aligned(self) -> list[int]:
        """The indexed operands that a packed kernel may read as packs."""
        return sorted({*self.gathered(), *(load.number for load in self.together)})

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

    def _lies_along_row(self, number: int) -> bool:
        stage = self.stage
        return _takes_rows(stage) and stage.looped[-1] in stage.operands[number].axes


def _takes_rows(stage: Stage) -> bool:
    return stage.kind in ("map", "reduce") and bool(stage.looped)


def _is_full(stage: Stage, number: int) -> bool:
    return {*stage.kept, *stage.looped} <= {*stage.operands[number].axes}


def _fits_a_pack(stage: Stage, group: tuple[int, ...]) -> bool:
    return len(group) in _GROUP_SIZES and _is_full(stage, group[0])
