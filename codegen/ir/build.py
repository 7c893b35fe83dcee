"""Constructors of well-typed nodes. They convert kinds and fold constants."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, TypeGuard

from codegen.ir.graph import Node, walk
from codegen.ir.nodes import (
    Apply,
    Branch,
    Broadcast,
    Cast,
    Check,
    Choice,
    Const,
    Convert,
    Cut,
    Detach,
    DtypeOf,
    Fault,
    Hold,
    Position,
    Size,
    Tensor,
    Where,
)
from codegen.ir.primitive import widest
from codegen.ir.primitives import PRIMITIVES
from runtime.dtypes import Kind

_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "logical_not": operator.not_,
}


def const(value: bool | int | float) -> Node:
    wraps = isinstance(value, int) and not isinstance(value, bool)
    return Const((value + 2**63) % 2**64 - 2**63 if wraps else value)


TRUE, FALSE, ZERO = const(True), const(False), const(0.0)
CONSTANTS = {"inf": const(math.inf), "nan": const(math.nan), "pi": const(math.pi)}


def zero(kind: Kind) -> Node:
    return convert(FALSE, kind)


def is_const(node: Node, value: float) -> bool:
    return isinstance(node, Const) and node.value == value


def applies(node: Node, *keys: str) -> TypeGuard[Apply]:
    return isinstance(node, Apply) and node.key in keys


def tensor(name: str, kind: Kind, axes: Iterable[str]) -> Tensor:
    return Tensor(name, kind, frozenset(axes))


def size(axes: Iterable[str]) -> Node:
    ordered = tuple(sorted(axes))
    return Size(ordered) if ordered else const(1)


def total_size(parts: Iterable[Iterable[str]]) -> Node:
    return reduce(lambda a, b: simplified("add", a, b), map(size, parts), const(0))


def position_in_whole(cut: Cut) -> Node:
    return simplified("add", position(cut.into), total_size(cut.parts[: cut.number]))


def position(axes: Sequence[str]) -> Node:
    return Position(tuple(axes)) if axes else const(0)


def common_kind(nodes: Iterable[Node]) -> Kind:
    return widest(node.kind for node in nodes)


def convert(node: Node, kind: Kind) -> Node:
    if node.kind == kind:
        return node
    if isinstance(node, Const) and (node.kind != "float" or kind == "bool"):
        return const({"bool": bool, "int": int, "float": float}[kind](node.value))
    return Convert(kind, (node,))


def cast(node: Node, dtype: str, kind: Kind) -> Node:
    args = (node, DtypeOf(dtype[1:])) if dtype[0] == "@" else (node,)
    return Cast(kind, dtype, args)


def stored_as(node: Node, dtype: str, kind: Kind) -> Node:
    """`node` in the `kind` of `dtype`; a float saturates at an integer dtype's range."""
    saturates = (node.kind, kind) == ("float", "int")
    return cast(node, dtype, kind) if saturates else convert(node, kind)


def apply(key: str, *operands: Node) -> Node:
    kind = PRIMITIVES[key].typing.operand_kind(operand.kind for operand in operands)
    args = tuple([convert(operand, kind) for operand in operands])
    values = [arg.value for arg in args if isinstance(arg, Const)]
    if len(values) == len(args):
        if key in _ON_CONSTANTS:
            return const(_ON_CONSTANTS[key](*values))
        if key == "div" and values[1] != 0:
            return const(values[0] / values[1])
    if key in ("logical_and", "logical_or"):
        neutral = TRUE if key == "logical_and" else FALSE
        for one, other in (args, args[::-1]):
            if one is neutral or one is other:
                return other
            if isinstance(one, Const) and not other.axes:
                return one
    if key == "logical_not" and applies(args[0], key):
        return args[0].args[0]
    return Apply(key, args)


def negate(condition: Node) -> Node:
    return apply("logical_not", condition)


def conjuncts(condition: Node) -> list[Node]:
    """The tests that `all_of` would join into it."""

    def is_joint(node: Node) -> bool:
        return applies(node, "logical_and")

    return [node for node in walk([condition], is_joint) if not is_joint(node)]


def all_of(conditions: Iterable[Node]) -> Node:
    return reduce(lambda a, b: apply("logical_and", a, b), conditions, TRUE)


def any_of(conditions: Iterable[Node]) -> Node:
    return reduce(lambda a, b: apply("logical_or", a, b), conditions, FALSE)


def choose(how: type[Choice], condition: Node, a: Node, b: Node) -> Node:
    kind = common_kind([a, b])
    return how((convert(condition, "bool"), convert(a, kind), convert(b, kind)))


def where(condition: Node, a: Node, b: Node) -> Node:
    return choose(Where, condition, a, b)


def branch(condition: Node, a: Node, b: Node) -> Node:
    if isinstance(condition, Const):
        return convert(a if condition.value else b, common_kind([a, b]))
    return a if a is b else choose(Branch, condition, a, b)


def detach(node: Node) -> Node:
    return node if node.uniform else Detach((node,))


def hold(node: Node) -> Node:
    return node if node.uniform else Hold((node,))


def check(node: Node, ok: Node, fault: Fault) -> Node:
    return node if ok is TRUE else Check(fault, (node, ok))


def in_range(index: Node, axis: str) -> Node:
    return all_of([apply("ge", index, const(0)), apply("lt", index, size([axis]))])


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """`node` over other arguments, without the steps that they make idle."""
    match node:
        case Apply():
            return simplified(node.key, *args)
        case Convert():
            return convert(args[0], node.kind)
        case Where() if not isinstance(args[0], Const):
            return where(*args)
        case Where() | Branch():
            return branch(*args)
        case Detach() | Hold() if args[0].uniform:
            return args[0]
        case Broadcast():
            return args[0]
        case Check():
            return check(args[0], args[1], node.fault)
    return node.with_args(args)


def simplified(key: str, *operands: Node) -> Node:
    """As `apply`, on operands of one kind, but `x + 0` and `x * 1` are `x`."""
    return _without_identity(key, operands) or apply(key, *operands)


def _without_identity(key: str, args: Sequence[Node]) -> Node | None:
    neutral: float | None = {"add": 0, "sub": 0, "mul": 1, "div": 1}.get(key)
    if neutral is None:
        return None
    if key == "add" and args[0].kind == "float":
        neutral = -0.0  # Adding 0.0 turns -0.0 into 0.0.
    identity = convert(const(neutral), args[0].kind)
    if args[1] is identity:
        return args[0]
    return args[1] if key in ("add", "mul") and args[0] is identity else None
