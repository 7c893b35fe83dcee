"""All the files of a generated package."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from codegen.emit.binding import binding_files
from codegen.emit.by_hand import by_hand_files
from codegen.emit.cpu import cpu_files
from codegen.emit.cuda import cuda_files
from codegen.emit.formatting import format_files
from codegen.emit.host import host_files
from codegen.emit.python import python_files
from codegen.emit.tests import test_files
from codegen.plan.model import Plan


def package_files(plans: Sequence[Plan], directory: Path | None) -> dict[str, str]:
    """With a `directory`, a tree to commit: formatted, and naming its sources from there.

    Without, a package for the cache, which must not need the formatters.
    """
    sources = dict.fromkeys(path for plan in plans for path in plan.op.entry.sources)
    names = [
        os.path.relpath(path.resolve(), directory.resolve()) if directory else str(path)
        for path in sources
    ]
    files = python_files(plans, names) | binding_files([plan.op for plan in plans])
    for plan in plans:
        files |= host_files(plan) | cpu_files(plan) | cuda_files(plan)
    files |= test_files(plans) | by_hand_files([plan.op for plan in plans], directory)
    return format_files(files) if directory else files
