"""Emits an op's CUDA file: its stages' steps, and a launcher for each stage."""

from __future__ import annotations

from dataclasses import dataclass

from codegen.emit.cpp_body import TYPES, fold_type
from codegen.emit.cpp_text import comment, op_namespace
from codegen.emit.cuda_steps import StageNames, StepView, port, step_operands, step_view
from codegen.emit.cuda_variants import (
    Variants,
    choose_variants,
    is_idle_copy,
    op_dtypes,
)
from codegen.emit.render import render
from codegen.ir import build
from codegen.ir.graph import Node
from codegen.ir.kernel_nodes import Uniform
from codegen.ir.nodes import Bits, Const
from codegen.plan.model import Plan, Stage

_SELECT_KERNELS = ("count<{real}>", "scan", "write<{real}>")


@dataclass(frozen=True)
class Member:
    type: str
    name: str
    value: str = ""


@dataclass(frozen=True)
class Call:
    """A call of a launcher in opmill/cuda/, if `condition` holds, and its kernels."""

    real: str
    condition: str | None
    function: str
    kernels: tuple[str, ...]


@dataclass(frozen=True)
class StageView:
    """`passes` pairs each pass with the row step before it. Empty steps are None."""

    name: str
    summary: str
    selects: bool
    tensors: tuple[str, ...]
    constants: tuple[Member, ...]
    aliases: tuple[Member, ...]
    uniforms: tuple[Member, ...]
    guards: tuple[tuple[str, str], ...]
    slots: tuple[Member, ...]
    passes: tuple[tuple[StepView | None, StepView], ...]
    finish: StepView | None
    calls: tuple[Call, ...]


def cuda_files(plan: Plan) -> dict[str, str]:
    if not plan.stages:
        return {}
    text = render(
        "cuda/op.cu.j2",
        signature=comment(plan.op.entry.signature.text.value),
        namespace=op_namespace(plan.op),
        headers=sorted(
            {"select" if s.kind == "select" else "stage" for s in plan.stages}
        ),
        dtypes=op_dtypes(plan),
        stages=[_stage_view(stage, name, plan) for stage, name in plan.stages.items()],
    )
    return {f"csrc/{plan.op.name}.cu": text}


def kernel_names(plan: Plan) -> list[str]:
    """The name of every kernel that the op can launch, as the emulator reports it."""
    names = (
        kernel
        for stage, name in plan.stages.items()
        for call in _calls(stage, name, choose_variants(stage, plan))
        if not is_idle_copy(stage, plan, call.real)
        for kernel in call.kernels
    )
    return list(dict.fromkeys(names))


def _calls(stage: Stage, name: str, variants: Variants) -> list[Call]:
    calls = []

    def add(condition: str | None, function: str, *kernels: str) -> None:
        named = tuple(f"{name} {kernel}" for kernel in kernels)
        calls.append(Call(real, condition, function, named))

    for real in reversed(variants.reals):
        packed, type = variants.packed and real == "float", f"Stage<{real}>"
        condition = None if real == variants.reals[0] else "launch.wide"
        if stage.kind == "select":
            width = "cuda::kPack" if packed else "1"
            kernels = (kernel.format(real=real) for kernel in _SELECT_KERNELS)
            add(condition, f"launch_select<{type}, {width}>", *kernels)
        elif not packed:
            add(condition, f"launch_scalar<{type}>", f"scalar<{real}>")
        else:
            if variants.columns:
                innermost = "cuda::kept_side_is_innermost(launch)"
                add(
                    innermost,
                    f"launch_columns<{type}>",
                    "columns<float>",
                    "rows<float>",
                )
            add(None, f"launch_rows<{type}>", "rows<float>")
    return calls


