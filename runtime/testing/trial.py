"""One call of an op on one backend, forward and backward, held to the oracle."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from runtime.emulator.faults import LauncherError
from runtime.ops import layout
from runtime.ops.call import Call

from .backends import Backend, call_op, deterministic
from .compare import Comparison
from .hints import Distribution
from .layouts import STRIDED, copy_of, laid_out
from .oracle import NoisyRun, Oracle, is_computed
from .outcome import Outcome, gradient_label, observe, same_bits
from .reference import gives_writes, is_cheap
from .samples import NoSample, draw, moved, random_values
from .shapes import Case
from .subject import Arguments, Subject
from .writes import Writes

# Torch takes a millisecond for each step of a loop, and the noisy runs far more.
_MOST_STEPS = 300
# On longer axes a `reference` runs only if it is cheap.
_LONGEST = 1025


class _OtherShape(Exception):
    """Rounding changed how many elements a mask selects."""


@dataclass
class Trial:
    subject: Subject
    backend: Backend
    case: Case
    arguments: Arguments
    # The arguments to differentiate, and the results that get a gradient. None is all.
    wanted: Sequence[str] | None = None
    graded: Sequence[int] | None = None
    by_reference: bool = False
    # Stands in for the op, as its `out=` variant does.
    function: Callable[[Arguments], Any] | None = None
    # By label: the elements that are not to be judged.
    unjudged: Mapping[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.call = self.subject.bind(self.arguments)
        if self.wanted is None:
            self.wanted = differentiable(self.subject, self.call)
        self._incoming: dict[int, Tensor] = {}

    def incoming(self, place: int, result: Tensor) -> Tensor | None:
        """The same values for the kernel and for each run of the oracle."""
        if self.graded is not None and place not in self.graded:
            return None
        if place not in self._incoming:
            seed, dtype = self.case.seed + place, self.call.result_dtype(place)
            like = torch.empty(result.shape, dtype=dtype, device="meta")
            generator = torch.Generator().manual_seed(seed + 1000)
            values = random_values(like, Distribution("normal", 0, 1), generator)
            # Half of the time like the arguments, so that the fast paths are taken.
            own = seed % 2 and self.case.layout in STRIDED
            how = STRIDED[seed // 2 % len(STRIDED)]
            is_plain = self.case.layout == "contiguous" and seed % 8 != 0
            how = self.case.layout if own or is_plain else how
            self._incoming[place] = laid_out(values, how, seed // 3)
        grad = self._incoming[place]
        if grad.shape != result.shape:
            raise _OtherShape
        if grad.device != result.device:
            return copy_of(grad, result.device)
        return grad.to(result.dtype)

    @cached_property
    def has_oracle(self) -> bool:
        steps = max(map(self.call.size, self.subject.hints.stepped), default=0)
        if self.case.limit is not None and steps > _MOST_STEPS:
            self.backend.gaps.add(
                f"its values past {_MOST_STEPS} steps, where the formula costs too much"
            )
            return False
        if self.subject.formula and not self.by_reference:
            return True
        if self.subject.hints.reference is None:
            return False
        sizes = [size for shape in self.call.shapes.values() for size in shape]
        is_short = self.case.limit is None or max(sizes, default=0) <= _LONGEST
        if is_short or is_cheap(self.subject, self.arguments):
            return True
        self.backend.gaps.add(
            f"its values on axes longer than {_LONGEST}, where `reference` costs too much"
        )
        return False

    @cached_property
    def writes(self) -> Writes | None:
        is_judged = self.call.path.writes and self.has_oracle
        return Writes(self.subject, self.call, self.arguments) if is_judged else None

    def oracle(self) -> Oracle:
        wanted = self.wanted or ()
        return Oracle(
            self.subject, self.arguments, wanted, self.incoming, self.by_reference
        )

    def run(self) -> Outcome:
        """Also checks all that needs no oracle."""
        subject, given = self.subject, moved(self.arguments, self.backend.device)
        memory = {n: _memory(t).clone() for n, t in given.items() if torch.is_tensor(t)}
        function = self.function or (lambda arguments: call_op(subject, arguments))
        versions = {name: given[name]._version for name in memory}
        wanted, running = self.wanted or (), self.backend.running
        # Only in this mode does a GPU keep the last of several values for one element.
        is_ordered = (
            self.backend.name != "cpu" and self.writes and self.writes.repeat_an_index
        )
        with deterministic() if is_ordered else nullcontext():
            found = observe(subject, function, given, wanted, self.incoming, running)
        self._check_results(found.results)
        outcome = Outcome(
            tuple(result.cpu() for result in found.results),
            {name: t.to("cpu", copy=True) for name, t in found.written.items()},
            {name: t.cpu() for name, t in found.gradients.items()},
        )
        for name, before in memory.items():
            if name in subject.writes(self.call):
                is_same = torch.equal(_memory(given[name]), before)
                if given[name]._version == versions[name] and not is_same:
                    raise AssertionError(f"the call did not bump the version of {name}")
                self._check_unwritten(name, given[name])
                given[name].copy_(self.arguments[name])
            if not torch.equal(_memory(given[name]), before):
                raise AssertionError(
                    f"the call changed memory of {name} that it may not"
                )
        return outcome

    def _check_unwritten(self, name: str, found: Tensor) -> None:
        if self.writes and name in self.writes.times:
            rest = self.writes.times[name] == 0
            if not torch.equal(_bytes(found)[rest], _bytes(self.arguments[name])[rest]):
                raise AssertionError(f"the call changed other elements of {name} too")

    def _check_results(self, results: Sequence[Tensor]) -> None:
        call, names = self.call, self.subject.op.results
        if len(results) != len(names):
            raise AssertionError(f"there are {len(results)} results, not {len(names)}")
        for place, (name, result) in enumerate(zip(names, results)):
            type, dtype = call.path.results[place], call.result_dtype(place)
            if result.dtype != dtype:
                raise AssertionError(f"{name} is {result.dtype}, not {dtype}")
            if not set(type.axes).isdisjoint(call.op.selected):
                continue
            shape = call.shape(call.results[place])
            if result.shape != shape:
                raise AssertionError(f"{name} has shape {result.shape}, not {shape}")
            strides = layout.dense_strides(
                shape, layout.order_of(call, call.results[place])
            )
            each = zip(shape, strides, result.stride())
            if result.numel() and not self.function:
                if any(size > 1 and a != b for size, a, b in each):
                    raise AssertionError(
                        f"{name} has strides {result.stride()}, not {strides}"
                    )

    def verify(self) -> Outcome:
        with self.explained():
            try:
                outcome = self.run()
            except LauncherError as error:
                self.backend.note_refusal(error)
                return Outcome(())
            if self.has_oracle:
                self._judge(outcome)
        self.backend.verified.add(self.case.seed)
        return outcome

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            error.add_note(describe(self.subject, self.backend, self.arguments))
            error.add_note(f"drawn from {self.case}; gradients of {self.wanted}")
            raise

    def _judge(self, outcome: Outcome) -> None:
        oracle, found = self.oracle(), outcome.labelled(self.subject)
        try:
            truth = oracle.truth().labelled(self.subject)
        except _OtherShape:
            truth = Oracle(self.subject, self.arguments).truth().labelled(self.subject)
        except (RuntimeError, IndexError, ValueError):
            # Torch's own functions often refuse empty tensors.
            tensors = (t for t in self.arguments.values() if isinstance(t, Tensor))
            if oracle.by_reference and any(t.numel() == 0 for t in tensors):
                return
            raise
        if oracle.by_reference and not gives_writes(self.subject):
            found = replace(outcome, written={}).labelled(self.subject)
        for label, value in found.items():
            if value.shape != truth[label].shape:
                return self._judge_shape(label, value, truth[label])
        gradients = {gradient_label(name): name for name in outcome.gradients}
        comparisons = {}
        for label, value in found.items():
            comparison = Comparison(value, truth[label], oracle.accumulation)
            if label in gradients:
                # Autograd multiplies zero by infinity where a fused gradient need not,
                # and the other way round.
                exact = comparison.truth
                comparison.allow(exact.isnan() | (exact.isinf() & value.isnan()))
            if label in self.unjudged:
                comparison.allow(self.unjudged[label])
            comparisons[label] = comparison
        for name, error in self.writes.errors.items() if self.writes else ():
            if comparison_of := comparisons.get(f"the written {name}"):
                comparison_of.widen_by(error)
        by_hand = self.backend.is_hand_written(self.subject)
        # A `backward` formula reads rounded results, and picks its own side of a kink.
        own = {gradient_label(name) for name in self.subject.hints.backward}
        theirs = {label: c for label, c in comparisons.items() if label in own}
        self._widen(theirs, oracle.noisy_runs(coarse=True, kinks=True))
        self._widen(comparisons, oracle.noisy_runs(coarse=by_hand))
        if not all(comparison.passes for comparison in theirs.values()):
            for name, error in oracle.errors_from_results().items():
                theirs[gradient_label(name)].widen_by(error)
        if self.by_reference and self.subject.formula:
            formula = Oracle(self.subject, self.arguments)
            centres = formula.truth().labelled(self.subject)
            self._widen(comparisons, formula.noisy_runs(), centres)
        source = "`reference`" if oracle.by_reference else "the formula"
        wrong = [f"{label}: {c}" for label, c in comparisons.items() if not c.passes]
        if wrong:
            hints = [
                f"check the `backward` formula of {gradients[label]}"
                for label, comparison in theirs.items()
                if not comparison.passes
            ]
            headline = f"{self.subject.name} differs from {source} in float64"
            raise AssertionError("\n".join([headline, *wrong, *hints]))

    def _widen(
        self,
        comparisons: Mapping[str, Comparison],
        runs: Iterator[NoisyRun],
        centres: Mapping[str, Tensor] | None = None,
    ) -> None:
        """`centres` is what the runs stray from, if that is not the truth."""
        while failing := [label for label, c in comparisons.items() if not c.passes]:
            try:
                outcome, overflowed = next(runs)
            except (StopIteration, _OtherShape):
                return
            values = outcome.labelled(self.subject)
            if overflowed and self.subject.hints.stepped:
                # A growing state passes every size, so the order of a gradient's
                # factors decides at which step that overflows.
                for label in set(map(gradient_label, outcome.gradients)) & {*failing}:
                    comparisons[label].allow(~comparisons[label].found.isfinite())
            for label in failing:
                comparison, value = comparisons[label], values.get(label)
                if value is None or value.shape != comparison.truth.shape:
                    continue
                if centres is None:
                    comparison.widen(value, overflowed)
                elif centres[label].shape == value.shape:
                    comparison.widen_as(value, centres[label])

    def _judge_shape(self, label: str, value: Tensor, truth: Tensor) -> None:
        oracle = Oracle(self.subject, self.arguments, by_reference=self.by_reference)
        if self.subject.op.selected:
            # Rounding may tip the mask, but only for so many elements.
            missing = abs(value.numel() - truth.numel())
            for run in oracle.noisy_runs():
                count = run.outcome.labelled(self.subject)[label].numel()
                if 0 < missing <= 3 * abs(count - truth.numel()):
                    return
        source = "`reference`" if oracle.by_reference else "the formula"
        raise AssertionError(
            f"{label} has shape {list(value.shape)}, but {list(truth.shape)} by {source}"
        )


def differentiable(subject: Subject, call: Call) -> list[str]:
    """The arguments that this call can give gradients for."""
    reached = {name for names in call.path.sources for name in names}
    return [
        argument.name
        for argument in subject.op.arguments
        if argument.name in call.dtypes
        and is_computed(call.dtypes[argument.name])
        and not argument.written
        and (argument.name in call.path.gradients or argument.name not in reached)
        and (subject.op.has_formula or argument.name in call.path.gradients)
    ]


def trials(
    subject: Subject, backend: Backend, cases: Iterable[Case]
) -> Iterator[Trial]:
    """Leaves out the cases that the op's checks refuse, but raises if that is all."""
    refusal, count = None, 0
    for case in cases:
        try:
            arguments = draw(subject, case)
        except NoSample as error:
            refusal = refusal or error
            continue
        count += 1
        yield Trial(subject, backend, case, arguments)
    if refusal and not count:
        raise refusal


