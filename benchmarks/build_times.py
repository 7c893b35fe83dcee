"""Build times of one op, against a stock `load_inline`: python benchmarks/build_times.py

Each figure is a new process with `import torch` left out, and starts from empty caches.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from runtime.build.extension import ninja_directory

ENTRY = "- func: gated(Tensor gate, Tensor up) -> Tensor\n  compute: {}\n"

TIMED = """
import time, torch
x = torch.ones(8)
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""

STOCK = """
from torch.utils.cpp_extension import load_inline
source = "at::Tensor twice(at::Tensor x) { return x + x; }"
load_inline("stock", source, functions=["twice"]).twice(x)
"""

OURS = """
import codegen
codegen.load("ops.yaml").gated(x, x)
"""


def seconds(code: str, folder: Path) -> float:
    variables = os.environ | {
        "OPMILL_CACHE": str(folder / "opmill"),
        "TORCH_EXTENSIONS_DIR": str(folder / "torch"),
        "PATH": f"{os.environ['PATH']}{os.pathsep}{ninja_directory()}",
    }
    command = [sys.executable, "-c", TIMED.format(code)]
    done = subprocess.run(
        command, cwd=folder, env=variables, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return float(done.stdout.split()[-1])


def one_round(folder: Path) -> dict[str, float]:
    times = {"stock load_inline": seconds(STOCK, folder)}
    (folder / "ops.yaml").write_text(ENTRY.format("silu(gate) * up"))
    times["cold build"] = seconds(OURS, folder)
    (folder / "ops.yaml").write_text(ENTRY.format("sigmoid(gate) * up"))
    times["rebuild after a formula edit"] = seconds(OURS, folder)
    times["warm load"] = statistics.median(seconds(OURS, folder) for _ in range(3))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=1)
    rounds = []
    for _ in range(parser.parse_args().rounds):
        with tempfile.TemporaryDirectory() as folder:
            rounds.append(one_round(Path(folder)))
    medians = {name: statistics.median(r[name] for r in rounds) for name in rounds[0]}
    print(f"{len(os.sched_getaffinity(0))} cores, median of {len(rounds)} round(s)")
    for name, median in medians.items():
        print(
            f"{name:30} {median:6.2f} s  {median / medians['stock load_inline']:.3f}x"
        )


if __name__ == "__main__":
    main()
