"""Random numbers. Each follows from the call's seed, its stream and its position."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from codegen.emit.python_body import Value
from codegen.formula import own_shapes, snippets, values
from codegen.formula.axes import Function
from codegen.formula.binding import bind
from codegen.formula.expressions import Evaluator
from codegen.formula.front import PLACE, SEED
from codegen.ir import build
from codegen.ir.graph import Axes, Names, Node, node_kind
from codegen.ir.nodes import Scalar
from codegen.ir.structural import Structural
from runtime.dtypes import Kind

if TYPE_CHECKING:
    from codegen.emit.python_tensors import TensorBody

# Box and Muller's transform.
_NORMAL = "sqrt(-2 * log(1 - first)) * cos(2 * pi * second)"


@node_kind
class Draw(Structural):
    """Uniform in [0, 1). Its operands are a position, the seed and the stream."""

    args: tuple[Node, ...]

    def typing(self) -> tuple[Kind, Axes]:
        return "float", self.args[0].axes

    def operand_kinds(self) -> Sequence[Kind | None]:
        return ["int", "int", "int"]

    @property
    def looks_along(self) -> Iterable[str]:
        return ()

    @property
    def label(self) -> str:
        return "draw"

    def lowered(self, names: Names) -> Node:
        return build.apply("_uniform", *self.args)

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        position = body.as_tensor(args[0], self.args[0])
        text = body.method("uniform", position.text, args[1].text, args[2].text)
        return body.result(self, text, [position])


def uniform_like(evaluator: Evaluator, call: ast.Call, x: Node, part: int = 0) -> Node:
    """A call that needs several streams numbers them by `part`."""
    scope = evaluator.scope
    if not scope.may_draw:
        raise evaluator.error(call, "only `compute` can draw random numbers")
    own_shapes.needs_own_shape(scope, x, x.axes)
    # A chained comparison evaluates its middle twice.
    number = scope.streams.setdefault(
        (call, scope.statements, part), len(scope.streams)
    )
    stream = build.const(number)
    if PLACE in scope.arguments:
        place = build.apply("mul", Scalar(PLACE, "int"), build.const(2**32))
        stream = build.simplified("add", place, stream)
    order, loop = scope.row_major(x), scope.loop
    steps = [loop.axis] if loop and loop.axis not in order else []
    position = build.position([*steps, *order])
    drawn: Node = Draw((position, build.tensor(SEED, "int", ()), stream))
    drawn = loop.at_step(drawn) if loop and steps else drawn
    return scope.extents.shaped(drawn, scope.extents.of(x))


def _like(evaluator: Evaluator, call: ast.Call) -> Node:
    return evaluator.moved(bind(evaluator, call, ["input"])["input"])


def _rand_like(evaluator: Evaluator, call: ast.Call) -> values.Value:
    return uniform_like(evaluator, call, _like(evaluator, call))


def _randn_like(evaluator: Evaluator, call: ast.Call) -> values.Value:
    x = _like(evaluator, call)
    first, second = (uniform_like(evaluator, call, x, part) for part in range(2))
    return snippets.evaluate(_NORMAL, {"first": first, "second": second})


FUNCTIONS = {"rand_like": Function(_rand_like), "randn_like": Function(_randn_like)}
