"""Runs two versions of an op on the same arguments, and compares all that they do."""

import random
from contextlib import nullcontext
from typing import NamedTuple

import torch

import runtime

# The 16-bit dtypes are rounded once, and get one unit in the last place.
TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5}
TOLERANCES |= {each: torch.finfo(each).eps for each in (torch.float16, torch.bfloat16)}
BACK_ENDS = {"cpu": nullcontext, "emulated": runtime.emulate}


class Layouts:
    """Copies tensors into memory layouts that a seed picks. Without one, contiguous."""

    def __init__(self, seed=None):
        self.random = None if seed is None else random.Random(seed)

    def __call__(self, x):
        if self.random is None:
            return x.clone(memory_format=torch.contiguous_format)
        choice, order = self.random.choice, list(range(x.dim()))
        if choice([False, True]):
            self.random.shuffle(order)
        steps = [choice([1, 1, 1, 2]) for _ in order]
        starts = [choice([0, 0, 1]) for _ in order]
        sizes = [a + x.shape[d] * s for d, a, s in zip(order, starts, steps)]
        # A stray read of the gaps shows in the result.
        gaps = torch.full(sizes, 77.0).to(x.dtype)
        view = gaps[tuple(slice(a, None, s) for a, s in zip(starts, steps))]
        view = view.permute([order.index(dim) for dim in range(x.dim())])
        return view.copy_(x)


class Outcome(NamedTuple):
    """Tensors by a label: results, arguments after the call, and gradients."""

    tensors: dict
    differentiable: list


def as_tuple(results):
    return (results,) if isinstance(results, torch.Tensor) else tuple(results or ())


def _weights(result, place):
    """Small multiples of a quarter are exact in every dtype."""
    steps = (torch.arange(result.numel()).view(result.shape) * 5 + place) % 7 - 2.5
    return (steps / 2).to(result.dtype)


def _gradients(results, leaves, layouts, unused=(), twice=False):
    moving = [p for p, r in enumerate(results) if r.requires_grad and p not in unused]
    if not moving:
        return [torch.zeros_like(x) for x in leaves]
    gradients = torch.autograd.grad(
        [results[place] for place in moving],
        leaves,
        [layouts(_weights(results[place], place)) for place in moving],
        materialize_grads=True,
        create_graph=twice,
    )
    return _gradients(gradients, leaves, layouts) if twice else gradients


def outcome(function, op, arguments, layouts=None, exact=False, frozen=(), **backward):
    """`exact` widens floats to float64, and `frozen` arguments get no gradient.

    The backward pass leaves out the `unused` results, and may run `twice`.
    """
    layouts, tensors, values = layouts or Layouts(), {}, []
    for argument, value in zip(op.arguments, arguments):
        if isinstance(value, torch.Tensor):
            moves = value.dtype in TOLERANCES and not argument.written
            moves = moves and argument.name not in frozen
            if exact and value.dtype in TOLERANCES:
                value = value.double()
            value = layouts(value).detach().requires_grad_(moves)
            tensors[argument.name] = value
        values.append(value)
    names = [argument.name for argument in op.arguments]
    results = as_tuple(function(**dict(zip(names, values))))
    assert len(results) == len(op.results)
    found = dict(zip(op.results, results)) | tensors
    wanted = {name: x for name, x in tensors.items() if x.requires_grad}
    gradients = _gradients(results, list(wanted.values()), layouts, **backward)
    found |= {f"the gradient of {n}": g for n, g in zip(wanted, gradients)}
    differentiable = [result.requires_grad for result in results]
    return Outcome({name: x.detach() for name, x in found.items()}, differentiable)


def assert_agree(ours, theirs, tolerance=None):
    """Without a `tolerance`, each tensor has that of its dtype.

    Sums cancel, so errors count against the largest element of their tensor, and at
    least 1.
    """
    assert list(ours.tensors) == list(theirs.tensors)
    for label, found in ours.tensors.items():
        expected, options = theirs.tensors[label], {"rtol": 0, "atol": 0}
        if found.dtype in TOLERANCES and expected.is_floating_point():
            allowed = tolerance or TOLERANCES[found.dtype]
            found, expected = found.double(), expected.double()
            sizes = expected.nan_to_num(0, 0, 0).abs().flatten().tolist()
            options["atol"] = allowed * max([1, *sizes])
        elif found.is_floating_point() and found.dtype == expected.dtype:
            found, expected = found.double(), expected.double()
        torch.testing.assert_close(
            found,
            expected,
            equal_nan=True,
            msg=lambda text, label=label: f"{label}: {text}",
            **options,
        )


def agree(one, other, tolerance=None):
    try:
        assert_agree(one, other, tolerance)
    except AssertionError:
        return False
    return True


def with_dtype(arguments, dtype):
    """Converts the float64 tensors."""
    return [
        a.to(dtype) if isinstance(a, torch.Tensor) and a.dtype == torch.float64 else a
        for a in arguments
    ]
