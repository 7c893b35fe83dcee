"""Valid arguments for any op of a generated package.

arguments = sample(package, "rms_norm", sizes={"...": (1024,), "D": 4096})
arguments = sample(package, "snake", elements=2**22, dtype=torch.bfloat16)
package.snake(**arguments)
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from runtime.ops.call import Call

from . import indices
from .hints import Distribution
from .layouts import LAYOUTS, STRIDED, copy_of, laid_out
from .shapes import Case, candidates
from .subject import Arguments, Subject

__all__ = ["LAYOUTS", "Case", "NoSample", "draw", "moved", "sample", "unchecked"]

VALUES = {
    "normal": Distribution("normal", 0, 1),
    "fractions": Distribution("uniform", 0.05, 0.95),
    "above_one": Distribution("uniform", 1.05, 3),
    # Full of ties and zeros.
    "whole": Distribution("integers", -2, 3),
    # These reach the bounds of a clamp.
    "spread": Distribution("normal", 0, 8),
    # `exp` overflows on these. Integers then take their dtype's whole range.
    "large": Distribution("normal", 0, 50),
    # And `exp(x / 10)` on these, of either sign.
    "huge": Distribution("normal", 0, 2000),
    # A variance must survive these.
    "offset": Distribution("normal", 1e4, 1),
}
_DOMAINS = ("normal", "fractions", "above_one")
_ATTEMPTS = 200
# The share cut off the bottom and the top of an integer's range, for each new draw
# after a fault: `i + 1` and `i - 1` may be the index, or `i` a divisor.
_NARROWINGS = ((0, 0), (0, 0.5), (0.5, 0), (0.4, 0.4), (0, 1), (1, 0))


class NoSample(ValueError):
    """No call of the kind that was asked for passes the op's checks."""


def sample(
    package: ModuleType, name: str, device: torch.device | str = "cpu", **case: Any
) -> Arguments:
    """All of an op's arguments, by name. The keywords are the fields of `Case`."""
    arguments = draw(Subject(package, name), Case(**case))
    return arguments if torch.device(device).type == "cpu" else moved(arguments, device)


def moved(arguments: Arguments, device: torch.device | str | None = None) -> Arguments:
    """Copies with the same strides."""
    return {
        name: copy_of(value, device) if isinstance(value, Tensor) else value
        for name, value in arguments.items()
    }


def draw(subject: Subject, case: Case) -> Arguments:
    if case.layout not in LAYOUTS:
        raise ValueError(f"unknown layout {case.layout!r}; use {', '.join(LAYOUTS)}")
    case = replace(case, values=case.values or _domain(subject))
    reason, faults = "no sizes fit the patterns", 0
    for shapes in candidates(subject, case, _ATTEMPTS):
        try:
            call = subject.bind(shapes)
        except (RuntimeError, IndexError) as error:
            reason = str(error)
            continue
        if case.path not in (None, call.path_index):
            reason = f"no draw takes path {case.path}"
            continue
        axes = visited_axes(subject)
        # An empty axis does not shrink the tensors that lack it.
        positions = math.prod(call.size(axis) or 1 for axis in axes)
        if case.limit is not None and positions > case.limit:
            reason = f"it has more than {case.limit} positions"
            continue
        for narrowing in _NARROWINGS:
            arguments = _filled(subject, case, shapes, call, narrowing)
            if not (fault := subject.fault(arguments)):
                return arguments
        reason, faults = str(fault), faults + 1
        if faults > 3:
            break
    # An `argmax` or a `topk` needs elements in each segment.
    outers = {outer for _, outer, _ in subject.op.jagged} - {*case.sizes}
    if faults and outers:
        return draw(
            subject, replace(case, sizes={**dict.fromkeys(outers, 2), **case.sizes})
        )
    raise NoSample(
        f"{subject.name}: found no valid arguments for {case}; list some under "
        f"`samples`. The last draw failed with: {reason}"
    )


def visited_axes(subject: Subject) -> list[str]:
    """Segments add no positions to their elements, nor do the gaps around a part."""
    hidden = {
        name for _, outer, _ in subject.op.jagged for name in (outer, f"{outer} + 1")
    }
    axes = (axis for item in subject.op.axes for axis in item.axes)
    return [
        a for a in axes if a not in hidden and not a.startswith(("before ", "after "))
    ]


def unchecked(subject: Subject, case: Case) -> Arguments | None:
    """The first draw that fits the patterns, whatever the checks say of it."""
    shapes = next(candidates(subject, case, 1), None)
    return None if shapes is None else _filled(subject, case, shapes)


