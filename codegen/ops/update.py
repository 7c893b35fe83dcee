"""A write to some elements of an argument, and the reductions that its kernel makes itself."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from codegen.emit.python_body import Value
from codegen.ir.folds import Fold
from codegen.ir.graph import Axes, Node, node_kind
from codegen.ir.nodes import Cut, Tensor
from codegen.ir.structural import Structural
from codegen.ops.reduce import Reduction
from runtime.dtypes import Kind

if TYPE_CHECKING:
    from codegen.emit.python_tensors import TensorBody


@node_kind
class Updated(Structural):
    """The argument `name` after a write. It stands only in `Path.writes`.

    Its operands are the argument before, the value, the condition, and an index for each of
    `indexed`. Positions along `over`, in row-major order, may go to the same element. With
    `cuts`, the indices are just those.
    """

    name: str
    indexed: tuple[str, ...]
    over: tuple[str, ...]
    cuts: tuple[Cut, ...]
    adds: bool
    args: tuple[Node, ...]

    def typing(self) -> tuple[Kind, Axes]:
        return self.args[1].kind, self.args[0].axes

    def operand_kinds(self) -> Sequence[Kind | None]:
        indices: list[Kind] = ["int" for _ in self.indexed]
        return [self.kind, self.kind, "bool", *indices]

    @property
    def at(self) -> dict[str, Node]:
        return dict(zip(self.indexed, self.args[3:], strict=True))

    @property
    def looks_along(self) -> Iterable[str]:
        return (*self.indexed, *self.over)

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        raise AssertionError("a write is no value")


def unchained(name: str, value: Node) -> tuple[Node | None, list[Updated]]:
    """What is written to all of that argument, if anything, and the writes that follow."""
    updates: list[Updated] = []
    while isinstance(value, Updated):
        updates.insert(0, value)
        value = value.args[0]
    is_old = updates and isinstance(value, Tensor) and value.name == name
    return None if is_old else value, updates


@node_kind
class RowReduce(Reduction):
    """A reduction inside the kernel of a write. Only the passes make one."""

    fold: Fold
    over: tuple[str, ...]
    args: tuple[Node, ...]

    def typing(self) -> tuple[Kind, Axes]:
        (x,) = self.args
        return self.fold.field_kind(self.fold.result, x.kind), x.axes - {*self.over}

    def operand_kinds(self) -> Sequence[Kind | None]:
        return [None]

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        raise AssertionError("it has no reference")
