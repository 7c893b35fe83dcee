"""Finds the integers of a CPU kernel that fit 32 bits, where a vector is one register.

A value's *bound* B says that it lies in [-B, B). Sizes and `int` arguments may enter it.
The host then works it out for each call, and picks a 64-bit instance if it is too large.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from itertools import product

from codegen.formula.op import Op
from codegen.ir import build
from codegen.ir.blocked_nodes import Fetch, Folded, Narrowed, Read, Tabled
from codegen.ir.folds import SUM
from codegen.ir.graph import Node, walk
from codegen.ir.kernel_nodes import Load, SlotValue, Uniform
from codegen.ir.nodes import Apply, Cast, Check, Const, Convert, Position, Size, Where
from codegen.plan.model import Stage
from runtime.dtypes import DTYPES, members

# A polynomial: each product of symbols, by their numbers, with its coefficient.
Bound = Mapping[tuple[int, ...], int]

_LIMIT = 2**31
_MOST_TERMS = 12
_DTYPES = {"uint8": 2**8, "int8": 2**7, "uint16": 2**16, "int16": 2**15, "int32": 2**31}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_CHOICES = ("maximum", "minimum", "clamp", "clamp_min", "clamp_max")


def _number(value: int) -> Bound:
    return {(): value}


def _sum(*bounds: Bound) -> Bound:
    return reduce(Counter.__add__, map(Counter, bounds))


def _largest(*bounds: Bound) -> Bound:
    return reduce(Counter.__or__, map(Counter, bounds))


def _product(a: Bound, b: Bound) -> Bound:
    found: Counter[tuple[int, ...]] = Counter()
    for (left, x), (right, y) in product(a.items(), b.items()):
        found[tuple(sorted(left + right))] += x * y
    return found


def _constant(bound: Bound) -> int | None:
    return bound[()] if set(bound) == {()} else None


class SmallIntegers:
    """Each `visit` adds to what is known of the stage."""

    def __init__(self, stage: Stage, op: Op) -> None:
        self.stage, self.shapes = stage, op.shapes
        # The values that are held in 32-bit lanes, and the nodes that take their operands so.
        self.small: set[Node] = set()
        self.narrow: set[Node] = set()
        # For the values that stand for others, such as slots and tables.
        self.sources: dict[Node, Node] = {}
        # The lengths of the loops that are no axis of the op.
        self.counts: dict[str, Node] = {}
        self._bounds: dict[Node, Bound | None] = {}
        self._symbols: dict[Node, int] = {}
        self._needed: list[Bound] = []

    def visit(self, roots: Iterable[Node], is_vector: Callable[[Node], bool]) -> None:
        """A scalar is always an int64, and needs only a bound to stand beside small vectors."""
        for node in walk(roots):
            operands = [arg for arg in node.args if arg.kind == "int"]
            bounds = [self._bounds[arg] for arg in operands]
            bound = self._bounds[node] = self._modest(self._bound(node))
            if not is_vector(node):
                continue
            fit = None not in bounds and all(
                arg in self.small or not is_vector(arg) for arg in operands
            )
            is_leaf = isinstance(node, Load | Read | Fetch | Position | Narrowed)
            if isinstance(node, SlotValue | Tabled):
                is_leaf, fit = self.sources.get(node) in self.small, False
            if bound and (fit or is_leaf):
                self.small.add(node)
                self._needed.append(bound)
            tests = build.applies(node, *_COMPARISONS) or isinstance(node, Convert)
            if fit and not is_leaf and (bound or (tests and operands)):
                self.narrow.add(node)
                self._needed += filter(None, bounds)

    def magnitudes(self) -> list[Node]:
        """The bounds that the host must check, as uniform floats."""
        own = {
            self._symbols.get(Size((a,))) for a in self.stage.kept + self.stage.looped
        }
        kept: list[Bound] = []
        for bound in sorted(self._needed, key=lambda b: -sum(b.values())):
            (symbols, factor), *others = bound.items()
            # A 32-bit instance has fewer elements than that anyway.
            counts = len(symbols) == len(own.intersection(symbols)) and factor == 1
            covered = any(_largest(other, bound) == Counter(other) for other in kept)
            if not covered and (others or (symbols and not counts)):
                kept.append(bound)
        return list(map(self._evaluated, kept))

    def _evaluated(self, bound: Bound) -> Node:
        nodes, total = list(self._symbols), build.const(-0.0)
        for symbols, coefficient in sorted(bound.items(), reverse=True):
            term = build.const(float(coefficient))
            for node in (nodes[symbol] for symbol in symbols):
                factor = build.convert(node, "float")
                if not isinstance(node, Size):
                    factor = build.apply("abs", factor)
                term = build.simplified("mul", term, factor)
            total = build.simplified("add", total, term)
        return total

    @staticmethod
    def _modest(bound: Bound | None) -> Bound | None:
        if bound is None or len(bound) > _MOST_TERMS:
            return None
        most = _LIMIT if _constant(bound) else _LIMIT // 2
        return bound if sum(bound.values()) <= most else None

    def _symbol(self, node: Node) -> Bound:
        return {(self._symbols.setdefault(node, len(self._symbols)),): 1}

    def _size(self, axes: Iterable[str]) -> Bound:
        def one(axis: str) -> Bound:
            if axis in self.counts:
                return self._magnitude(self.counts[axis])
            fixed = self.shapes.axes[axis].fixed
            return _number(fixed) if fixed else self._symbol(Size((axis,)))

        return reduce(_product, map(one, axes), _number(1))

    def _magnitude(self, node: Node) -> Bound:
        """Of a value that the host computes."""
        if isinstance(node, Uniform):
            node = self.stage.uniforms[node.number]
        if isinstance(node, Const):
            return _number(max(abs(int(node.value)), 1))
        return self._size(node.of) if isinstance(node, Size) else self._symbol(node)

    def _of_dtype(self, dtype: str) -> Bound | None:
        own = members(self.shapes.dtype_class(dtype))
        bounds = [_DTYPES.get(name, 0) for name in own if DTYPES[name].kind == "int"]
        return _number(max(bounds)) if bounds and all(bounds) else None

    def _bound(self, node: Node) -> Bound | None:
        if node.kind != "int":
            return None
        if node in self.sources:
            return self._bounds.get(self.sources[node])
        match node:
            case Const():
                return _number(int(node.value + 1 if node.value >= 0 else -node.value))
            case Uniform():
                return _sum(self._magnitude(node), _number(1))
            case Narrowed():
                return _number(_LIMIT)
            case Position():
                return self._size(node.order)
            case Load() | Read() | Fetch():
                operand = self.stage.operands[node.number]
                if operand.access == "position":
                    return self._size(operand.axes)
                if axes := dict(self.stage.positions).get(operand.tensor):
                    return self._size(axes)
                is_given = operand.tensor in self.shapes.arguments
                is_read = is_given and operand.access == "read"
                return self._of_dtype(f"@{operand.tensor}") if is_read else None
            case Convert() if node.args[0].kind == "bool":
                return _number(2)
            case Cast() if node.args[0].kind != "bool" and node.dtype[0] != "@":
                return self._of_dtype(node.dtype)
            case Apply() if node.primitive.gives:
                return self._of_dtype(node.primitive.gives)
            case Folded() if node.fold.locates:
                return (
                    self._bounds[node.args[1]] if node.args[0].kind == "float" else None
                )
        bounds = [self._bounds[arg] for arg in node.args if arg.kind == "int"]
        known = [bound for bound in bounds if bound]
        if len(known) < len(bounds):
            return None
        if isinstance(node, Folded) and node.fold is SUM:
            return _product(known[0], self._size(node.over))
        if isinstance(node, Where | Check):
            return _largest(*known)
        return self._applied(node, known) if isinstance(node, Apply) else None

    @staticmethod
    def _applied(node: Apply, bounds: list[Bound]) -> Bound | None:
        one, first, last = _number(1), bounds[0], bounds[-1]
        match node.key:
            case "add" | "sub":
                return _sum(*bounds)
            case "mul":
                return _sum(_product(first, last), one)
            case "neg" | "abs" | "floor_divide":
                return _sum(first, one)
            case "remainder":
                return last
            case "bitwise_not" | "bitwise_right_shift" | "relu":
                return first
            case "bitwise_left_shift" if (count := _constant(last)) and count <= 32:
                return _product(first, _number(2 ** (count - 1)))
            case "bitwise_and" | "bitwise_or" | "bitwise_xor":
                for arg, bound in zip(node.args, bounds, strict=True):
                    if node.key == "bitwise_and" and isinstance(arg, Const):
                        if arg.value >= 0:
                            return bound
                widest = _largest(*bounds)
                if size := _constant(widest):
                    return _number(2 ** math.ceil(math.log2(size)))
                return _product(widest, _number(2))
        return _largest(*bounds) if node.key in _CHOICES else None


def routine_integers(stage: Stage, op: Op) -> SmallIntegers:
    """Of a write, or its check. Other routines keep all integers in 64 bits."""
    integers, routine = SmallIntegers(stage, op), stage.routine
    if routine and routine.lanes and stage.kind != "segments":
        integers.visit(routine.roots, lambda node: routine.lanes in node.axes)
    return integers
