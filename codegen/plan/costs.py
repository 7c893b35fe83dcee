"""Finds the values that are expensive enough to compute once and not again."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence

from codegen.ir import build
from codegen.ir.graph import NO_AXES, Axes, Node, walk
from codegen.ir.kernel_nodes import Loop
from codegen.ir.nodes import Apply, Choice, Const
from codegen.ops.access import Gather

EXPENSIVE = 8
_NOTABLE = 3
_LOOP_COST = 64


def cost(root: Node, varies: Callable[[Node], bool]) -> int:
    """Roughly, the vector instructions for the part of `root` that `varies`."""
    return sum(own_cost(node) for node in walk([root], varies) if varies(node))


def own_cost(node: Node) -> int:
    if isinstance(node, Apply):
        return node.primitive.cost
    return _LOOP_COST if isinstance(node, Loop) else int(isinstance(node, Choice))


def hoisted_axes(roots: Sequence[Node], space: Sequence[str]) -> Axes:
    """The axes that a map should keep, so that most work happens once a row.

    Keeping the innermost axis makes the kernel walk down columns, which only an expensive
    value repays.
    """
    saved: Counter[Axes] = Counter()
    last = frozenset(space[-1:])
    for node in walk(roots):
        if isinstance(node, Gather):
            # With one index for a whole row, the gather is a plain load.
            saved.update({i.axes: _NOTABLE for i in node.args[1:] if not i.axes & last})
        if node.axes < set(space):
            saved[node.axes] += own_cost(node)
        elif build.applies(node, "div"):
            saved[node.args[1].axes] += EXPENSIVE
    gains = {
        axes: sum(cost for part, cost in saved.items() if part and part <= axes)
        - (EXPENSIVE if space[-1] in axes else _NOTABLE)
        for axes in saved
        if axes < set(space)
    }
    best = max(gains, key=gains.__getitem__, default=NO_AXES)
    return best if gains.get(best, 0) >= 0 else NO_AXES


def divide_by_constant(dividend: Node, divisor: Node) -> Node:
    """A division whose reciprocal is computed outside the pass. It rounds the same."""
    if isinstance(divisor, Const) and abs(math.frexp(divisor.value)[0]) == 0.5:
        if 2.0**-100 < abs(divisor.value) < 2.0**100:
            return build.apply("mul", dividend, build.const(1 / divisor.value))
    reciprocal = build.apply("div", build.const(1.0), divisor)
    return build.apply("_divide_by", dividend, divisor, reciprocal)
