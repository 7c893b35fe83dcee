"""What cannot be traced, and the line of the user's code that asked for it."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Iterable
from functools import cache
from types import FrameType

_HERE = os.path.dirname(__file__) + os.sep
Place = tuple[str, int]


class TraceError(Exception):
    """A function cannot become an entry. The message says why, and at which line."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        self.reason, self.place = message, place
        if place:
            source = linecache.getline(*place).strip()
            message = f"{place[0]}:{place[1]}: {message}"
            message += f"\n    {source}" if source else ""
        super().__init__(message)

    def __reduce__(self) -> tuple[type[TraceError], tuple[str, Place | None]]:
        return type(self), (self.reason, self.place)


@cache
def _torch_folder() -> str:
    return os.path.dirname(sys.modules["torch"].__file__ or "") + os.sep


def is_users(file: str) -> bool:
    if file.startswith((_HERE, _torch_folder(), "<frozen")):
        return False
    # The standard library's own modules, but not the packages installed below it.
    return os.path.dirname(file) != os.path.dirname(os.__file__)


def blamed(places: Iterable[Place]) -> Place | None:
    """The first that is the user's. In a module of torch's own, that module's line."""
    places = list(places)
    modules = os.path.join(_torch_folder(), "nn", "modules")
    own = [place for place in places if is_users(place[0])]
    own += [place for place in places if place[0].startswith(modules)]
    return own[0] if own else None


def frames_below(top: FrameType | None) -> list[FrameType]:
    """The running frames that `top` has called, innermost first."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not top:
        frames.append(frame)
        frame = frame.f_back
    return frames
