"""Works out a blocked CPU kernel, given its loops: its graph, its tables and its registers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from codegen.formula.op import Op
from codegen.formula.patterns import describe_axes
from codegen.ir.blocked_nodes import (
    Fetch,
    Folded,
    Narrowed,
    Place,
    Reach,
    Read,
    Tabled,
    Total,
    Way,
)
from codegen.ir.folds import SUM
from codegen.ir.graph import NO_AXES, Axes, Node, find, rewrite, walk
from codegen.ir.kernel_nodes import Uniform
from codegen.ir.nodes import Check, Const, Position
from codegen.passes.blocked_tables import Table, evaluated, with_tables
from codegen.passes.blocking import Loops, choose_loops, may_block
from codegen.passes.interior import Interior, along, find_interior
from codegen.passes.interleaving import interleaved, last_axes
from codegen.passes.small_integers import SmallIntegers
from codegen.passes.unfold import Unfolded, unfold, windows
from codegen.plan.costs import own_cost
from codegen.plan.model import Effect, Operand, Stage

# The costliest inner loop, in vector instructions, that takes so many vectors at once.
_VECTORS = {8: 4, 4: 32, 2: 100}
_VECTORS_WITHOUT_LOOPS = {2: 32}
_LINES = {4: 32, 2: 100}
# An unrolled loop has at most this many iterations, and a nest of them this many instructions.
_LONGEST_UNROLLED, _MOST_UNROLLED = 8, 600
# What a loop whose size is in the key counts as.
_USUAL_LOOP = 5


@dataclass(frozen=True)
class Blocked:
    """A scatter's values are what it adds, its `Place`, and the indices that vary by lane."""

    stage: Stage
    loops: Loops
    graph: Unfolded
    tables: tuple[Table, ...]
    # Of a kernel without inner loops. Its values are those of the stores.
    interior: Interior | None
    # The terms of the sums that run over all tiles. The effects then come after those.
    totals: tuple[Node, ...]
    # For each operand whose elements take turns with others', all of them.
    groups: Mapping[int, tuple[int, ...]]
    # The last axis of each operand's tensor, where that is a loop but not the lanes'.
    ends: Mapping[int, str]
    # The lengths of the loops that are known already.
    fixed: Mapping[str, int]
    # The axes of tensors whose index changes from lane to lane.
    moved: tuple[str, ...]
    cost: int
    # The vectors of a line, and the lines, that go through the inner loops together.
    vectors: int
    lines: int

    @property
    def numbers(self) -> dict[str, int]:
        """Of the loops, as opmill/cpu/blocked/tiling.h counts them."""
        axes = (
            self.loops.lanes,
            self.loops.line,
            *self.loops.inner,
            *self.graph.counts,
        )
        return {axis: number for number, axis in enumerate(axes) if axis}

    @property
    def unrolled(self) -> list[str]:
        """The short inner loops, or those that may be, as far out as the code stays small."""
        found, size = list[str](), self.cost * self.vectors * self.lines
        # A window's sums nest in an order of their own.
        folded = (a for n in find(Folded, self.graph.roots) for a in reversed(n.over))
        listed = reversed([*self.loops.inner, *self.graph.counts])
        for axis in dict.fromkeys([*[*self.graph.counts][::-1], *folded, *listed]):
            length = self.fixed.get(axis, _USUAL_LOOP * (axis in self.loops.keyed))
            if 0 < length <= _LONGEST_UNROLLED and not self.loops.totals:
                size *= length
                found += [axis] * (size <= _MOST_UNROLLED or not found)
        return found

    @property
    def looks_ahead(self) -> bool:
        """Whether the lines in registers may pass a tile's end, and so share table rows."""
        checks = find(Check, self.graph.roots)
        return self.lines > 1 and all(self.loops.line not in c.axes for c in checks)

    @property
    def combined(self) -> tuple[str, ...]:
        """The axes whose tiles add to the same elements."""
        combines = self.loops.totals or self.stage.kind == "scatter"
        return self.stage.looped if combines else ()

    @property
    def roots(self) -> list[Node]:
        interiors = filter(None, (self.interior, *(t.interior for t in self.tables)))
        inside = (value for interior in interiors for value in interior.values)
        filled = (table.value for table in self.tables)
        return [*filled, *inside, *self.totals, *self.graph.roots]

    def row_index(self, fetch: Fetch) -> Read | None:
        """The load of its one index, if it takes rows that each line picks for itself."""
        place = fetch.args[0]
        if fetch.how != "load" or not fetch.own or len(place.args) != 1:
            return None
        index = place.args[0].args[0] if isinstance(place.args[0], Check) else None
        if not isinstance(index, Read) or self.loops.line not in index.own:
            return None
        is_plain = self.stage.operands[index.number].access == "read"
        return index if is_plain and not self.tables else None

    def describe(self, op: Op) -> str:
        words = [
            f"blocked, lanes along {describe_axes(frozenset([self.loops.lanes]), op.shapes)}"
        ]
        if self.loops.longest:
            words.append(f"for rows of up to {self.loops.longest}")
        if self.tables:
            words.append(
                f"{len(self.tables)} table{'s' * (len(self.tables) > 1)} a tile"
            )
        if self.lines * self.vectors > 1:
            what = (
                f"{self.lines} lines" if self.lines > 1 else f"{self.vectors} vectors"
            )
            words.append(f"{what} at once")
        return ", ".join(words)


