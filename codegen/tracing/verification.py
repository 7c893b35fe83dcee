"""Runs an entry in plain torch, and compares it with the function that it was traced from."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from codegen.emit.python import python_files
from codegen.errors import SpecError
from codegen.pipeline import plan_file
from codegen.spec import read_text
from codegen.tracing.axes import flat
from codegen.tracing.errors import TraceError
from codegen.tracing.recording import Recording
from codegen.tracing.subject import Subject, leaves

Values = Mapping[str, Any]
Function = Callable[[Values], Any]
_MANY_ELEMENTS, _SHORT_AXIS = 2**20, 24
_IMPORTING = threading.Lock()


def plain_torch(text: str) -> Callable[..., Any]:
    """The entry's formula as a function, with no compiler."""
    (plan,) = plans = plan_file(read_text(text, "<traced>"))
    files, package = python_files(plans, []), "_opmill_traced"
    modules = {name: ModuleType(f"{package}.{name}") for name in ("_ops", "reference")}
    with _IMPORTING:
        try:
            for name, module in modules.items():
                module.__package__, sys.modules[module.__name__] = package, module
                exec(compile(files[f"{name}.py"], f"{name}.py", "exec"), vars(module))
        finally:
            for module in modules.values():
                sys.modules.pop(module.__name__, None)
    return getattr(modules["reference"], plan.op.name)


def verify(
    subject: Subject, recording: Recording, text: str, names: Collection[str]
) -> None:
    """Raises unless values, writes and gradients agree on the examples."""
    try:
        formula = plain_torch(text)
    except SpecError as error:
        raise TraceError(
            f"the entry for this is refused:\n{error}", subject.place
        ) from None
    examples = {a.name: a.example for a in subject.arguments if a.name in names}
    if any(isinstance(each, Tensor) and each.is_meta for each in examples.values()):
        raise TraceError(
            "the examples need values, so that the entry can be tried on them"
        )
    written, first = list(recording.writes), None
    for values, is_given in _trials(recording, examples):
        try:
            expected, fixed = _truth(subject, values, written)
            found = _outcome(lambda given: formula(**given), values, written, fixed)
            # One entry serves for inference too, so the function must not tell them apart.
            inferred = _outcome(torch.no_grad()(subject.run), values, written, values)
        except Exception as error:
            if is_given:
                reason = f"the examples raise {type(error).__name__}: {error}"
                raise TraceError(reason, subject.place) from error
            continue
        is_half = "float16" in text
        difference = _difference(found, expected, is_half)
        if not difference and (key := _difference(found, inferred, is_half)):
            difference = f"{key} under `no_grad`"
        if not difference:
            return
        first = first or difference
    raise TraceError(
        f"the traced entry differs from the function in {first}; "
        "it may read something that tracing cannot see",
        subject.place,
    )


def works_as_reference(
    subject: Subject, recording: Recording, reference: Function, names: Collection[str]
) -> bool:
    examples = {a.name: a.example for a in subject.arguments if a.name in names}
    for values, _ in _trials(recording, examples):
        with suppress(Exception):
            written = list(recording.writes)
            expected, fixed = _truth(subject, values, written)
            return not _difference(
                _outcome(reference, values, written, fixed), expected
            )
    return False


def _trials(recording: Recording, examples: Values) -> Iterator[tuple[Values, bool]]:
    """One must agree. Rounding and ties can part two right answers, so others follow."""
    tensors = [each for each in examples.values() if isinstance(each, Tensor)]
    is_large = sum(each.numel() for each in tensors) > _MANY_ELEMENTS
    for values in [_shrunk(recording, examples)] * is_large + [examples]:
        yield values, values is examples
        yield _jittered(values, torch.float64), False
        yield _jittered(values, None), False


