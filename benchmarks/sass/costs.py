"""The figures of one case: what its kernels cost, beside the least that it must move."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from types import ModuleType

from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from codegen.bench.measure import tensor_bytes
from codegen.bench.trial import Function, Trial, positional
from runtime import instances

from .device import Cost, Device, microseconds_to_move
from .host import machine_code


@dataclass(frozen=True)
class Figures:
    launches: int
    registers: int
    instructions_per_element: float
    issue_us: float
    floor_us: float
    traffic_us: float
    model_us: float
    sector_use: float
    share_in_128_bits: float

    @staticmethod
    def of(cost: Cost, elements: int, least_bytes: int) -> Figures:
        return Figures(
            launches=cost.launches,
            registers=cost.registers,
            # An instruction of a warp takes its slot however few lanes are active.
            instructions_per_element=32 * cost.warp_instructions / max(elements, 1),
            issue_us=cost.issue_us,
            floor_us=microseconds_to_move(least_bytes),
            traffic_us=microseconds_to_move(cost.dram_bytes),
            model_us=cost.model_us,
            sector_use=cost.sector_use,
            share_in_128_bits=cost.share_in_128_bits,
        )


def measure_op(package: ModuleType, trial: Trial, mode: str) -> Figures | None:
    function = positional(getattr(package, trial.op.name), trial.op)
    return measure(function, partial(machine_code, package), trial, mode)


def measure(
    function: Function,
    counting: Callable[[], AbstractContextManager[Device]],
    trial: Trial,
    mode: str,
) -> Figures | None:
    """None for the backward of an op that has no gradient."""
    arguments = list(trial.tensors.values())
    if mode == "forward":
        with counting() as device:
            moved = [*arguments, *trial.outcome(function).values()]
        return Figures.of(device.cost, _largest(moved), _bytes(moved))
    if not trial.leaves:
        return None

    saved: list[Tensor] = []

    def save(tensor: Tensor) -> Tensor:
        saved.append(tensor.detach())
        return saved[-1]

    # This forward is not counted, so the CPU's general kernels may run it.
    with saved_tensors_hooks(save, lambda tensor: tensor), instances.override(0):
        results = trial.draw_grads(function)
    if not trial.grads:
        return None
    with counting() as device:
        gradients = [each for each in trial.gradients(results) if each is not None]
    moved = [*trial.grads.values(), *gradients]
    # A backward could always start again from the arguments.
    least = _bytes(moved) + min(_bytes(arguments), _bytes(saved))
    return Figures.of(device.cost, _largest([*arguments, *moved]), least)


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(map(tensor_bytes, tensors))


def _largest(tensors: Iterable[Tensor]) -> int:
    return max((tensor.numel() for tensor in tensors), default=0)