def blocked_kernels(stage: Stage, op: Op) -> list[Blocked]:
    if not may_block(stage):
        return []
    stage = stage.in_simple_folds or stage
    graph = unfold(stage, op.shapes)
    return [_blocked(stage, graph, each, op) for each in choose_loops(stage, graph, op)]


def small_integers_of(kernel: Blocked, op: Op) -> SmallIntegers:
    integers = SmallIntegers(kernel.stage, op)
    integers.counts = dict(kernel.graph.counts)

    def visit(roots: Iterable[Node]) -> None:
        integers.visit(roots, lambda node: kernel.loops.lanes in node.axes)

    for table in kernel.tables:
        axes = (table.phase, *table.row_axes)
        for axis, coordinate in zip(axes, (table.column, *table.rows), strict=True):
            if axis and len(coordinate) > 1:
                visit([source := evaluated(coordinate, kernel.loops.lanes)])
                integers.sources[Position((axis,))] = source
        visit([table.value])
    for load in find(Tabled, kernel.roots):
        integers.sources[load] = kernel.tables[load.number].value
    visit(kernel.roots)
    return integers


def _blocked(stage: Stage, whole: Unfolded, loops: Loops, op: Op) -> Blocked:
    graph = _within(replace(whole, names=dict(whole.names)), stage, loops)
    moved = _moved(graph, stage, loops.lanes)
    placer, tables = _Placer(stage, loops, graph), list[Table]()
    is_flat = stage.kind == "map" and not (loops.inner or graph.counts)
    interior = placer.interior(graph.roots) if is_flat else None
    if not interior:
        graph, tables = with_tables(graph, loops)
    placer.tables = tables
    graph = graph.mapped(placer.placed)
    graph = replace(graph, by_element=tuple(map(placer.effect, graph.by_element)))
    tables = [
        replace(
            table,
            value=placer.placed([table.value])[0],
            interior=placer.interior([table.value]),
        )
        for table in tables
    ]
    cost, vectors, lines = _registers(graph, tables, stage, loops)
    vectors = 1 if interior else vectors
    totals: dict[Node, int] = {}

    def total(node: Node, args: tuple[Node, ...]) -> Node:
        if not isinstance(node, Folded):
            return node.with_args(args)
        return Total(totals.setdefault(args[0], len(totals)), frozenset(loops.inner))

    groups = (
        g for g in interleaved(stage, op) if loops.lanes in stage.operands[g[0]].axes
    )
    last, shapes = last_axes(op), op.shapes
    ends = {n: last.get(operand.tensor, "") for n, operand in enumerate(stage.operands)}
    sizes = {axis: shapes.axes[axis].fixed for axis in loops.axes}
    for axis, count in graph.counts.items():
        source = stage.uniforms[count.number] if isinstance(count, Uniform) else count
        along = [shapes.axes[each].fixed for each in source.looks_along]
        sizes[axis] = (
            int(source.value) if isinstance(source, Const) else [None, *along][-1]
        )
    return Blocked(
        stage,
        loops,
        graph.rewritten(total) if loops.totals else graph,
        tuple(tables),
        interior,
        tuple(totals),
        {member: group for group in groups for member in group},
        {n: axis for n, axis in ends.items() if axis in loops.axes - {loops.lanes}},
        {axis: size for axis, size in sizes.items() if size},
        moved,
        cost,
        vectors,
        lines,
    )


