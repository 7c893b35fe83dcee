"""From the text of an ops file to its plans."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

from codegen import limits
from codegen.errors import Mistake, SpecError
from codegen.formula.checker import check_entry, misspellings
from codegen.formula.gradient_calls import GradientCalls
from codegen.formula.patterns import read_shapes
from codegen.ir import effort
from codegen.plan.bounds import excesses
from codegen.plan.model import Plan
from codegen.plan.planner import plan_op
from codegen.spec import OpsFile
from codegen.spec.model import Entry

_TOO_LARGE = (
    f"with its gathers, branches and gradients written out, this passes the limit of "
    f"{limits.STEPS:,} steps to plan an op; split the op"
)


def plan_file(file: OpsFile) -> tuple[Plan, ...]:
    """Raises `SpecError` with the file's mistakes."""
    mistakes: list[Mistake] = []
    plans, gradient_calls = [], GradientCalls(file)
    for entry, own in file:
        if entry:
            entry, in_calls = gradient_calls.linked(entry)
            own = [*own, *in_calls]
        mistakes += own
        if entry:
            with _noting(entry, mistakes):
                if not own:
                    plan, messages = _planned(entry)
                    plans.append(plan)
                    mistakes += _about(entry, messages)
                elif _formulas_can_run(entry, {mistake.key for mistake in own}):
                    check_entry(entry, trusts_checks=False)
                else:
                    mistakes += misspellings(entry)
        if len(set(mistakes)) > limits.MISTAKES:
            break
    if mistakes:
        raise SpecError(mistakes)
    return tuple(plans)


def _planned(entry: Entry) -> tuple[Plan, list[str]]:
    """With the limits that it passes. The paths for broadcast values are given up first."""
    if _may_broadcast(entry):
        with suppress(effort.Exhausted), effort.at_most(limits.STEPS):
            plan = plan_op(check_entry(entry))
            if not any(excesses(plan)):
                return plan, []
    plan = plan_op(check_entry(entry, narrows=False))
    return plan, list(excesses(plan))


def _may_broadcast(entry: Entry) -> bool:
    return len(read_shapes(entry, []).dotted) > 1


def _formulas_can_run(entry: Entry, flawed_keys: Collection[str | None]) -> bool:
    """An unknown key, which is None here, may have been meant for `tensors`."""
    if {"func", "tensors", "axes", "backward"}.intersection(
        flawed_keys
    ) or not entry.compute:
        return False
    return bool(entry.tensors) or None not in flawed_keys


@contextmanager
def _noting(entry: Entry, mistakes: list[Mistake]) -> Iterator[None]:
    try:
        with effort.at_most(limits.STEPS):
            yield
    except SpecError as error:
        mistakes += error._mistakes
    except (effort.Exhausted, RecursionError):
        mistakes += _about(entry, [_TOO_LARGE])


def _about(entry: Entry, messages: Iterable[str]) -> list[Mistake]:
    """Mistakes of the whole op."""
    key = "compute" if entry.compute else "func"
    at = (entry.compute or entry.signature.text).locate()
    return [Mistake(at, message, entry.signature.name, key) for message in messages]
