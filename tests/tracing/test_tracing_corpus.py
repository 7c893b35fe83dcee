"""Each case is traced at one size, and compared in values and gradients at another."""

import pytest
from corpus import CASES
from tracing_support import check_case

from codegen import TraceError

REFUSED = {"CrossMapLRN2d(3)": "autograd.Function"}
TRACED = [name for name in CASES if name not in REFUSED]
QUICK = TRACED[::4]


@pytest.mark.parametrize(
    "name",
    [n if n in QUICK else pytest.param(n, marks=pytest.mark.full) for n in TRACED],
)
def test_the_entry_matches_at_a_second_size(name):
    check_case(CASES[name])


@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_are_refused(name):
    with pytest.raises(TraceError, match=REFUSED[name]):
        check_case(CASES[name])
