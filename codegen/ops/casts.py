"""`cast` and `bitcast`."""

from __future__ import annotations

import ast
from functools import partial, reduce

from codegen.formula import dtype_values
from codegen.formula.axes import Function, one_axis
from codegen.formula.binding import bind
from codegen.formula.expressions import Evaluator
from codegen.formula.values import Value
from codegen.ir import build
from codegen.ir.graph import Node
from codegen.ops.access import gathered
from codegen.ops.draw import uniform_like
from runtime.dtypes import DTYPES, FLOAT4, FLOAT_LIMITS

_ROUNDINGS = ("nearest", "stochastic")


def _cast(evaluator: Evaluator, call: ast.Call) -> Value:
    given = bind(evaluator, call, ["input", "dtype"], keywords=["rounding"])
    node, scope = evaluator.number(given["input"]), evaluator.scope
    dtype = dtype_values.read(evaluator, given["dtype"]).name
    if scope.shapes.dtype_class(dtype) == "any":
        raise evaluator.error(given["dtype"], "cannot cast to the dtype of an `any`")
    if dtype_values.is_none(scope, dtype):
        return node
    if place := given.get("rounding"):
        if (rounding := evaluator.value(place)) not in _ROUNDINGS:
            raise evaluator.error(place, '`rounding` is "nearest" or "stochastic"')
        if rounding == "stochastic":
            node = _rounded_at_random(evaluator, call, node, dtype)
    if dtype == FLOAT4:
        return build.apply("_round_to_e2m1", node)
    if (kind := scope.shapes.kind(dtype)) == "bool":
        return build.convert(node, "bool")
    node = build.convert(node, "float" if "float" in (kind, node.kind) else "int")
    return build.cast(node, dtype, kind)


def _rounded_at_random(
    evaluator: Evaluator, call: ast.Call, x: Node, dtype: str
) -> Node:
    """To a neighbour in `dtype`, if that is narrow. The cast that follows handles overflow."""
    scope, x = evaluator.scope, build.convert(x, "float")
    floats = (
        each for each in dtype_values.possible(scope, dtype) if each in FLOAT_LIMITS
    )
    narrow = [each for each in floats if each == FLOAT4 or DTYPES[each].size <= 2]
    if not narrow and dtype[1:] in scope.settled:
        return x
    if not narrow:
        message = "stochastic rounding is to a float of 16 bits or fewer"
        raise evaluator.error(
            call, f"{message}; for integers, `floor(x + rand_like(x))`"
        )
    pick = partial(dtype_values.by_dtype, scope, dtype, narrow)
    eps = pick(lambda name: build.const(FLOAT_LIMITS[name].eps))
    tiny = pick(lambda name: build.const(FLOAT_LIMITS[name].tiny))
    chance = uniform_like(evaluator, call, x)
    rounded = build.apply("_round_at_random", x, chance, eps, tiny)
    return build.branch(dtype_values.is_among(scope, dtype, narrow), rounded, x)


def _bitcast(evaluator: Evaluator, call: ast.Call) -> Value:
    given = bind(evaluator, call, ["input", "dtype", "axis"], optional=["axis"])
    x, scope = evaluator.number(given["input"]), evaluator.scope
    target = dtype_values.read(evaluator, given["dtype"]).name
    if target not in DTYPES or target == "bool":
        message = "`bitcast` takes a dtype of whole bytes by its name, as `int32`"
        raise evaluator.error(given["dtype"], message)
    if not (source := scope.stored_dtype(x)) or x.kind == "bool":
        raise evaluator.error(
            given["input"],
            "this has no width, being neither a tensor's element nor a cast; "
            "give it one, as `cast(x, float32)`",
        )
    axis = one_axis(evaluator, given["axis"], None) if "axis" in given else None
    count = scope.shapes.axes[axis].fixed if axis else 1
    if not count:
        raise evaluator.error(
            given["axis"], f"`{axis}` needs a fixed size, as `{axis}: 4` under `axes`"
        )
    joins, size = axis in x.axes, DTYPES[target].size
    width = size / count if joins else size * count
    possible = dtype_values.possible(scope, source)
    fitting = [each for each in possible if DTYPES[each].size == width]
    word = evaluator.source.quote(given["input"])
    message = f"`{evaluator.source.quote(call)}` needs {width * 8:g} bits in each element of `{word}`"
    if not fitting:
        raise evaluator.error(call, f"{message}, which is {' or '.join(possible)}")
    if (fits := dtype_values.is_among(scope, source, fitting)) is not build.TRUE:
        scope.require(fits, message)
    bits = x
    if x.kind == "float":
        bits = dtype_values.by_dtype(
            scope, source, fitting, lambda n: build.apply(f"_bits_of_{n}", x)
        )
    if axis and joins:
        bits = _joined(bits, axis, count, 8 * int(width))
    elif axis:
        shift = build.apply("mul", build.position([axis]), build.const(8 * size))
        bits = build.apply("bitwise_right_shift", bits, shift)
    if DTYPES[target].kind == "int":
        return build.cast(bits, target, "int")
    return build.apply(f"_{target}_of_bits", bits)


def _joined(x: Node, axis: str, count: int, width: int) -> Node:
    """Little-endian. Each piece has `width` bits."""

    def piece(place: int) -> Node:
        own = gathered(x, {axis: build.const(place)})
        own = build.apply("bitwise_and", own, build.const(2**width - 1))
        return (
            build.apply("bitwise_left_shift", own, build.const(place * width))
            if place
            else own
        )

    return reduce(partial(build.apply, "bitwise_or"), map(piece, range(count)))


FUNCTIONS = {"cast": Function(_cast), "bitcast": Function(_bitcast)}
