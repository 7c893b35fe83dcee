"""Wrong gradients, writes and hand-written kernels fail, and their right twins pass."""

import pytest
import torch

from runtime.testing import cases, refusals, values
from runtime.testing.backends import Backend
from runtime.testing.refusals import NotShown
from runtime.testing.trial import trials


def gaps_of(claim, subject):
    backend = Backend("cpu")
    claim(subject, backend)
    return backend.gaps


@pytest.mark.parametrize("name", ["wrong_overflow", "wrong_overflow_below"])
def test_a_backward_that_overflows_to_nan_fails(op, name):
    with pytest.raises(AssertionError, match="gradient of x: .* it is nan"):
        gaps_of(values.ties_and_extremes, op(name))


@pytest.mark.parametrize("name", ["squash", "hinge"])
@pytest.mark.parametrize(
    "claim",
    [
        values.ties_and_extremes,
        values.nan_and_infinities,
        values.backward_is_the_derivative,
    ],
)
def test_a_backward_may_cancel_or_take_either_side_of_a_kink(op, name, claim):
    assert not gaps_of(claim, op(name))


def test_a_backward_is_judged_where_autograd_gives_nan(op):
    with pytest.raises(AssertionError, match="`backward` formula of y"):
        gaps_of(values.backward_is_the_derivative, op("wrong_unused_arm"))
    only_x = op("wrong_unused_arm", backward=("x",))
    assert not gaps_of(values.backward_is_the_derivative, only_x)


@pytest.mark.parametrize(
    "reference",
    [lambda x: x.mul_(5), lambda x: 5 * x, lambda x: torch._foreach_mul_([x], 5)],
    ids=["in place", "returned", "in place and not returned"],
)
def test_a_reference_gives_the_writes_of_an_op_with_no_results(op, reference):
    subject = op("five_times", reference=reference)
    assert not gaps_of(values.agrees_with_reference, subject)


@pytest.mark.parametrize(
    "reference, message",
    [
        (lambda x: x.mul_(3), "the written x: "),
        (lambda x: 3 * x, "the written x: "),
        (lambda x: x, "the written x: "),
        (lambda x: 5 * x.mul_(1), "the written x: "),
        (lambda x: None, "must change x in place, or give the new value"),
        (lambda x: 5 * x[0], "gives x the shape"),
    ],
)
def test_a_reference_that_disagrees_on_a_write_fails(op, reference, message):
    with pytest.raises(AssertionError, match=message):
        gaps_of(values.agrees_with_reference, op("five_times", reference=reference))


def test_writes_beside_a_result_are_compared_on_every_branch(op):
    assert not gaps_of(values.agrees_with_reference, op("step"))
    for wrong, reference in [
        ("m", lambda p, m, moves: (p - m, p.add_(m), m.mul_(0.5))[0]),
        ("m", lambda p, m, moves: (p - m, p.add_(m))[0]),
        ("p", lambda p, m, moves: (p - m, moves and (p.add_(m), m.mul_(0.5)))[0]),
    ]:
        with pytest.raises(AssertionError, match=f"the written {wrong}: "):
            gaps_of(values.agrees_with_reference, op("step", reference=reference))


def test_a_reference_that_leaves_the_writes_out_is_reported(op):
    subject = op("step", reference=lambda p, m, moves: p - m)
    (gap,) = gaps_of(values.agrees_with_reference, subject)
    assert "writes to p, m was not compared" in gap


def test_a_reference_is_compared_where_it_gives_numbers(op):
    def reference(x):
        """NaN on some large values, and wrong on others."""
        return torch.where(x < -6, torch.nan, torch.where(x > 6, x, 5 * x))

    with pytest.raises(AssertionError, match="the written x: "):
        gaps_of(values.agrees_with_reference, op("five_times", reference=reference))


@pytest.mark.parametrize(
    "name, message",
    [
        ("wrong_empty", "no call changed x"),
        ("wrong_empty_referenced", "the written x: "),
        ("wrong_never_counts", "no call changed count"),
    ],
)
def test_a_hand_written_kernel_that_does_not_write_fails(op, name, message):
    with pytest.raises(AssertionError, match=message):
        gaps_of(values.every_dtype, op(name))


@pytest.mark.parametrize(
    "claim",
    [values.every_dtype, values.every_layout, refusals.overlapping_writes],
)
def test_a_hand_written_kernel_that_writes_passes(op, claim):
    assert not gaps_of(claim, op("decay"))


def test_values_with_nothing_to_be_compared_with_do_not_pass(op):
    with pytest.raises(NotShown, match="neither `compute` nor `reference`"):
        gaps_of(values.every_dtype, op("bare"))


def test_a_long_axis_is_judged_unless_the_reference_costs_too_much(op):
    with pytest.raises(AssertionError, match="result: "):
        gaps_of(values.sizes_around_each_width, op("wrong_past_a_block"))
    (gap,) = gaps_of(values.sizes_around_each_width, op("running_total"))
    assert "longer than 1025" in gap


def test_a_test_with_nothing_to_plant_does_not_pass(op):
    subject = op("squash", distributions={"x": ("uniform", 0, 1)})
    with pytest.raises(NotShown, match="NaN and infinities"):
        gaps_of(values.nan_and_infinities, subject)


def test_a_result_that_is_never_finite_is_reported(op):
    subject = op("squash", distributions={"x": ("normal", torch.nan, 0)})
    (gap,) = gaps_of(values.every_dtype, subject)
    assert "never finite" in gap


@pytest.mark.parametrize("listed", [{}, {"gain": (2,)}, {"gain": (2.0,)}])
def test_a_scalar_is_drawn_as_an_int_and_as_a_float(op, listed):
    subject = op("hinge", values=listed)
    for chosen in cases.scalars(subject), cases.layouts(subject):
        drawn = trials(subject, Backend("cpu"), chosen)
        assert {type(trial.arguments["gain"]) for trial in drawn} == {int, float}
