"""A step of the example's AdamW beside torch's fused one: python benchmarks/optimizer_step.py

Neither allocates, so the allocator has no part in it.
"""

import runpy
from pathlib import Path

import torch

from codegen.bench.measure import interleaved
from codegen.bench.report import duration, machine_line

EXAMPLE = Path(__file__).parents[1] / "examples" / "train_in_bfloat16.py"
WIDTH = 768
NORM = [(WIDTH,), (WIDTH,)]
LAYER = [
    *(*NORM, (WIDTH, 3 * WIDTH), (3 * WIDTH,), (WIDTH, WIDTH), (WIDTH,)),
    *(*NORM, (WIDTH, 4 * WIDTH), (4 * WIDTH,), (4 * WIDTH, WIDTH), (WIDTH,)),
]
MODELS = {
    "GPT-2, 148 tensors": [(50257, WIDTH), (1024, WIDTH), *LAYER * 12, *NORM],
    "2,000 tensors of 100": [(100,)] * 2000,
}


def main() -> None:
    ours, device = runpy.run_path(str(EXAMPLE))["AdamW"], torch.device("cpu")
    print(machine_line(device))
    print(f"{'model':22} {'opmill':>9} {'torch':>9} {'ratio':>6}")
    for name, shapes in MODELS.items():
        params = [torch.randn(shape, requires_grad=True) for shape in shapes]
        for param in params:
            param.grad = torch.randn_like(param)
        runs = {
            "opmill": ours(params).step,
            "torch": torch.optim.AdamW(params, fused=True).step,
        }
        for run in runs.values():
            run()
        own, theirs = (
            timing.median for timing in interleaved(runs, device, 1.0).values()
        )
        print(
            f"{name:22} {duration(own):>9} {duration(theirs):>9} {theirs / own:5.2f}x"
        )


if __name__ == "__main__":
    main()
