"""Conditions on sizes that may be symbolic, or not even known until the op runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from . import torch_private


def surely(condition: Any) -> bool:
    """False where the answer depends on a tensor's data."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(condition)


def require(
    condition: Any, message: Callable[[], str], error: type[Exception] = RuntimeError
) -> None:
    """A condition that depends on a tensor's data becomes a run-time assertion."""
    if not isinstance(condition, torch.SymBool):
        if not condition:
            raise error(message())
    else:
        torch_private.check(error, condition, message)


def product(sizes: Any) -> Any:
    total = 1
    for size in sizes:
        total = total * size
    return total
