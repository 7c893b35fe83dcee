"""`x[mask]`, which only a result can be, and its transpose."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from codegen.emit.python_body import Value
from codegen.ir.graph import NO_AXES, Axes, Node, node_kind
from codegen.ir.structural import (
    Flow,
    Produced,
    Space,
)
from codegen.plan.model import Operand
from runtime.dtypes import Kind

if TYPE_CHECKING:
    from codegen.emit.python_tensors import TensorBody
    from codegen.plan.effects import Effects


@node_kind
class Take(Produced):
    """The elements of the flat tensor `name` at the true places of a mask; else 0."""

    name: str
    over: tuple[str, ...]
    args: tuple[Node, ...]

    def typing(self) -> tuple[Kind, Axes]:
        return "float", frozenset(self.over)

    def operand_kinds(self) -> Sequence[Kind | None]:
        return ["bool"]

    @property
    def looks_along(self) -> Iterable[str]:
        return self.over

    @property
    def tensor_read(self) -> str:
        return self.name

    def gradient(self, grad: Node) -> Iterator[Flow]:
        """It stands only in gradients, which torch differentiates further."""
        return iter(())

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        mask, order = body.as_tensor(args[0], self.args[0]), map(repr, self.over)
        text = body.method("take", body.tensors[self.name], mask.text, *order)
        return body.result(self, text, args)

    @property
    def space(self) -> Space:
        return Space("select", NO_AXES, self.axes, self.over)

    def add_effects(self, effects: Effects) -> None:
        (mask,) = self.args
        source = effects.load(Operand(self.name, "float", "take", ()))
        target = effects.written(effects.only_store)
        effects.add(0, "count", 0, mask)
        effects.add(1, "take", target, source, mask)


def add_appending(effects: Effects, target: str, value: Node, mask: Node) -> None:
    """The effects that put `value[mask]` into `target`."""
    number = effects.number(Operand(target, value.kind, "append", ()))
    effects.add(0, "count", 0, mask)
    effects.add(1, "append", number, value, mask)
