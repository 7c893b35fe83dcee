"""The statements and expressions of a call program.

Its functions and methods have the same names in C++ and in Python: see
include/opmill/{call,sizes}.h, and runtime/ops/{call,sizes}.py.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

from codegen.ir.graph import Node
from codegen.plan.model import Operand, Stage


@dataclass(frozen=True, eq=False)
class Variable:
    """Each language names it as near to `wish` as it can. Only C++ needs its `type`."""

    wish: str
    type: str


@dataclass(frozen=True)
class Field:
    owner: Expression
    name: str


@dataclass(frozen=True)
class Invoke:
    """A method of `owner`, or without one a helper function."""

    owner: Expression | None
    name: str
    args: tuple[Expression, ...]


@dataclass(frozen=True)
class Unary:
    """Symbols are Python's."""

    symbol: str
    operand: Expression


@dataclass(frozen=True)
class Binary:
    left: Expression
    symbol: str
    right: Expression


@dataclass(frozen=True)
class Either:
    condition: Expression
    then: Expression
    otherwise: Expression


@dataclass(frozen=True)
class Address:
    """A tensor, where C++ takes a pointer to it."""

    tensor: Variable


@dataclass(frozen=True)
class Dtype:
    name: str


@dataclass(frozen=True)
class Enumerator:
    """Only the launching part of a program, which is C++, has these."""

    type: str
    name: str


@dataclass(frozen=True)
class Items:
    items: tuple[Expression, ...]


# A `Node` is a part of the user's formulas that holds only scalars and sizes.
Expression: TypeAlias = (
    Variable
    | Field
    | Invoke
    | Unary
    | Binary
    | Either
    | Address
    | Dtype
    | Enumerator
    | Items
    | Node
    | int
    | str
)


@dataclass(frozen=True)
class Comment:
    text: str


@dataclass(frozen=True)
class Let:
    """A `pure` one is left out if nothing reads its variable."""

    variable: Variable
    value: Expression
    pure: bool = False


@dataclass(frozen=True)
class Assign:
    target: Variable | Field
    value: Expression


@dataclass(frozen=True)
class Require:
    """Each `{}` of the message shows one of the values."""

    condition: Expression
    message: str
    values: tuple[Expression, ...] = ()
    index_error: bool = False


@dataclass(frozen=True)
class Do:
    action: Invoke


@dataclass(frozen=True)
class If:
    condition: Expression
    then: Sequence[Statement]
    otherwise: Sequence[Statement] = ()


@dataclass(frozen=True)
class Repeat:
    times: int
    body: Sequence[Statement]


@dataclass(frozen=True)
class Return:
    pass


@dataclass(frozen=True)
class Use:
    """An operand, with the variables of its tensor and of its axes."""

    operand: Operand
    tensor: Variable | None
    axes: Items
    fixed: Items
    indexed: Items
    cuts: Items


@dataclass(frozen=True)
class Blocking:
    """As in opmill/call.h. A field that is left out is 0."""

    fields: Mapping[str, Expression]


@dataclass(frozen=True)
class Launch:
    """With a `variable` it does not run yet: each `Run` of that variable runs it."""

    stage: Stage
    name: str
    number: int
    kept: Items
    looped: Items
    loops_last_axis: bool
    uses: Sequence[Use]
    blockings: Sequence[Blocking] = ()
    magnitudes: Sequence[Node] = ()
    loops: Sequence[Expression] = ()
    combined: Expression = 0
    variable: Variable | None = None
    defers: bool = False


@dataclass(frozen=True)
class Run:
    launch: Variable


Statement: TypeAlias = (
    Comment | Let | Assign | Require | Do | If | Repeat | Return | Launch | Run
)

CALL = Variable("call", "Call&")


def call(method: str, *args: Expression) -> Invoke:
    return Invoke(CALL, method, args)


def helper(name: str, *args: Expression) -> Invoke:
    return Invoke(None, name, args)


def joined(symbol: str, operands: Sequence[Expression], empty: int = 0) -> Expression:
    if not operands:
        return empty
    return reduce(lambda left, right: Binary(left, symbol, right), operands)


def guarded(conditions: Sequence[Expression], body: list[Statement]) -> list[Statement]:
    return [If(joined("and", conditions), body)] if conditions and body else body
