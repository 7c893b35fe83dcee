"""Norms as a person writes them. Torch's decompositions flatten, and keep statistics."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from codegen.tracing.rules.table import composite


def _standardised(input: Tensor, dims: list[int], eps: float) -> Tensor:
    mean = input.mean(dims, keepdim=True)
    variance = input.var(dims, correction=0, keepdim=True)
    return (input - mean) * torch.rsqrt(variance + eps)


def _affine(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is None:
        return input if bias is None else input + bias
    return input * weight if bias is None else input * weight + bias


def _by_channel(input: Tensor, *tensors: Tensor | None) -> list[Tensor | None]:
    trailing = (slice(None), *[None] * (input.dim() - 2))
    return [None if tensor is None else tensor[trailing] for tensor in tensors]


def _last_dims(input: Tensor, shape: Sequence[int], weight: Tensor | None) -> list[int]:
    """A weight ties the sizes, and leaves them symbolic. Without one, `shape` must."""
    dims = list(range(-len(shape), 0))
    if weight is None and any(input.shape[d] != size for d, size in zip(dims, shape)):
        raise RuntimeError("the input's last sizes are not `normalized_shape`")
    return dims


@composite("layer_norm")
def _layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    cudnn_enable: bool,
) -> Tensor:
    dims = _last_dims(input, normalized_shape, weight)
    return _affine(_standardised(input, dims, eps), weight, bias)


@composite("rms_norm")
def _rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None,
    eps: float | None,
) -> Tensor:
    if eps is None:
        eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps
    dims = _last_dims(input, normalized_shape, weight)
    scale = torch.rsqrt((input * input).mean(dims, keepdim=True) + eps)
    return _affine(input * scale, weight, None)


@composite("group_norm")
def _group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    groups = input.unflatten(1, (num_groups, -1))
    normal = _standardised(groups, list(range(2, groups.dim())), eps).flatten(1, 2)
    return _affine(normal, *_by_channel(input, weight, bias))


def _with_running_statistics(
    input: Tensor,
    dims: list[int],
    running: tuple[Tensor | None, Tensor | None],
    uses_own: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    if not uses_own:
        mean, variance = _by_channel(input, *running)
        assert mean is not None and variance is not None
        return (input - mean) * torch.rsqrt(variance + eps)
    normal = _standardised(input, dims, eps)
    count = math.prod(input.shape[dim] for dim in dims)
    mean, unbiased = input.mean(dims), input.var(dims, correction=0) * count / (
        count - 1
    )
    for kept, seen in zip(running, (mean, unbiased)):
        if kept is not None:
            kept.copy_(
                kept.lerp((seen if 0 in dims else seen.mean(0)).to(kept), momentum)
            )
    return normal


@composite("batch_norm")
def _batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    dims, running = [0, *range(2, input.dim())], (running_mean, running_var)
    normal = _with_running_statistics(input, dims, running, training, momentum, eps)
    return _affine(normal, *_by_channel(input, weight, bias))


@composite("instance_norm")
def _instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    dims, running = list(range(2, input.dim())), (running_mean, running_var)
    normal = _with_running_statistics(
        input, dims, running, use_input_stats, momentum, eps
    )
    return _affine(normal, *_by_channel(input, weight, bias))


@composite("cosine_similarity")
def _cosine_similarity(x1: Tensor, x2: Tensor, dim: int, eps: float) -> Tensor:
    x1, x2 = torch.broadcast_tensors(x1, x2)
    lengths = [torch.linalg.vector_norm(x, dim=dim).clamp_min(eps) for x in (x1, x2)]
    return (x1 * x2).sum(dim) / (lengths[0] * lengths[1])
