"""Dtypes as values: their names, `x.dtype`, comparisons, `finfo` and `iinfo`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from codegen.errors import suggestion
from codegen.formula.values import DtypeValue, Undecided
from codegen.ir import build
from codegen.ir.graph import Node
from codegen.ir.nodes import DtypeIs, DtypeOf, Present
from runtime.dtypes import DTYPES, FLOAT4, FLOAT_LIMITS, integer_limits, members

if TYPE_CHECKING:
    from codegen.formula.expressions import Evaluator
    from codegen.formula.scope import Scope

NAMES = (*DTYPES, FLOAT4)
_FIELDS: dict[str, tuple[str, ...]] = {
    "finfo": ("max", "min", "eps", "tiny", "smallest_normal", "bits")
}
_FIELDS |= {"iinfo": ("max", "min", "bits")}


def of_tensor(evaluator: Evaluator, owner: ast.Name) -> DtypeValue:
    """`x.dtype`, which is the argument's even after `x = ...`."""
    scope, name = evaluator.scope, owner.id
    if name not in scope.shapes.arguments:
        raise evaluator.error(owner, "only a tensor argument has a `dtype`")
    evaluator.node(owner, scope.argument(name))
    return DtypeValue(FLOAT4 if name in scope.shapes.packed else f"@{name}")


def read(evaluator: Evaluator, place: ast.expr) -> DtypeValue:
    is_name = isinstance(place, ast.Name) and (
        place.id in NAMES or place.id not in evaluator.scope.variables
    )
    if is_name or isinstance(place, ast.Attribute) and place.attr != "dtype":
        found: object = (
            DtypeValue(w) if (w := evaluator.source.quote(place)) in NAMES else None
        )
    else:
        found = evaluator.value(place)
    if isinstance(found, DtypeValue):
        return found
    raise evaluator.error(
        place,
        "expected a dtype such as `int32`, or a tensor argument's as `x.dtype`"
        + suggestion(evaluator.source.quote(place), NAMES),
    )


def given(scope: Scope, dtype: str) -> Node:
    """Whether it is no None."""
    argument = scope.arguments.get(dtype[1:]) if dtype[0] == "@" else None
    if argument and argument.type == "ScalarType" and argument.optional:
        return Present(dtype[1:])
    return build.TRUE


def possible(scope: Scope, dtype: str) -> tuple[str, ...]:
    name = scope.shapes.dtype_class(dtype)
    return (FLOAT4,) if name == FLOAT4 else members(name)


def is_among(scope: Scope, dtype: str, wanted: Iterable[str]) -> Node:
    own = possible(scope, dtype)
    if scope.shapes.dtype_class(dtype) == "any":
        own = (*DTYPES, "another")
    both = tuple(each for each in own if each in {*wanted})
    if not both or both == own:
        return given(scope, dtype) if both else build.FALSE
    return build.all_of([given(scope, dtype), DtypeIs(dtype[1:], both)])


def are_equal(scope: Scope, a: str, b: str) -> Node:
    if a[0] != "@" or b[0] != "@":
        fixed, other = (b, a) if a[0] == "@" else (a, b)
        return is_among(scope, other, [fixed])
    same = build.apply("eq", DtypeOf(a[1:]), DtypeOf(b[1:]))
    return build.all_of([given(scope, a), given(scope, b), same])


def by_dtype(
    scope: Scope, dtype: str, among: Iterable[str], value: Callable[[str], Node]
) -> Node:
    """The value for whichever of `among` the dtype is."""
    *others, last = among
    found = value(last)
    for each in others:
        found = build.branch(is_among(scope, dtype, [each]), value(each), found)
    return found


def limit(evaluator: Evaluator, call: ast.Call, place: ast.Attribute) -> Node:
    """`finfo(t).max`, and the like."""
    assert isinstance(call.func, ast.Name)
    scope, function, field = evaluator.scope, call.func.id, place.attr
    if len(call.args) != 1 or call.keywords:
        raise evaluator.error(call, f"`{function}` takes one tensor or dtype")
    if field not in _FIELDS[function]:
        raise evaluator.error(place, f"`{function}` has {', '.join(_FIELDS[function])}")
    (of,) = call.args
    is_tensor = isinstance(of, ast.Name) and of.id in scope.shapes.arguments
    dtype = (
        of_tensor(evaluator, of)
        if isinstance(of, ast.Name) and is_tensor
        else read(evaluator, of)
    ).name
    kind, noun = ("float", "a float") if function == "finfo" else ("int", "an integer")
    message = f"`{evaluator.source.quote(call)}` needs {noun} dtype"
    fitting = [each for each in possible(scope, dtype) if kind_of(each) == kind]
    if not fitting and dtype[1:] not in scope.settled:
        raise evaluator.error(call, message)
    if (fits := is_among(scope, dtype, fitting)) is not build.TRUE:
        scope.require(fits, message)

    def value(name: str) -> Node:
        if field == "bits":
            return build.const(4 if name == FLOAT4 else 8 * DTYPES[name].size)
        if kind == "int":
            return build.const(integer_limits(name)[field == "max"])
        return build.const(
            getattr(FLOAT_LIMITS[name], field.replace("smallest_normal", "tiny"))
        )

    return by_dtype(scope, dtype, fitting or [f"{kind}32"], value)


def kind_of(name: str) -> str:
    return "float" if name == FLOAT4 else DTYPES[name].kind


def is_none(scope: Scope, dtype: str) -> bool:
    present = given(scope, dtype)
    if scope.certain(present) or scope.certain(build.negate(present)):
        return not scope.certain(present)
    raise Undecided(present)
