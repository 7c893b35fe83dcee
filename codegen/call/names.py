"""The variables of a call program, and the expressions that stand for patterns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from codegen.call.model import (
    Binary,
    Dtype,
    Expression,
    Field,
    Invoke,
    Items,
    Variable,
    call,
    helper,
    joined,
)
from codegen.formula.op import Item, Op
from codegen.ir.graph import Node
from codegen.ir.nodes import (
    DtypeIs,
    DtypeOf,
    IsSeparate,
    IsWhole,
    ItemOf,
    LengthOf,
    Present,
    Size,
)
from codegen.plan.describe import tensor_label
from codegen.spec.model import OPTIONS

# As a C++ program takes them.
SCALAR_TYPES = {
    "int": "int64_t",
    "SymInt": "int64_t",
    "float": "double",
    "bool": "bool",
    "Scalar": "Number",
    "str": "Text",
    "int[]": "Sizes",
    "float[]": "Reals",
    "bool[]": "Flags",
    "ScalarType": "Dtype",
    **dict.fromkeys(OPTIONS, "Option"),
}


def margins(pattern: Sequence[Item]) -> tuple[int, ...]:
    """How many dimensions stand before and after the `...` or `*S`, if there are any."""
    place = next(n for n, item in enumerate(pattern) if item.form in ("dots", "star"))
    return (place, len(pattern) - place - 1) if len(pattern) > 1 else ()


class Names:
    def __init__(self, op: Op) -> None:
        self.op, self.shapes = op, op.shapes
        self.scalars = {
            name: Variable(name, f"Maybe<{type}>" if argument.optional else type)
            for name, argument in op.arguments.items()
            if (type := SCALAR_TYPES.get(argument.type))
        }
        self.dots = Variable("dots", "Axis")
        self.axes = {
            name: Variable(name.replace("...", "dots ", 1), "Axis")
            for name in self.shapes.axes
        }
        if self.shapes.dots:
            rest = Variable("dots rest", "Axis") if self.shapes.selectors else self.dots
            self.axes[self.shapes.dots[0]] = rest
        self._tensors: dict[str, Variable] = {}

    def tensor(self, name: str) -> Variable:
        if name not in self._tensors:
            self._tensors[name] = Variable(tensor_label(name), "Tensor&")
        return self._tensors[name]

    def present(self, name: str) -> Field:
        return Field(self.tensor(name), "present")

    def dtype(self, name: str) -> Expression:
        """That of a tensor argument, or a `ScalarType` that is no None."""
        if name in self.scalars:
            return helper("picked_dtype", self.scalars[name])
        return Field(self.tensor(name), "dtype")

    def is_among(self, name: str, dtypes: Iterable[str]) -> Invoke:
        return helper("is_among", self.dtype(name), Items(tuple(map(Dtype, dtypes))))

    def size(self, axis: str) -> Field:
        return Field(self.axes[axis], "size")

    def sizes(self, argument: str) -> Invoke:
        """Those that an argument has in its `...` or `*S`; none if it is absent."""
        pattern = self.shapes.arguments[argument].pattern
        return Invoke(self.tensor(argument), "sizes", margins(pattern))

    def _dotted(self, arguments: Iterable[str]) -> Items:
        return Items(tuple(self.sizes(n) for n in arguments if n in self.shapes.dotted))

    def spanned(self, arguments: Iterable[str]) -> Invoke:
        return helper("spanned", self._dotted(arguments))

    def held(self, arguments: Iterable[str]) -> Invoke:
        return helper("held", self.dots, self._dotted(arguments))

    def is_whole(self, arguments: Iterable[str]) -> Binary:
        return Binary(self.held(arguments), "==", Field(self.dots, "dims"))

    def parts(self, parts: Sequence[str]) -> Expression:
        """Some parts of `...` together, since their dimensions interleave."""
        if len(parts) == len(self.shapes.dots):
            return self.dots
        if len(parts) == 1:
            return self.axes[parts[0]]
        return joined("|", [Field(self.axes[part], "dims") for part in parts])

    def listed(self, axes: Sequence[str]) -> Items:
        """In row-major order."""
        parts = [axis for axis in axes if axis in self.shapes.dots]
        return Items(
            tuple(
                self.parts(parts) if axis in parts else self.axes[axis]
                for axis in axes
                if axis not in parts[1:]
            )
        )

    def item(self, item: Item) -> Expression:
        """For an item that is not optional."""
        if item.form == "group" and len(item.axes) > 1:
            return helper("merged", self.listed(item.axes))
        if item.form != "dots":
            return self.axes[item.axes[0]]
        if not item.units:
            return self.parts(item.axes)
        ones = [
            Binary(dims, "&", self.spanned(within)) if within else dims
            for part, within in item.units
            for dims in [Field(self.axes[part], "dims")]
        ]
        full = [Field(self.axes[part], "dims") for part in item.axes]
        return helper("with_ones", joined("|", full), joined("|", ones))

    def leaf(self, node: Node) -> Expression | None:
        """None for what reads a scalar argument, which each language holds its own way."""
        match node:
            case Size():
                is_all = set(self.shapes.dots) <= set(node.of) and self.shapes.dots
                rest = [a for a in node.of if not (is_all and a in self.shapes.dots)]
                whole = [Field(self.dots, "size")] if is_all else []
                return joined("*", [*whole, *map(self.size, rest)], 1)
            case IsWhole():
                return self.is_whole(node.names)
            case Present() if node.name not in self.scalars:
                return self.present(node.name)
            case DtypeOf():
                return self.dtype(node.name)
            case DtypeIs():
                return self.is_among(node.name, node.dtypes)
            case LengthOf():
                return helper("length_of", self.scalars[node.name])
            case ItemOf():
                return helper("item_of", self.scalars[node.name], node.place)
            case IsSeparate():
                return call("is_separate", self.tensor(node.name))
        return None
