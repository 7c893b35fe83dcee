"""The `wheel` command."""

from __future__ import annotations

import hashlib
from pathlib import Path

import torch

from codegen.emit.python import python_files
from codegen.emit.render import render
from codegen.loading import cached_package, import_package
from codegen.pipeline import plan_file
from codegen.spec import read_file
from codegen.wheel import naming, vendoring
from codegen.wheel.archive import write_wheel
from codegen.wheel.libraries import wheel_libraries


def make_wheel(file: Path, out: Path, name: str | None, version: str) -> str:
    """Writes the wheel into `out`, and says what it holds."""
    plans = plan_file(read_file(file))
    entries = [plan.op.entry for plan in plans]
    signatures = [entry.signature for entry in entries]
    naming.require_own_namespaces(signatures)
    name = naming.package_name(name, signatures)
    naming.require_version(version)
    out.mkdir(parents=True, exist_ok=True)

    sources = list(dict.fromkeys(path for entry in entries for path in entry.sources))
    ops = [plan.op.name for plan in plans]
    libraries = wheel_libraries(import_package(cached_package(file)), sources)
    # A library's name in the cache is the digest of all that went into it.
    digest = hashlib.sha256(repr([p.name for p in libraries.files.values()]).encode())
    release = torch.__version__.partition("+")[0]

    modules = python_files(plans, []) | vendoring.runtime_files()
    modules["_runtime/native.py"] = render(
        "wheel/native.py.j2",
        digest=repr(digest.hexdigest()[:16]),
        keys=repr(
            {at: [key.plain() for key in own] for at, own in libraries.keys.items()}
        ),
    )
    modules["_runtime/__init__.py"] = render(
        "wheel/fit.py.j2",
        name=repr(name),
        torch=repr(release),
        cuda=repr(libraries.cuda),
        needs_cuda=libraries.needs_cuda,
    )
    files = {n: vendoring.with_own_runtime(n, t).encode() for n, t in modules.items()}
    files |= {f"_runtime/lib/{n}": p.read_bytes() for n, p in libraries.files.items()}
    wheel = write_wheel(out, name, version, release, files | {"py.typed": b""})

    cuda = f"kernels for CUDA {libraries.cuda}"
    if not libraries.cuda:
        cuda = "no CUDA kernels, which need nvcc and a CUDA build of torch"
    return (
        f"{wheel}: {len(ops)} op(s) for torch {release}, to import as `{name}`\n"
        f"CPU kernels for {', '.join(libraries.instruction_sets)}; {cuda}"
    )
