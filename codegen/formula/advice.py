"""What to write instead of the things that newcomers try."""

from __future__ import annotations

import ast
from collections.abc import Collection

from codegen.errors import suggestion
from codegen.ir.primitives import PRIMITIVES

MATMUL = "matrix products belong to torch.matmul; a small one is `sum(a * b, K)`"
CHECK_OF_VALUES = (
    "a check can only use sizes and scalars, since it runs before any value is read; "
    "indices are checked without one"
)
KEEPDIM = "`keepdim` is not needed with named axes: values line up by axis name"
PRECEDENCE = (
    "`&`, `|` and `^` bind more tightly than a comparison; write each comparison in "
    "parentheses, as `(i >= 0) & (i < k)`"
)
SEVERAL = "name each of several values, as `values, ids = sort(x, A)`"
TOO_LARGE = (
    "this does not fit a signed 64-bit integer; write a float, as `2.0 ** 70`, "
    "or a pattern of bits in hexadecimal"
)

_BY_NAME = "values line up by axis name; declare the result's axes under `tensors`"
_FUNCTIONS = {
    "max": "use `maximum(a, b)` for two values, or `amax(x, axis)` to reduce",
    "min": "use `minimum(a, b)` for two values, or `amin(x, axis)` to reduce",
    "float": "use `cast(x, float32)`; `inf` and `nan` are names",
    "half bfloat16 to type": "use `cast`, as in `cast(x, bfloat16)`",
    "int long": "use `cast(x, int64)`",
    "print": "`opmill explain` shows what an op does",
    "bool": "use `x != 0`",
    "numel shape dim": "use an axis's name for its size, or `size(A, B)`",
    "range": "`arange(A)` is the position along the axis `A`",
    "matmul mm bmm dot einsum linear": MATMUL,
    "masked_fill": "use `where(mask, value, x)`",
    "index_select take embedding": "use `gather(x, axis, index)`",
    "scatter scatter_add index_add": "use `scatter_sum(x, axis, index)`",
    "concat concatenate": "use `cat([a, b], D, A, B)`",
    "chunk": "use `split(x, D, A, B)`",
    "slice": "use `narrow(x, D, start, R)`",
    "index_copy index_put index_fill": "write to an argument, as `t[A: i] = value`",
    "scatter_max scatter_min scatter_reduce": "use `scatter_amax` or `scatter_amin`",
    "segment_sum segment_reduce": "reduce over `within(L)`",
    "zeros ones full zeros_like ones_like full_like tensor": "write the number itself",
    "view reshape flatten permute transpose squeeze unsqueeze expand": _BY_NAME,
    "argsort": "`_, positions = sort(x, axis)` gives the positions",
    "median quantile kthvalue": "`sort` the axis, and `gather` a position of it",
    "rand randn randint normal uniform": "use `rand_like(x)` or `randn_like(x)`",
    "dropout": "use `where(rand_like(x) < p, 0, x / (1 - p))`",
    "bernoulli": "use `rand_like(x) < p`",
}
_BY_FUNCTION = {n: hint for names, hint in _FUNCTIONS.items() for n in names.split()}


def for_function(name: str, known: Collection[str]) -> str:
    hint = _BY_FUNCTION.get(name)
    hint = f"; {hint}" if hint else suggestion(name.lower(), known)
    return f"unknown function `{name}`{hint}"


def for_name(name: str, known: Collection[str]) -> str:
    """`known` are the names that have a value at that place."""
    if any(row.name == name for row in PRIMITIVES.values()):
        return f"`{name}` is a function, and needs its arguments, as `{name}(x)`"
    hint = _near(name, [*known, "True", "False", "None"])
    gradients = [f"`{other}`" for other in known if other.startswith("grad")]
    if name.startswith("grad") and gradients and "`grad" not in hint:
        hint = f"; the incoming gradient is {' or '.join(gradients)}"
    if not hint and name[0].isupper():
        hint = "; axes are named under `tensors`, as in `x: float[..., D]`"
    return f"unknown name `{name}`{hint or '; make it an argument, or assign it first'}"


def _near(name: str, known: Collection[str]) -> str:
    """Difflib sees nothing alike in `d` and `D`."""
    same = [other for other in known if other.lower() == name.lower()]
    return suggestion(same[0], same) if same else suggestion(name, known)


def for_axis(word: str, axes: Collection[str]) -> str:
    if word in ("keepdim", "True", "False"):
        return f"`{word}` is not an axis; pass it by name, as `keepdim={word}`"
    if word in ("p", "ord"):
        return f"`{word}` is not an axis; pass it by name, as `p={word}`"
    named = [axis for axis in axes if axis.isidentifier()]
    hint = _near(word, named)
    if not hint and named:
        hint = f"; the op's axes are {', '.join(named)}"
    hint = hint or "; axes are named under `tensors`, as in `x: float[..., D]`"
    return f"`{word}` is not an axis{hint}"


def for_bits_of_floats(function: str) -> str:
    hint = {
        "bitwise_xor": "; a power is `**`",
        "bitwise_and": "; comparisons need parentheses, as `(x > 0) & (x < 1)`",
        "bitwise_or": "; comparisons need parentheses, as `(x < 0) | (x > 1)`",
    }.get(function, "")
    return f"`{function}` needs integers or bools, not floats{hint}"


def for_expression(expression: ast.expr) -> str:
    match expression:
        case ast.Attribute(attr="pi" | "inf" | "nan" as name):
            return f"constants go by their name alone: `{name}`"
        case ast.Attribute(attr="T" | "mT"):
            return f"there is no transpose: {_BY_NAME}"
        case ast.Attribute(attr="values" | "indices"):
            return SEVERAL
        case ast.Attribute():
            return (
                "values have no attributes: call functions by name, as `exp(x)`, "
                "and use an axis's name for its size"
            )
        case ast.ListComp() | ast.GeneratorExp():
            return "reduce over an axis, as `sum(x, D)`, or step along it with `for t in D:`"
    return "a formula cannot hold this kind of expression"
