"""`scatter_amax` and `scatter_amin`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from codegen.emit.python_body import ATOM, Value
from codegen.formula import snippets
from codegen.formula.integers import MOST
from codegen.formula.op import Shapes
from codegen.ir import build
from codegen.ir.folds import AMAX, AMIN, Fold
from codegen.ir.graph import NO_AXES, Axes, Names, Node, axes_of, node_kind
from codegen.ir.nodes import Tensor
from codegen.ir.structural import Flow, Produced, Space, Start
from codegen.ops.access import Access, gathered, read_or_zero
from codegen.ops.order import Stored
from codegen.plan.model import Stage
from runtime.dtypes import Kind

if TYPE_CHECKING:
    from codegen.emit.python_tensors import TensorBody
    from codegen.plan.effects import Effects
    from codegen.plan.grouping import Group


@node_kind
class ScatterExtreme(Access, Produced):
    """As `Scatter`. The axes `over` are in row-major order, which decides ties."""

    indexed: tuple[str, ...]
    fold: Fold
    over: tuple[str, ...]
    args: tuple[Node, ...]

    def typing(self) -> tuple[Kind, Axes]:
        kept = axes_of(self.args).difference(self.over)
        return self.args[0].kind, kept.union(self.indexed)

    @property
    def looks_along(self) -> Iterable[str]:
        return (*self.indexed, *self.over)

    @property
    def summed(self) -> Axes:
        return frozenset(self.over) - self.axes

    @property
    def starts_as(self) -> Start:
        return "Lowest" if self.fold is AMAX else "Highest"

    def gradient(self, grad: Node) -> Iterator[Flow]:
        """It goes to the first extreme. A value that is recomputed might miss its own."""
        (x, *indices), at = self.args, self.at
        kept = x if isinstance(x, Tensor) else Stored(x.axes, (x,))
        best = gathered(self.with_args([kept, *indices]), at)
        ties = snippets.evaluate("(x == best) | (x != x)", {"x": kept, "best": best})
        here = build.position(self.over)
        tying = build.where(ties, here, build.const(MOST))
        first = gathered(extreme_of(AMIN, tying, at, self.over), at)
        space = self.axes.difference(self.indexed).union(self.over, axes_of(self.args))
        inside = [build.in_range(index, axis) for axis, index in at.items()]
        is_first = build.all_of([*inside, build.apply("eq", here, first)])
        yield Flow(x, read_or_zero(grad, at), space, is_first)

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        indices, _, full = self._torch_indices(body, args)
        x, name = body.expanded(args[0], self, self.over), repr(self.fold.name)
        text = body.method("scatter_fold", name, x.text, indices, repr(self.over))
        full = (full | x.full).difference(self.over).union(self.indexed)
        return Value(text, ATOM, True, full)

    @property
    def space(self) -> Space:
        return Space(
            "write", self.axes.difference(self.indexed).union(self.over), NO_AXES
        )

    def add_effects(self, effects: Effects) -> None:
        raise AssertionError("a write has no passes")

    def own_stage(
        self, group: Group, guard: Node, shapes: Shapes, names: Names
    ) -> Stage:
        # The planner imports the operations.
        from codegen.passes.draft import Update
        from codegen.plan.routine_stage import routine_stage

        how = Update(
            (*self.at.items(),),
            build.TRUE,
            self.over,
            "Max" if self.fold is AMAX else "Min",
        )
        axes = shapes.ordered(self.axes.difference(self.indexed))
        store = replace(group.stores[0], axes=axes, value=self.args[0], update=how)
        return routine_stage(replace(group, stores=[store]), guard, shapes, names)


def extreme_of(
    fold: Fold, x: Node, at: Mapping[str, Node], over: Iterable[str]
) -> Node:
    axes = tuple(sorted(at))
    return ScatterExtreme(axes, fold, tuple(over), (x, *(at[axis] for axis in axes)))
