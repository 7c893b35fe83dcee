"""A loop along an axis, and the values that it carries from step to step.

Its body is an ordinary graph that still has the axis, so a step reads `x[t]` as plain `x`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from codegen.emit.python_body import ATOM, Value
from codegen.ir import build
from codegen.ir.build import ZERO
from codegen.ir.graph import (
    NO_AXES,
    Axes,
    Names,
    Node,
    axes_of,
    node_kind,
    rewrite,
    walk,
)
from codegen.ir.loop_nodes import When
from codegen.ir.nodes import Branch
from codegen.ir.structural import Backpropagate, Component, Compound, Flow, Structural
from runtime.dtypes import Kind

if TYPE_CHECKING:
    from codegen.emit.python_tensors import TensorBody


@node_kind
class Carried(Structural):
    """In the body of a loop along `axis`: a variable, as it is before the step."""

    name: str
    axis: str
    kind: Kind
    axes: Axes

    is_stored = True

    def typing(self) -> tuple[Kind, Axes]:
        return self.kind, self.axes

    @property
    def looks_along(self) -> Iterable[str]:
        return ()

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        raise AssertionError(f"{self} stands outside its loop")


@node_kind
class Sweep(Compound):
    """Its operands are each variable's first value, and then each one's after a step."""

    axis: str
    reverse: bool
    variables: tuple[Carried, ...]
    args: tuple[Node, ...]

    is_stored = True

    def typing(self) -> tuple[Kind, Axes]:
        return build.common_kind(self.variables), axes_of(self.variables)

    def operand_kinds(self) -> Sequence[Kind | None]:
        return [variable.kind for variable in self.variables] * 2

    @property
    def looks_along(self) -> Iterable[str]:
        return (self.axis,)

    @property
    def starts(self) -> tuple[Node, ...]:
        return self.args[: len(self.variables)]

    @property
    def steps(self) -> tuple[Node, ...]:
        return self.args[len(self.variables) :]

    @property
    def body(self) -> list[Node]:
        """The nodes of a step that depend on its variables."""
        found = open_nodes(self.steps)
        return [n for n in walk(self.steps, found.__contains__) if n in found]

    @property
    def _live(self) -> Node:
        """Where its steps compute anything, as they do not outside every segment."""
        tests = {
            (
                step.args[0]
                if isinstance(step, Branch) and step.args[2].uniform
                else build.TRUE
            )
            for step in self.steps
        }
        return tests.pop() if len(tests) == 1 and not open_nodes(tests) else build.TRUE

    def carry(self, when: When, number: int) -> Carry:
        return Carry(when, number, (self,))

    def outside(
        self, roots: Sequence[Node], names: Names | None = None, afters: bool = True
    ) -> list[Node]:
        """Values of the body, as they are read after the loop."""
        body, known = open_nodes(roots), dict[Node, Node]()
        for number, variable in enumerate(self.variables):
            step = self.steps[number]
            if afters and step in body and step.axes == variable.axes:
                known[step] = self.carry("after", number)
        known |= {v: self.carry("before", n) for n, v in enumerate(self.variables)}

        def rule(node: Node, args: tuple[Node, ...]) -> Node:
            return known.get(node) or node.with_args(args)

        return rewrite(roots, rule, names, lambda n: n in body and n not in known)

    def gradients(
        self, grads: Mapping[Node, Node], backpropagate: Backpropagate
    ) -> Iterator[Flow]:
        """A loop in the other direction carries the gradient of each variable."""
        floats = {n: v for n, v in enumerate(self.variables) if v.kind == "float"}
        adjoints = [
            Carried(f"grad {v.name}", self.axis, "float", v.axes)
            for v in floats.values()
        ]

        def plus(value: Node, when: When, number: int) -> Node:
            given = grads.get(self.carry(when, number), ZERO)
            terms = [term for term in (value, given) if term is not ZERO] or [ZERO]
            return build.apply("add", *terms) if len(terms) > 1 else terms[0]

        seeds = [
            Flow(self.steps[number], plus(adjoint, "after", number), adjoint.axes)
            for number, adjoint in zip(floats, adjoints, strict=True)
        ]
        closed = bordering(self.steps, open_nodes(self.steps).__contains__)
        inputs = [node for node in closed if node.kind == "float" and not node.uniform]
        found = backpropagate(seeds, [*floats.values(), *inputs])
        steps = self.outside([plus(found[v], "before", n) for n, v in floats.items()])
        starts = [plus(ZERO, "last", number) for number in floats]
        back = Sweep(self.axis, not self.reverse, tuple(adjoints), (*starts, *steps))
        shares = back.outside(self.outside([found[node] for node in inputs]))
        for node, share in zip(inputs, shares, strict=True):
            is_guarded = self.axis in node.axes and self._live.axes <= node.axes
            yield Flow(node, share, node.axes, self._live if is_guarded else build.TRUE)
        for place, number in enumerate(floats):
            first = back.carry("last", place)
            yield Flow(self.starts[number], first, first.axes)

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        raise AssertionError("a loop is respelled before it is written")


@node_kind
class Carry(Component):
    """Variable `number` of the loop that is its operand."""

    when: When
    number: int
    args: tuple[Node, ...]

    is_stored = True

    @property
    def sweep(self) -> Sweep:
        assert isinstance(sweep := self.args[0], Sweep)
        return sweep

    def typing(self) -> tuple[Kind, Axes]:
        variable = self.sweep.variables[self.number]
        gone = {self.sweep.axis} if self.when == "last" else ()
        return variable.kind, variable.axes.difference(gone)

    def operand_kinds(self) -> Sequence[Kind | None]:
        return [None]

    @property
    def looks_along(self) -> Iterable[str]:
        return ()

    @property
    def label(self) -> str:
        return self.sweep.variables[self.number].name

    @property
    def is_worth_saving(self) -> bool:
        return self.when == "last" and self.kind == "float"

    def narrowed(self, at: Mapping[str, Node]) -> tuple[Node, Mapping[str, Node]]:
        sweep, one = self.sweep, build.const(1)
        end = build.apply("sub", build.size([sweep.axis]), one)
        end = build.const(0) if sweep.reverse else end
        if self.when != "after" or at.get(sweep.axis) is not end:
            return self, at
        rest = {axis: index for axis, index in at.items() if axis != sweep.axis}
        return sweep.carry("last", self.number), rest

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        states, sweep = args[0].text, self.sweep
        if self.when == "last":
            return Value(f"{states}[-1][{self.number}]", ATOM, True, self.axes, False)
        flags = ["after=True"] * (self.when == "after") + [
            "reverse=True"
        ] * sweep.reverse
        text = body.method(
            "history", states, str(self.number), repr(sweep.axis), *flags
        )
        return Value(text, ATOM, True, self.axes, False)


def open_nodes(roots: Iterable[Node]) -> set[Node]:
    """Those that depend on a variable of the loop around them."""
    found: set[Node] = set()
    for node in walk(roots):
        if isinstance(node, Carried):
            found.add(node)
        elif not isinstance(node, Sweep) and not found.isdisjoint(node.args):
            found.add(node)
    return found


def bordering(roots: Iterable[Node], is_inside: Callable[[Node], bool]) -> list[Node]:
    """The first nodes on each way down from `roots` that are not inside."""
    return [node for node in walk(roots, is_inside) if not is_inside(node)]


def stepping(roots: Iterable[Node]) -> dict[Node, Axes]:
    """The nodes that have a value for each step of a loop, with those loops' axes."""
    found: dict[Node, Axes] = {}
    for node in walk(roots):
        axes = NO_AXES.union(*(found.get(arg, NO_AXES) for arg in node.args))
        if isinstance(node, Carried | Sweep):
            axes = frozenset([node.axis])
        if axes & node.axes:
            found[node] = axes & node.axes
    return found
