"""The `bench` command: picks the cases, runs them, and writes what it found."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import torch
import torch.compiler.config

from codegen.bench import report
from codegen.bench.model import BenchError, Case, Result, Settings
from codegen.bench.selection import arguments_by_dtype, choose_cases
from codegen.bench.trial import run_trial
from codegen.loading import load
from runtime.build.cache import write_atomically


def bench(file: Path, cases_file: Path | None, out: Path, settings: Settings) -> bool:
    """Whether every case ran and was right."""
    # The profiler, which counts memory, would log each start and stop.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    device = _device(settings.device)
    package = load(file)
    cases = choose_cases(package, file, cases_file, settings.ops, settings.sizes)
    out.mkdir(parents=True, exist_ok=True)

    table = report.Table([case.op for case in cases], [case.size for case in cases])
    print(f"{report.machine_line(device)}\n{report.LEGEND}\n\n{table.header()}")
    results: list[Result] = []
    failures: list[str] = []
    name = (cases_file or file).stem
    data = out / f"{name}.json"

    def save(finished: bool = False) -> None:
        found = report.as_json(results, failures, device) | {"finished": finished}
        write_atomically(data, json.dumps(found, indent=1).encode())

    save()
    # The tag changes with every kernel. The peers hold none, and keep their disk cache.
    with torch.compiler.config.patch(cache_key_tag=""):  # type: ignore[attr-defined]
        for case in cases:
            try:
                for result in _results(package, case, settings):
                    results.append(result)
                    save()
                    print(table.row(result), flush=True)
            except BenchError as error:
                failures.append(f"{case.op}, {case.size}: {error}")
                save()
                print(f"FAILED {failures[-1]}", flush=True)
    print("", *report.summary_lines(results), sep="\n")
    if os.getloadavg()[0] > (os.cpu_count() or 1) + 1:
        print("warning: other programs kept the CPU busy; do not trust these times")
    save(finished=True)
    print(f"wrote {data}")
    _draw(results, device, out / f"{name}.png")
    if failures:
        print(f"{len(failures)} case(s) FAILED")
    return not failures


def _device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise BenchError(f"--device must be cpu, cuda or cuda:N, not `{name}`")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise BenchError(f"torch sees no GPU `{name}`, so there is nothing to time")
    return device


def _results(package: ModuleType, case: Case, settings: Settings) -> Iterator[Result]:
    for values in arguments_by_dtype(case, settings.dtypes, settings.device):
        for mode in settings.modes:
            if result := run_trial(package, case, values, mode, settings):
                yield result


def _draw(results: Sequence[Result], device: torch.device, picture: Path) -> None:
    compared = [result for result in results if result.speedup]
    if compared and find_spec("matplotlib"):
        from codegen.bench.chart import draw

        draw(compared, report.machine_line(device), picture)
        print(f"wrote {picture}")
    elif compared:
        print("for a chart too: pip install matplotlib")
