"""Claims about an op's front. Every other test calls its core, where the seed is an argument."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from runtime.ops import front

from . import cases
from .backends import Backend, call_op, deterministic
from .compiled import fresh_compiler
from .layouts import copy_of
from .oracle import is_computed
from .outcome import same_bits
from .refusals import NotShown, expected_error
from .samples import NoSample, draw
from .shapes import Case
from .subject import Arguments, Subject


def public_arguments(subject: Subject, case: Case, mixed: bool = True) -> Arguments:
    """For the front. Its lists hold other sizes and dtypes too, where the op allows."""
    op, first = subject.op, draw(subject, case)
    lists, positions = [a.name for a in op.arguments if a.listed], [first]
    scalars = {n: v for n, v in first.items() if n not in subject.tensors}
    others = [
        cases.varied(n, elements=5 + 150 * n, layout="mixed") for n in range(1, 5)
    ]
    others += [Case(sizes=empty) for empty in cases.placements(subject, 0)[:1]]
    for other in (
        [*(others if mixed else ()), replace(case, seed=case.seed + 1)] if lists else ()
    ):
        with suppress(NoSample):
            drawn = draw(subject, replace(other, scalars=scalars))
            own = first | {name: drawn[name] for name in lists}
            if not expected_error(subject, own) and not subject.fault(own):
                positions.append(own)
    found = {a.name: first[a.name] for a in op.public_arguments}
    found |= {name: [own[name] for own in positions] for name in lists}
    for name in found.keys() & op.packed:
        found[name] = tree_map_only(Tensor, _as_float4, found[name])
    return found


def _as_float4(tensor: Tensor) -> Tensor:
    return tensor.view(torch.float4_e2m1fn_x2)


def _as_bytes(tensor: Tensor) -> Tensor:
    return (
        tensor.view(torch.uint8) if tensor.dtype == torch.float4_e2m1fn_x2 else tensor
    )


def _copies(arguments: Arguments, device: str) -> Arguments:
    def copy(tensor: Tensor) -> Tensor:
        return copy_of(_as_bytes(tensor), device).view(tensor.dtype)

    return {
        name: tree_map_only(Tensor, copy, value) for name, value in arguments.items()
    }


def _public(subject: Subject) -> Callable[[Arguments], Any]:
    subject.overload()
    function = getattr(subject.package, subject.name)
    keywords = {a.name for a in subject.op.arguments if a.keyword_only}

    def call(arguments: Arguments) -> Any:
        positional = [
            value for name, value in arguments.items() if name not in keywords
        ]
        return function(
            *positional, **{n: v for n, v in arguments.items() if n in keywords}
        )

    return call


def _by_core(subject: Subject, arguments: Arguments) -> Any:
    names = [argument.name for argument in subject.op.arguments]

    def core(*values: Any) -> Any:
        return call_op(subject, dict(zip(names, values)))

    return front.call(subject.op, core, *arguments.values())


def _observed(
    subject: Subject,
    function: Callable[[Arguments], Any],
    arguments: Arguments,
    device: str,
    trains: bool,
) -> list[Tensor]:
    """The results, the arguments afterwards and the gradients, from one state of the generator."""
    given = _copies(arguments, device)
    wanted = [
        given[name] for name in subject.op.differentiable if name not in subject.written
    ]
    leaves = [
        t
        for t in tree_leaves(wanted)
        if trains and t is not None and is_computed(t.dtype)
    ]
    for leaf in leaves:
        leaf.requires_grad_()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        found = [
            t for t in tree_leaves([function(given), given]) if isinstance(t, Tensor)
        ]
    if moving := [t for t in found if t.grad_fn]:
        ones = [torch.ones_like(t) for t in moving]
        found += torch.autograd.grad(moving, leaves, ones, materialize_grads=True)
    return [_as_bytes(tensor.detach()).cpu() for tensor in found]


def _calls(subject: Subject) -> Iterator[tuple[Arguments, bool]]:
    """Each with whether it takes gradients."""
    yield public_arguments(subject, Case()), False
    with suppress(NoSample):
        yield public_arguments(subject, cases.varied(1)), False
    if subject.op.differentiable:
        yield public_arguments(subject, Case(seed=2)), True


def agrees_with_core(subject: Subject, backend: Backend) -> None:
    functions = _public(subject), partial(_by_core, subject)
    for arguments, trains in _calls(subject):
        with backend.running(), deterministic():
            found, expected = (
                _observed(subject, f, arguments, backend.device, trains)
                for f in functions
            )
        if len(found) != len(expected) or not all(map(same_bits, found, expected)):
            raise AssertionError(f"{subject.name} differs from the calls of its core")


def compiles(subject: Subject, backend: Backend) -> None:
    """Inductor draws seeds of its own unless it is told not to."""
    from torch._inductor import config

    eager = _public(subject)
    for arguments, trains in [call for call in _calls(subject)][::2]:
        with fresh_compiler(), config.patch(fallback_random=True):
            functions = torch.compile(eager, fullgraph=True), eager
            found, expected = (
                _observed(subject, f, arguments, backend.device, trains)
                for f in functions
            )
        for ours, theirs in zip(found, expected, strict=True):
            if is_computed(ours.dtype):
                torch.testing.assert_close(ours, theirs, equal_nan=True)
            elif not same_bits(ours, theirs):
                raise AssertionError(f"{subject.name}: compiled and eager differ")


def bad_lists(subject: Subject, backend: Backend) -> None:
    arguments = public_arguments(subject, Case(elements=30))
    names = [argument.name for argument in subject.op.arguments if argument.listed]
    last, spoilt = len(arguments[names[0]]) - 1, []
    for name in names:
        *others, member = arguments[name]
        if subject.tensors[name].dtype != "any":
            spoilt.append(
                {name: [*others, torch.zeros(member.shape, dtype=torch.complex64)]}
            )
        if len(names) > 1:
            spoilt.append({name: others})
    if not spoilt:
        raise NotShown("no list to refuse was found")
    for change in spoilt:
        before = _copies(arguments | change, "cpu")
        given = _copies(before, backend.device)
        try:
            with backend.running():
                _public(subject)(given)
        except RuntimeError as error:
            if f"position {last}" not in str(error) or not {*change} <= {
                *str(error).split()
            }:
                raise AssertionError(
                    f"the error lacks {[*change]}, or position {last}"
                ) from error
        else:
            raise AssertionError(f"{subject.name} took a bad {[*change]}")
        for old, new in zip(tree_leaves(before), tree_leaves(given)):
            if isinstance(old, Tensor) and not same_bits(
                _as_bytes(old), _as_bytes(new).cpu()
            ):
                raise AssertionError(f"{subject.name}: the failing call wrote a tensor")
