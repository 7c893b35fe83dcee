"""The position of an extreme is the first one, whichever lane and tile hold it."""

import pytest
import torch

import codegen
from runtime import instances

OPS = """
- func: highest_at(Tensor x, int dim) -> Tensor
  compute: argmax(x, dim)

- func: lowest_at(Tensor x, int dim) -> Tensor
  compute: argmin(x, dim)

- func: highest(Tensor x, int dim) -> Tensor
  compute: amax(x, dim)
"""
INF = float("inf")


@pytest.fixture(scope="module")
def ops():
    return codegen.loads(OPS)


def hard_rows(length):
    """Ties everywhere, rows of one infinity, and a first NaN before a later one."""
    torch.manual_seed(length)
    x = torch.randint(-3, 4, (40, length)).float()
    x[0], x[1], x[2] = -INF, INF, float("nan")
    for row in range(3, 35):
        special = (float("nan"), INF, -INF, 9.0)[row % 4]
        x[row, torch.randint(length, (3,))] = special
    x[35, -1], x[36, -1] = 9.0, -9.0
    return x


@pytest.mark.parametrize("cap", [0, pytest.param(1000, marks=pytest.mark.full)])
@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("length", [1, 15, 67, 1000, 70_001])
def test_ties_and_special_values_are_found_as_in_torch(ops, cap, dim, length):
    x = hard_rows(length) if dim else hard_rows(length).t().contiguous()
    with instances.override(cap=cap):
        assert torch.equal(ops.highest_at(x, dim), x.argmax(dim))
        assert torch.equal(ops.lowest_at(x, dim), x.argmin(dim))
        # Without a gradient the kernel leaves out the position.
        alone = ops.highest(x, dim)
        leaf = x.clone().requires_grad_()
        tracked = ops.highest(leaf, dim)
        tracked.sum().backward()
    for found in (alone, tracked):
        torch.testing.assert_close(found, x.amax(dim), rtol=0, atol=0, equal_nan=True)
    first = x.argmax(dim, keepdim=True)
    assert torch.equal(leaf.grad, torch.zeros_like(x).scatter(dim, first, 1))
