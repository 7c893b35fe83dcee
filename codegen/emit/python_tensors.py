"""Spells a graph in plain torch, over the `Frame` of runtime/ops/frame.py."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import assert_never

from codegen.emit.python_body import ATOM, COMPARE, SIGN, Value, binary
from codegen.emit.python_scalars import (
    ScalarBody,
    operator_of,
)
from codegen.emit.python_text import Imports, Variables
from codegen.formula.op import Op, gradient_name
from codegen.ir.graph import NO_AXES, Node
from codegen.ir.kernel_nodes import KernelValue
from codegen.ir.nodes import (
    Apply,
    Bits,
    Broadcast,
    CallValue,
    Cast,
    Check,
    Choice,
    Const,
    Convert,
    Detach,
    Hold,
    Position,
    Tensor,
)
from codegen.ir.structural import Structural, closed

# Torch refuses to differentiate this; our derivative is zero.
_SPELLINGS = {"heaviside": "torch.heaviside({input}.detach(), {values}.detach())"}
_NEVER_TENSORS = Const | CallValue | KernelValue


class TensorBody(ScalarBody):
    """`tensors` has the variable of each result and of each result's gradient."""

    def __init__(
        self,
        op: Op,
        imports: Imports,
        variables: Variables,
        frame: str,
        tensors: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(op, imports, variables, frame)
        self.tensors = tensors or {}
        # Written arguments whose old values must outlive the write.
        self.kept: set[str] = set()
        types = op.shapes.arguments.values()
        broadcasts = sum(not type.axes.isdisjoint(op.shapes.dots) for type in types) > 1
        self._broadcast = frozenset(op.shapes.dots) if broadcasts else NO_AXES

    @property
    def call(self) -> str:
        return f"{self.owner}.call"

    def argument(self, name: str) -> str:
        return self.tensors.get(name, name)

    def present(self, name: str) -> Value:
        return Value(f"{self.argument(name)} is not None", COMPARE)

    def method(self, name: str, *args: str) -> str:
        return f"{self.owner}.{name}({', '.join(args)})"

    def as_tensor(self, value: Value, node: Node) -> Value:
        if value.tensor:
            return value
        kind = [] if node.kind == "float" else [repr(node.kind)]
        return Value(self.method("tensor", value.text, *kind), tensor=True)

    def expanded(self, value: Value, node: Node, axes: Iterable[str]) -> Value:
        value, lacking = self.as_tensor(value, node), set(axes) - value.full
        if not lacking:
            return value
        text = self.method("spread", value.text, *map(repr, sorted(lacking)))
        return Value(text, ATOM, True, value.full | lacking, value.fresh)

    def result(
        self, node: Node, text: str, args: Sequence[Value], *fills: str
    ) -> Value:
        """A new tensor, of full size along `fills` and wherever one of `args` is."""
        full = NO_AXES.union(*(arg.full for arg in args)) & node.axes
        return Value(text, ATOM, True, full.union(fills))

    def spell(self, node: Node, args: Sequence[Value]) -> Value:
        if isinstance(node, Check) and node.fault.axis:
            fault = repr(node.fault.axis), ascii(node.fault.message)
            index = self.as_tensor(args[0], node) if args[1:] else args[0]
            unless = (f"unless={skipped.text}" for skipped in args[1:])
            text = self.method("checked_index", index.text, *fault, *unless)
            return index._replace(text=text, binds=ATOM)
        if (
            node.uniform
            and not isinstance(node, Bits)
            and not any(a.tensor for a in args)
        ):
            return super().spell(node, args)
        node = closed(node)
        match node:
            case Structural():
                return node.in_torch(self, args)
            case Tensor():
                return self._load(node.name, node)
            case Position():
                text = self.method("arange", *map(repr, node.order))
                return self.result(node, text, args, *node.order)
            case Apply():
                text, binds, *_ = self._pointwise(node, args)
                if node.primitive.gives and node.kind == "float":
                    text += f".to({self.owner}.dtype)"
                return self.result(node, text, args)._replace(binds=binds)
            case Choice():
                return self.result(node, self._where(node, args), args)
            case Bits():
                text = self.method("bits", args[0].text, repr(node.name))
                return self.result(node, text, args)
            case Hold():
                x = self.as_tensor(args[0], node)
                return x._replace(text=self.method("held", x.text), binds=ATOM)
            case Broadcast():
                return self.as_tensor(args[0], node)
            case Detach() | Convert() | Cast() | Check():
                return self._of_one(node, args)
        if isinstance(node, _NEVER_TENSORS):
            raise AssertionError(f"{node} is no tensor")
        assert_never(node)

    def _of_one(
        self, node: Detach | Convert | Cast | Check, args: Sequence[Value]
    ) -> Value:
        x = self.as_tensor(args[0], node.args[0])
        match node:
            case Detach():
                text = f"{x.within(ATOM)}.detach()"
            case Convert():
                forms = {"float": f"to({self.owner}.dtype)", "int": "long()"}
                text = f"{x.within(ATOM)}.{forms.get(node.kind, 'bool()')}"
                return Value(text, ATOM, True, x.full)
            case Cast():
                text = self.method("cast", x.text, repr(node.dtype))
            case Check():
                ok, message = self.as_tensor(args[1], node.args[1]), node.fault.message
                kind = ["index_error=True"] * node.fault.index_error
                text = self.method("checked", x.text, ok.text, ascii(message), *kind)
        return x._replace(text=text, binds=ATOM)

    def _load(self, name: str, node: Node) -> Value:
        variable = self.argument(name)
        if name not in self.op.arguments:
            place = self.op.result_names.index(name.removeprefix(gradient_name("")))
            text = self.method("load_result", str(place), variable)
            return Value(text, ATOM, True, NO_AXES, False)
        argument = self.op.arguments[name]
        text = self.method("load", repr(name), variable)
        text += ".detach()" if argument.written and self.op.result_names else ""
        text += ".clone()" if name in self.kept else ""
        # A gradient may read an absent argument, which loads as a 0-d zero.
        unsure = node.axes if argument.optional and self.tensors else self._broadcast
        return Value(text, ATOM, True, node.axes - unsure, name in self.kept)

    def _pointwise(self, node: Apply, args: Sequence[Value]) -> Value:
        key, row = node.key, node.primitive
        if not any(arg.tensor for arg in args):
            args = [self.as_tensor(args[0], node.args[0]), *args[1:]]
        if key == "neg":
            return Value(f"-{args[0].within(SIGN + 1)}", SIGN)
        if symbol := operator_of(key):
            return binary(args[0], symbol, args[1])
        template = self.imports.qualify(_SPELLINGS.get(key, row.torch))
        numbers = all(
            not arg.tensor
            for name, arg in zip(row.operands, args)
            if row.parameters[name]
        )
        texts = {}
        for name, operand, arg in zip(row.operands, node.args, args, strict=True):
            if not (numbers and row.parameters[name]):
                arg = self.as_tensor(arg, operand)
            field = f"{{{name}}}"
            if template.count(field) > 1:
                arg = self.named(arg)
            alone = any(
                f"{before}{field}{after}" in template
                for before in ("(", ", ", "=")
                for after in (",", ")")
            )
            texts[name] = arg.text if alone else arg.within(ATOM)
        return Value(template.format(**texts))

    def _where(self, node: Node, args: Sequence[Value]) -> str:
        test, a, b = self.as_tensor(args[0], node.args[0]), args[1], args[2]
        # Torch takes a number for one arm, unless it could overflow the other's dtype.
        if not a.tensor and not (b.tensor and _is_modest(node.args[1])):
            a = self.as_tensor(a, node)
        if not _is_modest(node.args[2]):
            b = self.as_tensor(b, node)
        return f"{self.imports['torch']}.where({test.text}, {a.text}, {b.text})"


def _is_modest(node: Node) -> bool:
    return isinstance(node, Const) and not 6e4 < abs(node.value) < float("inf")
