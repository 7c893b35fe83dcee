"""What tests know about an op beyond its description. A package's `_samples` has them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Distribution(NamedTuple):
    """`integers` leaves out `second`. A function gets each size, or `int` argument, by name."""

    kind: Literal["uniform", "normal", "integers"]
    first: float | Callable[[Callable[[str], int]], float]
    second: float | Callable[[Callable[[str], int]], float]


class Hints(NamedTuple):
    # The entry's `samples`: lists for scalars and axes, distributions for tensors.
    values: Mapping[str, tuple[Any, ...]] = _NOTHING
    distributions: Mapping[str, Distribution] = _NOTHING
    # What the checks and the formula compare each scalar and size with.
    literals: Mapping[str, tuple[Any, ...]] = _NOTHING
    # The axes that each integer argument gathers or scatters along.
    indices: Mapping[str, tuple[str, ...]] = _NOTHING
    # Those that say where a write goes: the axes that they index together, and whether a
    # condition tests them, so that -1 may be padding.
    slots: Mapping[str, tuple[tuple[str, ...], bool]] = _NOTHING
    # The axes that are split, each with the parts that must add up to it.
    sums: Mapping[str, tuple[tuple[str, ...], ...]] = _NOTHING
    # Whether a tensor's values can make a call fail, as a bad index does.
    can_fault: bool = False
    # The entry's `reference`, as a function of all the arguments.
    reference: Callable[..., Any] | None = None
    # The arguments that have a `backward` formula in the entry.
    backward: tuple[str, ...] = ()
    # The devices that have a hand-written kernel.
    dispatch: tuple[str, ...] = ()
    # Whether a stage adds with atomics on CUDA, or may write an element twice.
    scatters: bool = False
    # The axes along which the formula, in torch, is a Python loop.
    stepped: tuple[str, ...] = ()
    # The generated CUDA kernels, but for the fused ones.
    kernels: tuple[str, ...] = ()
    # Whether the emulator runs its hand-written CUDA. In a tree from an older opmill, not.
    emulates_by_hand: bool = False

    @property
    def backward_kernels(self) -> tuple[str, ...]:
        return tuple(name for name in self.kernels if name.startswith("backward"))

    @property
    def emulates_forward(self) -> bool:
        """Whether the forward that the emulator runs is the one that a GPU would."""
        is_generated = not self.dispatch or self.kernels != self.backward_kernels
        return self.emulates_by_hand or (is_generated and "CUDA" not in self.dispatch)
