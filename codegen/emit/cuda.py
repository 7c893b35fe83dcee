"""Emits an op's CUDA file: for each stage its schedule, its kernels and its launcher."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from codegen.emit.cpp_body import SCALARS, TYPES, fold_type
from codegen.emit.cpp_folds import fold_structs
from codegen.emit.cpp_text import comment, identifier
from codegen.emit.cuda_steps import Names, StepView, step_view
from codegen.emit.loop_kernel import LoopWriter
from codegen.emit.render import render
from codegen.emit.routine_kernel import RoutineWriter
from codegen.formula.op import gradient_name
from codegen.ir import build
from codegen.ir.graph import walk
from codegen.ir.nodes import Bits, IsSeparate, Present
from codegen.passes.schedule_cuda import (
    Schedule,
    reals_of,
    schedule,
    widening_arguments,
)
from codegen.plan.describe import describe_stage
from codegen.plan.model import Plan, Slot, Stage
from runtime.dtypes import members

# The kinds of stage whose kernels need a header of their own.
_HEADERS = ("loop", "routine", "scan", "scatter", "select", "sort")


class Variable(NamedTuple):
    type: str
    name: str
    value: str = ""


@dataclass(frozen=True)
class StageView:
    """`rows` has the row step before each pass, and then the last. Empty ones are None."""

    name: str
    kernel: str
    summary: str
    stage: Stage
    schedule: Schedule
    names: Names
    tensors: list[Variable]
    column_sums: list[Variable]
    # The uniforms that the launcher passes, and those that the kernel asks its tensors for.
    parameters: list[Variable]
    known: list[Variable]
    slots: list[Variable]
    folds: list[str]
    rows: list[StepView | None]
    passes: list[StepView]
    listed: bool

    @property
    def reals(self) -> tuple[str, ...]:
        return self.schedule.reals


@dataclass(frozen=True)
class WholeView:
    """A stage without passes. A sort has no writer."""

    name: str
    kernel: str
    summary: str
    stage: Stage
    reals: tuple[str, ...]
    writer: LoopWriter | RoutineWriter | None
    parameters: list[Variable]


def cuda_files(plan: Plan) -> dict[str, str]:
    if not plan.stages:
        return {}
    text = render(
        "cuda/op.cu.j2",
        signature=comment(plan.op.entry.signature.text.value),
        types=TYPES,
        headers=sorted(filter(None, {_header(s, plan) for s in plan.cuda_stages})),
        folds=fold_structs(plan.cuda_stages, exp="cuda::exp_term"),
        stages=[
            (_stage_view if s.passes else _whole_view)(s, name, plan)
            for s, name in plan.cuda_stages.items()
        ],
    )
    return {f"csrc/{plan.op.name}.cu": text}


def _header(stage: Stage, plan: Plan) -> str | None:
    if plan.is_listed(stage):
        return "members"
    if stage.spreads:
        return "column_sums"
    return stage.family if stage.family in _HEADERS else None


def kernel_names(plan: Plan) -> list[str]:
    """As the emulator reports them. The fused ones, which need large calls, are left out."""
    names: list[str] = []
    for stage, name in plan.stages.items():
        reals = [r for r in reals_of(stage, plan.op) if _is_reached(stage, r, plan)]
        if stage.kind == "select":
            names += (f"{name} {s}<{r}>" for r in reals for s in ("count", "write"))
            names.append(f"{name} scan")
        else:
            busy = (real for real in reals if not _is_idle_copy(stage, plan, real))
            names += (f"{name}<{real}>" for real in busy)
    return names


def _is_reached(stage: Stage, real: str, plan: Plan) -> bool:
    """A path that fixes the classes of arguments may be refused, or have no float64."""
    widening = widening_arguments(plan.op) if len(reals_of(stage, plan.op)) > 1 else []
    for planned in plan.paths:
        path = planned.path
        if not path.classes:
            return True
        if stage not in (*planned.forward.stages, *planned.backward.stages):
            continue
        narrow = (
            n
            for n, own in path.classes.items()
            if "float64" not in members(own or "bool")
        )
        can_widen = not widening or not {*widening} <= {*narrow}
        is_refused = any(each.condition is build.FALSE for each in path.requirements)
        if not is_refused and (real == "float" or can_widen):
            return True
    return False


def _whole_view(stage: Stage, name: str, plan: Plan) -> WholeView:
    writer: LoopWriter | RoutineWriter | None = None
    if stage.loop:
        writer = LoopWriter(stage, plan.op, None, on_cuda=True)
    elif stage.routine:
        writer = RoutineWriter(stage, plan.op, stage.routine.lanes, on_cuda=True)
    parameters = [
        Variable(SCALARS[node.kind], own, _from_launch(stage, number, "Real"))
        for number, (node, own) in enumerate(
            zip(stage.uniforms, writer.uniforms if writer else ())
        )
    ]
    kernel, summary = identifier(f"{plan.op.name}_{name}"), describe_stage(
        plan.op, stage
    )
    reals = reals_of(stage, plan.op)
    return WholeView(
        name, kernel, comment(f"{name} {summary}."), stage, reals, writer, parameters
    )


def _stage_view(stage: Stage, name: str, plan: Plan) -> StageView:
    chosen, op_name = schedule(stage, plan.op), plan.op.entry.signature.name
    kernel = identifier(f"{plan.op.name}_{name}")
    names = Names(chosen, (kernel, f"{kernel}_count", f"{kernel}_write"))
    uniforms = [_uniform(chosen, names, n) for n in range(len(stage.uniforms))]
    summary = describe_stage(plan.op, stage)
    firsts = (n for n in range(len(stage.operands)) if chosen.packs.members(n)[0] == n)
    tensors = {number: _tensor(chosen, names, number) for number in firsts}
    sums = [n for n in tensors if stage.operands[n].access == "spread"]
    return StageView(
        name,
        kernel,
        comment(f"{name} {summary}."),
        stage,
        chosen,
        names,
        [tensor for number, tensor in tensors.items() if number not in sums],
        [tensors[number] for number in sums],
        [u for n, u in enumerate(uniforms) if n not in chosen.from_operands],
        [uniforms[number] for number in chosen.from_operands],
        list(map(Variable, map(_slot_type, stage.slots), names.slots)),
        [_slot_type(slot) for slot in stage.slots if slot.fold],
        [step_view(s, chosen, names, op_name) if s else None for s in stage.rows],
        [
            step_view(step, chosen, names, op_name, stage.passes[:number])
            for number, step in enumerate(stage.passes)
        ],
        plan.is_listed(stage),
    )


def _tensor(chosen: Schedule, names: Names, number: int) -> Variable:
    operand, name = chosen.stage.operands[number], names.operands[number]
    if operand.access == "position":
        return Variable(f"cuda::Position<Tile, {number}>", name)
    kinds = {"scatter": "Target", "spread": "ColumnSums"}
    kind = "Interleaved" if number in chosen.packs.groups else "Tensor"
    numbers = ", ".join(map(str, chosen.packs.members(number)))
    type = f"{kinds.get(operand.access, kind)}<Tile, {TYPES[operand.kind]}, {numbers}>"
    return Variable(f"cuda::{type}", name)


def _uniform(chosen: Schedule, names: Names, number: int) -> Variable:
    node = chosen.stage.uniforms[number]
    if number in chosen.from_operands:
        tensor = names.operands[chosen.from_operands[number]]
        is_flag = isinstance(node, Present)
        value = f"{tensor}.present()" if is_flag else f"Int({tensor}.dtype())"
    else:
        value = _from_launch(chosen.stage, number, "Float")
    return Variable(TYPES[node.kind], names.uniforms[number], value)


def _from_launch(stage: Stage, number: int, real: str) -> str:
    node, source = stage.uniforms[number], f"launch.uniforms[{number}]"
    if isinstance(node, Bits):
        return f"cuda::carrying<{real}>({source}.integer)"
    return f"{source}.{'real' if node.kind == 'float' else 'integer'}"


def _slot_type(slot: Slot) -> str:
    return fold_type(slot.fold, slot.kind) if slot.fold else TYPES[slot.kind]


def _is_idle_copy(stage: Stage, plan: Plan, real: str) -> bool:
    """Whether the stage copies a scatter's sums to a tensor that, when floats compute
    in `real`, always has their dtype. The host then lets the scatter add to it directly.
    """
    if not any(isinstance(node, IsSeparate) for node in walk([stage.guard])):
        return False
    written = [o.tensor for o in stage.operands if o.access == "write"]
    if len(written) != 1:
        return False
    targets = [(gradient_name(name), f"@{name}") for name in plan.op.shapes.arguments]
    for planned in plan.paths:
        if stage in planned.forward.stages:
            dtypes = (result.type.dtype for result in planned.path.results)
            targets += zip(plan.op.result_names, dtypes, strict=True)
    found = [dtype for name, dtype in targets if name == written[0]]
    return bool(found) and all(_is_always_real(dtype, plan, real) for dtype in found)


def _is_always_real(dtype: str, plan: Plan, real: str) -> bool:
    shapes = plan.op.shapes
    name = shapes.dtype_class(dtype)
    if name in ("int64", "float32" if real == "float" else "float64"):
        return True
    classes = [type.dtype for type in shapes.arguments.values()]
    if "any" in classes:
        alone = [f"@{argument}" for argument in widening_arguments(plan.op)] == [dtype]
        return real == "double" and alone and not plan.op.wide
    deciding = "float" if "float" in classes else "param"
    decides = dtype == "float" or (name == deciding and classes.count(name) == 1)
    return name == "acc" or (real == "double" and decides and not plan.op.wide)
