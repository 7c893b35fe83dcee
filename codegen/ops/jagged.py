"""What offsets say of each element of a jagged axis, and reductions within its segments."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal

from codegen.emit.python_body import ATOM, Value
from codegen.formula.expand import expand
from codegen.formula.op import Jagged
from codegen.ir import build
from codegen.ir.build import ZERO
from codegen.ir.folds import Fold
from codegen.ir.graph import Axes, Node, node_kind
from codegen.ir.nodes import Cut, Fault
from codegen.ir.structural import Flow, Produced, Space
from codegen.ops.access import substitute
from codegen.ops.parts import Part
from codegen.ops.reduce import LOCATING, evaluate_over
from runtime.dtypes import Kind

if TYPE_CHECKING:
    from codegen.emit.python_tensors import TensorBody
    from codegen.plan.effects import Effects

# An element's segment, how many of that come before it and after it, and whether it has one.
# Outside every segment the numbers are -1.
Fact = Literal["segment", "before", "after", "inside"]


def _offsets(jagged: Jagged) -> Node:
    return build.tensor(jagged.offsets, "int", [jagged.bounds])


def bounds(jagged: Jagged) -> tuple[Node, Node]:
    """Where each segment starts and ends, unchecked."""
    own, offsets = (jagged.outer,), (_offsets(jagged),)
    cuts = Cut(jagged.bounds, (own, ()), 0), Cut(jagged.bounds, ((), own), 1)
    return Part(cuts[0], offsets), Part(cuts[1], offsets)


def bad_offsets(jagged: Jagged) -> Fault:
    message = f"{jagged.offsets} must not fall, and must lie from 0 to the size of axis"
    return Fault(f"{message} {jagged.inner}", index_error=True)


class _BySegments(Produced):
    jagged: Jagged

    @property
    def looks_along(self) -> Iterable[str]:
        return (self.jagged.outer, self.jagged.inner)

    @property
    def space(self) -> Space:
        _, outer, inner = self.jagged
        kept = self.axes - {inner} | {outer}
        return Space("segments", kept, frozenset([inner]), jagged=self.jagged)

    def add_effects(self, effects: Effects) -> None:
        raise AssertionError("its stage is a routine")


@node_kind
class Ragged(_BySegments):
    """A `fact` of each element. Only the stages that do not go by segments store it."""

    jagged: Jagged
    fact: Fact
    args: tuple[Node, ...]

    def typing(self) -> tuple[Kind, Axes]:
        kind: Kind = "bool" if self.fact == "inside" else "int"
        return kind, frozenset([self.jagged.inner])

    def operand_kinds(self) -> Sequence[Kind | None]:
        return ["int"]

    @property
    def label(self) -> str:
        return self.fact

    @property
    def source(self) -> Hashable:
        return self.jagged

    @property
    def outside(self) -> Node:
        return build.FALSE if self.fact == "inside" else build.const(-1)

    @property
    def in_segment(self) -> Node:
        """For a stage that knows the segment."""
        (start, end), here = bounds(self.jagged), build.position([self.jagged.inner])
        last = build.apply("sub", end, build.const(1))
        return {
            "segment": build.position([self.jagged.outer]),
            "before": build.apply("sub", here, start),
            "after": build.apply("sub", last, here),
            "inside": build.TRUE,
        }[self.fact]

    def gradient(self, grad: Node) -> Iterator[Flow]:
        return iter(())

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        text = f"{segments_in_torch(body, self.jagged)}.{self.fact}"
        return Value(text, ATOM, True, self.axes, False)


def ragged(jagged: Jagged, fact: Fact) -> Node:
    return Ragged(jagged, fact, (_offsets(jagged),))


def segments_in_torch(body: TensorBody, jagged: Jagged) -> str:
    return body.method("segments", body.argument(jagged.offsets), *map(repr, jagged))


@node_kind
class SegmentReduce(_BySegments):
    """Its second operand is each element's position in its segment."""

    jagged: Jagged
    fold: Fold
    args: tuple[Node, ...]

    shares_stage = True
    is_worth_saving = True

    def typing(self) -> tuple[Kind, Axes]:
        (x, _), (_, outer, inner) = self.args, self.jagged
        return self.fold.field_kind(self.fold.result, x.kind), x.axes - {inner} | {
            outer
        }

    def operand_kinds(self) -> Sequence[Kind | None]:
        return [None, "int"]

    @property
    def keeps_integers(self) -> bool:
        return True

    @property
    def label(self) -> str:
        return self.fold.name

    def gradient(self, grad: Node) -> Iterator[Flow]:
        """That of the same fold over a plain axis, with each sum in it one within segments."""
        x, jagged = self.args[0], self.jagged
        at = {jagged.outer: ragged(jagged, "segment")}

        def each(value: Node) -> Node:
            return substitute(expand([value], {})[0], at)

        def of_segment(fold: Fold, terms: Node, over: Sequence[str] = ()) -> Node:
            return each(reduced_within(fold, terms, jagged))

        known = {"x": x, "grad": each(grad)}
        if self.fold in LOCATING:
            is_first = build.apply(
                "eq", self.args[1], of_segment(LOCATING[self.fold], x)
            )
            share = build.where(is_first, known["grad"], ZERO)
        else:
            share = evaluate_over(self.fold.gradient, known, (), of_segment)["gradient"]
        yield Flow(x, share, x.axes | {jagged.inner}, ragged(jagged, "inside"))

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        x = body.expanded(args[0], self.args[0], [self.jagged.inner])
        text = f"{segments_in_torch(body, self.jagged)}.reduce({self.fold.name!r}, {x.text})"
        return body.result(self, text, [x], self.jagged.outer)


def reduced_within(fold: Fold, x: Node, jagged: Jagged) -> Node:
    return SegmentReduce(jagged, fold, (x, ragged(jagged, "before")))
