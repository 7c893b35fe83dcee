"""The operating systems that kernels are built on."""

import platform

from runtime.build.errors import MissingCompiler

_INSTEAD = {
    "Darwin": "macOS; use a Linux container or machine",
    "Windows": "Windows; use WSL 2",
}


def require_linux() -> None:
    system = platform.system()
    if system != "Linux":
        raise MissingCompiler(
            f"kernels are built only on Linux, not on {_INSTEAD.get(system, system)}"
        )
