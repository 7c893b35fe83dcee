"""Symbolic sizes and numbers, and the conditions that a trace has assumed of them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import sympy
import torch
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.functions import FloorDiv, Mod, PythonMod, ToFloat

from codegen.tracing.errors import TraceError

# A Python number, or a sympy expression of sizes and arguments.
Number = Any
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# The length of an `x[mask]`.
SELECTED = sympy.Symbol("selected", integer=True, nonnegative=True)
DEPENDS_ON_VALUES = (
    "the size of `x[mask]` depends on values, so a formula cannot use it"
)
_MOST_RESIDUES = 64


def floor_div(a: Number, b: Number) -> Number:
    return FloorDiv(sympy.sympify(a), sympy.sympify(b))


def ceil_div(a: Number, b: Number) -> Number:
    return floor_div(a + b - 1, b)


def expression(value: Any) -> Any:
    """The sympy form of one of torch's symbolic numbers. Anything else stays."""
    return value.node.expr if isinstance(value, SYMBOLIC) else value


def with_example(like: Any, value: Number, example: float) -> Any:
    """A symbolic float of the same trace as `like`."""
    return torch.SymFloat(SymNode(value, like.node.shape_env, float, example))


class _Observer(ShapeEnv):
    """Answers each question from the examples.

    Torch's own answers assume that no size is 0 or 1, and leave no guard for that.
    """

    answer: Callable[[Number], Number]

    def evaluate_expr(self, expr: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        return self.answer(expr)


class Sizes:
    def __init__(self) -> None:
        self._observer = _Observer()
        self._observer.answer = self._answer
        self._examples: dict[sympy.Symbol, Number] = {}
        self._solved: dict[sympy.Symbol, Number] = {}
        self._conditions: list[Number] = []
        self.arguments: dict[sympy.Symbol, str] = {}
        # The variables that have held a size in the traced function.
        self.names: dict[Number, str] = {}
        # What was turned into a plain number since the last op.
        self.pins: list[Number] = []

    def size(self, example: int) -> sympy.Symbol:
        name = f"s{len(self._examples):03}"
        symbol = sympy.Symbol(name, integer=True, nonnegative=True)
        self._examples[symbol] = sympy.Integer(example)
        return symbol

    def argument(self, name: str, example: float) -> Any:
        traits = {"integer" if isinstance(example, int) else "real": True}
        symbol = sympy.Symbol(f"t{len(self._examples):03}", **traits)
        self._examples[symbol], self.arguments[symbol] = sympy.sympify(example), name
        return self._wrapped(symbol, example)

    def for_torch(self, size: Number, example: float) -> Any:
        return example if size.is_number else self._wrapped(size, example)

    def _wrapped(self, value: Number, example: float) -> Any:
        node = SymNode(value, self._observer, type(example), example)
        return (torch.SymInt if isinstance(example, int) else torch.SymFloat)(node)

    def example(self, value: Number) -> Any:
        if not isinstance(value, sympy.Basic):
            return value
        if value.has(SELECTED):
            raise TraceError(DEPENDS_ON_VALUES)
        found = value.xreplace(self._examples)
        if found in (sympy.true, sympy.false):
            return bool(found)
        return int(found) if found.is_Integer else float(found)

    def simplified(self, value: Number) -> Number:
        return sympy.sympify(value).xreplace(self._solved)

    def are_equal(self, a: Number, b: Number) -> bool:
        """At every size, and not only in the examples."""
        difference = self.simplified(a - b)
        return bool(difference == 0 or sympy.expand(difference) == 0)

    def are_checked_equal(self, a: Number, b: Number) -> bool:
        """In every call that the entry accepts."""
        equal = _by_residues(self.simplified(sympy.Eq(a, b)))
        return self.are_equal(a, b) or equal in self.conditions()

    def _answer(self, question: Number) -> Number:
        found = self.example(question)
        if isinstance(found, bool):
            self._conditions.append(question if found else sympy.Not(question))
        else:
            self.pins.append(question)
        return sympy.sympify(found)

    def holds(self, condition: Number) -> bool:
        """In the examples. The entry will refuse the calls with another answer."""
        return bool(self._answer(sympy.sympify(condition)))

    def fixed(self, value: Number) -> Any:
        """Its value in the examples, to which the entry is then held."""
        found = self.example(value)
        if isinstance(value, sympy.Basic):
            self.equate(value, found)
        return found

    def settle_pins(self) -> None:
        while self.pins:
            self.fixed(self.pins.pop(0))

    def equate(self, a: Number, b: Number) -> None:
        """Where one side is an argument's size, it is from now on tied to the other."""
        if self.are_equal(a, b):
            return
        a, b = self.simplified(a), self.simplified(b)
        sides = [
            (own, other)
            for own, other in ((a, b), (b, a))
            if self.is_free(own) and not other.has(own) and other.is_integer
        ]
        sides = sides or self._solutions(sympy.expand(a - b))
        if not sides:
            self._conditions.append(sympy.Eq(a, b))
            return
        own, other = max(sides, key=lambda side: side[0].name)
        self._solved = {s: v.xreplace({own: other}) for s, v in self._solved.items()}
        self._solved[own] = other

    def _solutions(self, zero: Number) -> list[tuple[sympy.Symbol, Number]]:
        """Of a sum, as in `M - 1 == T - 1`, for each size that stands alone in it."""
        found = []
        for term in sympy.Add.make_args(zero):
            factor, own = term.as_coeff_Mul()
            other = (term - zero) / factor
            if self.is_free(own) and not other.has(own) and other.is_integer:
                found.append((own, other))
        return found

    def is_free(self, size: Number) -> bool:
        return bool(size.is_Symbol) and size not in self.arguments

    def quotient(self, whole: Number, part: Number) -> Number:
        """For a `part` that must divide `whole`."""
        whole, part = self.simplified(whole), self.simplified(part)
        if (ratio := whole / part).as_numer_denom()[1] == 1:
            return ratio
        self._conditions.append(sympy.Eq(PythonMod(whole, part), 0))
        return floor_div(whole, part)

    @contextmanager
    def unobserved(self) -> Iterator[None]:
        """For torch's own bookkeeping of strides, whose questions decide nothing."""
        self._observer.answer = lambda question: question.xreplace(
            self._examples | {SELECTED: 2}
        )
        try:
            yield
        finally:
            self._observer.answer = self._answer

    @contextmanager
    def forgetting(self, is_idle: Callable[[Number], bool]) -> Iterator[None]:
        """Drops those conditions of the block that cannot change what is computed."""
        start = len(self._conditions)
        yield
        kept = [each for each in self._conditions[start:] if not is_idle(each)]
        self._conditions[start:] = kept

    def settle(self) -> None:
        """Turns the equalities that the function has tested into ties."""
        self.settle_pins()
        conditions, self._conditions = self._conditions, []
        for condition in conditions:
            for part in sympy.And.make_args(condition):
                if isinstance(part, sympy.Eq):
                    self.equate(*part.args)
                else:
                    self._conditions.append(part)

    def conditions(self) -> list[Number]:
        """Those that some call could fail."""
        found = (self.simplified(each) for each in dict.fromkeys(self._conditions))
        plain = (each.replace(ToFloat, lambda size: size) for each in found)
        left = [c for c in dict.fromkeys(map(_by_residues, plain)) if c != sympy.true]
        return _strongest(left)


def _strongest(conditions: list[Number]) -> list[Number]:
    """Of several lower bounds on one integer, only the highest."""
    found: dict[Number, Number] = {}
    for condition in conditions:
        excess = None
        if isinstance(condition, sympy.Ge | sympy.Gt | sympy.Le | sympy.Lt):
            excess = condition.gts - condition.lts
        if excess is None or not excess.is_integer:
            found[condition] = None
            continue
        is_strict = isinstance(condition, sympy.Gt | sympy.Lt)
        constant, rest = (excess - int(is_strict)).as_coeff_Add()
        found[rest] = max(found.get(rest, -constant), -constant)
    bounds = [k if least is None else sympy.Ge(k, least) for k, least in found.items()]
    return [each for each in bounds if each != sympy.true]


def excludes_tiny_size(condition: Number) -> bool:
    """Torch's decompositions ask this only to broadcast, or to skip work."""
    if isinstance(condition, sympy.And | sympy.Or):
        return all(map(excludes_tiny_size, condition.args))
    if not isinstance(condition, sympy.Ne):
        return False
    of_sizes = all(symbol.is_nonnegative for symbol in condition.free_symbols)
    return of_sizes and (condition.rhs in (0, 1) or condition.lhs in (0, 1))


def _by_residues(condition: Number) -> Number:
    """Proves `D // 2 <= D`, and sees `D % 2 == 0` in `D // 2 == D - D // 2`."""
    divisors = [each.args[1] for each in condition.atoms(FloorDiv, Mod, PythonMod)]
    if not divisors or not all(each.is_Integer and each > 0 for each in divisors):
        return condition
    symbols, modulus = list(condition.free_symbols), math.lcm(*map(int, divisors))
    if modulus ** len(symbols) > _MOST_RESIDUES:
        return condition
    if not all(symbol.is_integer for symbol in symbols):
        return condition
    answers = []
    for residues in itertools.product(range(modulus), repeat=len(symbols)):
        case = {s: modulus * s + r for s, r in zip(symbols, residues)}
        found = condition.xreplace(case)
        if found.is_Relational:
            found = found.func(sympy.expand(found.lhs - found.rhs), 0)
        answers.append(found)
    if all(answer == sympy.true for answer in answers):
        return sympy.true
    if len(symbols) == 1 and answers == [sympy.true] + [sympy.false] * (modulus - 1):
        return sympy.Eq(PythonMod(symbols[0], modulus), 0)
    return condition
