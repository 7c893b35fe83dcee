"""The kinds of node that exist only inside a `LoopProgram`."""

from __future__ import annotations

from typing import Literal

from codegen.ir.graph import Axes, Node, node_kind
from runtime.dtypes import Kind

# A carried value before each step, after each step, or after the last one.
When = Literal["before", "after", "last"]


class _Placeholder(Node):
    may_be_uniform = False
    is_stored = True

    def typing(self) -> tuple[Kind, Axes]:
        return self.kind, self.axes


@node_kind
class Input(_Placeholder):
    """That operand of the program's outcomes. It depends on none of its loops."""

    number: int
    kind: Kind
    axes: Axes


@node_kind
class State(_Placeholder):
    """`LoopProgram.variables[number]`."""

    number: int
    when: When
    kind: Kind
    axes: Axes


LoopValue = Input | State
