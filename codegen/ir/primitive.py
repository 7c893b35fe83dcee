"""What one row of the table of primitives holds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

from runtime.dtypes import Kind

_KINDS: tuple[Kind, ...] = ("bool", "int", "float")


def widest(kinds: Iterable[Kind]) -> Kind:
    return max(kinds, key=_KINDS.index)


class Typing(Enum):
    """How a primitive converts its operands, and what it gives."""

    FLOAT = "floats give a float"
    NUMERIC = "floats give a float; integers and bools give an integer"
    ORDERED = "floats, integers and bools give their own kind"
    COMPARE = "numbers give a bool"
    PREDICATE = "floats give a bool"
    LOGICAL = "truth values give a bool"
    BITWISE = "integers give an integer; bools give a bool"
    INTEGER = "integers give an integer"

    def operand_kind(self, given: Iterable[Kind]) -> Kind:
        """The kind that operands of these kinds are converted to."""
        if self in (Typing.FLOAT, Typing.PREDICATE):
            return "float"
        if self is Typing.LOGICAL:
            return "bool"
        kind = widest(given)
        if kind == "bool" and self not in (Typing.BITWISE, Typing.ORDERED):
            return "int"
        return kind


@dataclass(frozen=True)
class Primitive:
    """A pointwise function. Rows that share a name differ in `fixed`.

    `cpp`, `cpp_int` and `torch` are format strings over the operands' names.
    `formula` and `derivatives` are written in the formula language; a derivative
    also sees `grad` and `result`, and gives that operand's gradient.
    """

    key: str
    # Torch's signature, as in `gelu(input, approximate='none')`.
    call: str
    typing: Typing
    torch: str
    # One of the two: C++ that serves scalars and vectors alike, or a definition.
    cpp: str | None = None
    formula: str | None = None
    # The C++ for integer operands, where it differs.
    cpp_int: str | None = None
    # Operands left out have no gradient, unless `formula` gives them one.
    derivatives: Mapping[str, str] = field(default_factory=dict)
    # Parameters that are no operands, with the literal that selects this row.
    fixed: Mapping[str, str | bool | None] = field(default_factory=dict)
    aliases: tuple[str, ...] = ()
    # Roughly, vector instructions: the planner hoists and keeps what is expensive.
    cost: int = 1
    # The operand that must not be zero when the operands are integers.
    divisor: str | None = None
    # The dtype that holds its result, if that has another kind than its operands.
    gives: str | None = None

    @cached_property
    def name(self) -> str:
        return self.call.partition("(")[0]

    @cached_property
    def parameters(self) -> dict[str, str | None]:
        """Each parameter's name, and the source of its default."""
        inside = self.call.partition("(")[2].removesuffix(")")
        pairs = (part.strip().partition("=") for part in inside.split(","))
        return {name: default or None for name, _, default in pairs}

    @cached_property
    def operands(self) -> tuple[str, ...]:
        return tuple(name for name in self.parameters if name not in self.fixed)
