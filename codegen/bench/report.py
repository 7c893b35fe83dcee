"""The table and the JSON."""

from __future__ import annotations

import math
import os
import platform
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from codegen.bench.allocator import is_shared
from codegen.bench.model import MODES, OURS, Result

MODE_TITLES = {"forward": "forward", "backward": "forward with backward"}

LEGEND = """\
Times are medians, with half the distance between the quartiles. `ratio` is the fastest
peer's time over opmill's. `fresh` and `exist` are opmill's GB/s as a share of a plain
copy's, into a fresh tensor (which pays for its pages) and into an existing one. MB is
the peak of torch's allocator in one call: opmill's, its results alone, the peer's."""


def machine(device: torch.device) -> dict[str, Any]:
    on_gpu = device.type == "cuda"
    return {
        "device": torch.cuda.get_device_name(device) if on_gpu else _processor(),
        "threads": torch.get_num_threads(),
        "allocator": "same" if is_shared() else "own",
        "cores": os.cpu_count(),
        "instruction_set": torch.backends.cpu.get_cpu_capability(),
        "torch": str(torch.__version__),
    }


def machine_line(device: torch.device) -> str:
    facts = machine(device)
    allocators = "one allocator" if is_shared() else "own allocators"
    cpu = f", {facts['instruction_set']}, {facts['threads']} threads, {allocators}"
    return f"{facts['device']}{cpu * (device.type == 'cpu')}, torch {facts['torch']}"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def duration(seconds: float) -> str:
    unit, scale = ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    value = seconds * scale
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


class Table:
    """Its widths are known ahead, so that each row prints as soon as it is measured."""

    def __init__(self, ops: Sequence[str], sizes: Sequence[str]) -> None:
        op, size = (max(map(len, [*names, "size"])) for names in (ops, sizes))
        self._format = (
            f"{{:{op}}}  {{:{size}}}  "
            "{:8}  {:7}  {:>14}  {:>6}  {:>5}  {:>5}  {:>5}  {:>17}  {}"
        )

    def header(self) -> str:
        return self._format.format(
            "op", "size", "dtype", "mode", OURS, "ratio", "GB/s", "fresh", "exist",
            "MB/results/peer", "peers, fastest first",
        )  # fmt: skip

    def row(self, result: Result) -> str:
        def shown(name: str) -> str:
            timing = result.times[name]
            return f"{duration(timing.median)} ±{timing.spread:.0%}"

        ours, peer = result.times[OURS].median, result.fastest_peer
        peers = sorted(set(result.times) - {OURS}, key=lambda n: result.times[n].median)
        sizes = [result.peak_bytes[OURS], result.result_bytes]
        sizes += [result.peak_bytes[peer]] if peer else []
        row = self._format.format(
            result.op,
            result.size,
            result.dtype,
            "fwd" if result.mode == "forward" else "fwd+bwd",
            shown(OURS),
            f"{result.speedup:.2f}x" if peer else "-",
            f"{result.moved_bytes / ours / 1e9:.1f}",
            f"{result.fresh_copy.median / ours:.0%}",
            f"{result.existing_copy.median / ours:.0%}",
            "/".join(f"{size / 1e6:.{1 if size < 1e7 else 0}f}" for size in sizes),
            ", ".join(f"{name} {shown(name)}" for name in peers),
        )
        notes = (f"\n    skipped {name}: {why}" for name, why in result.skipped.items())
        return row.rstrip() + "".join(notes)


def summary(results: Sequence[Result]) -> dict[str, dict[str, Any]]:
    """For each mode, the geometric mean of the ratios and the worst of them."""
    found = {}
    for mode in MODES:
        ratios = [(r.speedup, r) for r in results if r.mode == mode and r.speedup]
        if ratios:
            least, worst = min(ratios, key=lambda pair: pair[0] or math.inf)
            found[mode] = {
                "cases": len(ratios),
                "geometric_mean": statistics.geometric_mean(r for r, _ in ratios),
                "worst": least,
                "worst_case": f"{worst.op}, {worst.size}, {worst.dtype}",
            }
    return found


def summary_lines(results: Sequence[Result]) -> list[str]:
    return [
        f"{MODE_TITLES[mode]}: geometric mean {s['geometric_mean']:.2f}x over "
        f"{s['cases']} case(s); worst {s['worst']:.2f}x ({s['worst_case']})"
        for mode, s in summary(results).items()
    ]


def as_json(
    results: Sequence[Result], failures: Sequence[str], device: torch.device
) -> dict[str, Any]:
    return {
        "machine": machine(device),
        "summary": summary(results),
        "failures": list(failures),
        "results": [
            asdict(r) | {"fastest_peer": r.fastest_peer, "speedup": r.speedup}
            for r in results
        ],
    }
