"""Emits an op's CPU kernels: a loop nest for each stage, from templates/cpu/<kind>.j2."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from codegen.emit.cpp_body import SCALARS, TYPES
from codegen.emit.cpp_folds import fold_structs
from codegen.emit.cpp_text import comment
from codegen.emit.cpu_blocked import BlockedWriter
from codegen.emit.cpu_step import StepWriter, Variables
from codegen.emit.cpu_values import uniform_source
from codegen.emit.loop_kernel import LoopWriter
from codegen.emit.render import render
from codegen.emit.routine_kernel import RoutineWriter
from codegen.formula.op import Op
from codegen.ir.kernel_nodes import Uniform
from codegen.passes.schedule_cpu import Schedule, schedule
from codegen.plan.describe import describe_stage
from codegen.plan.model import Plan, Stage
from codegen.spec.signature import format_signature


@dataclass(frozen=True)
class StageView:
    name: str
    summary: str
    schedule: Schedule
    variables: Variables
    rows: list[StepWriter]
    passes: list[StepWriter]
    # Each with a line that describes it.
    blocked: list[tuple[BlockedWriter, str]]

    def only_if(self, slot: int) -> str:
        """What opens a statement about a fold. The compiler drops one that none uses."""
        if slot not in self.schedule.optional:
            return ""
        tensor = self.variables.tensors[self.schedule.optional[slot]]
        return f"if ({tensor.name}.present()) "


@dataclass(frozen=True)
class WholeView:
    """A stage without passes. A loop or a routine has a writer for each axis that its lanes may take."""

    name: str
    summary: str
    stage: Stage
    writers: Sequence[LoopWriter | RoutineWriter]
    # The type and the value of each.
    uniforms: list[tuple[str, str]]


def _whole_view(plan: Plan, stage: Stage, name: str) -> WholeView:
    loop, uniforms = stage.loop, (
        Uniform(n, u.kind) for n, u in enumerate(stage.uniforms)
    )
    lanes = [loop.lanes, *filter(None, [loop.inner_lanes])] if loop else []
    return WholeView(
        name,
        comment(f"{name} {describe_stage(plan.op, stage)}."),
        stage,
        [LoopWriter(stage, plan.op, axis) for axis in lanes]
        or _routine_writers(stage, plan.op),
        [(SCALARS[node.kind], uniform_source(stage, node)) for node in uniforms],
    )


def _routine_writers(stage: Stage, op: Op) -> list[RoutineWriter]:
    """With too few lanes across the rows, they lie along each segment."""
    if not stage.routine:
        return []
    lanes = dict.fromkeys([stage.routine.lanes, *[None] * (stage.kind == "segments")])
    return [RoutineWriter(stage, op, axis) for axis in lanes]


def _view(plan: Plan, stage: Stage, name: str) -> StageView:
    chosen = schedule(stage, plan.op)
    variables = Variables(chosen)
    return StageView(
        name,
        comment(f"{name} {describe_stage(plan.op, stage)}."),
        chosen,
        variables,
        [StepWriter(chosen, variables, False).write(s) for s in chosen.stage.rows],
        [StepWriter(chosen, variables, True).write(s) for s in chosen.stage.passes],
        [
            (
                BlockedWriter(*pair).write(),
                comment(f"{name}, {pair[0].describe(plan.op)}."),
            )
            for pair in chosen.blocked
        ],
    )


def cpu_files(plan: Plan) -> dict[str, str]:
    every = [
        _view(plan, stage, name) if stage.passes else _whole_view(plan, stage, name)
        for stage, name in plan.cpu_stages.items()
    ]
    views = [view for view in every if isinstance(view, StageView)]
    whole = [view.stage for view in every if isinstance(view, WholeView)]
    kernels = (kernel for view in views for kernel, _ in view.schedule.blocked)
    roots = [root for kernel in kernels for root in kernel.roots]
    chains = [fold for view in views for fold in view.schedule.located.values()]
    stages = [*(view.schedule.stage for view in views), *whole]
    headers = {stage.family for stage in whole} | {
        "blocked" for v in views if v.blocked
    }
    text = render(
        "cpu/kernels.cpp.j2",
        signature=comment(format_signature(plan.op.public.signature)),
        folds=fold_structs(stages, blocked=roots, chains=chains),
        types=TYPES,
        headers=sorted(headers) or ["kernels"],
        views=every,
    )
    return {f"csrc/{plan.op.name}.cpu.cpp": text}
