"""Runs a `for`: finds what it carries, and makes a `Sweep` of its body."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from codegen import limits
from codegen.formula import assignments, segments
from codegen.formula.axes import one_axis
from codegen.formula.expressions import UNASSIGNED, Evaluator
from codegen.formula.extents import Extent, merged
from codegen.formula.loop_axes import course, range_axis
from codegen.formula.op import Jagged
from codegen.formula.patterns import describe_axes
from codegen.formula.syntax import FormulaError, assigned_names, is_write
from codegen.formula.values import Broken, Maybe, Reported, Value
from codegen.ir import build
from codegen.ir.graph import Axes, Node, node_kind, rewrite, walk
from codegen.ir.nodes import Broadcast, Const
from codegen.ir.structural import Produced, Structural
from codegen.ops.access import Scatter
from codegen.ops.jagged import ragged
from codegen.ops.reduce import Reduce
from codegen.ops.sweep import Carried, Sweep
from runtime.dtypes import Kind

if TYPE_CHECKING:
    from codegen.emit import python_body
    from codegen.emit.python_tensors import TensorBody

N = TypeVar("N", bound=ast.AST)
RunBlock = Callable[[Evaluator, Sequence[ast.stmt]], object]
_NOUNS: dict[Kind, str] = {"bool": "a bool", "int": "an integer", "float": "a float"}


@node_kind
class AtStep(Structural):
    """`x[t]`, until the body is complete."""

    axis: str
    args: tuple[Node, ...]

    def typing(self) -> tuple[Kind, Axes]:
        return self.args[0].kind, self.args[0].axes - {self.axis}

    @property
    def looks_along(self) -> Iterable[str]:
        return ()

    @property
    def moved(self) -> tuple[Node, ...]:
        return self.args

    def in_torch(
        self, body: TensorBody, args: Sequence[python_body.Value]
    ) -> python_body.Value:
        raise AssertionError(f"{self} has outlived its loop")


@dataclass(frozen=True)
class Stepper:
    """The loop that the statements at hand stand in. `counter` is its `t`."""

    axis: str
    counter: str
    # While it is tried with too few axes on what it carries.
    is_trial: bool
    # It starts again in each of these segments.
    jagged: Jagged | None = None

    def at_step(self, node: Node) -> Node:
        return AtStep(self.axis, (node,))

    def is_step(self, place: ast.expr) -> bool:
        match place:
            case ast.Subscript(slice=ast.Name(id=name)):
                return name == self.counter
        return False

    def read(self, evaluator: Evaluator, place: ast.Subscript) -> Value:
        scope, word = evaluator.scope, evaluator.source.quote(place.value)
        if (made := scope.variables.get(step_name(word))) is not None:
            return made
        node = evaluator.moved(place.value)
        if self.axis not in node.axes:
            has = describe_axes(node.axes, scope.shapes)
            message = (
                f"this has no axis `{self.axis}`, so it takes no `[{self.counter}]`"
            )
            raise evaluator.error(place.value, f"{message}; it has {has}")
        if not self.jagged:
            node = segments.zero_outside(scope, node, frozenset([self.axis]))
        return self.at_step(node)

    def check(self, evaluator: Evaluator, at: ast.expr, value: Value) -> None:
        """Of a value that the body assigns."""
        node = value.node if isinstance(value, Maybe) else value
        if not isinstance(node, Node):
            return
        if not any(self.axis in each.axes for each in (node, *_of_steps([node]))):
            return
        indexed = {n.value for n in ast.walk(at) if isinstance(n, ast.Subscript)}
        for name in (n for n in ast.walk(at) if isinstance(n, ast.Name)):
            own = evaluator.scope.variables.get(name.id)
            own = own.node if isinstance(own, Maybe) else own
            if name not in indexed and isinstance(own, Node) and self.axis in own.axes:
                raise evaluator.error(
                    name,
                    f"`{name.id}` has the loop's axis `{self.axis}`; "
                    f"write `{name.id}[{self.counter}]` for its value at this step",
                )
        raise evaluator.error(
            at,
            f"this has the loop's axis `{self.axis}`; `{self.counter}` is the position",
        )


def step_name(name: str) -> str:
    """The variable that `name[t] = value` sets, inside the loop."""
    return f"{name}[]"


def _of_steps(roots: Iterable[Node]) -> set[Node]:
    """The nodes that change from step to step."""
    found: set[Node] = set()
    for node in walk(roots, lambda node: not isinstance(node, Sweep)):
        is_own = not isinstance(node, Sweep) and not found.isdisjoint(node.args)
        if is_own or isinstance(node, AtStep | Carried):
            found.add(node)
    return found


def run_loop(evaluator: Evaluator, loop: ast.For, run_block: RunBlock) -> None:
    scope, (place, is_range, reverse) = evaluator.scope, course(loop)
    counter = _counter(evaluator, loop)
    word = evaluator.source.quote(place)
    if jagged := None if is_range else segments.within(evaluator, place, None):
        axis = jagged.inner
    elif _is_along_axis(evaluator, loop) and word in scope.shapes.axes:
        axis = one_axis(evaluator, place, None)
    elif not is_range:
        raise evaluator.error(
            loop.iter,
            "a loop steps along an axis, as `for t in T` or `for t in reversed(T)`, "
            "or repeats, as `for _ in range(n)`",
        )
    elif range_axis(place) in scope.shapes.axes and not scope.loop:
        axis = range_axis(place)
        for name in (n for n in ast.walk(place) if isinstance(n, ast.Name)):
            if name.id in scope.arguments:
                if evaluator.value(name) != scope.argument(name.id):
                    raise evaluator.error(name, f"`{name.id}` was reassigned")
    else:
        block, outer = _written_out(evaluator, loop), scope.repeats
        scope.repeats = True
        run_block(evaluator, block)
        scope.repeats = outer
        return
    scope.passes += 1
    stepper = Stepper(axis, counter, True, jagged)
    _refuse_other_steps(evaluator, loop, stepper)
    _Loop(evaluator, loop, stepper, run_block, reverse).run()


def _refuse_other_steps(evaluator: Evaluator, loop: ast.For, stepper: Stepper) -> None:
    """Beside `y[t] = ...`, any other read of `y` would miss the earlier steps' values."""
    nodes = [node for statement in loop.body for node in ast.walk(statement)]
    names = [node for node in nodes if isinstance(node, ast.Name)]
    steps = [n for n in nodes if isinstance(n, ast.Subscript) and stepper.is_step(n)]
    owners = (step.value for step in steps if isinstance(step.ctx, ast.Store))
    made = {owner.id for owner in owners if isinstance(owner, ast.Name)}
    made -= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    harmless = {step.value for step in steps}
    harmless |= {node.value for node in nodes if isinstance(node, ast.Attribute)}
    for name in names:
        if name.id in made and name not in harmless:
            raise evaluator.error(
                name,
                f"the loop sets `{name.id}[{stepper.counter}]`, so it cannot read "
                f"`{name.id}` at other steps; set a local before the loop, and keep "
                "the last value in that",
            )


