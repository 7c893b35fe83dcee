"""Checks what each pass, and each back end, takes for granted. Tests run it after every pass."""

from __future__ import annotations

from collections.abc import Iterator

from codegen.ir.graph import Node, walk
from codegen.ir.kernel_nodes import (
    Counter,
    KernelValue,
    Load,
    Loop,
    SlotValue,
    Uniform,
    free_counters,
)
from codegen.ir.nodes import (
    Apply,
    Broadcast,
    Cast,
    Check,
    Const,
    Convert,
    Detach,
    Hold,
    Where,
)
from codegen.ir.structural import Composite
from codegen.ops.access import Gather
from codegen.passes.draft import Draft, roots_of
from codegen.plan.model import Stage, Step

_IN_STAGES = Const | Apply | Convert | Cast | Where | Check | KernelValue


def draft_problems(draft: Draft) -> Iterator[str]:
    stores = (*draft.forward, *draft.backward)
    free = free_counters(roots_of(stores))
    for store in stores:
        for root in store.roots:
            if not root.axes <= store.space:
                yield f"{root} has axes that {store.target} lacks"
            if free[root]:
                yield f"{store.target} reads a counter outside its loop"
        if not store.guard.uniform:
            yield f"the guard of {store.target} is not uniform"
    for node in free:
        yield from _mistyped(node)
        if isinstance(node, KernelValue) and not isinstance(node, Loop | Counter):
            yield f"{node} stands outside a stage"
        if draft.decomposed and isinstance(node, Composite | Broadcast | Detach | Hold):
            yield f"{node} was not decomposed"
        if draft.decomposed and isinstance(node, Gather) and not node.args[0].is_stored:
            yield f"{node} indexes a value that is not in memory"


def stage_problems(stage: Stage) -> Iterator[str]:
    if not set(stage.kept).isdisjoint(stage.looped):
        yield "an axis is both kept and looped"
    for node in (
        walk(v for e in stage.effects for v in e.values) if stage.routine else ()
    ):
        yield from _mistyped(node)
        if not isinstance(node, _IN_STAGES):
            yield f"a stage cannot hold {node}"
    filled: set[int] = set()
    for number, row in enumerate(stage.rows):
        yield from _step_problems(stage, row, filled, stage.kept)
        for step in stage.passes[number : number + 1]:
            yield from _step_problems(stage, step, filled, (*stage.kept, *stage.looped))
    if stage.in_simple_folds:
        yield from stage_problems(stage.in_simple_folds)


def _step_problems(
    stage: Stage, step: Step, filled: set[int], space: tuple[str, ...]
) -> Iterator[str]:
    """Adds the slots that it fills to `filled`."""
    for node in walk(value for effect in step for value in effect.values):
        yield from _mistyped(node)
        if not isinstance(node, _IN_STAGES):
            yield f"a stage cannot hold {node}"
        if isinstance(node, SlotValue) and node.number not in filled:
            yield f"{node} is read before it is set"
        if isinstance(node, Uniform) and not stage.uniforms[node.number].uniform:
            yield f"the host cannot compute {stage.uniforms[node.number]}"
        if isinstance(node, Load):
            operand = stage.operands[node.number]
            if (operand.kind, len(operand.indexed)) != (node.kind, len(node.args)):
                yield f"{node} does not fit {operand}"
            if not set(operand.axes) <= set(space):
                yield f"{operand} moves along an axis that its step does not visit"
    filled.update(e.target for e in step if e.action in ("keep", "accumulate"))


def _mistyped(node: Node) -> Iterator[str]:
    wanted, found = node.operand_kinds(), [arg.kind for arg in node.args]
    fits = (want in (None, kind) for want, kind in zip(wanted, found))
    if len(wanted) != len(found) or not all(fits):
        yield f"{node} takes {list(wanted)}, not {found}"
