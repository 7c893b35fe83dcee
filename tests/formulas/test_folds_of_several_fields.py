"""One-pass variance and online softmax, in the kernels, on the rows that trouble them."""

import itertools
import math

import pytest
import torch
from formula_support import BACK_ENDS

import codegen
import generated
from runtime import instances

INF, NAN = math.inf, math.nan
OPS = """
- func: folds::moments(Tensor x) -> (Tensor variance, Tensor centre)
  tensors: {x: "float[N, D]"}
  compute: return var(x, D, correction=0), mean(x, D)

- func: folds::log_partition(Tensor x) -> Tensor
  tensors: {x: "float[N, D]"}
  compute: logsumexp(x, D)
"""


@pytest.fixture(scope="module")
def ops():
    return codegen.loads(OPS)


@pytest.fixture(
    autouse=True,
    params=[
        pytest.param(kind, marks=[pytest.mark.full] * (kind[1] > 0))
        for kind in itertools.product(BACK_ENDS, [0, 64])
    ],
    ids=lambda p: f"{p[0]}-{p[1]}",
)
def every_kind_of_kernel(request):
    back_end, cap = request.param
    torch.manual_seed(0)
    with BACK_ENDS[back_end](), instances.override(cap):
        yield


def layouts(x):
    return x, x.t().contiguous().t()


@pytest.mark.parametrize("length", [1, 37, 768, 40_001])
def test_a_constant_row_deviates_by_nothing(ops, length):
    rows = torch.tensor([12345.6, -0.1, 3e30, 0]).repeat(5)[:, None].repeat(1, length)
    for x in layouts(rows):
        variance, centre = ops.moments(x)
        assert not variance.any() and torch.equal(centre, x[:, 0])
        assert not generated.layer_norm(x).any()


@pytest.mark.parametrize("length", [37, 768, 40_001])
def test_a_variance_far_from_zero_does_not_cancel(ops, length):
    for x in layouts(torch.randn(20, length) + 1000):
        variance, centre = ops.moments(x)
        exact = torch.var_mean(x.double(), 1, correction=0)
        torch.testing.assert_close(variance.double(), exact[0], rtol=2e-6, atol=0)
        torch.testing.assert_close(centre.double(), exact[1], rtol=3e-7, atol=0)


def with_specials(length):
    """Each pair of special values, in rows that are otherwise plain, or all -inf."""
    values = [-INF, INF, NAN, -1e30, 1e30, -200, 0]
    pairs = torch.tensor(list(itertools.product(values, repeat=2)))
    plain = torch.randn(len(pairs), length)
    rows = torch.cat([plain, torch.full_like(plain, -INF)])
    rows[:, [length // 3, length - 1]] = pairs.repeat(2, 1)
    return rows


@pytest.mark.full
@pytest.mark.parametrize("length", [2, 37, 1000])
def test_infinities_and_nan_give_what_torch_gives(ops, length):
    def same(found, expected):
        torch.testing.assert_close(found, expected, equal_nan=True)

    for x in layouts(with_specials(length)):
        same(ops.log_partition(x), x.logsumexp(1))
        same(generated.softmax(x), x.softmax(1))
        variance, centre = ops.moments(x)
        # A mean of 1e30 and -1e30 has no digits, in any order.
        scale = x.abs().nan_to_num(1, 1).amax(1).clamp(min=1)
        same(centre / scale, x.mean(1) / scale)
        same(variance, x.double().var(1, correction=0).float())


def test_an_empty_row_gives_what_torch_gives(ops):
    x = torch.empty(3, 0)
    assert ops.log_partition(x).tolist() == [-INF] * 3
    assert all(each.isnan().all() for each in ops.moments(x))
