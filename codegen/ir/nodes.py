"""The kinds of node that look along no axis: leaves, and pointwise operations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from codegen.ir.graph import NO_AXES, Axes, Node, axes_of, node_kind
from codegen.ir.primitive import Primitive, Typing
from codegen.ir.primitives import PRIMITIVES
from runtime.dtypes import DTYPES, Kind


@node_kind
class Const(Node):
    value: bool | int | float

    def __new__(cls, value: bool | int | float) -> Self:
        # `repr` tells 1 from 1.0 and 0.0 from -0.0, and makes NaN equal to itself.
        return cls._intern(repr(value), (value,))

    def typing(self) -> tuple[Kind, Axes]:
        if isinstance(self.value, float):
            return "float", NO_AXES
        return "bool" if isinstance(self.value, bool) else "int", NO_AXES


class Leaf(Node):
    """Its `kind` is one of its fields, or the same for its whole class."""

    def typing(self) -> tuple[Kind, Axes]:
        return self.kind, NO_AXES


class _Flag(Leaf):
    kind: Kind = "bool"


class _Count(Leaf):
    kind: Kind = "int"


@node_kind
class Scalar(Leaf):
    """An argument that is a number."""

    name: str
    kind: Kind


@node_kind
class Present(_Flag):
    """Whether an argument was given, or a gradient or statistic is wanted."""

    name: str


@node_kind
class IsInteger(_Flag):
    """Whether a `Scalar` argument is an integer, or absent."""

    name: str


@node_kind
class IsWhole(_Flag):
    """Whether the `...` of these arguments is that of all arguments."""

    names: tuple[str, ...]


@node_kind
class IsSeparate(_Flag):
    """Whether a temporary is not the result that it stands for."""

    name: str


@node_kind
class TextIs(_Flag):
    """The comparison of a `str` argument."""

    name: str
    text: str


@node_kind
class DtypeOf(_Count):
    name: str


@node_kind
class DtypeIs(_Flag):
    """Whether a tensor argument has one of these dtypes, or a `ScalarType` is one."""

    name: str
    dtypes: tuple[str, ...]


@node_kind
class LengthOf(_Count):
    """Of a list of numbers."""

    name: str


@node_kind
class ItemOf(Leaf):
    """Of a list of numbers. Past its end it is 0."""

    name: str
    place: int
    kind: Kind


@node_kind
class Size(_Count):
    """The product of the sizes of the axes `of`."""

    of: tuple[str, ...]

    @property
    def looks_along(self) -> Iterable[str]:
        return self.of


# What the host knows of a call.
CallValue = (
    Scalar
    | Present
    | IsInteger
    | IsWhole
    | IsSeparate
    | TextIs
    | DtypeOf
    | DtypeIs
    | Size
    | LengthOf
    | ItemOf
)


@node_kind
class Tensor(Node):
    name: str
    kind: Kind
    axes: Axes

    may_be_uniform = False
    is_stored = True

    def typing(self) -> tuple[Kind, Axes]:
        return self.kind, self.axes

    @property
    def tensor_read(self) -> str:
        return self.name


class Cut(NamedTuple):
    """One of the consecutive `parts` of the axis `whole`. Each is a product of axes."""

    whole: str
    parts: tuple[tuple[str, ...], ...]
    number: int

    @property
    def into(self) -> tuple[str, ...]:
        return self.parts[self.number]

    def applied(self, axes: Axes) -> Axes:
        return axes.difference([self.whole]).union(self.into)


@node_kind
class TensorPart(Tensor):
    """A strided view, which the host makes. Only the planner has these."""

    name: str
    kind: Kind
    axes: Axes
    cuts: tuple[Cut, ...]


def cuts_of(tensor: Node) -> tuple[Cut, ...]:
    return tensor.cuts if isinstance(tensor, TensorPart) else ()


@node_kind
class Position(Node):
    """The row-major position along the axes in `order`."""

    order: tuple[str, ...]

    may_be_uniform = False

    def typing(self) -> tuple[Kind, Axes]:
        return "int", frozenset(self.order)

    @property
    def looks_along(self) -> Iterable[str]:
        return self.order


@node_kind
class Apply(Node):
    """A row of the table of primitives."""

    key: str
    args: tuple[Node, ...]

    @property
    def primitive(self) -> Primitive:
        return PRIMITIVES[self.key]

    def typing(self) -> tuple[Kind, Axes]:
        if self.primitive.gives:
            return DTYPES[self.primitive.gives].kind, axes_of(self.args)
        tests = self.primitive.typing in (Typing.COMPARE, Typing.PREDICATE)
        return "bool" if tests else self.args[0].kind, axes_of(self.args)

    def operand_kinds(self) -> Sequence[Kind | None]:
        kind = self.primitive.typing.operand_kind(arg.kind for arg in self.args)
        return [kind] * len(self.primitive.operands)

    @property
    def keeps_integers(self) -> bool:
        return self.primitive.typing in (Typing.NUMERIC, Typing.ORDERED, Typing.COMPARE)


class _Conversion(Node):
    def typing(self) -> tuple[Kind, Axes]:
        return self.kind, self.args[0].axes

    def operand_kinds(self) -> Sequence[Kind | None]:
        kinds: list[Kind | None] = [None, "int"]
        return kinds[: len(self.args)]


@node_kind
class Convert(_Conversion):
    kind: Kind
    args: tuple[Node, ...]


@node_kind
class Cast(_Conversion):
    """Rounds as a store would. For the `dtype` `@x`, a second operand is x's `DtypeOf`."""

    kind: Kind
    dtype: str
    args: tuple[Node, ...]


@node_kind
class Bits(_Conversion):
    """A number as an element of the `any` tensor `name`."""

    name: str
    args: tuple[Node, ...]

    def typing(self) -> tuple[Kind, Axes]:
        return "float", self.args[0].axes


class Choice(Node):
    """Its operands are a condition, and the values where it is true and false."""

    def typing(self) -> tuple[Kind, Axes]:
        return self.args[1].kind, axes_of(self.args)

    def operand_kinds(self) -> Sequence[Kind | None]:
        return ["bool", self.kind, self.kind]

    @property
    def moved(self) -> tuple[Node, ...]:
        return self.args[1:]


@node_kind
class Where(Choice):
    """As `torch.where`."""

    args: tuple[Node, ...]


@node_kind
class Branch(Choice):
    """The arm that is not taken has no part in the gradient, not even a NaN."""

    args: tuple[Node, ...]


@node_kind
class Detach(Node):
    args: tuple[Node, ...]

    @property
    def moved(self) -> tuple[Node, ...]:
        return self.args


@node_kind
class Hold(Node):
    """A constant to the first derivative only."""

    args: tuple[Node, ...]


@node_kind
class Broadcast(Node):
    """Its operand with more `axes`, or with another `extent` in `...`."""

    extent: frozenset[tuple[str, frozenset[str]]]
    axes: Axes
    args: tuple[Node, ...]

    may_be_uniform = False

    def typing(self) -> tuple[Kind, Axes]:
        return self.args[0].kind, self.axes

    @property
    def moved(self) -> tuple[Node, ...]:
        return self.args


class Fault(NamedTuple):
    """A failed `Check`. With an `axis`, the checked value is an index into it."""

    message: str
    axis: str | None = None
    index_error: bool = False


@node_kind
class Check(Node):
    """Its first operand, and an error unless the second is true."""

    fault: Fault
    args: tuple[Node, ...]

    def operand_kinds(self) -> Sequence[Kind | None]:
        return ["int", "bool"]


Pointwise = Apply | Convert | Cast | Bits | Choice | Detach | Hold | Broadcast | Check
