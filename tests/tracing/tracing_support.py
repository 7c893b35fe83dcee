"""Compares a traced entry with its original, at sizes that the trace has not seen."""

import copy

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import codegen
from codegen.tracing.subject import state_of
from codegen.tracing.verification import plain_torch


def state(target):
    return [t for _, t in state_of(target)] if isinstance(target, nn.Module) else []


def real(value):
    is_complex = isinstance(value, Tensor) and value.is_complex()
    return torch.view_as_real(value) if is_complex else value


def outcome(function, inputs, held):
    """Results, gradients, and the state afterwards."""
    inputs = copy.deepcopy(inputs)
    floats = [
        t
        for t in tree_leaves(inputs)
        if isinstance(t, Tensor) and t.is_floating_point()
    ]
    wanted = [t.requires_grad_() for t in floats] + [t for t in held if t.requires_grad]
    results = tree_leaves(function(*inputs))
    generator = torch.Generator().manual_seed(1)
    losses = [
        (r * torch.randn(r.shape, generator=generator)).sum()
        for r in results
        if r.requires_grad
    ]
    slopes = [None] * len(wanted)
    if losses:
        slopes = torch.autograd.grad(sum(losses), wanted, allow_unused=True)
    slopes = [torch.zeros_like(t) if s is None else s for t, s in zip(wanted, slopes)]
    return results, slopes, held


def assert_agrees(found, expected):
    torch.testing.assert_close(found, expected, rtol=2e-4, atol=2e-5, equal_nan=True)


def assert_matches(text, target, inputs):
    formula, twin = plain_torch(text), copy.deepcopy(target)

    def traced(*inputs):
        leaves = [real(each) for each in tree_leaves(inputs)]
        return formula(*leaves, *state(twin))

    assert_agrees(
        outcome(traced, inputs, state(twin)), outcome(target, inputs, state(target))
    )


def built(case):
    torch.manual_seed(0)
    target = case.make()
    with torch.no_grad():
        for tensor in (t for t in state(target) if t.is_floating_point()):
            tensor += torch.rand_like(tensor)
    return target


def check_case(case):
    target = built(case)
    text = codegen.trace(target, *case.inputs(0))
    assert_matches(text, target, case.inputs(1))
    return text