def _is_along_axis(evaluator: Evaluator, loop: ast.For) -> bool:
    place, is_range, _ = course(loop)
    return not is_range or evaluator.source.quote(place) in evaluator.scope.shapes.axes


def _counter(evaluator: Evaluator, loop: ast.For) -> str:
    """Its name, once all that a loop cannot hold is ruled out."""
    if not isinstance(loop.target, ast.Name):
        raise evaluator.error(loop.target, "expected one name for the position")
    if loop.orelse:
        raise evaluator.error(loop.orelse[0], "a loop has no `else`")
    name, scope = loop.target.id, evaluator.scope
    if name in scope.shapes.axes or name in scope.arguments or name in build.CONSTANTS:
        raise evaluator.error(loop.target, f"`{name}` is taken; choose another name")
    for node in (node for statement in loop.body for node in ast.walk(statement)):
        if isinstance(node, ast.Return | ast.Break | ast.Continue):
            message = "a loop runs all of its steps; `where` can leave a value as it is"
            raise evaluator.error(node, message)
        if is_write(node, name) and is_write(node, scope.counter):
            message = (
                "a loop cannot write an argument; carry a local, and write it after"
            )
            if ast.unparse(node.value) not in scope.arguments:
                message = f"a loop sets only its own step, as `y[{name}] = value`"
            raise evaluator.error(node, message)
        if isinstance(node, ast.For) and _is_along_axis(evaluator, node):
            message = "a loop over an axis cannot stand in another loop"
            raise evaluator.error(node.iter, message)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            if node.id == name != "_":
                raise evaluator.error(node, f"`{name}` is the loop's position")
    return name


