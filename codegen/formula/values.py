"""What a formula's expressions evaluate to, beside plain nodes."""

from __future__ import annotations

from dataclasses import dataclass

from codegen.formula.kinds import Choice
from codegen.ir.graph import Node


@dataclass(frozen=True)
class Maybe:
    """A value that exists only where `given` holds: an optional, or `None` itself.

    An `unassigned` one is a local that only one arm of an `if` has set.
    """

    node: Node
    given: Node
    unassigned: bool = False


@dataclass(frozen=True)
class StringArgument:
    name: str


@dataclass(frozen=True)
class DimList:
    """An argument that is a list of numbers. An `int[]` can stand for axes."""

    name: str


@dataclass(frozen=True)
class DtypeValue:
    """A dtype's name, or `@name` for a tensor argument's dtype or a `ScalarType`."""

    name: str


@dataclass(frozen=True)
class Option:
    """A `Generator`, or an argument that places the results."""

    name: str


@dataclass(frozen=True)
class Selection:
    value: Node
    mask: Node


@dataclass(frozen=True)
class Empty:
    pass


@dataclass(frozen=True)
class Broken:
    """What a name holds when the line that assigns it has a mistake."""


Named = StringArgument | DimList | Option
_Single = Node | Maybe | Named | DtypeValue | Selection | Empty | Broken | str
Value = _Single | tuple["Value", ...]


class Reported(Exception):
    """There is no value, because of a mistake that is noted already."""


class Undecided(Exception):
    """The formula's stages depend on `condition`: run it again for each answer."""

    def __init__(self, condition: Node) -> None:
        super().__init__()
        self.condition = condition


class UndecidedKind(Exception):
    """The same, for a number that may be an integer or a float."""

    def __init__(self, choice: Choice) -> None:
        super().__init__()
        self.choice = choice
