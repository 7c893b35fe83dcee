"""Builds and loads the C++ of a generated package."""

from __future__ import annotations

import ctypes
import hashlib
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import torch

from runtime import emulator
from runtime.build import Unit, build_library, find_nvcc
from runtime.build.library import job_count
from runtime.ops.callbacks import token_for

_RUNTIME = Path(__file__).resolve().parent
STREAM_UNIT = Unit(_RUNTIME / "host" / "cuda_stream.cpp", "torch_cuda")

_BUILDING = threading.RLock()


def library_units(
    csrc: Path, ops: Sequence[str], sources: Sequence[Path]
) -> list[Unit]:
    """What a package's library is made of. Hand-written CUDA is left out without CUDA."""
    cuda = any(source.suffix == ".cu" for source in sources)
    cuda = cuda and torch.version.cuda is not None and find_nvcc() is not None
    without_cuda = not cuda and any(source.suffix == ".cu" for source in sources)
    flags = ("-O1", "-DOPMILL_WITHOUT_CUDA") if without_cuda else ("-O1",)
    units = [
        Unit(_RUNTIME / "host" / "host.cpp", "torch", ("-O1",)),
        Unit(csrc / "binding.cpp", "torch", flags),
        Unit(_RUNTIME / "host" / "shapes.cpp", "plain"),
        Unit(_RUNTIME / "host" / "strides.cpp", "plain"),
        Unit(_RUNTIME / "cpu" / "schedule.cpp", "cpu"),
        Unit(_RUNTIME / "cpu" / "staging.cpp", "cpu"),
    ]
    for op in ops:
        units.append(Unit(csrc / f"{op}.cpu.cpp", "cpu"))
        units.append(Unit(csrc / f"{op}.op.cpp", "plain", ("-O1", "-fno-math-errno")))
    for source in sources:
        if source.suffix != ".cu":
            units.append(Unit(source, "torch_cuda" if cuda else "torch"))
        elif cuda:
            units.append(Unit(source, "torch_cuda"))
    return units


class NativeLibrary:
    """The host and the CPU kernels. An op's CUDA is built when it is first needed."""

    def __init__(self, csrc: Path, ops: Sequence[str], sources: Sequence[Path]) -> None:
        self.csrc = csrc
        self.places = {op: place for place, op in enumerate(ops)}
        path = build_library("ops", library_units(csrc, ops, sources), with_torch=True)
        self.digest = hashlib.sha256(path.name.encode()).hexdigest()[:16]
        self._library = ctypes.CDLL(str(path))
        self._library.opmill_register.restype = ctypes.c_char_p
        emulator.add_listener(self._library.opmill_set_emulating)

    def register(self, op: str) -> None:
        token = ctypes.c_int64(token_for(partial(self._serve, op)))
        if error := self._library.opmill_register(self.places[op], token):
            raise RuntimeError(f"{op} cannot be registered: {error.decode()}")

    def unregister(self, op: str) -> None:
        self._library.opmill_unregister(self.places[op])

    def _serve(self, op: str, request: str) -> None:
        if request == "fault":
            emulator.raise_pending()
            return
        with _BUILDING:
            (self.load_cuda if request == "cuda" else self.load_emulated)(op)

    def load_cuda(self, op: str) -> None:
        kernels = ctypes.CDLL(str(_cuda_library(self.csrc / f"{op}.cu")))
        stages = _result(kernels, "opmill_stages")
        self._library.opmill_set_cuda(
            self.places[op], stages, _stream().opmill_cuda_stream
        )

    def load_emulated(self, op: str) -> None:
        kernels = emulator.load_emulated(op, self.csrc / f"{op}.cu")
        stages, api = (
            _result(kernels, f"opmill_{n}") for n in ("stages", "emulator_api")
        )
        self._library.opmill_set_emulator(self.places[op], stages, api)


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


def _result(library: ctypes.CDLL, function: str) -> ctypes.c_void_p:
    call = getattr(library, function)
    call.restype = ctypes.c_void_p
    return ctypes.c_void_p(call())


@cache
def _stream() -> ctypes.CDLL:
    return ctypes.CDLL(
        str(build_library("cuda_stream", [STREAM_UNIT], with_torch=True))
    )
