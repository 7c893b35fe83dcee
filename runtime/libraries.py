"""The libraries that a generated package runs on, and what each is made of."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch

from runtime import by_hand
from runtime.build import Unit, cache, eviction, find_nvcc
from runtime.build.recipes import Kind, Library
from runtime.emulator.library import CORE
from runtime.instances import Key

_RUNTIME = Path(__file__).resolve().parent
# It compiles torch's headers a third faster than -O2 does.
_QUICKLY = ("-O1",)

STREAM = Library(
    "cuda_stream", (Unit(_RUNTIME / "host" / "cuda_stream.cpp", "torch_cuda"),), True
)


def host() -> Library:
    """The same for every package."""
    sources = sorted(set(_RUNTIME.glob("host/*.cpp")) - {STREAM.units[0].source})
    return Library("host", tuple(Unit(s, "torch", _QUICKLY) for s in sources), True)


def binding(csrc: Path, sources: Sequence[Path]) -> Library:
    """With the hand-written sources. Their CUDA is left out where there is no CUDA."""
    flags: tuple[str, ...] = ()
    kind: Kind = "torch"
    if any(source.suffix == ".cu" for source in sources):
        if torch.version.cuda is not None and find_nvcc() is not None:
            kind = "torch_cuda"
        else:
            flags = ("-DOPMILL_WITHOUT_CUDA",)
            sources = [source for source in sources if source.suffix != ".cu"]
    if hand_written := by_hand.read_manifest(csrc):
        without_cuda = "-DOPMILL_WITHOUT_CUDA" in flags
        flags += (*by_hand.SECTION_FLAGS, by_hand.PYTHON_FLAG)
        own = hand_written.units(kind, without_cuda, flags)
    else:
        own = [Unit(source, kind, flags) for source in sources]
    units = (
        Unit(csrc / "binding.cpp", kind, flags if own else (*flags, *_QUICKLY)),
        *own,
    )
    return Library("binding", units, True, drops_unused=hand_written is not None)


def general_cpu(csrc: Path, op: str) -> Library:
    """The op's checks, and the general instances of its CPU kernels."""
    units = (Unit(csrc / f"{op}.{part}.cpp", "cpu") for part in ("cpu", "op"))
    return Library(op, tuple(units))


def general_cuda(csrc: Path, op: str) -> Library:
    return Library(f"{op}_cuda", (Unit(kernel_file(csrc, op, "cuda"), "cuda"),))


def kernel_file(csrc: Path, op: str, back_end: str) -> Path:
    return csrc / (f"{op}.cpu.cpp" if back_end == "cpu" else f"{op}.cu")


def stage_names(kernels: Path) -> list[str]:
    """Those that the file lists in OPMILL_STAGES, by number."""
    text = kernels.read_text("utf-8").replace("\\\n", " ") if kernels.exists() else ""
    listed = re.search(r"^#define OPMILL_STAGES\(stage\)(.*)", text, re.MULTILINE)
    return re.findall(r"stage\((\w+)\)", listed[1]) if listed else []


def instances(csrc: Path, op: str, back_end: str, keys: Sequence[Key]) -> Library:
    """One library for all of `keys`."""
    kernels = kernel_file(csrc, op, back_end)
    text = instance_source(kernels, keys).encode()
    source = cache.cache_directory() / "instances" / cache.digest(text)
    source = eviction.hold(source.with_suffix(kernels.suffix))
    if not source.is_file() or source.read_bytes() != text:
        with cache.explaining_disk_errors():
            cache.write_atomically(source, text)
    label = f"{op}: {len(keys)} instances"
    if len(keys) == 1:
        label = f"{op} {stage_names(kernels)[keys[0].stage]} for {keys[0].describe()}"
    name, flags = f"{op}_instances", (f"-I{csrc}",)
    if back_end == "emulator":
        return CORE.library(name, source, flags, f"{label} (emulated)")
    if back_end == "cuda":
        return Library(name, (Unit(source, "cuda", flags),), label=f"{label} (CUDA)")
    return Library(name, (Unit(source, "cpu", flags),), label=label)


def instance_source(kernels: Path, keys: Sequence[Key]) -> str:
    """The C++ that compiles these instances of a kernel file, given its folder by -I."""
    stages = stage_names(kernels)
    lines = ["#define OPMILL_INSTANCES", f'#include "{kernels.name}"']
    lines.append("namespace opmill::instances {")
    for n, key in enumerate(keys):
        operands = ", ".join(
            f"{{Dtype::{o.dtype}, Stride::{o.stride}, {o.present:d}}}"
            for o in key.operands
        )
        fields = f"{key.wide:d}, {key.fits_32_bits:d}, Side::{key.inner}, {key.length}"
        loops = ", ".join(map(str, key.loops))
        value = f"{{false, {fields}, {key.blocking}, {{{loops}}}, {{{operands}}}}}"
        lines.append(f"struct Instance{n} {{ static constexpr Key key = {value}; }};")
    functions = (f"kernels::{stages[k.stage]}<Instance{n}>" for n, k in enumerate(keys))
    lines += [
        f"const StageFunction all[] = {{{', '.join(functions)}}};",
        "OPMILL_EXPORT const StageFunction* opmill_instances() { return all; }",
        "}\n",
    ]
    return "\n".join(lines)


def _ahead_list(kernels: Path) -> Path:
    name = str(cache.file_digest(kernels))
    return eviction.hold(cache.cache_directory() / "ahead" / name)


def note_ahead(kernels: Path, keys: Sequence[Key]) -> None:
    """Tells later processes that these keys share a library."""
    with cache.explaining_disk_errors():
        plain = repr([key.plain() for key in keys])
        cache.write_atomically(_ahead_list(kernels), plain.encode())


def keys_ahead(kernels: Path) -> list[Key]:
    with suppress(OSError, ValueError, SyntaxError, TypeError):
        plain = ast.literal_eval(_ahead_list(kernels).read_text())
        return [Key.from_plain(key) for key in plain]
    return []
