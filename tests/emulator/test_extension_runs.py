"""An ordinary torch extension, extension/kernels.cu, runs unchanged and is checked."""

import re
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

import codegen
import runtime
from codegen.cli import main
from runtime.emulator import DeviceAssertion, KernelFault

pytestmark = pytest.mark.full

FOLDER = Path(__file__).resolve().with_name("extension")
SOURCE = FOLDER / "kernels.cu"
BUGS = "none tail barrier signed unsigned count unwritten early_exit bounds header assert division fill input".split()


@pytest.fixture(scope="module")
def ops():
    return codegen.load(FOLDER / "ops.yaml")


def marked(bug, file=SOURCE):
    """The number of the line whose comment names the bug."""
    lines = enumerate(file.read_text().splitlines(), 1)
    (number,) = (n for n, line in lines if re.search(rf"[;(]  // .*\b{bug}\b", line))
    return number


@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16], ids=str
)
@pytest.mark.parametrize("width", [5, 300])
def test_a_hand_written_kernel_has_a_hand_written_gradient(ops, dtype, width):
    torch.manual_seed(0)
    x, weight, grad = torch.randn(3, width), torch.randn(width), torch.randn(3, width)
    given = [t.to(dtype).requires_grad_() for t in (x, weight)]
    exact = [t.detach().double().requires_grad_() for t in given]
    with runtime.emulate() as report:
        result = ops.rms_norm(*given, 0.1)
        found = result, *torch.autograd.grad(result, given, grad.to(dtype))
    result = F.rms_norm(exact[0], [width], exact[1], 0.1)
    wanted = result, *torch.autograd.grad(result, exact, grad.to(dtype).double())
    torch.testing.assert_close(found, [each.to(dtype) for each in wanted])
    assert [(each.op, each.kernel, each.block[0]) for each in report.launches] == [
        ("rms_norm", "rms_norm_kernel", min(width, 96)),
        ("rms_norm_backward", "rms_norm_backward_kernel", 64),
    ]


@pytest.mark.parametrize(
    "how",
    [
        "vectors",
        "half",
        "bfloat16",
        "shared",
        "much shared",
        "constants",
        "memset",
        "filled by torch",
        "filled by the host",
        "groups",
        "torch's helpers",
        "lambda",
    ],
)
def test_each_part_of_cuda_computes_as_on_a_gpu(ops, how):
    x, out = torch.arange(64.0), torch.zeros(64)
    with runtime.emulate() as report:
        ops.twice(out, x, how)
    assert torch.equal(out, 2 * x)
    assert len(report.launches) == 1


def test_the_report_counts_traffic_by_argument(ops):
    with runtime.emulate() as report:
        ops.twice(torch.zeros(64), torch.ones(64), "vectors")
        ops.right(torch.ones(4, 2).t())
    vectors, copied = report.launches
    assert vectors.reads["x"].widths == vectors.writes["out"].widths == {16: 16}
    assert (list(copied.reads), list(copied.writes)) == (
        ["copy of x"],
        ["empty_like()"],
    )


@pytest.mark.parametrize(
    "bug, kind, words",
    [
        ("tail", "out_of_bounds", "read reaches past the end .*argument x, offset 200"),
        (
            "barrier",
            "uninitialized",
            r"is a __syncthreads\(\) missing\?.*argument tile",
        ),
        ("unwritten", "unwritten_output", "argument result, offset 99"),
        ("early_exit", "divergent_barrier", "the thread exited"),
        ("bounds", "launch_limit", "__launch_bounds__ is 256"),
        ("fill", "out_of_bounds", "fill of 804 bytes reaches past the end"),
        ("input", "write_to_input", "argument x"),
    ],
)
def test_a_fault_gives_its_line(ops, bug, kind, words):
    with runtime.emulate(), pytest.raises(KernelFault, match=words) as caught:
        ops.flip_with(torch.ones(2, 100), BUGS.index(bug))
    fault, line = caught.value, marked(bug)
    assert (fault.kind, fault.file, fault.line) == (kind, str(SOURCE), line)
    assert str(fault).startswith(f"{SOURCE}:{line}: flip_with: ")
    assert str(fault).endswith(SOURCE.read_text().splitlines()[line - 1].strip())


