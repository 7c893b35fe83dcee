"""The formula graph: typed nodes, each with its set of axes.

Equal nodes are one object, so sharing is free and `is` compares formulas.

| op | args | attr | meaning |
|---|---|---|---|
| const | | value | |
| scalar, present, dtype_of | | name | an argument, whether it was given, its dtype |
| is_integer | | name | whether a `Scalar` is an integer, or absent |
| is_whole | | names | whether those arguments' `...` is that of all arguments |
| is_separate | | name | whether a temporary is not the result it stands for |
| text_is | | (name, text) | a `str` argument's comparison |
| size | | axes | the product of their sizes |
| bits | value | name | `value` as an element of that `any` tensor |
| tensor | | name | |
| position | | axes | the row-major position along them |
| apply | operands | key | a row of the table of primitives |
| convert | x | | `x` in this node's kind |
| cast | x, dtype | | rounds as a store would |
| where | condition, a, b | | as `torch.where` |
| branch | condition, a, b | | the same value, but the arm not taken has no gradient |
| detach | x | | |
| hold | x | | a constant to the first derivative only |
| broadcast | x | extent | `x` with more axes, or with another shape in `...` |
| check | x, ok | Fault | `x`, and an error unless `ok` |
| reduce | x, extras | (how, axes) | |
| index | x, indices | axes | `x` at those positions, 0 out of range |
| scatter | x, indices | (axes, summed) | the transpose of `index` |
| stack | items | axis | |
| take | mask | (name, axes) | the transpose of `x[mask]`, of that tensor |
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from codegen.formula.effort import spend
from runtime.dtypes import Kind

Axes = frozenset[str]
NO_AXES: Axes = frozenset()

_UNIFORM_LEAVES = {"const", "scalar", "present", "dtype_of", "text_is", "size"}
_UNIFORM_LEAVES |= {"is_integer", "is_whole", "is_separate"}
_NEVER_UNIFORM = {"reduce", "index", "scatter", "stack", "take", "broadcast"}
_NEVER_UNIFORM |= {"counter", "loop", "load"}


class Fault(NamedTuple):
    """A failed `check`. With an `axis`, the checked value is an index into it."""

    message: str
    axis: str | None = None


class Node:
    """`uniform` nodes hold only scalars and sizes: the host computes them."""

    __slots__ = ("__weakref__", "args", "attr", "axes", "kind", "op", "uniform")
    op: str
    args: tuple[Node, ...]
    attr: Any
    kind: Kind
    axes: Axes
    uniform: bool

    def __repr__(self) -> str:
        return f"<{self.op} {self.attr!r} {self.kind}{sorted(self.axes)}>"


_interned: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()


def make(
    op: str,
    kind: Kind,
    args: Sequence[Node] = (),
    attr: Any = None,
    axes: Iterable[str] | None = None,
) -> Node:
    """The node with these fields. Its axes default to all of its arguments'."""
    spend(3)
    args = tuple(args)
    if axes is None:
        axes = NO_AXES.union(*(arg.axes for arg in args))
    axes = frozenset(axes)
    # `repr` tells 0.0 from -0.0, and makes NaN equal to itself.
    key = (op, kind, args, repr(attr) if op == "const" else attr, axes)
    node = _interned.get(key)
    if node is None:
        node = Node()
        node.op, node.kind, node.args, node.attr, node.axes = op, kind, args, attr, axes
        if args:
            node.uniform = op not in _NEVER_UNIFORM and all(a.uniform for a in args)
        else:
            node.uniform = op in _UNIFORM_LEAVES
        _interned[key] = node
    return node


def walk(
    roots: Iterable[Node], enter: Callable[[Node], bool] | None = None
) -> Iterator[Node]:
    """Each node once, arguments first. Goes below a node only if `enter` agrees."""
    seen: set[Node] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, ready = pending.pop()
        if ready:
            yield node
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            if enter is None or enter(node):
                pending.extend((arg, False) for arg in reversed(node.args))
    spend(len(seen))


Rule = Callable[[Node, tuple[Node, ...]], Node]
Names = dict[Node, str]


def rewrite(
    roots: Sequence[Node],
    rule: Rule,
    names: Names | None = None,
    enter: Callable[[Node], bool] | None = None,
) -> list[Node]:
    """Maps `rule(node, rewritten arguments)` over a graph. Names follow their nodes."""
    done: dict[Node, Node] = {}
    for node in walk(roots, enter):
        entered = enter is None or enter(node)
        args = tuple(done[arg] for arg in node.args) if entered else node.args
        done[node] = rule(node, args)
        if names is not None and node in names:
            names.setdefault(done[node], names[node])
    return [done[root] for root in roots]


def tensors_read(roots: Iterable[Node]) -> list[str]:
    found = (
        node.attr if node.op == "tensor" else node.attr[0]
        for node in walk(roots)
        if node.op in ("tensor", "take")
    )
    return list(dict.fromkeys(found))
