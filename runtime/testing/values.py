"""Claims about what an op computes. Each checks results, writes and gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import wraps

import torch
from torch import Tensor

from . import cases
from .backends import Backend, call_op, deterministic
from .oracle import is_computed
from .outcome import Outcome, gradient_label, same_bits
from .reference import REFUSALS, gives_writes
from .refusals import (
    NotShown,
    empty_axes,
    expected_error,
    require_refusal,
    survive_unneeded_fault,
)
from .samples import NoSample, draw, moved, unchecked
from .shapes import Case
from .subject import Arguments, Subject, as_tuple
from .trial import Trial, first_trial, require_same, trials, verify_all

Claim = Callable[[Subject, Backend], None]

# Enough for two threads on the CPU, and for eight emulated multiprocessors.
_LARGE = {"cpu": 200_000, "emulated": 34_000, "cuda": 2_000_000}


def needs_truth(claim: Claim) -> Claim:
    """With nothing to compare values with, the claim can fail but not pass."""

    @wraps(claim)
    def checked(subject: Subject, backend: Backend) -> None:
        claim(subject, backend)
        if subject.formula:
            return
        if subject.written and not gives_writes(subject):
            _require_changes(subject, backend)
            _note_unreferenced_writes(subject, backend)
        if subject.hints.reference is None:
            raise NotShown("its values, since it has neither `compute` nor `reference`")

    return checked


def _note_unreferenced_writes(subject: Subject, backend: Backend) -> None:
    if subject.hints.reference and subject.written and not gives_writes(subject):
        backend.gaps.add(
            f"what it writes to {', '.join(subject.written)} was not compared with "
            "`reference`, which writes nothing"
        )


def _require_changes(subject: Subject, backend: Backend) -> None:
    def calls() -> Iterator[Trial]:
        chosen = [*cases.scalars(subject), *cases.off_defaults(subject)]
        yield from trials(subject, backend, [*chosen, *cases.extremes()])
        yield from (trial for *_, trial in _with_nan_and_infinities(subject, backend))

    idle = set(subject.written)
    for trial in calls():
        for name, after in replace(trial, wanted=()).run().written.items():
            if not same_bits(after, trial.arguments[name]):
                idle.discard(name)
        if not idle:
            return
    raise AssertionError(
        f"{subject.name}: no call changed {', '.join(sorted(idle))}, which the signature "
        "marks as written; if only some values lead to a write, list them under `samples`"
    )


@needs_truth
def every_dtype(subject: Subject, backend: Backend) -> None:
    verify_all(subject, backend, cases.dtypes(subject))
    if subject.finite_share(draw(subject, Case())) == 0:
        backend.gaps.add("a result that was never finite; give the op `samples`")


@needs_truth
def sizes_around_each_width(subject: Subject, backend: Backend) -> None:
    limit = 2**17 if backend.name == "emulated" else 2**20
    verify_all(subject, backend, cases.sizes(subject, limit))


@needs_truth
def every_rank(subject: Subject, backend: Backend) -> None:
    verify_all(subject, backend, cases.ranks(subject))


@needs_truth
def every_layout(subject: Subject, backend: Backend) -> None:
    verify_all(subject, backend, cases.layouts(subject))


@needs_truth
def scalars_and_optionals(subject: Subject, backend: Backend) -> None:
    verify_all(subject, backend, cases.scalars(subject))


@needs_truth
def each_axis_empty(subject: Subject, backend: Backend) -> None:
    for case in cases.empty(subject):
        arguments: Arguments | None
        try:
            arguments = draw(subject, case)
        except NoSample:
            arguments = unchecked(subject, case)
        if arguments is None:
            continue
        if expected_error(subject, arguments):
            require_refusal(subject, backend, arguments)
        elif not subject.fault(arguments):
            Trial(subject, backend, case, arguments).verify()
        elif _may_need_no_index(subject, arguments):
            survive_unneeded_fault(subject, backend, arguments)
        else:
            require_refusal(subject, backend, arguments)


def _may_need_no_index(subject: Subject, arguments: Arguments) -> bool:
    """An index into an empty axis is bad, but another, or an empty result, idles it."""
    call = subject.bind(arguments)
    shapes = [call.shape(result) for result in call.results if result.present]
    gives_nothing = not subject.written and all(0 in shape for shape in shapes)
    return gives_nothing or empty_axes(call) > 1


@needs_truth
def large_inputs(subject: Subject, backend: Backend) -> None:
    backend = replace(backend, multiprocessors=8)
    chosen = [Case(), *cases.large(subject, _LARGE[backend.name])]
    for trial in (found := list(trials(subject, backend, chosen))):
        backend.threads = 3 if trial.case.seed % 4 == 1 else 2
        trial.verify()
    if len(found) == 1:
        raise NotShown("large inputs, since its checks refused all that were drawn")


def repeats(subject: Subject, backend: Backend) -> None:
    backend = replace(backend, threads=2, multiprocessors=8)
    elements = _LARGE[backend.name] // (8 if backend.name == "emulated" else 1)
    large = list(cases.large(subject, elements))
    chosen = [replace(c, dtype=torch.float32) for c in (Case(), large[0], large[-2])]
    atomic = subject.hints.scatters and backend.name != "cpu"
    for trial in trials(subject, backend, chosen):
        with deterministic() if atomic else nullcontext(), trial.explained():
            require_same(
                subject, trial.verify() if atomic else trial.run(), trial.run()
            )


@needs_truth
def ties_and_extremes(subject: Subject, backend: Backend) -> None:
    verify_all(subject, backend, [Case(), *cases.extremes()])


@needs_truth
def nan_and_infinities(subject: Subject, backend: Backend) -> None:
    count = 0
    for special, clean, trial in _with_nan_and_infinities(subject, backend):
        # At a NaN, torch's own gradient may differ between a vector and the tail. At an
        # infinity, equal forms of a derivative differ, and a `backward` picks its own.
        own, wanted = subject.hints.backward, trial.wanted or ()
        loose = [name for name in wanted if math.isnan(special) or name in own]
        if subject.op.selected:
            # The mask may select other elements now, so no gradient stays as it was.
            trial.wanted = [name for name in wanted if name not in loose]
        elif loose and trial.has_oracle:
            reached = _reached_by_plant(clean, trial)
            trial.unjudged = {gradient_label(name): reached[name] for name in loose}
        trial.verify()
        count += 1
    if not count:
        raise NotShown("NaN and infinities, since no argument may hold them")


def _reached_by_plant(clean: Trial, planted: Trial) -> dict[str, Tensor]:
    """The elements of each gradient that may depend on the planted value."""
    variants = [planted]
    # A comparison may come out for NaN as it did before, but not for both infinities.
    for other in (math.inf, -math.inf):
        arguments = moved(planted.arguments)
        for value in arguments.values():
            if isinstance(value, Tensor) and is_computed(value.dtype):
                value.masked_fill_(value.isnan(), other)
        if not planted.subject.fault(arguments):
            variants.append(replace(planted, arguments=arguments))
    before = clean.oracle().truth().gradients
    reached = {name: gradient == 0 for name, gradient in before.items()}
    for trial in variants:
        for name, gradient in trial.oracle().truth().gradients.items():
            reached[name] |= gradient != before[name]
    return reached


def _with_nan_and_infinities(
    subject: Subject, backend: Backend
) -> Iterator[tuple[float, Trial, Trial]]:
    """Each value, with a trial before and after it is planted."""
    names = [n for n in subject.tensors if n not in subject.hints.distributions]
    specials = (math.nan, math.inf, -math.inf)
    for seed, (name, special) in enumerate((n, s) for n in names for s in specials):
        case = cases.varied(seed, elements=300)
        clean = first_trial(subject, backend, [case])
        if clean is None or clean.arguments[name] is None:
            clean = first_trial(subject, backend, [replace(case, variety="usual")])
        if clean is None:
            continue
        arguments = moved(clean.arguments)
        tensor = arguments[name]
        if tensor is None or not is_computed(tensor.dtype) or not tensor.numel():
            continue
        flat = tensor.view(-1)
        flat[[seed * 7 % len(flat), -1]] = special
        if not subject.fault(arguments):
            yield special, clean, replace(clean, arguments=arguments)


@needs_truth
def each_gradient_alone(subject: Subject, backend: Backend) -> None:
    """And each result's gradient alone, all gradients but one, and none."""
    chosen = [
        Case(path=path, layout=layout, dtype=dtype, seed=path)
        for path in range(len(subject.op.paths))
        for layout, dtype in (("contiguous", torch.float32), ("mixed", torch.float16))
    ]
    for trial in trials(subject, backend, chosen):
        names = list(trial.wanted or ())
        subsets = [(), *((name,) for name in names)]
        subsets += [tuple(n for n in names if n != name) for name in names]
        for subset in dict.fromkeys(subsets):
            replace(trial, wanted=subset).verify()
        graded = [
            place for place, reached in enumerate(trial.call.path.sources) if reached
        ]
        for place in graded if len(graded) > 1 else ():
            replace(trial, graded=(place,)).verify()


