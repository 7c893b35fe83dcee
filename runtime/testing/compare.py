"""Judges one tensor against the truth. docs/testing.md explains the tolerance."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from runtime.ops.conversion import carrier

from .oracle import is_computed

# Any element may be off by so many epsilons of its own size and of its tensor's median.
_EPSILONS = 16
# Or by so many times the furthest that a noisy run strays.
_SPREADS = 3
_ENOUGH_TO_TELL_A_POLE = 16


class Comparison:
    """`wrong` marks the elements that are outside the tolerance so far."""

    def __init__(self, found: Tensor, truth: Tensor, accumulation: torch.dtype) -> None:
        self.dtype = found.dtype
        self.found, self.truth = _numbers(found), _numbers(truth)
        self.allowed = torch.zeros((), dtype=torch.float64)
        self.spread = torch.zeros((), dtype=torch.float64)
        if is_computed(self.dtype):
            self.allowed = _rounding(self.truth, self.dtype, accumulation)
        self.error = (self.found - self.truth).abs()
        if self.dtype == torch.float16:
            # An infinity may be a float32 that lay just past the largest float16.
            largest = torch.finfo(self.dtype).max
            self.error = (self.found.clamp(-largest, largest) - self.truth).abs()
        self.wrong = ~self._equals(truth, found)
        if is_computed(self.dtype):
            self.wrong &= ~(self.error <= self.allowed)
        self._original = found
        self._runs, self._smaller = 0, torch.zeros((), dtype=torch.int64)

    def _equals(self, other: Tensor, found: Tensor) -> Tensor:
        if not self.dtype.is_floating_point:
            return found.view(carrier(self.dtype)) == other.view(carrier(self.dtype))
        rounded = other.to(self.dtype).double()
        return (self.found == rounded) | (self.found.isnan() & rounded.isnan())

    def allow(self, elements: Tensor) -> None:
        self.wrong &= ~elements

    def widen_by(self, errors: Tensor) -> None:
        self.spread = torch.maximum(self.spread, errors)
        near = self.error <= self.allowed + _SPREADS * self.spread
        self.allow(near & (self.spread > 0))

    def widen_as(self, run: Tensor, centre: Tensor) -> None:
        """For a noisy run of other code, which may be wrong: `centre` is its own truth."""
        values, centre = _numbers(run), _numbers(centre)
        same = (values == centre) | (values.isnan() & centre.isnan())
        strays = (values - centre).abs().masked_fill(same, 0)
        self.widen_by(strays.nan_to_num(0.0, 0.0))
        # Rounding decides here between a number and none. A number must still be near
        # the truth, if that is one.
        is_unbounded = values.isfinite() | ~self.found.isfinite()
        self.allow(~strays.isfinite() & is_unbounded)

    def widen(self, run: Tensor, overflowed: bool = False) -> None:
        """Lets through what rounding did to this noisy run of the truth."""
        self.widen_as(run, self.truth)
        self.allow(self._equals(run, self._original))
        if overflowed or not is_computed(self.dtype):
            return
        # On a pole most errors lead far down, but a small one may lead up without bound.
        size = _numbers(run).abs()
        self._runs += 1
        self._smaller = self._smaller + ((size > 0) & (size < self.truth.abs() / 2))
        if self._runs >= _ENOUGH_TO_TELL_A_POLE:
            self.allow(self._smaller > 0.6 * self._runs)

    @property
    def passes(self) -> bool:
        return not self.wrong.any()

    def __str__(self) -> str:
        error = self.error.nan_to_num(math.inf).masked_fill(~self.wrong, -1)
        at = tuple(map(int, torch.unravel_index(error.argmax(), error.shape)))
        allowed = (self.allowed + _SPREADS * self.spread).expand(error.shape)[at]
        digits = 17 if self.dtype == torch.float64 else 9
        return (
            f"{int(self.wrong.sum())} of {self.wrong.numel()} elements are wrong; at "
            f"{list(at)} it is {self.found[at].item():.{digits}g}, but should be "
            f"{self.truth[at].item():.{digits}g} give or take {allowed.item():.2g}"
        )


def _numbers(tensor: Tensor) -> Tensor:
    return (tensor.real if tensor.is_complex() else tensor).double()


def _rounding(truth: Tensor, dtype: torch.dtype, accumulation: torch.dtype) -> Tensor:
    size = truth.abs().nan_to_num(0.0, 0.0)
    flat = size.flatten()
    typical = flat[:: flat.numel() // 997 + 1].median() if flat.numel() else 0.0
    own, wide = torch.finfo(dtype), torch.finfo(accumulation)
    computing = _EPSILONS * (wide.eps * (size + typical) + wide.tiny)
    return computing + own.eps / 2 * size.clamp_min(own.tiny)
