"""Where a test runs an op: on the CPU, under the emulator, or on a GPU."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from runtime import emulator
from runtime.emulator.faults import LauncherError

from .subject import Arguments, Subject, as_tuple


@dataclass
class Backend:
    name: str
    threads: int = 1
    # The emulated device's size. A small one is full, and so unsplit, at small sizes.
    multiprocessors: int = 1
    # The generated kernels that the emulator has run.
    launched: set[str] = field(default_factory=set)
    # The emulator cannot run the forward that a GPU would, so the CPU's stands in for it.
    only_backward: bool = False
    # What the calls so far had to leave unjudged, for the summary of the run.
    gaps: set[str] = field(default_factory=set)
    # The gaps that a hand-written CUDA function made, and the seeds of the calls judged.
    refusals: set[str] = field(default_factory=set)
    verified: set[int] = field(default_factory=set)

    @property
    def device(self) -> str:
        return "cuda" if self.name == "cuda" else "cpu"

    @contextmanager
    def running(self, backward: bool = False) -> Iterator[None]:
        if self.name != "emulated" or (self.only_backward and not backward):
            with thread_count(self.threads):
                yield
            return
        with emulator.emulate(_multiprocessors=self.multiprocessors) as report:
            yield
        self.launched.update(
            each.kernel for each in report.launches if not each.by_hand
        )

    def note_refusal(self, error: LauncherError) -> str:
        # Without its numbers, one check gives one gap.
        reason = re.sub(r"\b\d+\b", "N", error.reason.strip().partition("\n")[0])
        gap = f"the calls that the CUDA of {error.op} refuses: {reason}"
        self.refusals.add(gap)
        self.gaps.add(gap)
        return gap

    def is_hand_written(self, subject: Subject) -> bool:
        if self.name == "emulated" and not self.only_backward:
            return not subject.op.has_formula or subject.hints.emulates_by_hand
        return self.device.upper() in subject.hints.dispatch


@contextmanager
def thread_count(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def deterministic() -> Iterator[None]:
    before = torch.are_deterministic_algorithms_enabled()
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before, warn_only=warns)


def call_op(subject: Subject, arguments: Arguments) -> Any:
    """Python cannot call an unboxed op, but it can call the kernel's private forward."""
    if subject.op.calling == "unboxed":
        return call_forward(subject, arguments)[: len(subject.op.results)]
    positional, keywords = subject.split(arguments)
    return subject.function()(*positional, **keywords)


def call_forward(subject: Subject, arguments: Arguments) -> tuple[torch.Tensor, ...]:
    """The results, then the statistics that the backward takes."""
    found = as_tuple(subject.overload("forward")(*arguments.values(), False))
    return found[: len(subject.op.results) + subject.op.statistic_count]