def backward_is_the_derivative(subject: Subject, backend: Backend) -> None:
    """In float64, where a slightly wrong formula cannot pass for rounding."""
    chosen = [cases.varied(n, elements=40) for n in range(6)]
    chosen += cases.off_defaults(subject)
    wide = (replace(case, dtype=torch.float64) for case in chosen)
    for trial in trials(subject, backend, wide):
        outcome = trial.verify()
        if trial.has_oracle:
            _check_where_autograd_gives_nan(trial, outcome)
        else:
            _check_by_differences(trial)


def _check_where_autograd_gives_nan(trial: Trial, outcome: Outcome) -> None:
    """To be rid of such a NaN is a common reason to write a `backward`."""
    oracle = trial.oracle()
    truth, tolerance = oracle.truth(), math.sqrt(oracle.coarsest()[0])
    if not all(result.double().isfinite().all() for result in truth.results):
        return
    for name in set(truth.gradients).intersection(trial.subject.hints.backward):
        for at in map(tuple, truth.gradients[name].isnan().nonzero()[:8].tolist()):
            found, slope = float(outcome.gradients[name][at]), oracle.slope(name, at)
            is_near = math.isclose(found, slope, rel_tol=tolerance, abs_tol=tolerance)
            with trial.explained():
                if math.isfinite(slope) and not is_near:
                    raise AssertionError(
                        f"{gradient_label(name)} at {list(at)} is {found}, but should "
                        f"be {slope}\ncheck the `backward` formula of {name}"
                    )