def test_a_fault_in_a_header_gives_the_headers_line(ops):
    header = FOLDER / "include" / "reduce.cuh"
    with (
        runtime.emulate(),
        pytest.raises(KernelFault, match="before the start") as caught,
    ):
        ops.flip_with(torch.ones(2, 100), BUGS.index("header"))
    assert (caught.value.file, caught.value.line) == (
        str(header),
        marked("header", header),
    )


def test_what_would_kill_the_process_is_an_error(ops):
    with runtime.emulate():
        with pytest.raises(
            DeviceAssertion, match=f":{marked('assert')}: .*bug != kAssert"
        ):
            ops.flip_with(torch.ones(2, 100), BUGS.index("assert"))
        with pytest.raises(
            KernelFault, match=f":{marked('division')}: .*by zero in host code"
        ):
            ops.flip_with(torch.ones(2, 0), BUGS.index("division"))
        assert ops.right(torch.tensor([[1.0, 2.0]])).tolist() == [[2, 1]]


def test_a_launchers_exception_reaches_the_caller(ops):
    with runtime.emulate():
        with pytest.raises(RuntimeError, match="^rms_norm: x must be contiguous$"):
            ops.rms_norm(torch.ones(4, 2).t(), torch.ones(4))
        with pytest.raises(RuntimeError, match=r"^twice: shape '\[7\]' is invalid"):
            ops.twice(torch.ones(64), torch.ones(64), "with a wrong view")


def test_outside_the_emulator_the_cpu_keeps_its_own_kernel_and_gradient(ops):
    def run():
        x = torch.tensor([[1.0, 2.0]], requires_grad=True)
        result = ops.flip_with(x, 0)
        return (
            result.tolist(),
            torch.autograd.grad(result, x, x.detach() * 10)[0].tolist(),
        )

    assert run() == ([[1, 2]], [[10, 20]])
    with runtime.emulate():
        assert run() == ([[2, 1]], [[20, 10]])
    with pytest.raises(RuntimeError, match="no hand-written kernel for cpu"):
        ops.right(torch.ones(1, 1))


def opmill_test(capfd, *arguments):
    status = main(["test", str(FOLDER / "ops.yaml"), *arguments])
    return status, capfd.readouterr().out


def test_opmill_test_passes_right_kernels_and_lists_what_they_refuse(ops, capfd):
    status, out = opmill_test(capfd, "-k", "test_right or test_rms_norm.py")
    assert status == 0, out
    assert "rms_norm refuses: x must be contiguous" in out
    assert "right: its hand-written CUDA kernel ran only under the emulator" in out
    assert "32-bit overflow, since" not in out


def test_opmill_test_finds_each_planted_bug_and_gives_its_line(ops, capfd):
    planted = {
        "past_a_tail": ("tail", "out of bounds: 4-byte read reaches past the end"),
        "without_a_barrier": ("barrier", "uninitialized: .* shared memory"),
        "with_an_int": ("signed", r"overflow: \d+ \* \d+ does not fit a 32-bit int"),
        "with_an_unsigned": ("unsigned", "overflow: the first and last blocks"),
        "with_an_int_stride": ("stride", r"overflow: \d+ \+ \d+ does not fit"),
        "with_an_int_count": ("count", "launch limit: gridDim.x"),
    }
    chosen = "(past_a or without_a) and usual_call or test_with_an and (usual or 32)"
    status, out = opmill_test(capfd, "-k", chosen)
    assert status == 1 and "6 failed, 4 passed" in out, out
    for op, (bug, words) in planted.items():
        assert re.search(rf"kernels\.cu:{marked(bug)}: {op}: {words}", out), out