def _within(graph: Unfolded, stage: Stage, loops: Loops) -> Unfolded:
    """In a tile, nothing changes along the outer axes."""
    own = loops.axes.union(graph.counts)
    indices = (index for read in find(Read, graph.roots) for index in read.args)
    down = {a for window in windows(indices) if loops.line in window for a in window}

    def narrowed(index: Node) -> Node:
        value = index.args[0] if isinstance(index, Check) else index
        is_plain = loops.lanes not in index.axes or along(value, loops.lanes)
        return index if is_plain else Narrowed((index,))

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if isinstance(node, Read):
            return Read(
                node.number, node.kind, node.own & own, tuple(map(narrowed, args))
            )
        if isinstance(node, Position) and not node.axes <= own:
            number = stage.operands.index(Operand("", "int", "position", node.order))
            return Read(number, "int", NO_AXES, ())
        if isinstance(node, Folded):
            over = tuple(axis for axis in node.over if axis in own)
            # A sum for each axis keeps the chains of additions short.
            nests = (node.fold, node.kind) == (SUM, "float") and not loops.totals
            # Lines share the rows of a window, if the loop down those is the innermost.
            order = sorted(reversed(over), key=lambda axis: axis not in down)
            for axes in [(axis,) for axis in order] if nests else [over]:
                args = (Folded(node.fold, axes, args),)
            return args[0]
        return node.with_args(args)

    graph = graph.rewritten(rule)
    effects = (
        replace(e, values=(e.values[0], *map(narrowed, e.values[1:])))
        for e in graph.by_element
    )
    return replace(graph, by_element=tuple(effects))


def _moved(graph: Unfolded, stage: Stage, lanes: str) -> tuple[str, ...]:
    accesses = [(read.number, read.args) for read in find(Read, graph.roots)]
    accesses += [(effect.target, effect.values[1:]) for effect in graph.by_element]
    pairs = (zip(stage.operands[n].indexed, at, strict=True) for n, at in accesses)
    found = (axis for each in pairs for axis, index in each if lanes in index.axes)
    return tuple(dict.fromkeys(found))


