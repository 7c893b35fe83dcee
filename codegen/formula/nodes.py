"""Constructors of well-typed nodes. They convert kinds and fold constants."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce as fold
from typing import Any

from codegen.formula.graph import Fault, Node, make
from codegen.formula.primitive import Typing
from codegen.formula.primitives import PRIMITIVES
from runtime.dtypes import Kind

_KINDS: tuple[Kind, ...] = ("bool", "int", "float")

_FOLDS: dict[str, Callable[..., Any]] = {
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

# Reductions whose result has the reduced axes too.
NORMALISING = ("softmax", "log_softmax")
ARG_REDUCTIONS = ("argmax", "argmin")


def const(value: bool | int | float) -> Node:
    if isinstance(value, bool):
        return make("const", "bool", attr=value)
    if isinstance(value, int):
        return make("const", "int", attr=(value + 2**63) % 2**64 - 2**63)
    return make("const", "float", attr=value)


TRUE, FALSE = const(True), const(False)


def zero(kind: Kind) -> Node:
    return convert(FALSE, kind)


def is_const(node: Node, value: float) -> bool:
    return node.op == "const" and bool(node.attr == value)


def tensor(name: str, kind: Kind, axes: Iterable[str]) -> Node:
    return make("tensor", kind, attr=name, axes=axes)


def present(name: str) -> Node:
    return make("present", "bool", attr=name)


def size(axes: Iterable[str]) -> Node:
    ordered = tuple(sorted(axes))
    return make("size", "int", attr=ordered) if ordered else const(1)


def position(axes: Sequence[str]) -> Node:
    return make("position", "int", attr=tuple(axes), axes=axes) if axes else const(0)


def common_kind(nodes: Iterable[Node]) -> Kind:
    return max((node.kind for node in nodes), key=_KINDS.index)


def convert(node: Node, kind: Kind) -> Node:
    if node.kind == kind:
        return node
    if node.op == "const" and (node.kind != "float" or kind == "bool"):
        return const({"bool": bool, "int": int, "float": float}[kind](node.attr))
    return make("convert", kind, [node])


def stored_as(node: Node, dtype: str, kind: Kind) -> Node:
    """`node` in the `kind` of `dtype`; a float saturates at an integer dtype's range."""
    if (node.kind, kind) != ("float", "int"):
        return convert(node, kind)
    dynamic = [make("dtype_of", "int", attr=dtype[1:])] if dtype[0] == "@" else []
    return make("cast", kind, [node, *dynamic], dtype)


def operand_kind(typing: Typing, operands: Sequence[Node]) -> Kind:
    """The kind that a primitive of this typing converts its operands to."""
    kind = common_kind(operands)
    if typing in (Typing.FLOAT, Typing.PREDICATE):
        return "float"
    if typing is Typing.LOGICAL:
        return "bool"
    if kind == "bool" and typing not in (Typing.BITWISE, Typing.ORDERED):
        return "int"
    return kind


def apply(key: str, *operands: Node) -> Node:
    typing = PRIMITIVES[key].typing
    kind = operand_kind(typing, operands)
    args = [convert(operand, kind) for operand in operands]
    if all(arg.op == "const" for arg in args):
        values = [arg.attr for arg in args]
        if key in _FOLDS:
            return const(_FOLDS[key](*values))
        if key == "div" and values[1] != 0:
            return const(values[0] / values[1])
    if key in ("logical_and", "logical_or"):
        neutral = TRUE if key == "logical_and" else FALSE
        for one, other in (args, args[::-1]):
            if one is neutral or one is other:
                return other
            if one.op == "const" and not other.axes:
                return one
    if key == "logical_not" and args[0].op == "apply" and args[0].attr == key:
        return args[0].args[0]
    gives_bool = typing in (Typing.COMPARE, Typing.PREDICATE)
    return make("apply", "bool" if gives_bool else kind, args, key)


def negate(condition: Node) -> Node:
    return apply("logical_not", condition)


