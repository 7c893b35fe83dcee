"""Spells the nodes that hold only sizes and scalars, as Python numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import assert_never

from codegen.emit.python_body import (
    ATOM,
    CHOICE,
    COMPARE,
    NOT,
    OPERATORS,
    OR,
    SIGN,
    Body,
    Value,
    binary,
)
from codegen.emit.python_text import Imports, Variables, literal, tuple_of
from codegen.formula.expand import expand
from codegen.formula.op import Op
from codegen.ir.graph import Names, Node, rewrite, walk
from codegen.ir.kernel_nodes import KernelValue
from codegen.ir.nodes import (
    Apply,
    Bits,
    Broadcast,
    Cast,
    Check,
    Choice,
    Const,
    Convert,
    Detach,
    DtypeIs,
    DtypeOf,
    Hold,
    IsInteger,
    IsSeparate,
    IsWhole,
    ItemOf,
    LengthOf,
    Position,
    Present,
    Scalar,
    Size,
    Tensor,
    TextIs,
)
from codegen.ir.primitives import PRIMITIVES
from codegen.ir.structural import Structural, closed

# The primitives that runtime/ops/scalars.py has.
_HELPED = {"div", "floor_divide", "remainder", "pow", "sqrt", "rsqrt", "reciprocal"}
_HELPED |= {"maximum", "minimum"}
_SYMBOLS = {"logical_and": "and", "logical_or": "or", "logical_xor": "!="}
_NEVER_NUMBERS = (
    Tensor
    | Position
    | Bits
    | Detach
    | Hold
    | Broadcast
    | IsSeparate
    | Structural
    | KernelValue
)


def operator_of(key: str) -> str | None:
    """The symbol of a primitive that torch spells with an operator."""
    words = PRIMITIVES[key].torch.split()
    is_infix = len(words) == 3 and words[0].startswith("{") and words[1] in OPERATORS
    return words[1] if is_infix else None


def with_plain_scalars(roots: Sequence[Node], names: Names) -> list[Node]:
    """`roots`, with no defined primitive left among the sizes and scalars."""

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if node.uniform and isinstance(node, Apply) and node.primitive.formula:
            return expand([node], names, lambda row: True)[0]
        return node.with_args(args)

    return rewrite(roots, rule, names)


class ScalarBody(Body):
    """Reads sizes and arguments from `owner`, a `Call`."""

    def __init__(
        self, op: Op, imports: Imports, variables: Variables, owner: str
    ) -> None:
        super().__init__(imports, variables)
        self.op, self.owner = op, owner

    @property
    def call(self) -> str:
        return self.owner

    def argument(self, name: str) -> str:
        return f"{self.owner}[{name!r}]"

    def present(self, name: str) -> Value:
        return Value(f"{self.owner}.given({name!r})")

    def helper(self, name: str, *args: str) -> Value:
        return Value(f"{self.imports['scalars']}.{name}({', '.join(args)})")

    def spell(self, node: Node, args: Sequence[Value]) -> Value:
        node = closed(node)
        match node:
            case Const():
                text = literal(node.value, self.imports)
                return Value(text, SIGN if text.startswith("-") else ATOM)
            case Scalar():
                argument, value = self.op.arguments[node.name], self.argument(node.name)
                if argument.optional:
                    value = self.helper("or_zero", value).text
                is_scalar = argument.type == "Scalar"
                return (
                    self.helper(f"as_{node.kind}", value) if is_scalar else Value(value)
                )
            case IsInteger():
                number = self.helper("or_zero", self.argument(node.name))
                return self.helper("is_integer", number.text)
            case IsWhole():
                return Value(
                    f"{self.call}.is_whole({', '.join(map(repr, node.names))})"
                )
            case Present():
                return self.present(node.name)
            case TextIs():
                return Value(f"{self.argument(node.name)} == {node.text!a}", COMPARE)
            case DtypeOf():
                return Value(f"{self.call}.dtype({'@' + node.name!r})")
            case DtypeIs():
                dtypes = tuple_of(f"{self.imports['torch']}.{d}" for d in node.dtypes)
                own = f"{self.call}.dtype({'@' + node.name!r})"
                return Value(f"{own} in {dtypes}", COMPARE)
            case LengthOf():
                return Value(
                    f"{self.imports['sizes']}.length_of({self.argument(node.name)})"
                )
            case ItemOf():
                listed = self.argument(node.name)
                return Value(f"{self.imports['sizes']}.item_of({listed}, {node.place})")
            case Size():
                return Value(f"{self.owner}.size({', '.join(map(repr, node.of))})")
            case Convert():
                return self._convert(node, args[0])
            case Choice():
                test, a, b = (arg.within(OR) for arg in args)
                return Value(f"{a} if {test} else {b}", CHOICE)
            case Check():
                message = ascii(f"{self.op.name}: {node.fault.message}")
                return self.helper("checked", args[0].text, args[1].text, message)
            case Cast():
                dtype = f"{self.call}.dtype({node.dtype!r})"
                return self.helper("cast", args[0].text, dtype)
            case Apply():
                return self._apply(node, args)
        if isinstance(node, _NEVER_NUMBERS):
            raise AssertionError(f"{node} is no Python number")
        assert_never(node)

    def _convert(self, node: Node, value: Value) -> Value:
        if node.kind == "bool":
            return binary(value, "!=", Value("0"))
        if node.args[0].kind == "bool":
            one, zero = ("1", "0") if node.kind == "int" else ("1.0", "0.0")
            return Value(f"{one} if {value.within(OR)} else {zero}", CHOICE)
        if node.kind == "int":
            return self.helper("cast", value.text, f"{self.imports['torch']}.int64")
        return self.helper("as_float", value.text)

    def _apply(self, node: Apply, args: Sequence[Value]) -> Value:
        key, row = node.key, node.primitive
        texts = [arg.text for arg in args]
        if key in _HELPED and node.kind != "bool":
            return self.helper(key, *texts)
        if key == "logical_not" and args[0].text.endswith(" is not None"):
            if isinstance(node.args[0], Present):
                return Value(args[0].text.removesuffix("not None") + "None", COMPARE)
        if key == "logical_not":
            return Value(f"not {args[0].within(NOT)}", NOT)
        if key == "neg":
            value = Value(f"-{args[0].within(SIGN + 1)}", SIGN)
        elif symbol := _SYMBOLS.get(key) or operator_of(key):
            value = binary(args[0], symbol, args[1])
        else:
            names = {name: f"_{name}" for name in row.operands}
            body = self.imports.qualify(row.torch).format(**names)
            function = f"lambda {', '.join(names.values())}: {body}"
            return self.helper("by_torch", function, *texts)
        # Sizes are too small to overflow, and stay readable without it.
        may_overflow = key in ("add", "sub", "mul", "neg") and node.kind == "int"
        if may_overflow and any(map(_may_be_large, walk([node]))):
            return self.helper("wrap", value.text)
        return value


def _may_be_large(node: Node) -> bool:
    return isinstance(node, Scalar | ItemOf) or (
        isinstance(node, Const) and abs(node.value) > 2**16
    )