def _domain(subject: Subject) -> str:
    """On normal values a `log` gives NaN, and a test that compares NaNs shows little."""
    if subject.domain is None:
        shares = dict.fromkeys(_DOMAINS, 0.0)
        for values in _DOMAINS:
            with suppress(NoSample):
                shares[values] = subject.finite_share(
                    draw(subject, Case(values=values))
                )
            if shares[values] == 1:
                break
        subject.domain = max(shares, key=shares.__getitem__)
    return subject.domain


def _filled(
    subject: Subject,
    case: Case,
    shapes: Arguments,
    call: Call | None = None,
    narrowing: tuple[float, float] = (0, 0),
) -> Arguments:
    """Gives meta arguments their values. Without a `call`, indices are 0."""
    generator = torch.Generator().manual_seed(case.seed)
    arguments = dict(shapes)
    for argument in subject.op.arguments:
        name, meta = argument.name, shapes[argument.name]
        if not isinstance(meta, Tensor):
            continue
        values = _values(subject, name, meta, case, call, narrowing, generator)
        choice = int(torch.randint(1000, (), generator=generator))
        layout = (
            STRIDED[choice % len(STRIDED)] if case.layout == "mixed" else case.layout
        )
        if layout == "expanded" and argument.written:
            layout = "padded"
        is_plain = layout in ("contiguous", "broadcast")
        arguments[name] = values if is_plain else laid_out(values, layout, choice)
    return arguments


def _values(
    subject: Subject,
    name: str,
    like: Tensor,
    case: Case,
    call: Call | None,
    narrowing: tuple[float, float],
    generator: torch.Generator,
) -> Tensor:
    hints, is_first = subject.hints, narrowing == (0, 0)

    def sizes(word: str) -> int:
        assert call is not None
        return int(call.scalars[word] if word in call.scalars else call.size(word))

    for inner in (inner for own, _, inner in subject.op.jagged if own == name):
        count, length = like.numel() - 1, sizes(inner) if call else 0
        found = indices.offsets(max(count, 0), length, generator, filled=not is_first)
        return found[: like.numel()].to(like.dtype).view(like.shape)
    if call and name in hints.slots and name not in hints.distributions and is_first:
        axes, may_pad = hints.slots[name]
        capacity = min(call.size(*axes), torch.iinfo(like.dtype).max)
        return indices.slots(
            like.shape, capacity, may_pad and like.dtype.is_signed, generator
        ).to(like.dtype)
    distribution = hints.distributions.get(name)
    if distribution is None or (not call and any(map(callable, distribution))):
        distribution = _distribution(subject, name, like.dtype, case, call, narrowing)
    kind, *given = distribution
    first, second = (each(sizes) if callable(each) else each for each in given)
    second = max(second, {"integers": first + 1, "uniform": first, "normal": 0}[kind])
    return random_values(like, Distribution(kind, first, second), generator)


def _distribution(
    subject: Subject,
    name: str,
    dtype: torch.dtype,
    case: Case,
    call: Call | None,
    narrowing: tuple[float, float],
) -> Distribution:
    if dtype.is_floating_point or dtype.is_complex:
        values = case.values or "normal"
        # Some narrow floats have no infinity, and so no way to overflow.
        overflows = dtype.itemsize == 1 and values in ("offset", "huge")
        return VALUES["whole" if overflows else values]
    if dtype == torch.bool:
        return Distribution("integers", 0, 2)
    limits = torch.iinfo(dtype)
    if name == "_seed" or name in subject.op.packed:
        return Distribution("integers", 0, limits.max + 1)
    low, high = max(limits.min, -100), 101
    if axes := subject.hints.indices.get(name):
        low, high = 0, min(call.size(axis) for axis in axes) if call else 1
    elif subject.tensors[name].dtype == "index":
        low, high = 0, 8
    elif case.values == "large" and narrowing == (0, 0):
        return Distribution("integers", limits.min, limits.max + 1)
    elif case.values == "whole":
        low, high = max(limits.min, -2), 3
    high = min(high, limits.max + 1)
    span = max(high - 1 - low, 0)
    low, high = low + int(narrowing[0] * span + 0.6), high - int(
        narrowing[1] * span + 0.6
    )
    return Distribution("integers", low, max(high, low + 1))


def random_values(
    like: Tensor, distribution: Distribution, generator: torch.Generator
) -> Tensor:
    kind, first, second = distribution
    assert not callable(first) and not callable(second)
    if kind == "integers":
        top = min(int(second), 2**63 - 1)
        values = torch.randint(int(first), top, like.shape, generator=generator)
        return values.to(like.dtype)
    wide = torch.promote_types(like.dtype, torch.float32) if like.itemsize > 4 else None
    wide = wide if like.is_floating_point() or like.is_complex() else None
    values = torch.empty(like.shape, dtype=wide or torch.float32)
    if kind == "uniform":
        return values.uniform_(first, second, generator=generator).to(like.dtype)
    return values.normal_(first, second, generator=generator).to(like.dtype)
