"""The table of scans. Formulas are written in the formula language.

They see an element's inputs, and `before`, the result at the position before it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

from codegen.ir.folds import (
    AFFINE,
    AMAX,
    AMIN,
    LOG_SUM,
    PROD,
    RESTARTING,
    SUM,
    Fold,
    Formulas,
)
from runtime.dtypes import Kind


@dataclass(frozen=True, eq=False)
class ScanRule:
    name: str
    fold: Fold
    # The least kind that it computes in.
    least: Kind
    # The result at the element, and its derivative by `before` unless that is 1.
    step: str
    slope: str | None
    # For each input: its gradient, given that of the step as `grad`.
    gradients: Formulas

    def __repr__(self) -> str:
        return self.name


def _extreme(name: str, fold: Fold, beats: str) -> ScanRule:
    """As in torch, the last of equal elements gets the gradient."""
    takes = f"(x {beats} before) | (x != x)"
    step, gradients = f"where({takes}, x, before)", {"x": f"where({takes}, grad, 0.0)"}
    return ScanRule(name, fold, "bool", step, f"where({takes}, 0.0, 1.0)", gradients)


# Written out, so that no derivative of any order is NaN where `before` is -inf.
_SHIFT = "detach(where(isinf(maximum(before, x)), 0, maximum(before, x)))"
_WEIGHT = f"(exp(before - {_SHIFT}) + exp(x - {_SHIFT}))"
_NONZERO = f"where({_WEIGHT} == 0, 1, {_WEIGHT})"

CUMSUM = ScanRule("cumsum", SUM, "int", "before + x", None, {"x": "grad"})
RECURRENCE = ScanRule(
    "recurrence",
    AFFINE,
    "float",
    "a * before + x",
    "a",
    {"x": "grad", "a": "grad * before"},
)
# Those of one input.
SCANS = (
    CUMSUM,
    ScanRule("cumprod", PROD, "int", "before * x", "x", {"x": "grad * before"}),
    _extreme("cummax", AMAX, ">="),
    _extreme("cummin", AMIN, "<="),
    ScanRule(
        "logcumsumexp",
        LOG_SUM,
        "float",
        f"where({_WEIGHT} == 0, -inf, {_SHIFT} + log({_NONZERO}))",
        f"exp(before - {_SHIFT}) / {_NONZERO}",
        {"x": f"grad * exp(x - {_SHIFT}) / {_NONZERO}"},
    ),
)


@cache
def restarting(rule: ScanRule) -> ScanRule:
    """For kernels alone, so it has no gradient."""
    fold, inputs = RESTARTING[rule.fold], {"x": "", "a": ""}
    return replace(rule, fold=fold, gradients=inputs)
