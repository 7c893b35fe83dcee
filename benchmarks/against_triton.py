"""Models our CUDA kernels beside Triton's, on cases of cuda.cases.yaml, with no GPU.

    pip install triton && python benchmarks/against_triton.py

A peer's results and gradients must agree with the formula before it is compared.
A ratio below 1 means that ours is modelled as faster. No time here is measured.
"""

from __future__ import annotations

import ctypes
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import triton
import triton_kernels as kernels
from sass.binary import read_kernel
from sass.costs import measure, measure_op
from sass.device import Device
from torch import Tensor
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import codegen
from codegen.bench import agreement
from codegen.bench.model import MODES
from codegen.bench.selection import arguments_by_dtype, choose_cases
from codegen.bench.trial import Trial

HERE = Path(__file__).resolve().parent
MULTIPROCESSORS = 132
POINTERS = {torch.bfloat16: "*bf16", torch.float32: "*fp32", torch.int64: "*i64"}
NUMBERS = {int: ("i32", ctypes.c_int32), float: ("fp32", ctypes.c_float)}

_counting: list[Device] = []


@contextmanager
def counting() -> Iterator[Device]:
    _counting.append(Device())
    yield _counting[-1]
    _counting.pop()


def launch(
    function: Any, programs: int, warps: int, *values: Any, **constants: Any
) -> None:
    """Specialises on multiples of 16, as a launch on a GPU does."""
    signature, hints, arguments = {}, {}, []
    for place, (name, value) in enumerate(zip(function.arg_names, values)):
        if isinstance(value, Tensor):
            signature[name], number = POINTERS[value.dtype], value.data_ptr()
            arguments.append(value)
        else:
            (signature[name], wrap), number = NUMBERS[type(value)], value
            arguments.append(wrap(value))
        if isinstance(number, int) and number % 16 == 0:
            hints[place,] = [["tt.divisibility", 16]]
    signature |= dict.fromkeys(constants, "constexpr")
    compiled = triton.compile(
        ASTSource(function, signature, constants, hints),
        target=GPUTarget("cuda", 90, 32),
        options={"num_warps": warps},
    )
    kernel = read_kernel(compiled.asm["cubin"], compiled.name)
    # Triton adds pointers to scratch memory, which these kernels do not use.
    arguments += [ctypes.c_void_p()] * (len(kernel.parameters) - len(arguments))
    device, shared = _counting[-1] if _counting else Device(), compiled.metadata.shared
    device.run(kernel, programs, 32 * warps, *arguments, shared_bytes=shared)


def whole_row(width: int) -> tuple[int, int]:
    """The warps and the tile of a program that holds a row."""
    return (4 if width <= 2048 else 8), triton.next_power_of_2(width)


class Swiglu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up)
        out = torch.empty_like(gate)
        Swiglu.by_tiles(kernels.swiglu_forward, out, gate, up)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        gradients = tuple(map(torch.empty_like, ctx.saved_tensors))
        Swiglu.by_tiles(kernels.swiglu_backward, *gradients, grad, *ctx.saved_tensors)
        return gradients

    @staticmethod
    def by_tiles(kernel: Any, *tensors: Tensor) -> None:
        count = tensors[0].numel()
        launch(kernel, triton.cdiv(count, 1024), 4, *tensors, count, TILE=1024)


