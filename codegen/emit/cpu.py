"""Emits an op's CPU kernels: a loop nest for each stage, from templates/cpu/<kind>.j2."""

from __future__ import annotations

from dataclasses import dataclass

from codegen.emit.cpp_body import TYPES
from codegen.emit.cpp_folds import fold_structs
from codegen.emit.cpp_text import comment
from codegen.emit.cpu_blocked import BlockedWriter
from codegen.emit.cpu_step import StepWriter, Variables
from codegen.emit.render import render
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
    views = [_view(plan, stage, name) for stage, name in plan.cpu_stages.items()]
    kernels = (kernel for view in views for kernel, _ in view.schedule.blocked)
    roots = [root for kernel in kernels for root in kernel.roots]
    chains = [fold for view in views for fold in view.schedule.located.values()]
    stages = (view.schedule.stage for view in views)
    text = render(
        "cpu/kernels.cpp.j2",
        signature=comment(format_signature(plan.op.entry.signature)),
        folds=fold_structs(stages, blocked=roots, chains=chains),
        types=TYPES,
        views=views,
    )
    return {f"csrc/{plan.op.name}.cpu.cpp": text}
