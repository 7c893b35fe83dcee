"""Builds the emulator's core, once, and the `.cu` files that run on it."""

import ctypes
import json
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from runtime.build.library import build_libraries
from runtime.build.recipes import Library, Unit

CORE_SOURCE = Path(__file__).parent / "core" / "core.cpp"

# -Og compiles quickest, and keeps accesses as the source has them: -O1 splits a vector
# into its elements, and sinks a load that lacks a guard under the guard of its use.
KERNEL_FLAGS = (
    "-DOPMILL_EMULATE",
    "-Og",
    "-fno-tree-forwprop",  # In GCC 16 it repeats the load of a struct at each use.
    "-fsanitize=thread,integer-divide-by-zero",
    "--param=tsan-instrument-func-entry-exit=0",
    # Expanded inline or fortified, these would escape the hooks and the wrappers.
    "-fno-builtin-memcpy",
    "-fno-builtin-memmove",
    "-fno-builtin-memset",
    "-U_FORTIFY_SOURCE",
    "-fno-stack-protector",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fno-plt",
    "-Wno-unknown-pragmas",
)
_WRAP_FLAG = "-Wl,--wrap=memcpy,--wrap=memmove,--wrap=memset"


class Settings(NamedTuple):
    multiprocessors: int = 132
    # Run only this many blocks at each end of a grid; zero runs them all.
    edge_blocks: int = 0
    # Check bounds alone, and compute nothing with torch: the tensors are huge.
    sparse: bool = False


class Core:
    """The core library. It is loaded by the first op that needs it, and no sooner."""

    def __init__(self, flags: Sequence[str] = ()) -> None:
        self._flags = tuple(flags)
        self._lock = threading.Lock()
        self._path: Path | None = None
        self._library: ctypes.CDLL | None = None
        self.settings = Settings()

    def load(self, name: str, cu_path: Path, flags: Sequence[str] = ()) -> ctypes.CDLL:
        library = self.library(name, cu_path, flags, f"{name} (emulated)")
        return ctypes.CDLL(str(*build_libraries([library])))

    def library(
        self, name: str, cu_path: Path, flags: Sequence[str], label: str
    ) -> Library:
        unit = Unit(cu_path, "plain", (*KERNEL_FLAGS, *flags))
        return Library(
            name,
            (unit,),
            False,
            self.link_flags(),
            direct=True,
            by_gcc=True,
            label=label,
        )

    def link_flags(self) -> tuple[str, ...]:
        return str(self._load_core()), _WRAP_FLAG

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        if self._library is not None:
            self._library.opmill_emulator_configure(
                settings.multiprocessors,
                ctypes.c_uint64(settings.edge_blocks),
                settings.sparse,
            )

    def take_events(self) -> list[dict[str, Any]]:
        if self._library is None:
            return []
        log = self._library.opmill_emulator_take_log()
        return [_parse(line) for line in log.splitlines()]

    def take_fault(self) -> dict[str, Any] | None:
        """The fault of this thread's latest op call."""
        text = self._library and self._library.opmill_emulator_take_fault()
        return _parse(text) if text else None

    def _load_core(self) -> Path:
        with self._lock:
            if self._path is None:
                unit = Unit(CORE_SOURCE, "plain", self._flags)
                core = Library(
                    "emulator", (unit,), False, ("-ldl",), direct=True, by_gcc=True
                )
                (path,) = build_libraries([core])
                library = ctypes.CDLL(str(path))
                library.opmill_emulator_take_log.restype = ctypes.c_char_p
                library.opmill_emulator_take_fault.restype = ctypes.c_char_p
                self._path, self._library = path, library
                self.configure(self.settings)
            return self._path


def _parse(text: bytes) -> dict[str, Any]:
    return json.loads(text.decode(errors="replace"))


CORE = Core()


def load_emulated(
    name: str, cu_path: str | Path, flags: Sequence[str] = ()
) -> ctypes.CDLL:
    """Compiles a `.cu` file for the emulator, unless the cache has it, and loads it.

    The library gives `opmill_emulator_api`, and whatever the file exports with default
    visibility.
    """
    return CORE.load(name, Path(cu_path), flags)
