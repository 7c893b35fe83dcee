"""Decides which instances of an op's stages are compiled. See opmill/instance.h.

The host asks here the first time that a launch has a new key, and remembers the answer.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

DEFAULT_CAP = 64
_MAX_OPERANDS = 64
# The enums of opmill/dtype.h and opmill/instance.h.
_DTYPES = (
    "Bool UInt8 Int8 Int16 Int32 Int64 UInt16 UInt32 Float8E4M3 Float8E5M2 Float8E8M0 "
    "Float16 BFloat16 Float32 Float64 Bits8 Bits16 Bits32 Bits64"
).split()
_SIDES = ("Looped", "Kept")
_STRIDES = ("Any", "Zero", "One")


class OperandKey(NamedTuple):
    dtype: str
    stride: str
    present: bool


class Key(NamedTuple):
    """An `opmill::Key`, with the number of its stage."""

    stage: int
    wide: bool
    fits_32_bits: bool
    inner: str
    length: int
    blocking: int
    loops: tuple[int, ...]
    operands: tuple[OperandKey, ...]

    def plain(self) -> tuple[Any, ...]:
        """Equal to the key, and with a `repr` that is a literal."""
        return *self[:-1], tuple(map(tuple, self.operands))

    @staticmethod
    def from_plain(plain: tuple[Any, ...]) -> Key:
        operands = tuple(OperandKey(*operand) for operand in plain[-1])
        return Key(*plain)._replace(operands=operands)

    def describe(self) -> str:
        present = [operand for operand in self.operands if operand.present]
        words = list(dict.fromkeys(operand.dtype.lower() for operand in present))
        words.append("strided" if any(o.stride == "Any" for o in present) else "dense")
        words += ["blocked"] * (self.blocking > 0)
        words += ["across rows"] * (self.inner == "Kept" and not self.blocking)
        words += [f"rows of {self.length}"] * (self.length > 0)
        words += [f"loops of {size}" for size in dict.fromkeys(self.loops) if size]
        words += ["64-bit offsets"] * (not self.fits_32_bits)
        return ", ".join(words)


class Request(ctypes.Structure):
    """The first fields of `Instance` in runtime/host/instances.h."""

    _fields_ = (
        ("function", ctypes.c_void_p),
        ("stage", ctypes.c_int32),
        ("operand_count", ctypes.c_int32),
        ("general", ctypes.c_bool),
        ("wide", ctypes.c_bool),
        ("fits_32_bits", ctypes.c_bool),
        ("inner", ctypes.c_uint8),
        ("length", ctypes.c_uint8),
        ("blocking", ctypes.c_uint8),
        ("loops", ctypes.c_uint8 * 4),
        ("operands", ctypes.c_uint8 * 3 * _MAX_OPERANDS),
    )

    def key(self) -> Key:
        operands = tuple(
            OperandKey(_DTYPES[dtype], _STRIDES[stride], bool(present))
            for dtype, stride, present in self.operands[: self.operand_count]
        )
        facts = self.stage, self.wide, self.fits_32_bits, _SIDES[self.inner]
        return Key(*facts, self.length, self.blocking, tuple(self.loops), operands)


class Reached(NamedTuple):
    op: str
    back_end: str
    key: Key
    # False if the general instance served it.
    specialised: bool


@dataclass
class Policy:
    cap: int
    allows_32_bits: bool = True
    # The keys that may have an instance, if not all may.
    only: Container[Key] | None = None
    # Only under `override`.
    reached: list[Reached] | None = None
    # For each op and back end, the keys that count towards the cap.
    admitted: dict[object, set[Key]] = field(default_factory=lambda: defaultdict(set))

    @property
    def is_strict(self) -> bool:
        """Whether an instance that fails to compile raises, as it must in a test."""
        return self.reached is not None


_lock = threading.RLock()
_hosts: list[ctypes.CDLL] = []
_policies: list[Policy] = []


def policy() -> Policy:
    with _lock:
        if not _policies:
            setting = os.environ.get("OPMILL_INSTANCES", "").strip()
            if setting and not setting.isdecimal():
                raise ValueError(
                    f"OPMILL_INSTANCES must be a whole number from 0 up, not {setting!r}"
                )
            _policies.append(Policy(int(setting or DEFAULT_CAP)))
        return _policies[-1]


def attach(host: ctypes.CDLL) -> None:
    """Keeps a host library in step with the policy."""
    with _lock:
        _hosts.append(host)
        _configure()


def _configure() -> None:
    for host in _hosts:
        host.opmill_configure_instances(policy().cap > 0, policy().allows_32_bits)


@contextmanager
def override(
    cap: int = DEFAULT_CAP,
    *,
    allows_32_bits: bool = True,
    compiles: bool = True,
    only: Container[Key] | None = None,
) -> Iterator[list[Reached]]:
    """For tests and tools: another policy for the whole process, from a count of zero.

    Yields a list that gains each key the first time that a call reaches it. Without
    `compiles` the keys are only listed, and the general instance serves them. So it does
    for those that `only` lacks.
    """
    reached: list[Reached] = []
    own = Policy(cap, allows_32_bits, only if compiles else (), reached)
    with _lock:
        policy()
        _policies.append(own)
        _configure()
    try:
        yield reached
    finally:
        with _lock:
            _policies[:] = [other for other in _policies if other is not own]
            _configure()


def serve(
    request: Request,
    owner: object,
    op: str,
    back_end: str,
    find: Callable[[Key], int | None],
) -> None:
    """Answers the host. `find` gives the address of a key's instance, if it can."""
    key, current = request.key(), policy()
    with _lock:
        admitted = current.admitted[owner, op, back_end]
        has_room = key in admitted or len(admitted) < current.cap
        wanted = has_room and (current.only is None or key in current.only)
        if wanted:
            admitted.add(key)
    try:
        request.function = find(key) if wanted else None
    finally:
        if not request.function:
            admitted.discard(key)
    if current.reached is not None:
        current.reached.append(Reached(op, back_end, key, bool(request.function)))
