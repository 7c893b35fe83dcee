"""A package's hand-written sources, and the C++ that calls the functions in them."""

from __future__ import annotations

import json
import re
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from runtime.build.recipes import Kind, Unit

MANIFEST = "by_hand.json"
# What only Python's import or the CUDA side needs is then dropped by the linker.
SECTION_FLAGS = ("-ffunction-sections", "-fdata-sections")
PYTHON_FLAG = f"-I{sysconfig.get_path('include')}"

_NO_CODE = re.compile(r'//.*|/\*[\s\S]*?\*/|"(?:[^"\\\n]|\\.)*"')


@dataclass(frozen=True)
class Source:
    path: Path
    include_dirs: tuple[Path, ...]
    # For the compiler that its suffix picks.
    flags: tuple[str, ...]

    @property
    def is_cu(self) -> bool:
        return self.path.suffix == ".cu"

    @property
    def include_flags(self) -> tuple[str, ...]:
        return tuple(f"-I{folder}" for folder in self.include_dirs)

    @cached_property
    def text(self) -> str:
        # The build reports a file that is gone.
        with suppress(OSError):
            return self.path.read_text("utf-8", "replace")
        return ""

    @cached_property
    def code(self) -> str:
        return _NO_CODE.sub(" ", self.text)


@dataclass(frozen=True)
class Function:
    """What `dispatch` names. `parameters` and `returns` are the op's types in ATen."""

    op: str
    # The op's own C++ namespace, and its name in torch.
    namespace: str
    torch_name: str
    device: str
    name: str
    sources: tuple[Source, ...]
    parameters: tuple[str, ...]
    returns: str
    arguments: tuple[str, ...]
    written: tuple[str, ...]
    results: tuple[str, ...]

    def mention(self, source: Source) -> int:
        """2 if the source seems to define it, 1 if to declare it, else 0."""
        *spaces, name = self.name.split("::")
        if not all(re.search(rf"\b{space}\b", source.code) for space in spaces):
            return 0
        head = (
            rf"\w[\s>&*]+(?<!return )(?:\w+::)*{name}\s*\((?:[^;()]|\([^;()]*\))*\)\s*"
        )
        if re.search(head + r"(?:noexcept\s*)?(?:->[^;{]+)?\{", source.code):
            return 2
        return int(re.search(head + ";", source.code) is not None)

    def caller(self, home: Source) -> str:
        """The function that templates/host/binding.cpp.j2 declares, to follow `home`."""
        parameters, lines = ", ".join(self.parameters), []
        if not self.mention(home):
            # A macro or a header may define it. If so, it has the op's own types.
            space, _, name = self.name.rpartition("::")
            declared = f"{self.returns} {name}({parameters});"
            lines.append(f"namespace {space} {{ {declared} }}" if space else declared)
        function = f"[](auto&... each) {{ return ::{self.name}(each...); }}"
        lines += [
            f"namespace opmill::{self.namespace} {{",
            f"handwritten::Results on_{self.device}("
            f"handwritten::Holding<{parameters}>& arguments) {{",
            f"  return handwritten::call<{len(self.results)}>("
            f'"{self.name}", {function}, arguments);',
            "}}\n",
        ]
        return "\n".join(lines)


@dataclass(frozen=True)
class HandWritten:
    sources: tuple[Source, ...]
    functions: tuple[Function, ...]

    def home(self, function: Function) -> Source:
        """The source that the call of the function is compiled with."""
        is_cuda = function.device == "CUDA"

        def fit(source: Source) -> tuple[bool, bool, int, bool]:
            mention = function.mention(source)
            return (
                mention > 0,
                source in function.sources,
                mention,
                source.is_cu == is_cuda,
            )

        return max(
            (s for s in self.sources if is_cuda or not s.is_cu),
            key=fit,
            default=function.sources[0],
        )

    def callers(self, source: Source, functions: Sequence[Function]) -> str:
        own = (f.caller(source) for f in functions if self.home(f) == source)
        return "".join(own)

    def units(self, kind: Kind, without_cuda: bool, flags: Sequence[str]) -> list[Unit]:
        """For the binding. `flags` are those that all its C++ units share."""
        functions = [f for f in self.functions if f.device == "CPU" or not without_cuda]
        needed = {s for f in functions for s in (*f.sources, self.home(f))}
        return [
            Unit(
                source.path,
                kind,
                (
                    *([PYTHON_FLAG] if source.is_cu else flags),
                    *source.include_flags,
                    *source.flags,
                ),
                self._without_registration(source),
                '#include "opmill/by_hand.h"\n' + self.callers(source, functions),
            )
            for source in self.sources
            if source in needed and not (source.is_cu and without_cuda)
        ]

    def _without_registration(self, source: Source) -> str:
        """Turns what would register the file's ops a second time into unused code."""
        unused = "template <class = void> void C10_ANONYMOUS_VARIABLE(opmill_unused)"
        lines = []
        if "PYBIND11_MODULE" in source.code:
            lines += ["#include <torch/extension.h>", "#undef PYBIND11_MODULE"]
            lines += [
                f"#define PYBIND11_MODULE(name, m, ...) {unused}(pybind11::module_& m)"
            ]
        names = "|".join(function.torch_name for function in self.functions)
        if re.search(rf'\.\s*(def|impl)\s*\(\s*"(\w+::)?({names})\b', source.text):
            lines.append("#include <torch/library.h>")
            for macro in ("(ns, m)", "_FRAGMENT(ns, m)", "_IMPL(ns, key, m)"):
                lines.append(f"#undef TORCH_LIBRARY{macro.partition('(')[0]}")
                lines.append(
                    f"#define TORCH_LIBRARY{macro} {unused}(torch::Library& m)"
                )
        return "".join(f"{line}\n" for line in lines)


def read_manifest(csrc: Path) -> HandWritten | None:
    """None without hand-written sources, and in a tree that an earlier opmill generated."""
    if not (csrc / MANIFEST).is_file():
        return None
    manifest = json.loads((csrc / MANIFEST).read_bytes())
    sources = tuple(
        Source(
            csrc.parent / each["path"],
            tuple(csrc.parent / folder for folder in each["include_dirs"]),
            tuple(each["flags"]),
        )
        for each in manifest["sources"]
    )
    functions = []
    for each in manifest["functions"]:
        fields: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in each.items()
        }
        fields["sources"] = tuple(sources[place] for place in each["sources"])
        functions.append(Function(**fields))
    return HandWritten(sources, tuple(functions))
