"""`doctor`: what a build needs, and whether this machine has it."""

import importlib.machinery
import importlib.metadata
import os
import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from runtime.build import cache, eviction, toolchain
from runtime.build.errors import BuildError
from runtime.build.extension import ninja_directory
from runtime.build.instruction_sets import host_isa
from runtime.build.library import job_count
from runtime.build.systems import require_linux

# Only a "problem" stops CPU ops from working.
Finding = tuple[Literal["ok", "note", "problem"], str]

_OLDEST_TORCH, _NEWEST_TORCH = (2, 11), (2, 14)
_PACKAGES = ("codegen", "opmill", "runtime", "templates")
_INSTALL_ROOT = Path(__file__).resolve().parents[2]
_OWN_FILE = Path(__file__).resolve().relative_to(_INSTALL_ROOT)
_LOW_SPACE = 200_000_000
_TRIAL = "#include <span>\nint main() { return std::span<int>().size(); }\n"


def doctor() -> tuple[str, bool]:
    """A report with a line for each thing checked, and whether ops can be built."""
    try:
        require_linux()
    except BuildError as error:
        return _line("problem", "system", str(error)), False
    checks: dict[str, Callable[[], Finding]] = {
        "python": lambda: ("ok", f"{platform.python_version()}, {sys.executable}"),
        "torch": _torch,
        "compiler": _compiler,
        "cpu": lambda: ("ok", f"{host_isa()}, {job_count()} compile jobs"),
        "nvcc": _nvcc,
        "ninja": _ninja,
        "formatters": _formatters,
        "cache": _cache,
        "imports": _shadowing,
    }
    lines, healthy = [], True
    for subject, check in checks.items():
        try:
            status, text = check()
        except (BuildError, ImportError, OSError) as error:
            status, text = "problem", str(error)
        healthy &= status != "problem"
        lines.append(_line(status, subject, text))
    return "\n".join(lines), healthy


def _line(status: str, subject: str, text: str) -> str:
    return f"{status:8}{subject:11}{text}"


def _torch() -> Finding:
    import torch

    version = tuple(int(n) for n in re.findall(r"\d+", torch.__version__)[:2])
    if not _OLDEST_TORCH <= version <= _NEWEST_TORCH:
        supported = "{}.{} to {}.{}".format(*_OLDEST_TORCH, *_NEWEST_TORCH)
        return "problem", f"{torch.__version__}; opmill supports {supported}"
    if torch.version.cuda is None:
        return "ok", f"{torch.__version__}, CPU build"
    gpus = torch.cuda.device_count()
    return "ok", f"{torch.__version__}, CUDA {torch.version.cuda}, {gpus} GPUs"


def _compiler() -> Finding:
    host = toolchain.host_compiler()
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "trial.cpp")
        source.write_text(_TRIAL)
        command = [*host.command, "-std=c++20", str(source), "-o", f"{folder}/trial"]
        try:
            toolchain.run_tool(command, "building a C++20 program")
        except BuildError as error:
            return "problem", f"{error}\n{toolchain.INSTALL_CXX}"
    return "ok", f"{host.version}, {' '.join(host.command)}"


def _nvcc() -> Finding:
    try:
        nvcc = toolchain.cuda_compiler()
    except BuildError as error:
        return "note", str(error)

    import torch

    found = f"{nvcc.version}, {nvcc.home}"
    wanted = torch.version.cuda
    if wanted and f"release {wanted.split('.')[0]}." not in nvcc.version:
        return "note", f"{found}; but torch was built with CUDA {wanted}"
    return "ok", found


def _ninja() -> Finding:
    folder = ninja_directory()
    if folder is None:
        return "problem", "not found; run `pip install ninja`"
    return "ok", os.path.join(folder, "ninja")


def _formatters() -> Finding:
    found = []
    for name in ("black", "clang-format"):
        try:
            found.append(f"{name} {importlib.metadata.version(name)}")
        except importlib.metadata.PackageNotFoundError:
            return "note", (
                f"{name} is missing, so `generate`, `build` and `check` cannot format "
                "a tree; install opmill again with pip"
            )
    return "ok", ", ".join(found)


def _cache() -> Finding:
    directory = cache.cache_directory()
    with cache.explaining_disk_errors():
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
            file.write(b"trial")
    free, limit = shutil.disk_usage(directory).free, eviction.size_limit()
    room = f"up to {limit // 10**6:,} MB" if limit else "no size limit"
    text = f"{directory}, {room}, {free / 1e9:.1f} GB free"
    return "ok" if free >= _LOW_SPACE else "note", text


def _shadowing() -> Finding:
    # The console script does not search the working directory, but users' scripts do.
    search_path = [os.getcwd(), *sys.path]
    importlib.invalidate_caches()
    shadows, clone = [], None
    for package in _PACKAGES:
        spec = importlib.machinery.PathFinder.find_spec(package, search_path)
        if spec is None or spec.origin is None:
            continue
        folder = Path(spec.origin).resolve().parent
        if folder == _INSTALL_ROOT / package:
            continue
        if folder.name == package and (folder.parent / _OWN_FILE).is_file():
            clone = folder.parent
        else:
            shadows.append(f"{spec.origin} hides opmill's `{package}`; rename it")
    if shadows:
        return "problem", "; ".join(shadows)
    text = f"opmill's packages come from {_INSTALL_ROOT}"
    if clone:
        return "note", f"{text}, but Python started here imports the clone in {clone}"
    return "ok", text
