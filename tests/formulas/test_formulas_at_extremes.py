"""Values and derived gradients hold from the least float32 to the largest."""

import sys
from pathlib import Path

import pytest
import torch
from oracle import Oracle
from unbuilt import Unbuilt

from codegen.ir.primitives import MATH_ROWS

sys.path.append(str(Path(__file__).resolve().parents[1] / "math"))
import primitive_samples as samples  # noqa: E402

_SIZES = [0, 1e-40, 1e-30, 1e-20, 1e-10, 1e-4, 0.5, 1, 3, 6, 20, 50, 89, 104, 1e4]
_SIZES += [1e10, 1e20, 1e30, torch.inf]
_COLUMN = torch.tensor([sign * size for size in _SIZES for sign in (1, -1)])
_POWERS = [f"a ** {power}" for power in (-3, -2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4)]
_REDUCTIONS = ["sum(a, D)", "mean(a, D)", "prod(a, D)", "var(a, D)", "std(a, D)"]
_REDUCTIONS += [f"norm(a, D, p={p})" for p in (0.5, 1, 2, 3, "inf")]


def _call(key):
    row = MATH_ROWS[key]
    given = [f"{n}={x}" for n, x in zip(samples.tensor_operands(key), "abc")]
    constants = samples.NUMBERS.get(key, {}) | dict(row.fixed)
    given += [
        f"{name}={value!r}" for name, value in constants.items() if value is not None
    ]
    return f"{row.name}({', '.join(given)})", "abc"[: len(samples.tensor_operands(key))]


_CALLS = dict(
    _call(key)
    for key, row in MATH_ROWS.items()
    if row.typing.name in ("FLOAT", "NUMERIC", "ORDERED") and not key.startswith("_")
    # Torch refuses to differentiate the first two, and may round the last only once.
    and key not in ("floor_divide", "heaviside", "addcmul")
) | dict.fromkeys(_POWERS + _REDUCTIONS, "a")


def _value_and_gradients(function, arguments, dtype):
    leaves = {n: x.to(dtype, copy=True).requires_grad_() for n, x in arguments.items()}
    result = function(**leaves)
    result = result[0] if isinstance(result, tuple) else result
    gradients = torch.autograd.grad(
        result.sum(), [*leaves.values()], materialize_grads=True
    )
    return dict(zip(["the result", *leaves], [result.detach(), *gradients]))


def _close(one, other):
    return one.isclose(other.float(), 1e-3, 1e-36)


@pytest.mark.parametrize("formula", _CALLS)
def test_a_finite_answer_of_torch_is_ours_too(formula):
    count = 3 if formula in _REDUCTIONS else len(_CALLS[formula])
    grid = torch.cartesian_prod(*[_COLUMN] * count).view(-1, count)
    # One zero anywhere changes how torch differentiates every row of a product.
    has_zero = (grid == 0).any(1)
    for part in (grid[has_zero], grid[~has_zero]):
        _check(formula, part)


def _check(formula, grid):
    names, reduces = _CALLS[formula], formula in _REDUCTIONS
    arguments = dict(zip(names, [grid] if reduces else grid.T))
    text = f"- func: f({', '.join(f'Tensor {name}' for name in names)}) -> Tensor\n"
    text += "  tensors: {a: 'float[N, D]'}\n" * reduces + f"  compute: {formula}\n"
    found = _value_and_gradients(Unbuilt(text).derived, arguments, torch.float32)
    narrow, wide = (
        _value_and_gradients(Oracle(text), arguments, dtype)
        for dtype in (torch.float32, torch.float64)
    )
    for label, expected in narrow.items():
        # Where torch's own float32 overflows or cancels on the way, ours may differ.
        known = expected.isfinite() & _close(expected, wide[label])
        if formula.startswith("expm1") and label == "a":
            # Torch's `result + 1` cancels even in float64.
            expected = grid[:, 0].exp()
        if formula.startswith("std"):
            # Torch's CPU kernel squares in float64, where these variances fit.
            variance = grid.double().var(1)
            fits = (variance == 0) | (variance > 1e-36) & (variance < 1e37)
            known &= fits if known.dim() == 1 else fits[:, None]
        if not reduces:
            known &= ~narrow["the result"].isnan()
            known &= ~samples.is_disputed_tie(
                formula, {"input": grid[:, 0], **dict(enumerate(grid.T[1:]))}
            )
        wrong = known & ~_close(found[label], expected)
        rows = wrong.view(len(grid), -1).any(1)
        shown = [x[rows][:4].tolist() for x in (grid, found[label], expected)]
        assert not wrong.any(), (label, int(wrong.sum()), shown)
