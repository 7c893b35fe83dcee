"""Builds and loads the C++ of a generated package."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import CDLL
from functools import cache, partial
from operator import setitem
from pathlib import Path

from runtime import by_hand, emulator, instances, libraries
from runtime.build import BuildError
from runtime.build.cache import file_digest
from runtime.build.library import build_libraries, say
from runtime.build.recipes import Library
from runtime.emulator.extension import Extension
from runtime.instances import Key
from runtime.loader import Loader, instances_in, pointer, prepare_host
from runtime.ops.gradient_calls import emulation

_BACK_ENDS = ("cpu", "cuda")


class NativeLibrary(Loader):
    """An op's CUDA, and each of its instances, is built when it is first needed."""

    def __init__(self, csrc: Path, ops: Sequence[str], sources: Sequence[Path]) -> None:
        self.csrc = csrc
        files = (libraries.kernel_file(csrc, op, b) for op in ops for b in _BACK_ENDS)
        self._digests = {file: file_digest(file) for file in files}
        wanted = [libraries.host(), libraries.binding(csrc, sources)]
        wanted += [libraries.general_cpu(csrc, op) for op in ops]
        host, binding, *kernels = paths = build_libraries(wanted)
        names = " ".join(path.name for path in paths)
        self.digest = hashlib.sha256(names.encode()).hexdigest()[:16]
        loaded = {op: CDLL(str(path)) for op, path in zip(ops, kernels)}
        super().__init__(_host(host), CDLL(str(binding)), loaded)
        self._instances: dict[tuple[str, str], dict[Key, int]] = {}
        self.extension = Extension(
            by_hand.read_manifest(csrc) or by_hand.HandWritten((), ())
        )

    def serve(self, op: str, request: str) -> None:
        if request == "fault":
            emulator.raise_pending()
        elif request == "emulator":
            self.load_emulated(op)
        elif request.startswith("emulate "):
            self.extension.run(op, int(request.removeprefix("emulate ")))
        else:
            super().serve(op, request)

    def cuda_libraries(self, op: str) -> Sequence[CDLL]:
        with self._unchanged(op, "cuda"):
            return _load(libraries.general_cuda(self.csrc, op), libraries.STREAM)

    def load_emulated(self, op: str) -> None:
        with self._unchanged(op, "emulator") as source:
            kernels = emulator.load_emulated(op, source)
        self.host.opmill_set_emulator(
            self._handles[op],
            pointer(kernels, "opmill_stages"),
            pointer(kernels, "opmill_emulator_api"),
        )

    def find_instance(self, op: str, back_end: str, key: Key) -> int | None:
        known = self._instances.setdefault((op, back_end), {})
        if key not in known:
            kernels = libraries.kernel_file(self.csrc, op, back_end)
            ahead = [] if back_end == "emulator" else libraries.keys_ahead(kernels)
            try:
                self.load_instances(op, back_end, ahead if key in ahead else [key])
            except BuildError as error:
                if instances.policy().is_strict:
                    raise
                reason = str(error).partition("\n")[0]
                _say_once(f"{op} runs its general kernels, which are slower: {reason}")
        return known.get(key)

    def load_instances(self, op: str, back_end: str, keys: Sequence[Key]) -> None:
        """In one library, which is quicker to compile than one for each."""
        with self._unchanged(op, back_end):
            (library,) = _load(libraries.instances(self.csrc, op, back_end, keys))
        known = self._instances.setdefault((op, back_end), {})
        known |= instances_in(library, keys)

    @contextmanager
    def _unchanged(self, op: str, back_end: str) -> Iterator[Path]:
        """Kernels of a tree that was generated again would not fit the loaded checks."""
        file = libraries.kernel_file(self.csrc, op, back_end)

        def check() -> None:
            if file_digest(file) != self._digests[file]:
                raise BuildError(f"{file} changed after its import; import it again")

        check()
        yield file
        check()


_say_once = cache(say)


def _load(*wanted: Library) -> list[CDLL]:
    return [CDLL(str(path)) for path in build_libraries(wanted)]


@cache
def _host(path: Path) -> CDLL:
    host = prepare_host(CDLL(str(path)))
    emulator.add_listener(host.opmill_set_emulating)
    emulator.add_listener(partial(setitem, emulation(), 0))
    return host
