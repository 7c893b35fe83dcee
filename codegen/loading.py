"""Generates a package into the cache, and imports it."""

from __future__ import annotations

import atexit
import hashlib
import importlib.util
import json
import os
import shutil
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from codegen import limits, loaded
from runtime.build import eviction
from runtime.build.cache import cache_directory, file_digest, write_atomically
from runtime.build.systems import require_linux

if TYPE_CHECKING:
    from codegen.spec import OpsFile

_ROOT = Path(__file__).resolve().parents[1]
# In a cached package: its file's warnings, less the file's name, which no key holds.
_WARNINGS = "warnings.json"
_TEXT_NAME = "<string>"
_IMPORTING = threading.RLock()


def load(path: str | os.PathLike[str]) -> ModuleType:
    """Builds the ops of a file, and returns a module with a function for each.

    Raises `SpecError` if the file has mistakes, and warns of likely slips. Loading an
    edited file again gives the new kernels.
    """
    file = Path(path)
    content = _content(file)
    package = _package_of(file, content)
    return _import_with_warnings(
        package, loaded.name_for_file(file, content), str(file)
    )


def loads(text: str) -> ModuleType:
    """As `load`, for the text of an ops file. `sources` start at the current folder."""
    if not isinstance(text, str):
        raise TypeError(
            f"loads takes the text of an ops file, not {type(text).__name__}"
        )

    def read() -> OpsFile:
        from codegen.spec import read_text

        return read_text(text, _TEXT_NAME, directory=Path.cwd())

    content = text.encode(errors="surrogatepass")
    package = _generated(content, Path.cwd(), read)
    return _import_with_warnings(package, loaded.name_for_text(content), _TEXT_NAME)


def _import_with_warnings(package: Path, name: str, file: str) -> ModuleType:
    (texts,) = json.loads((package / _WARNINGS).read_bytes()).values()
    for text in texts:
        warnings.warn(file + text, stacklevel=3)
    return import_package(package, name)


def cached_package(path: Path) -> Path:
    """The folder of the cache that holds the package of this ops file."""
    return _package_of(path, _content(path))


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limits.FILE_BYTES + 1)
    except (OSError, ValueError):
        # The reader says why, as it does for any other mistake.
        return b""


def _package_of(path: Path, content: bytes) -> Path:
    def read() -> OpsFile:
        from codegen.spec import read_file

        file = read_file(path)
        if _content(path) != content:
            raise OSError(f"{path} changed while it was being read; try again")
        return file

    return _generated(content, path.absolute().parent, read)


def _generated(content: bytes, home: Path, read: Callable[[], OpsFile]) -> Path:
    """A package that is there already costs a hash: nothing of the generator is imported."""
    require_linux()
    key = hashlib.sha256(_toolkit_digest() + os.fsencode(home) + b"\0" + content)
    directory = cache_directory() / "packages" / f"ops_{key.hexdigest()[:20]}"
    if _is_whole(eviction.hold(directory)):
        return directory

    from codegen.emit.package import package_files
    from codegen.emit.tree import BANNER, TreeError, write_tree
    from codegen.pipeline import plan_file
    from codegen.slips import find_slips

    plans = plan_file(read())
    slips = [str(s).removeprefix(s.location.file) for s in find_slips(plans)]
    files = package_files(plans, None) | {_WARNINGS: json.dumps({BANNER: slips})}
    try:
        write_tree(directory, files, force=True)
        listed = "".join(f"{file_digest(directory / n)} {n}\n" for n in files)
        write_atomically(directory.with_suffix(".done"), listed.encode())
    except (TreeError, OSError):
        # A read-only cache may still hold the libraries, whose keys have no path.
        directory = _temporary_folder() / directory.name
        write_tree(directory, files, force=True)
    else:
        eviction.make_room(directory)
    return directory


def _is_whole(directory: Path) -> bool:
    try:
        lines = directory.with_suffix(".done").read_text().splitlines()
        listed = [line.split(" ", 1) for line in lines]
        return bool(listed) and all(file_digest(directory / n) == d for d, n in listed)
    except (OSError, ValueError):
        return False


@cache
def _temporary_folder() -> Path:
    folder, owner = Path(tempfile.mkdtemp(prefix="opmill-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # A forked child leaves it to its parent.
            shutil.rmtree(folder, ignore_errors=True)

    return folder


@cache
def _toolkit_digest() -> bytes:
    digest = hashlib.sha256()
    files = [*(_ROOT / "codegen").rglob("*.py"), *(_ROOT / "templates").rglob("*.j2")]
    for file in sorted([*files, _ROOT / "runtime" / "dtypes.py"]):
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.digest()


def import_package(directory: Path, name: str | None = None) -> ModuleType:
    """Runs the package anew, since its hand-written sources may have changed.

    Unlike a plain import, it raises where there is no compiler to build the ops.
    """
    path_digest = hashlib.sha256(os.fsencode(directory.resolve())).hexdigest()
    own = name or f"_opmill_{path_digest[:16]}"
    spec = importlib.util.spec_from_file_location(own, directory / "__init__.py")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    with _IMPORTING:
        earlier = _take_modules(own)
        sys.modules[own] = module
        try:
            spec.loader.exec_module(module)
            module._package.require_built()
        except BaseException:
            _take_modules(own)
            sys.modules.update(earlier)
            raise
        # Pickle refuses a function that is no longer the one under its name.
        if name and (old := earlier.get(name)) and old.__file__ == module.__file__:
            if old._package.digest == module._package.digest:
                sys.modules.update(earlier)
                old._package.activate(*old._OPS)
                return old
    return module


def _take_modules(package: str) -> dict[str, ModuleType]:
    names = [n for n in list(sys.modules) if f"{n}.".startswith(f"{package}.")]
    return {name: sys.modules.pop(name) for name in names}
