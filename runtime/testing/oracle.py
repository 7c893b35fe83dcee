"""What a call should give: the formula in float64, on the very same rounded inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from runtime.ops.call import Call
from runtime.ops.conversion import stored
from runtime.ops.frame import Frame
from runtime.ops.gradient_frame import GradientFrame

from .noise import Noise
from .outcome import Incoming, Outcome, observe
from .reference import run_reference
from .samples import moved
from .subject import Arguments, Subject, as_tuple

_NOISY_RUNS = 32
# In units of the accumulation dtype's epsilon: a long sum, or a polynomial, errs by a few.
_NOISE = 16
# A hand-written kernel may add one term after another. That shows past this length.
_SERIAL_LENGTH = 1025
# Torch 2.14 changed their gradients at an exact tie. The kernels follow 2.13.
_CHANGED_AT_TIES = {"clamp", "clamp_min", "clamp_max", "fmax", "fmin"}


def is_computed(dtype: torch.dtype) -> bool:
    """Whether it is one of the four floats. Others are compared as whole steps."""
    return dtype.is_floating_point and dtype.itemsize > 1


class NoisyRun(NamedTuple):
    outcome: Outcome
    overflowed: bool = False


class _Unrounded(Call):
    def result_dtype(self, place: int, widen: bool = False) -> torch.dtype:
        dtype = super().result_dtype(place, widen)
        return torch.float64 if is_computed(dtype) else dtype


class _ExactFrame(Frame):
    def held(self, value: Tensor) -> Tensor:
        """A gradient through it is zero, but would cancel the noise of other steps."""
        return value.detach()

    def cast(self, value: Tensor, name: str) -> Tensor:
        """A rounding passes its gradient on, even where a float8 saturates an infinity."""
        rounded = super().cast(value, name)
        if not (rounded.requires_grad and rounded.dtype == value.dtype):
            return rounded
        copy = value.clone()
        copy.detach().copy_(rounded.detach())
        return copy


class Oracle:
    """With `by_reference`, or without a formula, the entry's `reference` is the truth."""

    def __init__(
        self,
        subject: Subject,
        arguments: Arguments,
        wanted: Sequence[str] = (),
        incoming: Incoming | None = None,
        by_reference: bool = False,
    ) -> None:
        self.subject, self.arguments = subject, arguments
        self.wanted, self.incoming = wanted, incoming
        self.by_reference = by_reference or subject.formula is None
        self.call = subject.bind(arguments)
        self.accumulation = self.call.dtype("acc")
        sizes = [size for shape in self.call.shapes.values() for size in shape]
        self.slack = 1.0
        if self.accumulation == torch.float64:
            # The truth is no finer than the kernel, and torch's sums are plain.
            self.slack = max([1, *(size / 64 for size in sizes)])
        elif subject.formula is None:
            self.slack = max([1, *(size / _SERIAL_LENGTH for size in sizes)])

    def truth(self) -> Outcome:
        return self._observe(self._widened())

    def slope(self, name: str, at: tuple[int, ...]) -> float:
        """One element of a gradient, by forward mode.

        That ignores a NaN in the arm that `where` leaves out, as autograd does not.
        """
        assert self.incoming is not None
        arguments, total = self._widened(), 0.0
        tangent = torch.zeros_like(arguments[name])
        tangent[at] = 1
        with forward_ad.dual_level():
            arguments[name] = forward_ad.make_dual(arguments[name], tangent)
            for place, dual in enumerate(as_tuple(self._function(arguments))):
                result, change = forward_ad.unpack_dual(dual)
                grad = None if change is None else self.incoming(place, result)
                if change is not None and grad is not None:
                    total += float((grad * change).sum())
        return total

    def errors_from_results(self) -> dict[str, Tensor]:
        """How far each `backward` formula moves when the results are off by a rounding.

        It may cancel where the derivative does not, as `1 - result` does. A formula
        that magnifies the rounding gets no more than one that cancels.
        """
        results, dtypes = self.truth().results, self._result_dtypes()
        least = _NOISE * torch.finfo(self.accumulation).eps
        exact = self._backward_from(results)
        errors = {name: torch.zeros_like(value) for name, value in exact.items()}
        for seed in range(_NOISY_RUNS // 4):
            rounded, share = list(results), least
            for place, dtype in enumerate(dtypes):
                if is_computed(dtype):
                    limits = torch.finfo(dtype)
                    noise = Noise(max(least, limits.eps), limits.tiny, dtype, seed)
                    rounded[place] = noise.blurred(results[place])
                    share = max(share, noise.size)
            for name, value in self._backward_from(rounded).items():
                size = exact[name].abs().nan_to_num(0.0, 0.0)
                most = 4 * share * float(size.max()) if size.numel() else 0
                moved_by = (value - exact[name]).abs().nan_to_num(0.0, 0.0)
                errors[name] = torch.maximum(errors[name], moved_by.clamp_max(most))
        return errors

    def _backward_from(self, results: Sequence[Tensor]) -> dict[str, Tensor]:
        assert self.incoming is not None
        arguments = self._widened()
        call = self.subject.bind(self.arguments)
        call.dtypes = {name: arguments[name].dtype for name in call.dtypes}
        grads = [
            self.incoming(place, result) if reached else None
            for place, (result, reached) in enumerate(zip(results, call.path.sources))
        ]
        own = [name for name in self.wanted if name in self.subject.hints.backward]
        frame = GradientFrame(call, own, grads)
        frame.dtype = torch.float64
        return self.subject.gradients(frame, *grads, *arguments.values(), *results)

    def coarsest(self) -> tuple[float, float]:
        """The largest epsilon, and least normal number, of the call's dtypes."""
        dtypes = [self.accumulation, *self.call.dtypes.values(), *self._result_dtypes()]
        limits = [torch.finfo(dtype) for dtype in dtypes if is_computed(dtype)]
        return max(each.eps for each in limits), max(each.tiny for each in limits)

    def noisy_runs(
        self, coarse: bool = False, kinks: bool = False
    ) -> Iterator[NoisyRun]:
        """Outcomes that rounding alone could have led to.

        `coarse` code may round to the inputs' dtypes on its way. With `kinks`, either
        side of an exact tie will do.
        """
        size, tiny = _NOISE * self.slack * torch.finfo(self.accumulation).eps, 0.0
        if coarse:
            eps, tiny = self.coarsest()
            size = max(size, eps)
        for seed in range(_NOISY_RUNS):
            noise = Noise(size, tiny, self.accumulation, seed)
            yield NoisyRun(self._noisy(noise, kinks), noise.overflowed)
            if noise.overflowed:
                # It says nothing of how far code that avoids the overflow may stray.
                unbounded = Noise(size, tiny, self.accumulation, seed, overflows=False)
                yield NoisyRun(self._noisy(unbounded, kinks))
            if torch.__version__ >= "2.14" and noise.seen & _CHANGED_AT_TIES:
                if self.wanted and not kinks and not self.by_reference:
                    gradients = self._noisy(noise, kinks=True).gradients
                    yield NoisyRun(Outcome((), {}, gradients), noise.overflowed)
            if seed == 1 and not self.by_reference:
                yield NoisyRun(self._as_torch_would(), noise.overflowed)

    def _noisy(self, noise: Noise, kinks: bool) -> Outcome:
        arguments = self._widened()
        for name, value in arguments.items():
            if kinks and isinstance(value, Tensor) and is_computed(value.dtype):
                arguments[name] = value + noise.error(value.abs() + 1e-20)
        with noise:
            return self._observe(arguments)

    def _result_dtypes(self) -> list[torch.dtype]:
        return [self.call.result_dtype(n) for n in range(len(self.subject.op.results))]

    def _widened(self) -> Arguments:
        found = dict(self.arguments)
        for name, value in found.items():
            if isinstance(value, Tensor) and self._widens(name, value.dtype):
                found[name] = value.to(torch.float64, copy=True)
            elif isinstance(value, Tensor):
                found[name] = value.clone()
        return found

    def _widens(self, name: str, dtype: torch.dtype) -> bool:
        """Torch computes on no float8, so a `reference` gets those widened too."""
        is_moved = self.subject.tensors[name].dtype == "any"
        widens_all = self.by_reference and not is_moved
        return dtype.is_floating_point if widens_all else is_computed(dtype)

    def _observe(self, arguments: Arguments) -> Outcome:
        function = self._function
        return observe(self.subject, function, arguments, self.wanted, self.incoming)

    def _function(self, arguments: Arguments) -> Any:
        return (self._reference if self.by_reference else self._formula)(arguments)

    def _formula(self, arguments: Arguments) -> Any:
        call = _Unrounded(self.subject.op)
        vars(call).update(vars(self.call))
        frame = _ExactFrame(call)
        frame.dtype = torch.float64
        return self.subject.formula(frame, *arguments.values())

    def _reference(self, arguments: Arguments) -> Any:
        found, dtypes = run_reference(self.subject, arguments), self._result_dtypes()
        found = [
            r.view(torch.uint8) if r.dtype == torch.float4_e2m1fn_x2 else r
            for r in found
        ]
        return [
            result.double() if is_computed(dtype) else stored(result, dtype)
            for result, dtype in zip(found, dtypes)
        ]

    def _as_torch_would(self) -> Outcome:
        def formula(arguments: Arguments) -> Any:
            return self.subject.formula(Frame(self.call), *arguments.values())

        arguments = moved(self.arguments)
        return observe(self.subject, formula, arguments, self.wanted, self.incoming)
