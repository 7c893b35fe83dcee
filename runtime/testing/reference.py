"""Calls an entry's `reference`, and finds out what it can be the truth for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from . import cases
from .outcome import same_bits
from .samples import NoSample, draw, moved
from .subject import Arguments, Subject

# What a `reference` raises on arguments that it does not take.
REFUSALS = (RuntimeError, IndexError, ValueError, TypeError, KeyError)
_MOST_STEPS, _MOST_ELEMENTS = 500, 2**23


def run_reference(subject: Subject, arguments: Arguments) -> list[Tensor]:
    """Returns the results, and leaves the new values in the written arguments."""
    found, count = _tensors(subject, arguments), len(subject.op.results)
    if count:
        if len(found) != count:
            raise AssertionError(
                f"{subject.name}: `reference` gives {len(found)} result(s), "
                f"but the op has {count}"
            )
        return found
    if not _writes_in_place(subject):
        names = [name for name in subject.written if arguments[name] is not None]
        if len(found) != len(names):
            raise AssertionError(
                f"{subject.name}: `reference` must change {', '.join(names)} in place, "
                f"or give the new value of each; it gives {len(found)} tensor(s)"
            )
        # One may be another's old value.
        for name, value in zip(names, [value.clone() for value in found]):
            if value.shape != arguments[name].shape:
                raise AssertionError(
                    f"{subject.name}: `reference` gives {name} the shape "
                    f"{list(value.shape)}, but it has {list(arguments[name].shape)}"
                )
            arguments[name].copy_(value)
    return []


def gives_writes(subject: Subject) -> bool:
    """Beside results, a `reference` may leave out what the op writes."""
    if subject.hints.reference is None:
        return False
    return not subject.op.results or _writes_in_place(subject)


def _tensors(subject: Subject, arguments: Arguments) -> list[Tensor]:
    assert subject.hints.reference is not None
    found = tree_leaves(subject.hints.reference(*arguments.values()))
    return [each for each in found if isinstance(each, Tensor)]


@cache
def _writes_in_place(subject: Subject) -> bool:
    """Whether it ever does. It may do so only in training, say."""
    for before in _probes(subject) if subject.written else ():
        after = moved(before)
        names = [name for name in subject.written if after[name] is not None]
        versions = [after[name]._version for name in names]
        with suppress(*REFUSALS):
            _tensors(subject, after)
        for name, version in zip(names, versions):
            # Torch's batch norm writes without bumping the version.
            is_same = same_bits(after[name], before[name])
            if after[name]._version != version or not is_same:
                return True
    return False


def _probes(subject: Subject) -> Iterator[Arguments]:
    for case in cases.scalars(subject):
        with suppress(NoSample):
            yield tree_map_only(Tensor, _widened, draw(subject, case))


def _widened(tensor: Tensor) -> Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor


class _Budget(TorchDispatchMode):
    steps = 0

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        out = func(*args, **(kwargs or {}))
        self.steps += 1
        sizes = [t.numel() for t in tree_leaves(out) if isinstance(t, Tensor)]
        if self.steps > _MOST_STEPS or max(sizes, default=0) > _MOST_ELEMENTS:
            raise RuntimeError("over the budget")
        return out


def is_cheap(subject: Subject, arguments: Arguments) -> bool:
    """By a run on shapes alone. One for a scan may loop, or take memory by the square."""
    shapes = tree_map_only(Tensor, lambda t: _widened(t.to("meta")), arguments)
    with suppress(*REFUSALS), torch.device("meta"), _Budget():
        _tensors(subject, shapes)
        return True
    return False
