"""Rewrites a graph into the steps that someone writing torch would take."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from codegen.emit.python_body import ATOM, Value
from codegen.emit.python_loops import as_python_loop
from codegen.emit.python_scalars import with_plain_scalars
from codegen.emit.python_tensors import TensorBody
from codegen.formula.laziness import is_lazy
from codegen.formula.op import Op
from codegen.ir import build
from codegen.ir.graph import Axes, Names, Node, node_kind, rewrite
from codegen.ir.nodes import Apply, Branch, Check, Const, Detach, Tensor
from codegen.ir.structural import Structural
from codegen.ops.access import Gather
from codegen.ops.jagged import Ragged, ragged
from codegen.ops.reduce import Reduce
from codegen.ops.sweep import Sweep
from runtime.dtypes import Kind

_NEUTRAL = {"mul": (1, 1), "add": (0, 0), "sub": (None, 0), "div": (None, 1)}


@node_kind
class Split(Structural):
    """The tuple of its operand's slices along `axis`."""

    axis: str
    args: tuple[Node, ...]

    def typing(self) -> tuple[Kind, Axes]:
        return self.args[0].kind, self.args[0].axes - {self.axis}

    @property
    def looks_along(self) -> Iterable[str]:
        return (self.axis,)

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        x = body.expanded(args[0], self, [self.axis])
        text = f"{x.within(ATOM)}.split(1, {body.method('dim', repr(self.axis))})"
        return x._replace(text=text, binds=ATOM, fresh=False)


@node_kind
class Piece(Structural):
    """One slice of a `Split`."""

    place: int
    args: tuple[Node, ...]

    @property
    def looks_along(self) -> Iterable[str]:
        return ()

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        text = f"{args[0].text}[{self.place}]"
        return args[0]._replace(text=text, full=args[0].full & self.axes)


def respelled(roots: Sequence[Node], names: Names, op: Op) -> list[Node]:
    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        match node := old.with_args(args):
            case Check() if node.fault.axis:
                # The frame knows an axis's range, and a lean one does not check it.
                return node.with_args([args[0], *_skipping(args[1])])
            case Tensor() if node.name in op.arguments:
                return _detached_outside(node, op)
            case Gather() if any(isinstance(index, Ragged) for index in args[1:]):
                return _detached_outside(node, op)
            case Apply() if not node.uniform:
                # Adding 0.0 changes the sign of -0.0, which a later step may show.
                is_exact = node.key != "add" or old in roots
                return (is_exact and _without_neutral_arm(node)) or node
            case Sweep():
                return as_python_loop(node, names)
            case Detach(args=[Reduce(is_extreme=True) as extreme]):
                return extreme.with_args([build.detach(extreme.args[0])])
            case Gather(indexed=[axis], args=[x, Const(value=place)]):
                if 0 <= place < (op.shapes.axes[axis].fixed or 0):
                    return Piece(int(place), (Split(axis, (x,)),))
        return node

    return with_plain_scalars(rewrite(roots, rule, names), names)


def _skipping(ok: Node) -> list[Node]:
    """The condition on elements under which an index is not checked, if there is one."""
    found = []
    while build.applies(ok, "logical_or"):
        skipped, ok = ok.args
        found += [] if skipped.uniform else [skipped]
    return [build.any_of(found)] if found else []


def _detached_outside(node: Node, op: Op) -> Node:
    """Outside every segment a value may be anything, and autograd must not multiply by it."""
    tests = [ragged(j, "inside") for j in op.shapes.jagged if j.inner in node.axes]
    if node.kind != "float" or not op.result_names:
        return node
    return build.branch(build.all_of(tests), node, build.detach(node))


def _without_neutral_arm(node: Apply) -> Node | None:
    """`x * weight if weight is not None else x`, for `x * default(weight, 1)`."""
    for place, neutral in enumerate(_NEUTRAL.get(node.key, ())):
        choice, other = node.args[place], node.args[1 - place]
        if neutral is None or not is_lazy(choice):
            continue
        if other.uniform or not build.is_const(choice.args[2], neutral):
            continue
        test, value, _ = choice.args
        operands = (other, value) if place else (value, other)
        return Branch((test, build.apply(node.key, *operands), other))
    return None
