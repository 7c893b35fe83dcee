"""Plans the forward and the backward of every path of an op."""

from __future__ import annotations

from collections.abc import Iterable

from codegen.formula.op import Op, Path
from codegen.passes.order import drafts
from codegen.plan.model import Plan, PlannedPath, Stage
from codegen.plan.program import plan_program


def plan_op(op: Op) -> Plan:
    paths = tuple(_plan_path(op, path) for path in op.paths)
    stages: dict[Stage, str] = {}
    for direction in ("forward", "backward"):
        found = (s for path in paths for s in getattr(path, direction).stages)
        new = [stage for stage in dict.fromkeys(found) if stage not in stages]
        stages |= {stage: f"{direction}_{number}" for number, stage in enumerate(new)}
    programs = (p for path in paths for p in (path.forward, path.backward))
    shortcuts = [program.shortcut for program in programs if program.shortcut]

    # A stage of both back ends has one number, so those come first.
    shared = [stage for each in shortcuts if each.in_parts for stage in each.stages]

    def with_shortcuts(own: Iterable[Stage]) -> dict[Stage, str]:
        new = [stage for stage in dict.fromkeys([*shared, *own]) if stage not in stages]
        return stages | {stage: f"fused_{number}" for number, stage in enumerate(new)}

    on_cpu = with_shortcuts(s for each in shortcuts for s in (*each.stages, each.whole))
    on_cuda = with_shortcuts(each.in_parts for each in shortcuts if each.in_parts)
    return Plan(op, paths, stages, on_cpu, on_cuda)


def _plan_path(op: Op, path: Path) -> PlannedPath:
    *_, (_, draft) = drafts(op, path)
    forward = plan_program(draft.forward, path.writes, op.shapes, draft.names)
    backward = plan_program(draft.backward, (), op.shapes, draft.names)
    return PlannedPath(path, draft.gradients, forward, backward)
