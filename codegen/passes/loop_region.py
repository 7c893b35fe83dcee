"""Finds what one stage can compute around a loop, and closes that into a `LoopProgram`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum

from codegen.ir.folds import SUM
from codegen.ir.graph import Axes, Node, axes_of, rewrite, walk
from codegen.ir.kernel_nodes import free_counters
from codegen.ir.loop_nodes import Input, State
from codegen.ir.structural import Structural
from codegen.ops.access import Gather
from codegen.ops.loop_program import (
    LoopProgram,
    Outcome,
    Output,
    Variable,
)
from codegen.ops.reduce import Reduce, combined, identity_of, over_any
from codegen.ops.sweep import Carry, Sweep, open_nodes
from codegen.passes.draft import Draft


class Phase(IntEnum):
    """When a stage has a value."""

    FIRST_RUN = 0
    SECOND_RUN = 1
    AFTER_STEPS = 2
    # A sum across the rows, which nothing in the stage can read.
    AFTER_ROWS = 3


def is_nested(a: Axes, b: Axes) -> bool:
    return a <= b or b <= a


def is_chained(node: Node) -> bool:
    """Whether it is a reduction whose partial results are values like its own."""
    return isinstance(node, Reduce) and len(node.fold.identity) == 1


def is_float_sum(node: Node) -> bool:
    return isinstance(node, Reduce) and (node.fold, node.kind) == (SUM, "float")


class Region:
    """`first` must read no other loop."""

    def __init__(
        self, roots: Sequence[Node], first: Sweep, inner: Axes, draft: Draft
    ) -> None:
        self.roots, self.first, self.inner, self.draft = roots, first, inner, draft
        self.axis, self.space = first.axis, first.axes | axes_of(first.body)
        counted = (node for node, free in free_counters(roots).items() if free)
        # These have a meaning only as a part of the loop around them.
        self.bound = open_nodes(roots).union(counted)
        self.phases: dict[Node, Phase] = {}
        # What depends on a loop and is not in this stage, and the values that it reads here.
        self.later: set[Node] = set()
        self.read_later = dict[Node, bool]()
        for node in walk(roots):
            if node not in self.bound:
                self._classify(node)
        self.read_later |= {root: True for root in roots if root in self.phases}

    def fused(self) -> list[Node]:
        """A large value is left for a later stage to compute again, if that can."""
        wanted = [
            node
            for node, must in self.read_later.items()
            if must or self.axis not in node.axes or self.draft.is_small(node)
        ] or list(self.read_later)
        program, inputs = _Closer(self).program(wanted)
        outcomes = {node: Outcome(program, n, inputs) for n, node in enumerate(wanted)}

        def rule(node: Node, args: tuple[Node, ...]) -> Node:
            return outcomes.get(node) or node.with_args(args)

        return rewrite(self.roots, rule, self.draft.names, lambda n: n not in outcomes)

    def _reads(self, root: Node) -> dict[Node, set[str]]:
        """The values that it reads, each with the axes that it indexes them along."""
        found: dict[Node, set[str]] = {}
        for node in walk([root], lambda node: node is root or node in self.bound):
            if node is root or node in self.bound:
                for arg in (arg for arg in node.args if arg not in self.bound):
                    found.setdefault(arg, set())
                if isinstance(node, Gather) and node.args[0] not in self.bound:
                    found[node.args[0]].update(node.indexed)
        return found

    def _classify(self, node: Node) -> None:
        reads = self._reads(node)
        own = {each: self.phases[each] for each in reads if each in self.phases}
        waits = not self.later.isdisjoint(reads)
        if not own and not isinstance(node, Sweep):
            self.later.update([node] * waits)
            return
        is_local = all(reads[each] <= self.inner for each in own)
        phase = self._phase(node, own) if is_local else None
        latest = max(own.values(), default=Phase.FIRST_RUN)
        in_a_step = self.axis in node.axes or (
            isinstance(node, Reduce) and self.axis in node.over
        )
        waits |= latest >= (Phase.AFTER_STEPS if in_a_step else Phase.AFTER_ROWS)
        if phase is not None and not waits:
            self.phases[node] = phase
            return
        self.later.add(node)
        for each in own:
            self.read_later[each] = self.read_later.get(each) or phase is None

    def _phase(self, node: Node, own: Mapping[Node, Phase]) -> Phase | None:
        """None if it needs those values in memory."""
        latest = max(own.values(), default=Phase.FIRST_RUN)
        if isinstance(node, Sweep):
            return self._run(node, own)
        if isinstance(node, Reduce):
            if not self._folds(node):
                return Phase.AFTER_ROWS if self._sums_rows(node) else None
        elif isinstance(node, Structural) and not isinstance(node, Carry | Gather):
            return None
        elif not node.axes <= self.space | self.inner | axes_of(own):
            # Each position of a new axis would run the loop again.
            if all(map(self.draft.is_small, own)):
                return None
        return latest if self.axis in node.axes else max(latest, Phase.AFTER_STEPS)

    def _run(self, sweep: Sweep, own: Mapping[Node, Phase]) -> Phase | None:
        if sweep.axis != self.axis or not is_nested(sweep.axes, self.first.axes):
            return None
        if sweep.reverse != self.first.reverse:
            return Phase.SECOND_RUN
        return None if Phase.SECOND_RUN in own.values() else Phase.FIRST_RUN

    def _folds(self, node: Reduce) -> bool:
        """Whether a row can do it alone."""
        others = set(node.over) - self.inner
        return not others or (others == {self.axis} and is_chained(node))

    def _sums_rows(self, node: Reduce) -> bool:
        (terms,) = node.args
        is_a_state = self.axis not in terms.axes and terms.axes <= self.first.axes
        is_across = self.inner.isdisjoint(node.over) and self.axis not in node.over
        is_large = not (is_a_state or self.draft.is_small(terms))
        return (
            is_float_sum(node) and is_across and is_large and terms.axes >= {*node.over}
        )


class _Closer:
    def __init__(self, region: Region) -> None:
        self.region, self.axis, self.names = region, region.axis, region.draft.names

    def program(self, wanted: Sequence[Node]) -> tuple[LoopProgram, tuple[Node, ...]]:
        region, phases = self.region, self.region.phases
        outputs = [
            (
                Output(node.args[0], frozenset(node.looks_along))
                if phases[node] is Phase.AFTER_ROWS
                else Output(node)
            )
            for node in wanted
        ]
        carried = self._carried(output.value for output in outputs)
        runs = sorted({phases[sweep] for sweep, _ in carried})
        variables = [
            Variable(
                own.name, runs.index(phases[sweep]), own.axes, sweep.starts[n], step
            )
            for (sweep, n), step in carried.items()
            for own in [sweep.variables[n]]
        ]
        roots = [o.value for o in outputs] + [
            n for v in variables for n in (v.start, v.step)
        ]
        self.numbers = {key: number for number, key in enumerate(carried)}
        self.totals, self.inputs, self.run = (
            list[Variable](),
            dict[Node, int](),
            len(runs) - 1,
        )
        closed = iter(self._closed(roots))
        outputs = [output._replace(value=next(closed)) for output in outputs]
        variables = [
            v._replace(start=next(closed), step=next(closed)) for v in variables
        ]
        reverse = region.first.reverse != (runs[0] is Phase.SECOND_RUN)
        own = (*variables, *self.totals)
        return LoopProgram(self.axis, reverse, region.inner, own, (*outputs,)), (
            *self.inputs,
        )

    def _carried(self, roots: Iterable[Node]) -> dict[tuple[Sweep, int], Node]:
        """The variables that these need, each with its step, in the order of their loops."""
        found, pending = dict[tuple[Sweep, int], Node](), list(roots)
        while pending:
            for node in walk([pending.pop()], lambda node: not isinstance(node, Carry)):
                if (
                    isinstance(node, Carry)
                    and (key := (node.sweep, node.number)) not in found
                ):
                    step = node.sweep.steps[node.number]
                    (found[key],) = node.sweep.outside([step], self.names, afters=False)
                    pending.append(found[key])
        places = {node: place for place, node in enumerate(self.region.phases)}
        return {
            key: found[key] for key in sorted(found, key=lambda k: (places[k[0]], k[1]))
        }

    def _closed(self, roots: Sequence[Node]) -> list[Node]:
        own, free = set[Node](), free_counters(roots)
        for node in walk(roots, lambda node: not isinstance(node, Carry)):
            if isinstance(node, Carry) or not own.isdisjoint(node.args):
                own.add(node)

        def enter(node: Node) -> bool:
            return (node in own or bool(free[node])) and not isinstance(node, Carry)

        def rule(node: Node, args: tuple[Node, ...]) -> Node:
            if isinstance(node, Carry):
                number = self.numbers[node.sweep, node.number]
                return State(number, node.when, node.kind, node.axes)
            if isinstance(node, Reduce) and node in own and self.axis in node.over:
                return self._total(node, args[0])
            if enter(node) or node.uniform:
                return node.with_args(args)
            return Input(
                self.inputs.setdefault(node, len(self.inputs)), node.kind, node.axes
            )

        return rewrite(roots, rule, self.names, enter)

    def _total(self, node: Reduce, terms: Node) -> Node:
        """A reduction over the steps is one more variable."""
        number, fold = len(self.numbers) + len(self.totals), node.fold
        before = State(number, "before", node.kind, node.axes | {self.axis})
        term = over_any(fold, terms, [axis for axis in node.over if axis != self.axis])
        start, name = identity_of(fold, node.field, node.kind), self.names.get(
            node, fold.name
        )
        self.totals.append(
            Variable(name, self.run, before.axes, start, combined(fold, before, term))
        )
        return State(number, "last", node.kind, node.axes)
