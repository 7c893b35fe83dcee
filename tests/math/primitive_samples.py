"""Where to try each primitive, and what torch itself says there."""

import itertools
import math

import torch
import torch.nn.functional as F

from codegen.ir.primitive import Typing
from codegen.ir.primitives import MATH_ROWS

INF, NAN = math.inf, math.nan

# Ties, bounds and kinks: 3 and 6 are hardswish's and relu6's, 20 is softplus's.
KINKS = [0.0, 0.25, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 6.0, 20.0]
KINKS += [-x for x in KINKS]
# Around float32's limits, and where exp overflows and underflows.
EXTREMES = [2.0**-149, 2.0**-127, 2.0**-126, 2.0**-70, 88.5, 89.25, 103.5, 128.0, 150.0]
EXTREMES += [2.0**23 + 1, 1e9, 2.0**127 * (2 - 2.0**-23), INF]
EXTREMES += [-x for x in EXTREMES] + [NAN]
INTEGERS = [0, 1, 2, 3, 7, 63, 64, 65, 2**31, 2**53 + 1, 2**63 - 1]
INTEGERS += [-x for x in INTEGERS if x] + [-(2**63)]

_WIDE, _POSITIVE, _UNIT = (-8.0, 8.0), (0.1, 8.0), (-0.95, 0.95)
_RANGES = {
    **dict.fromkeys(
        "sqrt rsqrt reciprocal log log2 log10 lgamma digamma _trigamma _sqrt_flat_at_zero".split(),
        [_POSITIVE],
    ),
    **dict.fromkeys("asin acos atanh erfinv log1p".split(), [_UNIT]),
    **dict.fromkeys(
        "div div_floor div_trunc floor_divide remainder fmod xlogy xlog1py _divide_by".split(),
        [_WIDE, _POSITIVE],
    ),
    "acosh": [(1.1, 8.0)],
    "tan": [(-1.4, 1.4)],
    "logit": [(0.05, 0.95)],
    "logit_eps": [(0.0, 1.0)],
    "pow": [(0.1, 4.0), (-3.0, 3.0)],
    "lerp": [_WIDE, _WIDE, (0.0, 1.0)],
    "addcdiv": [_WIDE, _WIDE, _POSITIVE],
}

# Operands that torch takes only as Python numbers, each with a value to try.
NUMBERS = {
    "add_alpha": {"alpha": 0.5},
    "sub_alpha": {"alpha": -0.25},
    "addcmul": {"value": 0.5},
    "addcdiv": {"value": 0.5},
    "logit_eps": {"eps": 0.25},
    "softplus": {"beta": 2.0, "threshold": 12.0},
    "isclose": {"rtol": 0.25, "atol": 0.125},
    "leaky_relu": {"negative_slope": 0.2},
    "elu": {"alpha": 1.5},
    "celu": {"alpha": 1.5},
    "hardtanh": {"min_val": -0.5, "max_val": 2.0},
    "hardshrink": {"lambd": 1.5},
    "softshrink": {"lambd": 1.5},
    "threshold": {"threshold": 0.5, "value": -2.0},
    "round_decimals": {"decimals": 1},
    "nan_to_num": {"nan": 2.0},
    "nan_to_num_posinf": {"nan": 2.0, "posinf": 3.0},
    "nan_to_num_neginf": {"nan": 2.0, "neginf": -4.0},
    "nan_to_num_both": {"nan": 2.0, "posinf": 3.0, "neginf": -4.0},
}
# Beside integer tensors, torch takes only integers for these.
_WHOLE_NUMBERS = {
    "add_alpha": {"alpha": 3},
    "sub_alpha": {"alpha": -2},
    "addcmul": {"value": 3},
    "hardtanh": {"min_val": -2, "max_val": 1},
    "threshold": {"threshold": 1, "value": -2},
}

_PRIVATE = {
    "_trigamma": lambda input: torch.polygamma(1, input),
    "_softplus": lambda input: F.softplus(input, threshold=40),
    "_clamp_finite": lambda input: torch.nan_to_num(input, NAN),
    "_sqrt_flat_at_zero": lambda input: input.sqrt(),
    "_inverse_square": lambda input: input**-2,
    "_divide_by": lambda input, other, reciprocal: input / other,
}


