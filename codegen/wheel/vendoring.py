"""Moves the Python that generated ops run on inside their package."""

from __future__ import annotations

import ast
from pathlib import Path

import runtime

_RUNTIME = Path(runtime.__file__).parent
_SINGLE_FILES = (
    "dtypes.py",
    "instances.py",
    "loader.py",
    "build/errors.py",
    "build/instruction_sets.py",
)


def runtime_files() -> dict[str, str]:
    """Named from the package's folder. `__init__.py` and `native.py` are the wheel's own."""
    paths = [*(_RUNTIME / "ops").rglob("*.py"), *(_RUNTIME / n for n in _SINGLE_FILES)]
    files = {"_runtime/build/__init__.py": ""}
    for path in paths:
        files[f"_runtime/{path.relative_to(_RUNTIME)}"] = path.read_text("utf-8")
    return files


def with_own_runtime(name: str, text: str) -> str:
    """The module `name`, with each `from runtime...` turned to the package's copy."""
    # Unlike `str`, `bytes` breaks lines exactly where the parser does.
    lines = text.encode().splitlines(keepends=True)
    dots = b"." * len(Path(name).parts)
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.level == 0:
            if (node.module or "").partition(".")[0] == "runtime":
                line = lines[node.lineno - 1]
                own = b"from " + dots + b"_runtime"
                lines[node.lineno - 1] = line.replace(b"from runtime", own, 1)
    return b"".join(lines).decode()
