"""Layers that are pointwise only in some cases. `NotImplemented` leaves the rest refused."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from codegen.tracing.rules.table import composite


@composite("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def _dropout(input: Tensor, p: float, train: bool) -> Any:
    return NotImplemented if train and p != 0 else input


@composite("rrelu")
def _rrelu(input: Tensor, lower: float, upper: float, training: bool) -> Any:
    return NotImplemented if training else F.leaky_relu(input, (lower + upper) / 2)


@composite("matmul")
def _of_vectors(input: Tensor, other: Tensor) -> Any:
    """A column times a row, as in rotary embeddings, or a row times a column."""
    if input.dim() == other.dim() == 1:
        return (input * other).sum()
    if min(input.dim(), other.dim()) < 2:
        return NotImplemented
    if input.shape[-1] == 1 and other.shape[-2] == 1:
        return input * other
    if input.shape[-2] == 1 and other.shape[-1] == 1:
        return (input * other.mT).sum(-1, keepdim=True)
    return NotImplemented


@composite("mm bmm")
def _of_batched_vectors(input: Tensor, mat2: Tensor) -> Any:
    return _of_vectors(input, mat2)


@composite("dot")
def _dot(input: Tensor, tensor: Tensor) -> Tensor:
    return _of_vectors(input, tensor)
