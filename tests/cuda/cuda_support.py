"""Runs an op under the emulator, beside its reference in float64."""

import importlib
from pathlib import Path

import torch

import runtime

ROOT = Path(__file__).resolve().parents[2]
# Their `backward` reads the result, which is rounded to the inputs' dtype.
READ_THEIR_RESULT = ("softmax", "masked_softmax")


def real(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=torch.float64).to(dtype)


def mask(*shape):
    return torch.rand(shape) < 0.3


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def misaligned(x):
    return torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)


def as_tuple(results):
    return (results,) if isinstance(results, torch.Tensor) else tuple(results or ())


def _outcome(function, op, arguments, dtype=None):
    def leaf(name, value):
        if not isinstance(value, torch.Tensor):
            return value
        if dtype and value.is_floating_point():
            value = value.to(dtype, copy=True)
        return value.detach().requires_grad_(name in op.differentiable)

    leaves = [leaf(a.name, value) for a, value in zip(op.arguments, arguments)]
    tensors = [value for value in leaves if isinstance(value, torch.Tensor)]
    results = as_tuple(function(*leaves))
    moving = [result for result in results if result.requires_grad]
    # Small multiples of a quarter are exact in every dtype.
    weights = [
        (torch.arange(r.numel()).view(r.shape) % 7 - 2).to(r) / 4 for r in moving
    ]
    wanted = [tensor for tensor in tensors if tensor.requires_grad]
    gradients = moving and torch.autograd.grad(
        moving, wanted, weights, materialize_grads=True
    )
    return [[t.detach() for t in group] for group in ((*results, *tensors), gradients)]


def assert_rounded_once(found, expected, computed_in):
    """Allows the last rounding, and a few roundings of the largest value on the way."""
    if not found.is_floating_point():
        assert torch.equal(found, expected)
        return
    own, expected = torch.finfo(found.dtype), expected.double()
    largest = float(expected.nan_to_num(0, 0, 0).abs().max()) if found.numel() else 0
    roundings = 2 if computed_in.itemsize == 2 else 32
    on_the_way = roundings * torch.finfo(computed_in).eps * largest
    torch.testing.assert_close(
        found.double(),
        expected,
        rtol=own.eps / 2,
        atol=on_the_way + own.smallest_normal * own.eps / 2,
        equal_nan=True,
    )


def check(home, name, *arguments, **options):
    """Compares results, written arguments and gradients. Returns the report."""
    package = home(name)
    op = package._OPS[name]
    reference = getattr(importlib.import_module(f"{package.__name__}.reference"), name)
    # It takes float32 alone.
    exact = None if name == "rescale" else torch.float64
    copies = [a.clone() if isinstance(a, torch.Tensor) else a for a in arguments]
    expected = _outcome(reference, op, copies, exact)
    with runtime.emulate(**options) as report:
        found = _outcome(getattr(package, name), op, arguments)
    dtype = arguments[0].dtype
    wide = torch.float64 if dtype == torch.float64 else torch.float32
    precisions = wide, dtype if name in READ_THEIR_RESULT else wide
    for ours, theirs, precision in zip(found, expected, precisions):
        for pair in zip(ours, theirs, strict=True):
            assert_rounded_once(*pair, precision)
    return report


def forward(home, name, *arguments, **options):
    """The results of one call, and its report."""
    function = getattr(home(name), name)
    with runtime.emulate(**options) as report:
        return function(*arguments), report


def kernels(report, stage=""):
    """The kernels that were launched, in order, of the stages whose names start so."""
    names = (launch.kernel for launch in report.launches)
    return [name for name in names if name.startswith(stage)]


def widths(report, tensor):
    """The bytes of each access to a tensor, over all launches."""
    found = (
        traffic[tensor].widths
        for launch in report.launches
        for traffic in (launch.reads, launch.writes)
        if tensor in traffic
    )
    return set().union(*found)


def batch_norm_arguments(x):
    weight, bias, mean, variance = real(4, x.size(1)).to(x.dtype)
    return x, weight, bias, mean.clone(), variance.abs() + 0.5, True
