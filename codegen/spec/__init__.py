"""Reads an ops file: everything up to, but not including, the meaning of formulas."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from codegen import limits
from codegen.errors import Location, Mistake, in_file_order
from codegen.spec.build_options import SharedSources
from codegen.spec.clashes import Names
from codegen.spec.entry import read_entry
from codegen.spec.model import Entry
from codegen.spec.report import Report
from codegen.spec.source import Refusal, Source, decode
from codegen.spec.tree import read_tree

__all__ = ["OpsFile", "read_file", "read_text"]

_TOO_LARGE = f"the file passes the limit of {limits.FILE_BYTES:,} bytes; split it"


class ReadEntry(NamedTuple):
    """As much of an entry as could be read, and its mistakes."""

    entry: Entry | None
    mistakes: Sequence[Mistake]


class OpsFile:
    """Its entries are read as they are asked for, so a hopeless file can be left early."""

    def __init__(self, entries: Iterable[ReadEntry]) -> None:
        self._unread = entries

    def __iter__(self) -> Iterator[ReadEntry]:
        self._unread, own = itertools.tee(self._unread)
        return own

    @property
    def entries(self) -> tuple[Entry, ...]:
        """Those that have no mistake."""
        return tuple(entry for entry, mistakes in self if entry and not mistakes)

    @property
    def mistakes(self) -> tuple[Mistake, ...]:
        return in_file_order(mistake for _, mistakes in self for mistake in mistakes)


def read_file(path: Path) -> OpsFile:
    name = str(path)
    try:
        with open(path, "rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        return _refused(Location(name, 1, 1), f"cannot read the file: {reason}")
    if len(data) > limits.FILE_BYTES:
        return _refused(Location(name, 1, 1), _TOO_LARGE)
    try:
        text = decode(data, name)
    except Refusal as refusal:
        return _refused(refusal.text.locate(), refusal.message)
    return read_text(text, name, Path(path).parent)


def read_text(
    text: str, name: str = "<string>", directory: Path | None = None
) -> OpsFile:
    """`sources` are relative to `directory`, by default the current one."""
    if len(text) > limits.FILE_BYTES:
        return _refused(Location(name, 1, 1), _TOO_LARGE)
    return OpsFile(_read_entries(Source(name, text), directory or Path()))


def _read_entries(source: Source, directory: Path) -> Iterator[ReadEntry]:
    names, sources, node = Names(), SharedSources(), None
    try:
        for node in read_tree(source):
            report = Report()
            reading = read_entry(node, directory, report)
            if reading:
                namespace = reading.entry.signature.namespace
                names.claim(namespace, reading.overloads, report)
                sources.claim(reading.entry, report)
            yield ReadEntry(reading.entry if reading else None, report.mistakes)
    except Refusal as refusal:
        yield from _refused(refusal.text.locate(), refusal.message)
        return
    if node is None:
        yield from _refused(
            Location(source.name, 1, 1),
            "the file holds no op; an op starts with `- func: name(Tensor x) -> Tensor`",
        )


def _refused(location: Location, message: str) -> OpsFile:
    return OpsFile([ReadEntry(None, [Mistake(location, message)])])
