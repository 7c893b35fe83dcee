"""The sums that undo a broadcast, with as little as possible inside them."""

from __future__ import annotations

from codegen.ir import build
from codegen.ir.build import ZERO
from codegen.ir.folds import SUM
from codegen.ir.graph import Axes, Node
from codegen.ops.reduce import reduced

_MOST_FACTORS = 12


def _factors(root: Node, axes: Axes) -> list[tuple[str, Node]]:
    """`root` as a chain of multiplications and divisions, applied to 1."""
    found: list[tuple[str, Node]] = []
    pending = [("mul", root)]
    while pending:
        how, node = pending.pop()
        splits = how == "mul" and not node.axes.isdisjoint(axes)
        splits = splits and len(found) + len(pending) < _MOST_FACTORS
        if splits and build.applies(node, "mul", "div"):
            pending += [(node.key, node.args[1]), ("mul", node.args[0])]
        elif splits and build.applies(node, "neg"):
            pending += [("mul", build.const(-1.0)), ("mul", node.args[0])]
        else:
            found.append((how, node))
    return found


def _product(start: Node, factors: list[tuple[str, Node]]) -> Node:
    for how, factor in factors:
        if how == "mul" and build.is_const(factor, -1):
            start = build.apply("neg", start)
        elif how == "mul" and build.is_const(start, 1):
            start = factor
        else:
            start = build.apply(how, start, factor)
    return start


def sum_over(node: Node, axes: Axes) -> Node:
    """The sum of `node` along `axes`, which it need not have."""
    if not axes or node is ZERO:
        return node
    varying = axes & node.axes
    factors = _factors(node, varying)
    outside = [f for f in factors if f[1].axes.isdisjoint(varying)]
    if axes - varying:
        outside.append(("mul", build.size(axes - varying)))
    if not outside:
        return reduced(SUM, node, sorted(varying))
    total = _product(build.const(1.0), [f for f in factors if f not in outside])
    if varying:
        total = reduced(SUM, total, sorted(varying))
    # Statistics of nothing are NaN, and must not turn an empty sum into NaN.
    filled = build.apply("gt", build.size(axes), build.const(0))
    return build.branch(filled, _product(total, outside), ZERO)
