"""Formats generated files with the pinned black and clang-format, whatever the user's setup."""

import subprocess
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from runtime.build.cache import cache_directory, digest, write_atomically

# The same as .clang-format, which an installed opmill does not have.
CLANG_FORMAT_STYLE = (
    "{BasedOnStyle: Google, ColumnLimit: 100, DerivePointerAlignment: false, "
    "PointerAlignment: Left}"
)
_PYTHON_TARGET = "PY311"


class FormatError(RuntimeError):
    """A formatter could not run, or could not read a file."""


class _Formatter(NamedTuple):
    distribution: str
    suffixes: tuple[str, ...]
    settings: str
    run: Callable[[Mapping[str, str]], dict[str, str]]


def format_files(files: Mapping[str, str]) -> dict[str, str]:
    """Formats the Python, C++ and CUDA among `files`, a map from path to text."""

    def formatted(formatter: _Formatter) -> dict[str, str]:
        own = {n: text for n, text in files.items() if n.endswith(formatter.suffixes)}
        return _format_through_cache(formatter, own) if own else {}

    with ThreadPoolExecutor(1) as pool:
        cpp = pool.submit(formatted, _CLANG_FORMAT)
        return {**files, **formatted(_BLACK), **cpp.result()}


def _format_through_cache(
    formatter: _Formatter, files: Mapping[str, str]
) -> dict[str, str]:
    folder = cache_directory() / "formatted"
    tool = (_version(formatter.distribution), formatter.settings)
    # A file's name counts: clang-format puts the header of the same name first.
    entries = {
        name: folder / digest(tool, PurePosixPath(name).name, text)
        for name, text in files.items()
    }
    known = {n: text for n in files if (text := _recall(entries[n])) is not None}
    missing = {name: text for name, text in files.items() if name not in known}
    formatted = formatter.run(missing) if missing else {}
    with suppress(OSError):  # The cache only saves time.
        for name, text in formatted.items():
            write_atomically(entries[name], f"{digest(text)}\n{text}".encode())
    return known | formatted


def _recall(entry: Path) -> str | None:
    try:
        checksum, _, text = entry.read_bytes().decode().partition("\n")
    except (OSError, UnicodeDecodeError):
        return None
    return text if checksum == digest(text) else None


def _version(distribution: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        raise FormatError(
            f"the Python package {distribution} is missing; install opmill again with pip"
        ) from None


def _run_black(files: Mapping[str, str]) -> dict[str, str]:
    import black

    mode = black.Mode(target_versions={black.TargetVersion[_PYTHON_TARGET]})
    formatted = {}
    for name, text in files.items():
        try:
            formatted[name] = black.format_str(text, mode=mode)
        except ValueError as error:
            raise FormatError(f"black cannot format {name}: {error}") from None
    return formatted


def _run_clang_format(files: Mapping[str, str]) -> dict[str, str]:
    import clang_format

    program = clang_format.get_executable("clang-format")
    command = [program, "-i", f"--style={CLANG_FORMAT_STYLE}", "--files=batch"]
    copies = {
        name: Path(str(number), PurePosixPath(name).name)
        for number, name in enumerate(files)
    }
    try:
        with tempfile.TemporaryDirectory(prefix="opmill-format-") as temporary:
            folder = Path(temporary)
            for name, copy in copies.items():
                (folder / copy.parent).mkdir()
                (folder / copy).write_bytes(files[name].encode())
            (folder / "batch").write_bytes(b"\n".join(map(bytes, copies.values())))
            # The nearest of these wins, so none above the temporary folder is read.
            (folder / ".clang-format-ignore").touch()
            done = subprocess.run(
                command, cwd=folder, capture_output=True, errors="replace"
            )
            if done.returncode != 0:
                raise FormatError(f"clang-format failed: {done.stderr}")
            return {n: (folder / c).read_bytes().decode() for n, c in copies.items()}
    except OSError as error:
        raise FormatError(f"cannot run clang-format: {error}") from None


_BLACK = _Formatter("black", (".py", ".pyi"), _PYTHON_TARGET, _run_black)
_CLANG_FORMAT = _Formatter(
    "clang-format", (".h", ".cpp", ".cu", ".cuh"), CLANG_FORMAT_STYLE, _run_clang_format
)
