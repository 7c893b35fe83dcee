"""Finds libraries in the cache, and builds those that it lacks."""

import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from runtime.build import cache, eviction, extension, torch_config
from runtime.build.errors import BuildError, MissingCompiler
from runtime.build.recipes import (
    Library,
    Recipe,
    Tools,
    Unit,
    check_unit,
    link_flags,
    recipe_for,
)
from runtime.build.sources import Snapshot
from runtime.build.systems import require_linux
from runtime.build.toolchain import run_tool

_ATTEMPTS = 3

# Writes its product somewhere in the given folder. Returns it, and the compiler's messages.
Maker = Callable[[Library, list[Recipe], Path], tuple[Path, str]]


def build_library(
    name: str,
    units: Sequence[Unit],
    *,
    link_flags: Sequence[str] = (),
    with_torch: bool,
    isa: str | None = None,
) -> Path:
    """The shared library of `units`, built unless the cache has it.

    Other content gives another file name, so that both can be loaded in one process.
    A library `with_torch` links torch's, and loads once torch is imported. `isa` is
    the instruction set of "cpu" units, by default this CPU's.
    """
    library = Library(name, tuple(units), with_torch, tuple(link_flags), isa)
    return build_libraries([library])[0]


def build_libraries(libraries: Sequence[Library]) -> list[Path]:
    """Builds side by side, starting in this order."""
    require_linux()
    tools, snapshot = Tools(), Snapshot()
    paths = {library: _find(library, tools, snapshot) for library in libraries}
    missing = [library for library, path in paths.items() if path is None]
    if missing:
        with cache.explaining_disk_errors():
            paths |= _build_all(missing, tools)
    return [path for library in libraries if (path := paths[library])]


def compile_cuda_report(
    source: Path, arch: str = "sm_90", flags: Sequence[str] = ()
) -> str:
    """What nvcc and `ptxas -v` print for `source`: warnings, registers and spills."""

    def make(_: Library, recipes: list[Recipe], folder: Path) -> tuple[Path, str]:
        report = folder / "report"
        report.write_text(recipes[0].compile(folder / "unit.o"), "utf-8")
        return report, ""

    unit = Unit(source, "cuda", (f"-arch={arch}", "-Xptxas", "-v", *flags))
    with cache.explaining_disk_errors():
        path, _ = _build(Library("report", (unit,)), Tools(), make, ".txt")
        return path.read_text("utf-8")


def job_count() -> int:
    setting = os.environ.get("MAX_JOBS", "")
    if setting.isdecimal() and int(setting) > 0:  # Torch ignores other values too.
        return int(setting)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def say(message: str) -> None:
    with suppress(OSError):  # A closed pipe must not fail the build.
        print(f"opmill: {message}", file=sys.stderr, flush=True)


def _entry(library: Library, tools: Tools, snapshot: Snapshot) -> Path:
    """The folder for all that the library depends on, but for the compilers."""
    if not library.units:
        raise BuildError(f"{library.name}: there are no source files to build")
    parts: list[object] = [library.name, library.with_torch, library.isa]
    for unit in library.units:
        check_unit(unit)
        folders, flags = unit.split_flags()
        flags += filter(None, [unit.prologue, unit.epilogue])
        contents = snapshot.contents(os.path.abspath(unit.source), folders, flags)
        parts += [unit.kind, flags, contents, unit.kind == "cpu" and tools.isa]
        parts.append(unit.by_nvcc and tools.architectures)
    if library.with_torch or any(unit.with_torch for unit in library.units):
        parts.append(torch_config.torch_identity())
    for flag in library.link_flags:
        # It may name an archive or a version script.
        parts += [flag, *map(cache.file_digest, (flag, re.split("[,=]", flag)[-1]))]
    return eviction.hold(cache.cache_directory() / "libraries" / cache.digest(*parts))


def _path(library: Library, tools: Tools, entry: Path, suffix: str = ".so") -> Path:
    flags = [recipe_for(unit, tools, library.isa).flags for unit in library.units]
    nvcc = library.with_cuda and tools.nvcc.identity
    key = cache.digest(
        entry.name, flags, link_flags(library, tools), tools.host.identity, nvcc
    )
    label = re.sub(r"\W", "_", library.name, flags=re.ASCII)[:64]
    return entry / f"lib{label}-{key}{suffix}"


def _find(library: Library, tools: Tools, snapshot: Snapshot) -> Path | None:
    entry = _entry(library, tools, snapshot)
    try:
        path = _path(library, tools.suiting(library), entry)
    except MissingCompiler:
        # What any compiler made of these sources will do.
        for path in filter(cache.is_intact, sorted(entry.glob("*.so"))):
            return path
        raise
    return path if cache.is_intact(path) else None


def _build_all(libraries: Sequence[Library], tools: Tools) -> dict[Library, Path]:
    from concurrent.futures import ThreadPoolExecutor, as_completed

    def build(library: Library) -> tuple[Path, float]:
        started = time.monotonic()
        path, messages = _build(library, tools.suiting(library), _make)
        if messages.strip():
            say(f"{library.name}:\n{messages.rstrip()}")
        return path, time.monotonic() - started

    first, count = libraries[0], len(libraries)
    say(f"building {first.label or first.name if count == 1 else f'{count} libraries'}")
    if count == 1:
        return {first: build(first)[0]}
    pool = ThreadPoolExecutor(job_count())
    try:
        jobs = {pool.submit(build, library): library for library in libraries}
        for done, job in enumerate(as_completed(jobs), 1):
            name = jobs[job].label or jobs[job].name
            say(f"[{done}/{count}] {name} ({job.result()[1]:.1f} s)")
        return {library: job.result()[0] for job, library in jobs.items()}
    finally:
        pool.shutdown(cancel_futures=True)


def _build(
    library: Library, tools: Tools, make: Maker, suffix: str = ".so"
) -> tuple[Path, str]:
    recipes = [recipe_for(unit, tools, library.isa) for unit in library.units]
    for _ in range(_ATTEMPTS):
        snapshot = Snapshot()
        path = _path(library, tools, _entry(library, tools, snapshot), suffix)
        with cache.locked(path.parent):
            if cache.is_intact(path):
                return path, ""
            with cache.scratch(path.parent) as folder:
                product, messages = make(library, recipes, folder)
                # After an edit it would be filed under the wrong key.
                if snapshot.is_current():
                    cache.publish(product, path)
                    eviction.make_room(path)
                    return path, messages
    raise BuildError(f"the sources of {library.name} kept changing while it compiled")


def _make(library: Library, recipes: list[Recipe], folder: Path) -> tuple[Path, str]:
    if extension.can_build(library, recipes):
        return extension.build(library, recipes, folder)
    tools, output = recipes[0].tools, folder / "library.so"
    objects = [folder / f"{n}.o" for n in range(len(recipes))]
    messages = "".join(map(Recipe.compile, recipes, objects))
    command = [*tools.host.command, *map(str, objects), *link_flags(library, tools)]
    if library.with_torch:
        with_cuda = any(unit.kind == "torch_cuda" for unit in library.units)
        command += torch_config.library_flags(with_cuda=with_cuda)
        command += torch_config.openmp_link_flags(tools.host)
    messages += run_tool([*command, "-o", str(output)], f"linking {library.name}")
    return output, messages
