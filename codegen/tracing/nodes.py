"""Expressions as they are printed: with their axes named, and equal ones shared."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import sympy

from codegen.tracing.errors import TraceError
from codegen.tracing.sizes import Number

# Each operator's symbol, and how tightly it binds in Python.
_OPERATORS = {
    "or": ("or", 1),
    "and": ("and", 2),
    **{
        n: (s, 3)
        for n, s in zip("eq ne lt le gt ge".split(), "== != < <= > >=".split())
    },
    "bitwise_or": ("|", 4),
    "bitwise_xor": ("^", 5),
    "bitwise_and": ("&", 6),
    "bitwise_left_shift": ("<<", 7),
    "bitwise_right_shift": (">>", 7),
    "add": ("+", 8),
    "sub": ("-", 8),
    "mul": ("*", 9),
    "div": ("/", 9),
    "floor_divide": ("//", 9),
    "remainder": ("%", 9),
    "pow": ("**", 11),
}
_PREFIXES = {"neg": "-", "bitwise_not": "~"}
_COMPARISON, _PREFIX, _ATOM = 3, 10, 12
_SYMPY_NAMES = {
    **dict.fromkeys(("FloorDiv", "CleanDiv"), "floor_divide"),
    **dict.fromkeys(("Mod", "PythonMod"), "remainder"),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), "div"),
    **dict.fromkeys(("Pow", "FloatPow", "PowByNatural"), "pow"),
    "Max": "maximum",
    "Min": "minimum",
    "And": "and",
    "Or": "or",
    "Equality": "eq",
    "Unequality": "ne",
    "StrictLessThan": "lt",
    "LessThan": "le",
    "StrictGreaterThan": "gt",
    "GreaterThan": "ge",
}
_ROUNDINGS = {"FloorToInt": "floor", "CeilToInt": "ceil", "TruncToInt": "trunc"}


@dataclass(eq=False)
class Node:
    """With no `args` it is a word. `[]`, `()`, `=` and `mask` are syntax, the rest calls."""

    op: str
    args: tuple[Node, ...] = ()
    wish: str | None = None

    def spelled(self, names: Mapping[Node, str]) -> str:
        """Written out down to the nodes that have names."""
        return self._spelled(names)[0]

    def _within(self, names: Mapping[Node, str], least: int) -> str:
        text, strength = (names[self], _ATOM) if self in names else self._spelled(names)
        return text if strength >= least else f"({text})"

    def _spelled(self, names: Mapping[Node, str]) -> tuple[str, int]:
        op, args = self.op, self.args
        if not args:
            return op, _PREFIX if op.startswith("-") else _ATOM
        if op in _PREFIXES:
            return _PREFIXES[op] + args[0]._within(names, _PREFIX + 1), _PREFIX
        if op in _OPERATORS and len(args) == 2:
            symbol, strength = _OPERATORS[op]
            left, right = strength + (strength == _COMPARISON), strength + 1
            if op == "pow":
                left, right = _ATOM, _PREFIX
            sides = args[0]._within(names, left), args[1]._within(names, right)
            return f" {symbol} ".join(sides), strength
        listed = [each._within(names, 0) for each in args]
        if op == "=":
            return "=".join(listed), _ATOM
        if op == "mask":
            return f"{args[0]._within(names, _ATOM)}[{listed[1]}]", _ATOM
        opening, closing = (op[0], op[1]) if op in ("[]", "()") else (f"{op}(", ")")
        return opening + ", ".join(listed) + closing, _ATOM

    def below(self, stop: Mapping[Node, Any]) -> Iterator[Node]:
        """The words and named nodes that its text shows."""
        for each in self.args:
            yield from [each] if each in stop or not each.args else each.below(stop)


class Nodes:
    """`made` has each node after its arguments."""

    def __init__(self, name_of: Callable[[sympy.Symbol], str]) -> None:
        self._name_of = name_of
        self.made: dict[tuple[str, tuple[Node, ...]], Node] = {}

    def __call__(self, op: str, *args: Node) -> Node:
        return self.made.setdefault((op, args), Node(op, args))

    def number(self, value: Number) -> Node:
        if not isinstance(value, sympy.Basic):
            return self("pi" if value == math.pi else repr(value))
        if value in (sympy.true, sympy.false):
            return self(str(value))
        if value.is_Symbol:
            return self(self._name_of(value))
        if value.is_Number:
            return self.number(int(value) if value.is_Integer else float(value))
        if value.is_Add:
            return self._sum(value)
        if value.is_Mul:
            return self._product(value)
        name = type(value).__name__
        if value.is_Relational:
            # Each term goes to the side where it is positive.
            terms = sympy.Add.make_args(value.lhs - value.rhs)
            right = -sympy.Add(*(t for t in terms if t.could_extract_minus_sign()))
            value = value.func(value.lhs - value.rhs + right, right, evaluate=False)
            value = value.reversed if value.lhs.is_number else value
            name = type(value).__name__
        args = [self.number(each) for each in value.args]
        if name in ("ToFloat", "Identity"):
            return args[0]
        if name in _ROUNDINGS:
            return self("cast", self(_ROUNDINGS[name], *args), self("int64"))
        if name == "Abs" or name.startswith("OpaqueUnaryFn_"):
            return self(name.removeprefix("OpaqueUnaryFn_").lower(), *args)
        if name not in _SYMPY_NAMES:
            raise TraceError(
                f"`{name}` of a size or a number cannot be said in a formula"
            )
        return reduce(lambda a, b: self(_SYMPY_NAMES[name], a, b), args)

    def _sum(self, value: Number) -> Node:
        def order(term: Number) -> tuple[bool, bool]:
            return term.could_extract_minus_sign(), term.is_number

        first, *rest = sorted(value.args, key=order)
        total = self.number(first)
        for term in rest:
            is_negative = order(term)[0]
            own = self.number(-term if is_negative else term)
            total = self("sub" if is_negative else "add", total, own)
        return total

    def _product(self, value: Number) -> Node:
        if value.args[0] == -1:
            return self("neg", self.number(-value))
        return reduce(lambda a, b: self("mul", a, b), map(self.number, value.args))
