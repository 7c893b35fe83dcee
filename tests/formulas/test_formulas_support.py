"""The comparison that the other tests rely on catches small planted errors."""

import pytest
import torch
from formula_support import Outcome, agree


def _agree(found, expected):
    return agree(Outcome({"y": found}, []), Outcome({"y": expected}, []))


@pytest.mark.parametrize(
    "dtype, error",
    [
        (torch.float64, 3e-11),
        (torch.float32, 5e-5),
        (torch.float16, 2e-3),
        (torch.bfloat16, 2e-2),
    ],
)
def test_rounding_passes_and_one_element_slightly_off_does_not(dtype, error):
    exact = torch.linspace(-1, 1, 38, dtype=torch.float64)
    assert _agree(exact.to(dtype), exact)
    for planted in (error, torch.nan, torch.inf):
        wrong = exact + torch.where(torch.arange(38) == 20, planted, 0.0)
        assert not _agree(wrong.to(dtype), exact)


def test_an_infinity_excuses_no_other_element():
    assert not _agree(torch.tensor([torch.inf, 1.001]), torch.tensor([torch.inf, 1]))


def test_shapes_and_integers_must_be_equal():
    large = torch.tensor([2**60, 2**60])
    assert _agree(large, large.clone())
    assert not _agree(large + 1, large) and not _agree(large[:1], large)
    assert not _agree(large.double(), large)
