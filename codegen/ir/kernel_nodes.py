"""The kinds of node that exist only in stages and in the steps towards them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal

from codegen.ir.blocked_nodes import BlockedValue
from codegen.ir.folds import Fold
from codegen.ir.graph import NO_AXES, Axes, Node, axes_of, node_kind, walk
from codegen.ir.loop_nodes import LoopValue
from codegen.ir.nodes import Leaf
from runtime.dtypes import Kind

Frame = Literal["before", "after"]


@node_kind
class Uniform(Leaf):
    """`Stage.uniforms[number]`, which the host computes."""

    number: int
    kind: Kind

    may_be_uniform = False


@node_kind
class SlotValue(Leaf):
    """What an earlier step left in `Stage.slots[number]`: a value, or a fold's `field`."""

    number: int
    field: str | None
    kind: Kind

    may_be_uniform = False


@node_kind
class Load(Node):
    """`Stage.operands[number]` at the indices `args`; 0 if absent or out of range."""

    number: int
    kind: Kind
    args: tuple[Node, ...]

    may_be_uniform = False

    def typing(self) -> tuple[Kind, Axes]:
        return self.kind, NO_AXES

    def operand_kinds(self) -> Sequence[Kind | None]:
        return ["int" for _ in self.args]


@node_kind
class Counter(Node):
    """The variable of a `Loop`. Its operand is the number of iterations."""

    depth: int
    args: tuple[Node, ...]

    may_be_uniform = False


@node_kind
class Loop(Node):
    """A serial reduction inside one element. Its operands are a term and a `Counter`."""

    fold: Fold
    args: tuple[Node, ...]

    may_be_uniform = False

    def typing(self) -> tuple[Kind, Axes]:
        kind = self.fold.field_kind(self.fold.result, self.args[0].kind)
        return kind, axes_of(self.args)

    def operand_kinds(self) -> Sequence[Kind | None]:
        return [None, "int"]


@node_kind
class Probe(Counter):
    """The position that a `Bisection` tries, which has `axes` as its result does."""

    depth: int
    axes: Axes
    args: tuple[Node, ...]

    if TYPE_CHECKING:  # It would else take the fields in its base's order.

        def __init__(self, depth: int, axes: Axes, args: tuple[Node, ...]) -> None: ...

    def typing(self) -> tuple[Kind, Axes]:
        return "int", self.axes


@node_kind
class Bisection(Loop):
    """How many positions its first operand is true at, if those come first."""

    fold: Fold
    args: tuple[Node, ...]

    def typing(self) -> tuple[Kind, Axes]:
        return "int", axes_of(self.args)


@node_kind
class Buffered(Node):
    """`LoopKernel.buffers[number]`, along `own` and at `args` along `indexed`; 0 out of range."""

    number: int
    # For a carried value: whether it is as the step finds it, or as the step leaves it.
    frame: Frame | None
    kind: Kind
    own: Axes
    indexed: tuple[str, ...]
    args: tuple[Node, ...]

    may_be_uniform = False

    def typing(self) -> tuple[Kind, Axes]:
        return self.kind, self.own | axes_of(self.args)

    def operand_kinds(self) -> Sequence[Kind | None]:
        return ["int" for _ in self.args]


@node_kind
class Recall(Node):
    """Its operand, which an earlier pass may have remembered under `number`."""

    number: int
    args: tuple[Node, ...]


KernelValue = (
    Uniform
    | SlotValue
    | Load
    | Counter
    | Loop
    | Recall
    | Buffered
    | BlockedValue
    | LoopValue
)


def free_counters(roots: Iterable[Node]) -> dict[Node, frozenset[Node]]:
    """For each node, the variables of the enclosing loops that it uses."""
    free: dict[Node, frozenset[Node]] = {}
    for node in walk(roots):
        used = frozenset[Node]().union(*(free[arg] for arg in node.args))
        if isinstance(node, Counter):
            used = frozenset([node])
        free[node] = used - {node.args[1]} if isinstance(node, Loop) else used
    return free
