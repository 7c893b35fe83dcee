"""Build times: python benchmarks/build_times.py [--against CHECKOUT] [--only A,B]

Each figure is a new process with `import torch` left out. A round starts from empty caches.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from runtime.build import find_nvcc
from runtime.build.extension import ninja_directory

ROOT = Path(__file__).resolve().parents[1]
GROUPS = ("stock", "file", "op", "instance")
ENTRY = "- func: gated(Tensor gate, Tensor up) -> Tensor\n  compute: {}\n"

TIMED = """
import os, time, torch
x = torch.ones(16, 16)
{}
clocks = lambda: (time.perf_counter(), sum(os.times()[:4]))
start = clocks()
{}
print(*(now - then for now, then in zip(clocks(), start)))
"""

STOCK = """
from torch.utils.cpp_extension import load_inline
source = "at::Tensor twice(at::Tensor x) { return x + x; }"
load_inline("stock", source, functions=["twice"]).twice(x)
"""

BUILD = "from codegen.cli import main; assert main([]) == 0"
FIRST_RESULT = "import codegen; codegen.load('one.yaml').gated(x, x)"

# The forward of a norm. Without a GPU, its CUDA instance is compiled for the CPU's key.
BEFORE_INSTANCE = """
import codegen
from runtime import instances, libraries
from runtime.build.library import build_libraries
ops = codegen.load("ops.yaml")
x = x.half()
with instances.override(compiles=False) as reached:
    ops.rms_norm(x, x[0])
wanted = libraries.instances(ops._package._native.csrc, "rms_norm", "cuda", [reached[0].key])
"""
INSTANCES = {"the CPU": "ops.rms_norm(x, x[0])", "nvcc": "build_libraries([wanted])"}

# Elapsed and CPU seconds.
Times = tuple[float, float]


def seconds(code: str, folder: Path, checkout: Path, before: str = "") -> Times:
    variables = os.environ | {
        "OPMILL_CACHE": str(folder / "opmill"),
        "OPMILL_INSTANCES": "",
        "TORCH_EXTENSIONS_DIR": str(folder / "torch"),
        "PATH": f"{os.environ['PATH']}{os.pathsep}{ninja_directory()}",
        "PYTHONPATH": str(checkout),
    }
    command = [sys.executable, "-c", TIMED.format(before, code)]
    done = subprocess.run(
        command, cwd=folder, env=variables, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    elapsed, cpu = map(float, done.stdout.split()[-2:])
    return elapsed, cpu


def one_round(
    folder: Path, checkout: Path, groups: list[str]
) -> Iterator[tuple[str, Times]]:
    shutil.copy(checkout / "ops.yaml", folder)
    if "stock" in groups:
        yield "stock load_inline", seconds(STOCK, folder, checkout)
    if "file" in groups:
        yield "cold build of ops.yaml", seconds(BUILD, folder, checkout)
        shutil.rmtree(folder / "opmill")
    if "op" in groups:
        for name, formula in [
            ("cold build of one op", "silu(gate) * up"),
            ("formula edit to first result", "sigmoid(gate) * up"),
            ("warm load to first result", "sigmoid(gate) * up"),
        ]:
            (folder / "one.yaml").write_text(ENTRY.format(formula))
            yield name, seconds(FIRST_RESULT, folder, checkout)
    if "instance" in groups and (checkout / "runtime" / "instances.py").exists():
        entries = (checkout / "ops.yaml").read_text().split("\n- ")
        norm = next(entry for entry in entries if "::rms_norm(" in entry)
        (folder / "ops.yaml").write_text(f"- {norm}\n")
        for tool, code in INSTANCES.items():
            if tool != "nvcc" or find_nvcc():
                times = seconds(code, folder, checkout, BEFORE_INSTANCE)
                yield f"new instance, {tool}", times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=1)
    parser.add_argument("--against", type=Path, help="also time this other opmill")
    parser.add_argument("--only", default=",".join(GROUPS), help="default: %(default)s")
    options = parser.parse_args()
    groups = options.only.split(",")
    if not set(groups) <= set(GROUPS):
        parser.error(f"--only takes some of {', '.join(GROUPS)}")
    found: dict[tuple[str, Path], list[Times]] = {}
    checkouts = [ROOT, *([options.against.resolve()] if options.against else [])]
    for checkout in checkouts * options.rounds:
        own = [group for group in groups if checkout == ROOT or group != "stock"]
        with tempfile.TemporaryDirectory() as folder:
            for name, times in one_round(Path(folder), checkout, own):
                found.setdefault((name, checkout), []).append(times)
    print(f"{len(os.sched_getaffinity(0))} cores, median of {options.rounds} round(s)")
    for checkout in checkouts:
        print(f"{str(checkout):30}  elapsed      CPU")
        for (name, where), rounds in found.items():
            if where == checkout:
                elapsed, cpu = map(statistics.median, zip(*rounds))
                print(f"{name:30} {elapsed:6.2f} s {cpu:6.2f} s")


if __name__ == "__main__":
    main()
