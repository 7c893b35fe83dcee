"""Rewrites preprocessed CUDA as C++, for the headers in `opmill/emulator/extension/`.

The preprocessor has expanded the source's macros, read its headers and turned CUDA's
keywords into `__opmill_` words. Every statement stays on its line.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

_SPACE = "::opmill::emulator"
# Each variable stands alone in memory, which is also how the core finds it.
_SPACED = f"used, aligned({_SPACE}::kSharedSpacing)"

_LINE_MARKER = re.compile(r'^# (\d+) "((?:[^"\\\n]|\\.)*)"([ \d]*)$', re.MULTILINE)
# A directive or a literal, whatever it holds.
_OPAQUE = r"""^#.*|"(?:[^"\\\n]|\\.)*"|(?<![0-9a-fA-F])'(?:[^'\\\n]|\\.)*'"""
_TOKEN = re.compile(rf"{_OPAQUE}|\w+|\S", re.MULTILINE)
_END_OF_CONFIGURATION = re.compile(r">\s*>\s*>\s*(?=\()")
_ATTRIBUTE = r"(?:__attribute__|alignas)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_VARIABLE = re.compile(rf"(?:{_ATTRIBUTE}|[\w:*\s]|<[\w:*,\s]*>)+?\w\s*[\[=;,{{]")

# The tensors are on the CPU, and the source must take them for a GPU's.
_DEVICES = {
    r"\.\s*type\(\)\s*\.\s*is_cuda\b": ".is_cpu",
    r"(?<=[.>])is_cuda(?=\s*\()": "is_cpu",
    r"(?<=[.>])is_cpu(?=\s*\()": "is_meta",
    r"(?<=[.>])cuda(?=\(\))": "cpu",
    r"\bkCUDA\b": "kCPU",
    r"(?:(?<=DeviceType::)|(?<=Backend::))CUDA\b": "CPU",
    r"\bcheck(?:All)?SameGPU\b": "on_the_only_gpu",
}
_DEVICE = re.compile(
    "|".join([f"(?:{_OPAQUE})", *(f"({p})" for p in _DEVICES)]), re.MULTILINE
)
_ASSEMBLY = re.compile(
    rf'{_OPAQUE}|(\b(?:asm|__asm__|__asm)\b(?:\s+(?:volatile|__volatile__))?\s*)(?=\(\s*(?:#.*\s*)*"[^"])',
    re.MULTILINE,
)


class Translation(NamedTuple):
    text: str
    # The file and line of each `asm` statement of the user's.
    assembly: list[tuple[str, int]]


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


def translate(text: str, is_users: Callable[[str], bool]) -> Translation:
    """`is_users` tells the source's own files from the emulator's headers."""
    pieces, assembly = [], []
    for file, line, piece in _pieces(text):
        if file is not None and is_users(file):
            piece = _DEVICE.sub(_on_cpu, piece)
            for found in _ASSEMBLY.finditer(piece):
                if found[1]:
                    assembly.append(
                        (file, line + piece.count("\n", 0, found.start()) - 1)
                    )
            piece = _ASSEMBLY.sub(
                lambda m: "__opmill_assembly__" if m[1] else m[0], piece
            )
        pieces.append(piece)
    return Translation(_Rewriter("".join(pieces)).rewritten(), assembly)


def _pieces(text: str) -> Iterator[tuple[str | None, int, str]]:
    """From each line marker to the next. The file is None in a system header."""
    file, line, start = None, 0, 0
    for marker in _LINE_MARKER.finditer(text):
        yield file, line, text[start : marker.start()]
        file = None if "3" in marker[3] else re.sub(r"\\(.)", r"\1", marker[2])
        line, start = int(marker[1]), marker.start()
    yield file, line, text[start:]


def _on_cpu(found: re.Match[str]) -> str:
    return [*_DEVICES.values()][found.lastindex - 1] if found.lastindex else found[0]


def _lines_of(text: str) -> str:
    """Its line breaks and directives, which keep the code after it on its lines."""
    first, *rest = text.split("\n")
    return "".join("\n" + (line if line.startswith("#") else "") for line in rest)


def _on_one_line(text: str) -> str:
    return re.sub(r"\n(#.*)?", " ", text)


class _Rewriter:
    """Each construct has a method, which takes the match of its first word."""

    def __init__(self, text: str) -> None:
        self.text = text
        # For each open brace, whether it is a namespace's.
        self.scopes: list[bool] = []
        self.statement_start = 0

    def rewritten(self) -> str:
        starts = rf"{_OPAQUE}|__opmill_(\w+?)__|(?<!operator)(<< ?<)|([;{{}}])"
        edits: list[_Edit] = []
        done = 0
        for found in re.finditer(starts, self.text, re.MULTILINE):
            if found[3]:
                self._note_boundary(found)
            elif found.lastindex and found.start() >= done:
                own = getattr(self, f"_{found[1] or 'launch'}")(found)
                edits += own
                done = own[0].end
        pieces, done = [], 0
        for edit in sorted(edits):
            pieces += [self.text[done : edit.start], edit.text]
            done = max(done, edit.end)
        return "".join([*pieces, self.text[done:]])

    def _note_boundary(self, found: re.Match[str]) -> None:
        if found[3] == "{":
            head = self.text[self.statement_start : found.start()]
            self.scopes.append(bool(re.search(r'\bnamespace\b|"C"\s*$', head)))
        elif found[3] == "}":
            del self.scopes[-1:]
        self.statement_start = found.end()

    def _outermost(self, start: int) -> Iterator[re.Match[str]]:
        """The tokens from there that no bracket holds, and the outermost brackets."""
        depth = 0
        for token in _TOKEN.finditer(self.text, start):
            depth -= token[0] in (")", "]", "}")
            if depth <= 0:
                yield token
            depth += token[0] in ("(", "[", "{")

    def _next(self, start: int, *wanted: str) -> re.Match[str]:
        for token in self._outermost(start):
            if token[0] in wanted:
                return token
        raise SyntaxError(
            f"`{wanted[0]}` is missing after `{self.text[start : start + 60].strip()}`"
        )

    def _replaced(self, start: int, end: int, text: str = "") -> list[_Edit]:
        return [_Edit(start, end, text + _lines_of(self.text[start:end]))]

    def _global(self, word: re.Match[str]) -> list[_Edit]:
        edits, opening = self._replaced(*word.span()), self._next(word.end(), "{", ";")
        if opening[0] == ";":
            return edits
        bounds, at = "1024", self.text.find(
            "__opmill_bounds__", self.statement_start, opening.start()
        )
        if at >= 0:
            given = self.text[self._next(at, "(").start() : self._next(at, ")").end()]
            bounds = f"{_SPACE}::max_threads{_on_one_line(given)}"
        staging = f" {_SPACE}::stage(__func__, {bounds}, [=]() mutable {{"
        end = self._next(opening.start(), "}").start()
        return [
            *edits,
            _Edit(opening.end(), opening.end(), staging),
            _Edit(end, end, "});"),
        ]

    def _bounds(self, word: re.Match[str]) -> list[_Edit]:
        return self._replaced(word.start(), self._next(word.end(), ")").end())

    def _launch(self, opening: re.Match[str]) -> list[_Edit]:
        for token in self._outermost(opening.end()):
            if closing := _END_OF_CONFIGURATION.match(self.text, token.start()):
                break
            if token[0] == ";":
                break
        if not closing:
            # The compiler says what is wrong, and where.
            return [_Edit(*opening.span(), opening[0])]
        end = self._next(closing.end(), ")").end()
        configuration = self.text[opening.end() : closing.start()]
        call = f"{self.text[closing.end() : end]}, {_SPACE}::launch_staged({configuration})"
        # A lambda among the arguments may be marked as the device's.
        call = re.sub(r"__opmill_(device|inline)__", "", _on_one_line(call))
        return self._replaced(opening.start(), end, call)

    def _shared(self, word: re.Match[str]) -> list[_Edit]:
        words = (
            r"(?:\b(?:extern|static|volatile|const|__opmill_device__)\s+|"
            + _ATTRIBUTE
            + r"\s*)*$"
        )
        before = re.search(words, self.text[self.statement_start : word.start()])
        start, end = (
            word.start() - len(before[0] if before else ""),
            self._next(word.end(), ";").start(),
        )
        declared = _on_one_line(self.text[start:end])
        is_dynamic = re.search(r"\bextern\b", declared)
        declared = re.sub(
            rf"\b(?:extern|static|__opmill_\w+__)\b|{_ATTRIBUTE}", "", declared
        )
        if not is_dynamic:
            return self._replaced(
                start, end, f"static __attribute__(({_SPACED})) {declared}"
            )
        bound = rf"(&\1)[]\2 = {_SPACE}::DynamicShared()"
        declared = re.sub(r"(\w+)\s*\[\s*\]((?:\s*\[[^\]]*\])*)", bound, declared)
        # Outside a function, the reference is itself a variable that kernels read.
        storage = f"static {self._device_attribute} " if all(self.scopes) else ""
        return self._replaced(start, end, storage + declared)

    _device_attribute = f'__attribute__(({_SPACED}, abi_tag("opmill_device")))'

    def _device(self, word: re.Match[str]) -> list[_Edit]:
        head = self.text[word.end() : word.end() + 400].partition(";")[0] + ";"
        found = _VARIABLE.match(re.sub(_ATTRIBUTE, "", head))
        is_variable = found and not re.search(r"operator|__opmill_shared__", found[0])
        marks = (
            is_variable
            and all(self.scopes)
            or is_variable
            and "static" in self._before(word) + head
        )
        return self._replaced(*word.span(), self._device_attribute if marks else "")

    def _before(self, word: re.Match[str]) -> str:
        return self.text[self.statement_start : word.start()]

    def _inline(self, word: re.Match[str]) -> list[_Edit]:
        head = (
            self._before(word)
            + self.text[word.end() : word.end() + 400].partition("(")[0]
        )
        is_repeated = re.search(r"\b(inline|__inline__|__inline)\b", head)
        return self._replaced(*word.span(), "" if is_repeated else "inline")

    def _assembly(self, word: re.Match[str]) -> list[_Edit]:
        end = self._next(word.end(), ")").end()
        return self._replaced(word.start(), end, f"{_SPACE}::inline_ptx()")

    def _unused(self, word: re.Match[str]) -> list[_Edit]:
        return self._replaced(word.start(), self._next(word.end(), "}").end())
