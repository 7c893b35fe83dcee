"""benchmarks/cuda_cost.py, and the budgets that it holds the kernels to."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import runtime
from benchmarks.sass.costs import measure_op
from benchmarks.sass.errors import MachineError
from benchmarks.sass.host import machine_code
from codegen.bench.trial import Trial

SCRIPT = Path(__file__).resolve().parents[2] / "benchmarks" / "cuda_cost.py"
OPS = """
- func: costed::spread(Tensor x, Tensor ids, int bins) -> Tensor
  tensors:
    x: float[N, D]
    ids: index[N]
    result: float[S=bins, D]
  compute: scatter_sum(x, S, ids)
"""
CASES = """
- op: spread
  cases:
    - size: good
      name: every row to a bin of its own
      arguments: {x: "randn(256, 512)", ids: torch.arange(256), bins: "256"}
    - size: bad
      name: an index past the bins
      arguments: {x: "randn(256, 512)", ids: torch.arange(256), bins: "255"}
"""


def half(*shape):
    return torch.randn(shape, dtype=torch.bfloat16)


def cuda_cost(folder, *options):
    (folder / "ops.yaml").write_text(OPS)
    (folder / "cases.yaml").write_text(CASES)
    command = [sys.executable, SCRIPT, "ops.yaml", "--cases", "cases.yaml", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def norm(rows, width):
    return half(rows, width), half(width), 1e-6


CALLS = {
    "rms_norm": lambda: ("rms_norm", *norm(1056, 4096)),
    "softmax": lambda: ("softmax", half(4224, 1024), -1),
    "odd softmax": lambda: ("softmax", half(4224, 1025), -1),
    "swiglu": lambda: ("swiglu", half(256, 4096), half(256, 4096)),
}


# A tenth above what nvcc 13.0 gives.
@pytest.mark.parametrize(
    "call, mode, launches, budget",
    [
        ("softmax", "forward", 1, 21.4),
        ("swiglu", "forward", 1, 20.8),
        ("rms_norm", "backward", 2, 35.0),
        full("rms_norm", "forward", 1, 14.4),
        full("odd softmax", "forward", 1, 23.4),
    ],
)
def test_a_kernel_keeps_to_its_budget(load, call, mode, launches, budget):
    package, (name, *arguments) = load("ops.yaml"), CALLS[call]()
    trial = Trial(package._OPS[name], tuple(arguments), backward=mode == "backward")
    figures = measure_op(package, trial, mode)
    assert 1 < figures.instructions_per_element <= budget
    assert figures.launches == launches and figures.share_in_128_bits > 0.98
    # A backward also writes the parts of the weight's gradient, and may read them back.
    parts = 264 * 4096 * 4 / 3e6 * (mode == "backward")
    assert parts - 0.01 < figures.traffic_us - figures.floor_us < 2 * parts + 0.01


@pytest.mark.full
def test_a_fault_is_raised_and_the_emulator_works_afterwards(load):
    package, x = load("ops.yaml"), half(4, 4096)
    with pytest.raises(MachineError, match="a read outside"):
        with machine_code(package) as device:
            device.allow = lambda *_, **__: None
            package.rms_norm(x, x[0])
    with runtime.emulate() as report:
        found = package.rms_norm(x, x[0])
    assert len(report.launches) == 1
    torch.testing.assert_close(found, package.reference.rms_norm(x, x[0]))


@pytest.mark.full
def test_the_command_lists_each_case_and_goes_on_after_a_failure(tmp_path):
    done = cuda_cost(tmp_path, "--dtype", "float32", "--json", "out.json")
    assert done.returncode == 1
    assert "FAILED spread, bad: device assertion: spread" in done.stdout
    forward, backward = json.loads((tmp_path / "out.json").read_text())
    assert [forward[key] for key in ("op", "mode", "dtype")] == [
        "spread",
        "forward",
        "float32",
    ]
    least = (2 * 256 * 512 * 4 + 256 * 8) / 3e6
    # The forward zeroes its result first.
    for found, launches in (forward, 2), (backward, 1):
        assert found["launches"] == launches
        assert found["floor_us"] == pytest.approx(least)
        assert found["model_us"] >= max(found["traffic_us"], found["issue_us"])
        assert found["registers"] > 0 and found["instructions_per_element"] > 1
    assert backward["traffic_us"] == pytest.approx(least)


@pytest.mark.full
def test_the_command_names_a_mistake_with_no_traceback(tmp_path):
    done = cuda_cost(tmp_path, "--op", "spraed")
    assert done.returncode == 1
    assert "has no op `spraed`" in done.stderr and "Traceback" not in done.stderr
