"""Compiles the kernels that calls usually need, before any call does."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import torch

from runtime import instances, libraries
from runtime.build import find_nvcc
from runtime.build.library import build_libraries
from runtime.instances import Key
from runtime.testing.backends import Backend, call_op, deterministic
from runtime.testing.samples import NoSample, draw, moved
from runtime.testing.shapes import Case
from runtime.testing.subject import Arguments, Subject, as_tuple

DTYPES = (torch.float32, torch.bfloat16, torch.float16)
# Halves are rare on the CPU, and would make a cold build a third longer.
_DTYPES_OF_BUILD = {"cpu": DTYPES[:1], "cuda": DTYPES}
# Enough that no axis is short, unless the op makes it so.
_ELEMENTS = 2**14


def build_ahead(package: ModuleType) -> None:
    """CUDA is built only where there is a GPU to use it."""
    csrc, ops = Path(str(package.__file__)).parent / "csrc", list(package._OPS)
    back_ends, wanted = ["cpu"], []
    if torch.cuda.is_available() and find_nvcc():
        back_ends.append("cuda")
        wanted.append(libraries.STREAM)
        emitted = [op for op in ops if (csrc / f"{op}.cu").exists()]
        wanted += [libraries.general_cuda(csrc, op) for op in emitted]
    for op, back_end in itertools.product(ops, back_ends):
        if keys := usual_keys(package, op, back_end, _DTYPES_OF_BUILD[back_end]):
            kernels = libraries.kernel_file(csrc, op, back_end)
            if keys != libraries.keys_ahead(kernels):
                libraries.note_ahead(kernels, keys)
            wanted.append(libraries.instances(csrc, op, back_end, keys))
    build_libraries(wanted)


def usual_keys(
    package: ModuleType,
    op: str,
    back_end: str,
    dtypes: Sequence[torch.dtype],
    thorough: bool = False,
) -> list[Key]:
    """The keys that contiguous samples reach. The emulator stands in for a GPU.

    `thorough` adds each path, and each without its optional tensors.
    """
    subject, cap = Subject(package, op), instances.policy().cap
    # Building must not run a hand-written kernel, nor compile for one.
    by_hand = {"CPU", back_end.upper()}.intersection(subject.hints.dispatch)
    if not cap or by_hand or subject.op.gradient_calls or not subject.op.has_formula:
        return []
    backend = Backend("cpu" if back_end == "cpu" else "emulated")
    with instances.override(compiles=False) as reached:
        for case in _cases(subject, dtypes, thorough):
            # An op that refuses the samples still builds, and compiles on first use.
            with suppress(NoSample, RuntimeError, IndexError), backend.running():
                _run(subject, draw(subject, case))
                if back_end == "cuda":
                    # This mode fuses no stages, and neither do a GPU's long rows.
                    with deterministic():
                        _run(subject, draw(subject, case))
    return [each.key for each in reached][:cap]


def _cases(
    subject: Subject, dtypes: Sequence[torch.dtype], thorough: bool
) -> Iterable[Case]:
    optional = tuple(a.name for a in subject.op.arguments if a.optional and a.tensor)
    yield from (Case(elements=_ELEMENTS, dtype=dtype) for dtype in dtypes)
    for absent in dict.fromkeys([(), optional]) if thorough else ():
        for path in range(len(subject.op.paths)):
            for dtype in dtypes:
                yield Case(elements=_ELEMENTS, dtype=dtype, path=path, absent=absent)


def _run(subject: Subject, arguments: Arguments) -> None:
    """In inference, and then in training."""
    call_op(subject, moved(arguments))
    leaves = [
        value.requires_grad_()
        for name, value in arguments.items()
        if name in subject.op.differentiable and name not in subject.written
        if value is not None and value.is_floating_point()
    ]
    results = [r for r in as_tuple(call_op(subject, arguments)) if r.requires_grad]
    if results:
        incoming = [torch.ones_like(result) for result in results]
        torch.autograd.grad(results, leaves, incoming, allow_unused=True)
