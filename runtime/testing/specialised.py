"""Which instances the generated tests run in.

Their cases reach hundreds of keys, and each takes a second to compile. So one key of each kind
gets an instance, all in one library, and the general instance serves the others.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from runtime import instances
from runtime.instances import Key

from . import cases
from .backends import Backend
from .refusals import NotShown
from .samples import NoSample
from .shapes import Case
from .subject import Subject
from .trial import Trial, trials, verify_all

_NO_CAP = 1 << 20


def some_instances(subject: Subject, backend: Backend) -> AbstractContextManager[Any]:
    if not instances.policy().cap:
        return nullcontext()
    keys = _compiled(subject, backend.name, backend.only_backward)
    return instances.override(_NO_CAP, only=keys)


def every_kind(subject: Subject, backend: Backend) -> None:
    """Each at several sizes, and then the same calls in the general instance."""
    if not instances.policy().cap:
        raise NotShown("its specialised instances, since OPMILL_INSTANCES is 0")
    keys = _compiled(subject, backend.name, backend.only_backward)
    places = [
        place for size in (9, 64, 257) for place in cases.placements(subject, size)
    ]
    for trial, small in _kinds(subject, backend):
        with instances.override(_NO_CAP, allows_32_bits=small, only=keys) as reached:
            trial.verify()
            if missed := [each.key for each in reached if not each.specialised]:
                raise AssertionError(f"no instance ran for {missed[0].describe()}")
            first = replace(trial.case, elements=100, limit=2**16)
            others = (replace(first, sizes=p | dict(first.sizes)) for p in places)
            with suppress(NoSample):
                verify_all(subject, backend, others)
        with instances.override(cap=0):
            trial.verify()


def _kinds(subject: Subject, backend: Backend) -> Iterator[tuple[Trial, bool]]:
    """A trial for each, and whether it may use 32-bit offsets."""
    for trial in trials(subject, backend, cases.for_instances(subject)):
        yield trial, True
    half = Case(elements=2000, roughly=True, seed=1, dtype=torch.float16)
    for trial in trials(subject, backend, [half]):
        yield trial, False


@cache
def _compiled(subject: Subject, backend: str, only_backward: bool) -> set[Key]:
    found: list[instances.Reached] = []
    # Whatever goes wrong here is for the tests to find and report.
    with suppress(Exception):
        for trial, small in _kinds(
            subject, Backend(backend, only_backward=only_backward)
        ):
            with instances.override(allows_32_bits=small, compiles=False) as reached:
                trial.run()
            found += [each for each in reached if each.op == subject.name]
    for back_end in {each.back_end for each in found}:
        keys = dict.fromkeys(each.key for each in found if each.back_end == back_end)
        subject.package._package._native.load_instances(subject.name, back_end, [*keys])
    return {each.key for each in found}
