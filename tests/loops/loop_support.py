"""Compares an op, values and gradients, with a function in plain torch."""

import functools
from pathlib import Path

import torch
import yaml

import codegen

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples" / "sequences.yaml"
TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-4, torch.bfloat16: 2e-2}


@functools.cache
def entries(path):
    found = yaml.safe_load(path.read_text())
    return {entry["func"].partition("(")[0].split("::")[-1]: entry for entry in found}


@functools.cache
def package(path, name):
    """One op alone, so that a test builds no other."""
    return codegen.loads(yaml.safe_dump([entries(path)[name]]))


def load(path, name):
    return getattr(package(path, name), name)


def is_float(value):
    return torch.is_tensor(value) and value.is_floating_point()


def with_gradients(function, arguments):
    own = [a.detach().requires_grad_() if is_float(a) else a for a in arguments]
    results = function(*own)
    results = results if isinstance(results, tuple) else (results,)
    leaves, loss = list(filter(is_float, own)), 0
    for result in (result for result in results if result.requires_grad):
        weights = (torch.arange(result.numel()) * 7 % 5 - 2).view(result.shape)
        loss = loss + (result * weights).sum()
    gradients = [torch.zeros_like(leaf) for leaf in leaves]
    if torch.is_tensor(loss):
        gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
    return [*(result.detach() for result in results), *gradients]


def assert_agrees(op, peer, arguments, dtype=torch.float64):
    arguments = [a.to(dtype) if is_float(a) else a for a in arguments]
    wide = [a.double() if is_float(a) else a for a in arguments]
    pairs = zip(with_gradients(op, arguments), with_gradients(peer, wide), strict=True)
    for number, (found, expected) in enumerate(pairs):
        finite = expected.double().nan_to_num(0, 0, 0).abs()
        scale = max(finite.max().item(), 1) if expected.numel() else 1
        torch.testing.assert_close(
            found.double(),
            expected.double(),
            rtol=0,
            atol=TOLERANCES[dtype] * scale,
            equal_nan=True,
            msg=lambda text, number=number: f"value {number}: {text}",
        )


def stacked(steps, like, dim):
    """`like` has the shape of one step, for when there is none."""
    return torch.stack([like, *steps], dim).narrow(dim, 1, len(steps))
