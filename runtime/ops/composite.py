"""Kernels that run the reference, and so work wherever plain torch does."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor

from . import custom_backward, formulas, variants
from .call import bind
from .description import Op
from .formulas import BackwardArguments, Formula, with_defaults
from .gradient_frame import GradientFrame
from .variants import packed

Kernel = Callable[..., Any]

_HAVE_KERNELS = ("cpu", "cuda", "meta")


def composite_kernels(
    op: Op, formula: Formula | None, gradients: Formula | None
) -> dict[str, Kernel]:
    """By role."""

    def run(values: Sequence[Any], widen: bool) -> Any:
        reference = partial(formulas.run, op, formula, widen=widen)
        return custom_backward.run(op, reference, gradients, *values)

    def public(*args: Any, **kwargs: Any) -> Any:
        values = with_defaults(op, args, kwargs)
        return run(values, widen=_is_autocast(values))

    def results(values: Sequence[Any]) -> Sequence[Tensor]:
        return variants.listed(run(values, widen=False))

    def backward(*args: Any) -> Any:
        assert gradients is not None
        given = BackwardArguments.of(op, args)
        call = bind(op, given.values)
        frame = GradientFrame(call, given.wanted_names(call), given.grads)
        found = gradients(frame, *given.grads, *given.values, *given.results)
        return packed([found.get(name) for name in op.differentiable])

    kernels = {
        "op": public,
        "reference": public,
        "gradients": backward,
        "out": variants.out_kernel(op, results, copies=True),
        "inplace": variants.inplace_kernel(op, results, copies=True),
    }
    announced: set[str] = set()
    return {role: _announcing(op, each, announced) for role, each in kernels.items()}


def _device_type(values: Sequence[Any]) -> str:
    tensors = (value for value in values if isinstance(value, Tensor))
    return next((tensor.device.type for tensor in tensors), "cpu")


def _is_autocast(values: Sequence[Any]) -> bool:
    device = _device_type(values)
    return torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)


def _announcing(op: Op, kernel: Kernel, announced: set[str]) -> Kernel:
    @wraps(kernel)
    def announcing(*args: Any, **kwargs: Any) -> Any:
        device = _device_type([*args, *kwargs.values()])
        if device not in _HAVE_KERNELS and device not in announced and op.has_formula:
            announced.add(device)
            warnings.warn(
                f"{op.name} has no kernel for the device {device}, so it runs its "
                "plain-torch reference there",
                stacklevel=2,
            )
        return kernel(*args, **kwargs)

    return announcing
