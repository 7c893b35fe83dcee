"""Realistic ops give what the same op written by hand in torch gives."""

from functools import cache

import cases_indexing  # noqa: F401
import cases_layers  # noqa: F401
import cases_losses  # noqa: F401
import cases_scans  # noqa: F401
import pytest
import torch
from catalogue import CASES
from formula_support import (
    BACK_ENDS,
    Layouts,
    assert_agree,
    outcome,
    with_dtype,
)
from oracle import Oracle
from unbuilt import Unbuilt

import codegen

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")

SIZES = [(3, 5, 7), (1, 1, 1), (2, 4, 67), (4, 35, 2), (5, 2, 16)]
EMPTY_SIZES = [(0, 3, 2), (3, 0, 2), (2, 3, 0)]


@cache
def _package(quick):
    return codegen.loads("".join(c.text for c in CASES.values() if c.quick == quick))


def _check(name, function, op, dtype, seed, sizes):
    case = CASES[name]
    torch.manual_seed(seed)
    arguments = with_dtype(case.arguments(*sizes), dtype)
    truth = case.by_hand if case.empty or all(sizes) else Oracle(case.text)
    try:
        expected = outcome(truth, op, arguments, exact=True)
    except IndexError:
        # An empty axis has no position to gather, and no extreme.
        assert not all(sizes)
        with pytest.raises(IndexError):
            outcome(function, op, arguments)
        return
    found = outcome(function, op, arguments, Layouts(seed or None))
    assert found.differentiable == expected.differentiable
    assert_agree(found, expected)


@pytest.mark.parametrize("name", CASES)
def test_reference_gradients_plan_and_oracle_match_torch(name):
    unbuilt = Unbuilt(CASES[name].text)
    versions = [unbuilt.reference, unbuilt.derived]
    if "any[" not in CASES[name].text:
        versions += [unbuilt.planned, Oracle(CASES[name].text)]
    for seed, sizes in enumerate(SIZES + EMPTY_SIZES):
        for version in versions:
            _check(name, version, unbuilt.op, torch.float64, seed, sizes)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=[pytest.mark.full] * (not c.quick))
        for n, c in CASES.items()
    ],
)
def test_kernels_match_torch(name, back_end):
    package = _package(CASES[name].quick)
    function, op = getattr(package, name), package._OPS[name]
    dtypes = [torch.float32, torch.float64, torch.float32, torch.bfloat16]
    with BACK_ENDS[back_end]():
        for number, sizes in enumerate(SIZES + EMPTY_SIZES):
            for turn, dtype in enumerate(dtypes):
                _check(name, function, op, dtype, turn and 4 * number + turn, sizes)
