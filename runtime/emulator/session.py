"""Turns emulation on and off. It is one switch for the process, not for each thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from runtime.emulator.library import CORE, Settings
from runtime.emulator.report import Report

Listener = Callable[[bool], None]

_lock = threading.RLock()
_listeners: list[Listener] = []
# The open emulate() blocks, oldest first.
_open: dict[Report, Settings] = {}


def is_active() -> bool:
    return bool(_open)


def add_listener(callback: Listener) -> Callable[[], None]:
    """Calls `callback(active)` now, and whenever emulation starts or stops.

    Returns a function that removes the listener.
    """

    def remove() -> None:
        with _lock:
            if callback in _listeners:
                _listeners.remove(callback)

    with _lock:
        callback(is_active())
        _listeners.append(callback)
    return remove


@contextmanager
def emulate(
    *,
    _multiprocessors: int | None = None,
    _edge_blocks: int | None = None,
    _sparse: bool = False,
) -> Iterator[Report]:
    """Inside, ops on CPU tensors run their CUDA kernels, with every access checked.

    A kernel's bug raises `KernelFault`. The report lists each launch.

    The options are for tests, and nested blocks inherit them. `_multiprocessors` is the
    size of the device. `_edge_blocks` runs only that many blocks at each end of a grid.
    `_sparse` checks only bounds and overflow, on huge tensors whose values do not matter.
    """
    _check_count("_multiprocessors", _multiprocessors)
    _check_count("_edge_blocks", _edge_blocks)
    report = Report(_collect_events)
    try:
        with _lock:
            _collect_events()
            _open[report] = Settings(
                _multiprocessors or CORE.settings.multiprocessors,
                _edge_blocks or CORE.settings.edge_blocks,
                _sparse or CORE.settings.sparse,
            )
            CORE.configure(_open[report])
            if len(_open) == 1:
                _notify(True)
        yield report
    finally:
        with _lock:
            _close(report)


def _close(report: Report) -> None:
    try:
        _collect_events()
    finally:
        _open.pop(report, None)
        CORE.configure(next(reversed(_open.values()), Settings()))
        if not _open:
            _notify(False)


def _check_count(name: str, value: int | None) -> None:
    if value is not None and not (isinstance(value, int) and 0 < value < 2**31):
        raise ValueError(f"emulate: {name} must be from 1 to 2**31 - 1, not {value!r}")


def _notify(active: bool) -> None:
    # Every listener hears of the change, even if one of them raises.
    with ExitStack() as calls:
        for listener in reversed(_listeners):
            calls.callback(listener, active)


def _collect_events() -> None:
    with _lock:
        for event in CORE.take_events():
            for report in _open:
                report._record(event)