def _stage_view(stage: Stage, name: str, plan: Plan) -> StageView:
    names, variants = StageNames.of(stage), choose_variants(stage, plan)
    op_name = plan.op.entry.signature.name
    titles = [*(f"Before{n}" for n in range(len(stage.passes))), "Finish"]
    *before, finish = (
        step_view(title, step, stage, names, op_name) if step else None
        for title, step in zip(titles, stage.rows, strict=True)
    )
    passes = (
        step_view(f"Pass{number}", step, stage, names, op_name)
        for number, step in enumerate(stage.passes)
    )
    if stage.kind == "select":
        constants, aliases = _select_members(stage, names)
    else:
        constants, aliases = _tile_members(stage, names, variants)
    return StageView(
        name,
        comment(_summary(stage)),
        stage.kind == "select",
        names.operands,
        (Member("int", "kOperands", str(len(stage.operands))), *constants),
        tuple(aliases),
        tuple(
            Member(TYPES[node.kind], names.uniforms[number], _uniform(node, number))
            for number, node in enumerate(stage.uniforms)
        ),
        tuple(
            (names.operands[effect.target], _guard(effect.guard, names))
            for step in (*stage.rows, *stage.passes)
            for effect in step
            if effect.action == "store" and effect.guard is not build.TRUE
        ),
        tuple(_slots(stage, names)),
        tuple(zip(before, passes, strict=True)),
        finish,
        tuple(_calls(stage, name, variants)),
    )


def _summary(stage: Stage) -> str:
    verbs = {"map": "Maps", "reduce": "Reduces", "scatter": "Scatters"}
    text = f"{verbs.get(stage.kind, 'Selects')} over [{', '.join(stage.looped)}]"
    if stage.kept:
        text += f", for each row of [{', '.join(stage.kept)}]"
    return f"{text}."


def _uniform(node: Node, number: int) -> str:
    if isinstance(node, Bits):
        return f"cuda::carrying<Float>(values[{number}].integer)"
    field = "real" if node.kind == "float" else "integer"
    return f"{TYPES[node.kind]}(values[{number}].{field})"


def _guard(guard: Node, names: StageNames) -> str:
    if isinstance(guard, Const):
        return str(guard.value).lower()
    assert isinstance(guard, Uniform)
    return f"uniform.{names.uniforms[guard.number]}"


def _slots(stage: Stage, names: StageNames) -> list[Member]:
    members = [
        Member(
            (fold_type(slot.fold, slot.kind) if slot.fold else TYPES[slot.kind]),
            name,
        )
        for slot, name in zip(stage.slots, names.slots, strict=True)
    ]
    if stage.kind == "select":
        members += [Member("Bool", "selected"), Member("Value", "value")]
    return members


def _flag(name: str, value: bool) -> Member:
    return Member("bool", name, str(value).lower())


def _tile_members(
    stage: Stage, names: StageNames, variants: Variants
) -> tuple[list[Member], list[Member]]:
    read = {o.tensor for o in stage.operands if o.access == "read"}
    last = [stage.operands[number] for number in step_operands(stage.rows[-1])]
    rewrites = any(o.access == "write" and o.tensor in read for o in last)
    constants = [
        _flag("kKeeps", bool(stage.kept)),
        _flag("kReduces", stage.kind == "reduce"),
        _flag("kScatters", stage.kind == "scatter"),
        _flag("kRewritesRows", rewrites),
        _flag("kSparesRegisters", variants.spares_registers),
        Member("int", "kBatch", str(variants.batch)),
        Member("int", "kMostLanes", str(variants.most_lanes)),
    ]
    held = ", ".join(port(stage, names, number) for number in variants.held)
    return constants, [Member(f"cuda::List<{held}>", "Holds")]


def _select_members(
    stage: Stage, names: StageNames
) -> tuple[list[Member], list[Member]]:
    (effect,) = stage.passes[-1]
    target = f"Tensors::{names.operands[effect.target]}"
    compact, into = target, "-1"
    if effect.action == "take":
        compact, into = (
            f"Tensors::{names.operands[effect.values[0].attributes['number']]}",
            target,
        )
    constants = [Member("int", "kCompact", compact), Member("int", "kTakesInto", into)]
    return constants, [Member(TYPES[effect.values[0].kind], "Value")]
