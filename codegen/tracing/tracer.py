"""The steps from a subject to its entry."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from codegen.spec.expressions import reference_source
from codegen.tracing.classes import Dtypes, Results, find_classes
from codegen.tracing.entry import draft_of, entry_text
from codegen.tracing.errors import TraceError
from codegen.tracing.originals import find_loaded, reference_of
from codegen.tracing.recording import Recording, is_symbolic, record
from codegen.tracing.subject import Subject
from codegen.tracing.verification import verify, works_as_reference

# A fused function that a traced one calls then runs as it was written.
IS_TRACING = ContextVar("is_tracing", default=False)


@dataclass(frozen=True)
class TracedEntry:
    """`returned` and `result_paths` are as in `Recording`."""

    text: str
    arguments: tuple[str, ...]
    returned: Any
    result_paths: list[tuple[Any, ...]]


def trace_subject(subject: Subject, with_reference: bool = True) -> TracedEntry:
    token = IS_TRACING.set(True)
    try:
        return _traced(subject, with_reference, symbolic_numbers=True)
    except TraceError:
        # A symbolic number is no `int` to `isinstance`, nor to all of torch.
        if any(is_symbolic(argument.example) for argument in subject.arguments):
            with suppress(TraceError):
                return _traced(subject, with_reference, symbolic_numbers=False)
        raise
    finally:
        IS_TRACING.reset(token)


def _traced(
    subject: Subject, with_reference: bool, symbolic_numbers: bool
) -> TracedEntry:
    tensors = [a for a in subject.arguments if isinstance(a.example, Tensor)]
    dtypes = {argument.name: argument.example.dtype for argument in tensors}
    recording = record(subject, dtypes, symbolic_numbers)
    try:
        draft = draft_of(subject, recording)
    except TraceError as error:
        raise TraceError(error.reason, subject.place) from None

    def results_at(others: Dtypes) -> Results | None:
        with suppress(TraceError):
            other = record(subject, others, symbolic_numbers)
            return other.result_dtypes if draft_of(subject, other) == draft else None
        return None

    classes = find_classes(dtypes, recording.result_dtypes, results_at)
    reference = (
        _reference(subject, recording, draft.arguments) if with_reference else None
    )
    text = entry_text(subject, draft, classes, reference)
    verify(subject, recording, text, draft.arguments)
    return TracedEntry(
        text, draft.arguments, recording.returned, recording.result_paths
    )


def _reference(
    subject: Subject, recording: Recording, names: tuple[str, ...]
) -> str | None:
    """That of a module is rebuilt from attributes, so it is kept only if it works."""
    text = reference_of(subject, names)
    if text is None or subject.module is None:
        return text
    source = reference_source(text, names, resolver="_find")

    def reference(values: Mapping[str, Any]) -> Any:
        return eval(source, {"torch": torch, "_find": find_loaded, **values})

    return text if works_as_reference(subject, recording, reference, names) else None
