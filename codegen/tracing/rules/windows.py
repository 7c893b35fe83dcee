"""Pools, padding and resampling: gathers at positions that follow from sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import sympy

from codegen.tracing.axes import Dim, Space, flat
from codegen.tracing.rules.reductions import fold
from codegen.tracing.rules.table import rule
from codegen.tracing.sizes import Number, ceil_div, floor_div
from codegen.tracing.terms import Term, apply, as_float, call, number, position
from codegen.tracing.values import Value, take

Numbers = Sequence[Number]


@dataclass(frozen=True)
class _Window:
    """Along one dimension. `inside` is false at the taps that do not count."""

    source: Dim
    out: Dim
    taps: Dim
    index: Term
    may_leave: bool
    inside: Term | None = None


def _each(given: Any, rank: int) -> list[Number]:
    values = list(given) if isinstance(given, list | tuple) else [given]
    return values * rank if len(values) == 1 else values


def _letters(rank: int) -> str:
    return "T" if rank == 1 else "DHW"[-rank:]


def _sliding(
    space: Space, input: Value, rank: int, settings: Sequence[Any], ceil_mode: bool
) -> list[_Window]:
    """`settings` are the kernel's size, the stride, the padding and the dilation."""
    windows, holds = [], space.sizes.holds
    kernel, stride, *rest = (_each(each, rank) for each in settings)
    for source, letter, size, step, pad, gap in zip(
        input.dims[-rank:], _letters(rank), kernel, stride or kernel, *rest
    ):
        if (size, step, pad) == (1, 1, 0):
            windows.append(_Window(source, source, (), position(source), False))
            continue
        length = space.size(source)
        room = length + 2 * pad - gap * (size - 1) - 1
        holds(sympy.And(size >= 1, step >= 1, pad >= 0))
        if ceil_mode:
            # The last window must start before the padding at the end.
            count = sympy.Min(ceil_div(room, step) + 1, ceil_div(length + pad, step))
        else:
            holds(room >= 0)
            count = floor_div(room, step) + 1
        out, taps = (space.axis(count, f"O{letter}"),), (
            space.axis(size, f"K{letter}"),
        )
        index = position(out) * step + position(taps) * gap - pad
        windows.append(_Window(source, out, taps, index, ceil_mode or pad != 0))
    return windows


def _adaptive(space: Space, input: Value, rank: int, output_size: Any) -> list[_Window]:
    windows = []
    wanted = zip(input.dims[-rank:], _letters(rank), _each(output_size, rank))
    for source, letter, count in wanted:
        length, out = space.size(source), space.dim(count, f"O{letter}")
        if not out:
            windows.append(_Window(source, out, source, position(source), False))
            continue
        taps = (space.axis(ceil_div(length, count) + 1, f"K{letter}"),)
        index = position(out) * length // count + position(taps)
        end = ((position(out) + 1) * length + (count - 1)) // count
        windows.append(_Window(source, out, taps, index, True, apply("lt", index, end)))
    return windows


def _read(space: Space, input: Value, windows: Sequence[_Window], fill: Any) -> Term:
    term = input.term
    new = flat(dim for window in windows for dim in (window.out, window.taps))
    space.keep_apart([*flat(input.dims[: -len(windows)]), *new])
    for window in windows:
        if window.out and window.taps:
            picks = [(window.source, window.index)]
            term = take(space, term, picks, fill if window.may_leave else None)
            term.name = term.name or "window"
    for window in windows:
        if window.inside:
            term = apply("where", window.inside, term, fill)
    return term


def _pooled(input: Value, windows: Sequence[_Window], term: Term) -> Value:
    return Value(term, (*input.dims[: -len(windows)], *(w.out for w in windows)))


def _over_taps(name: str, term: Term, windows: Sequence[_Window]) -> Term:
    taps = flat(window.taps for window in windows)
    return fold(name, term, taps) if taps else term


def _maxima(
    space: Space, input: Value, windows: Sequence[_Window]
) -> tuple[Value, Value]:
    lowest = -math.inf if input.term.kind == "float" else -(2**63 - 1)
    taps = _read(space, input, windows, lowest)
    best = _over_taps("amax", taps, windows)
    place, is_best = number(0), apply("eq", taps, best)
    if taps.kind == "float":
        is_best = apply("bitwise_or", is_best, apply("isnan", taps))
    for window in windows:
        place = place * space.size(window.source) + window.index
        if window.may_leave:
            is_best &= apply("ge", window.index, 0)
    beyond = space.size(flat(window.source for window in windows))
    first = _over_taps("amin", apply("where", is_best, place, beyond), windows)
    return _pooled(input, windows, best), _pooled(input, windows, first)


def _max_pool(
    rank: int,
    with_indices: bool,
    space: Space,
    input: Value,
    kernel_size: Numbers,
    stride: Numbers,
    padding: Numbers,
    dilation: Numbers,
    ceil_mode: bool,
) -> Any:
    settings = (kernel_size, stride, padding, dilation)
    both = _maxima(space, input, _sliding(space, input, rank, settings, ceil_mode))
    return both if with_indices else both[0]


