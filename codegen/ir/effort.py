"""Counts the work spent on one op, so that a formula that explodes is refused at once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_left: ContextVar[list[int] | None] = ContextVar("steps_left", default=None)


class Exhausted(Exception):
    """The steps that `at_most` allowed are used up."""


@contextmanager
def at_most(steps: int) -> Iterator[None]:
    token = _left.set([steps])
    try:
        yield
    finally:
        _left.reset(token)


def spend(steps: int) -> None:
    if left := _left.get():
        left[0] -= steps
        if left[0] < 0:
            raise Exhausted
