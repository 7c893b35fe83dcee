"""Turns the scatter that is a window's gradient into a window of its own.

A window reads its input at `step * arange(O) + rest`. Its gradient at each input position
is a sum over the taps, of the one output that reads it through that tap.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from codegen.formula.op import Op, gradient_name
from codegen.formula.sizes import sizes_used
from codegen.ir import build
from codegen.ir.build import ZERO
from codegen.ir.folds import SUM
from codegen.ir.graph import Names, Node, find, rewrite
from codegen.ir.kernel_nodes import Counter, Loop
from codegen.ir.nodes import Check, Const, Size, Tensor
from codegen.ir.ranges import Affine, affine
from codegen.ops.access import Scatter, rebuild_access, substitute
from codegen.ops.sums import sum_over
from codegen.passes.draft import Draft
from codegen.passes.drop_proven_checks import sure_ties

# With a longer step most taps miss, and a loop over those that hit is quicker.
_LONGEST_MASKED_STEP = 2


class _Solution(NamedTuple):
    """Where the outputs that read one input position are, if they exist and a tap does."""

    at: dict[str, Node]
    inside: Node
    hits: Node
    counter: Counter | None = None


def invert_windows(draft: Draft) -> Draft:
    inverter = _Inverter(draft.op)

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        node = rebuild_access(node, args, draft.names)
        if not isinstance(node, Scatter) or node.kind != "float":
            return node
        solutions = list(inverter.solutions(node))
        if len(solutions) < len(node.indexed):
            return node
        at = {axis: i for solution in solutions for axis, i in solution.at.items()}
        inside = build.all_of(solution.inside for solution in solutions)
        term = build.branch(inside, _solved_term(node, at, draft.names), ZERO)
        term = build.branch(build.all_of(each.hits for each in solutions), term, ZERO)
        for counter in filter(None, (each.counter for each in reversed(solutions))):
            term = Loop(SUM, (term, counter))
        return sum_over(term, frozenset(node.over).difference(at))

    return draft.rewritten(rule)


def _solved_term(scatter: Scatter, at: Mapping[str, Node], names: Names) -> Node:
    """Its value at those positions, where each index is the position that it adds to."""
    # The names of these stand-ins keep them apart from the axes that are substituted.
    places = {i: build.position([f"{axis} "]) for axis, i in scatter.at.items()}

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        return places.get(node) or node.with_args(args)

    (value,) = rewrite(scatter.args[:1], rule, names, lambda node: not node.is_stored)
    real = {f"{axis} ": build.position([axis]) for axis in scatter.indexed}
    return substitute(value, {**at, **real}, names)


class _Inverter:
    def __init__(self, op: Op) -> None:
        self.op, self.ties = op, sure_ties(op)
        self.results = {gradient_name(name) for name in op.result_names}

    def solutions(self, scatter: Scatter) -> Iterator[_Solution]:
        """One for each indexed axis, as long as each has one."""
        depth = max((counter.depth for counter in find(Counter, [scatter])), default=0)
        tensors = (t for t in find(Tensor, scatter.args) if t.name in self.results)
        outputs = {axis for tensor in tensors for axis in tensor.axes}
        for place, (axis, index) in enumerate(scatter.at.items()):
            others = (i.axes for other, i in scatter.at.items() if other != axis)
            form = affine(index)
            if not form or any(index.axes & axes for axes in others):
                return
            summed = [each for each in form.steps if each in scatter.over]
            long = [each for each in summed if self._is_tied(each, axis)]
            long = long or [each for each in summed if each in outputs]
            if len(long) != 1 or (axis in scatter.over and axis != long[0]):
                return
            if not self._is_nonzero(form.steps[long[0]], summed):
                return
            own = depth + len(scatter.indexed) - place
            yield self._solve(axis, form, long[0], summed, own)

    def _is_tied(self, axis: str, other: str) -> bool:
        ties = ((tie.axis, sizes_used(tie.size)) for tie in self.op.ties)
        pairs = {(first, second) for first, used in ties for second in used}
        return axis == other or (axis, other) in pairs or (other, axis) in pairs

    def _is_nonzero(self, step: Node, summed: list[str]) -> bool:
        """Or else the window is empty."""
        if isinstance(step, Const | Size):
            return (
                step.value != 0 if isinstance(step, Const) else {*step.of} <= {*summed}
            )
        divisors = (
            c.args[0] for c in find(Check, self.ties.values()) if not c.fault.axis
        )
        return step in divisors or self._is_positive(step)

    def _is_positive(self, step: Node) -> bool:
        required = (requirement.condition for requirement in self.op.requirements)
        facts = {fact for each in required for fact in build.conjuncts(each)}
        bounds = {"gt": build.const(0), "ge": build.const(1)}
        return any(build.apply(key, step, low) in facts for key, low in bounds.items())

    def _solve(
        self, axis: str, form: Affine, along: str, summed: list[str], depth: int
    ) -> _Solution:
        apply, one = build.simplified, build.const(1)
        step, taps = form.steps[along], [each for each in summed if each != along]
        distance = apply("sub", build.position([axis]), form.offset)
        is_short = isinstance(step, Const) and abs(step.value) <= _LONGEST_MASKED_STEP
        tap = taps[0] if len(taps) == 1 and form.steps[taps[0]] is one else None
        is_tiled = tap and step in (build.size([tap]), self.ties.get(tap))
        if is_short and (not is_tiled or step is one):
            tap = None
        for other, its_step in form.steps.items():
            if other not in (along, tap):
                moved = apply("mul", build.position([other]), its_step)
                distance = apply("sub", distance, moved)
        length, sign = (
            (step, one) if self._is_positive(step) else _magnitude_and_sign(step)
        )
        rest = apply("remainder", distance, length)
        at, hits, divides, counter = {}, build.TRUE, build.TRUE, None
        if tap and is_tiled:
            at[tap] = rest
        elif tap:
            count = apply("add", build.size([tap]), apply("sub", length, one))
            counter = Counter(depth, (apply("floor_divide", count, length),))
            at[tap] = apply("add", rest, apply("mul", counter, length))
            distance = apply("sub", distance, apply("mul", counter, length))
            hits = apply("lt", at[tap], build.size([tap]))
        elif length is not one:
            divides = apply("eq", rest, build.const(0))
        output = distance if length is one else apply("floor_divide", distance, length)
        at[along] = apply("mul", output, sign)
        inside = build.all_of([build.in_range(at[along], along), divides])
        return _Solution(at, inside, hits, counter)


def _magnitude_and_sign(step: Node) -> tuple[Node, Node]:
    one = build.const(1)
    if isinstance(step, Const):
        return build.const(abs(step.value)), build.const(1 if step.value > 0 else -1)
    if isinstance(step, Size):
        return build.apply("maximum", step, one), one
    is_negative = build.apply("lt", step, build.const(0))
    return build.apply("abs", step), build.where(is_negative, build.const(-1), one)
