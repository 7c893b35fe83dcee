"""The cache directory, and how files get into it whole."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runtime.build.errors import BuildError

# OPMILL_CACHE may hold other people's files, so all of ours go one level down.
_OUR_FOLDER = "opmill-v1"


def cache_directory() -> Path:
    """The directory that holds all that opmill caches. It may not exist yet."""
    root = os.environ.get("OPMILL_CACHE") or os.path.join(
        os.environ.get("XDG_CACHE_HOME") or "~/.cache", "opmill"
    )
    return Path(os.path.abspath(os.path.expanduser(root)), _OUR_FOLDER)


def clean() -> str:
    """Empties the cache, and says what it removed."""
    directory = cache_directory()
    if not directory.is_dir():
        return f"Nothing to remove: there is no cache at {directory}."
    size = 0
    for folder, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):
                size += os.lstat(os.path.join(folder, name)).st_size
    try:
        shutil.rmtree(directory)
    except OSError as error:
        raise BuildError(f"cannot remove the cache {directory}: {error}") from None
    return f"Removed {directory} ({size / 1e6:.1f} MB)."


def digest(*parts: object) -> str:
    """A key for strings, numbers, None, and lists and tuples of them."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def file_digest(path: str | Path) -> str | None:
    """A key for a file's content, or None where there is no file to read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return hashlib.sha256(file.read()).hexdigest()[:32]
    except OSError:
        return None


def write_atomically(path: Path, data: bytes) -> None:
    """Readers of `path` see all of `data` or none of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.{os.urandom(8).hex()}.tmp")
    try:
        temporary.write_bytes(data)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def publish(finished: Path, path: Path) -> None:
    """Moves a file into the cache, with the checksum that `is_intact` looks for."""
    write_atomically(_checksum_path(path), str(file_digest(finished)).encode())
    os.replace(finished, path)


def is_intact(path: Path) -> bool:
    """Whether `path` is still what `publish` put there."""
    try:
        expected = _checksum_path(path).read_text("ascii", "replace")
    except OSError:
        return False
    return file_digest(path) == expected


def _checksum_path(path: Path) -> Path:
    return path.with_name(path.name + ".sum")


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Excludes other threads and processes from a cache entry.

    The kernel drops the lock when its holder dies, so a killed build blocks nobody.
    """
    import fcntl  # Windows lacks it.

    directory.mkdir(parents=True, exist_ok=True)
    with open(directory / "lock", "ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing is not enough: a child forked meanwhile shares the lock.
            fcntl.flock(file, fcntl.LOCK_UN)


@contextmanager
def scratch(directory: Path) -> Iterator[Path]:
    """A private folder in a locked entry. Those that killed builds left are removed."""
    for abandoned in directory.glob("scratch-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(
        prefix="scratch-", dir=directory, ignore_cleanup_errors=True
    ) as folder:
        yield Path(folder)


@contextmanager
def explaining_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BuildError(
            f"cannot write to the build cache {cache_directory()}: {error}\n"
            "Free some space, or set OPMILL_CACHE to a writable directory."
        ) from None
