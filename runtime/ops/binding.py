"""Checks a call's arguments against the op's patterns, as the C++ host does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from runtime.dtypes import FLOATS

from .call import DOTS, Call, Dimension
from .description import Argument, Check, Item, Op, TensorType, Tie
from .symbolic import product, require, surely

_FLOATS = tuple(getattr(torch, name) for name in FLOATS)
_ALLOWED = {"float": _FLOATS, "param": _FLOATS, "index": (torch.int32, torch.int64)}


def bind(op: Op, values: Sequence[Any]) -> Call:
    """`values` are all of the op's arguments. Raises what the kernels would."""
    return _Binder(op).bind(values)


def short_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _describe(pattern: Sequence[Item]) -> str:
    forms = {"one": "{}", "optional": "{}?", "group": "({})", "star": "*{}"}
    parts = (forms.get(i.form, DOTS).format(", ".join(i.axes)) for i in pattern)
    return f"[{', '.join(parts)}]"


class _Binder:
    def __init__(self, op: Op) -> None:
        self.op = op
        self.call = Call(op)
        # Who gave each axis its size, for messages.
        self.owners: dict[str, str] = {}
        self.groups: list[tuple[str, tuple[str, ...], Any]] = []
        self.seen: list[str] = []

    def require(
        self, condition: Any, message: Any, error: type[Exception] = RuntimeError
    ) -> None:
        if condition is not True:
            require(condition, lambda: self.explain(message()), error)

    def explain(self, message: str) -> str:
        shapes = ", ".join(f"{n}: {list(s)}" for n, s in self.call.shapes.items())
        return f"{self.op.name}: {message}" + (f" ({shapes})" if shapes else "")

    def bind(self, values: Sequence[Any]) -> Call:
        op, call = self.op, self.call
        for argument, value in zip(op.arguments, values):
            self.record(argument, value)
        call.extents[DOTS] = ()
        for argument in op.arguments:
            if argument.tensor is not None and argument.name in call.shapes:
                self.match(argument.name, argument.tensor)
        self.place_dots()
        self.select()
        self.solve()
        self.promote()
        self.check(op.checks)
        call.path_index = op.decide(call) if op.decide is not None else 0
        self.check(call.path.checks)
        for name in call.path.writes:
            self.check_whole(name)
        return call

    def record(self, argument: Argument, value: Any) -> None:
        call, name = self.call, argument.name
        where = f"{self.op.name}: {name}"
        if argument.tensor is None:
            if isinstance(value, complex):
                raise RuntimeError(f"{where} must be a real number, not {value}")
            call.scalars[name] = value
            return
        if value is None and argument.optional:
            return
        if not isinstance(value, torch.Tensor):
            raise RuntimeError(f"{where} must be a tensor, not {type(value).__name__}")
        kind = argument.tensor.dtype
        if kind != "any":
            allowed = _ALLOWED[kind] if kind in _ALLOWED else (getattr(torch, kind),)
            if value.dtype not in allowed:
                raise RuntimeError(
                    f"{where} must be {' or '.join(map(short_name, allowed))}, "
                    f"but is {short_name(value.dtype)}"
                )
        if value.layout != torch.strided:
            raise RuntimeError(f"{where} must be a dense tensor, not {value.layout}")
        if not call.shapes:
            call.device = value.device
        elif value.device != call.device:
            first = next(iter(call.shapes))
            raise RuntimeError(
                f"{where} is on {value.device}, but {first} is on {call.device}"
            )
        call.shapes[name] = tuple(value.shape)
        call.strides[name] = tuple(value.stride())
        call.dtypes[name] = value.dtype
        call.wide = call.wide or (kind != "any" and value.dtype == torch.float64)

    def match(self, name: str, type: TensorType) -> None:
        shape, forms = self.call.shapes[name], [item.form for item in type.pattern]
        optional = forms.count("optional")
        spare = len(shape) - forms.count("one") - forms.count("group")
        absent, rest = max(optional - spare, 0), max(spare - optional, 0)
        self.require(
            spare >= 0 and (rest == 0 or "star" in forms or "dots" in forms),
            lambda: f"{name} must have the dimensions {_describe(type.pattern)}, "
            f"but has {len(shape)}",
        )
        dimensions: list[Dimension] = []
        for item in type.pattern:
            axis, at = item.axes[0], len(dimensions)
            if item.form == "optional" and absent:
                absent -= 1
                self.assign(axis, (1,), name)
                continue
            self.seen += list(item.axes)
            if item.form == "dots":
                self.broadcast(name, shape[at : at + rest])
                # Counted from the right until the broadcast rank is known.
                dimensions += [((DOTS, i - rest),) for i in range(rest)]
            elif item.form == "star":
                self.assign(axis, shape[at : at + rest], name)
                dimensions += [((axis, i),) for i in range(rest)]
            else:
                if item.form == "group":
                    self.groups.append((name, item.axes, shape[at]))
                else:
                    self.assign(axis, (shape[at],), name)
                dimensions.append(tuple([(each, 0) for each in item.axes]))
        self.call.dimensions[name] = dimensions

    def assign(self, axis: str, sizes: tuple[Any, ...], owner: str) -> None:
        if axis not in self.call.extents:
            self.call.extents[axis], self.owners[axis] = sizes, owner
            return
        known = self.call.extents[axis]

        def message() -> str:
            first = self.owners[axis]
            if len(sizes) == len(known) == 1:
                has = f"size {sizes[0]} in axis {axis}, but {first} has {known[0]}"
            else:
                has = f"sizes {list(sizes)} in *{axis}, but {first} has {list(known)}"
            return f"{owner} has {has}"

        self.require(len(sizes) == len(known), message)
        for size, other in zip(sizes, known):
            self.require(size == other, message)

    def broadcast(self, name: str, sizes: tuple[Any, ...]) -> None:
        known = self.call.extents[DOTS]
        merged = [1] * (len(sizes) - len(known)) + list(known)
        for at, size in enumerate(sizes, len(merged) - len(sizes)):
            if surely(merged[at] == 1):
                merged[at] = size
            elif not surely(size == 1):
                self.require(
                    size == merged[at],
                    lambda: f"{name} has sizes {list(sizes)} in `...`, "
                    f"which do not broadcast with {list(known)}",
                )
        self.call.extents[DOTS] = tuple(merged)

    def place_dots(self) -> None:
        rank = len(self.call.extents[DOTS])
        for name in self.call.shapes:
            self.call.dimensions[name] = [
                ((DOTS, d[0][1] + rank),) if d[0][0] == DOTS else d
                for d in self.call.dimensions[name]
            ]

    def select(self) -> None:
        call, masks = self.call, [0] * len(self.call.extents[DOTS])
        for bit, selector in enumerate(self.op.selectors):
            within = self.op.within[bit] if self.op.within else ()
            if selector is None:
                dims = call.held(within)
            else:
                is_given = any([name in call.shapes for name in within])
                first = call.first_dot(within) if is_given else 0
                dims = [
                    first + dim for dim in self.picked(selector, len(masks) - first)
                ]
            for dim in dims:
                masks[dim] += 2**bit
        self.call.parts = [self.op.parts[mask] for mask in masks]

    def picked(self, selector: str | int, rank: int) -> list[int]:
        value = self.call[selector] if isinstance(selector, str) else selector
        label = selector if isinstance(selector, str) else "dim"
        dims = list(value) if isinstance(value, (list, tuple)) else [value]
        if value is None or not dims:
            return list(range(rank))
        limit, found = max(rank, 1), []
        for dim in [int(dim) for dim in dims]:
            if not -limit <= dim < limit:
                expected = f"must be in [{-limit}, {limit - 1}]"
                raise IndexError(self.explain(f"{label} is {dim}, but {expected}"))
            if dim % limit in found:
                raise RuntimeError(self.explain(f"{label} names {dim % limit} twice"))
            found.append(dim % limit)
        return found if rank else []

    def solve(self) -> None:
        """Ties and groups give each other sizes. What only absent tensors tell is 1."""
        call, ties, groups = self.call, list(self.op.ties), self.groups
        for last_chance in (False, True):
            waiting = -1
            while waiting != len(ties) + len(groups):
                waiting = len(ties) + len(groups)
                ties = [tie for tie in ties if not self.tie(tie)]
                groups = [each for each in groups if not self.split(*each, last_chance)]
        call.lacking = [axis for axis in call.extents if axis not in self.seen]
        for item in self.op.axes:
            form, axis = item.form, item.axes[0]
            if form != "dots" and axis not in call.extents:
                call.extents[axis] = () if form == "star" else (1,)
                call.missing.append(axis)

    def tie(self, tie: Tie) -> bool:
        call, axis = self.call, tie.axis
        if not all([a in call.extents or a.startswith(DOTS) for a in tie.needs]):
            return False
        size = tie.size(call)
        self.seen.append(axis)
        if axis in call.extents:
            known = call.extents[axis][0]
            self.require(
                known == size,
                lambda: f"{self.owners[axis]} has size {known} in axis {axis}, "
                f"but {tie.source} is {size}",
            )
        else:
            self.require(
                size >= 0,
                lambda: f"axis {axis} cannot have size {size} ({axis}={tie.source})",
            )
            self.assign(axis, (size,), f"{axis}={tie.source}")
        return True

    def split(
        self, name: str, axes: tuple[str, ...], size: Any, last_chance: bool
    ) -> bool:
        extents = self.call.extents
        unknown = [axis for axis in axes if axis not in extents]
        known = product([extents[axis][0] for axis in axes if axis in extents])
        # With a zero among the others any size fits: another tensor may yet tell which.
        if not last_chance and (len(unknown) > 1 or (unknown and surely(known == 0))):
            return False

        def message() -> str:
            given = ", ".join(f"{a}={extents[a][0]}" for a in axes if a in extents)
            group = ", ".join(axes)
            return (
                f"{name} has size {size} in axis ({group}), which does not fit {given}"
            )

        if not unknown or surely(known == 0):
            self.require(size == known, message)
            rest = 0
        else:
            self.require(size % known == 0, message)
            rest = size // known
        for axis in unknown:
            self.assign(axis, (rest if axis == unknown[0] else 1,), name)
        return True

    def promote(self) -> None:
        call = self.call
        for kind in ("float", "param"):
            names = [
                a.name
                for a in self.op.arguments
                if a.tensor is not None
                and a.tensor.dtype == kind
                and a.name in call.shapes
            ]
            names = [name for name in names if len(call.shapes[name])] or names
            if names:
                dtype = call.dtypes[names[0]]
                for name in names[1:]:
                    if call.dtypes[name] != dtype:
                        dtype = torch.promote_types(dtype, call.dtypes[name])
                call.float_dtype = dtype
                return

    def check(self, checks: Sequence[Check]) -> None:
        for check in checks:
            error = IndexError if check.index_error else RuntimeError
            self.require(check.holds(self.call), lambda c=check: c.message, error)

    def check_whole(self, name: str) -> None:
        call = self.call
        if any([a.name == name and DOTS in _axes(a) for a in self.op.arguments]):
            self.require(
                not is_broadcast(call, name),
                lambda: f"{name} is written, so it cannot be broadcast "
                f"to {list(call.extents[DOTS])}",
            )


def _axes(argument: Argument) -> tuple[str, ...]:
    return argument.tensor.axes if argument.tensor is not None else ()


def is_broadcast(call: Call, name: str) -> bool:
    """Whether the `...` of an argument that has it is smaller than the call's."""
    return not call.is_whole(name)
