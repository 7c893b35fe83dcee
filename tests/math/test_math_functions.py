"""Every row's C++, on scalars and on vectors, against torch in float64."""

import pytest
import torch
from math_harness import CPP_ROWS, KINDS, assert_same, ulps
from primitive_samples import anywhere, edges, torch_function, typical

from codegen.ir.primitives import MATH_ROWS

FORMS = ("scalar", "vector")
EXACT = """add sub mul neg div reciprocal floor ceil trunc round abs sign
    copysign heaviside fmod div_trunc _clamp_finite""".split()
# The worst error, in ulps, of each polynomial for Vec<float>, whatever torch's own is.
BOUNDS = {
    **dict.fromkeys("exp exp2 expm1 log log2 log10 log1p sin cos tanh erf".split(), 2),
    **dict.fromkeys(
        "asin acos atan sinh cosh pow hypot tan asinh acosh atanh rsqrt".split(), 2
    ),
    **dict.fromkeys("atan2 sigmoid _softplus".split(), 3),
}
# The C library's own documented errors, where they are larger than two ulps.
LIBM_BOUNDS = {"erfc": 3, "lgamma": 7}


def rows(wanted):
    chosen = [(key, dtype) for key, dtype in CPP_ROWS if wanted(key, dtype)]
    ids = [f"{key}-{KINDS[dtype]}" for key, dtype in chosen]
    return pytest.mark.parametrize("key, dtype", chosen, ids=ids)


def is_exact(key, dtype):
    gives_bool = MATH_ROWS[key].typing.name in ("COMPARE", "PREDICATE")
    return key in EXACT or gives_bool or not dtype.is_floating_point


def samples(key, dtype):
    return [
        typical(key, dtype, 1 << 14),
        anywhere(key, dtype, 1 << 15),
        edges(key, dtype),
    ]


def trigamma(x):
    """By the zeta function, since torch's own is good to ten digits only."""
    series = torch.special.zeta(2, x.where(x >= 0, 1 - x).nan_to_num(1, 1e300))
    pole = torch.pi / torch.sin(torch.pi * (x - x.round()))
    return series.where(x >= 0, pole * pole - series)


def trusted(key, operands):
    """Torch's answer, by another route where its kernel traps or loses all accuracy."""
    x, *others = operands.values()
    if key == "ndtr":
        return torch.erfc(-x * 0.5**0.5) / 2
    if key == "_trigamma":
        return trigamma(x.double()).to(x.dtype)
    if key in ("sinh", "cosh"):
        return torch_function(key, {"input": x.double()}).to(x.dtype)
    if x.dtype == torch.int64 and MATH_ROWS[key].divisor:
        (y,) = others
        safe = torch_function(
            key, {"input": x, "other": y.where((y != 0) & (y != -1), 1)}
        )
        return torch.where(y == 0, 0, torch.where(y == -1, -safe, safe))
    if key in ("fmod", "remainder"):
        # Strided operands take torch's scalar loop, which is right for huge quotients too.
        operands = {name: v.repeat_interleave(2)[::2] for name, v in operands.items()}
    return torch_function(key, operands)


def exact_value(key, operands):
    return trusted(key, {name: x.double() for name, x in operands.items()})


@rows(is_exact)
def test_exact_functions_equal_torch(harness, key, dtype):
    for operands in samples(key, dtype):
        for form in FORMS:
            actual = harness.row(form, key, *operands.values())
            assert_same(actual, trusted(key, operands), *operands.values())


def worst_nearby(errors, x):
    """For each element, the worst error among inputs of the same sign and exponent."""
    group = (x.float().view(torch.int32) >> 23).long() + 256
    return errors.new_zeros(512).scatter_reduce(0, group, errors, "amax")[group]


def assert_accurate(key, compute):
    """`compute` takes a form and the float32 operands."""
    parts = samples(key, torch.float32)
    operands = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    exact = exact_value(key, operands)
    torchs = ulps(trusted(key, operands), exact)
    # Where torch gives NaN for a number, that element is excused and no other.
    nearby = worst_nearby(torchs.nan_to_num(posinf=0), operands["input"])
    allowed = (2 * nearby.maximum(torchs)).clamp(min=LIBM_BOUNDS.get(key, 2))
    if key.startswith("logaddexp"):
        # The two terms cancel, so either side's worst case near 0 is a matter of luck.
        allowed = allowed.where(exact.abs().nan_to_num(1) >= 0.5, 2 * allowed)
    for form in FORMS:
        wrong = ulps(compute(form, *operands.values()), exact) > allowed
        assert not wrong.any(), (
            form,
            [x[wrong][:4].tolist() for x in operands.values()],
        )


@rows(lambda key, dtype: dtype == torch.float32 and not is_exact(key, dtype))
def test_float32_is_within_two_ulps_or_twice_torchs_error(harness, key, dtype):
    assert_accurate(key, lambda form, *operands: harness.row(form, key, *operands))


