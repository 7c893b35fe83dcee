"""The plan of a `loop` stage. opmill/loop.h says how its kernels run it.

A *row* is one position of the axes that no step looks along. A step fills buffers from
other buffers, in *nests* of loops over the inner axes.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from codegen.ir.folds import Fold
from codegen.ir.graph import Axes, Node
from codegen.ir.kernel_nodes import Buffered
from runtime.dtypes import Kind

Role = Literal["Local", "Read", "Position", "Write", "Sum", "FirstState", "SecondState"]
# Before the steps; a step of the first run, if a second follows; any other step; after them.
Phase = Literal["start", "advance", "step", "end"]


@dataclass(frozen=True)
class Buffer:
    """Only that of an `operand` holds several steps, and so may have the loop's axis."""

    name: str = field(compare=False)
    kind: Kind
    role: Role
    axes: Axes
    operand: int | None = None
    # The carried value in whose first frame an input lies, or in whose last an output.
    within: int | None = None


@dataclass(frozen=True)
class Assignment:
    """With a `fold`, `values` are its inputs along the nest's `over`."""

    target: Buffered
    values: tuple[Node, ...]
    fold: Fold | None = None


@dataclass(frozen=True)
class Nest:
    """It reads only what earlier nests have assigned."""

    axes: Axes
    over: Axes
    assignments: tuple[Assignment, ...]


@dataclass(frozen=True)
class LoopKernel:
    """Its graphs hold pointwise nodes, `Uniform`, `Buffered`, and `Read` for a gather."""

    axis: str
    inner: tuple[str, ...]
    # The axis whose rows are neighbouring lanes or threads.
    lanes: str | None
    # An inner axis that the lanes of a CPU take if there are too few rows.
    inner_lanes: str | None
    # The axes whose rows add to the same elements.
    combined: tuple[str, ...]
    buffers: tuple[Buffer, ...]
    phases: tuple[tuple[Phase, tuple[Nest, ...]], ...]

    @property
    def loops(self) -> tuple[str | None, ...]:
        """In the order of their numbers."""
        return self.lanes, self.axis, *self.inner

    @property
    def has_two_runs(self) -> bool:
        return any(buffer.role == "SecondState" for buffer in self.buffers)

    def assignments(self, *phases: Phase) -> list[Assignment]:
        """Of these phases, or of all."""
        own = (nests for phase, nests in self.phases if not phases or phase in phases)
        return [each for nests in own for nest in nests for each in nest.assignments]
