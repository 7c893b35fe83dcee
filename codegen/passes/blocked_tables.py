"""Finds what a blocked kernel should compute once a tile and keep in a table.

That is a value that several lines or iterations share, or a function of a window's affine
forms alone, such as its padded input. A *coordinate* is such a form, or a single loop.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from codegen.ir import build
from codegen.ir.blocked_nodes import Folded, Narrowed, Read, Tabled
from codegen.ir.graph import NO_AXES, Axes, Names, Node, find, rewrite, walk
from codegen.ir.nodes import Check, Const, Position
from codegen.ir.ranges import affine
from codegen.passes.blocking import Loops
from codegen.passes.interior import Interior
from codegen.passes.unfold import Unfolded, linear_form
from codegen.plan.costs import EXPENSIVE, own_cost

# As in opmill/cpu/blocked/tiling.h.
_MOST_TABLES, _MOST_ROWS = 16, 5
# A cheaper value is computed as quickly as it is loaded.
_LEAST_COST = 3

# Each loop with its step, sorted.
Coordinate = tuple[tuple[str, Node], ...]


@dataclass(frozen=True)
class Table:
    """`value` is over the lanes and the axes that fill it: `phase`, if any, and `row_axes`."""

    name: str
    value: Node
    column: Coordinate
    rows: tuple[Coordinate, ...]
    phase: str | None
    row_axes: tuple[str, ...]
    # Whether the loop over its rows is inside that over its columns.
    by_columns: bool
    # Whether its column may move by more than 1 from lane to lane.
    is_strided: bool
    interior: Interior | None = None


def evaluated(coordinate: Coordinate, without: str = "") -> Node:
    terms = (
        build.simplified("mul", Position((axis,)), step)
        for axis, step in coordinate
        if axis != without
    )
    return reduce(lambda a, b: build.simplified("add", a, b), terms, build.const(0))


def with_tables(graph: Unfolded, loops: Loops) -> tuple[Unfolded, list[Table]]:
    finder = _Finder(graph, loops)
    tables: list[Table] = []
    loads: dict[Node, Node] = {}
    for node, coordinates in finder.chosen().items():
        table = _table(node, coordinates, len(tables), loops.lanes, graph.names)
        at = evaluated(table.column, loops.lanes), *map(evaluated, table.rows)
        load = Tabled(len(tables), table.value.kind, frozenset([loops.lanes]), at)
        loads[node] = build.convert(load, node.kind)
        tables.append(table)

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        return loads.get(node) or node.with_args(args)

    def change(roots: Sequence[Node]) -> list[Node]:
        return rewrite(roots, rule, graph.names, lambda node: node not in loads)

    return graph.mapped(change), tables


def _single(axis: str) -> Coordinate:
    return ((axis, build.const(1)),)


def _coordinate(node: Node) -> Coordinate | None:
    form = linear_form(node)
    return tuple(sorted(form.steps.items())) if form else None


class _Finder:
    def __init__(self, graph: Unfolded, loops: Loops) -> None:
        self.graph, self.loops, self.lanes = graph, loops, loops.lanes
        tile = [*filter(None, [loops.line]), loops.lanes]
        order = [*loops.inner, *tile] if loops.totals else [*tile, *loops.inner]
        self.depth = {axis: n for n, axis in enumerate([*order, *graph.counts])}
        self.nodes = list(walk(graph.roots))
        # None where a loop stands in two different ones.
        self.coordinates: dict[Node, Mapping[str, Coordinate] | None] = {}
        for node in self.nodes:
            self.coordinates[node] = self._coordinates(node)

    def chosen(self) -> dict[Node, list[Coordinate]]:
        """The largest values that are worth a table."""
        around: dict[Node, Axes] = dict.fromkeys(self.graph.roots, self.loops.axes)
        found: dict[Node, list[Coordinate]] = {}
        for node in reversed(self.nodes):
            if node not in around or not node.axes:
                continue
            deepest = max(map(self.depth.__getitem__, node.axes))
            loops = frozenset(a for a in around[node] if self.depth[a] <= deepest)
            wanted = self.lanes in node.axes and len(found) < _MOST_TABLES
            if wanted and (coordinates := self._worthwhile(node, loops)):
                found[node] = coordinates
                continue
            if isinstance(node, Folded):
                loops = loops.union(node.over)
            for arg in node.args:
                around[arg] = around.get(arg, NO_AXES) | loops
        return dict(reversed(found.items()))

    def _coordinates(self, node: Node) -> Mapping[str, Coordinate] | None:
        if coordinate := _coordinate(node):
            return dict.fromkeys(node.axes, coordinate)
        own = node.axes if isinstance(node, Position) else getattr(node, "own", ())
        found = {axis: _single(axis) for axis in own}
        for known in map(self.coordinates.__getitem__, node.args):
            if known is None or any(
                found.setdefault(a, c) != c for a, c in known.items()
            ):
                return None
        for axis in node.over if isinstance(node, Folded) else ():
            if len(found.pop(axis, ())) > 1:
                return None
        return found

    def _worthwhile(self, node: Node, loops: Axes) -> list[Coordinate] | None:
        if affine(_unchecked(node), lambda each: self.lanes not in each.axes):
            return None
        cost = self._cost(node)
        if self._slides(node) and cost >= _LEAST_COST:
            by_axis = self.coordinates[node] or {}
        elif loops - node.axes and cost >= _LEAST_COST:
            by_axis = {axis: _single(axis) for axis in node.axes}
        else:
            return None
        axes = sorted(by_axis, key=lambda a: (a != self.lanes, self.depth[a]))
        found = list(dict.fromkeys(map(by_axis.__getitem__, axes)))
        return found if len(found) <= 1 + _MOST_ROWS else None

    def _slides(self, node: Node) -> bool:
        column = dict((self.coordinates[node] or {}).get(self.lanes, ()))
        step = column.get(self.lanes)
        goes_back = isinstance(step, Const) and step.value <= 0
        if len(column) < 2 or self.loops.line in column or goes_back:
            return False
        # A table also has the positions between a window's, which only a range surely admits.
        return all(map(_checks_a_range, find(Check, [node])))

    def _cost(self, root: Node) -> int:
        def each(node: Node) -> int:
            if isinstance(node, Read):
                return EXPENSIVE if node.args else _LEAST_COST * self.loops.totals
            own = {Folded: EXPENSIVE, Narrowed: _LEAST_COST}
            return own.get(type(node)) or own_cost(node)

        varying = walk([root], lambda node: self.lanes in node.axes)
        return sum(each(node) for node in varying if self.lanes in node.axes)


def _unchecked(node: Node) -> Node:
    while isinstance(node, Check):
        node = node.args[0]
    return node


def _checks_a_range(check: Check) -> bool:
    index, ok = check.args
    tests = build.conjuncts(ok)
    is_range = all(build.applies(t, "ge", "lt") and t.args[0] is index for t in tests)
    return not check.axes or (is_range and bool(affine(index, lambda n: not n.axes)))


def _fill_cost(node: Node) -> int:
    return EXPENSIVE if isinstance(node, Narrowed) else own_cost(node)


def _table(
    node: Node, coordinates: Sequence[Coordinate], number: int, lanes: str, names: Names
) -> Table:
    column, *rows = coordinates
    axes = {
        c: f"table {number} {'phase' if c is column else f'row {place}'}"
        for place, c in enumerate(coordinates)
        if len(c) > 1
    }

    def rule(each: Node, args: tuple[Node, ...]) -> Node:
        form, coordinate = linear_form(each), _coordinate(each)
        if not form or coordinate not in axes:
            return each.with_args(args)
        own = (
            *((a, s) for a, s in coordinate if a == lanes),
            *_single(axes[coordinate]),
        )
        return build.simplified("add", evaluated(own), form.offset)

    (value,) = rewrite([node], rule, names, lambda each: _coordinate(each) not in axes)
    row_axes = tuple(axes.get(row) or row[0][0] for row in rows)
    alone = (
        n for n in walk([value]) if lanes in n.axes and n.axes.isdisjoint(row_axes)
    )
    return Table(
        names.get(node, "padded" if axes else "shared"),
        build.convert(value, "float") if value.kind == "bool" else value,
        column,
        tuple(rows),
        axes.get(column),
        row_axes,
        by_columns=bool(rows) and sum(map(_fill_cost, alone)) >= EXPENSIVE,
        is_strided=not build.is_const(dict(column)[lanes], 1),
    )
