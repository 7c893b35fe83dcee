"""Builds the shared libraries of a wheel."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

import torch

from codegen.ahead import DTYPES, usual_keys
from codegen.wheel.naming import WheelError
from runtime import libraries
from runtime.build import find_nvcc, toolchain, torch_config
from runtime.build.instruction_sets import INSTRUCTION_SETS
from runtime.build.library import build_libraries
from runtime.build.recipes import Library
from runtime.instances import Key


@dataclass(frozen=True)
class Libraries:
    """`files` go by their names in the wheel. `cuda` is a version, if they hold CUDA."""

    files: dict[str, Path]
    # By op and back end, in the order of their library.
    keys: dict[tuple[str, str], list[Key]]
    instruction_sets: tuple[str, ...]
    cuda: str | None
    needs_cuda: bool


def wheel_libraries(package: ModuleType, sources: Sequence[Path]) -> Libraries:
    csrc = Path(str(package.__file__)).parent / "csrc"
    cuda, sets = _cuda_version(), _instruction_sets()
    gpus = (
        torch_config.shipped_architecture_flags(toolchain.cuda_compiler())
        if cuda
        else []
    )
    wanted: dict[str, Library] = {}
    keys: dict[tuple[str, str], list[Key]] = {}

    def add(name: str, library: Library, isa: str = sets[-1]) -> None:
        units = tuple(
            replace(unit, flags=(*unit.flags, *gpus)) if unit.by_nvcc else unit
            for unit in library.units
        )
        wanted[f"{name}.so"] = replace(
            library, units=units, isa=isa, link_flags=("-s",), label=name
        )

    def add_instances(op: str, back_end: str, isas: dict[str, str]) -> None:
        """`isas` has the instruction set of each target."""
        if own := usual_keys(package, op, back_end, DTYPES, thorough=True):
            keys[op, back_end] = own
            library = libraries.instances(csrc, op, back_end, own)
            for target, isa in isas.items():
                add(f"{op}.{target}.instances", library, isa)

    add("host", libraries.host())
    add("binding", binding := libraries.binding(csrc, sources))
    if cuda:
        add("stream", libraries.STREAM)
    for op in package._OPS:
        for isa in sets:
            add(f"{op}.{isa}", libraries.general_cpu(csrc, op), isa)
        add_instances(op, "cpu", {isa: isa for isa in sets})
        if cuda and (csrc / f"{op}.cu").exists():
            add(f"{op}.cuda", libraries.general_cuda(csrc, op))
            add_instances(op, "cuda", {"cuda": sets[-1]})
    files = dict(zip(wanted, build_libraries(list(wanted.values()))))
    return Libraries(files, keys, sets, cuda, binding.with_cuda)


def _instruction_sets() -> tuple[str, ...]:
    """Each that some CPU of this architecture picks: none after one that all have."""
    found = []
    for name, isa in INSTRUCTION_SETS.items():
        if isa.machine in (None, platform.machine()):
            found.append(name)
            if not isa.features:
                break
    return tuple(found)


def _cuda_version() -> str | None:
    if torch.version.cuda is None or find_nvcc() is None:
        return None
    nvcc, major = toolchain.cuda_compiler(), torch.version.cuda.partition(".")[0]
    if not nvcc.version.startswith(f"release {major}."):
        raise WheelError(
            f"nvcc is {nvcc.version}, but torch has CUDA {torch.version.cuda}, and a "
            f"wheel runs on torch's CUDA runtime; point CUDA_HOME at a CUDA {major} toolkit"
        )
    return str(torch.version.cuda)
