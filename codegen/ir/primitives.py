"""The table of pointwise functions: a new one is one more row.

A row is either C++ with its derivatives, which are autograd's down to ties and bounds,
or a formula over other rows. Names that start with `_` are not for users. Where torch
takes a parameter only as a number, the row spells the function out, so that a tensor
serves too.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from codegen.ir.bit_rows import BIT_ROWS
from codegen.ir.primitive import Primitive, Typing

Fixed = Mapping[str, str | bool | None]

FLOAT, NUMERIC, ORDERED = Typing.FLOAT, Typing.NUMERIC, Typing.ORDERED
COMPARE, PREDICATE, LOGICAL = Typing.COMPARE, Typing.PREDICATE, Typing.LOGICAL
BITWISE, INTEGER = Typing.BITWISE, Typing.INTEGER


def _row(
    call: str,
    typing: Typing,
    *derivatives: str,
    key: str | None = None,
    module: str = "torch",
    torch: str | None = None,
    cpp: str | None = None,
    cpp_int: str | None = None,
    formula: str | None = None,
    fixed: Fixed | None = None,
    aliases: str = "",
    cost: int = 1,
    divisor: str | None = None,
) -> Primitive:
    """A row that, unless told otherwise, calls `math::<key>` and `<module>.<name>`.

    `derivatives` go with the operands, in order.
    """
    bare = Primitive("", call, typing, "", fixed=fixed or {})
    key = key or bare.name
    operands = ", ".join(f"{{{operand}}}" for operand in bare.operands)
    return replace(
        bare,
        key=key,
        torch=torch or f"{module}.{bare.name}({operands})",
        cpp=None if formula else cpp or f"math::{key.lstrip('_')}({operands})",
        cpp_int=cpp_int,
        formula=formula,
        derivatives=dict(zip(bare.operands, derivatives, strict=False)),
        aliases=tuple(aliases.split()),
        cost=cost,
        divisor=divisor,
    )


def _operator(
    name: str, symbol: str, typing: Typing, *derivatives: str, aliases: str = ""
) -> Primitive:
    """A row that C++ and Python spell with the same operator."""
    spelling = f"{{input}} {symbol} {{other}}"
    wrapping = f"math::{name}({{input}}, {{other}})" if typing is NUMERIC else None
    return _row(
        f"{name}(input, other)",
        typing,
        *derivatives,
        torch=spelling,
        cpp=spelling,
        cpp_int=wrapping,
        aliases=aliases,
    )


def _nan_to_num(key: str, *absent: str) -> Primitive:
    """An infinity that is given no replacement becomes the largest finite number."""
    formula = "_clamp_finite(input)"
    torch = "torch.nan_to_num({input})"
    for name, infinity in (("posinf", "inf"), ("neginf", "-inf")):
        if name not in absent:
            formula = f"where(input == {infinity}, {name}, {formula})"
            torch = f"torch.where(torch.is{name}({{input}}), {{{name}}}, {torch})"
    return _row(
        "nan_to_num(input, nan=0.0, posinf=None, neginf=None)",
        FLOAT,
        key=key,
        formula=f"where(isnan(input), nan, {formula})",
        torch=f"torch.where(torch.isnan({{input}}), {{nan}}, {torch})",
        fixed=dict.fromkeys(absent),
    )


_LN2, _LN10 = math.log(2), math.log(10)
_ERF_SLOPE = 2 / math.sqrt(math.pi)
_NORMAL_DENSITY = f"{1 / math.sqrt(2 * math.pi)} * exp(-0.5 * input * input)"
# The tanh form of gelu is input * sigmoid(a * input + b * input**3).
_GELU_A = math.sqrt(8 / math.pi)
_GELU_B = 0.044715 * _GELU_A
_GELU_INNER = f"(input * ({_GELU_A} + {_GELU_B} * (input * input)))"
# Its sigmoid s and 1 - s are these two, in some order. Subtracting would lose the tail.
_GELU_DECAY = f"exp(where(input < 0, {_GELU_INNER}, -{_GELU_INNER}))"
_GELU_HIGH = f"reciprocal(1 + {_GELU_DECAY})"
_GELU_LOW = f"({_GELU_DECAY} * {_GELU_HIGH})"
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_RADIUS_SQUARED = "(input * input + other * other)"
_DIV = "div(input, other, rounding_mode=None)"
_CLAMP = "clamp(input, min=None, max=None)"
_GELU = "gelu(input, approximate='none')"

# fmt: off
_ROWS = (
    # Arithmetic.
    _operator("add", "+", NUMERIC, "grad", "grad"),
    _operator("sub", "-", NUMERIC, "grad", "-grad", aliases="subtract"),
    _row("add(input, other, alpha=1)", NUMERIC, key="add_alpha",
         formula="input + alpha * other", torch="torch.add({input}, {alpha} * {other})"),
    _row("sub(input, other, alpha=1)", NUMERIC, key="sub_alpha", aliases="subtract",
         formula="input - alpha * other", torch="torch.sub({input}, {alpha} * {other})"),
    _operator("mul", "*", NUMERIC, "grad * other", "grad * input", aliases="multiply"),
    _row("neg(input)", NUMERIC, "-grad", torch="-{input}", cpp="-{input}",
         cpp_int="math::neg({input})", aliases="negative"),
    _row(_DIV, FLOAT, "grad / other", "-grad * (result / other)",
         torch="{input} / {other}", cpp="{input} / {other}",
         fixed={"rounding_mode": None}, aliases="divide true_divide", cost=8),
    _row(_DIV, NUMERIC, key="div_floor", formula="floor_divide(input, other)",
         torch="torch.div({input}, {other}, rounding_mode='floor')",
         fixed={"rounding_mode": "floor"}, aliases="divide"),
    _row(_DIV, NUMERIC, key="div_trunc",
         torch="torch.div({input}, {other}, rounding_mode='trunc')",
         fixed={"rounding_mode": "trunc"}, aliases="divide", cost=10, divisor="other"),
    _row("floor_divide(input, other)", NUMERIC,
         torch="torch.div({input}, {other}, rounding_mode='floor')",
         cost=40, divisor="other"),
    _row("remainder(input, other)", NUMERIC,
         "grad", "-grad * floor_divide(input, other)",
         torch="{input} % {other}", cost=25, divisor="other"),
    _row("fmod(input, other)", NUMERIC, "grad", "-grad * trunc(input / other)",
         cost=20, divisor="other"),
    _row("pow(input, exponent)", NUMERIC,
         "where(exponent == 0, 0, grad * (exponent * pow(input, exponent - 1)))",
         "where((input == 0) & (exponent >= 0), 0, grad * (result * log(input)))",
         torch="{input} ** {exponent}", cost=50),
    _row("square(input)", NUMERIC, formula="input * input"),
    _row("reciprocal(input)", FLOAT, "-grad * (result * result)", cost=8),
    _row("sqrt(input)", FLOAT, "grad / (2 * result)", cost=10),
    _row("rsqrt(input)", FLOAT, "-0.5 * grad * (result * result * result)", cost=12),
    _row("hypot(input, other)", FLOAT,
         "grad * (input / result)", "grad * (other / result)", cost=40),
    _row("lerp(input, end, weight)", FLOAT,
         "grad * (1 - weight)", "grad * weight", "grad * (end - input)", cost=6),
    _row("addcmul(input, tensor1, tensor2, value=1)", NUMERIC,
         formula="input + value * tensor1 * tensor2",
         torch="torch.add({input}, {value} * {tensor1} * {tensor2})"),
    _row("addcdiv(input, tensor1, tensor2, value=1)", FLOAT,
         formula="input + value * tensor1 / tensor2",
         torch="torch.add({input}, {value} * {tensor1} / {tensor2})"),
    _row("deg2rad(input)", FLOAT, formula="input * (pi / 180)"),
    _row("rad2deg(input)", FLOAT, formula="input * (180 / pi)"),

    # Exponentials and logarithms.
    _row("exp(input)", FLOAT, "grad * result", cost=13),
    _row("exp2(input)", FLOAT, f"grad * result * {_LN2}", cost=11),
    _row("ldexp(input, other)", FLOAT, formula="input * exp2(other)",
         torch="torch.mul({input}, torch.exp2({other}))"),
    _row("expm1(input)", FLOAT, "grad * exp(input)", cost=18),
    _row("log(input)", FLOAT, "grad / input", cost=18),
    _row("log2(input)", FLOAT, f"grad / (input * {_LN2})", cost=18),
    _row("log10(input)", FLOAT, f"grad / (input * {_LN10})", cost=18),
    _row("log1p(input)", FLOAT, "grad / (input + 1)", cost=24),
    _row("logaddexp(input, other)", FLOAT,
         "grad * sigmoid(input - other)", "grad * sigmoid(other - input)", cost=32),
    _row("logaddexp2(input, other)", FLOAT,
         f"grad * sigmoid((input - other) * {_LN2})",
         f"grad * sigmoid((other - input) * {_LN2})", cost=42),
    _row("xlogy(input, other)", FLOAT,
         "where((input == 0) & (other <= 0), 0, grad * log(other))",
         "grad * input / other", cost=22),
    _row("xlog1py(input, other)", FLOAT,
         "where((input == 0) & (other <= -1), 0, grad * log1p(other))",
         "grad * input / (other + 1)", module="torch.special", cost=28),

    # Trigonometric and hyperbolic functions.
    _row("sin(input)", FLOAT, "grad * cos(input)", cost=18),
    _row("cos(input)", FLOAT, "-grad * sin(input)", cost=18),
    _row("tan(input)", FLOAT, "grad * (1 + result * result)", cost=60),
    _row("asin(input)", FLOAT, "grad * rsqrt((1 - input) * (1 + input))",
         aliases="arcsin", cost=30),
    _row("acos(input)", FLOAT, "-grad * rsqrt((1 - input) * (1 + input))",
         aliases="arccos", cost=30),
    _row("atan(input)", FLOAT, "grad / (input * input + 1)", aliases="arctan", cost=25),
    _row("atan2(input, other)", FLOAT,
         f"where({_RADIUS_SQUARED} == 0, 0, grad / {_RADIUS_SQUARED} * other)",
         f"where({_RADIUS_SQUARED} == 0, 0, grad / {_RADIUS_SQUARED} * -input)",
         aliases="arctan2", cost=35),
    _row("sinc(input)", FLOAT,
         "where(input == 0, 0, grad * (cos(pi * input) - result) / input)", cost=30),
    _row("sinh(input)", FLOAT, "grad * cosh(input)", cost=30),
    _row("cosh(input)", FLOAT, "grad * sinh(input)", cost=22),
    _row("tanh(input)", FLOAT, "grad * (1 - result * result)", cost=25),
    _row("asinh(input)", FLOAT, "grad * rsqrt(input * input + 1)",
         aliases="arcsinh", cost=80),
    _row("acosh(input)", FLOAT, "grad * rsqrt(input * input - 1)",
         aliases="arccosh", cost=80),
    _row("atanh(input)", FLOAT, "grad / ((1 - input) * (1 + input))",
         aliases="arctanh", cost=50),

    # Special functions.
    _row("erf(input)", FLOAT, f"grad * {_ERF_SLOPE} * exp(-input * input)", cost=28),
    _row("erfc(input)", FLOAT, f"grad * {-_ERF_SLOPE} * exp(-input * input)", cost=200),
    _row("erfinv(input)", FLOAT, f"grad * {1 / _ERF_SLOPE} * exp(result * result)",
         cost=1000),
    _row("ndtr(input)", FLOAT, f"grad * ({_NORMAL_DENSITY})",
         module="torch.special", cost=24),
    _row("lgamma(input)", FLOAT, "grad * digamma(input)", aliases="gammaln", cost=500),
    _row("digamma(input)", FLOAT, "grad * _trigamma(input)", aliases="psi", cost=500),
    _row("_trigamma(input)", FLOAT, torch="torch.polygamma(1, {input})", cost=500),
    _row("logit(input, eps=None)", FLOAT,
         "where((input < 0) | (input > 1), nan, grad / (input * (1 - input)))",
         fixed={"eps": None}, cost=28),
    _row("logit(input, eps=None)", FLOAT, key="logit_eps",
         formula="logit(where(input < eps, eps, where(input > 1 - eps, 1 - eps, input)))",
         torch="torch.logit(torch.where({input} < {eps}, {eps},"
         " torch.where({input} > 1 - {eps}, 1 - {eps}, {input})))"),

    # Activations.
    _row("sigmoid(input)", FLOAT, "grad * (result * (1 - result))",
         aliases="expit", cost=18),
    _row("silu(input)", FLOAT,
         "grad * (sigmoid(input) * (1 + input * (1 - sigmoid(input))))",
         module="F", formula="input * sigmoid(input)"),
    _row(_GELU, FLOAT, f"grad * (ndtr(input) + input * ({_NORMAL_DENSITY}))",
         module="F", formula="input * ndtr(input)", fixed={"approximate": "none"}),
    _row(_GELU, FLOAT,
         f"grad * (where(input < 0, {_GELU_LOW}, {_GELU_HIGH}) + {_GELU_LOW} * {_GELU_HIGH}"
         f" * input * ({_GELU_A} + {3 * _GELU_B} * (input * input)))",
         key="gelu_tanh", formula=f"input * sigmoid{_GELU_INNER}",
         torch="F.gelu({input}, approximate='tanh')", fixed={"approximate": "tanh"}),
    _row("_softplus(input)", FLOAT, "grad * sigmoid(input)",
         torch="torch.neg(F.logsigmoid(-{input}))", cost=28),
    _row("softplus(input, beta=1.0, threshold=20.0)", FLOAT,
         torch="torch.where({input} * {beta} > {threshold}, {input},"
         " -F.logsigmoid(-{input} * {beta}) / {beta})",
         formula="where(input * beta > threshold, input, _softplus(input * beta) / beta)"),
    _row("logsigmoid(input)", FLOAT, module="F", formula="-_softplus(-input)"),
    _row("mish(input)", FLOAT, module="F", formula="input * tanh(_softplus(input))"),
    _row("relu(input)", NUMERIC, "where(input <= 0, 0, grad)"),
    _row("relu6(input)", NUMERIC, module="F", formula="hardtanh(input, 0, 6)"),
    _row("leaky_relu(input, negative_slope=0.01)", FLOAT,
         formula="where(input > 0, input, input * negative_slope)",
         torch="torch.where({input} > 0, {input}, {input} * {negative_slope})"),
    # The inner `where` keeps an overflow on the unused side out of the gradient.
    _row("elu(input, alpha=1.0)", FLOAT,
         torch="torch.where({input} > 0, {input}, {alpha} * F.elu({input}))",
         formula="where(input > 0, input, alpha * expm1(where(input > 0, 0, input)))"),
    _row("selu(input)", FLOAT, formula=f"{_SELU_SCALE} * elu(input, {_SELU_ALPHA})"),
    _row("celu(input, alpha=1.0)", FLOAT,
         torch="torch.where({input} > 0, {input}, {alpha}"
         " * torch.expm1(torch.where({input} > 0, 0, {input}) / {alpha}))",
         formula="where(input > 0, input,"
         " alpha * expm1(where(input > 0, 0, input) / alpha))"),
    _row("hardtanh(input, min_val=-1.0, max_val=1.0)", NUMERIC,
         torch="torch.where({input} <= {min_val}, {min_val},"
         " torch.where({input} >= {max_val}, {max_val}, {input}))",
         formula="where(input <= min_val, min_val,"
         " where(input >= max_val, max_val, input))"),
    _row("hardsigmoid(input)", FLOAT, module="F", formula="relu6(input + 3) * (1 / 6)"),
    _row("hardswish(input)", FLOAT, module="F", formula="input * hardsigmoid(input)"),
    _row("softsign(input)", FLOAT, module="F", formula="input / (1 + abs(input))"),
    _row("tanhshrink(input)", FLOAT, module="F", formula="input - tanh(input)"),
    _row("hardshrink(input, lambd=0.5)", FLOAT,
         torch="torch.where(torch.abs({input}) <= {lambd}, 0, {input})",
         formula="where(abs(input) <= lambd, 0, input)"),
    _row("softshrink(input, lambd=0.5)", FLOAT,
         torch="torch.where(torch.abs({input}) <= {lambd}, 0,"
         " {input} - {lambd} * torch.sign({input}))",
         formula="where(abs(input) <= lambd, 0, input - copysign(lambd, input))"),
    _row("threshold(input, threshold, value)", NUMERIC,
         formula="where(input <= threshold, value, input)",
         torch="torch.where({input} <= {threshold}, {value}, {input})"),

    # Order. At a tie, fmax, fmin and the clamps give `input` the whole gradient, as
    # torch does up to 2.13.
    _row("maximum(input, other)", ORDERED,
         "where(input < other, 0, where(input == other, 0.5 * grad, grad))",
         "where(input > other, 0, where(input == other, 0.5 * grad, grad))", cost=2),
    _row("minimum(input, other)", ORDERED,
         "where(input > other, 0, where(input == other, 0.5 * grad, grad))",
         "where(input < other, 0, where(input == other, 0.5 * grad, grad))", cost=2),
    _row("fmax(input, other)", ORDERED,
         "where((input >= other) | isnan(other), grad, 0)",
         "where((input >= other) | isnan(other), 0, grad)", cost=3),
    _row("fmin(input, other)", ORDERED,
         "where((input <= other) | isnan(other), grad, 0)",
         "where((input <= other) | isnan(other), 0, grad)", cost=3),
    _row(_CLAMP, NUMERIC,
         "where((input >= min) & (input <= max), grad, 0)",
         "where((input < min) & (min < max), grad, 0)",
         "where((input > max) | (max < min), grad, 0)", aliases="clip", cost=3),
    _row(_CLAMP, NUMERIC, key="clamp_no_max", formula="clamp_min(input, min)",
         fixed={"max": None}, aliases="clip"),
    _row(_CLAMP, NUMERIC, key="clamp_no_min", formula="clamp_max(input, max)",
         torch="torch.clamp({input}, max={max})", fixed={"min": None}, aliases="clip"),
    _row("clamp_min(input, min)", NUMERIC,
         "where(input >= min, grad, 0)", "where(input < min, grad, 0)"),
    _row("clamp_max(input, max)", NUMERIC,
         "where(input <= max, grad, 0)", "where(input > max, grad, 0)"),

    # Rounding and signs.
    _row("floor(input)", NUMERIC),
    _row("ceil(input)", NUMERIC),
    _row("trunc(input)", NUMERIC, aliases="fix"),
    _row("round(input, decimals=None)", NUMERIC, fixed={"decimals": None}),
    _row("round(input, decimals=None)", FLOAT, key="round_decimals",
         formula="where(decimals < 0, round(input / 10 ** -decimals) * 10 ** -decimals,"
         " round(input * 10 ** decimals) / 10 ** decimals)",
         torch="torch.div(torch.round({input} * 10.0 ** {decimals}), 10.0 ** {decimals})"),
    _row("frac(input)", FLOAT, formula="input - trunc(input)"),
    _row("abs(input)", NUMERIC, "grad * sign(input)", aliases="absolute"),
    _row("sign(input)", NUMERIC, aliases="sgn", cost=4),
    _row("signbit(input)", PREDICATE),
    _row("copysign(input, other)", FLOAT,
         "where(signbit(other), -grad, grad) * sign(input)"),
    _row("heaviside(input, values)", NUMERIC, cost=4),

    # Infinities and NaN.
    _row("isnan(input)", PREDICATE),
    _row("isinf(input)", PREDICATE, cost=2),
    _row("isfinite(input)", PREDICATE, cost=2),
    _row("isposinf(input)", PREDICATE, formula="input == inf"),
    _row("isneginf(input)", PREDICATE, formula="input == -inf"),
    _nan_to_num("nan_to_num", "posinf", "neginf"),
    _nan_to_num("nan_to_num_posinf", "neginf"),
    _nan_to_num("nan_to_num_neginf", "posinf"),
    _nan_to_num("nan_to_num_both"),
    _row("_clamp_finite(input)", FLOAT, "where(isfinite(input), grad, 0)",
         torch="torch.nan_to_num({input}, nan=torch.nan)", cost=2),

    # Comparisons, logic and bits.
    _operator("eq", "==", COMPARE),
    _operator("ne", "!=", COMPARE, aliases="not_equal"),
    _operator("lt", "<", COMPARE, aliases="less"),
    _operator("le", "<=", COMPARE, aliases="less_equal"),
    _operator("gt", ">", COMPARE, aliases="greater"),
    _operator("ge", ">=", COMPARE, aliases="greater_equal"),
    _row("isclose(input, other, rtol=1e-05, atol=1e-08)", PREDICATE,
         formula="(input == other) | (isfinite(input - other)"
         " & (abs(input - other) <= atol + abs(rtol * other)))",
         torch="torch.logical_or({input} == {other}, torch.isfinite({input} - {other})"
         " & (torch.abs({input} - {other}) <= {atol} + torch.abs({rtol} * {other})))"),
    _row("logical_and(input, other)", LOGICAL),
    _row("logical_or(input, other)", LOGICAL),
    _row("logical_xor(input, other)", LOGICAL),
    _row("logical_not(input)", LOGICAL),
    _row("bitwise_and(input, other)", BITWISE, torch="{input} & {other}"),
    _row("bitwise_or(input, other)", BITWISE, torch="{input} | {other}"),
    _row("bitwise_xor(input, other)", BITWISE, torch="{input} ^ {other}"),
    _row("bitwise_not(input)", BITWISE),
    _row("bitwise_left_shift(input, other)", INTEGER, cost=4),
    _row("bitwise_right_shift(input, other)", INTEGER, cost=4),

    # For the planner.
    _row("_sqrt_flat_at_zero(input)", FLOAT,
         "where(input == 0, 0, grad / (2 * result))", cpp="math::sqrt({input})",
         torch="torch.where({input} == 0, {input}.detach(),"
         " torch.sqrt(torch.where({input} == 0, 1, {input})))", cost=10),
    # The chain rule would square the result, which overflows long before the gradient.
    _row("_inverse_square(input)", FLOAT, "grad * (-2 * (result / input))",
         formula="reciprocal(input * input)", torch="torch.pow({input}, -2)"),
    _row("_divide_by(input, other, reciprocal)", FLOAT,
         "grad / other", "-grad * (result / other)",
         torch="torch.div({input}, {other})", cost=5),
)
# fmt: on

MATH_ROWS: dict[str, Primitive] = {row.key: row for row in _ROWS}
PRIMITIVES = MATH_ROWS | {row.key: row for row in BIT_ROWS}
