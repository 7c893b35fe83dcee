"""Inputs, comparisons and measures of memory."""

import itertools
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
FLOATS = [torch.float32, torch.float16, torch.bfloat16]


def real(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype)


def boxes(count, dtype=torch.float32):
    corner = torch.randn(count, 2)
    return torch.cat([corner, corner + 0.5 + 2 * torch.rand(count, 2)], 1).to(dtype)


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def as_tuple(results):
    return (results,) if isinstance(results, torch.Tensor) else tuple(results or ())


def copies(arguments, dtype=None):
    return [
        a.detach().to(dtype or a.dtype, copy=True) if is_float(a) else a
        for a in arguments
    ]


def incoming(result):
    """A gradient for `result` whose values are exact in every dtype."""
    generator = torch.Generator().manual_seed(result.dim())
    return (torch.randint(-31, 32, result.shape, generator=generator) * 2 + 1) / 32


def outcome(function, arguments, wanted=()):
    """By name: the results, and the gradients of the arguments at the places `wanted`."""
    leaves = [
        a.detach().requires_grad_() if place in wanted else a
        for place, a in enumerate(arguments)
    ]
    results = as_tuple(function(*leaves))
    found = {f"result {n}": result.detach() for n, result in enumerate(results)}
    if wanted:
        moving = [result for result in results if result.requires_grad]
        weights = [incoming(result).to(result.dtype) for result in moving]
        gradients = torch.autograd.grad(moving, [leaves[n] for n in wanted], weights)
        found |= {f"gradient {n}": g for n, g in zip(wanted, gradients)}
    return found


def assert_agrees(ours, theirs, arguments, wanted=(), tolerance=1e-5):
    """Compares with `theirs` in float64, written arguments too. Returns our outcome."""
    wide = copies(arguments, torch.float64)
    expected = outcome(theirs, wide, wanted)
    found = outcome(ours, arguments, wanted)
    pairs = [(name, found[name], exact) for name, exact in expected.items()]
    pairs += [("an argument", a, b) for a, b in zip(arguments, wide) if is_float(a)]
    for name, value, exact in pairs:
        scale = float(exact.nan_to_num(0, 0, 0).abs().max()) if exact.numel() else 0
        torch.testing.assert_close(
            value.to(exact.dtype),
            exact,
            rtol=tolerance,
            atol=tolerance * scale,
            msg=lambda text, name=name: f"{name}: {text}",
        )
    return found


class Allocations:
    """What torch's allocator gave out (positive) and took back (negative), in bytes."""

    changes = ()

    @property
    def total(self):
        return sum(change for change in self.changes if change > 0)

    @property
    def peak(self):
        return max(itertools.accumulate(self.changes, initial=0))

    @property
    def left(self):
        return sum(self.changes)


@contextmanager
def allocations():
    log = Allocations()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        yield log
    events = sorted(profile.kineto_results.events(), key=lambda e: e.start_ns())
    log.changes = [event.nbytes() for event in events if event.name() == "[memory]"]


def resident_bytes(field="VmRSS"):
    """Unlike `allocations`, this sees what C++ takes from malloc. VmHWM is the peak."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(x.split()[1]) * 1024 for x in lines if x.startswith(field))


def in_new_process(script):
    """The last line that `script` prints. It can import this module."""
    prelude = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
    done = subprocess.run(
        [sys.executable, "-c", prelude + script],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]
