"""Users' names and text, made safe for C++."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from codegen.emit.c_library import is_in_c_library
from codegen.formula.op import Op

_RESERVED = frozenset("""
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t
    char16_t char32_t class compl concept const const_cast consteval constexpr constinit
    continue co_await co_return co_yield decltype default delete do double dynamic_cast
    else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected
    public register reinterpret_cast requires return short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true try
    typedef typeid typename typeof union unsigned using virtual void volatile wchar_t
    while xor xor_eq restrict
    assert errno stdin stdout stderr linux unix offsetof alloca complex major minor
    assert_perror isascii issubnormal toascii
    setjmp sigsetjmp va_arg va_start va_end math_errhandling sched_priority h_errno I
    threadIdx blockIdx blockDim gridDim warpSize int64_t size_t
    std at c10 torch opmill math serial bisect main kNan kInfinity kLanes
    """.split())
# Shapes of name that system headers use for macros, and we for our types.
_MACRO_LIKE = re.compile(
    r"[A-Z].|(sa|si|st|sigev|d|s6|h)_(?!\d)|cuda|cu[A-Z]|pthread_|[bl]e\d\dtoh$"
    r"|hto[bl]e\d\d$|strn?dupa$|timer(add|sub|cmp|clear|isset)$"
)


def identifier(name: str) -> str:
    word = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") or "value"
    if word.isupper() and "_" in word:
        word = word.lower()  # With an underscore added, it could be an include guard.
    if word[0].isdigit():
        word = f"n{word}"
    return f"{word}_" if word in _RESERVED or _MACRO_LIKE.match(word) else word


def global_name(name: str) -> str:
    """The C++ name of an op or its namespace: the user's own, unless C++ has taken it."""
    return (
        name if name == "opmill" or identifier(name) == name.strip("_") else f"{name}_"
    )


def namespace_name(name: str) -> str:
    """A namespace stands in the global scope, beside the C library."""
    return f"{name}_" if is_in_c_library(name) else global_name(name)


class Identifiers:
    """Hands out distinct identifiers, as near as can be to the names wished for."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)

    def copy(self) -> Identifiers:
        return Identifiers(self._taken)

    def new(self, wish: str) -> str:
        first = word = identifier(wish)
        number = 1
        while word in self._taken:
            number += 1
            word = f"{first.rstrip('_')}_{number}"
            word += "_" if first.endswith("_") else ""
        self._taken.add(word)
        return word


def op_namespace(op: Op) -> str:
    """The C++ namespace of an op's generated units. Op names are distinct in a file."""
    return f"op_{op.name}"


def string_literal(text: str) -> str:
    plain = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    body = "".join(plain).replace("\\042", '\\"').replace("\\134", "\\\\")
    # Two question marks could start a trigraph.
    return '"' + re.sub(r"(?<=\?)\?", r"\\?", body) + '"'


def comment(text: str) -> str:
    """`text` as line comments. None can run on into the next line, or steer a tool."""
    lines = (
        "".join(c if c.isprintable() else " " for c in s) for s in text.splitlines()
    )
    ends = (re.sub(r"(\\|\?\?/)$", r"\1.", line.rstrip()) for line in lines)
    text = "\n".join(f"// {line}".rstrip() for line in ends)
    return text.replace("clang-format", "clang format")


def number_literal(value: bool | int | float) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return "INT64_MIN" if value == -(2**63) else str(value)
    if math.isnan(value):
        return "kNan"
    return repr(value).replace("inf", "kInfinity")
