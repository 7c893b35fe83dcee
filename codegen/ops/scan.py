"""A fold that keeps its axis: each position gets the fold of those up to it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from codegen.emit.python_body import Value
from codegen.formula import own_shapes, values
from codegen.formula.axes import Function, all_axes
from codegen.formula.binding import bind
from codegen.formula.expand import Expander
from codegen.formula.expressions import Evaluator
from codegen.ir import build
from codegen.ir.folds import SUM
from codegen.ir.graph import Axes, Node, node_kind
from codegen.ir.structural import Flow, Produced, Space
from codegen.ops.reduce import Reduction
from runtime.dtypes import Kind

if TYPE_CHECKING:
    from codegen.emit.python_tensors import TensorBody
    from codegen.plan.effects import Effects


@node_kind
class Cumsum(Reduction, Produced):
    """The axes `over` hold one dimension in any call. Kernels meet only `exclusive` sums."""

    over: tuple[str, ...]
    reverse: bool
    exclusive: bool
    args: tuple[Node, ...]

    shares_stage = True

    def typing(self) -> tuple[Kind, Axes]:
        return self.args[0].kind, self.args[0].axes.union(self.over)

    @property
    def keeps_integers(self) -> bool:
        return True

    @property
    def label(self) -> str:
        return "cumsum"

    def expanded(self, expander: Expander) -> Node:
        (x,) = self.args
        before = Cumsum(self.over, self.reverse, True, (x,))
        before_or_none = before if self.over else build.zero(x.kind)
        return (
            before_or_none if self.exclusive else build.apply("add", before_or_none, x)
        )

    def gradient(self, grad: Node) -> Iterator[Flow]:
        after = Cumsum(self.over, not self.reverse, self.exclusive, (grad,))
        yield Flow(self.args[0], after, self.axes)

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        flags = (f"{name}=True" for name in _FLAGS if getattr(self, name))
        return self.torch_call(body, "cumsum", args, *flags)

    @property
    def space(self) -> Space:
        over = frozenset(self.over)
        return Space("scan", self.axes - over, over, reverse=self.reverse)

    def add_effects(self, effects: Effects) -> None:
        """One pass totals the parts of a split row, and each later one scans from there."""
        slot = effects.accumulate(self, SUM, SUM.result, self.args)
        passes = effects.group.produces
        for number in range(passes[self] + 1, max(passes.values()) + 2):
            effects.add(number, "scan", slot, *self.args)


_FLAGS = ("reverse", "exclusive")


def _dims(call: ast.Call) -> list[ast.expr]:
    return [*call.args[1:2], *(k.value for k in call.keywords if k.arg == "dim")]


def _evaluate(evaluator: Evaluator, call: ast.Call) -> values.Value:
    given = bind(evaluator, call, ["input", "dim", *_FLAGS], optional=_FLAGS)
    x, scope = evaluator.number(given["input"]), evaluator.scope
    named = _one_dimension(evaluator, given["dim"], x)
    own_shapes.needs_own_shape(scope, x, named)
    reverse, exclusive = (_flag(evaluator, given, name) for name in _FLAGS)
    scope.passes += 1
    summed = build.convert(x, build.common_kind([x, build.zero("int")]))
    result = Cumsum(scope.shapes.ordered(named & x.axes), reverse, exclusive, (summed,))
    scope.places.setdefault(result, evaluator.source.locate(call))
    return scope.extents.shaped(result, scope.extents.of(x))


def _one_dimension(evaluator: Evaluator, place: ast.expr, x: Node) -> Axes:
    word, scope = evaluator.source.quote(place), evaluator.scope
    if isinstance(place, ast.Tuple | ast.List):
        raise evaluator.error(place, "a scan runs along one axis")
    axes = all_axes(evaluator, [place], x)
    if word in scope.shapes.axes:
        is_one = scope.shapes.axes[word].form == "one"
    elif argument := scope.arguments.get(word):
        is_one = argument.type != "int[]" and not argument.optional
    else:
        is_one = word != "..."
    if not is_one:
        raise evaluator.error(
            place, f"a scan runs along one axis; `{word}` can be several"
        )
    return axes


def _flag(evaluator: Evaluator, given: Mapping[str, ast.expr], name: str) -> bool:
    if name not in given:
        return False
    if evaluator.source.quote(given[name]) in evaluator.scope.shapes.axes:
        raise evaluator.error(given[name], "a scan runs along one axis")
    condition = evaluator.condition(given[name])
    if (answer := evaluator.decided(condition)) is None:
        raise values.Undecided(condition)
    return answer


FUNCTIONS = {"cumsum": Function(_evaluate, _dims)}