class _Placer:
    """Splits an indexed access into what all lanes share, and the rest."""

    def __init__(self, stage: Stage, loops: Loops, graph: Unfolded) -> None:
        self.stage, self.loops, self.lanes = stage, loops, frozenset([loops.lanes])
        self.names, self.tables = graph.names, list[Table]()

    def placed(self, roots: Sequence[Node], inside: bool = False) -> list[Node]:
        def rule(node: Node, args: tuple[Node, ...]) -> Node:
            is_indexed = isinstance(node, Read) and args
            return (
                self._fetch(node, args, inside) if is_indexed else node.with_args(args)
            )

        return rewrite(roots, rule, self.names)

    def interior(self, roots: Sequence[Node]) -> Interior | None:
        found = find_interior(roots, self.loops.lanes, self.names)
        if not found:
            return None
        limits = (type(limit)(*self.placed(limit)) for limit in found.limits)
        return Interior(tuple(self.placed(found.values, inside=True)), tuple(limits))

    def _fetch(self, node: Node, at: Sequence[Node], inside: bool) -> Fetch:
        assert isinstance(node, Read)
        place, varying = self._split(node.number, at)
        how: Way = "gather" if varying else "load"
        args = tuple(varying.values())
        if args and node.own.isdisjoint(self.lanes):
            if inside:
                how, args = "inside", self._ramp(args[0])
            elif all(map(self._is_regular, args)):
                indices = (a if type(a) is Narrowed else Narrowed((a,)) for a in args)
                reach = Reach(node.number, tuple(varying), self.lanes, tuple(indices))
                how, args = "near", (reach,)
        own = self.lanes if varying else node.own & self.lanes
        return Fetch(node.number, node.kind, how, tuple(varying), own, (place, *args))

    def effect(self, effect: Effect) -> Effect:
        if effect.action != "scatter":
            return effect
        place, varying = self._split(effect.target, effect.values[1:])
        return replace(effect, values=(effect.values[0], place, *varying.values()))

    def _split(self, number: int, at: Sequence[Node]) -> tuple[Place, dict[int, Node]]:
        varying = {n: index for n, index in enumerate(at) if index.axes & self.lanes}
        picked = tuple(n for n in range(len(at)) if n not in varying)
        own: Axes = self.loops.axes.intersection(self.stage.operands[number].axes)
        return (
            Place(number, picked, own - self.lanes, tuple(at[n] for n in picked)),
            varying,
        )

    def _is_regular(self, index: Node) -> bool:
        """Whether it follows from the lanes' positions, and from no data that they load."""

        def moves(node: Node) -> bool:
            return not node.axes.isdisjoint(self.lanes)

        return all(
            (
                self._is_regular(self.tables[node.number].value)
                if isinstance(node, Tabled)
                else not isinstance(node, Read | Fetch)
            )
            for node in filter(moves, walk([index], moves))
        )

    def _ramp(self, index: Node) -> tuple[Node, ...]:
        checks = (index,) if isinstance(index, Check) else ()
        form = along(index.args[0] if checks else index, self.loops.lanes)
        assert form
        return form.offset, form.steps[self.loops.lanes], *checks


def _registers(
    graph: Unfolded, tables: Sequence[Table], stage: Stage, loops: Loops
) -> tuple[int, int, int]:
    """The cost of the inner loops, and the vectors and lines that go through them at once."""
    repeated = frozenset((*loops.inner, *graph.counts))
    varying = [node for node in walk(graph.roots) if loops.lanes in node.axes]
    inside = [node for node in varying if node.axes & repeated]
    loads = [
        node for node in inside or varying if isinstance(node, Read | Fetch | Tabled)
    ]
    gathers = sum(isinstance(n, Fetch) and n.how in ("near", "gather") for n in loads)
    folds = sum(len(n.fold.identity) ** 2 for n in varying if isinstance(n, Folded))
    cost = sum(map(own_cost, inside or varying)) + len(loads) + 10 * gathers + folds

    def most(limits: Mapping[int, int]) -> int:
        return max((n for n, limit in limits.items() if cost <= limit), default=1)

    if not repeated or not (inside or stage.kind == "scatter"):
        return cost, most(_VECTORS_WITHOUT_LOOPS), 1
    # A plane's lines are often short, and all pairs share their loads between lines.
    slides = any(
        table.phase and any(loops.line in dict(row) and row[1:] for row in table.rows)
        for table in tables
    )
    shares = loops.line and loads and all(loops.line not in load.axes for load in loads)
    if slides or (shares and stage.kind != "scatter"):
        return cost, 1, most(_LINES)
    return cost, min(most(_VECTORS), 4 if loops.totals else 8), 1
