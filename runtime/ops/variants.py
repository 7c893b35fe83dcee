"""Torch's rules for the tensors that `out=` and in-place variants write."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import torch_private
from .description import Op
from .formulas import with_defaults
from .sizes import shown
from .symbolic import require, surely

# Takes all of the op's arguments, and gives its results.
Results = Callable[[Sequence[Any]], Sequence[Tensor]]


def packed(tensors: Sequence[Any]) -> Any:
    """As a kernel returns them."""
    return tuple(tensors) if len(tensors) > 1 else tensors[0] if tensors else None


def through(op: Op, function: Callable[..., Any]) -> Results:
    """For a function with the op's own signature."""
    positional = sum(not argument.keyword_only for argument in op.arguments)

    def results(values: Sequence[Any]) -> Sequence[Tensor]:
        names = (argument.name for argument in op.arguments[positional:])
        found = function(*values[:positional], **dict(zip(names, values[positional:])))
        return listed(found)

    return results


def listed(outcome: Any) -> list[Any]:
    """Undoes `packed`, but for a lone None, which is an absent gradient too."""
    return list(outcome) if isinstance(outcome, (tuple, list)) else [outcome]


def copying_kernel(op: Op, role: str, results_of: Results) -> Callable[..., Any]:
    """A variant as the op itself, and then a copy."""
    kernel = out_kernel if role == "out" else inplace_kernel
    return kernel(op, results_of, copies=True)


def _check_device(op: Op, name: str, target: Tensor, values: Sequence[Any]) -> None:
    named = zip((argument.name for argument in op.arguments), values)
    first, tensor = next(
        ((n, v) for n, v in named if isinstance(v, Tensor)), (name, target)
    )
    if target.device != tensor.device:
        raise RuntimeError(
            f"{op.name}: {name} is on {target.device}, but {first} is on {tensor.device}"
        )


def _check_dtype(op: Op, name: str, target: Tensor, result: Tensor) -> None:
    if not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(
            f"{op.name}: the result is {shown(result.dtype)}, which cannot be cast to "
            f"{shown(target.dtype)}, the dtype of {name}"
        )


def _resize(op: Op, name: str, target: Tensor, result: Tensor) -> None:
    if target.dim() == result.dim():
        if all(surely(a == b) for a, b in zip(target.shape, result.shape)):
            return
    if torch_private.is_tracing_a_graph():
        # The graph would go on with the old shape. Dynamo takes this error as a break.
        raise NotImplementedError(
            f"{op.name}: a traced graph cannot resize {name} from {list(target.shape)} "
            f"to {list(result.shape)}; give it the result's shape"
        )
    if surely(target.numel() != 0):
        warnings.warn(
            f"{op.name}: {name} was resized from {list(target.shape)} to "
            f"{list(result.shape)}. Resizing an output that has elements is "
            "deprecated; resize it to zero elements first, with t.resize_(0)",
            stacklevel=2,
        )
    target.resize_(result.shape)
    if not result.is_contiguous():
        target.as_strided_(result.shape, result.stride())


def out_kernel(op: Op, results_of: Results, copies: bool) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        own = {argument.name for argument in op.arguments}
        targets = {name: kwargs[name] for name in kwargs if name not in own}
        values = with_defaults(op, args, kwargs)
        results = results_of(values)
        for target, result in zip(targets.values(), results):
            if target is None:
                raise RuntimeError(f"{op.name}: out must be a tensor, not None")
            _check_device(op, "out", target, values)
            _check_dtype(op, "out", target, result)
        for (name, target), result in zip(targets.items(), results):
            _resize(op, name, target, result)
            if copies:
                target.copy_(result)
        return packed(list(targets.values()))

    return kernel


def inplace_kernel(op: Op, results_of: Results, copies: bool) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        name, (target, *rest) = op.arguments[0].name, with_defaults(op, args, kwargs)
        # Autograd may keep what the formula reads, which the write would change.
        (result,) = results_of([target.clone() if copies else target, *rest])

        def message() -> str:
            return (
                f"{op.name}: {name} has the shape {shown(target.shape)}, "
                f"but must have {shown(result.shape)}"
            )

        require(target.dim() == result.dim(), message)
        for size, other in zip(target.shape, result.shape):
            require(size == other, message)
        _check_dtype(op, name, target, result)
        return target.copy_(result) if copies else target

    return kernel
