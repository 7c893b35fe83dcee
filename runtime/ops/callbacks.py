"""The op through which the C++ host calls Python, as when it needs an op's CUDA."""

from __future__ import annotations

from collections.abc import Callable

from torch.library import Library

from .torch_private import shared


def token_for(serve: Callable[[str], None]) -> int:
    """The number that the host passes to `_opmill::request` to reach `serve`.

    The caller holds the lock that all copies of this folder share.
    """
    servers = shared("requests", _define_request)[1]
    servers.append(serve)
    return len(servers) - 1


def _define_request() -> tuple[Library, list[Callable[[str], None]]]:
    servers: list[Callable[[str], None]] = []
    library = Library("_opmill", "FRAGMENT")
    library.define("request(int token, str what) -> ()")
    library.impl(
        "request", lambda token, what: servers[token](what), "CompositeExplicitAutograd"
    )
    return library, servers
