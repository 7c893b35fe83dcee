"""Parses a formula's text, and points back into it."""

from __future__ import annotations

import ast
import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TypeGuard

from codegen import limits
from codegen.errors import Location, Text

# Text that other languages have, and what a formula writes for it.
_FOREIGN = {
    r"&&|\|\|": "write `&` and `|` for tensors, `and` and `or` for scalars",
    r"!(?!=)": "write `~` for tensors, `not` for scalars",
    r"\?": "write `where(condition, a, b)`, or `a if condition else b` for scalars",
    r"\belse\s+if\b": "write `elif`",
    r"^\s*//|/\*": "comments start with `#`",
    r"\b\d+\.?\d*f\b": "numbers have no suffix",
    r"\b(?!0[xXbBoO])\d+(?![eE][-+\d])[A-Za-z]": "a product needs its `*`",
}


class FormulaError(Exception):
    def __init__(self, location: Location, message: str) -> None:
        super().__init__(message)
        self.location = location
        self.message = message


@dataclass(frozen=True)
class Source:
    text: Text

    @cached_property
    def _lines(self) -> list[tuple[int, str]]:
        found = re.finditer(r"[^\r\n]*(?:\r\n|\r|\n|$)", self.text.value)
        return [(line.start(), line.group()) for line in found]

    def _offset(self, line: int, utf8_column: int) -> int:
        start, text = self._lines[min(line, len(self._lines)) - 1]
        return start + len(text.encode()[:utf8_column].decode(errors="ignore"))

    def _span(self, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
        end = self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        return self._offset(node.lineno, node.col_offset), end

    def quote(self, node: ast.expr) -> str:
        start, end = self._span(node)
        return " ".join(self.text.value[start:end].split())

    def is_parenthesised(self, node: ast.expr) -> bool:
        start, end = self._span(node)
        before, after = self.text.value[:start], self.text.value[end:]
        return before.rstrip().endswith("(") and after.lstrip().startswith(")")

    def locate(self, node: ast.expr | ast.stmt | ast.keyword | None) -> Location:
        return self.text.locate(*(self._span(node) if node else ()))

    def error(
        self, node: ast.expr | ast.stmt | ast.keyword | None, message: str
    ) -> FormulaError:
        return FormulaError(self.locate(node), message)

    @cached_property
    def statements(self) -> list[ast.stmt]:
        if len(self.text.value) > limits.FORMULA_CHARACTERS:
            most = limits.FORMULA_CHARACTERS
            raise self.error(None, f"a formula may have at most {most:,} characters")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                module = ast.parse(self.text.value)
        except SyntaxError as error:
            line = min(error.lineno or 1, len(self._lines))
            start, text = self._lines[line - 1]
            column = (error.offset or len(text) + 1) - 1
            start += min(column, len(text.rstrip()))
            hints = (hint for sign, hint in _FOREIGN.items() if re.search(sign, text))
            message = "; ".join([error.msg.partition("; ")[0], *hints][:2])
            raise FormulaError(self.text.locate(start, start + 1), message) from None
        except ValueError as error:
            raise self.error(None, str(error)) from None
        except (RecursionError, MemoryError):
            raise self._too_deep() from None
        if _nesting(module) > limits.FORMULA_NESTING:
            raise self._too_deep()
        if not module.body:
            raise self.error(None, "the formula is empty")
        return module.body

    @property
    def expression(self) -> ast.expr:
        first, *rest = self.statements
        if rest or not isinstance(first, ast.Expr):
            hint = "; compare with `==`" if isinstance(first, ast.Assign) else ""
            raise self.error(first, f"expected one expression{hint}")
        return first.value

    def _too_deep(self) -> FormulaError:
        return self.error(
            None,
            f"this passes the limit of {limits.FORMULA_NESTING} levels of nesting, or "
            "has thousands of terms; name its parts with assignments",
        )


def assigned_names(root: ast.AST) -> list[str]:
    found = []
    for node in ast.walk(root):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.FunctionDef(name=name):
                found.append(name)
            case ast.Subscript(
                value=ast.Name(id=name), slice=ast.Name(), ctx=ast.Store()
            ):
                found.append(name)
            case ast.arg(arg=name):
                found.append(name)
            case ast.alias(name=module, asname=alias):
                found.append(alias or module)
    return found


def is_write(target: ast.AST, counter: str | None) -> TypeGuard[ast.Subscript]:
    """Whether it assigns to brackets that are not the step `counter` of a loop."""
    match target:
        case ast.Subscript(slice=ast.Name(id=name), ctx=ast.Store()):
            return name != counter
    return isinstance(target, ast.Subscript) and isinstance(target.ctx, ast.Store)


def is_bitwise(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(
        node.op, ast.BitAnd | ast.BitOr | ast.BitXor
    )


def _nesting(module: ast.Module) -> int:
    """`a + b + c` is one level, however many terms it has."""
    deepest, pending = 0, list[tuple[ast.AST, int]]([(module, 0)])
    while pending:
        node, depth = pending.pop()
        deepest = max(deepest, depth)
        chained = node.left if isinstance(node, ast.BinOp) else None
        for child in ast.iter_child_nodes(node):
            flat = child is chained and isinstance(child, ast.BinOp)
            pending.append((child, depth + (not flat)))
    return deepest


def is_within(place: ast.expr) -> TypeGuard[ast.Call]:
    match place:
        case ast.Call(func=ast.Name(id="within")):
            return True
    return False
