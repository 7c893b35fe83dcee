"""Runs a subject once on traced tensors."""

from __future__ import annotations

import math
import sys
import traceback
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from codegen.tracing.axes import Space
from codegen.tracing.errors import TraceError, blamed
from codegen.tracing.interceptor import Interceptor
from codegen.tracing.recorder import Recorder
from codegen.tracing.rules.pointwise import dtype_name
from codegen.tracing.subject import Subject, leaves, rebuilt
from codegen.tracing.symbolic_builtins import shadowing
from codegen.tracing.tensor import Traced
from codegen.tracing.terms import Term
from codegen.tracing.values import Value, conform
from runtime.dtypes import DTYPES

_AXIS_NAMES = ("", "N", "ND", "BTD", "BCHW", "BCDHW")


@dataclass(frozen=True)
class Recording:
    space: Space
    tensors: dict[str, Value]
    # The new terms of the arguments that were written.
    writes: dict[str, Term]
    results: list[Value]
    result_dtypes: list[torch.dtype]
    # What the function returned, with None in place of each tensor, and their paths.
    returned: Any
    result_paths: list[tuple[Any, ...]]


def is_symbolic(example: Any) -> bool:
    """Whether a Python number can be traced as an unknown."""
    if isinstance(example, bool) or not isinstance(example, int | float):
        return False
    return math.isfinite(example)


def record(
    subject: Subject, dtypes: Mapping[str, torch.dtype], symbolic_numbers: bool
) -> Recording:
    """`dtypes` has each tensor argument's."""
    space, values = Space(dtypes.values()), dict[str, Any]()
    examples = [a.example for a in subject.arguments if a.name in dtypes]
    device = max(examples, key=lambda example: example.dim()).device
    # In inference mode `softmax` and the like reach the recorder whole. With grad enabled
    # there, it can still see the function's own `no_grad`.
    with (
        torch.inference_mode(),
        torch.enable_grad(),
        warnings.catch_warnings(action="ignore"),
    ):
        for argument in subject.arguments:
            name, example = argument.name, argument.example
            if name in dtypes:
                values[name] = _argument(space, name, example, dtypes[name], device)
            elif is_symbolic(example):
                number = space.sizes.argument(name, argument.number)
                if symbolic_numbers:
                    values[name] = number
                else:
                    space.sizes.fixed(number.node.expr)
        before = {name: values[name].value for name in dtypes}
        try:
            with shadowing() as shadow:
                for function in subject.functions:
                    shadow(getattr(function, "__globals__", {}))
                recorder = Recorder(space, device, sys._getframe(), shadow)
                with recorder, Interceptor(recorder):
                    returned = subject.run(values)
                recorder.read_frames()
            return _recording(space, before, values, returned)
        except Exception as error:
            raise _located(error, subject) from error


def _argument(
    space: Space, name: str, example: Tensor, dtype: torch.dtype, device: torch.device
) -> Traced:
    if (
        dtype_name(dtype) not in DTYPES
        or example.layout != torch.strided
        or example.is_nested
    ):
        raise TraceError(f"`{name}` must be a dense tensor of a dtype that ops take")
    rank = example.dim()
    wishes = _AXIS_NAMES[rank] if rank < len(_AXIS_NAMES) else "N" * rank
    axes = [
        space.axis(space.sizes.size(size), wish, in_argument=True)
        for size, wish in zip(example.shape, wishes)
    ]
    kind: Any = (
        "float" if dtype.is_floating_point else "bool" if dtype == torch.bool else "int"
    )
    term = Term("argument", (name,), kind, frozenset(axes), {}, kind == "float", name)
    shadow = torch.empty_like(example, dtype=dtype, device="meta")
    traced = Traced(space, Value(term, tuple((axis,) for axis in axes)), shadow, device)
    traced.is_argument = True
    return traced


def _recording(
    space: Space, before: dict[str, Value], values: Mapping[str, Any], returned: Any
) -> Recording:
    results = {}
    for path, leaf in leaves(returned):
        if isinstance(leaf, Traced):
            results[path] = leaf
        elif leaf is not None:
            kind = type(leaf).__name__.removeprefix("Sym").lower()
            what = f"a value of type `{kind}`"
            if isinstance(leaf, Tensor):
                what = "a complex one" if leaf.is_complex() else "one from outside it"
            raise TraceError(
                f"an op's results are real tensors, but this returns {what}"
            )
    after = {name: values[name].value for name in before}
    writes = {
        name: conform(space, after[name], old.dims)
        for name, old in before.items()
        if after[name] is not old
    }
    if not results and not writes:
        raise TraceError("the function returns no tensor, and writes none")
    found = [each.value for each in results.values()]
    if any(value.mask and len(value.dims) > 1 for value in found):
        raise TraceError("as a result, `x[mask]` needs a mask of all of x's dimensions")
    space.sizes.settle()
    space.tidy()
    dtypes = [each.shadow.dtype for each in results.values()]
    skeleton = rebuilt(returned, dict.fromkeys(results))
    return Recording(space, before, writes, found, dtypes, skeleton, list(results))


def _located(error: Exception, subject: Subject) -> TraceError:
    if isinstance(error, TraceError) and error.place:
        return error
    frames = traceback.extract_tb(error.__traceback__)
    place = blamed((frame.filename, frame.lineno or 0) for frame in reversed(frames))
    if isinstance(error, TraceError):
        return TraceError(error.reason, place or subject.place)
    reason = f"tracing stopped at {type(error).__name__}: {error}"
    return TraceError(reason, place or subject.place)
