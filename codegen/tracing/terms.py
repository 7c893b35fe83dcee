"""The expressions of a traced formula. Their axes get names only when it is printed."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import sympy

from codegen.formula.pointwise_calls import ROWS
from codegen.ir.primitive import Typing, widest
from codegen.tracing.axes import Axis, Dim, atoms
from codegen.tracing.errors import TraceError
from codegen.tracing.sizes import DEPENDS_ON_VALUES, SELECTED
from runtime.dtypes import Kind

_SERIALS = itertools.count()
_GIVE_BOOLS = (Typing.COMPARE, Typing.PREDICATE, Typing.LOGICAL)


@dataclass(frozen=True)
class Over:
    """Axes that are each an argument of their own, as in `sum(x, A, B)`."""

    axes: Dim


@dataclass(eq=False)
class Term:
    """`op` is a function of the language, or one of these:

    `argument` and `number` hold their name or value; `float` makes an integer a float;
    `position` counts along a `Dim`; `item` picks one of several results.
    An argument is a term, a list of terms, a `Dim`, an `Over`, or text to print as it is.
    """

    op: str
    args: tuple[Any, ...]
    kind: Kind
    axes: frozenset[Axis] = frozenset()
    keywords: dict[str, Any] = field(default_factory=dict)
    has_gradient: bool = False
    # The variable that held it in the traced function.
    name: str | None = None
    serial: int = field(default_factory=_SERIALS.__next__)

    @property
    def operands(self) -> Iterator[Term]:
        for each in (*self.args, *self.keywords.values()):
            for item in each if isinstance(each, list) else [each]:
                if isinstance(item, Term):
                    yield item

    def has(self, axis: Axis) -> bool:
        return axis in atoms(self.axes)

    def is_number(self, value: float) -> bool:
        return self.op == "number" and self.args[0] == value

    def __add__(self, other: Any) -> Term:
        other = number(other)
        if other.is_number(0) or self.is_number(0):
            return self if other.is_number(0) else other
        return apply("add", self, other)

    def __sub__(self, other: Any) -> Term:
        return self if number(other).is_number(0) else apply("sub", self, other)

    def __mul__(self, other: Any) -> Term:
        if self.is_number(0) or number(other).is_number(1):
            return self
        return apply("mul", self, other)

    def __floordiv__(self, other: Any) -> Term:
        is_one = number(other).is_number(1)
        return self if is_one else apply("floor_divide", self, other)

    def __and__(self, other: Term) -> Term:
        return other if self.is_number(True) else apply("bitwise_and", self, other)


def number(value: Any) -> Term:
    if isinstance(value, Term):
        return value
    if isinstance(value, complex):
        raise TraceError("formulas have no complex numbers; use `torch.view_as_real`")
    kind: Kind
    if isinstance(value, sympy.Basic):
        if value.has(SELECTED):
            raise TraceError(DEPENDS_ON_VALUES)
        is_bool = not isinstance(value, sympy.Expr)
        kind = "bool" if is_bool else "int" if value.is_integer else "float"
    else:
        is_bool = isinstance(value, bool)
        kind = "bool" if is_bool else "int" if isinstance(value, int) else "float"
    return Term("number", (value,), kind)


def call(
    op: str,
    *args: Any,
    kind: Kind,
    drops: Iterable[Axis] = (),
    adds: Iterable[Axis] = (),
    **keywords: Any,
) -> Term:
    term = Term(op, args, kind, keywords=keywords)
    held = atoms(axis for operand in term.operands for axis in operand.axes)
    term.axes = frozenset(held).difference(atoms(drops)).union(atoms(adds))
    if kind == "float" and op != "detach":
        term.has_gradient = any(operand.has_gradient for operand in term.operands)
    for each in (*args, *keywords.values()):
        if isinstance(each, tuple | Over):
            for axis in atoms(each.axes if isinstance(each, Over) else each):
                axis.is_named = True
    return term


def apply(op: str, *args: Any, **keywords: Any) -> Term:
    """A pointwise function."""
    operands = [number(each) for each in args]
    named: dict[str, Any] = {
        k: repr(v) if isinstance(v, str) else number(v) for k, v in keywords.items()
    }
    typing = Typing.ORDERED if op == "where" else ROWS[op][0].typing
    if op == "div" and "rounding_mode" in named:
        typing = Typing.NUMERIC
    kinds = [t.kind for t in (*operands, *named.values()) if isinstance(t, Term)]
    kind = "bool" if typing in _GIVE_BOOLS else typing.operand_kind(kinds)
    # Beside a float, an integer needs no conversion.
    if typing is Typing.FLOAT or any(
        each.kind == "float" and each.op != "float" for each in operands
    ):
        operands = [_unconverted(each) for each in operands]
    if op in ("mul", "div") and not named and operands[1].is_number(1):
        if operands[0].kind == "float":
            return operands[0]
    return call(op, *operands, kind=kind, **named)


def _unconverted(term: Term) -> Term:
    return term.args[0] if term.op == "float" else term


def as_float(term: Term) -> Term:
    if term.kind == "float":
        return term
    if term.op == "number" and isinstance(term.args[0], int):
        return number(float(term.args[0]))
    return call("float", term, kind="float")


def detached(term: Term) -> Term:
    if not term.has_gradient:
        return term
    # One `detach` around it all serves for those that `no_grad` has put inside.
    inner = [isinstance(a, Term) and a.op == "detach" and not a.name for a in term.args]
    if any(inner):
        args = (a.args[0] if is_inner else a for a, is_inner in zip(term.args, inner))
        term = replace(term, args=tuple(args), serial=next(_SERIALS))
    return call("detach", term, kind=term.kind)


def position(dim: Dim) -> Term:
    if not atoms(dim):
        return number(0)
    return call("position", dim, kind="int", adds=dim)


def common_kind(terms: Iterable[Term]) -> Kind:
    return widest(term.kind for term in terms)


def are_alike(a: Any, b: Any) -> bool:
    """Whether two terms were computed in the same way."""
    if a is b:
        return True
    if isinstance(a, Term) and isinstance(b, Term):
        if a.op != b.op or len(a.args) != len(b.args) or [*a.keywords] != [*b.keywords]:
            return False
        pairs = zip((*a.args, *a.keywords.values()), (*b.args, *b.keywords.values()))
        return all(are_alike(*pair) for pair in pairs)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return atoms(a) == atoms(b)
    return bool(a == b)


def reachable(roots: Iterable[Term]) -> list[Term]:
    """In the order that they were made, so each comes after its operands."""
    pending, seen = list(roots), set()
    while pending:
        if (term := pending.pop()) not in seen:
            seen.add(term)
            pending += term.operands
    return sorted(seen, key=lambda term: term.serial)