class Norm(torch.autograd.Function):
    """layer_norm, or with no bias rms_norm."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, eps: float
    ) -> Tensor:
        (rows, width), ctx.centres = x.shape, bias is not None
        out, means, scales = torch.empty_like(x), torch.empty(rows), torch.empty(rows)
        ctx.save_for_backward(x, weight, means, scales)
        warps, tile = whole_row(width)
        values = (
            out,
            means,
            scales,
            x,
            weight,
            bias if ctx.centres else weight,
            width,
            eps,
        )
        launch(
            kernels.norm_forward, rows, warps, *values, TILE=tile, CENTRES=ctx.centres
        )
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, *_ = ctx.saved_tensors
        (rows, width), to_x = x.shape, torch.empty_like(x)
        warps, tile = whole_row(width)
        programs = MULTIPROCESSORS * (8 if warps == 4 else 2)
        parts = torch.empty(2, programs, width)
        values = to_x, *parts, grad, *ctx.saved_tensors, rows, width
        launch(
            kernels.norm_backward,
            programs,
            warps,
            *values,
            TILE=tile,
            CENTRES=ctx.centres,
        )
        sums = [torch.empty_like(weight) for _ in range(1 + ctx.centres)]
        for values in zip(sums, parts):
            tiles = triton.cdiv(width, 16)
            launch(
                kernels.sum_parts,
                tiles,
                8,
                *values,
                programs,
                width,
                TILE=16,
                DEPTH=512,
            )
        return to_x, sums[0], sums[1] if ctx.centres else None, None


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        ctx.save_for_backward(out)
        Softmax.by_rows(kernels.softmax_forward, out, x)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        to_x = torch.empty_like(grad)
        Softmax.by_rows(kernels.softmax_backward, to_x, grad, *ctx.saved_tensors)
        return to_x

    @staticmethod
    def by_rows(kernel: Any, *tensors: Tensor) -> None:
        rows, width = tensors[0].shape
        warps, tile = whole_row(width)
        launch(kernel, rows, warps, *tensors, width, TILE=tile)


class CrossEntropy(torch.autograd.Function):
    """It has no `ignore_index`."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, target: Tensor) -> Tensor:
        rows, width = logits.shape
        losses, log_sums, out = (
            torch.empty(rows),
            torch.empty(rows),
            logits.new_empty(()),
        )
        ctx.save_for_backward(logits, target, log_sums)
        values = losses, log_sums, logits, target, width
        launch(kernels.cross_entropy_forward, rows, 8, *values, TILE=8192)
        warps, tile = whole_row(rows)
        launch(kernels.mean_of, 1, warps, out, losses, rows, TILE=tile)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        to_logits = torch.empty_like(ctx.saved_tensors[0])
        rows, width = to_logits.shape
        values = to_logits, grad, *ctx.saved_tensors, width
        launch(kernels.cross_entropy_backward, rows, 8, *values, TILE=8192)
        return to_logits, None


PEERS = {
    "swiglu": Swiglu.apply,
    "rms_norm": lambda x, weight, eps: Norm.apply(x, weight, None, eps),
    "layer_norm": Norm.apply,
    "softmax": lambda x, dim: Softmax.apply(x),
    "cross_entropy": lambda logits, target, _: CrossEntropy.apply(logits, target),
}


def require_agreement(trial: Trial, formula: Any) -> None:
    trial.draw_grads(formula)
    found, expected = trial.outcome(PEERS[trial.op.name]), trial.outcome(formula)
    if fault := agreement.disagreement(
        found, expected, agreement.tolerance(trial.dtype)
    ):
        raise SystemExit(f"the peer of {trial.op.name} is wrong: {fault}")


def main() -> None:
    file = HERE.parent / "ops.yaml"
    package = codegen.load(file)
    print(
        "Each cell is opmill / Triton: launches, instructions an element, modelled µs."
    )
    ratios = []
    for case in choose_cases(package, file, HERE / "cuda.cases.yaml", list(PEERS), ()):
        # The other peers hold a whole row in one tile, and are not meant for the rest.
        if case.size != "large" and (case.op, case.size) != ("cross_entropy", "odd"):
            continue
        op = package._OPS[case.op]
        for values in arguments_by_dtype(case, ("bfloat16", "float32"), "cpu"):
            formula = getattr(package.reference, op.name)
            require_agreement(Trial(op, values, backward=True), formula)
            for mode in MODES:
                trial = Trial(op, values, mode == "backward")
                ours = measure_op(package, trial, mode)
                theirs = measure(PEERS[op.name], counting, trial, mode)
                assert ours and theirs
                ratios.append(ours.model_us / theirs.model_us)
                print(
                    f"{op.name:14} {case.size:6} {trial.dtype!s:15} {mode:9}"
                    f"{ours.launches} / {theirs.launches}"
                    f"{ours.instructions_per_element:7.0f} /{theirs.instructions_per_element:3.0f}"
                    f"{ours.model_us:7.0f} /{theirs.model_us:4.0f}{ratios[-1]:7.2f}x",
                    flush=True,
                )
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
