"""Spells a call program's expressions, for a template to lay out its statements."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, assert_never

from codegen.call.model import (
    CALL,
    Address,
    Assign,
    Binary,
    Comment,
    Do,
    Dtype,
    Either,
    Enumerator,
    Expression,
    Field,
    If,
    Invoke,
    Items,
    Launch,
    Let,
    Repeat,
    Require,
    Return,
    Run,
    Statement,
    Unary,
    Variable,
)
from codegen.call.names import Names
from codegen.ir.graph import Node

# A statement's `kind`, and its parts as text.
Printed = dict[str, Any]

_LOGICAL = ("and", "or")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


class Printer:
    """A subclass has what one language spells its own way."""

    symbols: Mapping[str, str] = {}
    either: str
    items: str
    address: str

    def __init__(self, names: Names, new_name: Callable[[str], str]) -> None:
        self.names, self._new_name = names, new_name
        self._spelled = {CALL: "call"}
        # The names of the variables that are read, and of those that change.
        self.read: set[str] = set()
        self.assigned: set[str] = set()
        # What a formula needs before the statement that it stands in.
        self.lines: list[str] = []

    def literal(self, value: int | str) -> str:
        raise NotImplementedError

    def dtype(self, name: str) -> str:
        raise NotImplementedError

    def function(self, name: str) -> str:
        raise NotImplementedError

    def formula(self, node: Node) -> str:
        raise NotImplementedError

    def test(self, condition: Expression) -> str:
        """The condition of a `Require`, as the template wants it."""
        return self.spell(condition)

    def launch(self, launch: Launch) -> Printed:
        raise NotImplementedError

    def name(self, variable: Variable) -> str:
        if variable not in self._spelled:
            self._spelled[variable] = self._new_name(variable.wish)
        return self._spelled[variable]

    def spell(self, value: Expression) -> str:
        match value:
            case Variable():
                self.read.add(name := self.name(value))
                return name
            case Field():
                return f"{self.spell(value.owner)}.{value.name}"
            case Invoke(None, name, args):
                return f"{self.function(name)}({self.listed(args)})"
            case Invoke(owner, name, args):
                assert owner is not None
                return f"{self.spell(owner)}.{name}({self.listed(args)})"
            case Unary(symbol, operand):
                return self.symbols.get(symbol, symbol) + self.operand(operand)
            case Binary(left, symbol, right):
                sides = self.operand(left, symbol), self.operand(right, symbol)
                return f" {self.symbols.get(symbol, symbol)} ".join(sides)
            case Either(condition, then, otherwise):
                arms = self.operand(then), self.operand(otherwise)
                return self.either.format(self.operand(condition, "or"), *arms)
            case Address():
                return self.address.format(self.spell(value.tensor))
            case Enumerator():
                return f"{value.type}::{value.name}"
            case Dtype():
                return self.dtype(value.name)
            case Items():
                return self.items.format(self.listed(value.items))
            case Node():
                return self.formula(value)
            case int() | str():
                return self.literal(value)
        assert_never(value)

    def listed(self, values: Iterable[Expression]) -> str:
        return ", ".join(map(self.spell, values))

    def operand(self, value: Expression, symbol: str | None = None) -> str:
        """In parentheses, unless it plainly binds tighter than `symbol`."""
        text = self.spell(value)
        if isinstance(value, Binary):
            chains = value.symbol == symbol and symbol in ("and", "or", "&", "|", "*")
            if chains or (symbol in _LOGICAL and value.symbol in _COMPARISONS):
                return text
        is_compound = isinstance(value, Binary | Either | Node) and " " in text
        return f"({text})" if is_compound else text

    def block(self, statements: Iterable[Statement]) -> list[Printed]:
        outer, printed = self.lines, list[Printed]()
        for statement in statements:
            self.lines = []
            own = {"kind": type(statement).__name__} | self._parts(statement)
            printed += [*({"kind": "Line", "text": text} for text in self.lines), own]
        self.lines = outer
        return printed

    def _parts(self, statement: Statement) -> Printed:
        match statement:
            case Comment(text):
                return {"text": text}
            case Let(variable, value, pure):
                name, text = self.name(variable), self.spell(value)
                return {
                    "name": name,
                    "type": variable.type,
                    "value": text,
                    "pure": pure,
                }
            case Assign(target, value):
                self.assigned.add(name := self.spell(target))
                return {"name": name, "value": self.spell(value)}
            case Require(condition, message, values, index_error):
                return {
                    "test": self.test(condition),
                    "message": self.literal(message),
                    "shown": self.listed(values),
                    "index_error": index_error,
                }
            case Do(action):
                return {"action": self.spell(action)}
            case If(condition, then, otherwise):
                test = self.spell(condition)
                arms = {"then": self.block(then), "otherwise": self.block(otherwise)}
                return {"test": test, **arms}
            case Repeat(times, body):
                return {"times": times, "body": self.block(body)}
            case Return():
                return {}
            case Launch():
                return self.launch(statement)
            case Run(launch):
                return {"name": self.spell(launch)}
        assert_never(statement)
