"""Plans the forward and the backward of every path of an op."""

from __future__ import annotations

from functools import partial

from codegen.formula.graph import Node, make
from codegen.formula.op import Op, Path, gradient_name
from codegen.gradient.derive import derive, is_small
from codegen.plan.lower import Store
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
    found = (s for p in programs if p.shortcut for s in p.shortcut.stages)
    new = [stage for stage in dict.fromkeys(found) if stage not in stages]
    fused = {stage: f"fused_{number}" for number, stage in enumerate(new)}
    return Plan(op, paths, stages, stages | fused)


def _wanted(tensor: str) -> Node:
    """The host allocates only the gradients and statistics that are wanted."""
    return make("present", "bool", attr=tensor)


def _plan_path(op: Op, path: Path) -> PlannedPath:
    gradients, shapes = derive(op, path), op.shapes
    forward = [
        Store(name, r.order if r.mask else r.type.order, r.value, mask=r.mask)
        for name, r in zip(op.result_names, path.results, strict=True)
        if r.value
    ]
    forward += [
        Store(s.name, s.type.order, s.value, _wanted(s.name))
        for s in gradients.statistics
    ]
    forward += [
        Store(name, shapes.arguments[name].order, value)
        for name, value in path.writes.items()
    ]
    backward = [
        Store(target, op.argument_type(name, path).order, value, _wanted(target))
        for name, value in gradients.values.items()
        for target in [gradient_name(name)]
    ]
    plan = partial(
        plan_program,
        shapes=shapes,
        is_small=partial(is_small, op=op, path=path),
        names=dict(gradients.names),
    )
    return PlannedPath(path, gradients, plan(forward, path.writes), plan(backward, ()))
