"""A fold over axes: a sum, an extreme, its position, or one field of a larger state."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from codegen.emit.python_body import ATOM, Value
from codegen.formula import snippets
from codegen.formula.expand import Expander
from codegen.formula.integers import LEAST, MOST
from codegen.ir import build
from codegen.ir.build import ZERO
from codegen.ir.folds import (
    AMAX,
    AMIN,
    ARGMAX,
    ARGMIN,
    FOLDS,
    Fold,
    Formulas,
)
from codegen.ir.graph import Axes, Node, node_kind
from codegen.ir.nodes import Detach
from codegen.ir.structural import (
    Flow,
    Produced,
    Space,
    Structural,
)
from runtime.dtypes import Kind

if TYPE_CHECKING:
    from codegen.emit.python_tensors import TensorBody
    from codegen.plan.effects import Effects


class Reduction(Structural):
    """Its first operand loses the axes `over`, which are in row-major order."""

    over: tuple[str, ...]

    @property
    def looks_along(self) -> Iterable[str]:
        return self.over

    @property
    def summed(self) -> Axes:
        return frozenset(self.over) - self.axes

    def torch_call(
        self,
        body: TensorBody,
        function: str,
        args: Sequence[Value],
        *options: str,
        module: str = "reductions",
    ) -> Value:
        """Calls that function of a module in runtime/ops/."""
        x = body.expanded(args[0], self.args[0], self.over)
        dims = body.method("dims", *map(repr, self.over))
        has_a_dim = any(body.op.shapes.axes[axis].form == "one" for axis in self.over)
        if function in ("sum", "mean") and has_a_dim:
            text = f"{x.within(ATOM)}.{function}({dims}, keepdim=True)"
        else:
            listed = ", ".join([x.text, dims, *(a.text for a in args[1:]), *options])
            text = f"{body.imports[module]}.{function}({listed})"
        return body.result(self, text, args, *self.axes.intersection(self.over))


@node_kind
class Reduce(Reduction, Produced):
    """Nodes that differ only in their `field` share one accumulator."""

    fold: Fold
    field: str
    over: tuple[str, ...]
    args: tuple[Node, ...]

    shares_stage = True
    keeps_positions = True
    is_worth_saving = True

    def typing(self) -> tuple[Kind, Axes]:
        (x,) = self.args
        return self.fold.field_kind(self.field, x.kind), x.axes.difference(self.over)

    def operand_kinds(self) -> Sequence[Kind | None]:
        return [None]

    @property
    def keeps_integers(self) -> bool:
        return True

    @property
    def label(self) -> str:
        return self.fold.name if self.field == self.fold.result else self.field

    @property
    def is_extreme(self) -> bool:
        return self.fold in LOCATING

    @property
    def first_extreme(self) -> Node:
        """Where an `amax` or `amin` found its value."""
        return reduced(LOCATING[self.fold], self.args[0], self.over)

    def expanded(self, expander: Expander) -> Node:
        return self if self.over else over_any(self.fold, self.args[0], ())

    def gradient(self, grad: Node) -> Iterator[Flow]:
        (x,) = self.args
        if self.is_extreme:
            here = build.apply("eq", build.position(self.over), self.first_extreme)
            grad = build.where(here, grad, ZERO)
        else:
            known = {"x": x, "grad": grad}
            grad = evaluate_over(self.fold.gradient, known, self.over)["gradient"]
        yield Flow(x, grad, self.axes.union(self.over))

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        detached = isinstance(self.args[0], Detach) or self.kind == "int"
        options = ["detached=True"] if self.is_extreme and detached else []
        return self.torch_call(body, self.fold.name, args, *options)

    @property
    def space(self) -> Space:
        return Space("reduce", self.axes, frozenset(self.over))

    def add_effects(self, effects: Effects) -> None:
        at = [build.position(self.over)] if self.fold.locates else []
        effects.accumulate(self, self.fold, self.field, (*self.args, *at))


LOCATING = {AMAX: ARGMAX, AMIN: ARGMIN}


def reduced(fold: Fold, x: Node, over: Sequence[str]) -> Reduce:
    return Reduce(fold, fold.result, tuple(over), (x,))


def over_any(fold: Fold, x: Node, over: Sequence[str]) -> Node:
    """As `reduced`, where `over` may be empty."""
    if over:
        return reduced(fold, x, over)
    return build.const(0) if fold.locates else x


def identity_of(fold: Fold, field: str, kind: Kind) -> Node:
    """The field over no elements."""
    lowest, highest = (LEAST, MOST) if kind == "int" else (-math.inf, math.inf)
    extremes = {"lowest": build.const(lowest), "highest": build.const(highest)}
    value = evaluate_over({field: fold.identity[field]}, extremes, ())[field]
    return build.convert(value, kind)


def combined(fold: Fold, first: Node, second: Node) -> Node:
    """For a fold of one field."""
    parts = {f"a_{fold.result}": first, f"b_{fold.result}": second}
    return evaluate_over(fold.combine, parts, ())[fold.result]


def evaluate_over(
    formulas: Formulas,
    known: Mapping[str, Node],
    over: Sequence[str],
    reduce: Callable[..., Node] = reduced,
) -> dict[str, Node]:
    """The values of a fold's formulas, whose `sum` and its like run along `over`."""
    functions = {name: partial(reduce, f, over=over) for name, f in FOLDS.items()}
    found = {"n": build.convert(build.size(over), "float"), **known}
    for name, text in formulas.items():
        found[name] = snippets.evaluate(text, found, functions)
    return {name: found[name] for name in formulas}
