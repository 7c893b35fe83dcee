"""Each allowance of docs/testing.md still catches a bug that is planted beside it."""

import math

import pytest
import torch

from runtime.testing import trial as trial_module
from runtime.testing import values
from runtime.testing.backends import Backend, call_op
from runtime.testing.samples import draw
from runtime.testing.shapes import Case
from runtime.testing.trial import Trial


def verify(subject, x, function=None, **case):
    """`function(x)` stands in for the kernel."""
    arguments = draw(subject, Case()) | {"x": x}
    kernel = function and (lambda given: function(given["x"]))
    Trial(subject, Backend("cpu"), Case(**case), arguments, function=kernel).verify()


def with_gradient(x, change):
    """`change(gradient)` replaces the gradient that reaches `x`."""
    x = x.view_as(x)
    x.register_hook(change)
    return x


def hinge(subject, x, change):
    return call_op(subject, {"x": with_gradient(x, change), "gain": 2})


def test_a_kink_allows_either_side_and_no_more(op):
    subject, x = op("hinge"), torch.tensor([0.0, 1.0, 2.0, -1.0])
    verify(subject, x, lambda x: hinge(subject, x, lambda g: g))
    for error in [100.0, 0, 0, 0], [0, 0, 1e-3, 0]:
        with pytest.raises(AssertionError, match="gradient of x: 1 of 4"):
            verify(
                subject,
                x,
                lambda x, e=error: hinge(subject, x, lambda g: g + torch.tensor(e)),
            )


@pytest.mark.parametrize(
    "dtype, factor", [(torch.float32, 1.0001), (torch.float16, 1.02)], ids=str
)
def test_a_backward_that_reads_a_rounded_result_may_not_be_further_off(
    op, dtype, factor
):
    subject, x = op("squash"), torch.linspace(-12, 12, 99).to(dtype)

    def kernel(factor):
        return lambda x: subject.package.squash(with_gradient(x, lambda g: g * factor))

    verify(subject, x, kernel(1))
    with pytest.raises(AssertionError, match="gradient of x: "):
        verify(subject, x, kernel(factor))


def test_where_the_formula_overflows_a_gradient_may_too_but_not_be_another_number(op):
    subject, x = op("squash", backward=()), torch.tensor([-100.0, 1.0])

    def kernel(value):
        def change(gradient):
            return gradient.index_fill(0, torch.tensor(0), value)

        return lambda x: subject.package.squash(with_gradient(x, change))

    verify(subject, x, kernel(math.nan))
    verify(subject, x, kernel(0))
    with pytest.raises(AssertionError, match="gradient of x: 1 of 2"):
        verify(subject, x, kernel(0.5))


def test_a_loop_may_lose_any_gradient_to_an_overflow_and_to_nothing_else(op):
    subject = op("squash", backward=(), stepped=("...",))

    def kernel(value):
        def change(gradient):
            return gradient.index_fill(0, torch.tensor(1), value)

        return lambda x: subject.package.squash(with_gradient(x, change))

    verify(subject, torch.tensor([-100.0, 1.0]), kernel(math.inf))
    for first, value in ((-100.0, 0.5), (-1.0, math.inf)):
        with pytest.raises(AssertionError, match="gradient of x: 1 of 2"):
            verify(subject, torch.tensor([first, 1.0]), kernel(value))


@pytest.mark.parametrize("backward", [(), ("x",)], ids=["derived", "by formula"])
def test_a_nan_may_not_spread_to_gradients_that_do_not_depend_on_it(
    op, backward, monkeypatch
):
    subject = op("squash", backward=backward)

    def spreading(subject, given):
        spoiled = 0 * given["x"].detach().nan_to_num(math.nan, 0, 0).sum()
        return subject.package.squash(with_gradient(given["x"], spoiled.add))

    monkeypatch.setattr(trial_module, "call_op", spreading)
    with pytest.raises(AssertionError, match="gradient of x: "):
        values.nan_and_infinities(subject, Backend("cpu"))


def test_a_derived_gradient_is_judged_at_an_infinity(op):
    subject = op("wrong_overflow", backward=())
    with pytest.raises(AssertionError, match="gradient of x: 2 of .* it is nan"):
        values.nan_and_infinities(subject, Backend("cpu"))


@pytest.mark.parametrize(
    "dtype, factor", [(torch.float32, 1.0001), (torch.bfloat16, 1.1)], ids=str
)
def test_a_hand_written_kernel_may_round_as_its_inputs_do_and_no_more(
    op, dtype, factor
):
    subject, x = op("wrong_past_a_block"), torch.linspace(1, 9, 60).to(dtype)[None]
    verify(subject, x, lambda x: x * 0.3 / 0.15)
    with pytest.raises(AssertionError, match="result: "):
        verify(subject, x, lambda x: x * 2 * factor)


def test_a_long_axis_does_not_let_a_lost_term_or_a_float32_step_through(op):
    subject = op("running_total", reference=lambda x: x.cumsum(-1))
    x = torch.randn(1, 60_000, generator=torch.Generator().manual_seed(0))
    serial = torch.from_numpy(x.numpy().cumsum(-1))
    verify(subject, x, lambda x: serial, limit=2**20)
    with pytest.raises(AssertionError, match="result: "):
        verify(subject, x, lambda x: serial - (torch.arange(60_000) > 50_000) * 0.5)
    with pytest.raises(AssertionError, match="result: "):
        verify(subject, x.double(), lambda x: x.cumsum(-1).float().double())


def test_a_mask_may_tip_only_the_elements_on_its_edge(op):
    subject, x = op("positive"), torch.tensor([1 / 3, *range(1, 20)])
    verify(subject, x, lambda x: x[:])
    verify(subject, x, lambda x: x[1:])
    with pytest.raises(AssertionError, match="result has shape"):
        verify(subject, x, lambda x: x[10:])
    with pytest.raises(AssertionError, match="result has shape"):
        verify(subject, x[1:], lambda x: x[1:])


def test_a_tie_in_clamp_widens_only_gradients_on_any_torch(op):
    subject, x = op("hinge", backward=()), torch.tensor([1.0, 0.0])

    def kernel(x):
        return 2 * x.relu() + 1e-30 * (x == 0), x.clamp(max=1)

    with pytest.raises(AssertionError, match="result0: 1 of 2"):
        verify(subject, x * 1e-30, kernel)


def test_a_write_that_does_not_bump_the_version_fails(op):
    with pytest.raises(AssertionError, match="did not bump the version of x"):
        verify(op("five_times"), torch.ones(3), lambda x: [x.data.mul_(5)][:0])


def test_a_float64_param_that_is_rounded_to_float32_fails(op):
    subject, case = op("step"), Case(dtypes={"param": torch.float64})

    def rounding(given):
        given["m"].copy_(given["m"].float())
        return call_op(subject, given)

    arguments = draw(subject, case)
    Trial(subject, Backend("cpu"), case, arguments).verify()
    with pytest.raises(AssertionError, match="the written m: "):
        Trial(subject, Backend("cpu"), case, arguments, function=rounding).verify()
