"""The reductions that are defined by folds: means, variances, norms and softmaxes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from codegen.emit.python_body import Value
from codegen.formula import snippets
from codegen.formula.expand import Expander
from codegen.ir import build
from codegen.ir.build import ZERO
from codegen.ir.folds import (
    AMAX,
    AMIN,
    SUM,
    Fold,
)
from codegen.ir.graph import Axes, Node, node_kind
from codegen.ir.nodes import Const
from codegen.ir.structural import (
    Composite,
)
from codegen.ops.reduce import Reduction, over_any, reduced
from runtime.dtypes import Kind

if TYPE_CHECKING:
    from codegen.emit.python_tensors import TensorBody


# Their results have the reduced axes too.
NORMALISING = ("softmax", "log_softmax")


@node_kind
class DefinedReduction(Reduction, Composite):
    """A second operand is the `correction` of `var` and `std`, or the `p` of `norm`."""

    function: str
    over: tuple[str, ...]
    args: tuple[Node, ...]

    def typing(self) -> tuple[Kind, Axes]:
        x, keeps = self.args[0], self.function in NORMALISING
        return x.kind, x.axes if keeps else x.axes.difference(self.over)

    @property
    def label(self) -> str:
        return self.function

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        exact = [f"exact=not {body.owner}.lean"] if self.function == "logsumexp" else []
        return self.torch_call(body, self.function, args, *exact)

    def expanded(self, expander: Expander) -> Node:
        x, how, define = self.args[0], self.function, expander.define
        if how in ("any", "all"):
            extreme = self._fold(
                AMAX if how == "any" else AMIN, build.convert(x, "float")
            )
            return build.apply("gt", extreme, build.const(0))
        if how == "mean":
            return self._mean()
        if how in ("var", "std"):
            return self._deviation(define)
        if how == "norm":
            return _norm(x, self.args[1], self._fold, define)
        top = build.hold(self._fold(AMAX, x))
        if how == "logsumexp":
            top = define("where(isinf(top), 0, top)", top=top)
        shifted = build.apply("sub", x, top)
        e = build.apply("exp", shifted)
        total = self._fold(SUM, e)
        if how == "softmax":
            return build.apply("div", e, total)
        if how == "log_softmax":
            return define("x - log(s)", x=shifted, s=total)
        return define("log(s) + top", s=total, top=top)

    def _fold(self, fold: Fold, x: Node) -> Node:
        return over_any(fold, x, self.over)

    def _mean(self) -> Node:
        return build.apply("div", self._fold(SUM, self.args[0]), build.size(self.over))

    def _deviation(self, define: Callable[..., Node]) -> Node:
        (x, correction), centre = self.args, self._mean()
        if self.function == "std":
            # The root is steep at zero, so a constant row must not deviate by a rounding.
            bounds = self._fold(AMIN, x), self._fold(AMAX, x)
            centre = build.apply("clamp", centre, *bounds)
        # The deviations sum to zero, so no gradient flows through the mean.
        deviation = build.apply("sub", x, build.hold(centre))
        squares = self._fold(SUM, build.apply("mul", deviation, deviation))
        n = build.size(self.over)
        variance = define("s / maximum(n - c, 0)", s=squares, n=n, c=correction)
        is_root = self.function == "std"
        return define("_sqrt_flat_at_zero(v)", v=variance) if is_root else variance

    def for_gradient(self) -> Node:
        """An infinity norm is the mean of its ties, which share torch's gradient."""
        p = self.args[-1]
        if self.function != "norm" or not (
            isinstance(p, Const) and math.isinf(p.value)
        ):
            return self
        size = build.apply("abs", self.args[0])
        peak = reduced(AMAX if p.value > 0 else AMIN, size, self.over)
        # A recomputed value may miss its own maximum, so the first counts in any case.
        first = build.apply("eq", build.position(self.over), peak.first_extreme)
        tied = build.any_of([first, build.apply("eq", size, peak)])
        total = reduced(SUM, build.where(tied, size, ZERO), self.over)
        count = reduced(SUM, build.convert(tied, "float"), self.over)
        return snippets.evaluate("s / maximum(n, 1)", {"s": total, "n": count})


def _norm(
    x: Node, p: Node, over: Callable[[Fold, Node], Node], define: Callable[..., Node]
) -> Node:
    """A `p` that is no constant is finite, and not zero."""
    if build.is_const(p, math.inf):
        return define("maximum(m, 0)", m=over(AMAX, build.apply("abs", x)))
    if build.is_const(p, -math.inf):
        return over(AMIN, build.apply("abs", x))
    if build.is_const(p, 0):
        # As in torch, `sign` gives the count a gradient, which is zero.
        return over(SUM, define("where(x == 0, sign(x), 1)", x=x))
    if build.is_const(p, 2):
        return define("_sqrt_flat_at_zero(s)", s=over(SUM, define("x * x", x=x)))
    if isinstance(p, Const) and p.value >= 1:
        at_zero, power = build.const(0.0), define("abs(x) ** p", x=x, p=p)
    else:
        # Below 1 the power has no finite slope at zero, where torch takes it as flat.
        at_zero = build.branch(
            define("p > 0", p=p), build.const(0.0), build.CONSTANTS["inf"]
        )
        flat = "where(x == 0, at_zero, abs(where(x == 0, 1, x)) ** p)"
        power = define(flat, x=x, p=p, at_zero=at_zero)
    total = over(SUM, power)
    root = define("s ** (1 / p)", s=total, p=p)
    return build.branch(define("s == 0", s=total), at_zero, root)
