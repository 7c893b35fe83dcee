"""Plans the forward and the backward of every path of an op."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from codegen.formula.op import Op, Path
from codegen.ops.reduce import Reduce
from codegen.passes.order import drafts
from codegen.plan.model import Plan, PlannedPath, Stage
from codegen.plan.program import plan_program


def plan_op(op: Op) -> Plan:
    paths = tuple(_plan_path(op, path) for path in op.paths)
    stages: dict[Stage, str] = {}
    for direction in ("forward", "backward"):
        found = (s for path in paths for s in getattr(path, direction).stages)
        new = [s for s in dict.fromkeys(found) if s not in stages and s.kind != "check"]
        stages |= {stage: f"{direction}_{number}" for number, stage in enumerate(new)}
    programs = (p for path in paths for p in (path.forward, path.backward))
    shortcuts = [program.shortcut for program in programs if program.shortcut]

    # A stage of both back ends has one number, so those come first.
    shared = [each.fused for each in shortcuts if each.in_parts]

    def with_shortcuts(own: Iterable[Stage]) -> dict[Stage, str]:
        new = [stage for stage in dict.fromkeys([*shared, *own]) if stage not in stages]
        return stages | {stage: f"fused_{number}" for number, stage in enumerate(new)}

    on_cpu = with_shortcuts(s for each in shortcuts for s in (each.fused, each.whole))
    on_cuda = with_shortcuts(each.in_parts for each in shortcuts if each.in_parts)
    checks = (s for path in paths for s in path.forward.stages if s.kind == "check")
    on_cpu |= {stage: f"check_{n}" for n, stage in enumerate(dict.fromkeys(checks))}
    return Plan(op, paths, stages, on_cpu, on_cuda)


def _plan_path(op: Op, path: Path) -> PlannedPath:
    *_, (_, draft) = drafts(op, path)
    forward = plan_program(draft.forward, path.writes, op.shapes, draft.names)
    positions = tuple(
        (saved.name, saved.value.over)
        for saved in draft.gradients.statistics
        if isinstance(saved.value, Reduce) and saved.value.fold.locates
        if saved.value.field == saved.value.fold.result
    )
    shapes = replace(op.shapes, positions=positions)
    backward = plan_program(draft.backward, (), shapes, draft.names)
    return PlannedPath(path, draft.gradients, forward, backward)
