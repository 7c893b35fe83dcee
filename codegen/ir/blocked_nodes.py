"""The kinds of node that exist only in a blocked CPU kernel.

There a node's axes are the loops that it changes with, and a `Position` is a loop's counter.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from codegen.ir.folds import Fold
from codegen.ir.graph import NO_AXES, Axes, Node, axes_of, node_kind
from runtime.dtypes import Kind

Way = Literal["load", "inside", "near", "gather"]


class _Varying(Node):
    """It changes along `own`, and with its operands."""

    own: Axes

    may_be_uniform = False

    def typing(self) -> tuple[Kind, Axes]:
        return self.kind, self.own | axes_of(self.args)


@node_kind
class Read(_Varying):
    """`Stage.operands[number]`, at the indices `args`."""

    number: int
    kind: Kind
    own: Axes
    args: tuple[Node, ...]

    def operand_kinds(self) -> Sequence[Kind | None]:
        return ["int" for _ in self.args]


@node_kind
class Place(_Varying):
    """Where an operand lies at the indices that all lanes share, which are its `picked`."""

    number: int
    picked: tuple[int, ...]
    own: Axes
    args: tuple[Node, ...]

    kind = "int"


@node_kind
class Reach(_Varying):
    """Where each lane reads, given an operand's `varying` indices, from whichever `Place`."""

    number: int
    varying: tuple[int, ...]
    own: Axes
    args: tuple[Node, ...]

    kind = "int"


@node_kind
class Fetch(_Varying):
    """A load at a `Place`, which is its first operand.

    A `gather` goes on with a vector for each of the operand's `varying` indices, and a
    `near` one with their `Reach`. One that is `inside` has a single index, which is in
    range, as an offset and a step from lane to lane; its further operands are checks.
    """

    number: int
    kind: Kind
    how: Way
    varying: tuple[int, ...]
    own: Axes
    args: tuple[Node, ...]


@node_kind
class IndexSize(Node):
    """The size of an operand's indexed axis."""

    number: int
    axis: int

    may_be_uniform = False

    def typing(self) -> tuple[Kind, Axes]:
        return "int", NO_AXES


@node_kind
class Narrowed(Node):
    """An index in as few bits as an offset has. One that needs more is out of range anyway."""

    args: tuple[Node, ...]

    may_be_uniform = False


@node_kind
class Tabled(_Varying):
    """A load from one of the kernel's tables, at a shift and some rows."""

    number: int
    kind: Kind
    own: Axes
    args: tuple[Node, ...]


@node_kind
class Folded(Node):
    """A fold of its first operand in loops over `over`. A second one is its position."""

    fold: Fold
    over: tuple[str, ...]
    args: tuple[Node, ...]

    may_be_uniform = False

    def typing(self) -> tuple[Kind, Axes]:
        kind = self.fold.field_kind(self.fold.result, self.args[0].kind)
        return kind, axes_of(self.args).difference(self.over)


@node_kind
class Total(_Varying):
    """One of the sums that run over all tiles, once they are done."""

    number: int
    own: Axes

    kind = "float"


BlockedValue = (
    Read | Place | Reach | Fetch | IndexSize | Narrowed | Tabled | Folded | Total
)
