"""One entry of an ops file, read and checked up to its formulas."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from codegen.errors import Text
from runtime.ops.description import GradientCall

ArgumentType = Literal[
    "Tensor", "int", "SymInt", "float", "bool", "Scalar", "str", "int[]", "float[]", "bool[]",
    "ScalarType", "Generator", "Device", "Layout", "MemoryFormat",
]  # fmt: skip
# No formula reads an argument of these types.
OPTIONS = ("Generator", "Device", "Layout", "MemoryFormat")

UNIT = "`1`"
Value = None | bool | int | float | str | tuple[float, ...]


class TorchName(str):
    """A value that is an attribute of `torch`, as `int64`."""


@dataclass(frozen=True)
class Axis:
    """`N`, `N?`, `N|1` or `N=size`. A bare `1` is an axis of that size with a hidden name."""

    name: Text
    optional: bool = False
    size: Text | None = None
    broadcasts: bool = False


def is_unit(axis: str) -> bool:
    """Whether it is the hidden name of a bare `1`."""
    return axis.startswith(UNIT)


def bounds_axis(segments: str) -> str:
    """The hidden name of the axis of their offsets, which is also its size."""
    return f"{segments} + 1"


@dataclass(frozen=True)
class Group:
    """`(G, K)`: one tensor axis seen as several."""

    axes: tuple[Axis, ...]


@dataclass(frozen=True)
class Star:
    """`*S`: any number of axes, the same wherever `S` stands."""

    name: Text


@dataclass(frozen=True)
class Dots:
    """`...`: any number of axes that broadcast."""


Pattern = tuple[Axis | Group | Star | Dots, ...]


@dataclass(frozen=True)
class Declaration:
    """A value under `tensors`. `pattern` is None where a class stands alone.

    A class may be a choice, as `int8 | int16`, or `@name` for a `ScalarType` argument.
    """

    text: Text
    dtype_class: str
    pattern: Pattern | None
    # The two axes of `offsets[B -> L]`, which is an `index[B + 1]`.
    cuts: tuple[Axis, ...] = ()

    @property
    def parts(self) -> Pattern:
        return (*self.cuts, *(self.pattern or ()))


@dataclass(frozen=True)
class Argument:
    name: Text
    type: ArgumentType
    optional: bool = False
    written: bool = False
    keyword_only: bool = False
    has_default: bool = False
    default: Value = None
    # The 2 of `int[2]`: torch then takes one int too, and repeats it.
    list_size: int | None = None
    # Whether it is a `Tensor[]`.
    listed: bool = False


@dataclass(frozen=True)
class Signature:
    """`overload` is empty for most ops. Unnamed results are `result` or `result0`..."""

    text: Text
    namespace: str
    name: str
    overload: str
    arguments: tuple[Argument, ...]
    results: tuple[Text, ...]
    results_are_named: bool

    @property
    def has_lists(self) -> bool:
        """Its results are then lists too."""
        return any(argument.listed for argument in self.arguments)


@dataclass(frozen=True)
class Check:
    condition: Text
    message: str | None


@dataclass(frozen=True)
class Distribution:
    """A parameter that is text is an expression of sizes and `int` arguments."""

    kind: Literal["uniform", "normal", "integers"]
    first: float | str
    second: float | str


@dataclass(frozen=True)
class BuildOptions:
    include_dirs: tuple[Path, ...] = ()
    cxx_flags: tuple[str, ...] = ()
    nvcc_flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Entry:
    """Every key of `tensors`, `backward` and `samples` names something that exists.

    `out_variant` is the overload name of the `out=` variant, if `autogen` asks for one.
    """

    signature: Signature
    doc: str
    tensors: Mapping[str, Declaration]
    # Those of the `axes` key. Each has a size.
    axes: tuple[Axis, ...]
    checks: tuple[Check, ...]
    compute: Text | None
    backward: Mapping[str, Text]
    reference: Text | None
    samples: Mapping[str, tuple[Value, ...] | Distribution]
    out_variant: str | None
    inplace_variant: bool
    calling: Literal["both", "boxed", "unboxed"]
    dispatch: Mapping[Literal["CPU", "CUDA"], str]
    sources: tuple[Path, ...]
    # The entry as it was written, if this is only its core: see formula/front.py.
    front: Entry | None = None
    build: BuildOptions = BuildOptions()
    # The lines of `backward` that name several arguments.
    joint_backward: Mapping[tuple[str, ...], Text] = field(default_factory=dict)
    # `formula/gradient_calls.py` makes these of the lines of `backward` that call an op.
    gradient_calls: tuple[GradientCall, ...] = ()

    @property
    def own_gradients(self) -> tuple[str, ...]:
        """The arguments that `backward` gives a gradient for."""
        return (*self.backward, *(call.argument for call in self.gradient_calls))
