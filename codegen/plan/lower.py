"""Prepares graphs for kernels: fixed axes unroll, and large reductions become loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce as fold
from itertools import product

from codegen.formula import nodes
from codegen.formula.expand import expand
from codegen.formula.graph import Axes, Names, Node, make, rewrite, walk
from codegen.formula.op import Shapes
from codegen.formula.substitute import STORED, substitute

_MOST_UNROLLED_TERMS = 4
_MOST_UNROLLED_STORES = 16
_COMBINE = {"sum": "add", "prod": "mul", "amax": "maximum", "amin": "minimum"}


@dataclass(frozen=True)
class Store:
    """Puts `value` into the tensor `target`, if `guard`, at all positions of `axes`.

    With a `mask`, `axes` are walked in order and the true elements are appended.
    """

    target: str
    axes: tuple[str, ...]
    value: Node
    guard: Node = nodes.TRUE
    mask: Node | None = None
    fixed: tuple[tuple[str, int], ...] = ()

    @property
    def space(self) -> Axes:
        return frozenset(self.axes)

    @property
    def roots(self) -> list[Node]:
        return [self.value, self.mask] if self.mask else [self.value]


def lower(
    stores: Sequence[Store],
    shapes: Shapes,
    is_small: Callable[[Node], bool],
    names: Names,
) -> list[Store]:
    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if node.op in ("detach", "hold"):
            return args[0]
        if node.op == "index":
            return substitute(
                args[0], dict(zip(node.attr, args[1:], strict=True)), names
            )
        node = nodes.rebuild(node, args)
        if node.op != "reduce":
            return node
        how, axes = node.attr
        if how in _COMBINE and 0 < _count(axes, shapes) <= _MOST_UNROLLED_TERMS:
            terms = (substitute(args[0], at, names) for at in _positions(axes, shapes))
            return fold(lambda a, b: nodes.apply(_COMBINE[how], a, b), terms)
        loopable = all(shapes.axes[axis].form == "one" for axis in axes)
        if loopable and (how in _COMBINE or len(axes) == 1) and not is_small(node):
            return _loops(how, axes, args[0], names)
        return node

    lowered = []
    for store in stores:
        roots = rewrite(expand(store.roots, names, lambda row: True), rule, names)
        lowered += _unrolled(_over(store, roots), shapes, names)
    return lowered


def _over(store: Store, roots: Sequence[Node]) -> Store:
    return replace(store, value=roots[0], mask=roots[1] if store.mask else None)


def _count(axes: Sequence[str], shapes: Shapes) -> int:
    return math.prod(shapes.axes[axis].fixed or 0 for axis in axes)


def _positions(axes: Sequence[str], shapes: Shapes) -> Iterator[dict[str, Node]]:
    for places in product(*(range(shapes.axes[axis].fixed or 0) for axis in axes)):
        yield dict(zip(axes, map(nodes.const, places), strict=True))


def _loops(how: str, axes: Sequence[str], body: Node, names: Names) -> Node:
    for axis in reversed(axes):
        depth = 1 + max((n.attr for n in walk([body]) if n.op == "counter"), default=0)
        counter = make("counter", "int", [nodes.size([axis])], depth)
        body = substitute(body, {axis: counter}, names)
        kind = "int" if how in nodes.ARG_REDUCTIONS else body.kind
        body = make("loop", kind, [body, counter], how)
    return body


def _unrolled(store: Store, shapes: Shapes, names: Names) -> list[Store]:
    """One store for each position of the fixed axes that the value was stacked along."""
    visible = walk([store.value], lambda node: node.op not in STORED)
    stacked = {n.attr[0] for n in visible if n.op == "position" and len(n.attr) == 1}
    axes = [axis for axis in store.axes if axis in stacked and shapes.axes[axis].fixed]
    if store.mask or not axes or _count(axes, shapes) > _MOST_UNROLLED_STORES:
        return [store]
    return [
        replace(
            store,
            axes=tuple(axis for axis in store.axes if axis not in at),
            value=substitute(store.value, at, names),
            fixed=tuple((axis, place.attr) for axis, place in at.items()),
        )
        for at in _positions(axes, shapes)
    ]
