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
def _outer_product(input: Tensor, other: Tensor) -> Any:
    """Rotary embeddings get their angles as a column times a row."""
    if min(input.dim(), other.dim()) < 2 or input.shape[-1] != 1:
        return NotImplemented
    return input * other if other.shape[-2] == 1 else NotImplemented


@composite("mm bmm")
def _batched_outer_product(input: Tensor, mat2: Tensor) -> Any:
    return _outer_product(input, mat2)


@composite("dot")
def _dot(input: Tensor, tensor: Tensor) -> Tensor:
    return (input * tensor).sum()
