"""Reads and additions at indices, affine or computed: gathers, windows and scatters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from codegen.emit.python_body import ATOM, Value
from codegen.formula.expand import Expander, expand
from codegen.formula.op import Shapes
from codegen.ir import build
from codegen.ir.build import ZERO
from codegen.ir.graph import NO_AXES, Axes, Names, Node, axes_of, node_kind, rewrite
from codegen.ir.kernel_nodes import Counter, Probe
from codegen.ir.nodes import Check, Const, Position, Tensor
from codegen.ir.ranges import affine
from codegen.ir.structural import (
    Differentiable,
    Flow,
    Produced,
    Space,
    Start,
    Structural,
)
from codegen.ops.reduce import Reduce
from codegen.ops.sums import sum_over
from codegen.plan.model import Operand, reading
from runtime.dtypes import Kind

if TYPE_CHECKING:
    from codegen.emit.python_tensors import TensorBody
    from codegen.plan.effects import Effects


class Access(Differentiable):
    """Its operands are a value, and an index for each of the axes `indexed`.

    Out of range, a read gives 0 and an addition is skipped. A `Check` on an index is what
    makes that an error.
    """

    indexed: tuple[str, ...]

    @property
    def at(self) -> dict[str, Node]:
        return dict(zip(self.indexed, self.args[1:], strict=True))

    def operand_kinds(self) -> Sequence[Kind | None]:
        indices: list[Kind] = ["int" for _ in self.indexed]
        return [self.kind, *indices]

    @property
    def keeps_integers(self) -> bool:
        return True

    def _torch_indices(
        self, body: TensorBody, args: Sequence[Value]
    ) -> tuple[str, str, Axes]:
        """A dict of them, whether they need a guard, and the axes that they fill."""
        at = self.at
        indices = [body.as_tensor(a, i) for a, i in zip(args[1:], at.values())]
        pairs = ", ".join(f"{axis!r}: {i.text}" for axis, i in zip(at, indices))
        checked = all(
            isinstance(i, Check) and i.fault.axis == a and not i.args[1:]
            for a, i in at.items()
        )
        full = NO_AXES.union(*(index.full for index in indices))
        return f"{{{pairs}}}", f"guarded={not checked}", full


@node_kind
class Gather(Access):
    indexed: tuple[str, ...]
    args: tuple[Node, ...]

    def typing(self) -> tuple[Kind, Axes]:
        x, *indices = self.args
        return x.kind, x.axes.difference(self.indexed) | axes_of(indices)

    @property
    def looks_along(self) -> Iterable[str]:
        return self.indexed

    @property
    def moved(self) -> tuple[Node, ...]:
        return self.args[:1]

    def expanded(self, expander: Expander) -> Node:
        return substitute(self.args[0], self.at, expander.names)

    def rebuilt(self, args: tuple[Node, ...], names: Names) -> Node:
        return substitute(args[0], self.with_args(args).at, names)

    def operand(self, shapes: Shapes) -> Operand:
        """How a stage reaches the tensor that it reads."""
        base, at = self.args[0], self.at
        assert isinstance(base, Tensor)
        fixed = tuple(
            (axis, int(i.value))
            for axis, i in at.items()
            if isinstance(i, Const) and 0 <= i.value < (shapes.axes[axis].fixed or 0)
        )
        indexed = tuple(axis for axis in at if axis not in dict(fixed))
        axes = shapes.ordered(base.axes.difference(at))
        return reading(base, axes, fixed, indexed)

    def gradient(self, grad: Node) -> Iterator[Flow]:
        yield Flow(self.args[0], self._transposed(grad), self.args[0].axes)

    def _transposed(self, grad: Node) -> Node:
        """A comparison or another gather where that will do, and else a scatter."""
        at = self.at
        summed = self.axes - self.args[0].axes.difference(at)
        # An index that is the same for a whole row is found by comparing.
        compared = {axis: i for axis, i in at.items() if i.axes.isdisjoint(summed)}
        moving = {axis: i for axis, i in at.items() if axis not in compared}
        shifts = dict(filter(None, (_inverse(i, axis) for axis, i in moving.items())))
        if len(shifts) < len(moving):
            return scattered(grad, at, summed)
        grad = read_or_zero(sum_over(grad, summed.difference(shifts)), shifts)
        hits = (build.apply("eq", build.position([a]), i) for a, i in compared.items())
        return build.branch(build.all_of(hits), grad, ZERO)

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        indices, guarded, full = self._torch_indices(body, args)
        x = body.expanded(args[0], self, self.indexed)
        text = body.method("gather", x.text, indices, guarded)
        return Value(text, ATOM, True, full | x.full.difference(self.indexed))


@node_kind
class Scatter(Access, Produced):
    """The transpose of a `Gather`. It sums over the axes `over`.

    After `merge_scatters`, it may have several values, each followed by its indices.
    """

    indexed: tuple[str, ...]
    over: tuple[str, ...]
    args: tuple[Node, ...]

    @property
    def starts_as(self) -> Start:
        return "Zero"

    @property
    def terms(self) -> list[tuple[Node, ...]]:
        each = 1 + len(self.indexed)
        return [self.args[at : at + each] for at in range(0, len(self.args), each)]

    def operand_kinds(self) -> Sequence[Kind | None]:
        return [*super().operand_kinds()] * len(self.terms)

    def typing(self) -> tuple[Kind, Axes]:
        kept = axes_of(self.args).difference(self.over)
        return self.args[0].kind, kept.union(self.indexed)

    @property
    def looks_along(self) -> Iterable[str]:
        return (*self.indexed, *self.over)

    @property
    def summed(self) -> Axes:
        return frozenset(self.over) - self.axes

    def gradient(self, grad: Node) -> Iterator[Flow]:
        space = self.axes.difference(self.indexed).union(self.over, axes_of(self.args))
        yield Flow(self.args[0], read_or_zero(grad, self.at), space)

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        indices, guarded, full = self._torch_indices(body, args)
        x = body.expanded(args[0], self, self.over)
        text = body.method("scatter", x.text, indices, repr(self.over), guarded)
        full = (full | x.full).difference(self.over).union(self.indexed)
        return Value(text, ATOM, True, full)

    @property
    def space(self) -> Space:
        return Space(
            "scatter", self.axes.difference(self.indexed), frozenset(self.over)
        )

    def add_effects(self, effects: Effects) -> None:
        name, kept = effects.only_store.target, effects.shapes.ordered(self.space.kept)
        operand = Operand(name, self.kind, "scatter", kept, (), self.indexed)
        for term in self.terms:
            effects.add(0, "scatter", effects.number(operand), *term)


def gathered(x: Node, at: Mapping[str, Node]) -> Node:
    axes = tuple(sorted(at))
    return Gather(axes, (x, *(at[axis] for axis in axes)))


def scattered(x: Node, at: Mapping[str, Node], over: Iterable[str]) -> Node:
    axes = tuple(sorted(at))
    return Scatter(axes, tuple(sorted(over)), (x, *(at[axis] for axis in axes)))


def substitute(
    root: Node,
    at: Mapping[str, Node],
    names: Names | None = None,
    recompute: Callable[[Node], bool] = lambda node: False,
    view: Callable[[Node], Node | None] | None = None,
) -> Node:
    """`root` with each axis of `at` replaced by an index, pushed down to the loads.

    `recompute` picks the reductions that are evaluated anew at those positions.
    `view` is for indices that are always in range. It may give a stored value at them.
    Out of range, loads give no set value: the caller masks what is made from them.
    """
    at = {axis: i for axis, i in at.items() if i is not build.position([axis])}

    def enter(node: Node) -> bool:
        is_leaf = node.is_stored or isinstance(node, Gather)
        return not is_leaf and not node.axes.isdisjoint(at)

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        own = {axis: i for axis, i in at.items() if axis in node.axes}
        if not own:
            return node
        inside = partial(
            substitute, at=own, names=names, recompute=recompute, view=view
        )
        match node:
            case Position():
                return _flat_position(node.order, own)
            case Gather():
                base = node.args[0]
                indices = {axis: inside(i) for axis, i in node.at.items()}
                free = {axis: i for axis, i in own.items() if axis in base.axes}
                if view and free and own.keys().isdisjoint(indices):
                    if part := view(base):
                        return substitute(part, indices, names)
                return gathered(base, free | indices)
            case Check() if not view:
                return build.check(args[0], _unless_outside(args[1], own), node.fault)
            case Probe():
                return Probe(
                    node.depth, node.axes.difference(own) | axes_of(own.values()), args
                )
            case Reduce() if recompute(node):
                if axes_of(own.values()).isdisjoint(node.over):
                    return node.with_args([inside(args[0])])
        if not node.is_stored:
            return build.rebuild(node, args)
        if view and (part := view(node)):
            return part
        node, left = node.narrowed(own)
        return gathered(node, left) if left else node

    return rewrite([root], rule, names, enter)[0]


def rebuild_access(node: Node, args: tuple[Node, ...], names: Names) -> Node:
    """As `build.rebuild`, where a gathered value may be stored no longer, or lack an axis."""
    if args == node.args:
        return node
    if isinstance(node, Structural):
        return node.rebuilt(args, names)
    return build.rebuild(node, args)


def rewrite_in_place(
    roots: Sequence[Node],
    change: Callable[[Node], Node | None],
    names: Names,
    enter: Callable[[Node], bool] = lambda node: not node.is_stored,
) -> list[Node]:
    """Changes the values that are used at their own position, and not what is gathered."""

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if isinstance(node, Gather):
            args = (node.args[0], *args[1:])
        node = rebuild_access(node, args, names)
        return change(node) or node

    return rewrite(roots, rule, names, enter)


def _unless_outside(ok: Node, at: Mapping[str, Node]) -> Node:
    """A position that does not exist, as one that `fill` covers, fails no check."""
    inside = (build.in_range(i, a) for a, i in at.items() if not isinstance(i, Counter))
    return build.any_of([build.negate(build.all_of(inside)), ok])


def _flat_position(axes: tuple[str, ...], at: Mapping[str, Node]) -> Node:
    flat, *rest = (at.get(axis) or build.position([axis]) for axis in axes)
    for axis, position in zip(axes[1:], rest, strict=True):
        row = build.apply("mul", flat, build.size([axis]))
        flat = build.apply("add", row, position)
    return flat


def read_or_zero(grad: Node, at: Mapping[str, Node]) -> Node:
    inside = build.all_of(build.in_range(i, axis) for axis, i in at.items())
    return build.branch(inside, substitute(expand([grad], {})[0], at), ZERO)


def _inverse(index: Node, axis: str) -> tuple[str, Node] | None:
    """For `index = ±arange(B) + shift`: B, and the position in it that reads `axis`."""
    if build.applies(index, "remainder") and index.args[1] is build.size([axis]):
        # A rotation of the whole axis is undone by another.
        along, back = _inverse(index.args[0], axis) or ("", index)
        return (axis, index.with_args((back, index.args[1]))) if along == axis else None
    form = affine(index)
    if form is None or len(form.steps) != 1:
        return None
    ((along, step),), here = form.steps.items(), build.position([axis])
    if build.is_const(step, 1):
        return along, build.simplified("sub", here, form.offset)
    is_flip = build.is_const(step, -1)
    return (along, build.apply("sub", form.offset, here)) if is_flip else None
