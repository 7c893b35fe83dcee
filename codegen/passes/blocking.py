"""Decides which stages get blocked CPU kernels, and along which axes their loops run.

A blocked kernel names its loops. So it knows which values all lanes share, keeps its folds
in registers, and loads a window as plain vectors. A stage may have one for each of two axes,
and runtime/host/blocking.cpp picks by a call's strides. Other calls run in the row kernel.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from codegen.formula.op import Op
from codegen.ir.blocked_nodes import Folded, Read
from codegen.ir.folds import SUM
from codegen.ir.graph import Axes, axes_of, find, walk
from codegen.ir.kernel_nodes import Bisection
from codegen.ir.nodes import Position
from codegen.passes.interleaving import last_axes
from codegen.passes.unfold import Unfolded, windows
from codegen.plan.costs import own_cost
from codegen.plan.model import Operand, Stage

# As in opmill/cpu/blocked/tiling.h and opmill/instance.h.
MOST_LOOPS = 12
_MOST_OPERANDS = 64
_MOST_INNER = 4
# A larger formula is bound by its arithmetic, and would only take longer to compile.
_MOST_NODES = 600
# A fixed axis shorter than this cannot fill a vector.
_SHORT = 8
# The longest contiguous row that is transposed, so that the lanes lie across rows.
_LONGEST_TRANSPOSED = 16


@dataclass(frozen=True)
class Loops:
    """The other axes are outer ones. opmill/call.h explains the last four fields."""

    lanes: str
    line: str | None
    inner: tuple[str, ...]
    # Whether it sums over the lanes and lines for each position of the inner axes.
    totals: bool = False
    keyed: tuple[str, ...] = ()
    columns: str | None = None
    longest: int = 0
    narrowest: int = 2

    @property
    def axes(self) -> Axes:
        return frozenset(filter(None, (self.lanes, self.line, *self.inner)))


def may_block(stage: Stage) -> bool:
    is_plain = not (stage.spreads or stage.over_parts)
    fits = len(stage.operands) <= _MOST_OPERANDS
    searches = find(Bisection, (v for effect in stage.effects for v in effect.values))
    return (
        stage.kind in ("map", "reduce", "scatter")
        and is_plain
        and fits
        and not searches
    )


def choose_loops(stage: Stage, graph: Unfolded, op: Op) -> list[Loops]:
    chooser = _Chooser(stage, graph, op)
    if len(chooser.nodes) > _MOST_NODES:
        return []
    ways = {"map": chooser.map, "reduce": chooser.reduce, "scatter": chooser.scatter}
    return [
        loops
        for loops in dict.fromkeys(ways[stage.kind]())
        if len(loops.inner) <= _MOST_INNER
        and 2 + len(loops.inner) + len(graph.counts) <= MOST_LOOPS
    ]


class _Chooser:
    def __init__(self, stage: Stage, graph: Unfolded, op: Op) -> None:
        self.stage, self.graph, self.shapes = stage, graph, op.shapes
        self.last_axes = last_axes(op)
        self.nodes = list(walk(graph.roots))
        self.space = self.shapes.ordered((*stage.kept, *stage.looped))
        self.gathers = [n for n in self.nodes if isinstance(n, Read) and n.args]
        self.indices = [index for gather in self.gathers for index in gather.args]
        self.indices += (i for effect in graph.by_element for i in effect.values[1:])
        self.windows = windows(self.indices)
        self.direct = [
            operand
            for operand in stage.operands
            if operand.access != "position" and not operand.indexed
        ]

    def map(self) -> Iterator[Loops]:
        written = next(o for o in self.direct if o.access == "write").axes
        if not (free := self._long(written)):
            return
        last = free[-1]
        ends = {self.last_axes.get(o.tensor) for o in self.direct if o.axes}
        positions = {
            axis for n in self.nodes if isinstance(n, Position) for axis in n.axes
        }
        # If all operands ended alike, their short axis would merge with the next.
        ends_short = any(
            len(ends) > 1
            or end in positions
            or any(o.axes == (end,) for o in self.direct)
            for end in ends.intersection(written).difference(free)
        )
        gathers = any(not self._takes_rows(gather, last) for gather in self.gathers)
        if gathers or self.graph.counts or self._takes_turns(last, free) or ends_short:
            inner = tuple(axis for axis in written if axis not in free)
            for lanes in self._with_channel(last, free):
                yield self._loops(lanes, free, inner)

    def reduce(self) -> Iterator[Loops]:
        kept, looped = self.stage.kept, self.stage.looped
        leader = self._leader()
        if leader and set(leader.axes) >= set(kept):
            kept = tuple(axis for axis in leader.axes if axis in kept)
        last = (self._long(leader.axes) or [""])[-1] if leader else ""
        free, within = self._long(kept), [g for g in self.gathers if g.axes - {*kept}]
        slides = [w for w in self.windows if w & {*kept} and w - {*kept}]
        tall = [o for o in self.direct if {*looped} <= {*o.axes}]
        if tall and not self.gathers and self._only_sums():
            yield from self._few_columns(max(tall, key=lambda o: len(o.axes)))
        if slides and last in free:
            for lanes in self._with_channel(last, free):
                yield self._loops(lanes, kept, looped)
        elif slides and leader and (taps := self._taps(leader, slides)):
            lines = [axis for axis in leader.axes if axis in looped]
            yield self._loops(last, lines, taps, totals=True)
            for lanes in self._with_channel(last, free)[1:]:
                yield self._loops(lanes, kept, looped)
        elif not free or (
            not self.graph.counts and any(map(self._is_looped_row, within))
        ):
            return
        elif (
            self.graph.counts or self._takes_turns(last, free) or not self._is_spanned()
        ):
            rows = [a for a in free if any(a == self._last_axis(g) for g in within)]
            for lanes in rows[-1:] or free[:-3:-1]:
                yield self._loops(lanes, kept, looped)
        elif self._may_be_short():
            loops = self._loops(free[-1], kept, looped)
            yield replace(loops, longest=_LONGEST_TRANSPOSED, narrowest=_SHORT)

    def scatter(self) -> Iterator[Loops]:
        kept, looped = self._long(self.stage.kept), self._long(self.stage.looped)
        target = self.stage.operands[self.graph.by_element[0].target]
        by_rows = self.shapes.ordered((*target.axes, *target.indexed))[-1] in kept
        leader = self._leader(kept[-1] if by_rows else "")
        held = leader.axes if leader else self.space
        free = [*(a for a in kept if a not in held), *self._long(held)]
        if not set(free) & set(looped):
            free = [*looped, *free]
        inner = tuple(axis for axis in self.space if axis not in free)
        along = [axis for axis in free if axis in looped][-1:]
        across = [a for a in kept[-1:] if by_rows or not along or self._is_no_batch(a)]
        for lanes in [*across, *along] if by_rows else [*along, *across]:
            yield self._loops(lanes, free, inner)

    def _long(self, axes: Iterable[str]) -> list[str]:
        return [a for a in axes if (self.shapes.axes[a].fixed or _SHORT) >= _SHORT]

    def _leader(self, wanted: str = "") -> Operand | None:
        """The operand whose layout matters most."""

        def weight(o: Operand) -> tuple[int, ...]:
            return wanted in o.axes, len(o.axes), o.access == "write", o.kind == "float"

        return max(self.direct, key=weight, default=None)

    def _last_axis(self, gather: Read) -> str | None:
        """Of its tensor, unless that is an indexed one."""
        operand = self.stage.operands[gather.number]
        last = self.shapes.ordered((*operand.axes, *operand.indexed))[-1]
        last = self.last_axes.get(operand.tensor, last)
        return last if last in gather.own else None

    def _is_looped_row(self, gather: Read) -> bool:
        return self._last_axis(gather) in self._long(self.stage.looped)

    def _is_spanned(self) -> bool:
        return any({*operand.axes} >= {*self.space} for operand in self.direct)

    def _takes_turns(self, lanes: str, free: Sequence[str]) -> bool:
        """Whether some operand's lanes lie a few elements apart."""
        return lanes in free and any(
            lanes in operand.axes
            and self.last_axes.get(operand.tensor) in dict(operand.fixed)
            for operand in self.direct
        )

    def _takes_rows(self, gather: Read, last: str) -> bool:
        """Whether the row kernel finds its index once a row."""
        by_row = len(gather.args) == 1 and gather.args[0].axes <= {*self.stage.kept}
        is_whole = by_row and bool(gather.args[0].axes) and last in self.stage.looped
        return last not in gather.axes or is_whole

    def _with_channel(self, lanes: str, free: Sequence[str]) -> list[str]:
        """A gather along the lanes may find another axis contiguous, as in channels-last."""
        moving = axes_of(self.indices)
        owned = {axis for gather in self.gathers for axis in gather.own}
        channels = [a for a in free if a in owned - moving and self._is_no_batch(a)]
        return [lanes, *channels[-1:]] if lanes in moving else [lanes]

    def _is_no_batch(self, axis: str) -> bool:
        firsts = {t.order[0] for t in self.shapes.arguments.values() if t.order[1:]}
        return self.shapes.axes[axis].form == "one" and axis not in firsts

    def _only_sums(self) -> bool:
        graph, looped = self.graph, self.stage.looped
        folds = [n for n in self.nodes if isinstance(n, Folded) and n.over == looped]
        nested = find(Folded, (fold.args[0] for fold in folds))
        sums = all((fold.fold, fold.kind) == (SUM, "float") for fold in folds)
        return sums and not (nested or graph.by_element or graph.counts)

    def _taps(self, leader: Operand, slides: Sequence[Axes]) -> tuple[str, ...]:
        """The inner axes, if the stage sums a window's products for each of its taps."""
        stage = self.stage
        taps = tuple(axis for axis in stage.kept if axis not in leader.axes)
        covers = all(w.intersection(stage.kept) <= {*taps} for w in slides)
        is_along = bool(set(self._long(leader.axes)[-1:]) & set(stage.looped))
        return taps if covers and is_along and self._only_sums() else ()

    def _few_columns(self, leader: Operand) -> Iterator[Loops]:
        """For sums down a tall matrix, whose few columns could not fill a vector."""
        kept, looped = self.stage.kept, self.stage.looped
        short = tuple(axis for axis in kept if not self._long([axis]))
        own = self._long(leader.axes)
        columns = own.pop() if own and own[-1] in kept else None
        end = self.last_axes.get(leader.tensor)
        if columns:
            may_be_few = not self.shapes.axes[columns].fixed and columns == end
            suits = may_be_few and self._is_no_batch(columns)
        else:
            suits = end in short or end in dict(leader.fixed)
        if (
            suits
            and own
            and own[-1] in looped
            and len(self._long(looped)) == len(looped)
        ):
            inner = (*short, columns) if columns else short
            loops = self._loops(own[-1], looped, inner, totals=True)
            yield replace(loops, columns=columns, narrowest=_LONGEST_TRANSPOSED)

    def _may_be_short(self) -> bool:
        """Whether the rows are short in some model, and not just in a small batch."""
        axes = [self.shapes.axes[axis] for axis in self.stage.looped]
        if all(axis.fixed for axis in axes):
            return math.prod(axis.fixed or 0 for axis in axes) <= _LONGEST_TRANSPOSED
        return len(axes) == 1 and self._is_no_batch(axes[0].name)

    def _loops(
        self,
        lanes: str,
        free: Sequence[str],
        inner: tuple[str, ...],
        totals: bool = False,
    ) -> Loops:
        unknown = (axis for axis in inner if not self.shapes.axes[axis].fixed)
        keyed = tuple(filter(self._is_no_batch, unknown))
        return Loops(lanes, self._line(lanes, free), inner, totals, keyed)

    def _line(self, lanes: str, free: Sequence[str]) -> str | None:
        """The innermost of the other axes, unless lines of another share much more work."""
        others = [axis for axis in free if axis != lanes]
        sliding = {axis for window in self.windows for axis in window}
        if not others or lanes in sliding:
            others = [axis for axis in others if axis in sliding] or others
            return others[-1] if others else None
        varying = [node for node in self.nodes if lanes in node.axes]

        def shared(axis: str) -> int:
            return sum(own_cost(node) for node in varying if axis not in node.axes)

        best = max(reversed(others), key=shared)
        return best if shared(best) > 2 * shared(others[-1]) + _SHORT else others[-1]
