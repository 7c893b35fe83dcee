"""`sort`, `topk` and `searchsorted`. Each finds positions; sorted values are a gather."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from codegen.emit.python_body import Value
from codegen.formula import segments, snippets, values
from codegen.formula.axes import Function, one_axis
from codegen.formula.binding import bind
from codegen.formula.expressions import Evaluator
from codegen.formula.op import Jagged, Shapes
from codegen.ir import build
from codegen.ir.folds import AMAX, AMIN, SUM
from codegen.ir.graph import NO_AXES, Axes, Names, Node, find, node_kind
from codegen.ir.kernel_nodes import Bisection, Counter, Probe
from codegen.ir.nodes import Tensor
from codegen.ir.structural import Flow, Produced, Space, Structural
from codegen.ops.access import gathered, substitute
from codegen.ops.indices import checked_within
from codegen.ops.jagged import ragged
from codegen.ops.reduce import identity_of
from codegen.ops.scan import flag
from codegen.plan.model import Operand, Stage
from runtime.dtypes import Kind

if TYPE_CHECKING:
    from codegen.emit.python_tensors import TensorBody
    from codegen.plan.effects import Effects
    from codegen.plan.grouping import Group


@node_kind
class Stored(Produced):
    """Its operand in memory, at all of `axes`. Only the passes make one."""

    axes: Axes
    args: tuple[Node, ...]

    def typing(self) -> tuple[Kind, Axes]:
        return self.args[0].kind, self.axes

    @property
    def looks_along(self) -> Iterable[str]:
        return ()

    def gradient(self, grad: Node) -> Iterator[Flow]:
        yield Flow(self.args[0], grad, self.axes)

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        return args[0]

    @property
    def space(self) -> Space:
        return Space("map", NO_AXES, self.axes)

    def add_effects(self, effects: Effects) -> None:
        effects.add(0, "store", effects.written(effects.only_store), self.args[0])


@node_kind
class Ranking(Produced):
    """Along `into`: the positions of its operand's first elements, in their order along `axis`."""

    axis: str
    into: str
    descending: bool
    args: tuple[Node, ...]

    is_worth_saving = True

    def typing(self) -> tuple[Kind, Axes]:
        return "int", self.args[0].axes - {self.axis} | {self.into}

    def operand_kinds(self) -> Sequence[Kind | None]:
        return [None]

    @property
    def looks_along(self) -> Iterable[str]:
        return (self.axis, self.into)

    @property
    def label(self) -> str:
        return "order"

    def lowered(self, names: Names) -> Node:
        (keys,) = self.args
        if isinstance(keys, Tensor) and self.axis in keys.axes:
            return self
        return self.with_args([Stored(keys.axes | {self.axis}, (keys,))])

    def gradient(self, grad: Node) -> Iterator[Flow]:
        return iter(())

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        keys = body.expanded(args[0], self.args[0], [self.axis])
        axes, way = map(repr, (self.axis, self.into)), f"descending={self.descending}"
        text = body.method("ranking", keys.text, *axes, way)
        return body.result(self, text, args, self.into)

    @property
    def space(self) -> Space:
        return Space("sort", self.axes - {self.into}, NO_AXES)

    def add_effects(self, effects: Effects) -> None:
        raise AssertionError("a sort has no passes")

    def own_stage(
        self, group: Group, guard: Node, shapes: Shapes, names: Names
    ) -> Stage:
        (keys,), (store,), rows = self.args, group.stores, shapes.ordered(group.kept)
        assert isinstance(keys, Tensor)
        operands = (
            Operand(keys.name, keys.kind, "read", rows, (), (self.axis,)),
            Operand(store.target, "int", "write", rows, (), (self.into,)),
        )
        return Stage.without_passes("sort", rows, (), operands, guard, self.descending)


@node_kind
class Search(Structural):
    """Where its second operand belongs among the first one's elements along `axis`."""

    axis: str
    right: bool
    args: tuple[Node, ...]

    is_stored = True

    def typing(self) -> tuple[Kind, Axes]:
        return "int", self.args[0].axes - {self.axis} | self.args[1].axes

    def operand_kinds(self) -> Sequence[Kind | None]:
        return [self.args[0].kind] * 2

    @property
    def looks_along(self) -> Iterable[str]:
        return (self.axis,)

    @property
    def label(self) -> str:
        return "place"

    def lowered(self, names: Names) -> Node:
        ordered, x = self.args
        depth = 1 + max((each.depth for each in find(Counter, self.args)), default=0)
        probe = Probe(depth, self.axes, (build.size([self.axis]),))
        found = substitute(ordered, {self.axis: probe}, names)
        stops = build.apply("gt" if self.right else "ge", found, x)
        return Bisection(SUM, (build.negate(stops), probe))

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        ordered = body.expanded(args[0], self.args[0], [self.axis])
        x = body.as_tensor(args[1], self.args[1])
        where = repr(self.axis), x.text, f"right={self.right}"
        text = body.method("search", ordered.text, *where)
        full = ordered.full - {self.axis} | x.full
        return body.result(self, text, [], *full)


