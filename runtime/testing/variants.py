"""Claims about an op's `out=` and in-place variants, and about its registration."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import cases
from .backends import Backend
from .layouts import STRIDED, laid_out
from .oracle import is_computed
from .refusals import NotShown
from .samples import draw, moved
from .shapes import Case
from .subject import Arguments, Subject, as_tuple
from .trial import Trial, differentiable, trials
from .values import needs_truth

_WRITABLE = tuple(layout for layout in STRIDED if layout != "expanded")


@needs_truth
def out_variant(subject: Subject, backend: Backend) -> None:
    """Into each layout, into an empty tensor, and into an argument."""
    targets = [*_WRITABLE, "empty", "argument", "argument"]
    for seed, target in enumerate(targets):
        layout = "transposed" if seed % 4 == 3 else "contiguous"
        chosen = [cases.varied(seed, layout=layout), Case()]
        trial = next(trials(subject, backend, chosen))
        plain = replace(trial, wanted=())
        function = partial(_into_outs, plain, plain.run().results, target)
        replace(plain, function=function).verify()


def _into_outs(
    trial: Trial, likes: tuple[Tensor, ...], target: str, arguments: Arguments
) -> Any:
    subject, device = trial.subject, trial.backend.device
    outs = [torch.zeros_like(like, device=device) for like in likes]
    if target == "empty":
        outs = [out.new_empty(0) for out in outs]
    elif target != "argument":
        outs = [laid_out(out, target) for out in outs]
    else:
        for name in trial.call.shapes:
            value = arguments[name]
            alike = value.shape == outs[0].shape and value.dtype == outs[0].dtype
            if alike and name not in subject.written:
                outs[0] = value.clone()
                arguments = arguments | {name: outs[0]}
                break
    versions = [out._version for out in outs]
    positional, keywords = subject.split(arguments)
    keywords["out"] = tuple(outs) if len(outs) > 1 else outs[0]
    subject.overload("out")
    returned = as_tuple(subject.function()(*positional, **keywords))
    for out, version, result in zip(outs, versions, returned):
        _require_written(out, version, result)
    return outs


def _require_written(target: Tensor, version: int, returned: Tensor) -> None:
    if returned is not target:
        raise AssertionError("the variant does not return the tensor that it writes")
    if target._version == version:
        raise AssertionError("the variant does not bump the version of what it writes")


@needs_truth
def in_place_variant(subject: Subject, backend: Backend) -> None:
    first, count = subject.op.arguments[0].name, 0
    chosen = [cases.varied(seed, layout=how) for seed, how in enumerate(_WRITABLE)]
    chosen += [cases.varied(0, sizes=dict.fromkeys(cases.sizable(subject), 1))]
    for trial in trials(subject, backend, chosen):
        target, (result,) = (
            trial.arguments[first],
            replace(trial, wanted=()).run().results,
        )
        if target is None or (result.shape, result.dtype) != (
            target.shape,
            target.dtype,
        ):
            continue
        count += 1
        for wanted in dict.fromkeys([(), tuple(trial.wanted or ())]):
            replace(trial, wanted=wanted, function=partial(_in_place, trial)).verify()
    if not count:
        raise NotShown(f"the result never has the shape and dtype of {first}")


def _in_place(trial: Trial, arguments: Arguments) -> Tensor:
    subject, first = trial.subject, trial.subject.op.arguments[0].name
    value = arguments[first]
    target = value.clone() if value.requires_grad else moved({first: value})[first]
    positional, keywords = subject.split(arguments | {first: target})
    version = target._version
    returned = subject.overload("inplace")(*positional, **keywords)
    _require_written(target, version, returned)
    return target


def opcheck(subject: Subject, backend: Backend) -> None:
    """Torch's own checks of the schema, the fake kernel, autograd and tracing."""
    arguments = moved(draw(subject, Case(elements=24)), backend.device)
    call = subject.bind(arguments)
    for name in differentiable(subject, call):
        arguments[name].requires_grad_()
    utilities = ["test_faketensor"]
    if call.shapes:
        utilities.append("test_autograd_registration")
    results = [call.result_dtype(place) for place in range(len(subject.op.results))]
    dtypes = [*call.dtypes.values(), *results]
    # These two compare tensors in ways that torch has not got for float8, or for NaN.
    if all(is_computed(dtype) or not dtype.is_floating_point for dtype in dtypes):
        utilities.append("test_schema")
        if call.shapes and subject.finite_share(arguments) == 1:
            shapes = "dynamic" if subject.op.selected else "static"
            utilities.append(f"test_aot_dispatch_{shapes}")
    if results and not results[0].is_floating_point:
        # Torch's tracing check adds the other results into the first, in its dtype.
        traced = [name for name in utilities if name.startswith("test_aot")]
        utilities = [name for name in utilities if name not in traced]
        detached = {n: arguments[n].detach() for n in call.shapes}
        if traced:
            _opcheck(subject, arguments | detached, traced)
    _opcheck(subject, arguments, utilities)


def _opcheck(subject: Subject, arguments: Arguments, utilities: list[str]) -> None:
    if subject.op.calling == "unboxed":
        overload = subject.overload("forward")
        positional, keywords = [*arguments.values(), False], dict[str, Any]()
    else:
        overload = subject.overload()
        positional, keywords = subject.split(arguments)
    torch.library.opcheck(overload, tuple(positional), keywords, test_utils=utilities)
