"""From an address in an emulated library to the line of the user's source."""

from __future__ import annotations

import linecache
import os
import re
import shutil
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from runtime.build.recipes import INCLUDE_DIRECTORY
from runtime.build.toolchain import run_tool

# Torch's headers and the standard library's.
_NOT_THE_USERS = re.compile(r"/torch/include/|/include/c\+\+/|^/usr/include/")
_LONGEST_MACRO_CALL = 100


class Line(NamedTuple):
    file: str
    number: int

    @property
    def text(self) -> str:
        linecache.checkcache(self.file)
        return linecache.getline(self.file, self.number).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


def line_of(
    code: Sequence[Any] | None, site: Sequence[Any] | None, kernel: str | None
) -> Line | None:
    """That of the instruction `code`, or else that of the kernel's launch at `site`."""
    if line := code and _resolved(*code):
        return line
    launch = _resolved(*site) if site else None
    if launch is None or "<<<" in launch.text:
        return launch
    # All that is passed to a macro, such as AT_DISPATCH, counts as its first line.
    later = (Line(launch.file, launch.number + n) for n in range(_LONGEST_MACRO_CALL))
    return next(
        (line for line in later if re.search(rf"\b{kernel}\s*(<|$)", line.text)), launch
    )


@cache
def _resolved(library: str, offset: int) -> Line | None:
    """The innermost of the user's lines among the calls that were inlined there."""
    if not shutil.which("addr2line"):
        return None
    command = ["addr2line", "--inlines", f"--exe={library}", hex(offset)]
    frames = run_tool(command, "finding a line of the source")
    for file, number in re.findall(r"^(/.*):([1-9]\d*)", frames, re.MULTILINE):
        if not (_NOT_THE_USERS.search(file) or file.startswith(str(INCLUDE_DIRECTORY))):
            return Line(os.path.normpath(file), int(number))
    return None
