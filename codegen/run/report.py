"""Prints a call's values as a table, and points at the first that is not finite."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from codegen.errors import Location, Mistake
from codegen.plan.model import Plan
from codegen.run.arguments import arguments_for
from codegen.run.evaluation import CallFailed, Shown, reference_of, values_of

_FIRST_ELEMENTS = 6


def run(plan: Plan, text: str) -> tuple[str, bool]:
    """The report on the call with the arguments `text`, and whether the op took it."""
    op = plan.op
    reference = reference_of(plan)
    arguments = arguments_for(op, getattr(reference, op.name), text)
    values: list[Shown] = []
    failure = None
    try:
        for value in values_of(op, reference, arguments):
            values.append(value)
    except CallFailed as error:
        failure = _located(str(error), error.at)
    ending = [*_verdicts(values), *filter(None, [failure])] or [
        "Every value is finite."
    ]
    return "\n\n".join([_table(values), *ending]).lstrip("\n"), failure is None


def _located(message: str, at: Location | None) -> str:
    return str(Mistake(at, message)) if at else message


def _table(values: Sequence[Shown]) -> str:
    rows = [
        [
            f"line {value.at.line}" if value.at else value.role,
            value.name,
            str(value.tensor.dtype).removeprefix("torch.") + _axes(value),
            _elements(value.tensor),
        ]
        for value in values
    ]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _axes(value: Shown) -> str:
    """As `[...=2x3, D=8]`."""
    parts = []
    for axes, own in groupby(zip(value.axes, value.tensor.shape), lambda pair: pair[0]):
        sizes, name = "x".join(str(size) for _, size in own), ", ".join(axes)
        if axes and all(axis.isidentifier() or axis == "..." for axis in axes):
            parts.append(f"({name})={sizes}" if axes[1:] else f"{name}={sizes}")
        else:  # The formula has no name for it.
            parts.append(sizes)
    return f"[{', '.join(parts)}]"


def _numbers(tensor: Tensor) -> Tensor:
    """In a dtype that torch can compare, as float8 is not."""
    if tensor.is_floating_point():
        return tensor.double()
    return (
        tensor if tensor.is_complex() or tensor.dtype == torch.bool else tensor.long()
    )


def _spelled(number: Tensor) -> str:
    value = number.item()
    return f"{value:.4g}" if isinstance(value, float | complex) else str(value)


def _elements(tensor: Tensor) -> str:
    """The first ones and, if there are more, the range of all."""
    flat = _numbers(tensor).flatten()
    text = " ".join(map(_spelled, flat[:_FIRST_ELEMENTS]))
    if len(flat) <= _FIRST_ELEMENTS:
        return text
    finite, notes = flat[flat.isfinite()], []
    if flat.dtype == torch.bool:
        notes.append(f"{int(flat.sum())} true")
    elif len(finite) and not flat.is_complex():
        notes.append(f"{_spelled(finite.min())} to {_spelled(finite.max())}")
    for word, found in ("nan", flat.isnan()), ("inf", flat.isinf()):
        notes += [f"{int(found.sum())} {word}"] if found.any() else []
    return f"{text} ... ({', '.join(notes)})" if notes else f"{text} ..."


class _Element(NamedTuple):
    value: Shown
    position: list[int]
    spelled: str
    # How many steps its loop had taken.
    step: int


def _verdicts(values: Sequence[Shown]) -> Iterator[str]:
    if first := _first(values, lambda numbers: ~numbers.isfinite()):
        yield _pointing_at(first, "is the first value that is not finite")
        # An infinity may be meant, as a mask's is, and must not hide a NaN.
        if "nan" not in first.spelled and (nan := _first(values, torch.isnan)):
            yield _pointing_at(nan, "has the first NaN")


def _pointing_at(element: _Element, claim: str) -> str:
    value, index, spelled, _ = element
    name = (
        f"the written `{value.name}`" if value.role == "written" else f"`{value.name}`"
    )
    where = f" at {index}" if index else ""
    return _located(f"{name} {claim}: {spelled}{where}", value.at)


def _first(
    values: Sequence[Shown], test: Callable[[Tensor], Tensor]
) -> _Element | None:
    found = [element for value in values if (element := _earliest(value, test))]
    if not found:
        return None
    # In a loop, a later line of an earlier step comes first.
    loop = found[0].value.steps
    rivals = [each for each in found if loop and each.value.steps is loop] or found[:1]
    return min(rivals, key=lambda each: each.step)


def _earliest(value: Shown, test: Callable[[Tensor], Tensor]) -> _Element | None:
    numbers = _numbers(value.tensor)
    indices = test(numbers).nonzero()
    if not len(indices):
        return None
    steps = indices.new_zeros(len(indices))
    if value.steps and (value.steps.axis,) in value.axes:
        dim = value.axes.index((value.steps.axis,))
        steps = indices[:, dim]
        steps = numbers.shape[dim] - 1 - steps if value.steps.reverse else steps
    index = indices[steps.argmin()].tolist()
    return _Element(value, index, _spelled(numbers[tuple(index)]), int(steps.min()))
