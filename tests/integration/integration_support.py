"""Sample calls of the shipped ops, the examples and the test files' ops."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from codegen.emit.python import python_files
from codegen.pipeline import plan_file
from codegen.spec import read_file

ROOT = Path(__file__).resolve().parents[2]
FILES = {
    "shipped": ROOT / "ops.yaml",
    "examples": ROOT / "examples" / "user_ops.yaml",
    "odd": Path(__file__).with_name("odd_formulas.yaml"),
    "state": Path(__file__).with_name("writes_and_backwards.yaml"),
}


def formulas_only(file, directory, name):
    """The package of `file` without its kernels: nothing is built or registered."""
    files = python_files(plan_file(read_file(file)), []) | {"__init__.py": ""}
    (directory / name).mkdir()
    for path, text in files.items():
        (directory / name / path).write_text(text)
    sys.path.insert(0, str(directory))
    try:
        for module in ("reference", "_gradients"):
            importlib.import_module(f"{name}.{module}")
    finally:
        sys.path.remove(str(directory))
    return sys.modules[name]


def samples(n=3, dtype=torch.float64):
    """For each case, named `op` or `op-variation`, its arguments. `n` is a batch size."""
    generator = torch.Generator().manual_seed(n)

    def real(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64).to(dtype)

    def below(limit, *shape):
        return torch.randint(limit, shape, generator=generator)

    def mask(*shape):
        return below(3, *shape) == 0

    def boxes(count):
        corner = real(count, 2) / 4
        return torch.cat([corner, corner + 1 + real(count, 2).abs()], 1)

    def image():
        return real(n, 4, 2, 5).contiguous(memory_format=torch.channels_last)

    def statistics():
        return real(4), real(4).abs() + 0.5

    shipped = {
        "swiglu": (real(n, 5), real(n, 5)),
        "swiglu-broadcast": (real(5, n).t(), real(2, 1, 5)),
        "bias_gelu": (real(n, 5), real(5)),
        "rms_norm": (real(n, 2, 5), real(5)),
        "rms_norm-plain": (real(5, n).t(),),
        "layer_norm": (real(n, 5), real(5), real(5)),
        "layer_norm-bias": (real(n, 5), None, real(5)),
        "softmax": (real(n, 5),),
        "softmax-permuted": (real(2, n, 5).permute(1, 2, 0), 1),
        "masked_softmax": (real(n, 2, 5), mask(2, 5)),
        "cross_entropy": (real(n, 2, 5), below(5, n, 2), 0),
        "masked_select": (real(n, 5), mask(n, 5)),
        "masked_select-broadcast": (real(n, 1), mask(7)),
        "multi_margin_loss": (real(n, 5), below(5, n)),
        "multi_margin_loss-each": (real(n, 5), below(5, n), 2, 0.5, real(5), 0),
        "multi_margin_loss-one": (real(5), below(5), 1, 1, None, 0),
        "batch_norm": (image(), real(4), real(4), *statistics(), True),
        "batch_norm-plain": (real(n, 4), None, None, None, None, True),
        "batch_norm-eval": (image(), real(4), None, *statistics(), False),
    }
    examples = {
        "snake": (real(n, 4, 5), real(4).abs() + 0.5),
        "add_rms_norm": (real(n, 5), real(n, 5), real(5)),
        "silu_and_mul": (real(n, 6),),
        "group_norm": (image(), 2, real(4), real(4)),
        "adamw_step": (
            real(n, 5),
            real(n, 5),
            real(n, 5),
            real(n, 5).abs(),
            2,
            real().abs(),
        ),
        "pairwise_iou": (boxes(n), boxes(2)),
        "nearest": (real(n, 5), real(4, 5)),
        "token_shift": (real(n, 4, 5), real(5)),
        "segment_sum": (real(n, 5), below(4, n), 4),
        "quantize": (real(n, 5), real()),
        "mix32": (below(1000, n), 7),
    }
    odd = {
        "torch": (real(n, 5), real(5)),
        "reference": (real(n, 5),),
        "over": (real(n, 2, 5), [0, -1]),
        "spread_over": (real(n, 1), real(2, 1, 5), -1),
        "crossed": (real(n, 5), real(5, n)),
        "embed": (real(4, 5), below(4, n, 2)),
        "embed-flat": (real(4, 5), below(4, n)),
        "bin": (real(n, 2, 5), below(4, n, 2), 4),
        "rotate": (real(2, n, 4), real(n, 2), real(n, 2)),
        "steps": (real(n, 5),),
        "fill": (real(n, 5), mask(5), 0.1),
        "ratio": (real(n), 2, 0.5),
        "swap": (real(n), real(n)),
    }
    state = {
        "decay": (real(n, 5), real(5)),
        "track": (real(n, 5), real(5), real(), real(5)),
        "track-absent": (real(n, 5), None, real(), real(5)),
        "track-still": (real(n, 5), real(5), real(), real(5), False),
        "squash": (real(n, 5),),
        "pair": (real(n, 5).abs() + 0.5, real(n, 5)),
    }
    return {"shipped": shipped, "examples": examples, "odd": odd, "state": state}


def cases(*files):
    return [(file, case) for file in files for case in samples()[file]]


def built_cases(quick=None, without=()):
    """Parametrises the `case` fixture. Odd formulas, and all but `quick`, are slow."""
    chosen = [case for case in cases(*FILES) if case[1] not in without]
    slow = {c for c in chosen if c[0] == "odd" or (quick and c[1] not in quick)}
    marked = [
        pytest.param(case, id=case[1], marks=[pytest.mark.full] * (case in slow))
        for case in chosen
    ]
    return pytest.mark.parametrize("case", marked, indirect=True)


def op_name(case):
    return case.partition("-")[0]


def as_tuple(results):
    if isinstance(results, torch.Tensor):
        return (results,)
    return tuple(results or ())


def leaves(op, arguments):
    """Copies of `arguments`, and those of them that now require grad."""
    copies = [a.clone() if isinstance(a, torch.Tensor) else a for a in arguments]
    wanted = [
        value.requires_grad_()
        for argument, value in zip(op.arguments, copies)
        if argument.name in op.differentiable and value is not None
    ]
    return copies, wanted


def weights_like(result):
    steps = torch.arange(result.numel(), dtype=result.dtype, device=result.device)
    return steps.cos().view(result.shape)


def outcome(function, op, arguments):
    """All that a call does: its results, its arguments afterwards, and gradients."""
    copies, wanted = leaves(op, arguments)
    results = as_tuple(function(*copies))
    moving = [result for result in results if result.requires_grad]
    gradients = moving and torch.autograd.grad(
        moving, wanted, [weights_like(r) for r in moving], materialize_grads=True
    )
    tensors = [a for a in copies if isinstance(a, torch.Tensor)]
    return [t.detach().double() for t in (*results, *tensors, *gradients)]


def run_python(script, *arguments, **environment):
    """What a new process prints."""
    finished = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout
