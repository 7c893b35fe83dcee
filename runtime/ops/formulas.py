"""The ways to run the formulas of a generated `reference.py`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .call import Call, bind
from .description import Op
from .frame import Frame

# Takes a frame, then all of the op's arguments.
Formula = Callable[..., Any]


def with_defaults(op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """All of the op's arguments. The dispatcher leaves out those at their default."""
    rest = op.arguments[len(args) :]
    return [*args, *[kwargs.get(each.name, each.default) for each in rest]]


class BackwardArguments(NamedTuple):
    """The arguments of an op's backward, the statistics aside."""

    grads: Sequence[Tensor | None]
    values: Sequence[Any]
    results: Sequence[Tensor | None]
    wanted: int

    @classmethod
    def of(cls, op: Op, args: Sequence[Any]) -> BackwardArguments:
        count = len(op.results)
        end = count + len(op.arguments)
        return cls(args[:count], args[count:end], args[end : end + count], args[-1])

    def wanted_names(self, call: Call) -> list[str]:
        """The arguments that get a gradient."""
        reached = {name for names in call.path.sources for name in names}
        names = [
            argument.name
            for bit, argument in enumerate(call.op.arguments)
            if self.wanted >> bit & 1
            and argument.name in reached
            and argument.name in call.shapes
        ]
        for name in names:
            if name not in call.path.gradients:
                raise RuntimeError(
                    f"{call.op.name}: there is no gradient for {name}; "
                    "give the op a `compute` or a `backward` formula"
                )
        return names


def run(op: Op, formula: Formula | None, *values: Any, widen: bool = False) -> Any:
    # Torch repeats one int for an `int[2]`.
    values = tuple(
        [
            (
                [value] * argument.list_size
                if argument.list_size and isinstance(value, int)
                else value
            )
            for argument, value in zip(op.arguments, values)
        ]
    )
    call = bind(op, values)
    if formula is None:
        raise NotImplementedError(
            f"{op.name}: this op has no `compute` formula, so only its hand-written "
            "kernels can run it: not torch.func, forward-mode AD or another device"
        )
    for argument, value in zip(op.arguments, values):
        if argument.written and value is not None and torch.is_grad_enabled():
            if value.requires_grad:
                raise RuntimeError(
                    f"{op.name}: {argument.name} is written, so it cannot require "
                    "grad; call the op under torch.no_grad()"
                )
    return formula(Frame(call, widen=widen), *values)


class _RepeatedFrame(Frame):
    """A lean frame for many calls alike. It skips the steps that did nothing before."""

    def __init__(self, call: Call) -> None:
        super().__init__(call, lean=True)
        self._idle: set[Any] = set()
        self._dims: dict[tuple[str, ...], tuple[int, ...]] = {}

    def dims(self, *axes: str) -> tuple[int, ...]:
        if axes not in self._dims:
            self._dims[axes] = super().dims(*axes)
        return self._dims[axes]

    def _noting(self, step: Any, given: Any, made: Tensor) -> Tensor:
        if made is given:
            self._idle.add(step)
        return made

    def load(self, name: str, tensor: Tensor | None) -> Tensor:
        if tensor is not None and name in self._idle:
            return tensor
        return self._noting(name, tensor, super().load(name, tensor))

    def spread(self, value: Tensor, *axes: str) -> Tensor:
        if (step := (value.shape, axes)) in self._idle:
            return value
        return self._noting(step, value, super().spread(value, *axes))

    def result(self, place: int, value: Tensor, copy: bool = False) -> Tensor:
        if place in self._idle:
            return value
        return self._noting(place, value, super().result(place, value, copy))


def peer(op: Op, formula: Formula) -> Callable[..., Any]:
    """The formula as hand-written torch would have it, for benchmarks to compare with.

    It computes in the inputs' dtype, and checks shapes only when they change.
    """
    last: list[Any] = [None, None]

    def function(*args: Any, **kwargs: Any) -> Any:
        values = with_defaults(op, args, kwargs)
        if torch.compiler.is_compiling():
            return formula(Frame(bind(op, values), lean=True), *values)
        key = [
            (v.shape, v.dtype, v.device) if isinstance(v, Tensor) else v for v in values
        ]
        if key != last[0]:
            last[:] = key, _RepeatedFrame(bind(op, values))
        return formula(last[1], *values)

    return function
