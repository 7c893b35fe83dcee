"""What is known of an integer before the call: its affine form, and its range."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from operator import attrgetter
from typing import NamedTuple

from codegen.ir import build, kernel_nodes
from codegen.ir.graph import Axes, Node, walk
from codegen.ir.nodes import Apply, Check, Choice, Const, Convert, Position, Size

# Bounds with larger coefficients are dropped, so that no size of a real tensor overflows them.
_LARGEST_COEFFICIENT = 2**16
_MOST_BOUNDS = 4
_ARITHMETIC = ("add", "sub", "neg", "mul")


class Affine(NamedTuple):
    """`offset`, plus each axis's position times its step. All of them are constant."""

    steps: Mapping[str, Node]
    offset: Node


def affine(
    index: Node, is_constant: Callable[[Node], bool] = attrgetter("uniform")
) -> Affine | None:
    """None for a computed index: one that reads a tensor, or is not linear in positions."""

    def is_linear(node: Node) -> bool:
        return not is_constant(node) and build.applies(node, *_ARITHMETIC)

    forms: dict[Node, Affine | None] = {}
    for node in walk([index] if index.kind == "int" else (), is_linear):
        args = [forms.get(arg) for arg in node.args]
        forms[node] = Affine({}, node) if is_constant(node) else _affine(node, args)
    return forms.get(index)


def _affine(node: Node, args: list[Affine | None]) -> Affine | None:
    if isinstance(node, Position) and len(node.order) == 1:
        return Affine({node.order[0]: build.const(1)}, build.const(0))
    known = [arg for arg in args if arg]
    if not build.applies(node, *_ARITHMETIC) or None in args:
        return None
    a, b = known if len(known) == 2 else (Affine({}, build.const(0)), *known)
    if node.key != "mul":
        key, zero = "add" if node.key == "add" else "sub", build.const(0)
        steps = {
            axis: build.simplified(
                key, a.steps.get(axis, zero), b.steps.get(axis, zero)
            )
            for axis in {**a.steps, **b.steps}
        }
        return Affine(steps, build.simplified(key, a.offset, b.offset))
    if a.steps and b.steps:
        return None
    form, factor = (a, b.offset) if a.steps else (b, a.offset)
    steps = {axis: build.simplified("mul", s, factor) for axis, s in form.steps.items()}
    return Affine(steps, build.simplified("mul", form.offset, factor))


# A sum of multiples of sizes, as (axis, coefficient) pairs. The axis "" is the number 1.
Bound = frozenset[tuple[str, int]]


def _sum(*terms: tuple[int, Iterable[tuple[str, int]]]) -> Bound:
    total: Counter[str] = Counter()
    for factor, bound in terms:
        for axis, coefficient in bound:
            total[axis] += factor * coefficient
    return frozenset((axis, c) for axis, c in total.items() if c)


def _number(value: int) -> Bound:
    return _sum((value, [("", 1)]))


class Range(NamedTuple):
    """A value is at least each of `lows`, and at most each of `highs`."""

    lows: tuple[Bound, ...]
    highs: tuple[Bound, ...]

    def modest(self) -> Range:
        def few(bounds: Iterable[Bound]) -> tuple[Bound, ...]:
            kept = (
                b for b in bounds if all(abs(c) <= _LARGEST_COEFFICIENT for _, c in b)
            )
            return tuple(dict.fromkeys(kept))[:_MOST_BOUNDS]

        return Range(few(self.lows), few(self.highs))

    def times(self, factor: int) -> Range:
        lows, highs = self if factor >= 0 else (self.highs, self.lows)
        return Range(
            *(tuple(_sum((factor, b)) for b in side) for side in (lows, highs))
        )


_UNKNOWN = Range((), ())


