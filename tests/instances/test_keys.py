"""Which key a call is reduced to. Nothing is compiled here."""

import itertools

import pytest
import torch

from runtime import instances

SIZES = (1, 2, 3, 4, 8, 17, 1000)


def real(*shape):
    return torch.randn(shape, requires_grad=True)


def flags(*shape):
    return torch.rand(shape) < 0.5


def classes(*shape):
    return torch.randint(12, shape)


def batch_norm(training):
    def call(ops, b, t):
        statistics = torch.zeros(12), torch.ones(12)
        x = real(b + training, 12, t)
        return ops.batch_norm(x, real(12), real(12), *statistics, training)[0]

    return call


# For a batch of `b` sequences of length `t`.
CALLS = {
    "swiglu": lambda ops, b, t: ops.swiglu(real(b, t, 12), real(b, t, 12)),
    "swiglu of halves": lambda ops, b, t: ops.swiglu(*real(b, t, 24).chunk(2, -1)),
    "bias_gelu": lambda ops, b, t: ops.bias_gelu(real(b, t, 12), real(12)),
    "rms_norm": lambda ops, b, t: ops.rms_norm(real(b, t, 12), real(12)),
    "layer_norm": lambda ops, b, t: ops.layer_norm(real(b, t, 12), real(12), real(12)),
    "softmax": lambda ops, b, t: ops.softmax(real(b, 2, t)),
    "softmax down the sequence": lambda ops, b, t: ops.softmax(real(b, t, 12), 1),
    "masked_softmax": lambda ops, b, t: ops.masked_softmax(
        real(b, 2, 3, t), flags(b, 1, 1, t)
    ),
    "cross_entropy": lambda ops, b, t: ops.cross_entropy(real(b, t, 12), classes(b, t)),
    "masked_select": lambda ops, b, t: ops.masked_select(real(b, t), flags(b, t)),
    "multi_margin_loss": lambda ops, b, t: ops.multi_margin_loss(
        real(b * t, 12), classes(b * t), weight=torch.ones(12)
    ),
    "batch_norm": batch_norm(False),
    "batch_norm in training": batch_norm(True),
}


def keys_of(call, blocked=False, **options):
    """A call that is refused a blocked kernel goes on to ask for a row kernel."""
    with instances.override(compiles=False, **options) as reached:
        call()
    return [each.key for each in reached if bool(each.key.blocking) == blocked]


@pytest.mark.parametrize("name", CALLS)
def test_no_batch_size_or_sequence_length_reaches_a_new_key(ops, name):
    def train(b, t):
        result = CALLS[name](ops, b, t)
        result.backward(torch.ones(result.shape))

    with instances.override(compiles=False) as reached:
        train(5, 20)
        first = list(reached)
        assert first
        for b, t in itertools.product(SIZES, SIZES):
            if b * t <= 17000:
                train(b, t)
                assert reached == first, (b, t)


def test_a_key_tells_dtypes_strides_and_absent_tensors(ops):
    def operands(*arguments):
        (key,) = keys_of(lambda: ops.rms_norm(*arguments))
        assert key.inner == "Looped" and key.fits_32_bits and not key.wide
        return sorted((o.dtype, o.stride) for o in key.operands if o.present)

    x, half = torch.ones(4, 24).half(), ("Float16", "One")
    assert operands(x) == [half, half]
    assert operands(x, torch.ones(24)) == [half, half, ("Float32", "One")]
    assert operands(x[:, ::2]) == [("Float16", "Any"), half]
    assert operands(x, torch.ones(1).expand(24)) == [half, half, ("Float32", "Zero")]


def test_lanes_lie_across_rows_where_rows_are_innermost(ops):
    x = torch.ones(20, 30)
    for tensor, dim, inner in [(x, 1, "Looped"), (x, 0, "Kept"), (x.T, 1, "Kept")]:
        (key,) = keys_of(lambda: ops.softmax(tensor, dim))  # noqa: B023
        assert key.inner == inner
        assert {operand.stride for operand in key.operands} == {"One"}


@pytest.mark.parametrize("size, length", [(1, 0), (2, 2), (8, 8), (9, 0)])
def test_only_a_short_named_last_axis_enters_the_key(ops, size, length):
    x = torch.ones(20, size)
    assert [key.length for key in keys_of(lambda: ops.rms_norm(x))] == [length]
    assert [key.length for key in keys_of(lambda: ops.softmax(x))] == [0]


@pytest.mark.parametrize(
    "size, loops", [(1, [1, 0]), (8, [8, 0]), (9, [0]), (16, [0]), (17, [])]
)
def test_short_rows_ask_for_a_blocked_kernel_of_their_size_then_of_any(
    ops, size, loops
):
    keys = keys_of(lambda: ops.rms_norm(torch.ones(20, size)), blocked=True)
    assert [key.loops[0] for key in keys] == loops


def far_apart(shape, strides):
    """Only the pages that are touched get memory."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    return torch.empty(span, dtype=torch.bfloat16).as_strided(shape, strides).zero_()


@pytest.mark.parametrize("last, fits", [(2**31 - 1, True), (2**31, False)])
def test_a_32_bit_key_is_never_chosen_past_2_to_the_31(ops, last, fits):
    x = far_apart((2, 10), (last - 9, 1))
    assert [key.fits_32_bits for key in keys_of(lambda: ops.rms_norm(x))] == [fits]


@pytest.mark.parametrize("stride, fits", [(2**31 - 1, True), (2**31, False)])
def test_a_gathered_axis_counts_towards_2_to_the_31(ops, stride, fits):
    x, weight = torch.ones(3, 2), far_apart((2,), (stride,))
    keys = keys_of(
        lambda: ops.multi_margin_loss(x, torch.ones(3).long(), weight=weight)
    )
    assert all(key.fits_32_bits for key in keys) == fits


def test_64_bit_keys_can_be_forced_on_small_tensors(ops):
    (key,) = keys_of(lambda: ops.rms_norm(torch.ones(2, 9)), allows_32_bits=False)
    assert not key.fits_32_bits


def test_a_cap_of_zero_reaches_no_key(ops):
    assert keys_of(lambda: ops.rms_norm(torch.ones(2, 9)), cap=0) == []
