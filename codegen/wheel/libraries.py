"""Builds the shared libraries of a wheel."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

from codegen.wheel.naming import WheelError
from runtime.build import Unit, build_library, find_nvcc, toolchain
from runtime.build.instruction_sets import INSTRUCTION_SETS
from runtime.build.library import job_count
from runtime.native import STREAM_UNIT, binding_units, build_host, build_op


@dataclass(frozen=True)
class Libraries:
    """`files` go by their names in the wheel. `cuda` is a version, if they hold CUDA."""

    files: dict[str, Path]
    instruction_sets: tuple[str, ...]
    cuda: str | None
    needs_cuda: bool


def build_libraries(
    csrc: Path, ops: Sequence[str], sources: Sequence[Path]
) -> Libraries:
    cuda = _cuda_version()
    units = binding_units(csrc, sources)
    sets = _instruction_sets()

    def build(name: str, units: Sequence[Unit], isa: str = sets[-1]) -> Path:
        with_torch = any(unit.kind.startswith("torch") for unit in units)
        return build_library(
            name, units, link_flags=["-s"], with_torch=with_torch, isa=isa
        )

    def build_cuda(op: str) -> Path:
        return build(f"{op}_cuda", [Unit(csrc / f"{op}.cu", "cuda")])

    files = {"host.so": build_host(sets[-1]), "binding.so": build("binding", units)}
    files |= {f"{op}.{isa}.so": build_op(csrc, op, isa) for op in ops for isa in sets}
    if cuda:
        files["stream.so"] = build("cuda_stream", [STREAM_UNIT])
        emitted = [op for op in ops if (csrc / f"{op}.cu").exists()]
        with ThreadPoolExecutor(job_count()) as pool:
            for op, library in zip(emitted, pool.map(build_cuda, emitted)):
                files[f"{op}.cuda.so"] = library
    return Libraries(files, sets, cuda, any(u.kind == "torch_cuda" for u in units))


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
