"""The tolerance lets rounding through, and little else."""

import math

import pytest
import torch

from runtime.testing.compare import Comparison
from runtime.testing.noise import Noise


def passes(found, formula, *inputs):
    wide = [tensor.double() for tensor in inputs]
    comparison = Comparison(found, formula(*wide), torch.float32)
    for seed in range(32):
        with Noise(16 * torch.finfo(torch.float32).eps, 0, torch.float32, seed):
            witness = formula(*wide)
        comparison.widen(witness)
    return comparison.passes


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: (x + 1e4) - 1e4,
        lambda x: torch.floor(x * 12345.678),
        lambda x: (x * 1.001).half().to(x.dtype),
        lambda x: torch.tan(x * 1000.1),
        lambda x: torch.exp(x * 50) / (1 + torch.exp(x * 50)),
        lambda x: (x - x.mean(-1, keepdim=True)).sum(-1),
    ],
    ids=["cancellation", "steps", "cast", "poles", "overflow", "sum of zero"],
)
def test_float32_passes_on_an_ill_conditioned_formula(formula):
    x = normal(200, 500)
    assert not torch.allclose(formula(x).double(), formula(x.double()), 1e-5, 1e-6)
    assert passes(formula(x), formula, x)


def test_an_error_of_1e_4_in_one_element_fails():
    x = normal(1000)
    found = x.exp()
    found[x.argmax()] *= 1.0001
    assert not passes(found, torch.exp, x)


def test_a_sum_that_drops_one_of_200_000_terms_fails():
    x = normal(200_000)
    x[-1] = 0.5
    assert passes(x.sum(), torch.sum, x)
    assert not passes(x[:-1].sum(), torch.sum, x)


def test_a_bfloat16_store_that_truncates_fails():
    x = normal(1000)
    truncated = (x.exp().view(torch.int32) & ~0xFFFF).view(torch.float32).bfloat16()
    assert passes(x.exp().bfloat16(), torch.exp, x)
    assert not passes(truncated, torch.exp, x)


def test_a_variance_from_the_mean_square_fails_far_from_zero():
    x = normal(20, 100) + 1e4
    naive = (x * x).mean(-1) - x.mean(-1) ** 2
    assert passes(x.var(-1, correction=0), lambda x: x.var(-1, correction=0), x)
    assert not passes(naive, lambda x: x.var(-1, correction=0), x)


def test_the_last_of_tied_maxima_fails():
    x = normal(50, 30).round()
    last = 29 - x.flip(-1).argmax(-1)
    assert not passes(last, lambda x: (x * x.new_ones(())).argmax(-1), x)


@pytest.mark.parametrize("found, truth", [(math.nan, 1), (1, math.nan), (1, math.inf)])
def test_a_nan_or_an_infinity_on_one_side_alone_fails(found, truth):
    x = torch.tensor([truth, 2.0])
    assert not passes(torch.tensor([found * 1.5, 3.0]), lambda x: x * 1.5, x)


def test_anything_passes_on_a_pole_but_not_beside_it():
    x = torch.tensor([0.1, 0.2])

    def formula(x):
        return 1 / (x * 10.000000149 - 1.00000003)

    exact = formula(x.double()).float()
    assert passes(exact * torch.tensor([1000, 1]), formula, x)
    assert not passes(exact * torch.tensor([1, 1.0001]), formula, x)


def test_an_overflow_that_leads_to_zero_is_no_pole():
    x = torch.tensor([89.0])

    def formula(x):
        return 1e30 / x.exp()

    assert passes(formula(x), formula, x)
    assert not passes(torch.tensor([math.nan]), formula, x)
    assert not passes(torch.tensor([1.0]), formula, x)
