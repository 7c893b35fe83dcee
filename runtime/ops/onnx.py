"""Lets `torch.onnx.export` write an op as its reference."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from . import torch_private
from .composite import composite_kernels
from .description import Op
from .formulas import Formula
from .import_hook import when_imported

Function = Callable[..., Any]

# By the overload's name: after a reload, graphs may hold an earlier object for it.
_references: dict[str, Function] = {}


def offer(op: Op, formula: Formula, roles: Mapping[str, str], undo: ExitStack) -> None:
    """Until `undo` is closed. `roles` has the role of each public overload, by its `str`."""
    kernels = composite_kernels(op, formula, None)
    for overload, role in roles.items():
        _references[overload] = _in_onnx_terms(kernels[role])
        undo.callback(_references.pop, overload)


class _Replacing(TorchFunctionMode):
    """It acts above functionalization, so a replacement may write in place."""

    def __init__(self, replacement: Callable[[Any], Function | None]) -> None:
        super().__init__()
        self._replacement = replacement

    def __torch_function__(
        self,
        function: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        return (self._replacement(function) or function)(*args, **(kwargs or {}))


def _sort(x: Tensor, *, stable: bool, dim: int = -1, descending: bool = False) -> Any:
    """It becomes ONNX's `TopK`, which is always stable."""
    return torch.sort(x, dim=dim, descending=descending)


def _searchsorted(ordered: Tensor, x: Tensor, *, right: bool) -> Tensor:
    ordered, x = ordered.unsqueeze(-2), x.unsqueeze(-1)
    # Negated, so that a NaN goes last.
    return (~(ordered > x if right else ordered >= x)).sum(-1)


def _view(x: Tensor, *how: Any) -> Tensor:
    is_idle = isinstance(how[0], torch.dtype) and how[0] == x.dtype
    return x if is_idle else x.view(*how)


# For the calls of this folder that torch's exporter cannot translate.
_STAND_INS: dict[Any, Function] = {
    Tensor.masked_select: lambda x, mask: x.flatten()[mask.flatten().nonzero()[:, 0]],
    Tensor.sort: _sort,
    Tensor.view: _view,
    torch.argsort: lambda x, **options: _sort(x, **options).indices,
    torch.searchsorted: _searchsorted,
}


def _in_onnx_terms(reference: Function) -> Function:
    def run(*args: Any, **kwargs: Any) -> Any:
        with _Replacing(_STAND_INS.get):
            return reference(*args, **kwargs)

    return run


def _through_references(is_translated: Callable[[Any], bool]) -> _Replacing:
    def replacement(function: Any) -> Function | None:
        reference = _references.get(str(function))
        return reference if reference and not is_translated(function) else None

    return _Replacing(replacement)


when_imported(
    torch_private.ONNX_PASSES,
    lambda: torch_private.around_onnx_decomposition(_through_references),
)
