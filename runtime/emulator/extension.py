"""Runs the CUDA function of an ordinary torch extension under the emulator."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from runtime.build import cache
from runtime.build.errors import BuildError
from runtime.build.library import build_libraries
from runtime.build.recipes import Library, Unit
from runtime.by_hand import PYTHON_FLAG, SECTION_FLAGS, Function, HandWritten, Source
from runtime.emulator import compiling, translation
from runtime.emulator.allocations import Allocations
from runtime.emulator.api import Api
from runtime.emulator.faults import LauncherError, raise_pending
from runtime.emulator.library import CORE, KERNEL_FLAGS

_FLAGS = (
    *KERNEL_FLAGS,
    *SECTION_FLAGS,
    PYTHON_FLAG,
    "-DOPMILL_EMULATE_EXTENSION",
    "-fsanitize=signed-integer-overflow",
    "-ffp-contract=off",
    "-g1",
    # Else the text of a system header's macro would count as part of that header.
    "-ftrack-macro-expansion=0",
    # What nvcc lets pass.
    "-Wno-narrowing",
    # As torch gives them to nvcc.
    "-D__CUDA_NO_HALF_OPERATORS__",
    "-D__CUDA_NO_HALF2_OPERATORS__",
    "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
)
_NEEDS_ALL_OF_TORCH = re.compile(r"\btorch::(autograd|nn|jit|fft|special|cuda|optim)\b")


class NoResults(Exception):
    """Ends a sparse call that met no fault. The host might else copy its huge results."""


class _Request(ctypes.Structure):
    """As in opmill/emulator/extension/call.h."""

    _fields_ = [
        ("op", ctypes.c_char_p),
        ("names", ctypes.POINTER(ctypes.c_char_p)),
        ("written", ctypes.POINTER(ctypes.c_bool)),
        ("call", ctypes.c_void_p),
        ("storages", ctypes.POINTER(ctypes.c_void_p)),
    ]


class Extension:
    """A package's hand-written CUDA. Ops that share a source share a library."""

    def __init__(self, hand_written: HandWritten) -> None:
        self._hand_written = hand_written
        self._functions = {
            f.op: f for f in hand_written.functions if f.device == "CUDA"
        }
        # A build that failed would fail again for each test, and take as long.
        self._built: dict[str, ctypes.CDLL | BuildError] = {}

    def run(self, op: str, call: int) -> None:
        """`call` is the address of the binding's arguments and results."""
        function, library = self._functions[op], self.library(op)
        names, count = (*function.arguments, *function.results), len(function.arguments)
        storages = (ctypes.c_void_p * count)()
        request = _Request(
            op.encode(),
            (ctypes.c_char_p * len(names))(*(name.encode() for name in names)),
            (ctypes.c_bool * count)(
                *(name in function.written for name in names[:count])
            ),
            call,
            storages,
        )
        entry = library[f"opmill_emulate_{op}"]
        entry.restype = ctypes.c_char_p

        def argument_at(address: int) -> str | None:
            return dict(zip(storages, names)).get(address)

        with Allocations(Api.of(library), argument_at, CORE.settings.sparse):
            try:
                text = entry(ctypes.byref(request))
                thrown = None if text is None else text.decode(errors="replace")
            except SystemError as error:
                # A torch op raised in `Allocations`, and Python still holds the exception.
                if not isinstance(error.__cause__, Exception):
                    raise error.__cause__ or error from None
                thrown = str(error.__cause__)
        raise_pending()
        if thrown is not None:
            raise LauncherError(op, thrown)
        if CORE.settings.sparse:
            raise NoResults

    def library(self, op: str) -> ctypes.CDLL:
        if op not in self._built:
            functions = self._connected(self._functions[op])
            built: ctypes.CDLL | BuildError
            try:
                built = ctypes.CDLL(str(*build_libraries([self._recipe(functions)])))
            except BuildError as error:
                built = error
            self._built |= {function.op: built for function in functions}
        if isinstance(found := self._built[op], BuildError):
            raise type(found)(*found.args)
        return found

    def _sources(self, *functions: Function) -> list[Source]:
        own = {s for f in functions for s in (*f.sources, self._hand_written.home(f))}
        return [source for source in self._hand_written.sources if source in own]

    def _connected(self, *functions: Function) -> Sequence[Function]:
        sources = set(self._sources(*functions))
        found = [f for f in self._functions.values() if sources & {*self._sources(f)}]
        return found if len(found) == len(functions) else self._connected(*found)

    def _recipe(self, functions: Sequence[Function]) -> Library:
        sources = self._sources(*functions)
        return Library(
            "by_hand_emulated",
            tuple(self._unit(source, functions) for source in sources),
            with_torch=True,
            link_flags=(*CORE.link_flags(), "-Wl,--wrap=__assert_fail"),
            direct=True,
            by_gcc=True,
            label=f"{', '.join(source.path.name for source in sources)} (emulated)",
            drops_unused=True,
        )

    def _unit(self, source: Source, functions: Sequence[Function]) -> Unit:
        tools = [Path(str(module.__file__)) for module in (compiling, translation)]
        # The library's key must follow the code that makes it, and the paths in its lines.
        made_by = cache.digest(
            *map(cache.file_digest, tools),
            str(source.path.resolve()),
            *map(str, source.include_dirs),
        )
        flags = [*_FLAGS, f"-DOPMILL_MADE_BY={made_by}", *source.include_flags]
        flags += ["-DOPMILL_IS_CU"] * source.is_cu
        flags += ["-DOPMILL_WITH_ALL_OF_TORCH"] * bool(
            _NEEDS_ALL_OF_TORCH.search(source.code)
        )
        entries = (
            f'extern "C" OPMILL_EMULATOR_EXPORT const char* opmill_emulate_{f.op}('
            "const opmill::emulator::Request* request) {\n"
            f"  return opmill::emulator::serve(*request, opmill::{f.namespace}::on_CUDA);\n}}\n"
            for f in functions
            if self._hand_written.home(f) == source
        )
        return Unit(
            source.path,
            "torch",
            (*flags, *_definitions(source.flags)),
            '#include "opmill/emulator/extension/prelude.h"\n',
            self._hand_written.callers(source, functions) + "".join(entries),
            compiling.compile_source,
        )


def _definitions(flags: Sequence[str]) -> Iterator[str]:
    """Those for the preprocessor. The others are about a GPU, or about speed."""
    words = iter(flags)
    for word in words:
        if word in ("-D", "-U"):
            yield word + next(words, "")
        elif word.startswith(("-D", "-U")):
            yield word
