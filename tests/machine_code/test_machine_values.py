"""Ops run as sm_90 code, and held to the oracle of the generated tests.

This reaches what the emulator never compiles: inline PTX, libdevice, and nvcc itself.
"""

from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch

import codegen
from benchmarks.sass.host import machine_code
from codegen.spec import read_file
from runtime.testing.backends import Backend
from runtime.testing.cases import placements
from runtime.testing.shapes import Case
from runtime.testing.subject import Subject
from runtime.testing.trial import verify_all

pytestmark = pytest.mark.full

ROOT = Path(__file__).resolve().parents[2]
OPS = {
    entry.signature.name: file
    for file in ("ops.yaml", "examples/user_ops.yaml")
    for entry in read_file(ROOT / file).entries
}


@dataclass
class MachineCode(Backend):
    package: object = None
    policy: dict = field(default_factory=dict)
    launches: int = 0

    @contextmanager
    def running(self, backward=False):
        with machine_code(self.package, **self.policy) as device:
            yield
        self.launches += device.cost.launches


def verify(package, name, policy=None, **fields):
    """Each axis in turn has whole packs, an odd size, and a size that fills blocks."""
    subject = Subject(package, name)
    backend = MachineCode("machine code", package=package, policy=policy or {})
    cases = [
        Case(sizes, max(2 * size, 4096), roughly=True, limit=2**18, seed=2, **fields)
        for size in (64, 257, 2**15)
        for sizes in placements(subject, size)
    ]
    verify_all(subject, backend, cases)
    assert backend.launches >= 3


@pytest.mark.parametrize("name", OPS)
def test_specialised_instances_are_right(load, name):
    verify(load(OPS[name]), name, dtype=torch.bfloat16)


@pytest.mark.parametrize(
    "name, dtype",
    [
        ("swiglu", torch.float16),
        ("cross_entropy", torch.float32),
        ("softmax", torch.float64),
    ],
)
def test_instances_with_64_bit_offsets_are_right(load, name, dtype):
    verify(load(OPS[name]), name, {"allows_32_bits": False}, dtype=dtype)


@pytest.mark.parametrize("name", ["softmax", "masked_select", "segment_sum"])
def test_general_instances_are_right(load, name):
    verify(load(OPS[name]), name, {"cap": 0}, dtype=torch.float16)


def test_a_scan_is_right():
    text = """
    - func: machine::running_sum(Tensor x) -> Tensor
      tensors:
        x: float[B, T]
      compute: cumsum(x, T)
    """
    verify(codegen.loads(text), "running_sum")


def test_a_wrong_kernel_would_fail(load):
    """The device is made to drop a launch's last block."""
    package = load("ops.yaml")

    class DropsABlock(MachineCode):
        @contextmanager
        def running(self, backward=False):
            with machine_code(package) as device:
                launch = device.launch
                device.launch = lambda k, blocks, *rest: launch(k, blocks - 1, *rest)
                yield

    case = Case({"D": 256}, 2**14, dtype=torch.bfloat16, seed=2)
    with pytest.raises(AssertionError):
        verify_all(Subject(package, "rms_norm"), DropsABlock("planted"), [case])
