"""A checked op: its axes, its tensors' types, and one graph for each path."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from codegen.errors import Location
from codegen.ir.graph import Axes, Node
from codegen.spec.model import Argument, Entry, bounds_axis
from runtime.dtypes import DTYPES, Kind, members

if TYPE_CHECKING:
    from codegen.formula.assignments import Assignment

# The axis of an `empty()` result, tied to 0.
EMPTY_AXIS = "empty()"
# How the names of the axes start that `narrow` leaves on either side of its part.
GAPS = ("before ", "after ")


@dataclass(frozen=True)
class Axis:
    """A set of tensor dimensions that a formula treats as one.

    Each selector cuts `...` in two, so `...` may be several axes: one for each
    subset of the selectors, named in `picked_by`. The size of a `selected` axis is
    the number of true elements in a mask.
    """

    name: str
    form: Literal["one", "star", "dots", "selected"]
    fixed: int | None = None
    picked_by: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Item:
    """One place in a pattern. A `dots` item may hold only a part of `...`.

    It has the parts in `units` with size 1. Each comes with the arguments whose `...`
    it stays within, where that is not all of them.
    """

    form: Literal["one", "optional", "group", "star", "dots"]
    axes: tuple[str, ...]
    units: tuple[tuple[str, tuple[str, ...]], ...] = ()
    # Whether it is a `B|1`.
    broadcasts: bool = False


class Selector(NamedTuple):
    """Picks dimensions out of the `...` of the arguments `within`, or of all arguments.

    `dim` is an argument or a literal. Without one, it picks the dimensions that those
    arguments are not broadcast along.
    """

    dim: str | int | None
    within: tuple[str, ...] = ()

    def __str__(self) -> str:
        names = " * ".join(self.within)
        if self.dim is None:
            return f"held by {names}"
        return f"{self.dim} of {names}" if names else str(self.dim)


@dataclass(frozen=True)
class TensorType:
    """`dtype` is a class, or `@name` for the dtype of that argument.

    A tensor that the op allocates takes the memory layout of the argument `layout`.
    """

    dtype: str
    pattern: tuple[Item, ...]
    layout: str | None = None

    @property
    def order(self) -> tuple[str, ...]:
        return tuple(axis for item in self.pattern for axis in item.axes)

    @property
    def axes(self) -> Axes:
        return frozenset(self.order)


@dataclass(frozen=True)
class Tie:
    axis: str
    size: Node
    source: str


@dataclass(frozen=True)
class Requirement:
    condition: Node
    message: str
    index_error: bool = False


@dataclass(frozen=True)
class Result:
    """`value` is None for `empty()` and in an op with no formula.

    With a `mask`, the result is the selected elements, row-major over `order`.
    """

    type: TensorType
    value: Node | None
    mask: Node | None = None
    order: tuple[str, ...] = ()
    # As in codegen/formula/extents.py; None for the `...` of all arguments.
    extent: Mapping[str, frozenset[str]] | None = None


@dataclass(frozen=True)
class Path:
    """What the formula does once the `if`s that change its stages are decided.

    `writes` has each written argument's new value, which may be a chain of `Updated`.
    `backward` holds the file's own gradient formulas. They read result `r` as the
    tensor `r`, and its gradient as the tensor `gradient_name(r)`. `narrowed` has the
    arguments that this path sees without the parts of `...` that they are broadcast along.
    """

    requirements: tuple[Requirement, ...]
    results: tuple[Result, ...]
    writes: Mapping[str, Node]
    backward: Mapping[str, Node]
    names: Mapping[Node, str]
    narrowed: Mapping[str, TensorType]
    # Where each reduction and scatter is written.
    places: Mapping[Node, Location] = field(compare=False)
    # As `Shapes.settled` takes them.
    classes: Mapping[str, str] = field(compare=False)
    assignments: Callable[[], list[Assignment]] = field(compare=False, repr=False)


@dataclass(frozen=True)
class Decision:
    """A tree of uniform conditions, whose leaves are indices into `Op.paths`."""

    condition: Node
    then: Decision | int
    otherwise: Decision | int


class Jagged(NamedTuple):
    """The argument `offsets` cuts the axis `inner` into a segment for each of `outer`."""

    offsets: str
    outer: str
    inner: str

    @property
    def bounds(self) -> str:
        """The axis of the offsets themselves."""
        return bounds_axis(self.outer)


@dataclass(frozen=True)
class Shapes:
    axes: Mapping[str, Axis]
    selectors: tuple[Selector, ...]
    arguments: Mapping[str, TensorType]
    declared_results: Mapping[str, TensorType]
    # In a backward: the saved tensors that hold positions, and the axes of those.
    positions: tuple[tuple[str, tuple[str, ...]], ...] = ()
    jagged: tuple[Jagged, ...] = ()
    # While stages are planned: the axes of each view of a tensor, in order.
    views: tuple[tuple[str, ...], ...] = ()
    # The dtypes that each `ScalarType` argument may be, as a class.
    dtype_arguments: Mapping[str, str] = field(default_factory=dict)
    # For each tensor of 4-bit floats, the axis that its bytes pack.
    packed: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def dots(self) -> tuple[str, ...]:
        return tuple(name for name, axis in self.axes.items() if axis.form == "dots")

    @cached_property
    def dotted(self) -> frozenset[str]:
        """The arguments that have `...`."""
        types = self.arguments.items()
        return frozenset(n for n, type in types if not type.axes.isdisjoint(self.dots))

    def covering(self, axes: Axes) -> str | None:
        """The first argument that has all of `axes`."""
        found = (name for name, type in self.arguments.items() if axes <= type.axes)
        return next(found, None)

    def ordered(self, axes: Iterable[str]) -> tuple[str, ...]:
        axes = frozenset(axes)
        source = self.covering(axes)
        types = [self.arguments[source]] if source else self.declared_results.values()
        orders = (*(type.order for type in types), *self.views)
        order = next((each for each in orders if axes <= {*each}), tuple(self.axes))
        return tuple(axis for axis in order if axis in axes)

    def plain_type(self, dtype: str, axes: Axes) -> TensorType:
        """The type of a tensor over `axes` that no user sees: no groups, no options."""
        items: list[Item] = []
        for name in self.ordered(axes):
            form = self.axes[name].form
            if form == "dots" and items and items[-1].form == "dots":
                items[-1] = Item("dots", (*items[-1].axes, name))
            else:
                items.append(Item("one" if form == "selected" else form, (name,)))
        return TensorType(dtype, tuple(items), self.covering(axes))

    def settled(self, classes: Mapping[str, str]) -> Shapes:
        """With narrower classes for these arguments."""
        types, own = self.arguments.items(), self.dtype_arguments.items()
        return replace(
            self,
            arguments={n: replace(t, dtype=classes.get(n, t.dtype)) for n, t in types},
            dtype_arguments={n: classes.get(n, dtypes) for n, dtypes in own},
        )

    def dtype_class(self, dtype: str) -> str:
        if not dtype.startswith("@"):
            return dtype
        type = self.arguments.get(dtype[1:])
        return type.dtype if type else self.dtype_arguments[dtype[1:]]

    def kind(self, dtype: str) -> Kind:
        """Kernels carry the bits of an `any` element in a float."""
        dtypes = members(self.dtype_class(dtype))
        return DTYPES[dtypes[-1]].kind if dtypes else "float"

    def differentiable(self, dtype: str) -> bool:
        dtypes = members(self.dtype_class(dtype))
        return not dtypes or any(DTYPES[each].differentiable for each in dtypes)


@dataclass(frozen=True)
class Op:
    """`wide` ops compute in float64 whatever their arguments' dtypes."""

    entry: Entry
    shapes: Shapes
    ties: tuple[Tie, ...]
    requirements: tuple[Requirement, ...]
    decision: Decision | int
    paths: tuple[Path, ...]
    wide: bool

    @property
    def name(self) -> str:
        """The name of the op's Python function and of its files."""
        signature = self.entry.signature
        return "_".join(filter(None, [signature.name, signature.overload]))

    @property
    def arguments(self) -> dict[str, Argument]:
        return {a.name.value: a for a in self.entry.signature.arguments}

    @property
    def public(self) -> Entry:
        """The entry as its callers see it."""
        return self.entry.front or self.entry

    @property
    def public_arguments(self) -> dict[str, Argument]:
        return {a.name.value: a for a in self.public.signature.arguments}

    def on(self, path: Path) -> Op:
        """With the classes that its arguments have on that path."""
        return (
            replace(self, shapes=self.shapes.settled(path.classes))
            if path.classes
            else self
        )

    def argument_type(self, name: str, path: Path) -> TensorType:
        return path.narrowed.get(name) or self.shapes.arguments[name]

    @property
    def result_names(self) -> tuple[str, ...]:
        return tuple(name.value for name in self.entry.signature.results)


def gradient_name(name: str) -> str:
    """The tensor that holds a gradient. No user's name has this form."""
    return f"grad {name}"
