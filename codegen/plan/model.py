"""A planned op: for each path, the stages of its forward and of its backward.

A stage visits every position of its `kept` axes, a *row*, and for each row makes
passes over its `looped` axes. Its steps alternate: `rows[0]`, `passes[0]`, `rows[1]`,
..., `rows[-1]`. A row step runs once a row; a pass runs once an element.
Its graphs hold pointwise nodes, and those of `ir/kernel_nodes.py`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from codegen.formula.op import Op, Path, TensorType, gradient_name
from codegen.ir.build import TRUE
from codegen.ir.folds import Fold
from codegen.ir.graph import Node, tensors_read
from codegen.ir.nodes import Cut, Tensor, cuts_of
from codegen.ir.structural import Start
from codegen.plan.loop_model import LoopKernel
from codegen.plan.routine_model import Routine
from runtime.dtypes import Kind

Access = Literal["read", "write", "scatter", "append", "take", "position", "spread"]
Action = Literal[
    "keep",
    "store",
    "accumulate",
    "scan",
    "scatter",
    "count",
    "append",
    "take",
    "remember",
    "spread",
]


@dataclass(frozen=True)
class Operand:
    """One way in which a stage reaches one tensor.

    The operand moves with the stage along `axes`, stands at constant positions in
    `fixed`, and is indexed by computed values along `indexed`. A `position` has no
    tensor: its value is the row-major position along `axes`. A select stage walks
    its one-dimensional `append` or `take` operand in the order of the true elements.
    """

    tensor: str
    kind: Kind
    access: Access
    axes: tuple[str, ...]
    fixed: tuple[tuple[str, int], ...] = ()
    indexed: tuple[str, ...] = ()
    # All of those are axes of this view of the tensor.
    cuts: tuple[Cut, ...] = ()


def reading(
    tensor: Tensor,
    axes: tuple[str, ...],
    fixed: tuple[tuple[str, int], ...] = (),
    indexed: tuple[str, ...] = (),
) -> Operand:
    return Operand(
        tensor.name, tensor.kind, "read", axes, fixed, indexed, cuts_of(tensor)
    )


@dataclass(frozen=True)
class Slot:
    """A value of one row: one of `kind`, or the state of a `fold` over inputs of `kind`."""

    name: str = field(compare=False)
    kind: Kind
    fold: Fold | None = None


@dataclass(frozen=True)
class Effect:
    """Something that a step does. A step reads all that it needs before it stores.

    | action | target | values |
    |---|---|---|
    | keep (row steps) | slot | the value |
    | store | operand | the value |
    | accumulate | slot | the value; for a fold that `locates`, then its position |
    | scan | slot | the value; the rest of the step reads the fold of the earlier elements |
    | scatter | operand | the value to add, then the indices; skipped out of range |
    | count | | the mask of a select stage, in its first pass |
    | append | operand | the value, then the mask, in its second pass |
    | take | operand to store to | a load of the `take` operand, then the mask; 0 where false |
    | spread | operand | a value to sum across the rows; only in a `Shortcut` |
    | remember | number | an expensive value that a later pass recalls; a back end may ignore it |

    `guard` is a uniform or const node. A store whose guard is false has no memory.
    """

    action: Action
    target: int
    values: tuple[Node, ...]
    guard: Node


Step = tuple[Effect, ...]


@dataclass(frozen=True)
class Repeat:
    """A serial reduction over `axis` that has one value `along` some axes of its stage."""

    fold: Fold
    axis: str
    along: frozenset[str]


@dataclass(frozen=True)
class Stage:
    """A `map` reduces nothing; it keeps axes only to compute expensive values once a row.

    A `scatter` stage's rows never add to the same element. A `select` stage keeps
    nothing. Only the last pass stores.

    Some kinds have no `passes`. A `loop` is described by its `loop`, and `segments`, `write`
    and `check` by their `routine`. A `sort` reads its first operand, and writes positions to
    its second; `reverse` makes it descend.
    """

    kind: str
    kept: tuple[str, ...]
    looped: tuple[str, ...]
    operands: tuple[Operand, ...]
    uniforms: tuple[Node, ...]
    slots: tuple[Slot, ...]
    rows: tuple[Step, ...]
    passes: tuple[Step, ...]
    # The host skips the stage when this uniform node is false.
    guard: Node
    names: Mapping[Node, str] = field(compare=False)
    repeats: tuple[Repeat, ...] = field(compare=False)
    # Whether `looped` must be visited in row-major order.
    in_order: bool = False
    # Whether its passes go from the end of a row to its start.
    reverse: bool = False
    # Whether it adds up the parts that a spread left. They stand in for `looped`.
    over_parts: bool = False
    # The tensors that it reads which hold positions, each with the axes that those are along.
    positions: tuple[tuple[str, tuple[str, ...]], ...] = ()
    # The same work on the same operands and uniforms, in more passes with less arithmetic.
    in_simple_folds: Stage | None = field(default=None, compare=False)
    loop: LoopKernel | None = None
    routine: Routine | None = None

    @staticmethod
    def without_passes(
        kind: str,
        kept: tuple[str, ...],
        looped: tuple[str, ...],
        operands: tuple[Operand, ...],
        guard: Node,
        reverse: bool,
    ) -> Stage:
        return Stage(
            kind, kept, looped, operands, (), (), (), (), guard, {}, (), reverse=reverse
        )

    @property
    def family(self) -> str:
        """The name of its templates and headers."""
        return "routine" if self.routine else self.kind

    @property
    def in_cache(self) -> Stage | None:
        """That stage, if the row kernel of a CPU gains from it.

        A row that is visited again must stay in the cache anyway.
        """
        is_costly = any(slot.fold and slot.fold.costly for slot in self.slots)
        return self.in_simple_folds if len(self.passes) > 1 or is_costly else None

    @property
    def effects(self) -> list[Effect]:
        """Those between the passes, then those in them. A loop's or a routine's only keep values."""
        if self.routine:
            return [Effect("keep", 0, (root,), TRUE) for root in self.routine.roots]
        if self.loop:
            return [Effect("keep", 0, a.values, TRUE) for a in self.loop.assignments()]
        return [effect for step in (*self.rows, *self.passes) for effect in step]

    @property
    def spreads(self) -> int:
        return sum(operand.access == "spread" for operand in self.operands)


@dataclass(frozen=True)
class Temporary:
    """It can be the tensor `stands_for` itself, when the two have one dtype."""

    name: str
    type: TensorType
    starts_as: Start | None = None
    stands_for: str | None = None
    # Whether it has a first axis more, for the parts of a spread.
    in_parts: bool = False


@dataclass(frozen=True)
class Shortcut:
    """One stage for two of the program's, taken on contiguous rows.

    `fused` does the work of `along`, and spreads the sums of `across`. It is followed by
    the stage that takes them: `whole` on the CPU, and `in_parts` on a GPU. Without that,
    only the CPU takes the shortcut.
    """

    condition: Node
    along: Stage
    across: Stage
    fused: Stage
    whole: Stage
    in_parts: Stage | None


@dataclass(frozen=True)
class Program:
    """`overwrites_safely`: a result may be the very memory of an argument.

    Only the CPU runs the stages of the kind `check`. On a GPU a failed check ends the process's work.
    """

    stages: tuple[Stage, ...]
    temporaries: tuple[Temporary, ...]
    overwrites_safely: bool
    shortcut: Shortcut | None = None


@dataclass(frozen=True)
class Statistic:
    """A small value that the forward keeps, as the tensor `name`.

    `value` is the forward's own node, checks and all, so that it is computed once.
    """

    name: str
    label: str
    type: TensorType
    value: Node


@dataclass(frozen=True)
class Gradients:
    """`values` read the statistics. `exact` recompute them, so they differentiate again.

    `sources` holds, for each result, the arguments that its gradient reaches. One that
    is missing from `values` has no gradient formula, as a hand-written kernel may not.
    """

    values: Mapping[str, Node]
    exact: Mapping[str, Node]
    statistics: tuple[Statistic, ...]
    sources: tuple[tuple[str, ...], ...]
    names: Mapping[Node, str]

    def saved_for(self, argument: str) -> list[str]:
        """The arguments and results that one gradient needs, statistics aside."""
        read = tensors_read([self.exact[argument]]) if argument in self.exact else []
        return [name for name in read if not name.startswith(gradient_name(""))]


def statistic_name(place: int) -> str:
    return f"saved {place}"


@dataclass(frozen=True)
class PlannedPath:
    path: Path
    gradients: Gradients
    forward: Program
    backward: Program


@dataclass(frozen=True)
class Plan:
    """`stages` names each distinct stage of the op, as `forward_0` or `backward_1`."""

    op: Op
    paths: tuple[PlannedPath, ...]
    stages: Mapping[Stage, str]
    # The same, followed by the checks and the stages of shortcuts that each back end runs.
    cpu_stages: Mapping[Stage, str]
    cuda_stages: Mapping[Stage, str]

    def is_listed(self, stage: Stage) -> bool:
        """Whether one CUDA launch of it serves many positions of the op's lists."""
        by_rows = stage.kind in ("map", "reduce") and not (
            stage.spreads or stage.over_parts
        )
        is_forward = any(stage in path.forward.stages for path in self.paths)
        return self.op.public.signature.has_lists and by_rows and is_forward

    @property
    def statistic_count(self) -> int:
        return max(len(path.gradients.statistics) for path in self.paths)

    @property
    def differentiable_arguments(self) -> tuple[str, ...]:
        found = {n for p in self.paths for names in p.gradients.sources for n in names}
        return tuple(name for name in self.op.shapes.arguments if name in found)
