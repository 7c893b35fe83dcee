"""A fold that keeps its axis: each position gets the fold of those up to it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from codegen.emit.python_body import Value
from codegen.formula import own_shapes, segments, snippets, values
from codegen.formula.axes import Function, all_axes
from codegen.formula.binding import bind
from codegen.formula.expand import Expander
from codegen.formula.expressions import Evaluator
from codegen.formula.extents import merged
from codegen.formula.op import Jagged
from codegen.formula.scope import Scope
from codegen.ir import build
from codegen.ir.graph import Axes, Names, Node, axes_of, node_kind
from codegen.ir.scans import CUMSUM, RECURRENCE, SCANS, ScanRule, restarting
from codegen.ir.structural import Flow, Produced, Space
from codegen.ops.jagged import ragged, segments_in_torch
from codegen.ops.reduce import Reduction, identity_of
from codegen.ops.sweep import Carried, Sweep
from runtime.dtypes import Kind

if TYPE_CHECKING:
    from codegen.emit.python_tensors import TensorBody
    from codegen.plan.effects import Effects

_FLAGS = ("reverse", "exclusive")


@node_kind
class Scan(Reduction, Produced):
    """The axes `over` hold one dimension in any call. Kernels meet only `exclusive` scans."""

    rule: ScanRule
    over: tuple[str, ...]
    reverse: bool
    exclusive: bool
    # It starts again in each of these segments. Kernels meet none.
    within: Jagged | None
    args: tuple[Node, ...]

    shares_stage = True

    def typing(self) -> tuple[Kind, Axes]:
        return self.args[0].kind, axes_of(self.args).union(self.over)

    @property
    def keeps_integers(self) -> bool:
        return self.rule.least != "float"

    @property
    def label(self) -> str:
        return self.rule.name

    @property
    def _inputs(self) -> dict[str, Node]:
        return dict(zip(self.rule.gradients, self.args, strict=True))

    def expanded(self, expander: Expander) -> Node:
        fold = self.rule.fold
        before: Node = Scan(
            self.rule, self.over, self.reverse, True, self.within, self.args
        )
        before = before if self.over else identity_of(fold, fold.result, self.kind)
        if self.exclusive:
            return before
        return expander.define(self.rule.step, before=before, **self._inputs)

    def gradient(self, grad: Node) -> Iterator[Flow]:
        """The gradient of what each step leaves is a recurrence in the other direction."""
        known = {"before": self, **self._inputs}
        back = self.over, not self.reverse, True, self.within
        if self.rule.slope:
            slope = build.convert(snippets.evaluate(self.rule.slope, known), "float")
            known["grad"] = Scan(RECURRENCE, *back, (grad, slope))
        else:
            known["grad"] = Scan(CUMSUM, *back, (grad,))
        inside = ragged(self.within, "inside") if self.within else build.TRUE
        for name, text in self.rule.gradients.items():
            yield Flow(known[name], snippets.evaluate(text, known), self.axes, inside)

    def lowered(self, names: Names) -> Node:
        """A scan of the whole axis, whose fold drops what came before each segment."""
        if not self.within:
            return self
        starts, fold = _starts(self.within, self.reverse), self.rule.fold
        x, a = self.args[0], build.convert(build.negate(starts), self.kind)
        if fold.scales:
            a = build.where(
                starts, build.const(-0.0), build.apply("add", self.args[1], build.ZERO)
            )
        whole = Scan(restarting(self.rule), self.over, self.reverse, True, None, (x, a))
        return build.branch(starts, identity_of(fold, fold.result, self.kind), whole)

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        flags = (f"{name}=True" for name in _FLAGS if getattr(self, name))
        tensors = [body.as_tensor(value, self) for value in args]
        if self.within:
            function = f"{body.imports['scans']}.{self.rule.name}"
            listed = ", ".join([function, *(x.text for x in tensors), *flags])
            text = f"{segments_in_torch(body, self.within)}.scan({listed})"
            return body.result(self, text, args, *self.over)
        return self.torch_call(body, self.rule.name, tensors, *flags, module="scans")

    @property
    def space(self) -> Space:
        over = frozenset(self.over)
        return Space("scan", self.axes - over, over, reverse=self.reverse)

    def add_effects(self, effects: Effects) -> None:
        """One pass totals the parts of a split row, and each later one scans from there."""
        fold, passes = self.rule.fold, effects.group.produces
        slot = effects.accumulate(self, fold, fold.result, self.args)
        for number in range(passes[self] + 1, max(passes.values()) + 2):
            effects.add(number, "scan", slot, *self.args)


def _starts(jagged: Jagged, reverse: bool) -> Node:
    """Where a scan within segments has nothing before it."""
    count = ragged(jagged, "after" if reverse else "before")
    return build.apply("le", count, build.const(0))


def _dims(place: int, call: ast.Call) -> list[ast.expr]:
    named = (keyword.value for keyword in call.keywords if keyword.arg == "dim")
    return [*call.args[place : place + 1], *named]


def _scan(rule: ScanRule, evaluator: Evaluator, call: ast.Call) -> values.Value:
    given = bind(evaluator, call, ["input", "dim", *_FLAGS], optional=_FLAGS)
    x, scope = evaluator.number(given["input"]), evaluator.scope
    over, jagged = _one_dimension(evaluator, given["dim"], x)
    reverse, exclusive = (flag(evaluator, given, name) for name in _FLAGS)
    kind = build.common_kind([x, build.zero(rule.least)])
    scanned = build.convert(x, "int" if kind == "bool" else kind)
    result: Node = Scan(rule, over, reverse, exclusive, jagged, (scanned,))
    scope.segment_wise.update([result] if jagged else ())
    scope.places.setdefault(result, evaluator.source.locate(call))
    if kind == "bool":
        result = build.apply("gt", result, build.const(0))
    return scope.extents.shaped(result, scope.extents.of(x))


def _recurrence(evaluator: Evaluator, call: ast.Call) -> values.Value:
    optional, scope = ["initial", "reverse"], evaluator.scope
    given = bind(evaluator, call, ["a", "b", "dim", *optional], optional)
    a, b = evaluator.each(evaluator.number, [given["a"], given["b"]])
    a, b = build.convert(a, "float"), build.convert(b, "float")
    both = scope.met(build.apply("add", a, b))
    over, jagged = _one_dimension(evaluator, given["dim"], both)
    reverse, initial = flag(evaluator, given, "reverse"), build.ZERO
    if "initial" in given:
        value = evaluator.value(place := given["initial"])
        if isinstance(value, values.Maybe) and not value.unassigned:
            value = evaluator.or_else(value, build.ZERO)
        initial = evaluator.computable(place, evaluator.node(place, value))
        initial = build.convert(initial, "float")
        if not initial.axes.isdisjoint(over):
            raise evaluator.error(place, "`initial` cannot have the axis of the steps")
    space = segments.merged_axes(scope, axes_of([a, b, initial]))
    a, b, initial = (segments.fitted(scope, each, space) for each in (a, b, initial))
    starts = _starts(jagged, reverse) if jagged else build.FALSE
    extent = merged(map(scope.extents.of, (a, b, initial)))
    axes = axes_of([a, b, initial])
    if _is_a_loop(scope, axes, over):
        h = Carried("h", over[0], "float", axes)
        before = build.branch(starts, initial, h)
        step = snippets.evaluate(RECURRENCE.step, {"before": before, "x": b, "a": a})
        if jagged:
            initial, step = build.ZERO, segments.zero_outside(scope, step, axes)
        result: Node = Sweep(over[0], reverse, (h,), (initial, step)).carry("after", 0)
        scope.extents.declare(result, extent)
    else:
        if initial is not build.ZERO:
            last = build.apply("sub", build.size(over), build.const(1))
            first = last if reverse else build.const(0)
            starts = (
                starts if jagged else build.apply("eq", build.position(over), first)
            )
            started = build.apply("add", build.apply("mul", a, initial), b)
            b = build.branch(starts, started, b)
        result = Scan(RECURRENCE, over, reverse, False, jagged, (b, a))
        scope.segment_wise.update([result] if jagged else ())
    scope.places.setdefault(result, evaluator.source.locate(call))
    return scope.extents.shaped(result, extent)


def _is_a_loop(scope: Scope, axes: Axes, over: tuple[str, ...]) -> bool:
    """Whether its values outnumber any tensor's. A loop need not store them."""
    shapes = scope.shapes
    types = (*shapes.arguments.values(), *shapes.declared_results.values())
    is_named = [shapes.axes[axis].form for axis in over] == ["one"]
    return is_named and not scope.loop and not any(axes <= t.axes for t in types)


def _one_dimension(
    evaluator: Evaluator, place: ast.expr, x: Node
) -> tuple[tuple[str, ...], Jagged | None]:
    word, scope = evaluator.source.quote(place), evaluator.scope
    if jagged := segments.within(evaluator, place, x):
        scope.passes += 1
        return (jagged.inner,), jagged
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
    own_shapes.needs_own_shape(scope, x, axes)
    scope.passes += 1
    return scope.shapes.ordered(axes & x.axes), None


def flag(
    evaluator: Evaluator,
    given: Mapping[str, ast.expr],
    name: str,
    default: bool = False,
) -> bool:
    """A parameter that changes the stages, and so gets a path for each answer."""
    if name not in given:
        return default
    if evaluator.source.quote(given[name]) in evaluator.scope.shapes.axes:
        raise evaluator.error(given[name], "a scan or a sort runs along one axis")
    condition = evaluator.condition(given[name])
    if (answer := evaluator.decided(condition)) is None:
        raise values.Undecided(condition)
    return answer


FUNCTIONS = {
    **{rule.name: Function(partial(_scan, rule), partial(_dims, 1)) for rule in SCANS},
    "recurrence": Function(_recurrence, partial(_dims, 2)),
}
