"""The plan of a stage that reaches its tensors in place. opmill/routine.h says how it runs.

Its graphs hold pointwise nodes, `Uniform`, `Read`, and `Buffered` for the total of a fold.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from codegen.ir.folds import Fold
from codegen.ir.graph import Node

# The kinds of stage that are routines.
ROUTINES = ("segments", "write", "check")

Combine = Literal["Set", "Add", "Max", "Min"]


@dataclass(frozen=True)
class Put:
    """A store to that operand. Out of range, or unless `only_if`, an element is skipped."""

    operand: int
    value: Node
    indices: tuple[Node, ...]
    only_if: Node
    combine: Combine
    guard: Node
    # In a `segments` stage: what the elements outside every segment get.
    outside: Node | None

    @property
    def roots(self) -> list[Node]:
        return [self.value, self.only_if, *self.indices]


@dataclass(frozen=True)
class Folding:
    """Later passes read its total as the `Buffered` of that number."""

    number: int
    name: str = field(compare=False)
    fold: Fold
    inputs: tuple[Node, ...]


@dataclass(frozen=True)
class Pass:
    """Loops over `axes` in each row. With none, it runs once a row."""

    axes: tuple[str, ...]
    folds: tuple[Folding, ...] = ()
    puts: tuple[Put, ...] = ()
    checks: tuple[Node, ...] = ()

    @property
    def roots(self) -> list[Node]:
        inputs = [node for each in self.folds for node in each.inputs]
        return [
            *inputs,
            *(node for put in self.puts for node in put.roots),
            *self.checks,
        ]


@dataclass(frozen=True)
class Routine:
    # The axis of the rows that the lanes lie across. Without one, they lie along each pass.
    lanes: str | None
    # The axes whose positions are segments, or may write to the same elements. It may have `lanes`.
    items: tuple[str, ...]
    passes: tuple[Pass, ...]
    # The indices of a write, if they are the same throughout an item.
    keys: tuple[Node, ...] = ()
    # The first two operands of a `segments` stage are their starts and ends. This has the error
    # for bad ones.
    offsets_check: Node | None = None

    @property
    def loops(self) -> tuple[str | None, ...]:
        """In the order of their numbers."""
        return self.lanes, *dict.fromkeys(a for each in self.passes for a in each.axes)

    @property
    def puts(self) -> list[Put]:
        return [put for each in self.passes for put in each.puts]

    @property
    def roots(self) -> list[Node]:
        found = [node for each in self.passes for node in each.roots]
        return found + [self.offsets_check] if self.offsets_check else found
