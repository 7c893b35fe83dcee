"""Builds and loads the C++ of a generated package."""

from __future__ import annotations

import hashlib
import re
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import CDLL
from functools import cache
from pathlib import Path

import torch

from runtime import emulator, instances
from runtime.build import BuildError, Unit, build_library, find_nvcc
from runtime.build.library import job_count
from runtime.instances import Key
from runtime.loader import Loader, instances_in, pointer, prepare_host

_RUNTIME = Path(__file__).resolve().parent
STREAM_UNIT = Unit(_RUNTIME / "host" / "cuda_stream.cpp", "torch_cuda")


def build_host(isa: str | None = None) -> Path:
    sources = sorted(set(_RUNTIME.glob("host/*.cpp")) - {STREAM_UNIT.source})
    units = [
        Unit(s, "torch", ("-O1",)) if s.name == "host.cpp" else Unit(s, "plain")
        for s in sources
    ]
    return build_library("host", units, with_torch=True, isa=isa)


def binding_units(csrc: Path, sources: Sequence[Path]) -> list[Unit]:
    """The binding and the hand-written sources. Their CUDA is left out without CUDA."""
    cuda = any(source.suffix == ".cu" for source in sources)
    cuda = cuda and torch.version.cuda is not None and find_nvcc() is not None
    without_cuda = not cuda and any(source.suffix == ".cu" for source in sources)
    flags = ("-O1", "-DOPMILL_WITHOUT_CUDA") if without_cuda else ("-O1",)
    units = [Unit(csrc / "binding.cpp", "torch", flags)]
    for source in sources:
        if source.suffix != ".cu":
            units.append(Unit(source, "torch_cuda" if cuda else "torch"))
        elif cuda:
            units.append(Unit(source, "torch_cuda"))
    return units


def build_op(csrc: Path, op: str, isa: str | None = None) -> Path:
    units = [
        Unit(csrc / f"{op}.cpu.cpp", "cpu"),
        Unit(csrc / f"{op}.op.cpp", "plain", ("-O1", "-fno-math-errno")),
    ]
    return build_library(op, units, with_torch=False, isa=isa)


class NativeLibrary(Loader):
    """An op's CUDA, and each of its instances, is built when it is first needed."""

    def __init__(self, csrc: Path, ops: Sequence[str], sources: Sequence[Path]) -> None:
        self.csrc = csrc
        units = binding_units(csrc, sources)
        with ThreadPoolExecutor(job_count()) as pool:
            jobs = [
                pool.submit(build_host),
                pool.submit(build_library, "binding", units, with_torch=True),
                *(pool.submit(build_op, csrc, op) for op in ops),
            ]
            host, binding, *kernels = paths = [job.result() for job in jobs]
        names = " ".join(path.name for path in paths)
        self.digest = hashlib.sha256(names.encode()).hexdigest()[:16]
        libraries = {op: CDLL(str(path)) for op, path in zip(ops, kernels)}
        super().__init__(_host(host), CDLL(str(binding)), libraries)

    def serve(self, op: str, request: str) -> None:
        if request == "fault":
            emulator.raise_pending()
        elif request == "emulator":
            self.load_emulated(op)
        else:
            super().serve(op, request)

    def cuda_libraries(self, op: str) -> tuple[CDLL, CDLL]:
        return CDLL(str(_cuda_library(self.csrc / f"{op}.cu"))), _stream()

    def load_emulated(self, op: str) -> None:
        kernels = emulator.load_emulated(op, self.csrc / f"{op}.cu")
        self.host.opmill_set_emulator(
            self._handles[op],
            pointer(kernels, "opmill_stages"),
            pointer(kernels, "opmill_emulator_api"),
        )

    def find_instance(self, op: str, back_end: str, key: Key) -> int | None:
        kernels = self.csrc / (f"{op}.cpu.cpp" if back_end == "cpu" else f"{op}.cu")
        try:
            text = instance_source(kernels, [key])
            if text is None:
                return None
            with tempfile.TemporaryDirectory() as folder:
                source = Path(folder, f"instance{kernels.suffix}")
                source.write_text(text)
                name, flags = f"{op}_instance", (f"-I{self.csrc}",)
                if back_end == "emulator":
                    library = emulator.load_emulated(name, source, flags)
                else:
                    cpu = back_end == "cpu"
                    units = [Unit(source, "cpu" if cpu else "cuda", flags)]
                    library = CDLL(str(build_library(name, units, with_torch=False)))
        except (BuildError, OSError) as error:
            if instances.policy().reached is not None:
                raise
            reason = str(error).partition("\n")[0]
            print(f"opmill: {op} runs its general kernel: {reason}", file=sys.stderr)
            return None
        return instances_in(library, [key])[key]


def instance_source(kernels: Path, keys: Sequence[Key]) -> str | None:
    """The C++ that compiles these instances. None if the file lists no stages."""
    text = kernels.read_text("utf-8").replace("\\\n", " ")
    listed = re.search(r"^#define OPMILL_STAGES\(stage\)(.*)", text, re.MULTILINE)
    if listed is None:
        return None
    stages = re.findall(r"stage\((\w+)\)", listed[1])
    lines = ["#define OPMILL_INSTANCES", f'#include "{kernels.name}"']
    lines.append("namespace opmill::instances {")
    for n, key in enumerate(keys):
        operands = ", ".join(
            f"{{Dtype::{o.dtype}, Stride::{o.stride}, {o.present:d}}}"
            for o in key.operands
        )
        fields = f"{key.wide:d}, {key.fits_32_bits:d}, Side::{key.inner}, {key.length}"
        value = f"{{false, {fields}, {{{operands}}}}}"
        lines.append(f"struct Instance{n} {{ static constexpr Key key = {value}; }};")
    functions = (f"kernels::{stages[k.stage]}<Instance{n}>" for n, k in enumerate(keys))
    lines += [
        f"const StageFunction all[] = {{{', '.join(functions)}}};",
        "OPMILL_EXPORT const StageFunction* opmill_instances() { return all; }",
        "}\n",
    ]
    return "\n".join(lines)


@cache
def _host(path: Path) -> CDLL:
    host = prepare_host(CDLL(str(path)))
    emulator.add_listener(host.opmill_set_emulating)
    return host


def _cuda_library(source: Path) -> Path:
    return build_library(
        f"{source.stem}_cuda", [Unit(source, "cuda")], with_torch=False
    )


def build_cuda(csrc: Path) -> None:
    """Builds a package's CUDA ahead of its first use, where there is a GPU to use it."""
    if torch.cuda.is_available() and find_nvcc():
        build_cuda_sources(sorted(csrc.glob("*.cu")))


def build_cuda_sources(sources: Sequence[Path]) -> None:
    """Builds these side by side, with what launching them takes if torch has CUDA."""
    with ThreadPoolExecutor(job_count()) as pool:
        stream = pool.submit(_stream) if torch.version.cuda else None
        list(pool.map(_cuda_library, sources))
        if stream:
            stream.result()


@cache
def _stream() -> CDLL:
    return CDLL(str(build_library("cuda_stream", [STREAM_UNIT], with_torch=True)))
