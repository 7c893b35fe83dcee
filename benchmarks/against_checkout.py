"""Times this checkout's CPU kernels beside another's, on the other's ops and cases.

    git worktree add ../old COMMIT
    python benchmarks/against_checkout.py ../old

Each checkout runs in a process of its own, and they take turns at every case. Both use
torch's allocator, told to keep its pages. A ratio above 1 means that this one is faster.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parents[1]
FILES = {
    "ops.yaml": "benchmarks/ops.cases.yaml",
    "examples/user_ops.yaml": "benchmarks/user_ops.cases.yaml",
}
ONE_ALLOCATOR = {
    "OPMILL_RECYCLE_MB": "0",
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"
    ":glibc.malloc.hugetlb=1",
}
TURN_SECONDS = 0.03
# Long enough for the other process's idle threads to stop spinning.
PAUSE_SECONDS = 0.02


class Worker:
    """Runs in one checkout. Each method is a request."""

    def load(self, ops_file: str, cases_file: str) -> list[tuple[str, str]]:
        import codegen
        from codegen.bench.cases import read_cases

        self.package = codegen.load(ops_file)
        self.cases = read_cases(Path(cases_file), self.package._OPS)
        return [(case.op, case.size) for case in self.cases]

    def prepare(self, number: int, dtype: str, backward: bool) -> str | None:
        """The dtypes of the call's tensors. None if it has no backward."""
        import torch

        from codegen.bench.trial import Trial, positional

        case = self.cases[number]
        op = self.package._OPS[case.op]
        function = positional(getattr(self.package, op.name), op)
        self.run: Callable[[], object] = tuple
        torch.manual_seed(0)
        values = case.arguments(getattr(torch, dtype), torch.device("cpu"))
        trial = Trial(op, values, backward)
        if backward:
            trial.draw_grads(function)
            if not trial.grads:
                return None
        self.run = trial.runner(function)
        self.run()
        return str([tensor.dtype for tensor in trial.tensors.values()])

    def turn(self) -> float:
        """The shortest call of the turn."""
        times: list[float] = []
        while sum(times) < TURN_SECONDS:
            start = time.perf_counter()
            self.run()
            times.append(time.perf_counter() - start)
        return min(times)


def serve() -> None:
    worker = Worker()
    for line in sys.stdin:
        request, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, request)(*arguments)), flush=True)


def start(checkout: Path) -> Callable[..., Any]:
    process = subprocess.Popen(
        [sys.executable, "-c", f"import {Path(__file__).stem} as own; own.serve()"],
        cwd=checkout,
        env=os.environ | ONE_ALLOCATOR | {"PYTHONPATH": str(Path(__file__).parent)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )

    def ask(*request: object) -> Any:
        assert process.stdin and process.stdout
        time.sleep(PAUSE_SECONDS)
        print(json.dumps(request), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    return ask


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("other", type=lambda text: Path(text).resolve())
    parser.add_argument("--op", nargs="*", help="only these ops")
    parser.add_argument("--size", nargs="*", help="only the cases of these sizes")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    workers, ratios = [start(options.other), start(HERE)], {}
    for files in FILES.items():
        paths = [str(options.other / file) for file in files]
        cases, _ = (ask("load", *paths) for ask in workers)
        calls = itertools.product(enumerate(cases), ("float32", "bfloat16"), (0, 1))
        seen = set()
        for (number, (op, size)), dtype, backward in calls:
            if op not in (options.op or [op]) or size not in (options.size or [size]):
                continue
            dtypes, _ = (ask("prepare", number, dtype, backward) for ask in workers)
            if dtypes is None or (number, dtypes, backward) in seen:
                continue
            seen.add((number, dtypes, backward))
            turns = [[ask("turn") for ask in workers] for _ in range(options.rounds)]
            other, own = map(min, zip(*turns))
            label = f"{op:18}{size:8}{dtype:10}{'with backward' if backward else 'forward':14}"
            ratios[label] = other / own
            print(
                f"{label}{other * 1e3:9.3f}{own * 1e3:9.3f} ms {other / own:5.2f}x",
                flush=True,
            )
    worst = min(ratios, key=ratios.__getitem__)
    print(f"geometric mean {statistics.geometric_mean(ratios.values()):.2f}x")
    print(f"worst {ratios[worst]:.2f}x: {' '.join(worst.split())}")


if __name__ == "__main__":
    main()
