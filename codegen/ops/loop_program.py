"""The loops along one axis that share a stage, with all the work that is fused into them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from codegen.ir.graph import NO_AXES, Axes, Names, Node, node_kind
from codegen.ir.structural import Flow, Produced, Space, Start
from runtime.dtypes import Kind

if TYPE_CHECKING:
    from codegen.emit.python_body import Value
    from codegen.emit.python_tensors import TensorBody
    from codegen.formula.op import Shapes
    from codegen.plan.effects import Effects
    from codegen.plan.grouping import Group
    from codegen.plan.model import Stage


class Variable(NamedTuple):
    """`run` is 0, or 1 for a loop that goes back over the first one's steps."""

    name: str
    run: int
    axes: Axes
    start: Node
    step: Node


class Output(NamedTuple):
    """Rows that differ along `summed` add their values together."""

    value: Node
    summed: Axes = NO_AXES


class LoopProgram(NamedTuple):
    """A step may look along the `inner` axes. Along the others, rows are independent.

    A variable's step reads only variables before it as they are after the step.
    """

    axis: str
    reverse: bool
    inner: Axes
    variables: tuple[Variable, ...]
    outputs: tuple[Output, ...]

    def __repr__(self) -> str:
        return f"<{', '.join(v.name for v in self.variables)} along {self.axis}>"


@node_kind
class Outcome(Produced):
    """`program.outputs[number]`. Only the passes make one, after the gradients are taken."""

    program: LoopProgram
    number: int
    args: tuple[Node, ...]

    @property
    def output(self) -> Output:
        return self.program.outputs[self.number]

    def typing(self) -> tuple[Kind, Axes]:
        value, summed = self.output
        return value.kind, value.axes - summed

    def operand_kinds(self) -> Sequence[Kind | None]:
        return [None for _ in self.args]

    @property
    def looks_along(self) -> Iterable[str]:
        return (self.program.axis, *self.program.inner, *self.output.summed)

    @property
    def starts_as(self) -> Start | None:
        return "Zero" if self.output.summed else None

    @property
    def source(self) -> Hashable:
        return self.program, self.args

    @property
    def space(self) -> Space:
        return Space("loop", NO_AXES, NO_AXES)

    def gradient(self, grad: Node) -> Iterator[Flow]:
        raise AssertionError("a fused loop has no gradient")

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        raise AssertionError("a fused loop has no reference")

    def add_effects(self, effects: Effects) -> None:
        raise AssertionError("a loop has no passes")

    def own_stage(
        self, group: Group, guard: Node, shapes: Shapes, names: Names
    ) -> Stage:
        # The planner imports the operations.
        from codegen.plan.loop_stage import loop_stage

        return loop_stage(self, group.stores, guard, shapes, names)
