"""The functions that reduce axes."""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping

from codegen.formula import advice, logic, nodes, own_shapes
from codegen.formula.axis_calls import all_axes
from codegen.formula.binding import bind
from codegen.formula.expressions import Evaluator
from codegen.formula.extents import without
from codegen.formula.graph import Axes, Node
from codegen.formula.patterns import positional_keepdim
from codegen.formula.values import Maybe, Undecided, Value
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
# Norms that are no power of a sum of powers, or have a quicker form.
_SPECIAL_NORMS = (2.0, 1.0, 0.0, math.inf, -math.inf)


def evaluate(how: str, evaluator: Evaluator, call: ast.Call) -> Value:
    keeps_axes = how in nodes.NORMALISING
    keywords = ["dim", *_PARAMETERS[how][:2]] if how in _PARAMETERS else ["dim"]
    keywords += [] if keeps_axes else ["keepdim"]
    given = bind(evaluator, call, ["input"], keywords=keywords, variadic=True)
    node, scope = evaluator.number(given["input"]), evaluator.scope
    extent = scope.extents.of(node)
    named = all_axes(evaluator, call, node) or node.axes.union(extent)
    own_shapes.needs_own_shape(scope, node, named)
    axes = named & node.axes
    if how in ("amax", "amin") and node.kind == "bool":
        how = "any" if how == "amax" else "all"
    least = nodes.zero(REDUCTIONS[how])
    kind = "bool" if how in ("any", "all") else nodes.common_kind([node, least])
    if how in nodes.ARG_REDUCTIONS or (how in ("amax", "amin") and kind == "int"):
        filled = nodes.apply("gt", nodes.size(axes), nodes.const(0))
        message = f"`{evaluator.source.quote(call)}` has no answer over no elements"
        scope.require(filled, message, index_error=True)
    scope.passes += 1
    counts = how in ("amax", "amin", *nodes.ARG_REDUCTIONS)
    order = scope.row_major(node) if counts else scope.shapes.ordered(node.axes)
    extras = [_parameter(evaluator, how, given)] if how in _PARAMETERS else []
    reduced = nodes.reduce(
        how,
        nodes.convert(node, kind),
        [axis for axis in order if axis in axes],
        *extras,
    )
    scope.places.setdefault(reduced, evaluator.source.locate(call))
    keeps_dims = keeps_axes or _keepdim(evaluator, call, named)
    return scope.extents.shaped(
        reduced, extent if keeps_dims else without(extent, named)
    )


def _keepdim(evaluator: Evaluator, call: ast.Call, axes: Axes) -> bool:
    keyword = next((k for k in call.keywords if k.arg == "keepdim"), None)
    positional = positional_keepdim(call)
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
        return nodes.const(float(default))
    place = given[names[-1]]
    if len(names) > 1:
        raise evaluator.error(place, f"give `{names[0]}` or `{names[1]}`, not both")
    value = evaluator.value(place)
    if isinstance(value, Maybe) and not value.unassigned:
        if how == "norm" and evaluator.decided(value.given) is None:
            raise Undecided(value.given)
        value = evaluator.or_else(value, nodes.const(float(default)))
    node = evaluator.node(place, value)
    if not node.uniform:
        raise evaluator.error(place, f"`{names[0]}` can only use sizes and scalars")
    if how == "norm":
        return _exponent(evaluator, place, node)
    return nodes.convert(node, "float")


def _exponent(evaluator: Evaluator, place: ast.expr, node: Node) -> Node:
    """A constant, or else a value that is none of the special ones."""
    p = nodes.convert(node, "float")
    if p.op == "const":
        if math.isnan(p.attr):
            raise evaluator.error(place, "a norm's `p` cannot be NaN")
        return p
    for special in map(nodes.const, _SPECIAL_NORMS):
        if math.isinf(special.attr) and node.kind != "float":
            continue
        value = nodes.const(int(special.attr)) if node.kind == "int" else special
        if logic.refutes(evaluator.scope.facts, node, value):
            continue
        is_special = nodes.apply("eq", node, value)
        if (answer := evaluator.decided(is_special)) is None:
            raise Undecided(is_special)
        if answer:
            return special
    return p
