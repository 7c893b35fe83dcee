"""Gives all contenders of a benchmark one allocator, which never returns memory.

Page faults can cost more than a kernel, and opmill's own allocator avoids them. glibc reads
these settings only when a process starts.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

_SHARED = {
    "OPMILL_RECYCLE_MB": "0",
    "GLIBC_TUNABLES": (
        "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"
        ":glibc.malloc.hugetlb=1"
    ),
}
_START = "import sys; sys.path[0] = sys.argv[1]; from codegen.cli import main; "


def is_shared() -> bool:
    return all(os.environ.get(name) == value for name, value in _SHARED.items())


def rerun_if_unshared(arguments: Sequence[str]) -> int | None:
    """The exit status of the same command under those settings; None if it has them."""
    if is_shared():
        return None
    home = str(Path(__file__).resolve().parents[2])
    command = [sys.executable, "-c", f"{_START}sys.exit(main(sys.argv[2:]))", home]
    return subprocess.call([*command, *arguments], env=os.environ | _SHARED)
