"""A deterministic scatter adds in fixed point, with the whole device."""

import math

import pytest
import torch
from cuda_support import check, forward, real

from runtime.testing.backends import deterministic

DTYPES = [torch.float32, torch.float64]


@pytest.fixture(autouse=True)
def in_deterministic_mode():
    with deterministic():
        yield


def sums(home, values, segment, segments):
    return forward(home, "segment_sum", values, segment, segments)[0]


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_order_of_the_terms_changes_no_bit(home, dtype):
    values = real(700, 3, dtype=dtype) * real(700, 1, dtype=dtype).mul(3).exp()
    segment, order = torch.randint(2, (700,)), torch.randperm(700)
    found = sums(home, values, segment, 3)
    assert torch.equal(found, sums(home, values[order], segment[order], 3))
    exact = [
        [math.fsum(c) for c in values[segment == s].t().tolist()] for s in range(3)
    ]
    bound = torch.finfo(dtype).eps * values.abs().max()
    assert (
        (found.double() - torch.tensor(exact, dtype=torch.float64)).abs() < 2 * bound
    ).all()
    check(home, "segment_sum", values.half(), segment, 3)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_element_has_its_own_range(home, dtype):
    own, inf, nan = torch.finfo(dtype), math.inf, math.nan
    least = own.smallest_normal * own.eps
    terms = [
        (own.max, own.max, inf),
        (own.max, -own.max / 2, own.max / 2),
        (least, 2 * least, 3 * least),
        (1, own.eps, 1 + own.eps),
        (inf, -3, inf),
        (-inf, -inf, -inf),
        (inf, -inf, nan),
        (nan, inf, nan),
        (0, 0, 0),
    ]
    *values, expected = torch.tensor(terms, dtype=dtype).t()
    found = sums(home, torch.stack(values), torch.zeros(2, dtype=torch.long), 1)
    torch.testing.assert_close(found[0], expected, rtol=0, atol=0, equal_nan=True)


def test_one_column_still_fills_the_device(home):
    values, segment = real(1 << 20, 1), torch.zeros(1 << 20, dtype=torch.long)
    _, report = forward(home, "segment_sum", values, segment, 1, _edge_blocks=1)
    sweeps = [launch for launch in report.launches if "values" in launch.reads]
    assert sweeps and all(launch.grid[0] >= 132 for launch in sweeps)