class Ranges:
    """Bounds integers by the sizes of axes. `ties` gives some sizes in terms of others."""

    def __init__(self, ties: Mapping[str, Node]) -> None:
        self._sizes: dict[str, Bound] = {}
        self._known: dict[Node, Range] = {}
        for axis, size in ties.items():
            found = self.of(size)
            if found.lows and found.lows == found.highs:
                if all(used != axis for used, _ in found.lows[0]):
                    self._sizes[axis] = found.lows[0]
            self._known.clear()

    def of(self, root: Node) -> Range:
        for node in walk([root], lambda n: n.kind == "int" and n not in self._known):
            if node not in self._known:
                self._known[node] = self._own(node).modest()
        return self._known[root]

    def proves(self, comparison: Apply) -> bool:
        """Whether a comparison of integers holds wherever it is evaluated."""
        small, large = comparison.args[:: 1 if comparison.key[0] == "l" else -1]
        below, above = self.of(small), self.of(large)
        gap = _number(comparison.key in ("lt", "gt"))
        pairs = product(below.highs, above.lows)
        return any(
            self._ordered(_sum((1, high), (1, gap)), low, comparison.axes)
            for high, low in pairs
        )

    def _size(self, axis: str) -> Bound:
        return self._sizes.get(axis, frozenset([(axis, 1)]))

    def _ordered(self, small: Bound, large: Bound, filled: Axes) -> bool:
        """Sizes are at least 0, and those of the axes in `filled` at least 1."""
        spare = [_sum((1, self._size(axis)), (-1, _number(1))) for axis in filled]
        gaps = (
            _sum((1, large), (-1, small), (-1, each)) for each in (_number(0), *spare)
        )
        return any(all(c >= 0 for _, c in gap) for gap in gaps)

    def _own(self, node: Node) -> Range:
        if node.kind != "int":
            return _UNKNOWN
        args = [self._known[arg] for arg in node.args]
        match node:
            case Const():
                return Range((_number(int(node.value)),), (_number(int(node.value)),))
            case Size(of=[axis]):
                return Range((self._size(axis),), (self._size(axis),))
            case Position(order=[axis]) | kernel_nodes.Counter(args=[Size(of=[axis])]):
                last = _sum((1, self._size(axis)), (-1, _number(1)))
                return Range((_number(0),), (last,))
            case Convert() if node.args[0].kind == "bool":
                return Range((_number(0),), (_number(1),))
            case Check():
                return args[0]
            case Choice():
                return self._either(args[1], args[2], node.axes)
            case Apply():
                return self._applied(node, args)
        return _UNKNOWN

    def _applied(self, node: Apply, args: list[Range]) -> Range:
        if node.key in _ARITHMETIC and not all(a.lows and a.highs for a in args):
            return _UNKNOWN  # It may wrap around.
        match node.key, node.args:
            case "neg", _:
                return args[0].times(-1)
            case "add" | "sub", _:
                other = args[1].times(1 if node.key == "add" else -1)
                sides = (product(*pair) for pair in zip(args[0], other, strict=True))
                return Range(
                    *(tuple(_sum((1, a), (1, b)) for a, b in s) for s in sides)
                )
            case "mul", [_, Const(value=factor)]:
                return args[0].times(int(factor))
            case "mul", [Const(value=factor), _]:
                return args[1].times(int(factor))
            case "remainder", [_, Check(args=[divisor, _]) | divisor]:
                is_size = isinstance(divisor, Size) and node.axes >= set(divisor.of)
                if is_size or (isinstance(divisor, Const) and divisor.value > 0):
                    highs = (_sum((1, b), (-1, _number(1))) for b in args[1].highs)
                    return Range((_number(0),), tuple(highs))
            case "maximum" | "clamp_min", _:
                return self._larger(args[0], args[1], node.axes)
            case "minimum" | "clamp_max", _:
                return self._smaller(args[0], args[1], node.axes)
            case "clamp", _:
                raised = self._larger(args[0], args[1], node.axes)
                return self._smaller(raised, args[2], node.axes)
        return _UNKNOWN

    def _either(self, a: Range, b: Range, filled: Axes) -> Range:
        def above_both(x: Range, y: Range) -> Range:
            highs = (
                bound
                for bound in (*x.highs, *y.highs)
                if all(
                    any(self._ordered(h, bound, filled) for h in r.highs)
                    for r in (x, y)
                )
            )
            return Range((), tuple(highs))

        lows = above_both(a.times(-1), b.times(-1)).times(-1).lows
        return Range(lows, above_both(a, b).highs)

    def _larger(self, a: Range, b: Range, filled: Axes) -> Range:
        return Range((*b.lows, *a.lows), self._either(a, b, filled).highs)

    def _smaller(self, a: Range, b: Range, filled: Axes) -> Range:
        return self._larger(a.times(-1), b.times(-1), filled).times(-1)
