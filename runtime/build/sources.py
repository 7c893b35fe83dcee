"""Finds the headers that a source may include, without running a compiler.

Every quoted or bracketed name in a preprocessor line counts, whatever condition it stands under
and in every folder that has it. So a library's key is known before it is built.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from runtime.build.errors import BuildError

_DIRECTIVE = re.compile(rb"#[ \t]*(?:include|import|define|if|elif).*")
_NAME = re.compile(r'"([^"\0]+)"|<([^<>\0]+)>')


class _File(NamedTuple):
    digest: str
    changed_ns: int
    names: list[str]


class Snapshot:
    """The files as they are now, each read once however many sources include it."""

    def __init__(self) -> None:
        self._files: dict[str, _File | None] = {}

    def contents(
        self, source: str, folders: Sequence[str], flags: Sequence[str]
    ) -> list[tuple[str, str]]:
        """The digest of `source` and of each header, by the name that it is included by."""
        if self._file(source) is None:
            raise BuildError(f"cannot read the source file {source}")
        found, seen = [], set()
        # A flag may name a header too, as `-include` does.
        pending = [(source, ""), *((name, "") for name in flags)]
        pending += _candidates(_names(flags), [os.path.dirname(source), *folders])
        while pending:
            path, name = pending.pop()
            if (file := self._file(path)) is None:
                continue
            found.append((name, file.digest))
            if (identity := (os.path.dirname(path), file.digest)) not in seen:
                seen.add(identity)
                pending += _candidates(file.names, [os.path.dirname(path), *folders])
        return found

    def is_current(self) -> bool:
        """False also if a file has been edited and then restored."""
        return all(_read(path) == file for path, file in self._files.items())

    def _file(self, path: str) -> _File | None:
        if path not in self._files:
            self._files[path] = _read(path)
        return self._files[path]


def _candidates(names: Iterable[str], folders: Sequence[str]) -> list[tuple[str, str]]:
    return [(_join(folder, name), name) for name in names for folder in folders]


def _join(folder: str, name: str) -> str:
    path = os.path.join(folder, name)
    # Headers that include each other through `..` would have endless names.
    return os.path.realpath(path) if "./" in name else path


def _names(lines: Iterable[str]) -> list[str]:
    return ["".join(match) for line in lines for match in _NAME.findall(line)]


def _read(path: str) -> _File | None:
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb", buffering=0) as file:
            changed, data = os.fstat(file.fileno()).st_ctime_ns, file.read()
    except OSError:
        return None
    lines = _DIRECTIVE.findall(re.sub(rb"\\\r?\n", b"", data))
    names = _names(map(os.fsdecode, lines))
    return _File(hashlib.sha256(data).hexdigest(), changed, names)
