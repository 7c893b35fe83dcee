"""A part of an axis, which is a strided view, and parts joined into one axis."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from codegen.emit.python_body import ATOM, Value
from codegen.formula.expand import Expander, expand
from codegen.ir import build
from codegen.ir.build import ZERO
from codegen.ir.graph import Axes, Names, Node, node_kind
from codegen.ir.nodes import Cut, Tensor, TensorPart, cuts_of
from codegen.ir.structural import Differentiable, Flow, Produced
from codegen.ops.access import substitute
from codegen.ops.sweep import open_nodes, stepping
from runtime.dtypes import Kind

if TYPE_CHECKING:
    from codegen.emit.python_tensors import TensorBody


@node_kind
class Part(Differentiable):
    """Once it is expanded, its operand is stored."""

    cut: Cut
    args: tuple[Node, ...]

    is_stored = True

    def typing(self) -> tuple[Kind, Axes]:
        return self.args[0].kind, self.cut.applied(self.args[0].axes)

    @property
    def looks_along(self) -> Iterable[str]:
        return (self.cut.whole, *self.cut.into)

    @property
    def moved(self) -> tuple[Node, ...]:
        return self.args

    def expanded(self, expander: Expander) -> Node:
        return self.rebuilt(self.args, expander.names)

    def rebuilt(self, args: tuple[Node, ...], names: Names) -> Node:
        return sliced(args[0], self.cut, names)

    def gradient(self, grad: Node) -> Iterator[Flow]:
        (x,), (whole, parts, number) = self.args, self.cut
        grads = (grad if n == number else ZERO for n in range(len(parts)))
        yield Flow(x, Joined(whole, parts, tuple(grads)), x.axes)

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        whole, parts, number = self.cut
        x = body.expanded(args[0], self, [whole])
        text = body.method("part", x.text, repr(whole), repr(parts[: number + 1]))
        return Value(text, ATOM, True, self.cut.applied(x.full), False)


@node_kind
class Joined(Differentiable):
    """Its operands are the `parts` of the axis `whole`. It counts as stored until it is lowered."""

    whole: str
    parts: tuple[tuple[str, ...], ...]
    args: tuple[Node, ...]

    is_stored = True

    def typing(self) -> tuple[Kind, Axes]:
        others = (x.axes.difference(part) for x, part in zip(self.args, self.parts))
        return self.args[0].kind, frozenset([self.whole]).union(*others)

    @property
    def cuts(self) -> list[Cut]:
        return [Cut(self.whole, self.parts, n) for n in range(len(self.parts))]

    @property
    def looks_along(self) -> Iterable[str]:
        return (self.whole, *(axis for part in self.parts for axis in part))

    @property
    def moved(self) -> tuple[Node, ...]:
        return self.args

    def expanded(self, expander: Expander) -> Node:
        # A loop's step holds no views.
        return self.as_choices(expander.names) if self in open_nodes([self]) else self

    def as_choices(self, names: Names) -> Node:
        """The same value, with a gather from each part."""
        here, found = build.position([self.whole]), None
        for x, cut in reversed(list(zip(self.args, self.cuts))):
            start = build.total_size(self.parts[: cut.number])
            at = _positions(build.simplified("sub", here, start), cut.into)
            end = build.total_size(self.parts[: cut.number + 1])
            own, is_own = substitute(x, at, names), build.apply("lt", here, end)
            found = build.branch(is_own, own, found) if found else own
        assert found
        return found

    def gradient(self, grad: Node) -> Iterator[Flow]:
        (grad,) = expand([grad], {})
        for x, cut in zip(self.args, self.cuts):
            yield Flow(x, sliced(grad, cut), cut.applied(self.axes))

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        items = ", ".join(body.as_tensor(arg, self).text for arg in args)
        text = body.method("join", f"[{items}]", repr(self.whole), repr(self.parts))
        return Value(text, ATOM, True, frozenset([self.whole]))


def _positions(flat: Node, axes: Sequence[str]) -> dict[str, Node]:
    """Along `axes`, of a row-major position. The first may be out of range."""
    at = {}
    for axis in reversed(axes[1:]):
        size = build.apply("maximum", build.size([axis]), build.const(1))
        at[axis] = build.apply("remainder", flat, size)
        flat = build.apply("floor_divide", flat, size)
    return at | dict.fromkeys(axes[:1], flat)


def sliced(root: Node, cut: Cut, names: Names | None = None) -> Node:
    """That part of `root`, pushed down to the loads."""

    def view(node: Node) -> Node | None:
        if isinstance(node, Joined) and cut in node.cuts:
            return node.args[cut.number]
        is_in_memory = isinstance(node, Tensor | Part | Produced)
        if is_in_memory and node.axes.isdisjoint(cut.into) and not stepping([node]):
            return Part(cut, (node,))
        return None

    return substitute(root, {cut.whole: build.position_in_whole(cut)}, names, view=view)


def as_view(node: Node) -> Node:
    """A `Part` of a tensor as the leaf that stages read. Any other node stays."""
    if isinstance(node, Part) and isinstance(base := node.args[0], Tensor):
        return TensorPart(base.name, base.kind, node.axes, (*cuts_of(base), node.cut))
    return node
