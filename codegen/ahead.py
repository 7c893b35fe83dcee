"""Compiles the kernels that calls usually need, before any call does."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import torch

from runtime import instances, libraries
from runtime.build import find_nvcc
from runtime.build.library import build_libraries
from runtime.instances import Key
from runtime.testing.backends import call_op
from runtime.testing.samples import NoSample, draw, moved
from runtime.testing.shapes import Case
from runtime.testing.subject import Arguments, Subject, as_tuple

_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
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
    for op in ops if instances.policy().cap else ():
        usual = usual_keys(package, op)
        for back_end in back_ends:
            kernels = libraries.kernel_file(csrc, op, back_end)
            keys = offered(kernels, usual)
            if keys and keys != libraries.keys_ahead(kernels):
                libraries.note_ahead(kernels, keys)
            if keys:
                wanted.append(libraries.instances(csrc, op, back_end, keys))
    build_libraries(wanted)


def offered(kernels: Path, keys: Sequence[Key]) -> list[Key]:
    """Those whose stage this back end has."""
    count = len(libraries.stage_names(kernels))
    return [key for key in keys if key.stage < count]


def usual_keys(package: ModuleType, op: str, thorough: bool = False) -> list[Key]:
    """The keys that contiguous samples reach on the CPU. They are the same on a GPU.

    `thorough` adds each path, and each without its optional tensors.
    """
    subject = Subject(package, op)
    # Building must not run a hand-written kernel.
    if "CPU" in subject.hints.dispatch or not subject.op.has_formula:
        return []
    with instances.override(compiles=False) as reached:
        for case in _cases(subject, thorough):
            with suppress(NoSample):
                _run(subject, draw(subject, case))
    return [each.key for each in reached][: instances.DEFAULT_CAP]


def _cases(subject: Subject, thorough: bool) -> Iterable[Case]:
    optional = tuple(a.name for a in subject.op.arguments if a.optional and a.tensor)
    yield from (Case(elements=_ELEMENTS, dtype=dtype) for dtype in _DTYPES)
    for absent in dict.fromkeys([(), optional]) if thorough else ():
        for path in range(len(subject.op.paths)):
            for dtype in _DTYPES:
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
