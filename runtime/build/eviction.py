"""Keeps the cache within its size limit, by dropping what was used least recently.

An *entry* is the files and folders of one name, whatever their suffixes, in a folder of the
cache. Each has a byte of the file `in-use` to itself. A process that uses the entry keeps a
shared lock on that byte until it ends, and eviction needs the exclusive one. One file serves
all entries, since a process may use more of them than it may open files.
"""

import hashlib
import os
import shutil
import struct
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from runtime.build.cache import cache_directory, locked
from runtime.build.errors import BuildError

_DEFAULT_MEGABYTES = 5000
# Measuring the cache takes long, so it happens only each time that this share of the limit
# has been added. Eviction leaves as much free.
_SLACK = 0.1
# Not `texts`, which pickles name and which cannot be made again.
_FOLDERS = ("ahead", "compilers", "formatted", "instances", "libraries", "packages")

_holders: dict[Path, int] = {}
_holders_lock = threading.Lock()


class _Entry(NamedTuple):
    last_used: float
    size: int
    paths: Sequence[Path]


def size_limit() -> int | None:
    """In bytes."""
    setting = os.environ.get("OPMILL_CACHE_MB", "").strip()
    if setting and not setting.isdecimal():
        raise BuildError(
            f"OPMILL_CACHE_MB must be a whole number, or 0 for no limit, not {setting!r}"
        )
    return int(setting or _DEFAULT_MEGABYTES) * 10**6 or None


def hold(entry: Path) -> Path:
    """Marks an entry as used now, and keeps it while this process lives. It need not exist."""
    with suppress(OSError):  # A read-only cache still serves.
        _lock(_holder(), entry, "shared")
        os.utime(entry)
    return entry


def make_room(added: Path) -> None:
    """Counts a file or folder that is new in the cache, and evicts if it is time to."""
    if (limit := size_limit()) is None:
        return
    folder = cache_directory() / "growth"
    count = folder / "bytes"
    with suppress(OSError), locked(folder):
        growth = limit  # Since the last measurement, if there was one.
        with suppress(FileNotFoundError, ValueError):
            growth = int(count.read_bytes()) + _size(added)
        if growth > limit * _SLACK:
            _evict(limit * (1 - _SLACK))
            growth = 0
        count.write_text(str(growth))


def _evict(room: float) -> None:
    entries = sorted(_entries())
    excess = sum(entry.size for entry in entries) - room
    with open(cache_directory() / "in-use", "ab") as file:
        for entry in entries:
            if excess <= 0:
                break
            with suppress(OSError):  # It is in use, or another user's.
                _lock(file.fileno(), entry.paths[0], "exclusive")
                try:
                    for path in entry.paths:
                        shutil.rmtree(path) if path.is_dir() else path.unlink()
                    excess -= entry.size
                finally:
                    _lock(file.fileno(), entry.paths[0], "none")


def _entries() -> Iterator[_Entry]:
    groups: dict[str, list[Path]] = defaultdict(list)
    for folder in _FOLDERS:
        for path in (cache_directory() / folder).glob("*"):
            groups[_name(path)].append(path)
    for paths in groups.values():
        with suppress(FileNotFoundError):  # It was a temporary file.
            last_used = max(path.lstat().st_mtime for path in paths)
            yield _Entry(last_used, sum(map(_size, paths)), paths)


def _name(path: Path) -> str:
    return f"{path.parent.name}/{path.name.partition('.')[0]}"


def _size(path: Path) -> int:
    """On the disk, where a small file takes a whole block."""
    paths = [str(path)]
    for folder, folders, files in os.walk(path):
        paths += [os.path.join(folder, name) for name in folders + files]
    size = 0
    for each in paths:
        with suppress(FileNotFoundError):  # A build is at work there.
            size += os.lstat(each).st_blocks * 512
    return size


def _holder() -> int:
    """The descriptor of `in-use` that has this process's locks."""
    path = cache_directory() / "in-use"
    with _holders_lock:
        # `clean` may have removed the file that is open.
        if path in _holders and not os.fstat(_holders[path]).st_nlink:
            os.close(_holders.pop(path))
        if path not in _holders:
            path.parent.mkdir(parents=True, exist_ok=True)
            _holders[path] = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
        return _holders[path]


def _lock(
    descriptor: int, entry: Path, how: Literal["shared", "exclusive", "none"]
) -> None:
    """Waits for a shared lock, and raises if it cannot have an exclusive one.

    Unlike those of `lockf`, these locks belong to the descriptor. So they stop this
    process's own eviction too, and a forked child keeps them when its parent ends.
    """
    import fcntl  # Windows lacks it.

    kinds = {"shared": fcntl.F_RDLCK, "exclusive": fcntl.F_WRLCK, "none": fcntl.F_UNLCK}
    byte = int.from_bytes(hashlib.sha256(os.fsencode(_name(entry))).digest()[:7])
    request = struct.pack("hhqqi0q", kinds[how], os.SEEK_SET, byte, 1, 0)
    command = fcntl.F_OFD_SETLKW if how == "shared" else fcntl.F_OFD_SETLK
    fcntl.fcntl(descriptor, command, request)
