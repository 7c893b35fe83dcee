"""The losses whose decompositions in torch read badly, fix a size, or lose a gradient."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from codegen.tracing.rules.table import composite

_NONE, _MEAN = 0, 1


def _reduced(loss: Tensor, reduction: int) -> Tensor:
    if reduction == _NONE:
        return loss
    return loss.mean() if reduction == _MEAN else loss.sum()


@composite("mse_loss")
def _mse(input: Tensor, target: Tensor, reduction: int) -> Tensor:
    return _reduced((input - target) ** 2, reduction)


@composite("smooth_l1_loss")
def _smooth_l1(input: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    error = (input - target).abs()
    if beta == 0:
        return _reduced(error, reduction)
    loss = torch.where(error < beta, 0.5 * error**2 / beta, error - 0.5 * beta)
    return _reduced(loss, reduction)


@composite("binary_cross_entropy")
def _binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: int
) -> Tensor:
    # Torch floors each logarithm, and floors the denominator of the gradient apart.
    p, floor = input.detach(), -100
    loss = (target - 1) * (-p).log1p().clamp_min(floor) - target * p.log().clamp_min(
        floor
    )
    slope = (p - target.detach()) / (p * (1 - p)).clamp_min(1e-12)
    loss = loss + (input - p) * slope
    return _reduced(loss if weight is None else loss * weight, reduction)


@composite("binary_cross_entropy_with_logits")
def _with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    pos_weight: Tensor | None,
    reduction: int,
) -> Tensor:
    log_p = F.logsigmoid(input)
    if pos_weight is not None:
        log_p = log_p * ((pos_weight - 1) * target + 1)
    loss = (1 - target) * input - log_p
    return _reduced(loss if weight is None else loss * weight, reduction)


def _class_dim(input: Tensor) -> int:
    return min(input.dim() - 1, 1)


def _weighted(log_p: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return log_p
    return log_p * weight[(slice(None), *[None] * (log_p.dim() - 2))]


@composite("nll_loss_nd nll_loss nll_loss2d")
def _nll(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    label_smoothing: float = 0.0,
) -> Tensor:
    dim, log_p = _class_dim(input), _weighted(input, weight)
    counts = target != ignore_index
    label = torch.where(counts, target, 0)
    loss = -log_p.gather(dim, label.unsqueeze(dim)).squeeze(dim)
    if not isinstance(label_smoothing, float) or label_smoothing:
        loss = (1 - label_smoothing) * loss - label_smoothing * log_p.mean(dim)
    loss = torch.where(counts, loss, 0)
    if reduction != _MEAN:
        return _reduced(loss, reduction)
    if weight is None:
        return loss.sum() / counts.sum()
    shares = weight.index_select(0, label.flatten()).view(label.shape)
    return loss.sum() / torch.where(counts, shares, 0).sum()


@composite("cross_entropy_loss")
def _cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    label_smoothing: float,
) -> Tensor:
    dim = _class_dim(input)
    log_p = input.log_softmax(dim)
    if not target.is_floating_point():
        return _nll(log_p, target, weight, reduction, ignore_index, label_smoothing)
    if not isinstance(label_smoothing, float) or label_smoothing:
        target = target * (1 - label_smoothing) + label_smoothing / input.shape[dim]
    return _reduced(-(_weighted(log_p, weight) * target).sum(dim), reduction)


@composite("multilabel_margin_loss")
def _multilabel_margin(input: Tensor, target: Tensor, reduction: int) -> Tensor:
    """Torch's decomposition also counts the labels after a row's first -1."""
    listed = (target < 0).cumsum(-1) == 0
    label = torch.where(listed, target, 0)
    classes = torch.arange(input.shape[-1], device=input.device)
    is_label = ((label[..., None] == classes) & listed[..., None]).any(-2)
    margin = (1 - input.gather(-1, label)[..., None] + input.unsqueeze(-2)).relu()
    counted = torch.where(listed[..., None] & ~is_label.unsqueeze(-2), margin, 0)
    return _reduced(counted.sum((-2, -1)) / input.shape[-1], reduction)


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Torch's raises on a negative variance, which is control flow on values."""
    if not isinstance(var, Tensor):
        var = torch.full_like(input, var)
    elif var.dim() < input.dim():
        var = var.unsqueeze(-1)
    variance = var.detach().clamp_min(eps) + (var - var.detach())
    loss = 0.5 * (variance.log() + (input - target) ** 2 / variance)
    loss = loss + 0.5 * math.log(2 * math.pi) if full else loss
    return _reduced(loss, ("none", "mean", "sum").index(reduction))
