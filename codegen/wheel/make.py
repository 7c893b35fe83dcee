"""The `wheel` command."""

from __future__ import annotations

import hashlib
from functools import partial
from pathlib import Path

import torch

from codegen.emit.python import python_files
from codegen.emit.render import render
from codegen.loading import cached_package, import_package
from codegen.pipeline import plan_file
from codegen.spec import read_file
from codegen.wheel import kernels_layout, naming, vendoring
from codegen.wheel.archive import write_wheel
from codegen.wheel.libraries import wheel_libraries
from codegen.wheel.manylinux import platform_tag
from runtime.build.systems import require_linux

_LICENSE = Path(__file__).resolve().parents[2] / "templates/wheel/LICENSE.opmill"


def make_wheel(
    file: Path, out: Path, name: str | None, version: str, layout: str = "wheel"
) -> str:
    """Writes the wheel, or the folder for `kernels`, into `out`. Says what it holds."""
    plans = plan_file(read_file(file))
    entries = [plan.op.entry for plan in plans]
    signatures = [entry.signature for entry in entries]
    naming.require_own_namespaces(signatures)
    name = naming.package_name(name, signatures)
    naming.require_version(version)
    if layout == "kernels":
        kernels_layout.require_name(name)
    require_linux()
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
    files |= {"_runtime/LICENSE": _LICENSE.read_bytes(), "py.typed": b""}
    if layout == "kernels":
        made = kernels_layout.write_folder(out, name, version, libraries.cuda, files)
        use, notes = "to load with `kernels.get_local_kernel`", ""
    else:
        write = partial(write_wheel, name, version, release, files)
        tag, why_not = platform_tag(write)
        made, use = write(out, tag), f"to import as `{name}`"
        notes = f"no manylinux tag, which PyPI needs: {why_not}\n" if why_not else ""

    cuda = f"kernels for CUDA {libraries.cuda}"
    if not libraries.cuda:
        cuda = "no CUDA kernels, which need nvcc and a CUDA build of torch"
    return (
        f"{made}: {len(ops)} op(s) for torch {release}, {use}\n{notes}"
        f"CPU kernels for {', '.join(libraries.instruction_sets)}; {cuda}"
    )