def numbers(key, dtype):
    return (NUMBERS if dtype.is_floating_point else _WHOLE_NUMBERS).get(key, {})


def tensor_operands(key):
    return [
        name for name in MATH_ROWS[key].operands if name not in NUMBERS.get(key, {})
    ]


def ranges(key):
    """For each tensor operand, an interval on which the row is finite and well conditioned."""
    intervals = itertools.chain(_RANGES.get(key, []), itertools.repeat(_WIDE))
    return dict(zip(tensor_operands(key), intervals))


def dtypes(key):
    """The dtypes, of the four that kernels compute in, that the row's operands may have."""
    floats = [torch.float32, torch.float64]
    return {
        Typing.FLOAT: floats,
        Typing.PREDICATE: floats,
        Typing.NUMERIC: [*floats, torch.int64],
        Typing.COMPARE: [*floats, torch.int64],
        Typing.ORDERED: [*floats, torch.int64, torch.bool],
        Typing.LOGICAL: [torch.bool],
        Typing.BITWISE: [torch.int64, torch.bool],
        Typing.INTEGER: [torch.int64],
    }[MATH_ROWS[key].typing]


def _complete(key, operands):
    if key == "_divide_by":
        operands["reciprocal"] = 1 / operands["other"]
    return operands | numbers(key, operands["input"].dtype)


def typical(key, dtype, count):
    """Operands by name, drawn from `ranges`."""
    generator = torch.Generator().manual_seed(0)
    draws = {
        name: torch.empty(count, dtype=torch.float64).uniform_(
            *interval, generator=generator
        )
        for name, interval in ranges(key).items()
    }
    if dtype == torch.bool:
        draws = {name: draw > 0 for name, draw in draws.items()}
    return _complete(key, {name: draw.to(dtype) for name, draw in draws.items()})


def anywhere(key, dtype, count):
    """Operands by name: float32 numbers of every sign and exponent, or any integers."""
    generator = torch.Generator().manual_seed(0)

    def draw():
        bits = torch.randint(-(2**63), 2**63 - 1, (count,), generator=generator)
        if dtype.is_floating_point:
            return (bits.int().view(torch.float32) * 1).to(dtype)
        if dtype == torch.bool:
            return bits > 0
        return bits >> torch.randint(64, (count,), generator=generator)

    return _complete(key, {name: draw() for name in tensor_operands(key)})


def edges(key, dtype, values=None):
    """Operands by name: every combination of the edge values."""
    special = {torch.bool: [False, True], torch.int64: INTEGERS}
    column = torch.tensor(values or special.get(dtype, KINKS + EXTREMES), dtype=dtype)
    names = tensor_operands(key)
    grids = torch.meshgrid(*[column] * len(names), indexing="ij")
    return _complete(
        key, {name: grid.flatten().clone() for name, grid in zip(names, grids)}
    )


def torch_function(key, operands):
    """Calls torch's function of the row's name, with the row's own parameter names."""
    row = MATH_ROWS[key]
    if key in _PRIVATE:
        return _PRIVATE[key](**operands)
    function = next(
        getattr(module, row.name)
        for module in (F, torch, torch.special)
        if hasattr(module, row.name)
    )
    fixed = {name: value for name, value in row.fixed.items() if value is not None}
    return with_true_slope(key, function(**operands, **fixed))


def with_true_slope(key, result):
    """Torch's hardsigmoid has the slope of a float32 1 / 6, which is 3e-8 too large."""
    if key == "hardsigmoid" and result.requires_grad:
        result.register_hook(lambda grad: grad / (6 * torch.tensor(1 / 6).item()))
    return result


def is_disputed_tie(key, operands):
    """Where torch 2.14 shares a gradient that the table, like 2.13, gives to `input`."""
    ties = torch.zeros_like(operands["input"], dtype=torch.bool)
    if key.startswith(("clamp", "fmax", "fmin")) and torch.__version__ >= (2, 14):
        for one, other in itertools.combinations(operands.values(), 2):
            ties |= one == other
    return ties
