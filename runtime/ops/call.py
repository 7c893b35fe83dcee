"""One call of an op, as its generated program sees it. It holds no tensor.

include/opmill/call.h is the same for real tensors.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from runtime.ops.sizes import is_float

from .description import Op, Path
from .sizes import (
    DOTS,
    Axis,
    Dimension,
    Dims,
    Part,
    Place,
    Sizes,
    WithOnes,
    held,
    shown,
    spanned,
)
from .symbolic import product, require, surely

_MAX_RANK = 63


def bind(op: Op, values: Sequence[Any]) -> Call:
    """Runs the op's program on all of its arguments. Raises what the kernels would."""
    call = Call(op)
    for argument, value in zip(op.arguments, values):
        if argument.tensor is None:
            call.scalars[argument.name] = value
        elif value is not None or not argument.optional:
            call.enter(argument.name, value)
    op.program(call, *call.scalars.values())
    for item in op.axes:
        if item.form != "dots" and item.axes[0] not in call.extents:
            call.extents[item.axes[0]] = () if item.form == "star" else (1,)
            call.missing.append(item.axes[0])
    return call


class Given:
    """A tensor argument. An absent one has no dimensions."""

    def __init__(self, call: Call, name: str) -> None:
        self.name, self.present = name, name in call.shapes
        self.shape = call.shapes.get(name, ())
        self.dtype = call.dtypes.get(name, torch.float32)
        self.rank = len(self.shape)

    def size(self, dim: int) -> Any:
        return self.shape[dim]

    def sizes(self, before: int = 0, after: int = 0) -> Sizes:
        """Without the first `before` and the last `after`."""
        return self.shape[before : self.rank - after]


class Declared:
    """A new tensor. It has its dimensions in the memory order of the argument `like`."""

    def __init__(self) -> None:
        self.present = False
        self.dtype = torch.float32
        self.dimensions: list[Dimension] = []
        self.like: str | None = None


