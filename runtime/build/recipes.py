"""Units, and the command that compiles each kind of them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from runtime.build import toolchain, torch_config
from runtime.build.cache import digest
from runtime.build.errors import BuildError
from runtime.build.instruction_sets import host_isa, isa_flags

INCLUDE_DIRECTORY = Path(__file__).resolve().parents[1] / "include"

# Slowest to compile first.
Kind = Literal["torch_cuda", "torch", "cuda", "cpu", "plain"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_LANGUAGE_FLAGS = ("-std=c++20", "-O2")
# Each operation of a formula rounds once, as in eager torch. A compiler that fuses a
# product into one of its uses makes `x * w` differ from itself.
_HOST_ROUNDING, _DEVICE_ROUNDING = "-ffp-contract=off", "--fmad=false"
_ARCHITECTURE_OPTIONS = ("-arch", "-gencode", "--gpu-architecture", "--generate-code")


@dataclass(frozen=True)
class Unit:
    """One source file. Its `flags` come last, so they override those of its kind."""

    source: Path
    kind: Kind
    flags: tuple[str, ...] = ()


class Recipe(NamedTuple):
    """How to compile a unit."""

    source: str
    # Where the unit's own headers are looked for.
    search_path: tuple[str, ...]
    # Stands for the command and its tools, with the paths left out.
    key: str
    # Lacks the source and the outputs. It is put off because it imports cpp_extension.
    command: Callable[[], list[str]]
    # Headers under this folder belong to the compiler, and `key` covers them.
    toolkit: str | None = None


class Tools:
    """The tools of one build, each looked for when a unit first needs it."""

    def __init__(self, isa: str | None = None) -> None:
        self.chosen_isa = isa

    @cached_property
    def host(self) -> toolchain.Compiler:
        return toolchain.host_compiler()

    @cached_property
    def nvcc(self) -> toolchain.Compiler:
        return toolchain.cuda_compiler()

    @cached_property
    def isa(self) -> str:
        return self.chosen_isa or host_isa()

    @cached_property
    def torch(self) -> str:
        return torch_config.torch_identity()

    @cached_property
    def architectures(self) -> str:
        return torch_config.wanted_architectures()


def recipe_for(unit: Unit, tools: Tools) -> Recipe:
    if unit.kind not in KINDS:
        raise BuildError(
            f"{unit.source}: unknown kind {unit.kind!r}; choose from {', '.join(KINDS)}"
        )
    source = os.path.abspath(unit.source)
    with_torch = unit.kind in ("torch", "torch_cuda")
    with_cuda = unit.kind in ("cuda", "torch_cuda")
    by_nvcc = unit.kind == "cuda" or (with_cuda and source.endswith(".cu"))
    picks_architecture = any(f.startswith(_ARCHITECTURE_OPTIONS) for f in unit.flags)
    if with_torch and with_cuda:
        torch_config.require_cuda_build(unit.source)

    flags = _kind_flags(unit.kind, by_nvcc, tools)
    folders, own_flags = _split_include_folders(unit.flags)
    folders.insert(0, str(INCLUDE_DIRECTORY))
    key = digest(
        unit.kind,
        flags,
        own_flags,
        tools.host.identity,
        tools.isa if unit.kind == "cpu" else None,
        tools.torch if with_torch else None,
        tools.nvcc.identity if with_cuda else None,
        tools.architectures if by_nvcc and not picks_architecture else None,
    )

    def command() -> list[str]:
        if by_nvcc:
            words = [*tools.nvcc.command, *toolchain.host_compiler_flags(tools.host)]
            words += [] if picks_architecture else torch_config.architecture_flags()
            words += torch_config.nvcc_flags() if with_torch else []
        else:
            words = list(tools.host.command)
        if with_torch:
            words += torch_config.header_flags()
        if with_torch and with_cuda:
            for folder in toolchain.cuda_include_directories(tools.nvcc):
                words += ["-isystem", folder]
        return [*words, *flags, *(f"-I{folder}" for folder in folders), *own_flags]

    search_path = (os.path.dirname(source), *folders)
    toolkit = tools.nvcc.home if by_nvcc else None
    return Recipe(source, search_path, key, command, toolkit)


def _kind_flags(kind: Kind, by_nvcc: bool, tools: Tools) -> list[str]:
    # Libraries with the same symbols are loaded side by side and must not share any.
    host = ["-fPIC", "-fvisibility=hidden", "-fvisibility-inlines-hidden"]
    if not tools.host.is_clang:
        host.append("-fno-gnu-unique")
    if kind not in ("torch", "torch_cuda"):
        host.append(_HOST_ROUNDING)
    elif torch_config.uses_openmp(tools.host):
        host.append("-fopenmp")
    if kind == "cpu":
        host += ["-fno-math-errno", *isa_flags(tools.isa)]
    if by_nvcc:
        device = ["--expt-relaxed-constexpr", "-Xcompiler", ",".join(host)]
        device += [_DEVICE_ROUNDING] if kind == "cuda" else []
        return ["-x", "cu", *_LANGUAGE_FLAGS, *device]
    return ["-x", "c++", *_LANGUAGE_FLAGS, *host]


def _split_include_folders(flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """Sets -I apart: what a header holds belongs in the key, and where it lies does not."""
    folders, others = [], []
    words = iter(flags)
    for word in words:
        if word.startswith("-I"):
            folders.append(os.path.abspath(word[2:] or next(words, "")))
        else:
            others.append(word)
    return folders, others
