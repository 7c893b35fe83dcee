"""Spells an op's call program in Python, for fake tensors and for the reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from codegen.call.model import Binary
from codegen.call.names import Names
from codegen.call.program import call_program
from codegen.call.solver import escaped
from codegen.emit.call_printer import Printed, Printer
from codegen.emit.python_body import ATOM, COMPARE, OPERATORS, Value
from codegen.emit.python_scalars import ScalarBody, with_plain_scalars
from codegen.emit.python_text import Imports, Variables, annotation
from codegen.ir.graph import Node
from codegen.ir.nodes import Check
from codegen.plan.model import Plan


class PythonProgram(NamedTuple):
    name: str
    parameters: str
    body: list[Printed]
    read: set[str]


def python_program(plan: Plan, imports: Imports) -> PythonProgram:
    names, body = call_program(plan, launches=False)
    printer = _Python(names, imports)
    parameters = [f"call: {imports['Call']}"] + [
        f"{printer.name(variable)}: {annotation(plan.op.arguments[name], imports)}"
        for name, variable in names.scalars.items()
    ]
    name = f"_{plan.op.name}_program"
    return PythonProgram(name, ", ".join(parameters), printer.block(body), printer.read)


class _Formulas(ScalarBody):
    def __init__(self, printer: _Python) -> None:
        super().__init__(printer.names.op, printer.imports, printer.variables, "call")
        self.printer = printer

    def argument(self, name: str) -> str:
        return self.printer.spell(self.printer.names.scalars[name])

    def present(self, name: str) -> Value:
        return Value(f"{self.argument(name)} is not None", COMPARE)

    def spell(self, node: Node, args: Sequence[Value]) -> Value:
        if isinstance(node, Check):
            message = ascii(escaped(node.fault.message))
            self.lines.append(f"call.require({args[1].text}, {message})")
            return args[0]
        if (shared := self.printer.names.leaf(node)) is None:
            return super().spell(node, args)
        binds = OPERATORS[shared.symbol] if isinstance(shared, Binary) else ATOM
        return Value(self.printer.spell(shared), binds)


class _Python(Printer):
    symbols = {"not": "not "}
    either, items, address = "{1} if {0} else {2}", "[{}]", "{}"

    def __init__(self, names: Names, imports: Imports) -> None:
        self.imports, self.variables = imports, Variables(["call", "range"])
        super().__init__(names, self.variables.new)

    def literal(self, value: int | str) -> str:
        return ascii(value)

    def dtype(self, name: str) -> str:
        return f"{self.imports['torch']}.{name}"

    def function(self, name: str) -> str:
        return f"{self.imports['sizes']}.{name}"

    def formula(self, node: Node) -> str:
        body = _Formulas(self)
        (value,) = body.evaluate(with_plain_scalars([node], {}), {})
        self.lines += body.lines
        return value.text
