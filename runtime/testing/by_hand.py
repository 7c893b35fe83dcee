"""Claims about hand-written CUDA, which the emulator runs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from runtime import emulator
from runtime.emulator.allocations import untouched_like
from runtime.emulator.compiling import Unsupported
from runtime.emulator.extension import NoResults
from runtime.emulator.faults import LauncherError, error_of
from runtime.ops.sizes import DOTS

from . import cases
from .backends import Backend, call_op
from .refusals import NotShown, expected_error
from .shapes import Case, candidates
from .subject import Arguments, Subject
from .trial import describe, trials

# Small enough for any index, and too large for a launcher to compute on.
_CONTROL = 2**22
# Where `int` ends, and where `unsigned` does.
_LIMITS = (2**31, 2**32)
_ROW_LENGTHS = (1024, 128)
# Checks often ask for a multiple.
_ROW_STEP = 64

# By tensor: how far into it a call went, as the core reports that.
Extents = dict[str, dict[str, Any]]


@contextmanager
def allowing_refusals(backend: Backend) -> Iterator[None]:
    """A kernel may refuse calls, but a claim for which it refused all is not shown."""
    try:
        yield
    except LauncherError as error:
        raise NotShown(backend.note_refusal(error)) from None
    except Unsupported:
        # `usual_call` fails with the whole list, once.
        raise NotShown("hand-written CUDA that needs what the emulator lacks") from None
    if backend.refusals and not backend.verified:
        raise NotShown(min(backend.refusals))


def usual_call(subject: Subject, backend: Backend) -> None:
    """The other claims pass over a call that the kernel refuses, so this one must not."""
    refusal = None
    for trial in trials(subject, backend, [Case(), Case(elements=1024, roughly=True)]):
        try:
            with trial.explained():
                trial.run()
            return
        except LauncherError as error:
            refusal = refusal or error
        except Unsupported as error:
            raise AssertionError(str(error)) from None
    raise AssertionError(
        f"{refusal}\nThe CUDA function refuses an ordinary call. Say what it takes under "
        "`tensors`, `checks` and `samples`."
    ) from refusal


def past_32_bits(subject: Subject, backend: Backend) -> None:
    """Only the first and the last block of each grid run, on memory that is never touched."""
    shown = [_shown_along(subject, backend, axis) for axis in _outer_axes(subject)]
    if not any(shown):
        raise NotShown("32-bit overflow, since no call with 2^31 elements could run")


def _outer_axes(subject: Subject) -> list[str]:
    """A row of 2^31 elements is no fair demand, unless there is nothing but the row."""
    forms = cases.sizable(subject)
    patterns = [type.pattern for type in subject.tensors.values() if type.pattern]
    firsts = [DOTS if p[0].form == "dots" else p[0].axes[0] for p in patterns]
    return [
        axis for axis in list(forms)[: -1 if len(forms) > 1 else 1] if axis in firsts
    ]


def _shown_along(subject: Subject, backend: Backend, axis: str) -> bool:
    for length in _ROW_LENGTHS:
        for dtype in cases.FLOATS[:3]:
            # What goes wrong at a small size is for the other claims to report.
            with suppress(
                LauncherError, emulator.KernelFault, emulator.DeviceAssertion
            ):
                if small := _arguments(subject, axis, length, dtype, _CONTROL):
                    expected = _extents(subject, small)
                    break
        else:
            continue
        sized = (_arguments(subject, axis, length, dtype, limit) for limit in _LIMITS)
        return any([_holds(subject, backend, each, expected) for each in sized if each])
    return False


def _arguments(
    subject: Subject, axis: str, length: int, dtype: torch.dtype, elements: int
) -> Arguments | None:
    """On the meta device, with a tensor of more than so many elements."""
    forms = cases.sizable(subject)
    inner = list(forms)[-1]

    def drawn(rows: int) -> Arguments | None:
        sizes: dict[str, Any] = {axis: rows}
        if inner == axis and forms[axis] in ("star", "dots"):
            sizes[axis] = rows, length
        elif inner != axis and inner not in subject.hints.values:
            sizes[inner] = length
        found = candidates(subject, Case(sizes, elements=4, dtype=dtype), 24)
        return next((each for each in found if not expected_error(subject, each)), None)

    if (probe := drawn(_ROW_STEP)) is None or not (step := _largest(subject, probe)):
        return None
    found = drawn((elements // step + 2) * _ROW_STEP)
    return found if found and _largest(subject, found) > elements else None


def _largest(subject: Subject, arguments: Arguments) -> int:
    call = subject.bind(arguments)
    results = [] if subject.op.selected else map(call.shape, call.results)
    return max(map(math.prod, [*call.shapes.values(), *results]))


def _extents(subject: Subject, metas: Arguments) -> Extents:
    given = {
        n: untouched_like(v) if isinstance(v, Tensor) else v for n, v in metas.items()
    }
    with emulator.emulate(_edge_blocks=1, _sparse=True) as report, suppress(NoResults):
        call_op(subject, given)
    is_whole = all(extent["finished"] for extent in report._extents)
    return {e["argument"]: e | {"finished": is_whole} for e in report._extents}


def _holds(
    subject: Subject, backend: Backend, arguments: Arguments, expected: Extents
) -> bool:
    """False if the call could not be put to the test."""
    try:
        for name, extent in _extents(subject, arguments).items():
            if (
                name in expected
                and _share(expected[name]) > 0.9
                and _share(extent) < 0.5
            ):
                if not extent["finished"]:
                    # Its blocks ran out of time before they could get there.
                    return False
                raise _stops_short(subject, extent)
    except LauncherError:
        return True
    except emulator.KernelFault as fault:
        if fault.kind == "over_budget":
            return False
        fault.args = (
            f"{fault}\nThis needs {_largest(subject, arguments):,} elements to happen: look for "
            "a 32-bit overflow in a size or an index, or bound the sizes under `checks`.",
        )
        fault.add_note(describe(subject, backend, arguments))
        raise
    return True


def _share(extent: dict[str, Any]) -> float:
    return extent["reached"] / extent["bytes"] if extent["bytes"] else 0


def _stops_short(subject: Subject, extent: dict[str, Any]) -> Exception:
    detail = (
        f"the first and last blocks get to byte {extent['reached']:,} of "
        f"{extent['bytes']:,}, where in a smaller call they get to the end"
    )
    where = {key: extent[key] for key in ("kernel", "argument", "code", "site")}
    return error_of({"kind": "overflow", "detail": detail, "op": subject.name, **where})
