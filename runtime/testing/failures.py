"""What a failing generated test says, in place of a traceback through opmill."""

from __future__ import annotations

import sysconfig
import traceback
from pathlib import Path

_NOT_THE_USERS = [
    Path(__file__).resolve().parents[1],
    *(Path(sysconfig.get_path(n)).resolve() for n in ("stdlib", "purelib", "platlib")),
]


def short_failure(op: str, package: Path, error: BaseException) -> str:
    """The error's notes hold the call. If the user's `reference` raised, its line is added."""
    message = str(error).strip()
    if not isinstance(error, AssertionError) or not message:
        message = f"{type(error).__name__}: {message}"
    lines = [message if message.startswith(op) else f"{op}: {message}"]
    lines += getattr(error, "__notes__", [])
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename).resolve()
        if package / "tests" in file.parents:
            break  # Above the test lie only pytest and its plugins.
        if file.is_file() and {package, *_NOT_THE_USERS}.isdisjoint(file.parents):
            lines.append(f"raised at {frame.filename}:{frame.lineno}: {frame.line}")
            break
    return "\n".join(lines).replace(f"{package}/", "")
