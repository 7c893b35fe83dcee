"""The table's text, evaluated with torch, against torch's own functions and autograd."""

import math
import string
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from primitive_samples import (
    INF,
    KINKS,
    NUMBERS,
    dtypes,
    edges,
    is_disputed_tie,
    tensor_operands,
    torch_function,
    typical,
    with_true_slope,
)

from codegen.ir.primitive import Typing
from codegen.ir.primitives import MATH_ROWS

DIFFERENTIABLE = [
    key
    for key, row in MATH_ROWS.items()
    if row.typing in (Typing.FLOAT, Typing.NUMERIC, Typing.ORDERED)
    # Torch gives the first no derivative, and the second is itself one.
    and key not in ("heaviside", "_trigamma")
]


def tensor(x):
    return x if torch.is_tensor(x) else torch.tensor(x, dtype=torch.float64)


def evaluate(text, names):
    functions = {
        row.name: lambda *operands, key=key: apply(key, operands)
        for key, row in MATH_ROWS.items()
        if key == row.name
    }
    functions["where"] = lambda c, a, b: torch.where(c, tensor(a), tensor(b))
    return eval(
        text, {"inf": INF, "nan": math.nan, "pi": math.pi, **functions, **names}
    )


class ByTheTable(torch.autograd.Function):
    """The value of the row's formula, or else torch's, with the row's derivatives."""

    @staticmethod
    def forward(context, key, *operands):
        names = dict(zip(MATH_ROWS[key].operands, operands, strict=True))
        formula = MATH_ROWS[key].formula
        result = evaluate(formula, names) if formula else torch_function(key, names)
        context.key, context.names = key, {**names, "result": result.clone()}
        return result

    @staticmethod
    def backward(context, grad):
        row, names = MATH_ROWS[context.key], {**context.names, "grad": grad}
        texts = [row.derivatives.get(name) for name in row.operands]
        return None, *[evaluate(text, names) if text else None for text in texts]


def apply(key, operands):
    row, operands = MATH_ROWS[key], [tensor(x) for x in operands]
    if row.formula and not row.derivatives:
        return evaluate(row.formula, dict(zip(row.operands, operands, strict=True)))
    return ByTheTable.apply(key, *operands)


def by_the_table(key, operands):
    return apply(key, [operands[name] for name in MATH_ROWS[key].operands])


def by_spelling(key, operands):
    text = MATH_ROWS[key].torch.format(**{name: name for name in operands})
    return with_true_slope(key, eval(text, {"torch": torch, "F": F, **operands}))


def gradients(function, key, operands):
    names = [name for name in tensor_operands(key) if name != "reciprocal"]
    leaves = {name: operands[name].clone().requires_grad_() for name in names}
    result = function(key, operands | leaves)
    grad = torch.linspace(0.5, 1.5, len(result), dtype=result.dtype)
    return torch.autograd.grad(result, [*leaves.values()], grad, materialize_grads=True)


def assert_close(actual, expected, operands):
    assert actual.dtype == expected.dtype
    close = actual.double().isclose(expected.double(), 1e-12, 1e-14, equal_nan=True)
    shown = [x for x in (*operands.values(), actual, expected) if torch.is_tensor(x)]
    assert close.all(), [x[~close][:4].tolist() for x in shown]


def oracle_for_gradients(key, operands):
    if key == "_sqrt_flat_at_zero":
        return by_spelling(key, operands)
    if key == "floor_divide":
        # Torch differentiates it only under this name.
        return torch.div(*operands.values(), rounding_mode="floor")
    return torch_function(key, operands)


@pytest.mark.parametrize("key", MATH_ROWS)
def test_a_row_is_well_formed(key):
    row = MATH_ROWS[key]
    assert bool(row.cpp) != bool(row.formula)
    assert {*row.derivatives, row.divisor} <= {*row.operands, None}
    for text in (row.cpp, row.cpp_int, row.torch):
        fields = {field for _, field, _, _ in string.Formatter().parse(text or "")}
        assert fields <= {*row.operands, None}
    twins = [other for other in MATH_ROWS.values() if other.name == row.name]
    forms = [(other.fixed, other.operands) for other in twins]
    assert forms.count((row.fixed, row.operands)) == 1


def test_aliases_are_torchs_own():
    for row in MATH_ROWS.values():
        for alias in row.aliases:
            assert hasattr(torch, alias) or hasattr(torch.special, alias)


@pytest.mark.parametrize("key", MATH_ROWS)
def test_the_torch_spelling_is_torchs_function(key):
    dtype = torch.float64 if torch.float64 in dtypes(key) else dtypes(key)[0]
    for operands in (typical(key, dtype, 256), edges(key, dtype)):
        assert_close(
            by_spelling(key, operands), torch_function(key, operands), operands
        )


@pytest.mark.parametrize("key", [key for key, row in MATH_ROWS.items() if row.formula])
def test_a_formula_gives_torchs_values(key):
    for operands in (typical(key, torch.float64, 256), edges(key, torch.float64)):
        assert_close(
            by_the_table(key, operands), torch_function(key, operands), operands
        )


@pytest.mark.parametrize("key", NUMBERS)
def test_the_torch_spelling_takes_tensors_for_numbers(key):
    operands = typical(key, torch.float64, 256)
    tensors = {name: tensor(x).expand(256) for name, x in operands.items()}
    assert_close(by_spelling(key, tensors), torch_function(key, operands), operands)


@pytest.mark.parametrize("decimals", [-2, 0, 3])
def test_round_takes_decimals_of_either_sign(decimals):
    operands = {"input": torch.linspace(-450, 450, 703).double(), "decimals": decimals}
    assert by_the_table("round_decimals", operands).equal(torch.round(**operands))


@pytest.mark.parametrize("key", DIFFERENTIABLE)
def test_gradients_are_autograds_at_ties_and_bounds_too(key):
    corners = edges(key, torch.float64, [*KINKS, 1000.0, -1000.0])
    if (disputed := is_disputed_tie(key, corners)).any():
        # The next test pins the table's rule there.
        corners = {name: x[~disputed] for name, x in corners.items()}
    for operands in (typical(key, torch.float64, 256), corners):
        expected = gradients(oracle_for_gradients, key, operands)
        for function in (by_the_table, by_spelling):
            for actual, wanted in zip(gradients(function, key, operands), expected):
                assert_close(actual, wanted, operands)


def test_a_slope_that_is_right_only_in_float32_is_caught(monkeypatch):
    formula = f"relu6(input + 3) * {torch.tensor(1 / 6).item()}"
    planted = replace(MATH_ROWS["hardsigmoid"], formula=formula)
    monkeypatch.setitem(MATH_ROWS, "hardsigmoid", planted)
    with pytest.raises(AssertionError):
        test_gradients_are_autograds_at_ties_and_bounds_too("hardsigmoid")


@pytest.mark.parametrize("key", ["clamp", "clamp_min", "clamp_max", "fmax", "fmin"])
def test_a_tie_gives_the_whole_gradient_to_input(key):
    to_input, *to_others = gradients(
        by_the_table, key, edges(key, torch.float64, [1.0])
    )
    assert to_input == 0.5 and not any(to_others)


def test_the_norms_square_root_is_flat_at_zero():
    operands = {"input": torch.tensor([0.0, 4.0], dtype=torch.float64)}
    assert gradients(by_the_table, "_sqrt_flat_at_zero", operands)[0].tolist() == [
        0,
        1.5 / 4,
    ]
