"""Rewrites a formula into the few operations that gradients and kernels know.

Afterwards there is no `Composite` or `Broadcast`, and only stored values are indexed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from codegen.formula import snippets
from codegen.ir import build
from codegen.ir.graph import Names, Node, rewrite
from codegen.ir.nodes import Apply, Const
from codegen.ir.primitive import Primitive
from codegen.ir.structural import Structural

_POWERS: dict[float, str] = {
    1: "x",
    2: "x * x",
    3: "x * x * x",
    4: "(x * x) * (x * x)",
    0.5: "sqrt(x)",
    -0.5: "rsqrt(x)",
    -1: "reciprocal(x)",
    -2: "_inverse_square(x)",
}


def _needs_no_derivative(row: Primitive) -> bool:
    return not row.derivatives


class Expander:
    """`inline` picks the primitives whose `formula` replaces them."""

    def __init__(self, names: Names, inline: Callable[[Primitive], bool]) -> None:
        self.names, self._inline = names, inline

    def define(self, text: str, **values: Node) -> Node:
        """The formula `text`, expanded, over values that are so already."""
        given = set(values.values())
        node = snippets.evaluate(text, values)
        return rewrite([node], self.rule, self.names, lambda n: n not in given)[0]

    def rule(self, node: Node, args: tuple[Node, ...]) -> Node:
        if isinstance(node, Structural):
            return node.with_args(args).expanded(self)
        if isinstance(node, Apply):
            row, last = node.primitive, args[-1]
            if row.key == "pow" and isinstance(last, Const) and last.value in _POWERS:
                return self.define(_POWERS[last.value], x=args[0])
            if row.formula and not row.cpp and self._inline(row):
                operands = dict(zip(row.operands, args, strict=True))
                return build.convert(self.define(row.formula, **operands), node.kind)
        return build.rebuild(node, args)


def expand(
    roots: Sequence[Node],
    names: Names,
    inline: Callable[[Primitive], bool] = _needs_no_derivative,
) -> list[Node]:
    return rewrite(roots, Expander(names, inline).rule, names)
