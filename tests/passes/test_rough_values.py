"""Which values may take the quicker functions of a CUDA kernel."""

import pytest
from pass_support import plan

from codegen.passes.schedule_cuda import schedule


def rough(formula):
    """Those of the forward's stages, by their primitives."""
    planned = plan(formula, y="float[N, D]")
    stages = planned.paths[0].forward.stages
    return sorted(n.key for s in stages for n in schedule(s, planned.op).rough)


@pytest.mark.parametrize(
    "formula, expected",
    [
        ("silu(x) * y", ["sigmoid"]),
        ("where(y > 1, exp(x) - 1, x / y)", ["div", "exp"]),
        ("y / (1 + exp(x))", ["div", "exp"]),
        ("softmax(x, D) * y", ["_divide_by", "exp"]),
        ("where(exp(x) > 0, exp(x), y)", ["exp"]),
        ("detach(sigmoid(x) / sum(sigmoid(x), D)) + y", ["_divide_by", "sigmoid"]),
    ],
)
def test_smooth_arithmetic_may_be_rough(formula, expected):
    assert rough(formula) == expected


@pytest.mark.parametrize(
    "formula, expected",
    [
        ("round(x / y) * y", []),
        ("x / y - floor(x / y)", []),
        ("where(exp(x) > y, exp(x), 0)", []),
        ("exp(x) - amax(exp(x), D) + y", []),
        ("log(sigmoid(x)) + y", []),
        ("cast(x / y, x.dtype) * y", []),
        # The divisor cancels, so the error of its terms would grow.
        ("y / (exp(x) - 1)", ["div"]),
        ("y / (exp(x) + y)", ["div"]),
        ("exp(sigmoid(x)) + y", ["exp"]),
    ],
)
def test_a_value_that_decides_or_cancels_stays_exact(formula, expected):
    assert rough(formula) == expected


def test_a_value_that_another_stage_reads_stays_exact():
    assert rough("y * sum(exp(x), N) + sum(y, D)") == []
