"""The functions that reduce axes."""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping
from functools import partial

from codegen.formula import advice, logic, own_shapes, segments
from codegen.formula.axes import Function, all_axes, axis_places
from codegen.formula.binding import bind
from codegen.formula.expressions import Evaluator
from codegen.formula.extents import without
from codegen.formula.values import Maybe, Undecided, Value
from codegen.ir import build
from codegen.ir.folds import FOLDS
from codegen.ir.graph import Axes, Node
from codegen.ir.nodes import Const, Fault
from codegen.ops.defined_reductions import NORMALISING, DefinedReduction
from codegen.ops.reduce import reduced
from runtime.dtypes import Kind

# The least kind that each reduction computes in.
REDUCTIONS: dict[str, Kind] = {
    "sum": "int",
    "prod": "int",
    "amax": "bool",
    "amin": "bool",
    "argmax": "int",
    "argmin": "int",
    "any": "bool",
    "all": "bool",
    "mean": "float",
    "var": "float",
    "std": "float",
    "norm": "float",
    "logsumexp": "float",
    "softmax": "float",
    "log_softmax": "float",
}

# The two names of a reduction's own parameter, and its default.
_PARAMETERS = {
    "var": ("correction", "unbiased", 1),
    "std": ("correction", "unbiased", 1),
    "norm": ("p", "ord", 2),
}
_LOCATING = ("argmax", "argmin")
# Norms that are no power of a sum of powers, or have a quicker form.
_SPECIAL_NORMS = (2.0, 1.0, 0.0, math.inf, -math.inf)


def _positional_keepdim(how: str, call: ast.Call) -> ast.expr | None:
    """The last of `sum(x, dim, keepdim)`. Torch's `var`, `std` and `norm` differ there."""
    match call.args:
        case [_, _, ast.Name(id="keepdim") | ast.Constant(value=bool()) as last]:
            return None if how in (*_PARAMETERS, *NORMALISING) else last
    return None


def _dims(how: str, call: ast.Call) -> list[ast.expr]:
    keepdim = _positional_keepdim(how, call)
    return axis_places(call, [arg for arg in call.args[1:] if arg is not keepdim])


def _evaluate(how: str, evaluator: Evaluator, call: ast.Call) -> Value:
    keeps_axes = how in NORMALISING
    keywords = ["dim", *_PARAMETERS[how][:2]] if how in _PARAMETERS else ["dim"]
    keywords += [] if keeps_axes else ["keepdim"]
    given = bind(evaluator, call, ["input"], keywords=keywords, variadic=True)
    node, scope = evaluator.number(given["input"]), evaluator.scope
    extent = scope.extents.of(node)
    jagged, others = segments.split_within(evaluator, _dims(how, call), node)
    if jagged and others and how in _LOCATING:
        raise evaluator.error(
            others[0], f"beside `within`, `{how}` takes no other axis"
        )
    named = all_axes(evaluator, others, node).union([jagged.inner] if jagged else ())
    named = named or node.axes.union(extent)
    own_shapes.needs_own_shape(scope, node, named)
    axes = named & node.axes
    if how in ("amax", "amin") and node.kind == "bool":
        how = "any" if how == "amax" else "all"
    least = build.zero(REDUCTIONS[how])
    kind = "bool" if how in ("any", "all") else build.common_kind([node, least])
    needs_elements = how in _LOCATING or (how in ("amax", "amin") and kind == "int")
    message = f"`{evaluator.source.quote(call)}` has no answer over no elements"
    if needs_elements and (others or not jagged):
        counted = axes - {jagged.inner} if jagged else axes
        filled = build.apply("gt", build.size(counted), build.const(0))
        scope.require(filled, message, index_error=True)
    scope.passes += 1
    counts = how in ("amax", "amin", *_LOCATING)
    order = scope.row_major(node) if counts else scope.shapes.ordered(node.axes)
    extras = [_parameter(evaluator, how, given)] if how in _PARAMETERS else []
    node, over = build.convert(node, kind), tuple(a for a in order if a in axes)
    result: Node = (
        reduced(FOLDS[how], node, over)
        if how in FOLDS
        else DefinedReduction(how, over, (node, *extras))
    )
    if jagged:
        result = segments.reduction_within(scope, result, jagged)
    if jagged and needs_elements:
        filled = build.apply("gt", segments.lengths(jagged), build.const(0))
        result = scope.checked(result, filled, Fault(message, index_error=True))
    scope.places.setdefault(result, evaluator.source.locate(call))
    keeps_dims = keeps_axes or _keepdim(evaluator, how, call, named)
    return scope.extents.shaped(
        result, extent if keeps_dims else without(extent, named)
    )


def _keepdim(evaluator: Evaluator, how: str, call: ast.Call, axes: Axes) -> bool:
    keyword = next((k for k in call.keywords if k.arg == "keepdim"), None)
    positional = _positional_keepdim(how, call)
    if keyword and positional:
        raise evaluator.error(keyword, "`keepdim` is given twice")
    place = keyword.value if keyword else positional
    if place is None:
        return False
    if not axes <= set(evaluator.scope.shapes.dots):
        raise evaluator.error(keyword or place, advice.KEEPDIM)
    condition = evaluator.condition(place)
    if (answer := evaluator.decided(condition)) is None:
        raise Undecided(condition)
    return answer


def _parameter(evaluator: Evaluator, how: str, given: Mapping[str, ast.expr]) -> Node:
    """The `correction` of `var` and `std`, or the `p` of `norm`."""
    *spellings, default = _PARAMETERS[how]
    names = [str(name) for name in spellings if name in given]
    if not names:
        return build.const(float(default))
    place = given[names[-1]]
    if len(names) > 1:
        raise evaluator.error(place, f"give `{names[0]}` or `{names[1]}`, not both")
    value = evaluator.value(place)
    if isinstance(value, Maybe) and not value.unassigned:
        if how == "norm" and evaluator.decided(value.given) is None:
            raise Undecided(value.given)
        value = evaluator.or_else(value, build.const(float(default)))
    node = evaluator.node(place, value)
    if not node.uniform:
        raise evaluator.error(place, f"`{names[0]}` can only use sizes and scalars")
    if how == "norm":
        return _exponent(evaluator, place, node)
    return build.convert(node, "float")


def _exponent(evaluator: Evaluator, place: ast.expr, node: Node) -> Node:
    """A constant, or else a value that is none of the special ones."""
    p = build.convert(node, "float")
    if isinstance(p, Const):
        if math.isnan(p.value):
            raise evaluator.error(place, "a norm's `p` cannot be NaN")
        return p
    for special in _SPECIAL_NORMS:
        if math.isinf(special) and node.kind != "float":
            continue
        value = build.const(int(special) if node.kind == "int" else special)
        if logic.refutes(evaluator.scope.facts, node, value):
            continue
        is_special = build.apply("eq", node, value)
        if (answer := evaluator.decided(is_special)) is None:
            raise Undecided(is_special)
        if answer:
            return build.const(special)
    return p


FUNCTIONS = {
    how: Function(partial(_evaluate, how), partial(_dims, how)) for how in REDUCTIONS
}
