"""What a call on 8 elements costs, against torch's own: python benchmarks/call_overhead.py"""

from functools import partial
from pathlib import Path

import torch

import codegen
from codegen.bench.measure import interleaved
from codegen.bench.report import machine_line

BASELINE = "torch.ops.aten.mul.Tensor"


def main() -> None:
    ops = codegen.load(Path(__file__).resolve().parents[1] / "ops.yaml")
    device = torch.device("cpu")
    functions = {
        BASELINE: torch.ops.aten.mul.Tensor,
        "swiglu": ops.swiglu,
        "torch.ops.opmill.swiglu.default": torch.ops.opmill.swiglu.default,
        "eager silu(gate) * up": lambda gate, up: torch.nn.functional.silu(gate) * up,
    }
    print(machine_line(device))
    for requires_grad in (False, True):
        gate, up = (torch.randn(8, requires_grad=requires_grad) for _ in range(2))
        runs = {name: partial(call, gate, up) for name, call in functions.items()}
        for run in runs.values():
            run()  # A first call compiles its instance.
        times = interleaved(runs, device, seconds=1)
        print(f"\nrequires_grad={requires_grad}")
        for name, timing in times.items():
            ratio = timing.median / times[BASELINE].median
            shown = f"{timing.median * 1e6:5.2f} us ±{timing.spread:<4.0%}"
            print(f"  {name:32} {shown} {ratio:.2f}x")


if __name__ == "__main__":
    main()
