"""Ends a pytest run by saying what its generated tests did not test."""

from __future__ import annotations

import platform
from collections import defaultdict
from collections.abc import Iterator
from typing import TypedDict

import pytest
import torch

from runtime.build.instruction_sets import INSTRUCTION_SETS, cpu_features, host_isa


class Record(TypedDict):
    """What a report says of a generated test. It is plain data, which xdist can send."""

    package: str
    op: str
    backend: str
    # The devices that have a hand-written kernel.
    dispatch: list[str]
    gaps: list[str]


class Summary:
    def __init__(self) -> None:
        self._anything_passed = False
        # By package and op.
        self._dispatch: dict[tuple[str, str], list[str]] = {}
        self._gaps: dict[tuple[str, str], set[str]] = defaultdict(set)
        # The backends on which a test passed or failed.
        self._ran: dict[tuple[str, str], set[str]] = defaultdict(set)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        has_run = report.when == "call" and not report.skipped
        self._anything_passed |= has_run and report.passed
        record: Record | None = getattr(report, "opmill", None)
        if record is None or not (has_run or report.skipped):
            return
        key = record["package"], record["op"]
        self._dispatch[key] = record["dispatch"]
        self._gaps[key].update(record["gaps"])
        if has_run:
            self._ran[key].add(record["backend"])
        elif isinstance(report.longrepr, tuple):
            self._gaps[key].add(report.longrepr[2].removeprefix("Skipped: "))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # An xdist worker sees only its share of the tests.
        if hasattr(session.config, "workerinput"):
            return
        is_empty = self._dispatch and not self._anything_passed
        if is_empty and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter, config: pytest.Config
    ) -> None:
        if self._dispatch or not (self._anything_passed or config.option.collectonly):
            terminalreporter.section("not tested")
            for line in self._lines():
                terminalreporter.line(line)

    def _lines(self) -> Iterator[str]:
        backends = set[str]().union(*self._ran.values())
        if not backends:
            yield "anything: every generated test was skipped or deselected"
        if "cuda" not in backends:
            why = "no test ran on it" if torch.cuda.is_available() else "there is none"
            emulated = any(name.startswith("emulated") for name in backends)
            also = "; generated CUDA ran only under the emulator" if emulated else ""
            yield f"the GPU: {why}{also}"
        used = host_isa() if "cpu" in backends else None
        others = (f"{n} ({_why_not(n)})" for n in INSTRUCTION_SETS if n != used)
        yield f"instruction sets: {', '.join(others)}"
        for key in sorted(self._dispatch):
            for gap in self._gaps_of(key):
                yield f"{key[1]}: {gap}"

    def _gaps_of(self, key: tuple[str, str]) -> Iterator[str]:
        if not self._ran[key]:
            yield "no test of it ran"
        for device in self._dispatch[key]:
            if device.lower() not in self._ran[key]:
                emulated = device == "CUDA" and "emulated" in self._ran[key]
                how = "ran only under the emulator" if emulated else "never ran"
                yield f"its hand-written {device} kernel {how}"
        yield from sorted(self._gaps[key])


def _why_not(name: str) -> str:
    machine, features = INSTRUCTION_SETS[name]
    if machine in (None, platform.machine()) and cpu_features().issuperset(features):
        return "not used"
    return "this CPU lacks it"
