"""The table of folds: what a reduction carries, and how two partial results combine.

Formulas are written in the formula language. Those of one column are evaluated in order,
and later ones see the earlier; a name that is no field is a local.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from runtime.dtypes import Kind

Formulas = Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Fold:
    name: str
    # Each field, with its value over no elements. `lowest` and `highest` are the extremes
    # of the field's kind.
    identity: Formulas
    # The fields over a few elements `x`, which `sum` and its like reduce, and `n` counts.
    lift: Formulas
    # The fields over two parts, whose own are `a_<field>` and `b_<field>`.
    combine: Formulas
    # The field that the formula's function of this name gives.
    result: str = ""
    # The fields that are integers, whatever `x` is.
    integers: tuple[str, ...] = ()
    # Whether it also takes `at`, the position of `x`.
    locates: bool = False
    # Whether it also takes `a`, a factor for the elements before `x`.
    scales: bool = False
    # The fields after a part `a` and a few more elements, where that is cheaper than
    # `lift` and then `combine`.
    step: Formulas = field(default_factory=dict)
    # Formulas of two passes over `x`, each with its equal in the fields. The first pass's
    # reductions are given in `takes_over`, and are replaced only beside one of these.
    replaces: Formulas = field(default_factory=dict)
    takes_over: Formulas = field(default_factory=dict)
    # The fields from simpler folds: more passes, but less arithmetic.
    in_passes: Formulas = field(default_factory=dict)
    # Whether a CPU is quicker through `in_passes` even if nothing else reads the row again.
    costly: bool = False
    # Ends in `gradient`, that of `x` given the result's `grad`. An extreme needs none.
    gradient: Formulas = field(default_factory=dict)
    # A cheaper fold with the same result, for elements that come one by one and in order.
    in_order: Fold | None = None

    def field_kind(self, name: str, input_kind: Kind) -> Kind:
        return "int" if name in self.integers else input_kind

    def __repr__(self) -> str:
        return self.name


def _simple(name: str, result: str, identity: str, combine: str, **grad: str) -> Fold:
    columns = {result: identity}, {result: f"{name}(x)"}, {result: combine}
    return Fold(name, *columns, result, gradient=grad)


def _locating(name: str, identity: str, beats: str) -> Fold:
    """The first position of the extreme, in any order of visits. NaN beats all numbers."""
    loses = "<=" if beats == ">" else ">="
    in_order = Fold(
        f"first_{name}",
        identity={"value": identity, "position": "0"},
        lift={"value": "x", "position": "at"},
        combine={
            "wins": f"~(b_value {loses} a_value) & (a_value == a_value)",
            "value": "where(wins, b_value, a_value)",
            "position": "where(wins, b_position, a_position)",
        },
        result="position",
        integers=("position",),
        locates=True,
    )
    return Fold(
        name,
        identity={"value": identity, "position": "highest"},
        lift={"value": "x", "position": "at"},
        combine={
            "is_nan": "b_value != b_value",
            "was_nan": "a_value != a_value",
            "better": f"(b_value {beats} a_value) | (is_nan & ~was_nan)",
            "tied": "(b_value == a_value) | (is_nan & was_nan)",
            "wins": "better | (tied & (b_position < a_position))",
            "value": "where(wins, b_value, a_value)",
            "position": "where(wins, b_position, a_position)",
        },
        result="position",
        integers=("position",),
        locates=True,
        in_order=in_order,
    )


SUM = _simple("sum", "total", "0", "a_total + b_total", gradient="grad")
# The gradient is the product of the others, written so that its own derivative is right too.
PROD = _simple(
    "prod",
    "product",
    "1",
    "a_product * b_product",
    factor="where(x == 0, 1, x)",
    zeros="sum(where(x == 0, 1.0, 0.0))",
    nonzero="prod(factor)",
    rest="prod(where(x == 0, x, 1))",
    partner="sum(where(x == 0, x, 0)) - x",
    # Beside a zero it is 0, even where the others overflow.
    tame="where((zeros > 0) & isinf(nonzero), 0, nonzero)",
    at_zero="where(zeros == 1, nonzero, tame * where(zeros == 2, partner, 0))",
    gradient="grad * where(x != 0, tame * rest / factor, at_zero)",
)
AMAX = _simple("amax", "largest", "lowest", "maximum(a_largest, b_largest)")
AMIN = _simple("amin", "smallest", "highest", "minimum(a_smallest, b_smallest)")
ARGMAX = _locating("argmax", "lowest", ">")
ARGMIN = _locating("argmin", "highest", "<")

# Welford's variance, with Chan's rule for two parts. Equal elements never move the mean, so
# a constant row deviates from it by exactly 0. `rest` is what rounding took from the mean:
# without it, the variance would lose a digit for each that the mean has over the spread.
MOMENTS = Fold(
    "moments",
    identity={"count": "0", "mean": "0", "rest": "0", "squares": "0"},
    lift={
        "count": "n",
        "mean": "sum(x) / n",
        "gaps": "sum(x - mean)",
        "rest": "gaps / n",
        "about": "sum((x - mean) * (x - mean))",
        "squares": "where(isinf(about), about, about - gaps * rest)",
    },
    combine={
        "count": "a_count + b_count",
        "share": "b_count / maximum(count, 1)",
        "start": "where(a_count == 0, b_mean, a_mean)",
        "start_rest": "where(a_count == 0, b_rest, a_rest)",
        "gap": "(b_mean - start) + (b_rest - start_rest)",
        "moved": "gap * share + start_rest",
        "blend": "a_mean * (1 - share) + b_mean * share",
        "mean": "where(isfinite(gap), start + moved, blend)",
        "rest": "where(isfinite(gap), moved - (mean - start), 0)",
        "squares": "a_squares + b_squares + gap * share * a_count * gap",
    },
    replaces={"sum((x - sum(x) / n) * (x - sum(x) / n))": "squares"},
    takes_over={"sum(x) / n": "where(n > 0, mean, nan)"},
    in_passes={
        "count": "n",
        "guess": "sum(x) / n",
        "gaps": "sum(x - guess)",
        "about": "sum((x - guess) * (x - guess))",
        # About a mean that is less than their spread, the gaps round more than the guess did.
        "error": "where(isfinite(gaps / n) & (about <= n * guess * guess), gaps / n, 0)",
        "mean": "guess + error",
        "squares": "where(isinf(about), about, maximum(about - gaps * error, 0))",
    },
)

# Online softmax. `weight` is the sum of exp(x - shift).
_SHIFT = "where(isinf(top), 0, top)"
EXP_SUM = Fold(
    "exp_sum",
    identity={"top": "lowest", "weight": "0"},
    lift={"top": "amax(x)", "shift": _SHIFT, "weight": "sum(exp(x - shift))"},
    combine={
        "top": "maximum(a_top, b_top)",
        "shift": _SHIFT,
        "weight": "a_weight * exp(a_top - shift) + b_weight * exp(b_top - shift)",
    },
    step={
        "top": "maximum(a_top, amax(x))",
        "shift": _SHIFT,
        "weight": "a_weight * exp(a_top - shift) + sum(exp(x - shift))",
    },
    replaces={
        "sum(exp(x - amax(x)))": "where(isinf(top) & (n > 0), nan, weight)",
        "sum(exp(x - where(isinf(amax(x)), 0, amax(x))))": "weight",
    },
    takes_over={"amax(x)": "top"},
    # Unshifted by an infinite top, so that a later pass finds its own exp(x - top) here.
    in_passes={
        "top": "amax(x)",
        "weight": "where(isinf(top), exp(top), sum(exp(x - top)))",
    },
    costly=True,
)

LOG_SUM = _simple("log_sum", "level", "lowest", "logaddexp(a_level, b_level)")

# The steps `state = a * state + x`, composed. The product of many factors may reach 0 or
# infinity where no step does, and must not then turn a state into NaN.
AFFINE = Fold(
    "affine",
    identity={"state": "0", "factor": "1"},
    lift={"state": "x", "factor": "a"},
    combine={
        "scaled": "b_factor * a_state",
        "is_lost": "(scaled != scaled) & (b_factor == b_factor)",
        "state": "where(is_lost, a_state * copysign(1, b_factor), scaled) + b_state",
        "product": "a_factor * b_factor",
        "factor": "where(product == product, product, 0)",
    },
    result="state",
    scales=True,
)


def _restarting(fold: Fold) -> Fold:
    """For a scan within segments. Where `a` is 0, all that came before is dropped.

    A fold that takes factors has its own zeros, so there the sign is -0.0.
    """
    result = fold.result
    opens = "where((a == 0) & signbit(a), 0.0, 1.0)" if fold.scales else "a"
    combine = dict(fold.combine)
    combine[result] = f"where(b_open == 0, b_{result}, {combine[result]})"
    return Fold(
        f"restarting_{fold.name}",
        identity={**fold.identity, "open": "1"},
        lift={**fold.lift, result: "x", "open": opens},
        combine={**combine, "open": "a_open * b_open"},
        result=result,
        scales=True,
    )


RESTARTING = {f: _restarting(f) for f in (SUM, PROD, AMAX, AMIN, LOG_SUM, AFFINE)}

FOLDS = {
    fold.name: fold
    for fold in (
        SUM,
        PROD,
        AMAX,
        AMIN,
        ARGMAX,
        ARGMIN,
        MOMENTS,
        EXP_SUM,
        LOG_SUM,
        AFFINE,
        *RESTARTING.values(),
    )
}
