"""Asks `auditwheel` which systems a wheel's libraries run on."""

from __future__ import annotations

import json
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from packaging.tags import platform_tags

from codegen.wheel.naming import WheelError

# Torch has loaded these before a wheel's own. A copy in the wheel would be a second one.
_FROM_TORCH = re.compile(r"lib(torch|c10|gomp|cudart)\w*(-\w+)?\.so[.\d]*")


def platform_tag(write: Callable[[Path, str], Path]) -> tuple[str, str | None]:
    """The widest tag that is true, and why it is not a `manylinux` one, if it is not.

    `write` puts the wheel into a folder, under a tag.
    """
    plain = f"linux_{platform.machine()}"
    with tempfile.TemporaryDirectory() as folder:
        wheel = str(write(Path(folder), plain))
        # With nowhere to look for torch's libraries, it judges only the wheel's own.
        show = [
            sys.executable,
            "-P",
            "-m",
            "auditwheel",
            "show",
            "--json",
            "--ldpaths=",
        ]
        done = subprocess.run([*show, wheel], capture_output=True, text=True)
    if done.returncode:
        reason = (done.stderr or done.stdout).strip().rpartition("\n")[2]
        raise WheelError(f"auditwheel cannot check the wheel: {reason}")
    found = json.loads(done.stdout)
    tag, upgrades = found["sym_tag"], found["policy_upgrades"]
    if tag == plain or tag not in platform_tags():
        return plain, "the compiler's libstdc++ is newer than any that this glibc has"
    needed = upgrades.get(tag, {}).get("libs_to_eliminate", [])
    if foreign := [name for name in needed if not _FROM_TORCH.fullmatch(name)]:
        return plain, f"it needs {', '.join(foreign)}, which not every Linux has"
    return tag, None
