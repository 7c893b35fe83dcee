"""Reads how an entry's sources are compiled: `include_dirs` and `flags`."""

from __future__ import annotations

import os
import re
from pathlib import Path

from codegen.errors import Text
from codegen.spec.keys import COMPILERS
from codegen.spec.model import BuildOptions, Entry
from codegen.spec.nodes import Map, Node, as_items, as_scalar
from codegen.spec.report import Report
from codegen.spec.source import Refusal, quote, strip


def read_include_dirs(node: Node, directory: Path, report: Report) -> tuple[Path, ...]:
    folders = []
    for item in as_items(node):
        with report.attempt():
            text = _printable(item, "a folder")
            path = Path(os.path.realpath(directory / text.value))
            if not os.path.isdir(path):
                raise Refusal(text, f"there is no folder {path}")
            if "`" in str(path):
                raise Refusal(
                    text, f"nvcc would let a shell run the backquotes in {path}"
                )
            folders.append(path)
    return tuple(dict.fromkeys(folders))


def read_flags(node: Node, report: Report) -> dict[str, tuple[str, ...]]:
    """By compiler. A plain list is for both."""
    if not isinstance(node, Map):
        return dict.fromkeys(COMPILERS, _flags(node, report, for_nvcc=True))
    flags = dict.fromkeys(COMPILERS, tuple[str, ...]())
    for compiler, own in report.pairs(node, "lines such as `nvcc: [-O3]`"):
        if compiler.value in COMPILERS:
            flags[compiler.value] = _flags(own, report, compiler.value == "nvcc")
        else:
            report.add(
                compiler, f"`flags` takes `cxx` and `nvcc`, not {quote(compiler.value)}"
            )
    return flags


def _flags(node: Node, report: Report, for_nvcc: bool) -> tuple[str, ...]:
    flags: list[str] = []
    for place, item in enumerate(as_items(node)):
        with report.attempt():
            text = _printable(item, "a flag")
            if place == 0 and not text.value.startswith("-"):
                raise Refusal(
                    text, f"a flag starts with `-`, but this is {quote(text.value)}"
                )
            if re.match(r"""[^"'=]*\s|[^"']*\s-""", text.value):
                raise Refusal(
                    text, "give each word an item of its own, as in `[-O3, -DFAST]`"
                )
            if text.value.startswith("-I"):
                raise Refusal(text, "list the folder under `include_dirs`")
            if re.match(r"-L|-l(?!ineinfo)|-Wl,", text.value):
                raise Refusal(text, "`flags` reach the compiler, but not the linker")
            if for_nvcc and re.search("[$`]", text.value):
                raise Refusal(
                    text,
                    "nvcc passes its flags through a shell, so only one under `cxx` may "
                    "hold `$` or a backquote",
                )
            flags.append(text.value)
    return tuple(flags)


def _printable(node: Node, expected: str) -> Text:
    text = strip(as_scalar(node, expected).text)
    if not text.value.isprintable():
        raise Refusal(text, f"expected {expected}, found a control character")
    return text


class SharedSources:
    """A source is compiled once, however many entries list it."""

    def __init__(self) -> None:
        self._first: dict[Path, Entry] = {}

    def claim(self, entry: Entry, report: Report) -> None:
        if entry.build == BuildOptions():
            return
        for path in entry.sources:
            first = self._first.setdefault(path, entry)
            if first.build != entry.build:
                other_folders = first.build.include_dirs != entry.build.include_dirs
                report.key = "include_dirs" if other_folders else "flags"
                report.add(
                    entry.signature.text,
                    f"`{first.signature.name}` compiles {path.name} with other "
                    f"`{report.key}`; give the same in both entries, or only in one",
                )
