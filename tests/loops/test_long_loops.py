"""Many steps, and steps that lie far apart in memory."""

import mmap

import pytest
import torch
from loop_support import HERE, load

pytestmark = pytest.mark.full
STEPS = 100_000


def test_a_bfloat16_loop_carries_float32(back_end):
    """A sum that was rounded at each step would stop at 256."""
    x = torch.ones(1, 2, STEPS, dtype=torch.bfloat16, requires_grad=True)
    beta = torch.ones(2, dtype=torch.bfloat16)
    mean, weight, _ = load(HERE / "loops.yaml", "debiased")(x, beta)
    assert torch.equal(mean, x) and torch.equal(weight, beta * STEPS)
    mean.backward(torch.ones_like(mean))
    shares = 1 / torch.arange(STEPS, 0, -1, dtype=torch.float64)
    expected = shares.cumsum(0).flip(0).expand_as(x)
    torch.testing.assert_close(x.grad.double(), expected, rtol=2**-8, atol=0)


def test_a_bfloat16_recurrence_carries_float32(back_end):
    ones = torch.ones(1, STEPS, dtype=torch.bfloat16)
    found = load(HERE / "order.yaml", "smoothed")(ones, ones, None, False)
    assert torch.equal(found[0], torch.arange(1, STEPS + 1).bfloat16())


def test_offsets_past_2_to_the_31_are_followed(back_end):
    gap = 2**30 + 3
    memory = mmap.mmap(-1, 2 * (3 * gap + 2), flags=mmap.MAP_PRIVATE)
    far = torch.frombuffer(memory, dtype=torch.bfloat16).as_strided((2, 4), (1, gap))
    near = torch.randn(2, 4).bfloat16()
    far.copy_(near)
    loop = load(HERE / "loops.yaml", "debiased")
    scan, best = (load(HERE / "order.yaml", name) for name in ("smoothed", "best"))

    def results(x):
        return loop(x[None], near[:, 0].abs()), scan(x, x, None, True), best(x, 3, True)

    torch.testing.assert_close(results(far), results(near))
