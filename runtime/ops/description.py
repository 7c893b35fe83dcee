"""What a generated package knows about each op. Its `_ops.OPS` holds them by name.

An op's `program` checks a call and declares its results: `call.bind` runs it. The
patterns here serve the reference, sharding and the generated tests.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from .call import Call


class Item(NamedTuple):
    """One place in a pattern. A `dots` item may hold only a part of `...`."""

    form: Literal["one", "optional", "group", "star", "dots"]
    axes: tuple[str, ...]
    broadcasts: bool = False


def one_or_1(axis: str) -> Item:
    return Item("one", (axis,), True)


def one(axis: str) -> Item:
    return Item("one", (axis,))


def optional(axis: str) -> Item:
    return Item("optional", (axis,))


def group(*axes: str) -> Item:
    return Item("group", axes)


def star(axis: str) -> Item:
    return Item("star", (axis,))


def dots(*axes: str) -> Item:
    return Item("dots", axes)


class TensorType(NamedTuple):
    """`dtype` is a class, or `@name` for the dtype of that argument."""

    dtype: str
    pattern: tuple[Item, ...]

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple([axis for item in self.pattern for axis in item.axes])


class Argument(NamedTuple):
    """`type` is the schema's, as `Tensor` or `int[]`. Only tensors have a `tensor`."""

    name: str
    type: str
    tensor: TensorType | None = None
    optional: bool = False
    written: bool = False
    keyword_only: bool = False
    has_default: bool = False
    default: Any = None
    # The 2 of `int[2]`: torch then takes one int too, and repeats it.
    list_size: int | None = None
    # Whether the front takes a list of these.
    listed: bool = False


class Tie(NamedTuple):
    """`axis=source`, for drawing samples. `size` runs once the axes in `needs` are known."""

    axis: str
    source: str
    needs: tuple[str, ...]
    size: Callable[[Call], Any]


class Path(NamedTuple):
    """What the op does once the `if`s that change its stages are decided."""

    results: tuple[TensorType, ...]
    # The messages of its own checks.
    checks: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    # For each result, the arguments that its gradient reaches.
    sources: tuple[tuple[str, ...], ...] = ()
    # The arguments that have a gradient formula.
    gradients: tuple[str, ...] = ()
    # The places of the results that autocast keeps in float32.
    widened: tuple[int, ...] = ()
    # The axes along which each position's results need only that position's inputs.
    independent: tuple[str, ...] = ()
    # The arguments that it sees without some parts of `...`, each with the axes left.
    narrowed: tuple[tuple[str, tuple[str, ...]], ...] = ()


class Passed(NamedTuple):
    """`which` is a name, the place of a result, or the literal itself."""

    parameter: str
    kind: Literal["argument", "size", "result", "grad", "literal"]
    which: Any
    contiguous: bool = False


class GradientCall(NamedTuple):
    """The gradient of `argument` is the result at `place` of another op."""

    argument: str
    op: str
    overload: str
    passed: tuple[Passed, ...]
    place: int
    # Those that the other op has kernels for, and whether they are all that this one has.
    devices: tuple[str, ...]
    everywhere: bool

    def saved(self, results: Sequence[str]) -> list[str]:
        """The arguments, and those of the op's `results`, that the call is passed."""
        given = [(each.kind, each.which) for each in self.passed]
        arguments = [str(which) for kind, which in given if kind == "argument"]
        return arguments + [
            name for n, name in enumerate(results) if ("result", n) in given
        ]


class Op(NamedTuple):
    """`name` is the Python function's. It holds the overload name, if there is one."""

    name: str
    namespace: str
    # By role: op; out and inplace, if asked for; and, if there is a gradient, forward,
    # backward, reference and gradients. They leave the namespace out. If the op has a front,
    # those are its core's. The front's own start with `front_`, and `each` takes its lists.
    schemas: Mapping[str, str]
    arguments: tuple[Argument, ...]
    results: tuple[str, ...]
    # It takes a `Call`, and then the arguments that are not tensors.
    program: Callable[..., None]
    # Every axis, in the order in which the reference lays values out.
    axes: tuple[Item, ...]
    paths: tuple[Path, ...]
    statistic_count: int = 0
    ties: tuple[Tie, ...] = ()
    # The messages of the checks that every call must pass.
    checks: tuple[str, ...] = ()
    # The `dim` arguments, which pick axes out of `...`.
    selectors: tuple[str, ...] = ()
    # The parts that they cut `...` into.
    parts: tuple[str, ...] = ("...",)
    # The axes of `x[mask]` results.
    selected: tuple[str, ...] = ()
    differentiable: tuple[str, ...] = ()
    # Whether it computes in float64 whatever its arguments' dtypes.
    wide: bool = False
    has_formula: bool = True
    calling: Literal["both", "boxed", "unboxed"] = "both"
    # The written arguments whose old values `forward` returns, after the statistics.
    old_values: tuple[str, ...] = ()
    # Whether the entry has `backward` formulas.
    has_backward: bool = False
    # For each `offsets[B -> L]`: the argument, and those two axes.
    jagged: tuple[tuple[str, str, str], ...] = ()
    gradient_calls: tuple[GradientCall, ...] = ()

    # The arguments and results that the front views as 4-bit floats.
    packed: tuple[str, ...] = ()

    @property
    def public_arguments(self) -> tuple[Argument, ...]:
        """Without those that the front adds."""
        return tuple([a for a in self.arguments if a.name not in ("_seed", "_place")])

    @property
    def draws(self) -> bool:
        return len(self.public_arguments) < len(self.arguments)

    @property
    def has_lists(self) -> bool:
        return "each" in self.schemas

    @property
    def has_front(self) -> bool:
        return "front_op" in self.schemas

    def public_role(self, role: str) -> str:
        """The role of the overload that users call."""
        return f"front_{role}" if self.has_front else role

    def overload_name(self, role: str = "op") -> str:
        """As `softmax.out`."""
        return self.schemas[role].partition("(")[0]
