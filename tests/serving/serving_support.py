import functools
from pathlib import Path

import serving_peers
import torch

import codegen

HERE = Path(__file__).parent
FILES = [HERE.parents[1] / "examples" / "serving.yaml", HERE / "corners.yaml"]
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.bfloat16: 2e-2}


@functools.cache
def package(name):
    return codegen.load(next(f for f in FILES if f"::{name}(" in f.read_text()))


def load(name):
    return getattr(package(name), name)


def cut(*lengths, start=0, dtype=torch.int64):
    return torch.tensor([start, *lengths]).cumsum(0).to(dtype)


def is_float(value):
    return torch.is_tensor(value) and value.is_floating_point() and value.itemsize > 1


def outcome(name, function, arguments, dtype):
    """The results, the written arguments, and the gradients of the others."""
    written = [argument.written for argument in package(name)._OPS[name].arguments]
    own = [
        a.to(dtype if is_float(a) else a.dtype, copy=True) if torch.is_tensor(a) else a
        for a in arguments
    ]
    leaves = [
        a for a, is_written in zip(own, written) if is_float(a) and not is_written
    ]
    has_results = bool(package(name)._OPS[name].results)
    for leaf in leaves:
        leaf.requires_grad_(has_results)
    results = function(*own) if has_results else function(*own) or ()
    results = results if isinstance(results, tuple) else (results,)
    found = [*results, *(a for a, is_written in zip(own, written) if is_written)]
    graded = [result for result in results if result.requires_grad]
    weights = [(torch.arange(r.numel()) * 7 % 5 - 2).view(r.shape) for r in graded]
    gradients = [torch.zeros_like(leaf) for leaf in leaves]
    if graded:
        weights = [w.to(r.dtype) for w, r in zip(weights, graded)]
        gradients = torch.autograd.grad(graded, leaves, weights, materialize_grads=True)
    return [value.detach().double() for value in (*found, *gradients)]


def assert_agrees(name, arguments, dtype=torch.float64, function=None):
    arguments = [a.to(dtype) if is_float(a) else a for a in arguments]
    found = outcome(name, function or load(name), arguments, dtype)
    expected = outcome(name, getattr(serving_peers, name), arguments, torch.float64)
    for number, (own, truth) in enumerate(zip(found, expected, strict=True)):
        finite = truth.nan_to_num(0, 0, 0).abs()
        scale = max(finite.max().item(), 1) if truth.numel() else 1
        torch.testing.assert_close(
            own,
            truth,
            rtol=0,
            atol=TOLERANCES[dtype] * scale,
            equal_nan=True,
            msg=lambda text, number=number: f"value {number}: {text}",
        )
