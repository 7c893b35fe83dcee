"""Mistakes in an ops file, and where they stand."""

from __future__ import annotations

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from codegen import limits

_EXCERPT_CHARACTERS = 240


@dataclass(frozen=True)
class Location:
    """A stretch of one line of a file. `line` and `column` count from 1."""

    file: str
    line: int
    column: int
    length: int = 1
    line_text: str = ""


@dataclass(frozen=True)
class Text:
    """A string from the file that knows where each of its characters stood."""

    value: str
    file: str = field(default="<built in>", compare=False)
    # (line, column) of each character of `value`, and one more for its end.
    positions: Sequence[tuple[int, int]] = field(default=(), compare=False, repr=False)
    lines: Sequence[str] = field(default=(), compare=False, repr=False)

    def locate(self, start: int = 0, end: int | None = None) -> Location:
        """Where `value[start:end]` stands, cut at the end of its first line."""
        if not self.positions:
            return Location(self.file, 1, 1)
        last = len(self.positions) - 1
        start = min(start, last)
        end = last if end is None else min(end, last)
        line, column = self.positions[start]
        columns = [c for row, c in self.positions[start:end] if row == line]
        length = max(columns, default=column) - column + 1
        line_text = self.lines[line - 1] if line <= len(self.lines) else ""
        return Location(self.file, line, column, length, line_text)

    def slice(self, start: int, end: int) -> Text:
        positions = self.positions[start : end + 1]
        return Text(self.value[start:end], self.file, positions, self.lines)


@dataclass(frozen=True)
class Mistake:
    location: Location
    message: str
    op: str | None = None
    key: str | None = None
    is_warning: bool = False

    def __str__(self) -> str:
        at = self.location
        context = ", ".join(part for part in (self.op, self.key) if part)
        head = f"{at.file}:{at.line}:{at.column}: " + "warning: " * self.is_warning
        head += f"in {context}: {self.message}" if context else self.message
        if not at.line_text.strip():
            return head
        shown = at.line_text.lstrip(" ").replace("\t", " ")
        indent = len(at.line_text) - len(shown)
        shown, start = _excerpt(shown, max(at.column - 1 - indent, 0))
        marker = " " * start + "^" * max(min(at.length, len(shown) - start), 1)
        return f"{head}\n    {shown}\n    {marker}"


def _excerpt(line: str, start: int) -> tuple[str, int]:
    """As much of `line` around `start` as a terminal should show, and the new `start`."""
    if len(line) > _EXCERPT_CHARACTERS:
        left = max(start - _EXCERPT_CHARACTERS // 2, 0)
        right = left + _EXCERPT_CHARACTERS
        before, after = "..." * (left > 0), "..." * (right < len(line))
        line, start = before + line[left:right] + after, start - left + len(before)
    return "".join(c if c.isprintable() else "?" for c in line), start


def in_file_order(mistakes: Iterable[Mistake]) -> tuple[Mistake, ...]:
    unique = dict.fromkeys(mistakes)
    return tuple(sorted(unique, key=lambda m: (m.location.line, m.location.column)))


class SpecError(Exception):
    """An ops file has mistakes. The message lists the first 100, in file order."""

    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self._mistakes = in_file_order(mistakes)
        lines = list(map(str, self._mistakes[: limits.MISTAKES]))
        if rest := self._mistakes[limits.MISTAKES :]:
            lines.append(
                f"{rest[0].location.file}:{rest[0].location.line}: more mistakes follow; "
                f"only the first {limits.MISTAKES} are shown"
            )
        super().__init__("\n".join(lines))

    def __reduce__(self) -> tuple[type[SpecError], tuple[tuple[Mistake, ...]]]:
        # Worker processes pickle errors, and the default would pass the message back in.
        return type(self), (self._mistakes,)


def nearest(word: str, known: Iterable[str]) -> str | None:
    if len(word) > limits.NAME_CHARACTERS:
        return None  # No name is this long, and difflib is quadratic.
    word = unicodedata.normalize("NFKC", word)  # Full-width letters, for one.
    near = difflib.get_close_matches(word, list(known), n=1)
    return near[0] if near else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """`; did you mean ...?` where one of `known` is near `word`, else nothing."""
    near = nearest(word, known)
    return f"; did you mean `{near}`?" if near else ""
