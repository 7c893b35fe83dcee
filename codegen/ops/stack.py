"""`stack` and `unbind`, along an axis of a fixed size."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from codegen import limits
from codegen.emit.python_body import Value
from codegen.formula import values
from codegen.formula.axes import Function, one_axis
from codegen.formula.binding import bind
from codegen.formula.expand import Expander
from codegen.formula.expressions import Evaluator
from codegen.ir import build
from codegen.ir.graph import Axes, Node, axes_of, node_kind
from codegen.ir.structural import (
    Composite,
)
from codegen.ops.access import gathered
from runtime.dtypes import Kind

if TYPE_CHECKING:
    from codegen.emit.python_tensors import TensorBody


@node_kind
class Stack(Composite):
    axis: str
    args: tuple[Node, ...]

    def typing(self) -> tuple[Kind, Axes]:
        return self.args[0].kind, axes_of(self.args) | {self.axis}

    @property
    def looks_along(self) -> Iterable[str]:
        return (self.axis,)

    @property
    def moved(self) -> tuple[Node, ...]:
        return self.args

    def expanded(self, expander: Expander) -> Node:
        stacked = self.args[-1]
        for place in reversed(range(len(self.args) - 1)):
            here = build.apply("eq", build.position([self.axis]), build.const(place))
            stacked = build.branch(here, self.args[place], stacked)
        return stacked

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        items = ", ".join(body.as_tensor(arg, self).text for arg in args)
        text = body.method("stack", f"[{items}]", repr(self.axis))
        return body.result(self, text, args, self.axis)


def _fixed_size(evaluator: Evaluator, place: ast.expr, axis: str) -> int:
    fixed = evaluator.scope.shapes.axes[axis].fixed
    if fixed is None:
        raise evaluator.error(
            place, f"`{axis}` needs a fixed size, as `{axis}=2` under `tensors`"
        )
    if not 0 < fixed <= limits.UNBOUND_POSITIONS:
        raise evaluator.error(
            place, f"`{axis}` must have 1 to {limits.UNBOUND_POSITIONS} positions"
        )
    return fixed


def _unbind(evaluator: Evaluator, call: ast.Call) -> values.Value:
    given = bind(evaluator, call, ["input", "axis"])
    node = evaluator.moved(given["input"])
    axis = one_axis(evaluator, given["axis"], node)
    count = _fixed_size(evaluator, given["axis"], axis)
    return tuple(gathered(node, {axis: build.const(i)}) for i in range(count))


def _stack(evaluator: Evaluator, call: ast.Call) -> values.Value:
    given = bind(evaluator, call, ["tensors", "axis"])
    place, listed = given["tensors"], evaluator.value(given["tensors"])
    if not isinstance(listed, tuple):
        raise evaluator.error(place, "expected a list, as in `stack([a, b], Axis)`")
    axis = one_axis(evaluator, given["axis"], None)
    count = _fixed_size(evaluator, given["axis"], axis)
    if len(listed) != count:
        raise evaluator.error(place, f"`{axis}` has size {count}, not {len(listed)}")
    places = place.elts if isinstance(place, ast.List | ast.Tuple) else [place] * count
    items = [evaluator.node(*pair) for pair in zip(places, listed, strict=True)]
    if any(axis in item.axes for item in items):
        raise evaluator.error(place, f"a value here already has the axis `{axis}`")
    items = evaluator.alike(call, items)
    kind = build.common_kind(items)
    return Stack(axis, tuple(build.convert(item, kind) for item in items))


FUNCTIONS = {"unbind": Function(_unbind), "stack": Function(_stack)}
