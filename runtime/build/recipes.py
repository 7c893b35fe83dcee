"""What a library is made of, and the flags that compile and link it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from runtime.build import toolchain, torch_config
from runtime.build.errors import BuildError
from runtime.build.instruction_sets import host_isa, isa_flags

INCLUDE_DIRECTORY = Path(__file__).resolve().parents[1] / "include"

Kind = Literal["torch_cuda", "torch", "cuda", "cpu", "plain"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_LANGUAGE_FLAGS = ("-std=c++20", "-O2")
# Each operation of a formula rounds once, as in eager torch. A compiler that fuses a
# product into one of its uses makes `x * w` differ from itself.
_HOST_ROUNDING, _DEVICE_ROUNDING = "-ffp-contract=off", "--fmad=false"
# gcc would move a long sum into the branch that stores it, and spill its loads. On x86
# it would also leave the vectors of an unrolled loop one after another.
_GCC_KERNEL_FLAGS = ("-fno-tree-sink", "-fschedule-insns", "-fsched-pressure")
_ARCHITECTURE_OPTIONS = ("-arch", "-gencode", "--gpu-architecture", "--generate-code")
_LINK_FLAGS = ("-shared", "-Wl,-z,defs", "-Wl,-Bsymbolic-functions", "-Wl,--as-needed")


@dataclass(frozen=True)
class Unit:
    """One source file. Its `flags` come last, so they override those of its kind."""

    source: Path
    kind: Kind
    flags: tuple[str, ...] = ()
    # C++ to compile before and after the source, as if it stood in the file.
    prologue: str = ""
    epilogue: str = ""
    # Runs in place of the compiler, on its command, the source, the unit and the output.
    driver: Callable[[Sequence[str], Path, Path, Path], str] | None = None

    @property
    def with_torch(self) -> bool:
        return self.kind in ("torch", "torch_cuda")

    @property
    def with_cuda(self) -> bool:
        return self.kind in ("cuda", "torch_cuda")

    @property
    def by_nvcc(self) -> bool:
        is_cu = os.fspath(self.source).endswith(".cu")
        return self.kind == "cuda" or (self.with_cuda and is_cu)

    def wrapper(self, source: Path) -> bytes:
        """A file that compiles the unit, whose source it finds at that path."""
        name = f"<{source}>" if '"' in str(source) else f'"{source}"'
        return os.fsencode(f"{self.prologue}#include {name}\n{self.epilogue}")

    def split_flags(self) -> tuple[list[str], list[str]]:
        """The include folders, whose place is no part of a key, and the other flags."""
        folders, others = [str(INCLUDE_DIRECTORY)], []
        words = iter(self.flags)
        for word in words:
            if word.startswith("-I"):
                folders.append(os.path.abspath(word[2:] or next(words, "")))
            else:
                others.append(word)
        return folders, others


@dataclass(frozen=True)
class Library:
    name: str
    units: tuple[Unit, ...]
    # It links torch's libraries, and loads once torch is imported.
    with_torch: bool = False
    link_flags: tuple[str, ...] = ()
    # Given only for a library that is meant for other machines. Else it is this CPU's.
    isa: str | None = None
    # Whether to call the compiler, although cpp_extension could.
    direct: bool = False
    # Whether it needs gcc, although CXX may name clang.
    by_gcc: bool = False
    # What the line on stderr calls it, if not by its name.
    label: str = ""
    # Whether the linker drops the code that nothing calls, and so needs no symbols for it.
    drops_unused: bool = False

    @property
    def with_cuda(self) -> bool:
        return any(unit.with_cuda for unit in self.units)


class Tools:
    """The tools of one build, each looked for when it is first needed."""

    def __init__(self, compiler: str | None = None) -> None:
        self._compiler = compiler

    def suiting(self, library: Library) -> "Tools":
        return Tools("g++") if library.by_gcc and self.host.is_clang else self

    @cached_property
    def host(self) -> toolchain.Compiler:
        return toolchain.host_compiler(self._compiler)

    @cached_property
    def nvcc(self) -> toolchain.Compiler:
        return toolchain.cuda_compiler()

    @cached_property
    def isa(self) -> str:
        return host_isa()

    @cached_property
    def architectures(self) -> str:
        return torch_config.wanted_architectures()


class Recipe(NamedTuple):
    """How to compile a unit. Only `flags` leaves cpp_extension unimported."""

    unit: Unit
    tools: Tools
    # Those that name no path and no GPU.
    flags: list[str]

    def arguments(self) -> list[str]:
        """All but the include folders, and what cpp_extension adds itself."""
        if not self.unit.by_nvcc:
            return self.flags
        words = toolchain.host_compiler_flags(self.tools.host)
        if not any(flag.startswith(_ARCHITECTURE_OPTIONS) for flag in self.flags):
            words += torch_config.architecture_flags()
        return words + self.flags

    def system_folders(self) -> list[str]:
        with_both = self.unit.kind == "torch_cuda"
        return toolchain.cuda_include_directories(self.tools.nvcc) if with_both else []

    def command(self) -> list[str]:
        """For a direct call. It lacks the source and the output."""
        words = list(self.tools.host.command)
        if self.unit.by_nvcc:
            words = [*self.tools.nvcc.command, *torch_config.nvcc_flags()]
        if self.unit.with_torch:
            words += torch_config.header_flags()
        for folder in self.system_folders():
            words += ["-isystem", folder]
        words += [f"-I{folder}" for folder in self.unit.split_flags()[0]]
        return words + self.arguments()

    def compile(self, output: Path) -> str:
        """Returns the compiler's messages."""
        unit = self.unit
        file = source = Path(os.path.abspath(unit.source))
        if unit.prologue or unit.epilogue:
            file = output.with_suffix(source.suffix)
            file.write_bytes(unit.wrapper(source))
        if unit.driver:
            return unit.driver(self.command(), source, file, output)
        command = [*self.command(), "-c", str(file), "-o", str(output)]
        return toolchain.run_tool(command, f"compiling {source}")


