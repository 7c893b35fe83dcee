"""A planned op: for each path, the stages of its forward and of its backward.

A stage visits every position of its `kept` axes, a *row*, and for each row makes
passes over its `looped` axes. Its steps alternate: `rows[0]`, `passes[0]`, `rows[1]`,
..., `rows[-1]`. A row step runs once a row; a pass runs once an element.

Beside const, apply, convert, cast, where and check, a step's graphs hold:

| op | args | attr | meaning |
|---|---|---|---|
| uniform | | number | `Stage.uniforms[number]`, which the host computes |
| slot | | number | a value of this row, set by an earlier step |
| load | indices | number | `Stage.operands[number]`; 0 if absent or out of range |
| loop | body, counter | how | a serial reduction, inside one element |
| counter | count | depth | the variable of a loop of `count` turns |
| recall | x | number | `x`, which an earlier pass may have remembered |
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from codegen.formula.graph import Node
from codegen.formula.op import Op, Path, TensorType
from codegen.gradient.derive import Gradients
from runtime.dtypes import Kind

Access = Literal["read", "write", "scatter", "append", "take", "position", "spread"]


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


@dataclass(frozen=True)
class Slot:
    """`how` is the reduction that fills the slot, over values of `input_kind`."""

    name: str = field(compare=False)
    kind: Kind
    how: str | None = None
    input_kind: Kind | None = None


@dataclass(frozen=True)
class Effect:
    """Something that a step does. A step reads all that it needs before it stores.

    | action | target | values |
    |---|---|---|
    | keep (row steps) | slot | the value |
    | store | operand | the value |
    | accumulate | slot | the value; for argmax and argmin, then its position |
    | scatter | operand | the value to add, then the indices; skipped out of range |
    | count | | the mask of a select stage, in its first pass |
    | append | operand | the value, then the mask, in its second pass |
    | take | operand to store to | a load of the `take` operand, then the mask; 0 where false |
    | spread | operand | a value to sum across the rows; only in a `Shortcut` |
    | remember | number | a dear value that a later pass recalls; a back end may ignore it |

    `guard` is a uniform or const node. A store whose guard is false has no memory.
    """

    action: Literal[
        "keep",
        "store",
        "accumulate",
        "scatter",
        "count",
        "append",
        "take",
        "remember",
        "spread",
    ]
    target: int
    values: tuple[Node, ...]
    guard: Node


Step = tuple[Effect, ...]


@dataclass(frozen=True)
class Repeat:
    """A serial reduction over `axis` that has one value `along` some axes of its stage."""

    how: str
    axis: str
    along: frozenset[str]


@dataclass(frozen=True)
class Stage:
    """A `map` reduces nothing; it keeps axes only to compute dear values once a row.

    A `scatter` stage's rows never add to the same element. A `select` stage keeps
    nothing and must visit `looped` in row-major order. Only the last pass stores.
    """

    kind: Literal["map", "reduce", "scatter", "select"]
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


@dataclass(frozen=True)
class Temporary:
    """It can be the tensor `stands_for` itself, when the two have one dtype."""

    name: str
    type: TensorType
    zeroed: bool = False
    stands_for: str | None = None


@dataclass(frozen=True)
class Shortcut:
    """Other stages for the same program, which the CPU takes on contiguous rows."""

    condition: Node
    stages: tuple[Stage, ...]


@dataclass(frozen=True)
class Program:
    """`overwrites_safely`: a result may be the very memory of an argument."""

    stages: tuple[Stage, ...]
    temporaries: tuple[Temporary, ...]
    overwrites_safely: bool
    shortcut: Shortcut | None = None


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
    # The same, followed by the stages of the shortcuts.
    cpu_stages: Mapping[Stage, str]

    @property
    def statistic_count(self) -> int:
        return max(len(path.gradients.statistics) for path in self.paths)

    @property
    def differentiable_arguments(self) -> tuple[str, ...]:
        found = {n for p in self.paths for names in p.gradients.sources for n in names}
        return tuple(name for name in self.op.shapes.arguments if name in found)
