"""Claims about the calls that an op must refuse."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from runtime.emulator import KernelFault
from runtime.ops.call import Call

from . import cases
from .backends import Backend, call_forward, call_op
from .isolated import require_device_assertion
from .layouts import copy_of
from .outcome import same_bits
from .samples import draw, moved, unchecked
from .shapes import STORED, Case, candidates
from .subject import Arguments, Subject, as_tuple
from .trial import Trial, describe, trials

_SEARCHES = 600
_WRONG_DTYPES = (torch.int16, torch.float32, torch.bool, torch.complex64, torch.float64)
_WILD: dict[str, tuple[Any, ...]] = {
    "int": (0, -1, 1, 2, 3, 5, 7, -9, 100, 1001),
    "float": (0.0, -1.0, 1.0, 0.3, 2.5, -1e9, 1e9, math.inf, math.nan),
    "bool": (False, True),
    "str": ("", "no such choice"),
    "int[]": ([0, 0], [9]),
    "float[]": ([], [0.0], [-1.0, 2.5, 1e9]),
    "ScalarType": STORED,
}
_WILD |= {"SymInt": _WILD["int"], "Scalar": _WILD["int"] + _WILD["float"]}


class NotShown(Exception):
    """A claim could not be put to the test. The summary of the run gives the message."""


def expected_error(subject: Subject, arguments: Arguments) -> Exception | None:
    """What the description says of the shapes, dtypes and scalars."""
    try:
        subject.bind(arguments)
    except (RuntimeError, IndexError) as error:
        return error
    return None


def require_refusal(
    subject: Subject, backend: Backend, arguments: Arguments, *words: str
) -> None:
    """The call raises what the reference does, names the op, and changes nothing."""
    expected = expected_error(subject, arguments)
    from_values = expected is None
    expected = expected or subject.fault(arguments)
    assert expected is not None, f"{describe(subject, backend, arguments)} is valid"
    if from_values and backend.name == "cuda":
        return require_device_assertion(subject, arguments)
    given = moved(arguments, backend.device)
    tensors = {name: t for name, t in given.items() if isinstance(t, Tensor)}
    versions = {name: tensor._version for name, tensor in tensors.items()}
    where = describe(subject, backend, arguments)
    error = _raised(backend, lambda: call_op(subject, given), f"{where}: {expected}")
    # A device assertion has one type, and comes while other threads write.
    asserts = from_values and backend.name == "emulated"
    if not asserts and isinstance(error, IndexError) != isinstance(
        expected, IndexError
    ):
        raise AssertionError(f"{where}: expected {expected!r}") from error
    # With no tensor to dispatch on, torch may refuse the call before the op sees it.
    if tensors and not from_values and not str(error).startswith(str(expected)):
        raise AssertionError(f"{where}: a fake tensor gets {expected!r}") from error
    for word in (
        subject.op.overload_name(subject.op.public_role("op")).partition(".")[0],
        *words,
    ):
        if word not in str(error):
            raise AssertionError(f"{where}: the error lacks {word!r}") from error
    for name, tensor in tensors.items():
        kept = same_bits(tensor, arguments[name]) and tensor._version == versions[name]
        if not kept and not asserts:
            raise AssertionError(f"{where}: the failing call changed {name}")


def _raised(
    backend: Backend, function: Any, what: str, backward: bool = False
) -> Exception:
    try:
        with backend.running(backward):
            function()
    except KernelFault:
        raise
    except (RuntimeError, IndexError) as error:
        return error
    raise AssertionError(f"no error was raised {what}")


def _usual(subject: Subject, backend: Backend) -> Iterator[Trial]:
    """Each path, and the lowest rank: a check must not depend on either."""
    chosen = [Case(elements=30, path=path) for path in range(len(subject.op.paths))]
    forms = cases.sizable(subject)
    lowest = [axis for axis, form in forms.items() if form != "one"]
    for count in range(1, len(lowest) + 1):
        chosen.append(Case(sizes=dict.fromkeys(lowest[:count], ()), elements=30))
    return trials(subject, backend, chosen)


def _misshapen(tensor: Tensor) -> Iterator[Tensor]:
    shape = list(tensor.shape)
    shapes = [[2, *shape], [*shape, 2], shape[1:], [], [0], [2]]
    for dim, size in enumerate(shape):
        for wrong in (size + 1, size - 1, 1, 0):
            shapes.append([*shape[:dim], max(wrong, 0), *shape[dim + 1 :]])
    for other in dict.fromkeys(map(tuple, shapes)):
        if other != tuple(shape):
            yield torch.zeros(other, dtype=tensor.dtype, device=tensor.device)


def wrong_shapes_and_dtypes(subject: Subject, backend: Backend) -> None:
    count = 0
    for trial in _usual(subject, backend):
        for name, tensor in trial.arguments.items():
            if not isinstance(tensor, Tensor):
                continue
            retyped = [torch.zeros(tensor.shape, dtype=d) for d in _WRONG_DTYPES]
            for other in (*_misshapen(tensor), *retyped):
                arguments = trial.arguments | {name: other}
                if expected_error(subject, arguments):
                    words = [name] if other.dtype != tensor.dtype else []
                    require_refusal(subject, backend, arguments, *words)
                    count += 1
            if expected_error(subject, without := trial.arguments | {name: None}):
                require_refusal(subject, backend, without)
        for selector in subject.op.selectors:
            is_list = any(
                a.name == selector and a.type == "int[]" for a in subject.op.arguments
            )
            for dim in (9, -10):
                wrong = {selector: [dim] if is_list else dim}
                require_refusal(subject, backend, trial.arguments | wrong, selector)
        if backend.name == "cuda":
            _require_one_device(trial)
    if not count:
        raise NotShown("no shape or dtype to refuse was found")


def _require_one_device(trial: Trial) -> None:
    subject, given = trial.subject, moved(trial.arguments, "cuda")
    names = list(trial.call.shapes)
    for name in names if len(names) > 1 else ():
        mixed = given | {name: trial.arguments[name]}
        what = f"for {name} on the CPU"
        _raised(trial.backend, lambda a=mixed: call_op(subject, a), what)


def each_check(subject: Subject, backend: Backend) -> None:
    op = subject.op
    checks = {*op.checks, *(check for path in op.paths for check in path.checks)}
    left = set(checks)
    for case in _wild_cases(subject):
        shapes = next(candidates(subject, case, 1), None)
        error = shapes is not None and expected_error(subject, shapes)
        broken = [m for m in left if error and f"{op.name}: {m}" in str(error)]
        if broken and (arguments := unchecked(subject, case)) is not None:
            require_refusal(subject, backend, arguments, max(broken, key=len))
            left.remove(max(broken, key=len))
        if not left:
            return
    # A path's own checks often follow from the op's.
    missed = [check for check in op.checks if check in left]
    if missed or left == checks:
        raise NotShown(f"found no call that fails only: {'; '.join(missed or left)}")


def _wild_cases(subject: Subject) -> Iterator[Case]:
    forms, hints = cases.sizable(subject), subject.hints
    scalars = [a for a in subject.op.arguments if a.tensor is None]
    for seed in range(_SEARCHES):
        chance = random.Random(seed)
        odds = chance.choice((0.15, 0.3, 0.7))
        sizes, values = {}, {}
        for axis in forms:
            near = [
                n + step for n in hints.literals.get(axis, ()) for step in (-1, 0, 1)
            ]
            if chance.random() < odds:
                pool = [0, 1, 1, 2, 3, 7, 33, *(n for n in near if 0 <= n <= 2**17)]
                sizes[axis] = chance.choice(pool)
        for argument in scalars:
            pool = [
                *_WILD.get(argument.type, ()),
                *([None] if argument.optional else []),
            ]
            for literal in hints.literals.get(argument.name, ()):
                pool += (
                    [literal] if argument.type == "str" else [literal - 1, literal + 1]
                )
            if chance.random() < odds and pool:
                values[argument.name] = chance.choice(pool)
        if math.prod(size or 1 for size in sizes.values()) <= 2**20:
            yield Case(sizes, 30, scalars=values, variety="any", seed=seed)


def bad_indices(subject: Subject, backend: Backend) -> None:
    """Each is refused, or else means what the formula says. So is a zero divisor."""
    chosen = [cases.varied(seed, elements=150) for seed in range(3)]
    chosen += [Case(path=path) for path in range(len(subject.op.paths))]
    # A device assertion costs a process.
    for trial in trials(
        subject, backend, chosen[-1:] if backend.name == "cuda" else chosen
    ):
        for arguments in _with_bad_integers(trial):
            if not subject.fault(arguments):
                replace(trial, arguments=arguments).verify()
            elif empty_axes(trial.call):
                survive_unneeded_fault(subject, backend, arguments)
            else:
                require_refusal(subject, backend, arguments)
                if backend.name != "cuda" and "backward" in subject.op.schemas:
                    _survive_backward(trial, arguments)


def empty_axes(call: Call) -> int:
    return sum(0 in sizes for sizes in call.extents.values())


def survive_unneeded_fault(
    subject: Subject, backend: Backend, arguments: Arguments
) -> None:
    """A bad index that no element may need can go unnoticed, but is never followed."""
    # On a GPU, a refusal would end the process's use of the device.
    if backend.name != "cuda":
        with _surviving(subject, backend):
            call_op(subject, moved(arguments, backend.device))


def _with_bad_integers(trial: Trial) -> Iterator[Arguments]:
    hints, turn = trial.subject.hints, trial.case.seed
    for name, tensor in trial.arguments.items():
        if not isinstance(tensor, Tensor) or not tensor.numel():
            continue
        if (
            tensor.is_floating_point()
            or tensor.is_complex()
            or tensor.dtype == torch.bool
        ):
            continue
        limits = torch.iinfo(tensor.dtype)
        ends = [trial.call.size(axis) for axis in hints.indices.get(name, ())]
        ends += [trial.call.size(*hints.slots[name][0])] if name in hints.slots else []
        for inner in (
            inner for own, _, inner in trial.subject.op.jagged if own == name
        ):
            ends = [0, trial.call.size(inner), trial.call.size(inner) + 1]
        for value in (-1, *ends, 2**32, limits.min, limits.max) if ends else (0,):
            if limits.min <= value <= limits.max:
                changed, turn = tensor.clone(), turn + 1
                changed.view(-1)[-(turn % 2)] = value
                yield trial.arguments | {name: changed}


def _backward_arguments(trial: Trial) -> list[Any]:
    subject, op = trial.subject, trial.subject.op
    given = moved(trial.arguments, trial.backend.device)
    with trial.backend.running():
        found = call_forward(subject, given)
    results, statistics = found[: len(op.results)], found[len(op.results) :]
    sources = trial.call.path.sources
    grads = [torch.ones_like(r) if s else None for r, s in zip(results, sources)]
    wanted = sum(1 << n for n, name in enumerate(given) if name in (trial.wanted or ()))
    return [*grads, *given.values(), *results, *statistics, wanted]


def _survive_backward(trial: Trial, arguments: Arguments) -> None:
    """The backward op need not notice a bad index, but it must not follow one."""
    values, start = _backward_arguments(trial), len(trial.subject.op.results)
    values[start : start + len(arguments)] = arguments.values()
    with _surviving(trial.subject, trial.backend, backward=True):
        trial.subject.overload("backward")(*values)


@contextmanager
def _surviving(
    subject: Subject, backend: Backend, backward: bool = False
) -> Iterator[None]:
    """The op may refuse the call, but not make a stray access."""
    try:
        with backend.running(backward):
            yield
    except KernelFault:
        raise
    except (RuntimeError, IndexError) as error:
        if subject.name not in str(error):
            raise


def backward_with_wrong_shapes(subject: Subject, backend: Backend) -> None:
    op, backward = subject.op, subject.overload("backward")
    count = len(op.results)
    for trial in _usual(subject, backend):
        values = _backward_arguments(trial)
        with trial.explained(), backend.running(backward=True):
            backward(*values)
        names = [argument.name for argument in backward._schema.arguments]
        end = 2 * count + len(op.arguments) + len(trial.call.statistics)
        for place, (name, value) in enumerate(zip(names[:end], values)):
            is_argument = count <= place < count + len(op.arguments)
            if op.selected and name in op.results:
                # Only the mask tells its length, and no gradient reads it.
                continue
            for other in _misshapen(value) if isinstance(value, Tensor) else ():
                changed = trial.arguments | {name: other.cpu()}
                if is_argument and not expected_error(subject, changed):
                    continue
                wrong = [*values[:place], other, *values[place + 1 :]]
                what = f"by {backward} for {name} of shape {list(other.shape)}"
                with trial.explained():
                    _raised(backend, lambda a=wrong: backward(*a), what, backward=True)


def missing_gradient(subject: Subject, backend: Backend) -> None:
    arguments = moved(draw(subject, Case()), backend.device)
    path = subject.bind(arguments).path
    reached = {name for names in path.sources for name in names}
    for name in sorted(reached.difference(path.gradients)):
        leaf = copy_of(arguments[name]).requires_grad_()

        def differentiate(given: Arguments = arguments | {name: leaf}) -> None:
            results = as_tuple(call_op(subject, given))
            torch.stack([r.sum() for r in results if r.requires_grad]).sum().backward()

        error = _raised(backend, differentiate, f"for the gradient of {name}")
        if f"no gradient for {name}" not in str(error):
            raise AssertionError("the error does not say what is missing") from error


def overlapping_writes(subject: Subject, backend: Backend) -> None:
    count = 0
    for trial in _usual(subject, backend):
        for name in subject.writes(trial.call):
            given = moved(trial.arguments, backend.device)
            tensor = given[name]
            if tensor is None or tensor.numel() < 2:
                continue
            clashes = [{name: tensor.flatten()[0].expand(tensor.shape)}]
            for other in trial.call.shapes:
                alike = given[other].shape == tensor.shape and other != name
                if alike and given[other].dtype == tensor.dtype:
                    clashes.append({other: tensor})
            count += 1
            for clash in clashes:
                with trial.explained():
                    what = f"when {name} overlaps {', '.join(clash)}"
                    _raised(backend, lambda a=given | clash: call_op(subject, a), what)
                    for other in trial.call.shapes:
                        if not same_bits(given[other], trial.arguments[other]):
                            raise AssertionError(f"the failing call changed {other}")
    if not count:
        raise NotShown("no overlap was tried, since it writes only single elements")


def boxed_call(subject: Subject, backend: Backend) -> None:
    positional, keywords = subject.split(moved(draw(subject, Case()), backend.device))
    overload = subject.overload()
    error = _raised(backend, lambda: overload(*positional, **keywords), "from Python")
    if "unboxed" not in str(error):
        raise AssertionError("the error does not name the convention") from error
