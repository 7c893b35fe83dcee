"""What an operation that looks along an axis must say about itself.

Each is a module of `codegen/ops/`. The rest of the generator knows it by these traits.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, cast

from codegen.ir import build
from codegen.ir.graph import Axes, Names, Node
from codegen.ir.kernel_nodes import KernelValue
from codegen.ir.nodes import CallValue, Const, Pointwise, Position, Tensor

if TYPE_CHECKING:
    from codegen.emit.python_body import Value
    from codegen.emit.python_tensors import TensorBody
    from codegen.formula.expand import Expander
    from codegen.formula.op import Jagged, Shapes
    from codegen.plan.effects import Effects
    from codegen.plan.grouping import Group
    from codegen.plan.model import Stage


class Flow(NamedTuple):
    """A gradient for `target`, not yet summed over the rest of `space`."""

    target: Node
    value: Node
    space: Axes
    only_if: Node = build.TRUE


class Structural(Node):
    may_be_uniform = False

    @property
    @abstractmethod
    def looks_along(self) -> Iterable[str]: ...

    @abstractmethod
    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        """Its spelling in the reference, given its operands'."""

    @property
    def label(self) -> str:
        """A name for a variable that holds it."""
        return "value"

    def for_gradient(self) -> Node:
        """An equal value whose derivative is torch's, where its expansion's is not."""
        return self

    def expanded(self, expander: Expander) -> Node:
        """The same value in what gradients and kernels know. Its operands are so already."""
        return self

    def rebuilt(self, args: tuple[Node, ...], names: Names) -> Node:
        """The same over other operands, which may be stored no longer or lack an axis."""
        return self.with_args(args)

    def lowered(self, names: Names) -> Node:
        """The same for kernels alone, after the gradients are taken."""
        return self


class Composite(Structural):
    """An operation that is defined by others. No gradient or kernel meets it."""

    @abstractmethod
    def expanded(self, expander: Expander) -> Node: ...


class Differentiable(Structural):
    # Whether a gradient keeps its position as it passes, so that a mask can follow it.
    keeps_positions: ClassVar[bool] = False

    @abstractmethod
    def gradient(self, grad: Node) -> Iterator[Flow]: ...


Backpropagate = Callable[[Sequence[Flow], Sequence[Node]], Mapping[Node, Node]]


class Component(Structural):
    """One result of the `Compound` that is its operand."""


class Compound(Structural):
    """An operation with several results, whose gradients it takes together."""

    @abstractmethod
    def gradients(
        self, grads: Mapping[Node, Node], backpropagate: Backpropagate
    ) -> Iterator[Flow]:
        """`grads` has one for each `Component` that a gradient has reached."""


class Space(NamedTuple):
    """A stage of this `kind` makes passes over `looped` for each position of `kept`."""

    kind: str
    kept: Axes
    looped: Axes
    # The looped axes, if they must be visited in this row-major order.
    order: tuple[str, ...] | None = None
    # Whether its passes go from the end of a row to its start.
    reverse: bool = False
    # With this, each row is a segment, and `looped` is its stretch of the jagged axis.
    jagged: Jagged | None = None


Start = Literal["Zero", "Lowest", "Highest"]


class Produced(Differentiable):
    """A value that a stage must finish before anything can use it."""

    is_stored = True

    # Whether it may share a stage with others of the same `space`, and with stores.
    # If not, its stage writes it to one tensor, and does nothing else.
    shares_stage: ClassVar[bool] = False

    @property
    def starts_as(self) -> Start | None:
        """What that tensor holds at first, if its stage only updates it."""
        return None

    @property
    def source(self) -> Hashable:
        """The values with one source come from one stage, whatever `shares_stage` says."""
        return self

    @property
    @abstractmethod
    def space(self) -> Space: ...

    @abstractmethod
    def add_effects(self, effects: Effects) -> None:
        """Adds what its stage does to produce it."""

    def own_stage(
        self, group: Group, guard: Node, shapes: Shapes, names: Names
    ) -> Stage | None:
        """Its stage, if that is not made of passes."""
        return None


AnyNode = Const | CallValue | Tensor | Position | Pointwise | KernelValue | Structural


def closed(node: Node) -> AnyNode:
    """`node`, typed so that mypy holds a `match` on it to every kind."""
    return cast(AnyNode, node)