def _check_by_differences(trial: Trial) -> None:
    arguments = moved(trial.arguments, trial.backend.device)
    names = [n for n in trial.wanted or () if arguments[n].dtype == torch.float64]

    def function(*leaves: Tensor) -> tuple[Tensor, ...]:
        given = moved(arguments) | dict(zip(names, leaves))
        return as_tuple(call_op(trial.subject, given))

    if names:
        with trial.explained(), trial.backend.running(backward=True):
            leaves = [arguments[name].requires_grad_() for name in names]
            torch.autograd.gradcheck(function, leaves, fast_mode=True, nondet_tol=1e-9)


def agrees_with_reference(subject: Subject, backend: Backend) -> None:
    """A `reference` must take usual arguments. It may refuse others that the op takes."""
    chosen = [Case(seed=seed) for seed in range(2)]
    for name, values in subject.hints.values.items():
        if name in cases.sizable(subject):
            chosen += [Case(sizes={name: value}) for value in values]
        else:
            chosen += [Case(scalars={name: value}) for value in values]
    chosen += [cases.varied(seed, dtype=torch.float32) for seed in range(6)]
    for trial in trials(subject, backend, chosen):
        replace(trial, by_reference=True, wanted=()).verify()
    for trial in trials(subject, backend, [Case(), *cases.off_defaults(subject)]):
        trial = replace(trial, by_reference=True, wanted=())
        try:
            truth = trial.oracle().truth().labelled(subject)
        except (*REFUSALS, AssertionError):
            continue
        trial.unjudged = {
            label: ~value.isfinite()
            for label, value in truth.items()
            if is_computed(value.dtype)
        }
        trial.verify()
    _note_unreferenced_writes(subject, backend)


@needs_truth
def every_kernel_runs(subject: Subject, backend: Backend) -> None:
    hints = subject.hints
    only_backward = backend.only_backward or hints.emulates_by_hand
    left = set(hints.backward_kernels if only_backward else hints.kernels)
    for trial in trials(subject, backend, cases.for_kernels(subject)):
        trial.verify()
        # Only large calls reach the fused kernels, and some ops allow none.
        usual = {name for name in backend.launched if not name.startswith("fused")}
        if unknown := usual.difference(subject.hints.kernels):
            raise AssertionError(
                f"{sorted(unknown)} ran, but are not listed as emitted"
            )
        if not (left := left - backend.launched):
            return
    raise AssertionError(
        f"{subject.name}: no case reaches the kernels {sorted(left)}; if they belong "
        "to a branch of the formula, list values that take it under `samples`"
    )
