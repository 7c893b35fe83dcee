"""Every row of the table of primitives, from a formula through to its kernels."""

import itertools
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
from formula_support import BACK_ENDS, TOLERANCES

import codegen
from codegen.ir.primitives import MATH_ROWS

sys.path.append(str(Path(__file__).resolve().parents[1] / "math"))
import primitive_samples as samples  # noqa: E402

_ROWS_AN_OP = 8
_CLASSES = {torch.float64: "float", torch.int64: "int64", torch.bool: "bool"}
_PUBLIC = [key for key, row in MATH_ROWS.items() if not row.name.startswith("_")]
_WIDER = {
    # Torch's trigamma is good to ten digits only.
    ("the gradient of digamma's input", torch.float64): 1e-9,
    # Its two terms cancel near zero.
    ("the gradient of sinc's input", torch.float32): 1e-4,
}


def _batches():
    """By op name, the dtype and the rows of each op. Each row has its own arguments."""
    found = {}
    for dtype, label in _CLASSES.items():
        keys = [key for key in _PUBLIC if dtype in samples.dtypes(key)]
        for start in range(0, len(keys), _ROWS_AN_OP):
            found[f"rows_{label}_{start}"] = dtype, keys[start : start + _ROWS_AN_OP]
    return found


BATCHES = _batches()
# The rest is `full`: tests/math has every row's C++ and derivative on its own.
_QUICK = ("rows_float_0", "rows_int64_0")


def _call(key, dtype):
    row = MATH_ROWS[key]
    given = [f"{name}={key}_{name}" for name in samples.tensor_operands(key)]
    constants = samples.numbers(key, dtype) | dict(row.fixed)
    given += [f"{name}={value!r}" for name, value in constants.items()]
    return f"{row.name}({', '.join(given)})"


def _entry(name):
    dtype, keys = BATCHES[name]
    tensors = [f"{key}_{each}" for key in keys for each in samples.tensor_operands(key)]
    parameters = ", ".join(f"Tensor {tensor}" for tensor in tensors)
    classes = ", ".join(f'{tensor}: "{_CLASSES[dtype]}[N]"' for tensor in tensors)
    return (
        f"- func: formulas::{name}({parameters}) -> ({', '.join(['Tensor'] * len(keys))})\n"
        f"  tensors: {{{classes}}}\n"
        f"  compute: return {', '.join(_call(key, dtype) for key in keys)}\n"
    )


@cache
def _package(quick):
    return codegen.loads("".join(_entry(n) for n in BATCHES if (n in _QUICK) == quick))


def _operands(key, dtype, where):
    """The row's tensors by name, of one length for all rows."""
    if where == "typical":
        found = samples.typical(key, dtype, 131)
    else:
        found = samples.edges(key, dtype, samples.KINKS * dtype.is_floating_point)
    tensors = {name: found[name] for name in samples.tensor_operands(key)}
    divisor = MATH_ROWS[key].divisor or "other" * (key == "div_floor")
    if divisor and dtype == torch.int64:
        # Torch itself traps on the least integer over -1.
        safe = (tensors[divisor] != 0) & (tensors["input"] != -(2**63))
        tensors[divisor] = tensors[divisor].where(safe, 3)
    count = 131 if where == "typical" else len(samples.KINKS) ** 3
    return {name: x[torch.arange(count) % len(x)] for name, x in tensors.items()}


def _gradients(result, leaves):
    weights = (torch.arange(len(result)) % 3 + 1).to(result.dtype)
    return torch.autograd.grad(
        result, leaves, weights, retain_graph=True, materialize_grads=True
    )


def _assert_close(found, expected, label):
    if not expected.is_floating_point():
        assert found.dtype == expected.dtype and found.equal(expected), label
        return
    tolerance = _WIDER.get((label, found.dtype), TOLERANCES[found.dtype])
    torch.testing.assert_close(
        found.double(),
        expected,
        rtol=tolerance,
        atol=tolerance / 10,
        equal_nan=True,
        msg=lambda text: f"{label}: {text}",
    )


def _check_row(key, result, operands):
    wide = {
        name: x.detach().double().requires_grad_() if x.is_floating_point() else x
        for name, x in operands.items()
    }
    numbers = samples.numbers(key, wide["input"].dtype)
    expected = samples.torch_function(key, wide | numbers)
    _assert_close(result.detach(), expected.detach(), key)
    if not expected.requires_grad:
        return
    found = _gradients(result, list(operands.values()))
    if key in ("floor_divide", "heaviside"):
        # Torch refuses to differentiate these steps.
        assert not any(gradient.any() for gradient in found)
        return
    wanted = _gradients(expected, list(wide.values()))
    agreed = ~samples.is_disputed_tie(key, wide)
    if key == "digamma":
        # At the negative poles, torch's sine misses zero and gives a finite slope.
        poles = expected.isnan()
        assert found[0][poles].isposinf().all()
        agreed &= ~poles
    for name, ours, theirs in zip(operands, found, wanted):
        _assert_close(ours[agreed], theirs[agreed], f"the gradient of {key}'s {name}")


def test_every_public_row_is_in_an_op():
    assert {key for _, keys in BATCHES.values() for key in keys} == set(_PUBLIC)


@pytest.mark.parametrize("label, dtype", _WIDER)
def test_a_wider_tolerance_still_catches_a_small_error(label, dtype):
    exact = torch.linspace(0.5, 2, 5, dtype=torch.float64)
    _assert_close(exact.to(dtype), exact, label)
    error = {torch.float64: 2e-9, torch.float32: 2e-4}[dtype]
    with pytest.raises(AssertionError):
        _assert_close((exact * (1 + error)).to(dtype), exact, label)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.full] * (n not in _QUICK)) for n in BATCHES],
)
def test_values_and_derivatives_match_torch(name, back_end):
    (widest, keys), function = BATCHES[name], getattr(_package(name in _QUICK), name)
    dtypes = [widest, *[torch.float32] * widest.is_floating_point]
    for dtype, where in itertools.product(dtypes, ["typical", "edges"]):
        rows = [_operands(key, dtype, where) for key in keys]
        tensors = [x for operands in rows for x in operands.values()]
        with BACK_ENDS[back_end]():
            results = function(
                *(x.requires_grad_(x.is_floating_point()) for x in tensors)
            )
            results = results if len(keys) > 1 else [results]
            for key, result, operands in zip(keys, results, rows, strict=True):
                _check_row(key, result, operands)
