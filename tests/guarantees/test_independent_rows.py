"""In deterministic mode, a row's bits do not depend on how many other rows there are."""

from contextlib import nullcontext

import pytest
import torch

import generated
import runtime
from runtime import instances
from runtime.testing.backends import deterministic

CALLS = {
    "rms_norm": lambda x, weight: generated.rms_norm(x, weight),
    "layer_norm": lambda x, weight: generated.layer_norm(x, weight, weight),
    "softmax": lambda x, weight: generated.softmax(x),
}


@pytest.fixture(params=[0, pytest.param(64, marks=pytest.mark.full)])
def cap(request):
    with instances.override(request.param):
        yield


def last_row(call, x, weight, grad):
    """Its result and its gradient."""
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    result = call(x, weight)
    found = torch.autograd.grad(result, [x, weight], grad, allow_unused=True)
    return torch.stack([result[-1], found[0][-1]])


def differing(name, emulated, length, transposed):
    """The numbers of rows with which the last differs from itself alone."""
    torch.manual_seed(0)
    counts = (1, 2, 3, 5) if length > 20_000 else (1, 2, 3, 8, 17, 40)
    x, grad = torch.randn(2, counts[-1], length)
    weight, found = torch.randn(length), {}

    def rows(tensor, count):
        strides = (1, count) if transposed else (length, 1)
        return torch.empty_strided((count, length), strides).copy_(tensor[-count:])

    # One column is contiguous both ways, and then counts as a row.
    counts = counts[transposed:]
    with runtime.emulate(_multiprocessors=4) if emulated else nullcontext():
        for n in counts:
            found[n] = last_row(CALLS[name], rows(x, n), weight, rows(grad, n))
    return [n for n in counts if not torch.equal(found[n], found[counts[0]])]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    "length",
    [5, 100, 1031, *(pytest.param(n, marks=pytest.mark.full) for n in (16384, 70001))],
)
@pytest.mark.parametrize("emulated", [False, True], ids=["cpu", "emulated"])
@pytest.mark.parametrize("name", CALLS)
def test_a_row_has_the_same_bits_in_any_batch(cap, name, emulated, length, transposed):
    with deterministic():
        assert differing(name, emulated, length, transposed) == []


def test_outside_that_mode_the_rows_do_differ():
    with instances.override(0):
        assert differing("rms_norm", True, 1031, False)
