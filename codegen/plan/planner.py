"""Plans the forward and the backward of every path of an op."""

from __future__ import annotations

from collections.abc import Callable

from codegen.formula.op import Op, Path
from codegen.passes.draft import Draft
from codegen.passes.order import PASSES, Pass
from codegen.plan.model import Plan, PlannedPath, Stage
from codegen.plan.program import plan_program

Observer = Callable[[Pass, Draft], None]


def plan_op(op: Op, observe: Observer | None = None) -> Plan:
    """`observe` is shown each path after each pass."""
    paths = tuple(_plan_path(op, path, observe) for path in op.paths)
    stages: dict[Stage, str] = {}
    for direction in ("forward", "backward"):
        found = (s for path in paths for s in getattr(path, direction).stages)
        new = [stage for stage in dict.fromkeys(found) if stage not in stages]
        stages |= {stage: f"{direction}_{number}" for number, stage in enumerate(new)}
    programs = (p for path in paths for p in (path.forward, path.backward))
    found = (s for p in programs if p.shortcut for s in p.shortcut.stages)
    new = [stage for stage in dict.fromkeys(found) if stage not in stages]
    fused = {stage: f"fused_{number}" for number, stage in enumerate(new)}
    return Plan(op, paths, stages, stages | fused)


def _plan_path(op: Op, path: Path, observe: Observer | None) -> PlannedPath:
    draft = Draft.of(op, path)
    for each in PASSES:
        draft = each(draft)
        if observe:
            observe(each, draft)
    forward = plan_program(draft.forward, path.writes, op.shapes, draft.names)
    backward = plan_program(draft.backward, (), op.shapes, draft.names)
    return PlannedPath(path, draft.gradients, forward, backward)