def _written_out(evaluator: Evaluator, loop: ast.For) -> list[ast.stmt]:
    """The steps of a `range` that has no axis, one after another."""
    place, _, reverse = course(loop)
    count, word = evaluator.number(place), evaluator.source.quote(place)
    is_constant = isinstance(count, Const)
    is_nested = evaluator.scope.loop or evaluator.scope.repeats
    if count.kind != "int" or not count.uniform or not (is_constant or is_nested):
        raise evaluator.error(place, "`range` takes a constant or an `int` argument")
    most = limits.NESTED_STEPS if is_constant else limits.NESTED_ARGUMENT_STEPS
    steps = int(count.value) if isinstance(count, Const) else most
    message = f"inside another loop, `range({word})` may have at most {most} steps"
    if steps > most:
        raise evaluator.error(place, message)
    if not is_constant:
        evaluator.scope.require(build.apply("le", count, build.const(most)), message)
    block: list[ast.stmt] = []
    for step in reversed(range(steps)):
        position: ast.expr = ast.Constant(step)
        if reverse:
            position = ast.BinOp(place, ast.Sub(), ast.Constant(step + 1))
        block = [
            _beside(ast.Assign([loop.target], position), place),
            *loop.body,
            *block,
        ]
        if not is_constant:
            test = _beside(ast.Compare(ast.Constant(step), [ast.Lt()], [place]), place)
            block = [ast.copy_location(ast.If(test, block, []), place)]
    return block


def _beside(made: N, place: ast.expr) -> N:
    return ast.fix_missing_locations(ast.copy_location(made, place))


class _Type(NamedTuple):
    kind: Kind
    axes: Axes
    extent: Extent


