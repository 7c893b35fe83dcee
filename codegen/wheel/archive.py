"""The wheel format: a zip file with its metadata and a record of its files."""

from __future__ import annotations

import base64
import hashlib
import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

from runtime.build.cache import write_atomically


def write_wheel(
    name: str,
    version: str,
    torch: str,
    package: Mapping[str, bytes],
    folder: Path,
    platform: str,
) -> Path:
    """The same files give the same bytes. `package` names them from the package's folder."""
    # The libraries are loaded with ctypes, so they suit any Python.
    tag = f"py3-none-{platform}"
    stem = f"{name.lower()}-{version}"
    files = {f"{name}/{path}": package[path] for path in sorted(package)}
    files[f"{stem}.dist-info/METADATA"] = _lines(
        "Metadata-Version: 2.1",
        f"Name: {name}",
        f"Version: {version}",
        "Summary: PyTorch ops built by opmill",
        "Requires-Python: >=3.11",
        f"Requires-Dist: torch=={torch}",
    )
    files[f"{stem}.dist-info/WHEEL"] = _lines(
        "Wheel-Version: 1.0",
        "Generator: opmill",
        "Root-Is-Purelib: false",
        f"Tag: {tag}",
    )
    record = f"{stem}.dist-info/RECORD"
    rows = (f"{path},sha256={_hash(data)},{len(data)}" for path, data in files.items())
    files[record] = _lines(*rows, f"{record},,")

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, data in files.items():
            member = zipfile.ZipInfo(path)
            member.external_attr = (
                0o100755 if path.endswith(".so") else 0o100644
            ) << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    wheel = folder / f"{stem}-{tag}.whl"
    write_atomically(wheel, buffer.getvalue())
    return wheel


def _lines(*lines: str) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _hash(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
