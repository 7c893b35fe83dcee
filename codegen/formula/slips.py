"""Finds what is legal in a formula's text, but surely not what its writer meant."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from codegen.errors import Location, Text
from codegen.formula.front import PLACE, SEED
from codegen.formula.op import Op
from codegen.formula.patterns import integer_literal, named_axes
from codegen.formula.sizes import sizing_arguments
from codegen.formula.syntax import Source
from codegen.spec.model import OPTIONS

# A key of the entry, a place, and a message.
Slip = tuple[str, Location, str]


def text_slips(op: Op) -> Iterator[Slip]:
    entry, read = op.entry, set[str]()
    texts = [("compute", entry.compute)] if entry.compute else []
    texts += [("backward", text) for text in entry.backward.values()]
    texts += [("checks", check.condition) for check in entry.checks]
    texts += [("tensors", axis.size) for axis in named_axes(entry) if axis.size]
    read.update(name for call in entry.gradient_calls for name in call.saved(()))
    for key, text in texts:
        reader = _Reader(text)
        read |= reader.needs | {each.offsets for each in op.shapes.jagged}
        yield from ((key, at, message) for at, message in reader.slips)
    read.update(each.dtype_class[1:] for each in entry.tensors.values())
    read.update(sizing_arguments(entry).intersection(op.shapes.axes), [SEED, PLACE])
    for name, argument in op.arguments.items():
        if (
            name not in read
            and argument.type not in OPTIONS
            and not entry.dispatch
            and not _gives_a_size(op, name, read)
        ):
            hint = "; pass it on, as `sum(x, dim, keepdim=keepdim)`" * (
                name == "keepdim"
            )
            yield "func", argument.name.locate(), f"`{name}` is never read{hint}"


def _gives_a_size(op: Op, name: str, read: set[str]) -> bool:
    """Whether it is the one tensor to have an axis that the op uses."""
    shapes = op.shapes
    if name not in shapes.arguments:
        return False
    used = read.union(*(type.axes for type in shapes.declared_results.values()))
    own = used & shapes.arguments[name].axes
    others = (type.axes for other, type in shapes.arguments.items() if other in read)
    declared = (type.axes for type in shapes.declared_results.values())
    broadcasts = any(axes & own & set(shapes.dots) for axes in declared)
    return broadcasts or bool(own.difference(*others))


def _loaded(*roots: ast.AST) -> set[str]:
    found = (node for root in roots for node in ast.walk(root))
    return {n.id for n in found if isinstance(n, ast.Name) and type(n.ctx) is ast.Load}


class _Reader:
    """Reads a formula backwards. `needs` are the names that it reads and has not set."""

    def __init__(self, text: Text) -> None:
        self.source = Source(text)
        self.slips: list[tuple[Location, str]] = []
        self.unread: list[ast.Name] = []
        self.needs = self._block(self.source.statements, set())
        continued = self._continued_line()
        for name in self.unread:
            if not continued or name.lineno != continued.lineno:
                self._note(name, f"`{name.id}` is assigned, but never read")
        for statement in self.source.statements:
            for node in ast.walk(statement):
                self._norm(node)

    def _note(self, at: ast.expr | ast.stmt, message: str) -> None:
        self.slips.append((self.source.locate(at), message))

    def _block(self, block: Sequence[ast.stmt], after: set[str]) -> set[str]:
        live = set(after)
        for statement in reversed(block):
            match statement:
                case ast.If(test=test, body=body, orelse=orelse):
                    arms = self._block(body, live) | self._block(orelse, live)
                    live = arms | _loaded(test)
                case ast.For():
                    live = self._loop(statement, live)
                case ast.Return():
                    live = _loaded(statement)
                case _:
                    live = self._assignment(statement, live)
        return live

    def _loop(self, loop: ast.For, after: set[str]) -> set[str]:
        """What one step reads, the one before it must leave."""
        noted = len(self.unread)
        between = after | self._block(loop.body, after)
        del self.unread[noted:]
        return between | self._block(loop.body, between) | _loaded(loop.iter)

    def _assignment(self, statement: ast.stmt, live: set[str]) -> set[str]:
        names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
        targets = [name for name in names if isinstance(name.ctx, ast.Store)]
        self.unread += [t for t in targets if t.id not in live and t.id[0] != "_"]
        assigned = {target.id for target in targets}
        reads_them = isinstance(statement, ast.AugAssign)
        return (live | assigned if reads_them else live - assigned) | _loaded(statement)

    def _continued_line(self) -> ast.stmt | None:
        """The line before a last one that starts with a sign, and was meant to go on."""
        *before, last = self.source.statements
        if not before or not isinstance(last, ast.Expr):
            return None
        text = self.source.quote(last.value)
        dropped = any(name.lineno >= before[-1].lineno for name in self.unread)
        if not (text[0] == "+" or (text[0] == "-" and dropped)):
            return None
        self._note(
            last,
            "this line is the result by itself, and does not continue the one above; "
            "put parentheses around an expression of several lines",
        )
        return before[-1]

    def _norm(self, node: ast.AST) -> None:
        match node:
            case ast.Call(func=ast.Name(id="norm"), args=[_, second, *_]):
                is_p = isinstance(second, ast.Name) and second.id in ("p", "ord")
                if is_p or integer_literal(second) in (1, 2):
                    word = self.source.quote(second)
                    self._note(
                        second,
                        f"this picks an axis, where torch's `norm` takes `p`; "
                        f"write `p={word}` or `dim={word}`",
                    )