def check_unit(unit: Unit) -> None:
    if unit.kind not in KINDS:
        raise BuildError(
            f"{unit.source}: unknown kind {unit.kind!r}; choose from {', '.join(KINDS)}"
        )
    if unit.kind == "torch_cuda":
        torch_config.require_cuda_build(unit.source)


def recipe_for(unit: Unit, tools: Tools, isa: str | None = None) -> Recipe:
    # Libraries with the same symbols are loaded side by side and must not share any.
    host = ["-fPIC", "-fvisibility=hidden", "-fvisibility-inlines-hidden"]
    if not tools.host.is_clang:
        host.append("-fno-gnu-unique")
    if not unit.with_torch:
        host.append(_HOST_ROUNDING)
    else:
        host += torch_config.thread_flags(tools.host, by_nvcc=unit.by_nvcc)
    if unit.kind == "cpu":
        host += ["-fno-math-errno", *isa_flags(isa or tools.isa)]
        host += [] if tools.host.is_clang else _GCC_KERNEL_FLAGS
    if unit.by_nvcc:
        flags = ["-x", "cu", *_LANGUAGE_FLAGS, "-Xcompiler", ",".join(host)]
        flags += [_DEVICE_ROUNDING] if unit.kind == "cuda" else []
    else:
        flags = ["-x", "c++", *_LANGUAGE_FLAGS, *host]
    return Recipe(unit, tools, flags + unit.split_flags()[1])


def link_flags(library: Library, tools: Tools) -> list[str]:
    """All but torch's libraries."""
    flags = [*_LINK_FLAGS, *library.link_flags]
    flags += ["-Wl,--gc-sections"] * library.drops_unused
    if library.with_cuda:
        flags += toolchain.cudart_link_flags(tools.nvcc, with_rpath=not library.isa)
    return flags