def _shrunk(recording: Recording, examples: Values) -> Values:
    """Cuts each long axis whose size is free, and is not that of a module's state."""
    space, shrunk = recording.space, dict(examples)
    kept = {
        axis
        for v in recording.tensors.values()
        if len(v.dims) == 1
        for axis in flat(v.dims)
    }
    for name, value in recording.tensors.items():
        for place, dim in enumerate(value.dims):
            is_free = space.sizes.is_free(space.size(dim)) and kept.isdisjoint(
                flat([dim])
            )
            if is_free and space.example(dim) > _SHORT_AXIS:
                shrunk[name] = shrunk[name].narrow(place, 0, _SHORT_AXIS)
    return shrunk


def _jittered(values: Values, dtype: torch.dtype | None) -> Values:
    generator, moved = torch.Generator().manual_seed(0), dict(values)
    for name, value in values.items():
        if isinstance(value, Tensor) and value.is_floating_point():
            noise = torch.rand(value.shape, generator=generator).to(value.device) / 64
            # Towards one half, so that a probability stays one.
            moved[name] = (value.double() * (1 - noise) + noise / 2).to(
                dtype or value.dtype
            )
    return moved


def _truth(
    subject: Subject, values: Values, written: Collection[str]
) -> tuple[dict[str, Tensor], list[str]]:
    """With the arguments that torch cannot differentiate, such as a loss's class weights."""
    tensors = [a for a in subject.arguments if isinstance(a.example, Tensor)]
    plain = [
        a.name for a in tensors[1:] if not isinstance(a.example, torch.nn.Parameter)
    ]
    buffers = [a.name for a in tensors if a.role == "state" and a.name in plain]
    for fixed in (buffers, plain):
        with suppress(RuntimeError):
            return _outcome(subject.run, values, written, fixed), fixed
    fixed = [argument.name for argument in tensors]
    return _outcome(subject.run, values, written, fixed), fixed


def _outcome(
    function: Function, values: Values, written: Collection[str], fixed: Collection[str]
) -> dict[str, Tensor]:
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        warnings.catch_warnings(action="ignore"),
    ):
        given, wanted = dict(values), {}
        for name, value in values.items():
            if isinstance(value, Tensor):
                given[name] = value.detach().clone()
                if name not in (*written, *fixed) and value.is_floating_point():
                    wanted[name] = given[name].requires_grad_()
        results = [leaf for _, leaf in leaves(function(given)) if leaf is not None]
        found = {f"result {place}": result for place, result in enumerate(results)}
        found |= {f"what it writes to `{name}`": given[name] for name in written}
        slopes: Sequence[Tensor | None] = [None] * len(wanted)
        if outputs := [result for result in results if result.requires_grad]:
            generator = torch.Generator().manual_seed(0)
            seeds = [
                torch.rand(o.shape, generator=generator).to(o) + 0.5 for o in outputs
            ]
            slopes = torch.autograd.grad(
                outputs, [*wanted.values()], seeds, allow_unused=True
            )
        for (name, value), slope in zip(wanted.items(), slopes):
            zero = torch.zeros_like(value)
            found[f"the gradient of `{name}`"] = zero if slope is None else slope
    return {key: value.detach() for key, value in found.items()}


def _difference(
    found: Mapping[str, Tensor], expected: Mapping[str, Tensor], is_half: bool = False
) -> str | None:
    is_half |= any(e.is_floating_point() and e.itemsize < 4 for e in expected.values())
    for key, truth in expected.items():
        own = found[key]
        if own.shape != truth.shape or own.dtype != truth.dtype:
            return f"the shape or dtype of {key}"
        if not truth.is_floating_point():
            agrees = own == truth
        else:
            own, truth, tolerance = (
                own.double(),
                truth.double(),
                4e-2 if is_half else 1e-4,
            )
            scale = float(truth.nan_to_num(0, 0, 0).abs().max()) if truth.numel() else 0
            agrees = torch.isclose(
                own, truth, tolerance, tolerance * (scale + 1e-3), True
            )
            # A gradient that torch leaves undefined may be anything.
            agrees |= ~truth.isfinite() & key.startswith("the gradient")
        if not agrees.all():
            return key
    return None
