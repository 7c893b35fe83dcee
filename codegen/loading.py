"""Generates a package into the cache, and imports it."""

from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import sys
import threading
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from codegen import limits
from runtime.build import cache_directory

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
    return _import_with_warnings(cached_package(Path(path)), str(Path(path)))


def loads(text: str) -> ModuleType:
    """As `load`, for the text of an ops file. `sources` start at the current folder."""
    if not isinstance(text, str):
        raise TypeError(
            f"loads takes the text of an ops file, not {type(text).__name__}"
        )

    def read() -> OpsFile:
        from codegen.spec import read_text

        return read_text(text, _TEXT_NAME, directory=Path.cwd())

    package = _generated(text.encode(errors="surrogatepass"), Path.cwd(), read)
    return _import_with_warnings(package, _TEXT_NAME)


def _import_with_warnings(package: Path, file: str) -> ModuleType:
    (texts,) = json.loads((package / _WARNINGS).read_bytes()).values()
    for text in texts:
        warnings.warn(file + text, stacklevel=3)
    return import_package(package)


def cached_package(path: Path) -> Path:
    """The folder of the cache that holds the package of this ops file."""

    def content() -> bytes:
        try:
            with path.open("rb") as file:
                return file.read(limits.FILE_BYTES + 1)
        except (OSError, ValueError):
            # The reader says why, as it does for any other mistake.
            return b""

    def read() -> OpsFile:
        from codegen.spec import read_file

        file = read_file(path)
        if content() != before:
            raise OSError(f"{path} changed while it was being read; try again")
        return file

    before = content()
    return _generated(before, path.absolute().parent, read)


def _generated(content: bytes, home: Path, read: Callable[[], OpsFile]) -> Path:
    """A package that is there already costs a hash: nothing of the generator is imported."""
    key = hashlib.sha256(_toolkit_digest() + os.fsencode(home) + b"\0" + content)
    directory = cache_directory() / "packages" / f"ops_{key.hexdigest()[:20]}"
    done = directory.with_suffix(".done")
    if not _is_whole(directory, done):
        from codegen.emit.package import package_files
        from codegen.emit.tree import BANNER, write_tree
        from codegen.pipeline import plan_file
        from codegen.slips import find_slips

        plans = plan_file(read())
        slips = [str(s).removeprefix(s.location.file) for s in find_slips(plans)]
        files = package_files(plans, None) | {_WARNINGS: json.dumps({BANNER: slips})}
        write_tree(directory, files)
        done.write_text(
            "".join(f"{len(text.encode())} {n}\n" for n, text in files.items())
        )
    return directory


def _is_whole(directory: Path, done: Path) -> bool:
    try:
        listed = [line.split(" ", 1) for line in done.read_text().splitlines()]
        sizes = (
            (directory / name).stat().st_size == int(size) for size, name in listed
        )
        return bool(listed) and all(sizes)
    except (OSError, ValueError):
        return False


@cache
def _toolkit_digest() -> bytes:
    digest = hashlib.sha256()
    files = [*(_ROOT / "codegen").rglob("*.py"), *(_ROOT / "templates").rglob("*.j2")]
    for file in sorted([*files, _ROOT / "runtime" / "dtypes.py"]):
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.digest()


def import_package(directory: Path) -> ModuleType:
    """Runs the package anew, since its hand-written sources may have changed."""
    name = (
        "_opmill_" + hashlib.sha256(os.fsencode(directory.resolve())).hexdigest()[:16]
    )
    spec = importlib.util.spec_from_file_location(name, directory / "__init__.py")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    with _IMPORTING:
        for old in [n for n in sys.modules if n.partition(".")[0] == name]:
            del sys.modules[old]
        sys.modules[name] = module
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return module
