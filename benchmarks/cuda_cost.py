"""Counts what the CUDA kernels of an ops file cost on an H100, with no GPU.

    python benchmarks/cuda_cost.py ops.yaml --cases benchmarks/cuda.cases.yaml

The real host launches the real sm_90 machine code, which is executed on the CPU. The
figures are counts and a model, not measured times. docs/cuda-cost.md has the method.
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from types import ModuleType
from typing import Any

from sass.costs import measure_op

import codegen
from codegen.bench.model import BenchError, Case
from codegen.bench.selection import arguments_by_dtype, choose_cases
from codegen.bench.trial import Trial
from codegen.cli import add_case_options
from runtime.build import BuildError
from runtime.build.cache import write_atomically

# For each key of a result, its heading and its format.
COLUMNS = {
    "launches": ("launches", "d"),
    "registers": ("registers", "d"),
    "instructions_per_element": ("instr/element", ".1f"),
    "issue_us": ("issue µs", ".1f"),
    "floor_us": ("floor µs", ".1f"),
    "traffic_us": ("traffic µs", ".1f"),
    "model_us": ("model µs", ".1f"),
    "sector_use": ("sector use", ".0%"),
    "share_in_128_bits": ("128-bit", ".0%"),
}


def results_of(
    package: ModuleType, case: Case, options: argparse.Namespace
) -> Iterator[dict[str, Any]]:
    for values in arguments_by_dtype(case, options.dtype, "cpu"):
        for mode in options.mode:
            trial = Trial(package._OPS[case.op], values, mode == "backward")
            if figures := measure_op(package, trial, mode):
                dtype = str(trial.dtype).removeprefix("torch.")
                labels = {"op": case.op, "size": case.size, "name": case.name}
                yield labels | {"dtype": dtype, "mode": mode} | asdict(figures)


def run(options: argparse.Namespace) -> bool:
    """Whether every case ran."""
    package = codegen.load(options.file)
    cases = choose_cases(package, options.file, options.cases, options.op, options.size)
    width = max(len(f"{case.op}, {case.size}") for case in cases)
    results: list[dict[str, Any]] = []

    def show(title: str, dtype: str, mode: str, cells: list[str]) -> None:
        print(
            f"{title:{width}}", f"{dtype:8}", f"{mode:8}", *cells, sep="  ", flush=True
        )

    def save() -> None:
        if options.json:
            write_atomically(options.json, json.dumps(results, indent=1).encode())

    save()
    print("Counts and a model of an H100. None of these times was measured.\n")
    show("case", "dtype", "mode", [heading for heading, _ in COLUMNS.values()])
    all_ran = True
    for case in cases:
        title = f"{case.op}, {case.size}"
        try:
            for result in results_of(package, case, options):
                results.append(result)
                save()
                cells = [
                    f"{result[key]:{len(heading)}{form}}"
                    for key, (heading, form) in COLUMNS.items()
                ]
                show(title, result["dtype"], result["mode"], cells)
        except BuildError:
            raise
        except (RuntimeError, IndexError, TypeError) as error:
            print(f"FAILED {title}: {error}", flush=True)
            all_ran = False
    return all_ran


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file", type=Path, metavar="FILE", help="an ops file")
    add_case_options(parser, "backward is the backward's launches alone")
    about = "where to write the results, as a list"
    parser.add_argument("--json", type=Path, metavar="OUT", help=about)
    try:
        return 0 if run(parser.parse_args()) else 1
    except codegen.SpecError as error:
        print(error, file=sys.stderr)
    except (BenchError, BuildError, OSError) as error:
        print(f"cuda_cost: {error}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