class Call:
    """`call["eps"]` is a scalar argument, and `call.size("N", "S")` a product."""

    def __init__(self, op: Op) -> None:
        self.op = op
        self.path_index = 0
        self.scalars: dict[str, Any] = {}
        # These four hold the tensors that were given.
        self.shapes: dict[str, Sizes] = {}
        self.strides: dict[str, Sizes] = {}
        self.dtypes: dict[str, torch.dtype] = {}
        self.dimensions: dict[str, list[Dimension]] = {}
        # The sizes of each axis's dimensions. `DOTS` has all of the broadcast shape.
        self.extents: dict[str, Sizes] = {DOTS: ()}
        # The part of `...` that each of its dimensions belongs to.
        self.parts: list[str] = []
        # Axes that only absent arguments have.
        self.missing: list[str] = []
        self.results = [Declared() for _ in op.results]
        self._statistics = [Declared() for _ in range(op.statistic_count)]
        self.float_dtype = self.acc_dtype = torch.float32
        self.device = torch.device("cpu")

    def enter(self, name: str, tensor: Any) -> None:
        where = f"{self.op.name}: {name}"
        if not isinstance(tensor, torch.Tensor):
            found = "None" if tensor is None else type(tensor).__name__
            raise RuntimeError(f"{where} must be a tensor, not {found}")
        if not self.shapes:
            self.device = tensor.device
        self.require_device(name, tensor.device)
        if tensor.layout != torch.strided or tensor.is_nested:
            raise RuntimeError(f"{where} must be a dense tensor")
        self.shapes[name] = tuple(tensor.shape)
        self.strides[name] = tuple(tensor.stride())
        self.dtypes[name] = tensor.dtype

    def require_device(self, name: str, device: torch.device) -> None:
        if device != self.device:
            first = next(iter(self.shapes), "the result")
            raise RuntimeError(
                f"{self.op.name}: {name} is on {device}, but {first} is on {self.device}"
            )

    # What a program asks for

    def argument(self, place: int) -> Given:
        return Given(self, self.op.arguments[place].name)

    def result(self, place: int) -> Declared:
        return self.results[place]

    def statistic(self, place: int) -> Declared:
        return self._statistics[place]

    def require(self, condition: Any, message: str, *values: Any) -> None:
        """Each `{}` shows one of the values. The op's name and the shapes are added."""
        for each in condition if isinstance(condition, list) else [condition]:
            if each is not True:
                require(each, lambda: self._explain(message, values))

    def require_index(self, condition: Any, message: str, *values: Any) -> None:
        require(condition, lambda: self._explain(message, values), IndexError)

    def _explain(self, message: str, values: Sequence[Any]) -> str:
        given = [(n, s) for n, s in self.shapes.items() if n != "_seed"]
        shapes = ", ".join([f"{n}: {shown(s)}" for n, s in given])
        text = f"{self.op.name}: {message.format(*[shown(v) for v in values])}"
        return f"{text} ({shapes})" if shapes else text

    def _extend(self, name: str, sizes: Sizes) -> None:
        self.extents[name] = sizes
        rank = sum([len(each) for each in self.extents.values()])
        self.require(rank <= _MAX_RANK, "the tensors have over 63 dimensions together")

    def axis(self, name: str, size: Any) -> Axis:
        return self.axes(name, (size,))

    def axes(self, name: str, sizes: Sizes) -> Axis:
        self._extend(name, sizes)
        return Axis(name, sizes)

    def broadcast(self, sizes: Sizes) -> Axis:
        """`...` anew, grown to hold `sizes`."""
        known = self.extents[DOTS]
        grown = [1] * (len(sizes) - len(known)) + list(known)
        for at, size in enumerate(sizes, len(grown) - len(sizes)):
            if surely(grown[at] == 1):
                grown[at] = size
        self._extend(DOTS, tuple(grown))
        self.parts = [DOTS] * len(grown)
        return Axis(DOTS, tuple(grown), dims=spanned([tuple(grown)]))

    def part(self, name: str, dims: Dims) -> Axis:
        for at in self._among_dots(dims):
            self.parts[at] = name
        sizes = [self.extents[DOTS][at] for at in self._among_dots(dims)]
        return Axis(name, tuple(sizes), dims=dims)

    def selection(self, name: str, result: int) -> Axis:
        """The axis of an `x[mask]` result. Only a backward knows its size."""
        return self.axis(name, 1)

    def promote(self, floats: Sequence[Given], params: Sequence[Given]) -> None:
        """As torch.result_type: tensors without dimensions count only among themselves."""
        for tensors in (params, floats):
            given = [t for t in tensors if t.present and is_float(t.dtype)]
            counted = [tensor for tensor in given if tensor.rank] or given
            dtypes = [tensor.dtype for tensor in counted]
            if dtypes and all([dtype == dtypes[0] for dtype in dtypes]):
                self.float_dtype = dtypes[0]
            elif dtypes:
                is_wide = torch.float64 in dtypes
                self.float_dtype = torch.float64 if is_wide else torch.float32
            if self.op.wide or any([t.dtype == torch.float64 for t in given]):
                self.acc_dtype = torch.float64

    def dtype_of(self, argument: Given) -> torch.dtype:
        return argument.dtype if argument.present else self.float_dtype

    def place(self, argument: Given, pattern: Sequence[Part]) -> None:
        if argument.present:
            self.dimensions[argument.name] = self._dimensions(pattern)

    def declare(
        self,
        tensor: Declared,
        dtype: torch.dtype,
        pattern: Sequence[Part],
        like: Given | None = None,
    ) -> None:
        tensor.present, tensor.dtype = True, dtype
        tensor.dimensions = self._dimensions(pattern)
        tensor.like = None if like is None else like.name

    def _among_dots(self, dims: Dims) -> list[int]:
        rank = len(self.extents[DOTS])
        return [at for at in range(rank) if dims >> (rank - 1 - at) & 1]

    def _dimensions(self, pattern: Sequence[Part]) -> list[Dimension]:
        found: list[Dimension] = []
        for part in pattern:
            if isinstance(part, list):
                found += part
            elif isinstance(part, Axis) and not part.name.startswith(DOTS):
                found += [(place,) for place in part.places]
            else:
                full = self._among_dots(part if isinstance(part, int) else part.dims)
                ones = self._among_dots(part.ones) if isinstance(part, WithOnes) else []
                found += [
                    ((DOTS, at),) if at in full else () for at in sorted(full + ones)
                ]
        return found

    # What the program has found

    @property
    def statistics(self) -> list[Declared]:
        return [tensor for tensor in self._statistics if tensor.present]

    def __getitem__(self, name: str) -> Any:
        return self.scalars[name]

    @property
    def path(self) -> Path:
        return self.op.paths[self.path_index]

    def given(self, name: str) -> bool:
        return name in self.shapes or self.scalars.get(name) is not None

    def places(self, axes: Sequence[str]) -> list[Place]:
        """The dimensions of `axes`, in order. Those of `...` keep their own order."""
        found: list[Place] = []
        dots_done = False
        for axis in axes:
            if not axis.startswith(DOTS):
                found += [(axis, i) for i in range(len(self.extents[axis]))]
            elif not dots_done:
                found += [(DOTS, i) for i, p in enumerate(self.parts) if p in axes]
                dots_done = True
        return found

    def extent(self, place: Place) -> Any:
        return self.extents[place[0]][place[1]]

    def size(self, *axes: str) -> Any:
        return product([self.extent(place) for place in self.places(axes)])

    def is_whole(self, *names: str) -> bool:
        """Whether the `...` of these arguments is that of all."""
        full = self.extents[DOTS]
        shapes = [
            tuple([n for d, n in zip(self.dimensions[name], shape) if d[0][0] == DOTS])
            for name, shape in self.shapes.items()
            if name in names
        ]
        return held(Axis(DOTS, full), shapes) == spanned([full])

    def shape(self, tensor: Declared) -> Sizes:
        return tuple([product([self.extent(p) for p in d]) for d in tensor.dimensions])

    def dtype(self, name: str) -> torch.dtype:
        """The dtype of a class, or of `@argument`."""
        if name.startswith("@"):
            picked = self.scalars.get(name[1:]) or self.float_dtype
            return self.dtypes.get(name[1:], picked)
        if name == "acc":
            return self.acc_dtype
        return self.float_dtype if name == "float" else getattr(torch, name)

    def result_dtype(self, place: int, widen: bool = False) -> torch.dtype:
        dtype = self.results[place].dtype
        if widen and place in self.path.widened and dtype.itemsize == 2:
            return torch.float32
        return dtype
