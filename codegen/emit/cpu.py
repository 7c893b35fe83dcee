"""Emits an op's CPU kernels: one function for each step of each stage."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

from codegen.emit.cpp_text import comment, op_namespace
from codegen.emit.cpu_kernel import Kernel, KernelWriter, is_transposed, spanning
from codegen.emit.render import render
from codegen.ir.graph import walk
from codegen.ir.kernel_nodes import Load, Recall
from codegen.plan import costs
from codegen.plan.describe import describe_stage
from codegen.plan.model import Plan, Stage, Step
from codegen.spec.signature import format_signature

# The dearest passes that run in batches of four and of two. Past that, a batch gains too
# little for the time that it takes to compile.
_FOUR_AT_A_TIME, _TWO_AT_A_TIME = 16, 64


@dataclass(frozen=True)
class StageView:
    name: str
    summary: str
    kind: str
    kernels: list[Kernel]
    rows: list[str]
    passes: list[str]
    spanning: list[int]
    slots: int
    remembered: int
    cost: int
    transposed: bool


def _cost(step: Step) -> int:
    """Roughly, the vector instructions of a pass, loads and stores too."""
    values = (value for effect in step for value in effect.values)
    found = walk(values, lambda node: not isinstance(node, Recall))
    return len(step) + sum(costs.own_cost(n) + (isinstance(n, Load)) for n in found)


def _entry(stage: Stage, step: Step, kernel: Kernel, *share: int) -> str:
    """Fills `kernel`, and returns the step's entry in the stage's table."""
    if not step:
        return "{}"
    writer = KernelWriter(stage, kernel)
    slots = [
        (e.target, stage.slots[e.target]) for e in step if e.action == "accumulate"
    ]
    cost = _cost(step)
    if kernel.is_pass and cost <= _TWO_AT_A_TIME:
        kernel.batch = 4 if cost <= _FOUR_AT_A_TIME else 2
    # More chains than these would not stay in registers.
    writer.chains = min(kernel.batch, {1: 4, 2: 2, 3: 2}.get(len(slots), 1))
    if writer.transposed:
        writer.find_rows(step[0])
    kernel.body = writer.step(step)
    if kernel.is_pass:
        # A tensor that is read and written is asked for once.
        places = {writer.label(number): number for number in spanning(stage)}
        kernel.upcoming = [writer.upcoming(number) for number in places.values()]
    accumulators = ", ".join(
        f"{{{number}, Reduction::{str(slot.fold).capitalize()}, "
        f"Kind::{str(slot.kind).capitalize()}}}"
        for number, slot in slots
    )
    fields = [
        f"OPMILL_{'PASS' if kernel.is_pass else 'ROW'}_KERNELS({kernel.name})",
        f"{{{', '.join(map(str, sorted(writer.streams)))}}}",
        f"{{{accumulators}}}",
        *map(str, share),
    ]
    return f"{{{', '.join(fields)}}}"


def _stage(plan: Plan, stage: Stage, name: str) -> StageView:
    spent = [0, *accumulate(map(_cost, stage.passes))]
    marks = [64 * cost // spent[-1] for cost in spent]
    kernels, rows, passes = [], [], []
    for number, row in enumerate(stage.rows):
        kernels.append(Kernel(f"{name}_row_{number}", False))
        rows.append(_entry(stage, row, kernels[-1]))
        for step in stage.passes[number : number + 1]:
            kernels.append(Kernel(f"{name}_pass_{number}", True))
            passes.append(_entry(stage, step, kernels[-1], *marks[number : number + 2]))
    return StageView(
        name,
        comment(f"{name} {describe_stage(plan.op, stage)}."),
        stage.kind.capitalize(),
        [kernel for kernel in kernels if kernel.body],
        rows,
        passes,
        spanning(stage),
        len(stage.slots),
        sum(effect.action == "remember" for step in stage.passes for effect in step),
        spent[-1],
        is_transposed(stage),
    )


def cpu_files(plan: Plan) -> dict[str, str]:
    op = plan.op
    text = render(
        "cpu/kernels.cpp.j2",
        signature=comment(format_signature(op.entry.signature)),
        namespace=op_namespace(op),
        stages=[_stage(plan, stage, name) for stage, name in plan.cpu_stages.items()],
    )
    return {f"csrc/{op.name}.cpu.cpp": text}