def _avg_pool(
    rank: int,
    space: Space,
    input: Value,
    kernel_size: Numbers,
    stride: Numbers,
    padding: Numbers,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: Number = None,
) -> Value:
    windows = _sliding(space, input, rank, (kernel_size, stride, padding, 1), ceil_mode)
    taps = _read(space, input, windows, 0)
    leaves = any(window.may_leave for window in windows)
    if divisor_override is not None:
        counts = [number(divisor_override)]
    elif ceil_mode or (leaves and not count_include_pad):
        counts = []
        for window, pad in zip(windows, _each(padding, rank)):
            pad = pad if count_include_pad else 0
            counted = apply("ge", window.index, -pad)
            counted &= apply("lt", window.index, space.size(window.source) + pad)
            counts.append(_over_taps("sum", counted, [window]))
    else:
        return _pooled(input, windows, _over_taps("mean", taps, windows))
    total = _over_taps("sum", taps, windows)
    return _pooled(input, windows, apply("div", total, reduce(Term.__mul__, counts)))


def _adaptive_max(rank: int, space: Space, input: Value, output_size: Numbers) -> Any:
    return _maxima(space, input, _adaptive(space, input, rank, output_size))


def _adaptive_avg(rank: int, space: Space, input: Value, output_size: Numbers) -> Value:
    windows = _adaptive(space, input, rank, output_size)
    taps = _read(space, input, windows, 0)
    if not any(window.inside for window in windows):
        return _pooled(input, windows, _over_taps("mean", taps, windows))
    counts = [
        fold("sum", w.inside, w.taps) if w.inside else number(space.size(w.taps))
        for w in windows
    ]
    total = _over_taps("sum", taps, windows)
    return _pooled(input, windows, apply("div", total, reduce(Term.__mul__, counts)))


def _padded(
    mode: str, space: Space, input: Value, padding: Numbers, fill: Any
) -> Value:
    for place, (before, after) in enumerate(zip(padding[::2], padding[1::2])):
        if before == 0 and after == 0:
            continue
        source = input.at(-1 - place)
        size = space.size(source)
        out = space.dim(size + before + after, "P")
        index, last = position(out) - before, size - 1
        if mode == "reflect":
            space.sizes.holds(sympy.And(before < size, after < size))
            distance = apply("abs", apply("sub", last, apply("abs", index)))
            index = apply("sub", last, distance)
        elif mode == "replicate":
            index = apply("clamp", index, 0, last)
        elif mode == "circular":
            index = apply("remainder", index, size)
        term = take(space, input.term, [(source, index)], fill)
        input = input.with_dim(-1 - place, [out], term)
    return input


@rule("pad constant_pad_nd")
def _pad(
    space: Space, input: Value, pad: Numbers, value: Number, mode: str = "constant"
) -> Value:
    fill = None if mode != "constant" else 0 if value is None else value
    return _padded(mode, space, input, pad, fill)


@rule("unfold")
def _unfold(
    space: Space, input: Value, dimension: int, size: Number, step: Number
) -> Value:
    alone = Value(input.term, (input.at(dimension),))
    (window,) = _sliding(space, alone, 1, (size, step, 0, 1), False)
    term = take(space, input.term, [(window.source, window.index)])
    return Value(term, (*input.with_dim(dimension, [window.out]).dims, window.taps))


def _scaled(space: Space, size: Number, factor: Number) -> tuple[Number, Term]:
    """The new size, and the step that torch takes through the old positions."""
    exact = sympy.Rational(factor).limit_denominator(10**6)
    count = floor_div(size * exact.p, exact.q)
    if exact.q > 1 and space.sizes.holds(sympy.Eq(count, size)):
        return count, number(1.0)
    return count, number(1 / factor)


def _resampled(
    space: Space,
    input: Value,
    output_size: Numbers | None,
    scale_factors: Numbers | None,
    align_corners: bool | None = None,
) -> Value:
    """Nearest if `align_corners` is None, and otherwise linear."""
    for place, letter in enumerate(_letters(len(input.dims) - 2)):
        source, factor = input.at(place + 2), 0.5
        size = space.size(source)
        if output_size:
            count, step = output_size[place], apply("div", size, output_size[place])
        else:
            assert scale_factors
            factor = space.sizes.fixed(scale_factors[place])
            count, step = _scaled(space, size, factor)
        out = space.dim(count, f"O{letter}")
        at = apply("mul", position(out), step)
        if align_corners is None:
            low = apply("minimum", call("cast", at, "int64", kind="int"), size - 1)
            index = position(out) // int(factor) if factor == int(factor) else low
            term = take(space, input.term, [(source, index)])
        else:
            if align_corners:
                at = position(out) * apply("div", size - 1, sympy.Max(count - 1, 1))
            else:
                at = apply("clamp_min", (position(out) + 0.5) * step - 0.5, 0)
            at = as_float(at)
            low = call("cast", at, "int64", kind="int")
            at.name, low.name = "at", "low"
            ends = (low, apply("minimum", low + 1, size - 1))
            near = [take(space, input.term, [(source, end)]) for end in ends]
            term = apply("lerp", *near, at - low)
        input = input.with_dim(place + 2, [out], term)
    return input


rule("upsample_linear1d upsample_bilinear2d upsample_trilinear3d")(_resampled)
for _rank in (1, 2, 3):
    rule(f"max_pool{_rank}d")(partial(_max_pool, _rank, False))
    rule(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank, True))
    rule(f"avg_pool{_rank}d")(partial(_avg_pool, _rank))
    rule(f"adaptive_max_pool{_rank}d")(partial(_adaptive_max, _rank))
    rule(f"adaptive_avg_pool{_rank}d")(partial(_adaptive_avg, _rank))
    rule(f"upsample_nearest{_rank}d")(_resampled)
