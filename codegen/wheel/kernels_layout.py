"""The folder that Hugging Face's `kernels` package loads."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import platform
import tempfile
from collections.abc import Mapping
from pathlib import Path

import torch
from packaging.version import Version

from codegen.wheel.naming import WheelError


def require_name(name: str) -> None:
    if len(name) < 2:
        raise WheelError(
            f"`kernels` needs a longer name than `{name}`; choose one with --name"
        )


def write_folder(
    out: Path, name: str, version: str, cuda: str | None, package: Mapping[str, bytes]
) -> Path:
    """Replaces the build for this torch, and leaves those for others beside it."""
    variant = out / name / "build" / _variant_name(cuda)
    if os.path.lexists(variant) and not (variant / "_runtime" / "native.py").is_file():
        raise WheelError(
            f"{variant} was not written by opmill; move it, or choose another folder "
            "with --out"
        )
    files = {**package, "metadata.json": _metadata(name, version, cuda, package)}
    variant.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".opmill-", dir=variant.parent) as staging:
        new = Path(staging, "new")
        for path, data in files.items():
            (new / path).parent.mkdir(parents=True, exist_ok=True)
            (new / path).write_bytes(data)
        if os.path.lexists(variant):
            variant.rename(Path(staging, "old"))
        new.rename(variant)
    return out / name


def _variant_name(cuda: str | None) -> str:
    """As `torch213-cxx11-cu130-x86_64-linux`."""
    release = "".join(torch.__version__.split(".")[:2])
    abi = "cxx11" if torch.compiled_with_cxx11_abi() else "cxx98"
    back_end = f"cu{cuda.replace('.', '')}" if cuda else "cpu"
    return f"torch{release}-{abi}-{back_end}-{platform.machine()}-linux"


def _metadata(
    name: str, version: str, cuda: str | None, package: Mapping[str, bytes]
) -> bytes:
    hashes = {
        path: base64.b64encode(hashlib.sha256(package[path]).digest()).decode()
        for path in sorted(package)
    }
    back_end = "cuda" if cuda else "cpu"
    build = hashlib.sha256(json.dumps(hashes).encode()).hexdigest()[:16]
    metadata = {
        # It becomes the module's name, so two builds must not share it.
        "id": f"_{name.lower()}_{back_end}_{build}",
        "name": name.lower().replace("_", "-"),
        "version": Version(version).major,
        # The field must be there, and an ops file does not state its licence.
        "license": "unknown",
        "python-depends": [],
        "backend": {"type": back_end},
        "digest": {"algorithm": "sha256", "files": hashes},
    }
    return (json.dumps(metadata, indent=2) + "\n").encode()
