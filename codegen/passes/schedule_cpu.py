"""Decides the shape of a stage's CPU loops. opmill/cpu/nest.h picks their bounds at run time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, NamedTuple

from codegen.formula.op import Op
from codegen.ir import build
from codegen.ir.folds import Fold
from codegen.ir.graph import Node, find, walk
from codegen.ir.kernel_nodes import Load, Recall, SlotValue, Uniform
from codegen.ir.nodes import Const, Present
from codegen.passes.schedule_blocked import Blocked, blocked_kernels, small_integers_of
from codegen.passes.small_integers import SmallIntegers
from codegen.plan import costs
from codegen.plan.model import Stage, Step

# The costliest pass, in vector instructions, that is unrolled so many times. Past that,
# unrolling gains too little for the time that it takes to compile. The numbers that
# apply at run time are in opmill/cpu/tuning.h.
UNROLL_LIMITS = {4: 32, 2: 64}
# What a batched fold costs for each element.
BATCHED_COST = 12

Lanes = Literal["Innermost", "AlongRows"]
_LANES: dict[Lanes, str] = {
    "Innermost": "along or across rows, whichever is contiguous",
    "AlongRows": "along rows",
}


class PassSchedule(NamedTuple):
    # Roughly, the vector instructions for one element, loads and stores too.
    cost: int
    unroll: int
    # Its part of the stage's time, in 64ths. It prefetches that part of the next rows.
    begins: int
    ends: int


@dataclass(frozen=True)
class Schedule:
    """Operands are given by their numbers. opmill/cpu/layout.h explains the flags."""

    # What the loops run: the stage, or its equal for rows that stay in the cache.
    stage: Stage
    splits_folds: bool
    lanes: Lanes
    passes: tuple[PassSchedule, ...]
    pointwise: bool
    in_order: bool
    whole_rows: bool
    interchanged: bool
    remembered: int
    prefetched: tuple[int, ...]
    # The slots whose folds take many vectors at once.
    batched: frozenset[int]
    # The slots that find a position, each with the cheaper fold of one lane's chain.
    located: Mapping[int, Fold]
    # The slots whose folds reach only an operand that may be absent, with that operand.
    optional: Mapping[int, int]
    # The loads whose index is the same for a whole row.
    pinned: frozenset[Node]
    # Comparisons of a position with a value of the row, which take 32 bits.
    matches: frozenset[Node]
    integers: SmallIntegers
    # Other kernels for the stage, which a call takes where they suit it.
    blocked: tuple[tuple[Blocked, SmallIntegers], ...]

    def magnitudes(self) -> list[Node]:
        """What must stay below 2^31 for any of the kernels to use 32-bit integers."""
        analyses = (self.integers, *(integers for _, integers in self.blocked))
        return list(dict.fromkeys(m for each in analyses for m in each.magnitudes()))

    def describe(self) -> list[str]:
        def named(numbers: Iterable[int]) -> str:
            tensors = (self.stage.operands[number].tensor for number in sorted(numbers))
            return ", ".join(dict.fromkeys(name.replace(" ", "_") for name in tensors))

        unrolls = ", ".join(str(own.unroll) for own in self.passes)
        lines = [f"lanes {_LANES[self.lanes]}", f"passes unrolled {unrolls}"]
        if self.splits_folds:
            lines.append("splits its folds into simpler passes")
        if self.interchanged:
            lines.append("finds an index once for all rows")
        if self.remembered:
            lines.append(f"remembers {self.remembered} of each element's values")
        if self.prefetched:
            lines.append(f"prefetches {named(self.prefetched)}")
        return lines


def schedule(stage: Stage, op: Op) -> Schedule:
    blocked = blocked_kernels(stage, op)
    splits_folds, stage = stage.in_cache is not None, stage.in_cache or stage
    actions = [effect.action for step in stage.passes for effect in step]
    interchanged = _shares_index(stage)
    along_rows = "spread" in actions or (stage.in_order and not stage.kept)
    return Schedule(
        stage,
        splits_folds,
        "AlongRows" if along_rows else "Innermost",
        _passes(stage),
        pointwise=stage.kind == "map",
        in_order=stage.in_order,
        whole_rows="scatter" in actions or "spread" in actions,
        interchanged=interchanged,
        remembered=actions.count("remember"),
        prefetched=() if "scan" in actions else _spanning(stage),
        batched=_batched(stage),
        located=_located(stage),
        optional=_optional(stage),
        pinned=frozenset() if interchanged else _pinned(stage),
        matches=frozenset() if interchanged else _matches(stage),
        integers=_small_integers(stage, op),
        blocked=tuple((kernel, small_integers_of(kernel, op)) for kernel in blocked),
    )


def _small_integers(stage: Stage, op: Op) -> SmallIntegers:
    integers = SmallIntegers(stage, op)
    for steps in zip(stage.rows, (*stage.passes, ()), strict=True):
        for effect in (effect for step in steps for effect in step):
            integers.visit(effect.values, lambda n: not isinstance(n, Const | Uniform))
            if effect.action == "keep":
                slot = SlotValue(effect.target, None, effect.values[0].kind)
                integers.sources[slot] = effect.values[0]
    return integers


def _nodes(steps: Iterable[Step]) -> Iterator[Node]:
    return iter(walk(v for step in steps for effect in step for v in effect.values))


def _cost(step: Step) -> int:
    values = (value for effect in step for value in effect.values)
    found = walk(values, lambda node: not isinstance(node, Recall))
    return len(step) + sum(costs.own_cost(n) + isinstance(n, Load) for n in found)


def _batched(stage: Stage) -> frozenset[int]:
    folds = ((number, slot.fold) for number, slot in enumerate(stage.slots))
    return frozenset(number for number, fold in folds if fold and fold.in_passes)


def _located(stage: Stage) -> dict[int, Fold]:
    slots = enumerate(stage.slots if stage.kind == "reduce" else ())
    return {
        number: slot.fold.in_order
        for number, slot in slots
        if slot.fold and slot.fold.in_order and slot.kind == "float"
    }


def _optional(stage: Stage) -> dict[int, int]:
    """As the position of a maximum, which only a gradient needs."""
    readers: dict[int, set[int | None]] = {}
    for effect in stage.effects:
        guard, target = effect.guard, None
        if effect.action == "store" and isinstance(guard, Uniform):
            present = stage.uniforms[guard.number]
            name = stage.operands[effect.target].tensor
            if isinstance(present, Present) and present.name == name:
                target = effect.target
        for node in find(SlotValue, effect.values):
            readers.setdefault(node.number, set()).add(target)
    return {
        number: target
        for number, (target, *others) in readers.items()
        if stage.slots[number].fold and target is not None and not others
    }


def _passes(stage: Stage) -> tuple[PassSchedule, ...]:
    batched, spent = _batched(stage), []
    for step in stage.passes:
        folds = (e for e in step if e.action == "accumulate" and e.target in batched)
        spent.append(_cost(step) + BATCHED_COST * len(list(folds)))
    marks = [64 * total // max(sum(spent), 1) for total in accumulate(spent, initial=0)]
    # Each vector of a scan waits for the one before it.
    limits = {} if stage.kind == "scan" else UNROLL_LIMITS
    unrolls = (
        max((n for n, limit in limits.items() if cost <= limit), default=1)
        for cost in spent
    )
    return tuple(map(PassSchedule, spent, unrolls, marks, marks[1:]))


def _spanning(stage: Stage) -> tuple[int, ...]:
    """The operands that span the stage. One that is read and written counts once."""
    space = {*stage.kept, *stage.looped}
    found = {
        (operand.tensor, operand.fixed): number
        for number, operand in enumerate(stage.operands)
        if operand.access in ("read", "write") and not operand.indexed
        if set(operand.axes) == space
    }
    return tuple(found.values())


def _shares_index(stage: Stage) -> bool:
    """Whether it scatters whole rows: there is one index, which all of them share."""
    if stage.kind != "scatter" or not stage.kept or len(stage.passes[0]) > 1:
        return False
    _, *indices = stage.passes[0][0].values
    used = list(walk(indices))
    axes = {
        a for n in used if isinstance(n, Load) for a in stage.operands[n.number].axes
    }
    by_row = any(isinstance(node, SlotValue) for node in used)
    return len(indices) == 1 and not by_row and axes.isdisjoint(stage.kept)


def _pinned(stage: Stage) -> frozenset[Node]:
    # A fold that a pass scans changes along the row.
    scanned = {e.target for step in stage.passes for e in step if e.action == "scan"}
    return frozenset(
        node
        for node in _nodes(stage.passes)
        if isinstance(node, Load) and node.args
        if all(isinstance(i, SlotValue) and i.number not in scanned for i in node.args)
    )


def _matches(stage: Stage) -> frozenset[Node]:
    def is_position(node: Node) -> bool:
        return (
            isinstance(node, Load) and stage.operands[node.number].access == "position"
        )

    return frozenset(
        node
        for node in _nodes(stage.passes)
        if build.applies(node, "eq") or build.applies(node, "ne")
        if any(map(is_position, node.args))
        and any(isinstance(arg, SlotValue) for arg in node.args)
    )
