"""All that one call gives: its results, what it wrote, and its gradients."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .subject import Arguments, Subject, as_tuple

# Gives the incoming gradient of a result, from its place and value, or None for none.
Incoming = Callable[[int, Tensor], Tensor | None]


@dataclass
class Outcome:
    results: tuple[Tensor, ...]
    written: dict[str, Tensor] = field(default_factory=dict)
    gradients: dict[str, Tensor] = field(default_factory=dict)

    def labelled(self, subject: Subject) -> dict[str, Tensor]:
        return {
            **dict(zip(subject.op.results, self.results)),
            **{f"the written {name}": t for name, t in self.written.items()},
            **{gradient_label(name): t for name, t in self.gradients.items()},
        }


def gradient_label(name: str) -> str:
    return f"the gradient of {name}"


def observe(
    subject: Subject,
    function: Callable[[Arguments], Any],
    arguments: Mapping[str, Any],
    wanted: Sequence[str] = (),
    incoming: Incoming | None = None,
    running: Callable[[bool], AbstractContextManager[Any]] = nullcontext,
) -> Outcome:
    """Calls `function`, which may write to `arguments`, and differentiates it.

    `running(False)` surrounds the forward, and `running(True)` the backward.
    """
    leaves = {name: arguments[name].detach().requires_grad_() for name in wanted}
    with torch.enable_grad(), running(False):
        results = as_tuple(function({**arguments, **leaves}))
    outcome = Outcome(
        tuple(result.detach() for result in results),
        {n: arguments[n] for n in subject.written if arguments[n] is not None},
    )
    outputs, grads = [], []
    for place, result in enumerate(results):
        grad = incoming(place, result) if incoming and result.requires_grad else None
        if grad is not None:
            outputs.append(result)
            grads.append(grad)
    found: Sequence[Tensor | None] = [None] * len(leaves)
    if outputs and leaves:
        inputs = list(leaves.values())
        with running(True):
            found = torch.autograd.grad(outputs, inputs, grads, allow_unused=True)
    for (name, leaf), gradient in zip(leaves.items(), found):
        outcome.gradients[name] = (
            torch.zeros_like(leaf) if gradient is None else gradient
        )
    return outcome


def same_bits(a: Tensor, b: Tensor) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    return torch.equal(_bytes(a), _bytes(b))


def _bytes(tensor: Tensor) -> Tensor:
    dense = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    return dense.view(-1).view(torch.uint8) if dense.numel() else torch.empty(0)