def first_trial(
    subject: Subject, backend: Backend, cases: Iterable[Case]
) -> Trial | None:
    """Of the first case that the op's checks allow."""
    with suppress(NoSample):
        return next(trials(subject, backend, cases), None)
    return None


def verify_all(subject: Subject, backend: Backend, cases: Iterable[Case]) -> None:
    for trial in trials(subject, backend, cases):
        trial.verify()


def describe(subject: Subject, backend: Backend, arguments: Arguments) -> str:
    def show(value: Any) -> str:
        if not isinstance(value, Tensor):
            return repr(value)
        dtype = str(value.dtype).removeprefix("torch.")
        strides = "" if value.is_contiguous() else f" strides {list(value.stride())}"
        return f"{dtype}{list(value.shape)}{strides}"

    shown = ", ".join(f"{name}={show(value)}" for name, value in arguments.items())
    return f"in {subject.name}({shown}) on the backend `{backend.name}`"


def require_same(subject: Subject, first: Outcome, second: Outcome) -> None:
    others = second.labelled(subject)
    for label, value in first.labelled(subject).items():
        if not same_bits(value, others[label]):
            raise AssertionError(f"{label} differs from one run to the next")


def _memory(tensor: Tensor) -> Tensor:
    """All the bytes of its storage, those in the gaps too."""
    empty = torch.empty(0, dtype=torch.uint8, device=tensor.device)
    return empty.set_(tensor.untyped_storage())


def _bytes(tensor: Tensor) -> Tensor:
    """Those of each element, along a new last dimension."""
    flat = (
        torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach()).flatten()
    )
    return flat.view(torch.uint8).view(*tensor.shape, tensor.itemsize)