class _Loop:
    def __init__(
        self,
        evaluator: Evaluator,
        loop: ast.For,
        stepper: Stepper,
        run_block: RunBlock,
        reverse: bool,
    ) -> None:
        self.evaluator, self.scope, self.loop = evaluator, evaluator.scope, loop
        self.stepper, self.axis, self.run_block = stepper, stepper.axis, run_block
        self.before, self.reverse = self.scope.variables, reverse
        found = (node for statement in loop.body for node in ast.walk(statement))
        self.places = {
            node.id: node
            for node in found
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        self.starts = {n: self._start(n) for n in self.places if self._is_set(n)}

    def run(self) -> None:
        extents, errors = self.scope.extents, self.scope.errors
        types = {
            n: _Type(v.kind, self._per_step(v).axes, extents.of(v))
            for n, v in self.starts.items()
        }
        count, first, sweep = len(errors), len(self.scope.assignments), None
        while (grown := self._grown(types, self._body(types, self.stepper))) != types:
            types = grown
        del errors[count:]
        ends = self._body(types, replace(self.stepper, is_trial=False))
        if len(errors) > count or Broken() in map(ends.get, self.places):
            raise Reported
        variables = [
            Carried(name, self.axis, type.kind, type.axes | {self.axis})
            for name, type in types.items()
        ]
        starts = [build.convert(self.starts[n], type.kind) for n, type in types.items()]
        steps = self._lifted([self._end(n, type, ends[n]) for n, type in types.items()])
        if jagged := self.stepper.jagged:
            starts = [build.zero(type.kind) for type in types.values()]
            steps = [
                build.branch(ragged(jagged, "inside"), *each)
                for each in zip(steps, starts)
            ]
        made = self._made(ends)
        values = self._lifted(list(made.values()))
        after = {
            **self.before,
            **dict.fromkeys([*self.places, self.stepper.counter], UNASSIGNED),
        }
        if variables:
            sweep = Sweep(self.axis, self.reverse, tuple(variables), (*starts, *steps))
            self._check(sweep)
            for number, (name, type) in enumerate(types.items()):
                after[name] = self._last(name, sweep, number)
                for when in ("before", "after", "last"):
                    extents.declare(sweep.carry(when, number), type.extent)
            values = self._keeping_places(values, sweep.outside)
        for name, value in zip(made, values, strict=True):
            shaped = extents.shaped(value, extents.of(value), frozenset([self.axis]))
            after[name] = self.scope.met(shaped)
        self.scope.variables = after
        noted = assignments.Steps(self.axis, self.reverse, self._lifted, sweep)
        assignments.note_loop(self.scope, first, noted)

    def _per_step(self, start: Node) -> Node:
        """A first value as a step sees it: that of its own segment."""
        self.scope.loop, outer = self.stepper, self.scope.loop
        found, self.scope.loop = self.scope.met(start), outer
        return found

    def _last(self, name: str, sweep: Sweep, number: int) -> Node:
        if not (jagged := self.stepper.jagged):
            return sweep.carry("last", number)
        last = build.apply("sub", segments.lengths(jagged), build.const(1))
        end, history = build.const(0) if self.reverse else last, sweep.carry(
            "after", number
        )
        found = segments.gathered_within(self.scope, history, jagged, end)
        return build.branch(segments.holds(jagged, end), found, self.starts[name])

    def _is_set(self, name: str) -> bool:
        value = self.before.get(name)
        if value == Broken():
            raise Reported
        return isinstance(value, Node) or (
            isinstance(value, Maybe) and not value.unassigned
        )

    def _start(self, name: str) -> Node:
        place = self.places[name]
        node = self.evaluator.computable(
            place, self.evaluator.node(place, self.before[name])
        )
        if self.axis in node.axes:
            raise self.evaluator.error(
                place,
                f"`{name}` has the loop's axis `{self.axis}`, so the loop cannot carry it; "
                "choose another name",
            )
        return node

    def _body(self, types: Mapping[str, _Type], stepper: Stepper) -> dict[str, Value]:
        """The variables after one step."""
        scope = self.scope
        position, restarts = stepper.at_step(build.position([self.axis])), build.FALSE
        if jagged := stepper.jagged:
            position = stepper.at_step(ragged(jagged, "before"))
            done = ragged(jagged, "after" if self.reverse else "before")
            restarts = build.apply("eq", stepper.at_step(done), build.const(0))
        scope.variables, scope.loop = {
            **self.before,
            stepper.counter: position,
        }, stepper
        for name, (kind, axes, extent) in types.items():
            first = build.convert(self._per_step(self.starts[name]), kind)
            variable = build.branch(
                restarts, first, Carried(name, self.axis, kind, axes)
            )
            scope.variables[name] = scope.extents.shaped(variable, extent)
        try:
            self.run_block(self.evaluator, self.loop.body)
            return scope.variables
        finally:
            scope.variables, scope.loop = self.before, None

    def _grown(
        self, types: Mapping[str, _Type], ends: Mapping[str, Value]
    ) -> dict[str, _Type]:
        """A plain integer at the start, as in `v = 0`, may stand for a float."""
        found = dict(types)
        for name, (kind, axes, extent) in types.items():
            if isinstance(end := ends[name], Node):
                widens = (kind, end.kind) == ("int", "float") and self.starts[
                    name
                ].uniform
                extent = merged([extent, self.scope.extents.of(end)])
                found[name] = _Type(
                    "float" if widens else kind, axes | end.axes, extent
                )
        return found

    def _end(self, name: str, type: _Type, value: Value) -> Node:
        place = self.places[name]
        node = self.evaluator.computable(place, self.evaluator.node(place, value))
        fits = (
            node.uniform
            and build.common_kind([node, build.zero(type.kind)]) == type.kind
        )
        if node.kind != type.kind and not fits:
            raise self.evaluator.error(
                place,
                f"`{name}` enters the loop as {_NOUNS[type.kind]}, but this makes it "
                f"{_NOUNS[node.kind]}; a carried value keeps its kind, so start it as "
                f"{_NOUNS[node.kind]} or `cast` it",
            )
        return build.convert(node, type.kind)

    def _made(self, ends: Mapping[str, Value]) -> dict[str, Node]:
        """What the body assigns as `y[t]`."""
        found = {}
        for name in dict.fromkeys(assigned_names(self.loop)):
            if step_name(name) not in ends:
                continue
            if name in self.starts:
                message = f"`{name}` is carried, so `{name}[{self.stepper.counter}]` needs another name"
                raise self.evaluator.error(self.places[name], message)
            value = ends[step_name(name)]
            if isinstance(value, Maybe) and not self.scope.certain(value.given):
                message = (
                    f"`{name}[{self.stepper.counter}]` is not assigned on every path"
                )
                raise self.evaluator.error(self.loop.target, message)
            found[name] = self.evaluator.node(self.loop.target, value)
        return found

    def _lifted(self, roots: Sequence[Node]) -> list[Node]:
        """Over all steps at once, and so with the loop's axis."""
        own = _of_steps(roots)

        def rule(node: Node, args: tuple[Node, ...]) -> Node:
            if isinstance(node, AtStep):
                return args[0]
            if isinstance(node, Carried):
                return Carried(node.name, node.axis, node.kind, node.axes | {self.axis})
            if isinstance(node, Broadcast):
                return Broadcast(node.extent, node.axes | args[0].axes, args)
            return node.with_args(args)

        return self._keeping_places(
            roots, lambda nodes, names: rewrite(nodes, rule, names, own.__contains__)
        )

    def _keeping_places(
        self, roots: Sequence[Node], change: Callable[..., list[Node]]
    ) -> list[Node]:
        places = self.scope.places
        below = walk(roots, lambda node: not isinstance(node, Sweep))
        placed = [node for node in below if node in places]
        changed = change([*roots, *placed], self.scope.names)
        for old, new in zip(placed, changed[len(roots) :], strict=True):
            places.setdefault(new, places[old])
        return changed[: len(roots)]

    def _check(self, sweep: Sweep) -> None:
        shapes, body = self.scope.shapes, sweep.body
        for node in body:
            if isinstance(node, Produced) and not isinstance(node, Reduce | Scatter):
                raise FormulaError(
                    self.scope.places[node],
                    "a loop cannot carry what comes from a scan or a sort of a carried value",
                )
        looked = frozenset(axis for node in body for axis in node.looks_along)
        if not (shared := looked & sweep.axes - {self.axis}):
            return
        message = (
            f"a step looks along {describe_axes(shared, shapes)} of what the loop "
            f"carries, which may hold at most {limits.LOOP_STATE:,} values"
        )
        least = math.prod(shapes.axes[axis].fixed or 1 for axis in shared)
        if least > limits.LOOP_STATE:
            raise self.evaluator.error(self.loop.iter, message)
        if not all(shapes.axes[axis].fixed for axis in shared):
            most = build.const(limits.LOOP_STATE)
            self.scope.require(build.apply("le", build.size(shared), most), message)
