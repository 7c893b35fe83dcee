"""Which arguments give each value its `...`.

In torch, `sum(w * w)` has the shape of `w` however large the other arguments are. An op
has one `...`, the broadcast of them all, so a value that holds only some needs its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from codegen.formula.op import Selector, Shapes
from codegen.ir import build
from codegen.ir.graph import Axes, Node, walk
from codegen.ir.nodes import Broadcast, IsWhole, Position, Tensor

# For each part of `...` among a value's dimensions, the arguments that it comes from.
# A part that is here and not among the value's axes has size 1.
Extent = Mapping[str, frozenset[str]]


def merged(extents: Iterable[Extent]) -> Extent:
    found: dict[str, frozenset[str]] = {}
    for extent in extents:
        for part, holders in extent.items():
            found[part] = holders.union(found.get(part, ()))
    return found


def without(extent: Extent, parts: Iterable[str]) -> Extent:
    dropped = set(parts)
    return {part: holders for part, holders in extent.items() if part not in dropped}


def holders_of(extent: Extent) -> frozenset[str]:
    return frozenset[str]().union(*extent.values())


def unbroadcast(selectors: Iterable[Selector]) -> Node:
    """Whether every value that a selector is about has the `...` of all arguments."""
    sets = dict.fromkeys(selector.within for selector in selectors if selector.within)
    return build.all_of(map(IsWhole, sets))


class Extents:
    def __init__(self, shapes: Shapes) -> None:
        self._dots, self._dotted = frozenset(shapes.dots), shapes.dotted
        self._known: dict[Node, Extent] = {}

    def whole(self, axes: Axes) -> Extent:
        return dict.fromkeys(axes & self._dots, self._dotted)

    def declare(self, tensor: Node, extent: Extent) -> None:
        self._known[tensor] = extent

    def of(self, root: Node) -> Extent:
        if not self._dots:
            return {}
        for node in walk([root], lambda node: node not in self._known):
            if node not in self._known:
                self._known[node] = self._own(node)
        return self._known[root]

    def shaped(self, node: Node, extent: Extent, axes: Axes | None = None) -> Node:
        """`node`, marked as having `extent`, and broadcast to `axes` too."""
        axes = node.axes.union(axes or ())
        if (axes, extent) == (node.axes, self.of(node)):
            return node
        return Broadcast(frozenset(extent.items()), axes, (node,))

    def _own(self, node: Node) -> Extent:
        match node:
            case Tensor() if node.name in self._dotted:
                return dict.fromkeys(self._dots, frozenset([node.name]))
            case Tensor() | Position():
                return self.whole(node.axes)
            case Broadcast():
                return dict(node.extent)
        return without(merged(self._known[arg] for arg in node.args), node.summed)
