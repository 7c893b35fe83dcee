"""Finds the operands whose elements take turns in memory, as the halves of pairs do."""

from __future__ import annotations

from dataclasses import replace

from codegen.formula.op import Op, gradient_name
from codegen.plan.model import Operand, Stage


def interleaved(stage: Stage, op: Op) -> list[tuple[int, ...]]:
    """Each group stands at all the positions of its tensor's last axis."""
    last, numbers = last_axes(op), {o: n for n, o in enumerate(stage.operands)}
    guards = {e.target: e.guard for e in stage.effects if e.action == "store"}

    def at(operand: Operand, axis: str, place: int) -> Operand:
        fixed = tuple((a, place if a == axis else p) for a, p in operand.fixed)
        return replace(operand, fixed=fixed)

    groups = []
    for operand in numbers:
        axis = last.get(operand.tensor, "")
        if (axis, 0) not in operand.fixed or operand.indexed:
            continue
        places = [at(operand, axis, p) for p in range(op.shapes.axes[axis].fixed or 0)]
        members = tuple(numbers[each] for each in places if each in numbers)
        if len(members) == len(places) > 1 and len(set(map(guards.get, members))) == 1:
            groups.append(members)
    return groups


def last_axes(op: Op) -> dict[str, str]:
    """Of the arguments, the results and their gradients."""
    types = dict(op.shapes.arguments)
    for path in op.paths:
        types |= {n: r.type for n, r in zip(op.result_names, path.results, strict=True)}
    own = {name: type.order[-1] for name, type in types.items() if type.order}
    return own | {gradient_name(name): axis for name, axis in own.items()}
