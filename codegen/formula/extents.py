"""Which arguments give each value its `...`.

In torch, `sum(w * w)` has the shape of `w` however large the other arguments are. An op
has one `...`, the broadcast of them all, so a value that holds only some needs its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from codegen.formula import nodes
from codegen.formula.graph import Axes, Node, make, walk
from codegen.formula.op import Selector, Shapes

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
    return nodes.all_of(make("is_whole", "bool", attr=names) for names in sets)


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
        return make("broadcast", node.kind, [node], frozenset(extent.items()), axes)

    def _own(self, node: Node) -> Extent:
        match node.op:
            case "tensor" if node.attr in self._dotted:
                return dict.fromkeys(self._dots, frozenset([node.attr]))
            case "tensor" | "position":
                return self.whole(node.axes)
            case "broadcast":
                return dict(node.attr)
        extent = merged(self._known[arg] for arg in node.args)
        if node.op in ("reduce", "scatter"):
            return without(extent, set(node.attr[1]) - node.axes)
        return extent