@pytest.mark.parametrize(
    "key, where, error",
    [
        ("exp", lambda x: x > 80, 4),
        ("erfc", lambda x: x > 2, 5),
        ("lgamma", lambda x: x > 4, 9),
        ("logaddexp", lambda x, y: torch.logaddexp(x, y).abs() < 0.5, 9),
        ("remainder", lambda x, y: x.abs() > 1e30, 4),
        ("sinh", lambda x: x > 64, 4),
    ],
)
def test_a_few_ulps_are_caught_where_an_allowance_applies(key, where, error):
    def rounded(form, *operands):
        named = dict(zip(MATH_ROWS[key].operands, operands))
        return exact_value(key, named).float()

    def planted(form, *operands):
        right = rounded(form, *operands)
        wrong = (right.view(torch.int32) + error).view(torch.float32)
        return wrong.where(where(*operands) & wrong.isfinite(), right)

    assert_accurate(key, rounded)
    with pytest.raises(AssertionError):
        assert_accurate(key, planted)


@rows(lambda key, dtype: dtype.is_floating_point and not is_exact(key, dtype))
def test_values_and_edges_are_close_to_torch(harness, key, dtype):
    tolerance = 32 * torch.finfo(dtype).eps
    for operands in (typical(key, dtype, 1 << 12), edges(key, dtype)):
        expected = trusted(key, operands)
        for form in FORMS:
            actual = harness.row(form, key, *operands.values())
            close = actual.isclose(expected, tolerance, tolerance, equal_nan=True)
            shown = (*operands.values(), actual, expected)
            assert close.all(), (form, [x[~close][:4].tolist() for x in shown])


@pytest.mark.parametrize("key", BOUNDS)
def test_polynomials_keep_their_bounds_and_the_sign_of_zero(harness, key):
    for operands in samples(key, torch.float32):
        actual, exact = harness.row("vector", key, *operands.values()), exact_value(
            key, operands
        )
        assert ulps(actual, exact).max() <= BOUNDS[key]
        assert_same(actual[exact == 0], exact[exact == 0].float())


@pytest.mark.full
@pytest.mark.parametrize(
    "key", [key for key in BOUNDS if len(MATH_ROWS[key].operands) == 1]
)
def test_polynomials_keep_their_bounds_in_a_dense_sweep(harness, key):
    """Every number from 1/16 to 16, where the polynomials meet, and one in 251 of the rest."""
    chunk = 1 << 20
    dense = [
        torch.arange(start, start + chunk)
        for start in range(123 << 23, 131 << 23, chunk)
    ]
    sparse = torch.arange(0, 1 << 31, 251).split(chunk)
    for bits in sparse if harness.server else (*dense, *sparse):
        for x in (bits.int().view(torch.float32), -bits.int().view(torch.float32)):
            errors = ulps(
                harness.row("vector", key, x * 1), exact_value(key, {"input": x})
            )
            assert errors.max() <= BOUNDS[key], float(x[errors.argmax()])


def test_pow_is_accurate_up_to_overflow(harness):
    base = torch.linspace(0.5, 2, 1 << 14)
    for goal in (-140, -100, 127):
        exponent = (goal / base.double().log2()).float()
        exact = base.double() ** exponent.double()
        assert ulps(harness.row("vector", "pow", base, exponent), exact).max() <= 2


def test_ndtr_keeps_relative_accuracy_in_its_tail(harness):
    x = torch.linspace(-12, 0, 1 << 14)
    errors = ulps(harness.row("vector", "ndtr", x), exact_value("ndtr", {"input": x}))
    # One ulp of x moves the true value by x * x ulps.
    assert (errors <= 5 + x * x).all()


def test_dividing_by_a_reciprocal_rounds_as_dividing_does(harness):
    operands = typical("_divide_by", torch.float32, 1 << 16)
    actual = harness.row("vector", "_divide_by", *operands.values())
    assert_same(actual, operands["input"] / operands["other"])


@pytest.mark.parametrize("key", ["sin", "cos", "tan"])
def test_a_huge_angle_leaves_its_neighbours_alone(harness, key):
    x = torch.linspace(-9, 9, 1024)
    mixed = x.clone()
    mixed[::2] = 1e30
    assert_same(
        harness.row("vector", key, mixed)[1::2], harness.row("vector", key, x)[1::2]
    )


@pytest.mark.parametrize(
    "x, underflows", [(-torch.inf, 0), (-1e9, 0), (-1e4, 0), (-100, 1)]
)
def test_exp_of_a_masked_score_does_not_underflow(harness, x, underflows):
    """Underflow is what stalls the processor. A subnormal result cannot avoid it."""
    assert (
        harness.map("exp_underflows", torch.float32, torch.full([16], float(x)))[0]
        == underflows
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fma_rounds_once(harness, form, dtype):
    eps = torch.finfo(dtype).eps
    a, b, c = torch.tensor([[1 + eps], [1 - eps], [-1]], dtype=dtype)
    assert harness.map(f"{form}_fma_{KINDS[dtype]}", dtype, a, b, c) == -eps * eps
