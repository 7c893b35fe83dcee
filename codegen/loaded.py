"""The modules that `load` and `loads` return are submodules of this one.

A pickled function holds only its module's name. So the name says where the ops came from,
and importing it in another process loads them again.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from runtime.build.cache import cache_directory, write_atomically

__path__: list[str] = []
_NAME = re.compile(rf"{__name__}\.ops_([0-9a-f]{{16}})_(\w*)", re.ASCII)


def name_for_file(path: Path, content: bytes) -> str:
    spelled = re.sub(
        rb"[^A-Za-z0-9]", lambda m: b"_%02x" % m[0][0], os.fsencode(path.absolute())
    )
    return f"{__name__}.ops_{_digest(content)}_{spelled.decode()}"


def name_for_text(content: bytes) -> str:
    """A text is too long for a name, so the cache keeps it."""
    if _kept_text(_digest(content)) is None:
        with suppress(OSError):
            write_atomically(_text_path(_digest(content)), content)
    return f"{__name__}.ops_{_digest(content)}_"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _text_path(digest: str) -> Path:
    return cache_directory() / "texts" / f"{digest}.yaml"


def _kept_text(digest: str) -> str | None:
    with suppress(OSError):
        if _digest(content := _text_path(digest).read_bytes()) == digest:
            return content.decode(errors="surrogatepass")
    return None


def _load_again(digest: str, spelled: str) -> ModuleType:
    from codegen.loading import load, loads

    for name, module in list(sys.modules.items()):
        if (match := _NAME.fullmatch(name)) and match[1] == digest:
            return module
    path = os.fsdecode(
        re.sub(rb"_(..)", lambda m: bytes.fromhex(m[1].decode()), spelled.encode())
    )
    if os.path.isfile(path):
        return load(path)
    if path:
        raise ModuleNotFoundError(
            f"these ops came from {path}, which is gone; first call `codegen.load` on a "
            "copy of that file"
        )
    if (text := _kept_text(digest)) is not None:
        return loads(text)
    raise ModuleNotFoundError(
        "these ops came from a text that is not in this cache; first call "
        "`codegen.loads` on that text"
    )


class _Importer:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if _NAME.fullmatch(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        name = placeholder.__name__
        del sys.modules[name]
        sys.modules[name] = _load_again(*_NAME.findall(name)[0])


sys.meta_path.append(_Importer())  # type: ignore[arg-type]
