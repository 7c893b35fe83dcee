"""The kernels of `cumsum` on both back ends, beside torch's own."""

import math
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
import torch

import codegen
import runtime
from codegen.pipeline import plan_file
from codegen.plan.describe import explain
from codegen.spec import read_file
from runtime import instances
from runtime.testing.backends import thread_count

FILE = Path(__file__).with_name("scans.yaml")
# Tails, many short rows, and a few long ones that threads or blocks share.
SHAPES = [
    (1, 1),
    (3, 17),
    (70, 3),
    (37, 264),
    (1, 20_000),
    (9001, 2),
    (3, 4099),
    (0, 4),
    (4, 0),
]
BACK_ENDS = {
    "cpu": nullcontext,
    "emulated": partial(runtime.emulate, _multiprocessors=4),
}


@pytest.fixture(scope="module")
def ops():
    return codegen.load(FILE)


@pytest.fixture(autouse=True)
def three_threads():
    torch.manual_seed(0)
    with thread_count(3):
        yield


@pytest.fixture(params=BACK_ENDS)
def back_end(request):
    with BACK_ENDS[request.param]():
        yield


def whole(*shape, dtype=torch.float32):
    """Their sums are exact in any order."""
    return torch.randint(-2, 3, shape).to(dtype)


def by_torch(x, dim, reverse):
    return x.flip(dim).cumsum(dim).flip(dim) if reverse else x.cumsum(dim)


def check_every_shape(ops, dim, reverse, dtype=torch.float32, step=1):
    for rows, length in SHAPES:
        x = whole(rows, length * step, dtype=dtype)[:, ::step].requires_grad_()
        grad = whole(rows, length, dtype=dtype)
        found = ops.along(x, dim, reverse)
        assert torch.equal(found, by_torch(x.double(), dim, reverse).to(dtype))
        (gradient,) = torch.autograd.grad(found, x, grad)
        assert torch.equal(
            gradient, by_torch(grad.double(), dim, not reverse).to(dtype)
        )


@pytest.mark.parametrize(
    "dim, reverse, step", [(1, False, 1), (0, False, 2), (0, True, 1), (-1, True, 2)]
)
def test_the_general_instance_takes_any_shape(ops, back_end, dim, reverse, step):
    check_every_shape(ops, dim, reverse, step=step)


@pytest.mark.full
@pytest.mark.parametrize(
    "dim, dtype",
    [
        (1, torch.bfloat16),
        (0, torch.float32),
        *(pytest.param(d, torch.float64, marks=pytest.mark.full) for d in (0, 1)),
    ],
)
def test_specialised_instances_take_any_shape(ops, back_end, dim, dtype):
    with instances.override(cap=1000) as reached:
        check_every_shape(ops, dim, False, dtype)
    assert reached and all(instance.specialised for instance in reached)


def composite(density, gain, step):
    scaled = density if step is None else density * step
    depth = scaled.cumsum(1) - scaled
    return depth / (2 + gain * gain)[:, None], (depth.sin() + density).cumsum(1)


@pytest.mark.parametrize("shape", [(5, 33), (1, 20_000), (2, 3000), (40, 3)])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("cap", [0, pytest.param(1000, marks=pytest.mark.full)])
def test_scans_fuse_with_each_other_and_their_neighbours(
    ops, back_end, shape, transposed, cap
):
    density = torch.randn(shape, dtype=torch.float64)
    density = density.t().contiguous().t() if transposed else density
    leaves = [density, *(torch.randn(size, dtype=torch.float64) for size in shape)]
    leaves = [leaf.requires_grad_() for leaf in leaves]
    grads = [torch.randn_like(density) for _ in range(2)]
    with instances.override(cap=cap):
        found, expected = ops.composite(*leaves), composite(*leaves)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(each, leaves, grads) for each in (found, expected))
        )


def test_the_fused_forward_is_one_stage():
    text = explain(plan_file(read_file(FILE))[1])
    assert "forward: 1 stage" in text and "forward_0 scans [T] for each of [N]" in text


def test_bools_count_in_int64(ops, back_end):
    kept = torch.rand(3, 5000) < 0.4
    found = ops.offsets(kept)
    assert found.dtype == torch.int64
    assert torch.equal(found, kept.cumsum(1) - kept.long())


@pytest.mark.parametrize("reverse", [False, True])
def test_nan_and_infinity_flow_forward_only(ops, back_end, reverse):
    x = whole(2, 20_000)
    x[0, 9001], x[1, 9001], x[1, 9100] = math.nan, math.inf, -math.inf
    torch.testing.assert_close(
        ops.along(x, 1, reverse),
        by_torch(x, 1, reverse),
        equal_nan=True,
        rtol=0,
        atol=0,
    )


def test_a_split_row_can_be_scanned_in_place(ops, back_end):
    x = whole(1, 20_000)
    expected = x.cumsum(1)
    assert ops.along_(x) is x and torch.equal(x, expected)


def test_few_long_rows_are_shared_among_blocks(ops):
    with runtime.emulate(_multiprocessors=4) as report:
        ops.along(whole(1, 20_000))
    assert [launch.grid[0] > 4 for launch in report.launches] == [True, True]


def test_a_long_row_repeats_and_stays_accurate(ops):
    x = torch.rand(4_000_000)
    found = ops.along(x)
    assert torch.equal(found, ops.along(x))
    torch.testing.assert_close(found.double(), x.double().cumsum(0), rtol=3e-6, atol=0)


def test_inductor_differentiates_it(ops):
    def loss(function, x):
        return function(x @ x.t(), 0, True).square().sum()

    x = torch.randn(5, 7, requires_grad=True)
    compiled = torch.compile(partial(loss, ops.along), fullgraph=True)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, x) for each in (compiled(x), loss(by_torch, x)))
    )
