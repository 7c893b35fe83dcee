"""Rewrites a formula into the few operations that gradients and kernels know.

Afterwards the only reductions are sum, prod, amax, amin, argmax and argmin, only
stored values are indexed, and there is no `stack` or `broadcast`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from codegen.formula import nodes, snippets
from codegen.formula.graph import Names, Node, rewrite
from codegen.formula.primitive import Primitive
from codegen.formula.primitives import PRIMITIVES
from codegen.formula.substitute import substitute

_POWERS = {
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


def expand(
    roots: Sequence[Node],
    names: Names,
    inline: Callable[[Primitive], bool] = _needs_no_derivative,
) -> list[Node]:
    """`inline` picks the rows whose `formula` replaces them."""

    def defined(text: str, **values: Node) -> Node:
        given = set(values.values())
        node = snippets.evaluate(text, values)
        return rewrite([node], rule, names, lambda n: n not in given)[0]

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if node.op == "apply":
            row = PRIMITIVES[node.attr]
            if row.key == "pow" and args[1].op == "const" and args[1].attr in _POWERS:
                return defined(_POWERS[args[1].attr], x=args[0])
            if row.formula and not row.cpp and inline(row):
                operands = dict(zip(row.operands, args, strict=True))
                return nodes.convert(defined(row.formula, **operands), node.kind)
        if node.op == "index":
            at = dict(zip(node.attr, args[1:], strict=True))
            return substitute(args[0], at, names)
        if node.op == "stack":
            return _stack(node.attr, args)
        if node.op == "reduce":
            how, axes = node.attr
            return _reduction(how, axes, args, defined)
        return nodes.rebuild(node, args)

    return rewrite(roots, rule, names)


def _stack(axis: str, items: Sequence[Node]) -> Node:
    stacked = items[-1]
    for place in reversed(range(len(items) - 1)):
        here = nodes.apply("eq", nodes.position([axis]), nodes.const(place))
        stacked = nodes.branch(here, items[place], stacked)
    return stacked


def _reduction(
    how: str, axes: tuple[str, ...], args: Sequence[Node], define: Callable[..., Node]
) -> Node:
    x, count = args[0], nodes.size(axes)

    def over(how: str, node: Node) -> Node:
        if axes:
            return nodes.reduce(how, node, axes)
        return nodes.const(0) if how in nodes.ARG_REDUCTIONS else node

    def mean(node: Node) -> Node:
        return nodes.apply("div", over("sum", node), count)

    if how in ("any", "all"):
        extreme = over("amax" if how == "any" else "amin", nodes.convert(x, "float"))
        return nodes.apply("gt", extreme, nodes.const(0))
    if how == "mean":
        return mean(x)
    if how in ("var", "std"):
        centre = mean(x)
        if how == "std":
            # The root is steep at zero, so a constant row must not deviate by a rounding.
            centre = nodes.apply("clamp", centre, over("amin", x), over("amax", x))
        # The deviations sum to zero, so no gradient flows through the mean.
        deviation = nodes.apply("sub", x, nodes.wrap("hold", centre))
        squares = over("sum", nodes.apply("mul", deviation, deviation))
        variance = define("s / maximum(n - c, 0)", s=squares, n=count, c=args[1])
        return variance if how == "var" else define("_sqrt_flat_at_zero(v)", v=variance)
    if how == "norm":
        return _norm(x, args[1], over, define)
    if how in ("logsumexp", *nodes.NORMALISING):
        top = nodes.wrap("hold", over("amax", x))
        if how == "logsumexp":
            top = define("where(isinf(top), 0, top)", top=top)
        shifted = nodes.apply("sub", x, top)
        e = nodes.apply("exp", shifted)
        total = over("sum", e)
        if how == "softmax":
            return nodes.apply("div", e, total)
        if how == "log_softmax":
            return define("x - log(s)", x=shifted, s=total)
        return define("log(s) + top", s=total, top=top)
    return over(how, x)


def _norm(
    x: Node, p: Node, over: Callable[[str, Node], Node], define: Callable[..., Node]
) -> Node:
    """A `p` that is no constant is finite, and not zero."""
    if nodes.is_const(p, math.inf):
        return define("maximum(m, 0)", m=over("amax", nodes.apply("abs", x)))
    if nodes.is_const(p, -math.inf):
        return over("amin", nodes.apply("abs", x))
    if nodes.is_const(p, 0):
        # As in torch, `sign` gives the count a gradient, which is zero.
        return over("sum", define("where(x == 0, sign(x), 1)", x=x))
    if nodes.is_const(p, 2):
        return define("_sqrt_flat_at_zero(s)", s=over("sum", define("x * x", x=x)))
    if p.op == "const" and p.attr >= 1:
        at_zero, power = nodes.const(0.0), define("abs(x) ** p", x=x, p=p)
    else:
        # Below 1 the power has no finite slope at zero, where torch takes it as flat.
        at_zero = nodes.branch(
            define("p > 0", p=p), nodes.const(0.0), nodes.CONSTANTS["inf"]
        )
        flat = "where(x == 0, at_zero, abs(where(x == 0, 1, x)) ** p)"
        power = define(flat, x=x, p=p, at_zero=at_zero)
    total = over("sum", power)
    root = define("s ** (1 / p)", s=total, p=p)
    return nodes.branch(define("s == 0", s=total), at_zero, root)