def _ordinal(node: Node) -> Node:
    return build.convert(node, "int") if node.kind == "bool" else node


def _ranked(
    evaluator: Evaluator,
    call: ast.Call,
    x: Node,
    axis: str,
    into: str,
    descending: bool,
) -> values.Value:
    scope = evaluator.scope
    scope.passes += 1
    positions = Ranking(axis, into, descending, (_ordinal(x),))
    scope.places.setdefault(positions, evaluator.source.locate(call))
    return gathered(x, {axis: positions}), positions


def _order_within(
    evaluator: Evaluator, call: ast.Call, x: Node, jagged: Jagged, descending: bool
) -> tuple[Node, Node]:
    """A stable sort by value, and then one by where each element's segment starts."""
    scope, axis, before = evaluator.scope, jagged.inner, ragged(jagged, "before")
    scope.passes += 1
    here = build.position([axis])
    start = build.apply("sub", here, build.apply("maximum", before, build.const(0)))
    by_value = Ranking(axis, axis, descending, (_ordinal(x),))
    starts = gathered(start, {axis: by_value})
    by_segment = Ranking(axis, axis, False, (starts,))
    order = gathered(by_value, {axis: by_segment})
    found = gathered(x, {axis: order})
    scope.segment_wise.update([by_value, starts, by_segment, order, found])
    for each in (by_value, by_segment):
        scope.places.setdefault(each, evaluator.source.locate(call))
    return found, build.apply("sub", order, start)


def _sort(evaluator: Evaluator, call: ast.Call) -> values.Value:
    given = bind(evaluator, call, ["input", "axis", "descending"], ["descending"])
    x = evaluator.number(given["input"])
    if jagged := segments.within(evaluator, given["axis"], x):
        return _order_within(
            evaluator, call, x, jagged, flag(evaluator, given, "descending")
        )
    axis = one_axis(evaluator, given["axis"], x)
    return _ranked(evaluator, call, x, axis, axis, flag(evaluator, given, "descending"))


def _topk(evaluator: Evaluator, call: ast.Call) -> values.Value:
    given = bind(evaluator, call, ["input", "axis", "k", "largest"], ["largest"])
    x, scope = evaluator.number(given["input"]), evaluator.scope
    jagged = segments.within(evaluator, given["axis"], x)
    axis = jagged.inner if jagged else one_axis(evaluator, given["axis"], x)
    word = evaluator.source.quote(given["k"])
    if word in scope.arguments or word.isdigit():
        message = (
            f"`topk` takes an axis of that size; declare it, as `axes: {{K: {word}}}`"
        )
        raise evaluator.error(given["k"], message)
    into = one_axis(evaluator, given["k"], None)
    if into in x.axes:
        raise evaluator.error(given["k"], f"the value already has the axis `{into}`")
    if jagged:
        largest = flag(evaluator, given, "largest", default=True)
        first = checked_within(evaluator, call, build.position([into]), jagged)
        ordered = _order_within(evaluator, call, x, jagged, largest)
        return tuple(
            segments.gathered_within(scope, each, jagged, first) for each in ordered
        )
    sizes = [scope.shapes.axes[each].fixed for each in (into, axis)]
    message = f"`topk` cannot take more elements ({into}) than there are ({axis})"
    if sizes[0] is not None and sizes[1] is not None and sizes[0] > sizes[1]:
        raise evaluator.error(given["k"], message)
    scope.require(build.apply("le", build.size([into]), build.size([axis])), message)
    largest = flag(evaluator, given, "largest", default=True)
    return _ranked(evaluator, call, x, axis, into, largest)


def _searchsorted(evaluator: Evaluator, call: ast.Call) -> values.Value:
    given = bind(evaluator, call, ["sorted", "axis", "input", "right"], ["right"])
    operands = evaluator.each(evaluator.number, [given["sorted"], given["input"]])
    jagged = segments.within(evaluator, given["axis"], operands[0])
    axis = jagged.inner if jagged else one_axis(evaluator, given["axis"], operands[0])
    kind, right = build.common_kind(map(_ordinal, operands)), flag(
        evaluator, given, "right"
    )
    ordered, x = (build.convert(operand, kind) for operand in operands)
    if not jagged:
        return Search(axis, right, (ordered, x))
    # To each segment, the elements before it are the lowest, and those after it the highest.
    start, length = segments.starts(jagged), segments.lengths(jagged)
    place = build.apply("sub", build.position([axis]), start)
    lowest, highest = (identity_of(f, f.result, kind) for f in (AMAX, AMIN))
    ordered = build.branch(build.apply("lt", place, length), ordered, highest)
    ordered = build.branch(build.apply("lt", place, build.const(0)), lowest, ordered)
    evaluator.scope.segment_wise.add(found := Search(axis, right, (ordered, x)))
    known = {"found": found, "start": start, "length": length}
    return snippets.evaluate("minimum(maximum(found - start, 0), length)", known)


FUNCTIONS = {
    "sort": Function(_sort),
    "topk": Function(_topk),
    "searchsorted": Function(_searchsorted),
}
