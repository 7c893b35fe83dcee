"""The primitives that work on how a number is stored. Formulas reach them through
`bitcast`, `cast` and `rand_like`.
"""

from __future__ import annotations

from collections.abc import Iterator

from codegen.ir.primitive import Primitive, Typing
from runtime.dtypes import DTYPES

_SIZE = "abs(input)"
_SCALE = "maximum(_binade(input), tiny)"
_STEPS = f"({_SIZE} / {_SCALE} * (1 / eps))"
_UP = (
    f"where(chance < {_STEPS} - floor({_STEPS}), floor({_STEPS}) + 1, floor({_STEPS}))"
)
# The eight sizes of e2m1 lie on three lines, with steps of 0.5, 1 and 2.
_CODE = (
    f"minimum(minimum(round({_SIZE} * 2), round({_SIZE}) + 2),"
    f" minimum(round({_SIZE} * 0.5) + 4, 7))"
)
_LOW = "where(input < 8, input, input - 8)"


def _defined(call: str, torch: str, formula: str, gradient: str = "") -> Primitive:
    key, derivatives = call.partition("(")[0], {"input": gradient} if gradient else {}
    return Primitive(
        key, call, Typing.FLOAT, torch, formula=formula, derivatives=derivatives
    )


def _reinterpreting(name: str) -> Iterator[Primitive]:
    """Between a float dtype and the signed integer of its width."""
    dtype = DTYPES[name]
    integer = f"int{8 * dtype.size}"
    yield Primitive(
        f"_bits_of_{name}",
        f"_bits_of_{name}(input)",
        Typing.FLOAT,
        f"formats.bits_of({{input}}, torch.{name})",
        cpp=f"math::to_bits<Dtype::{dtype.cpp}>({{input}})",
        gives=integer,
    )
    yield Primitive(
        f"_{name}_of_bits",
        f"_{name}_of_bits(input)",
        Typing.INTEGER,
        f"formats.from_bits({{input}}, torch.{name})",
        cpp=f"math::from_bits<Dtype::{dtype.cpp}, Real>({{input}})",
        gives=name,
    )


BIT_ROWS = (
    Primitive(
        "_uniform",
        "_uniform(position, seed, stream)",
        Typing.INTEGER,
        "philox.uniform({position}, {seed}, {stream})",
        cpp="math::uniform<Real>({position}, {seed}, {stream})",
        cost=50,
        gives="float32",
    ),
    Primitive(
        "_binade",
        "_binade(input)",
        Typing.FLOAT,
        "formats.binade({input})",
        cpp="math::binade({input})",
    ),
    _defined(
        "_round_at_random(input, chance, eps, tiny)",
        "formats.rounded_at_random({input}, {chance}, {eps}, {tiny})",
        f"where(isfinite(input), copysign({_UP} * eps * {_SCALE}, input), input)",
        gradient="grad",
    ),
    _defined(
        "_e2m1_code(input)",
        "formats.e2m1_code({input})",
        f"where(input == input, {_CODE} + (4 - copysign(4, input)), 0)",
    ),
    _defined(
        "_e2m1_value(input)",
        "formats.e2m1_value({input})",
        f"copysign(maximum(maximum({_LOW} * 0.5, {_LOW} - 2), {_LOW} * 2 - 8), 7.5 - input)",
    ),
    _defined(
        "_round_to_e2m1(input)",
        "formats.rounded_to_e2m1({input})",
        "_e2m1_value(_e2m1_code(input))",
        # Plain torch cannot take a gradient through an infinity that becomes a number.
        gradient="where(isinf(input), 0, grad)",
    ),
    *(
        row
        for n, d in DTYPES.items()
        if d.kind == "float"
        for row in _reinterpreting(n)
    ),
)