def all_of(conditions: Iterable[Node]) -> Node:
    return fold(lambda a, b: apply("logical_and", a, b), conditions, TRUE)


def any_of(conditions: Iterable[Node]) -> Node:
    return fold(lambda a, b: apply("logical_or", a, b), conditions, FALSE)


def choose(op: str, condition: Node, a: Node, b: Node) -> Node:
    kind = common_kind([a, b])
    args = [convert(condition, "bool"), convert(a, kind), convert(b, kind)]
    return make(op, kind, args)


def where(condition: Node, a: Node, b: Node) -> Node:
    return choose("where", condition, a, b)


def branch(condition: Node, a: Node, b: Node) -> Node:
    if condition.op == "const" or a is b:
        return convert(a if a is b or condition.attr else b, common_kind([a, b]))
    return choose("branch", condition, a, b)


def wrap(op: str, node: Node) -> Node:
    return node if node.uniform else make(op, node.kind, [node])


def check(node: Node, ok: Node, fault: Fault) -> Node:
    return node if ok is TRUE else make("check", node.kind, [node, ok], fault)


def in_range(index: Node, axis: str) -> Node:
    return all_of([apply("ge", index, const(0)), apply("lt", index, size([axis]))])


def reduce(how: str, node: Node, axes: Sequence[str], *extras: Node) -> Node:
    """`axes` are in row-major order, which decides what `argmax` counts."""
    kind: Kind = "int" if how in ARG_REDUCTIONS else node.kind
    kept = node.axes if how in NORMALISING else node.axes.difference(axes)
    return make("reduce", kind, [node, *extras], (how, tuple(axes)), kept)


def index(node: Node, at: Mapping[str, Node]) -> Node:
    axes = sorted(at)
    indices = [at[axis] for axis in axes]
    kept = node.axes.difference(axes).union(*(i.axes for i in indices))
    return make("index", node.kind, [node, *indices], tuple(axes), kept)


def indices_of(node: Node) -> dict[str, Node]:
    """The positions of an `index` or a `scatter`, by axis."""
    axes = node.attr if node.op == "index" else node.attr[0]
    return dict(zip(axes, node.args[1:], strict=True))


def scatter(node: Node, at: Mapping[str, Node], summed: Iterable[str]) -> Node:
    axes, summed = sorted(at), tuple(sorted(summed))
    args = [node, *(at[axis] for axis in axes)]
    kept = frozenset().union(*(arg.axes for arg in args)).difference(summed)
    return make("scatter", node.kind, args, (tuple(axes), summed), kept.union(axes))


def stack(items: Sequence[Node], axis: str) -> Node:
    kind = common_kind(items)
    axes = frozenset([axis]).union(*(item.axes for item in items))
    return make("stack", kind, [convert(item, kind) for item in items], axis, axes)


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """`node` over other arguments, without the steps that they make idle."""
    match node.op:
        case "apply":
            return _without_identity(node.attr, args) or apply(node.attr, *args)
        case "convert":
            return convert(args[0], node.kind)
        case "where" if args[0].op != "const":
            return where(*args)
        case "where" | "branch":
            return branch(*args)
        case "detach" | "hold":
            return wrap(node.op, args[0])
        case "broadcast":
            return args[0]
        case "check":
            return check(args[0], args[1], node.attr)
        case "reduce":
            return reduce(node.attr[0], args[0], node.attr[1], *args[1:])
        case "index":
            at = zip(node.attr, args[1:], strict=True)
            return index(args[0], dict(at))
        case "scatter":
            at = zip(node.attr[0], args[1:], strict=True)
            return scatter(args[0], dict(at), node.attr[1])
        case "stack":
            return stack(args, node.attr)
        case "take":
            return make(node.op, node.kind, args, node.attr, node.axes)
    return make(node.op, node.kind, args, node.attr) if args else node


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


CONSTANTS = {"inf": const(math.inf), "nan": const(math.nan), "pi": const(math.pi)}
