"""Parses cuobjdump's listing of a kernel into the structs of machine/kernel.h."""

from __future__ import annotations

import ctypes
import re
from ctypes import POINTER, c_bool, c_char_p, c_int32, c_int64
from enum import IntEnum

from .errors import MachineError

_ZERO, _TRUE = 255, 327
_FIRST = {"R": 0, "UR": 256, "P": 320, "UP": 328, "B": 336}
_FIXED = {"RZ": _ZERO, "URZ": _ZERO, "PT": _TRUE, "UPT": _TRUE}

# The text, and then the low and the high word of the encoding.
_LINE = re.compile(r"/\*\w{4,}\*/ +([^;]+?) *; +/\* (0x\w+) \*/\s+/\* (0x\w+) \*/")
_REGISTER = re.compile(r"(U?RZ|U?PT|(U?[RP]|B)(\d+))(?:\.(\w+))?")
_MEMORY = re.compile(r"(?:desc\[UR\d+\]|c\[(0x\w+)\])?\[(.+)\]")
_FLOAT = re.compile(r"[-+]?(\d+(\.\d+)?(e[-+]\d+)?|INF|[QS]NAN)")
_INTEGER = re.compile(r"-?0x\w+")


class Kind(IntEnum):
    REGISTER = 0
    PREDICATE = 1
    INTEGER = 2
    FLOAT = 3
    CONSTANT = 4
    ADDRESS = 5
    NAME = 6


class Operand(ctypes.Structure):
    _fields_ = (
        *((name, c_int32) for name in ("kind", "number", "uniform", "bank")),
        ("value", c_int64),
        *((name, c_bool) for name in ("negated", "inverted", "absolute")),
        ("suffix", c_char_p),
    )


class Instruction(ctypes.Structure):
    _fields_ = (
        ("text", c_char_p),
        ("name", c_char_p),
        ("guard", Operand),
        ("operands", POINTER(Operand)),
        ("operand_count", c_int32),
        ("stall", c_int32),
        ("write_scoreboard", c_int32),
        ("read_scoreboard", c_int32),
        ("waits_for", c_int32),
    )


def parse(listing: str) -> ctypes.Array[Instruction]:
    lines = _LINE.findall(listing)
    code = [
        _instruction(text, int(low, 16), int(high, 16)) for text, low, high in lines
    ]
    return (Instruction * len(code))(*code)


def _instruction(text: str, low: int, high: int) -> Instruction:
    # `.reuse` only spares a read of the register file.
    words = re.findall(r"[^, ]+", text.replace(".reuse", "").replace("] [", "]["))
    guard = words.pop(0)[1:] if words[0].startswith("@") else "PT"
    try:
        operands = [_operand(word, low >> 32) for word in (guard, *words[1:])]
    except ValueError as error:
        raise MachineError(f"unknown operand {error}, in `{text}`") from None
    control = high >> 41
    return Instruction(
        text=text.encode(),
        name=words[0].encode(),
        guard=operands.pop(0),
        operands=(Operand * len(operands))(*operands),
        operand_count=len(operands),
        stall=control & 15,
        write_scoreboard=control >> 5 & 7,
        read_scoreboard=control >> 8 & 7,
        waits_for=control >> 11 & 63,
    )


def _operand(word: str, immediate: int) -> Operand:
    operand = Operand(number=_ZERO, uniform=_ZERO, suffix=b"")
    if _INTEGER.fullmatch(word):
        operand.kind, operand.value = Kind.INTEGER, int(word, 16)
        return operand
    if _FLOAT.fullmatch(word):
        # The text would lose a NaN's payload.
        operand.kind, operand.value = Kind.FLOAT, immediate
        return operand
    operand.negated, operand.inverted = word[0] == "-", word[0] in "~!"
    operand.absolute = "|" in word
    bare = word.lstrip("-~!").replace("|", "")
    if memory := _MEMORY.fullmatch(bare):
        operand.kind = Kind.CONSTANT if memory[1] else Kind.ADDRESS
        operand.bank = int(memory[1] or "0", 16)
        for term in memory[2].split("+"):
            _add_term(operand, term)
    elif _REGISTER.fullmatch(bare):
        is_predicate = bare.startswith(("P", "UP"))
        operand.kind = Kind.PREDICATE if is_predicate else Kind.REGISTER
        operand.number, operand.suffix = _register(bare)
    else:
        operand.kind, operand.suffix = Kind.NAME, word.encode()
    return operand


def _add_term(address: Operand, term: str) -> None:
    if _INTEGER.fullmatch(term):
        address.value = int(term, 16)
    elif term.startswith("U"):
        address.uniform, _ = _register(term)
    else:
        address.number, address.suffix = _register(term)


def _register(word: str) -> tuple[int, bytes]:
    if not (found := _REGISTER.fullmatch(word)):
        raise ValueError(word)
    name, file, place, suffix = found.groups("")
    return (_FIRST[file] + int(place) if file else _FIXED[name]), suffix.encode()
