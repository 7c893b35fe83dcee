"""A modelled GPU that runs kernels on this process's memory. The work is in machine/."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from ctypes import POINTER, byref, c_double, c_int32, c_int64, c_uint64, c_void_p
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from torch import Tensor

from runtime.build import Unit, build_library

from .binary import Kernel
from .errors import MachineError
from .listing import Instruction

_HERE = Path(__file__).parent
_FIRST_PARAMETER = 0x210
_RESERVED_SHARED_BYTES = 1024
_SECTOR_BYTES = 32
_BANKS = 5


class _Bank(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_int64))


class _Launch(ctypes.Structure):
    _fields_ = (
        ("code", POINTER(Instruction)),
        ("instruction_count", c_int32),
        ("registers", c_int32),
        ("stack_bytes", c_int32),
        ("shared_bytes", c_int32),
        ("blocks", c_int32),
        ("threads", c_int32),
        ("cluster", c_int32),
        ("banks", _Bank * _BANKS),
    )


class _Cost(ctypes.Structure):
    _fields_ = (
        ("warp_instructions", c_int64),
        ("dram_bytes", c_int64),
        ("requested_sectors", c_int64),
        ("requested_bytes", c_int64),
        ("bytes_in_128_bits", c_int64),
        ("issue_us", c_double),
        ("model_us", c_double),
    )


@dataclass(frozen=True)
class Cost:
    """Of some launches. `registers` is the most that any of them has."""

    registers: int = 0
    launches: int = 0
    warp_instructions: int = 0
    dram_bytes: int = 0
    requested_sectors: int = 0
    requested_bytes: int = 0
    bytes_in_128_bits: int = 0
    issue_us: float = 0
    model_us: float = 0

    def __add__(self, other: Cost) -> Cost:
        registers, *sums = zip(astuple(self), astuple(other))
        return Cost(max(registers), *map(sum, sums))

    @property
    def sector_use(self) -> float:
        """The share of the requested sectors' bytes that the requests wanted."""
        return self.requested_bytes / max(self.requested_sectors * _SECTOR_BYTES, 1)

    @property
    def share_in_128_bits(self) -> float:
        return self.bytes_in_128_bits / max(self.requested_bytes, 1)


@cache
def machine() -> ctypes.CDLL:
    sources = [*sorted(_HERE.glob("machine/*.cpp")), _HERE / "general.cpp"]
    # Without trapping math, a comparison of floats can become vector code.
    flags = ("-O3", "-fno-trapping-math")
    units = [Unit(source, "cpu", flags) for source in sources]
    library = ctypes.CDLL(str(build_library("sass", units, with_torch=False)))
    library.sass_open.restype = library.sass_general_stages.restype = c_void_p
    library.sass_launch.restype = ctypes.c_char_p
    library.sass_microseconds_to_move.restype = c_double
    return library


def microseconds_to_move(count: int) -> float:
    """For so many bytes, at the full bandwidth of DRAM."""
    return float(machine().sass_microseconds_to_move(c_int64(count)))


class Device:
    """Its cache starts empty, and keeps what one launch leaves for the next."""

    def __init__(self) -> None:
        self.cost = Cost()
        self._memory = c_void_p(machine().sass_open())
        weakref.finalize(self, machine().sass_close, self._memory)

    def allow(self, address: int, size: int, *, writable: bool) -> None:
        """A kernel that touches any other memory is an error."""
        ends = c_uint64(address), c_uint64(address + size)
        machine().sass_allow(self._memory, *ends, writable)

    def forbid_all(self) -> None:
        machine().sass_forbid_all(self._memory)

    def run(
        self,
        kernel: Kernel,
        blocks: int,
        threads: int,
        *values: Any,
        shared_bytes: int = 0,
    ) -> None:
        """`launch`, with dense tensors and ctypes numbers for arguments."""
        arguments = []
        for value in values:
            if isinstance(value, Tensor):
                self.allow(value.data_ptr(), value.nbytes, writable=True)
                value = c_void_p(value.data_ptr())
            arguments.append(bytes(value))
        self.launch(kernel, blocks, threads, shared_bytes, arguments)

    def count_fill(self, size: int) -> None:
        """A kernel of torch's that zeroes so many bytes, taken to be bound by memory."""
        time = microseconds_to_move(size)
        self.cost += Cost(launches=1, dram_bytes=size, model_us=time)

    def launch(
        self,
        kernel: Kernel,
        blocks: int,
        threads: int,
        shared_bytes: int,
        arguments: Sequence[bytes],
        cluster: int = 1,
    ) -> None:
        constants = bytearray(_FIRST_PARAMETER)
        for (offset, size), value in zip(kernel.parameters, arguments, strict=True):
            constants = constants.ljust(_FIRST_PARAMETER + offset, b"\0")
            constants += value.ljust(size, b"\0")
        own = ctypes.create_string_buffer(bytes(constants), len(constants) + 16)
        launch = _Launch(
            code=kernel.code,
            instruction_count=len(kernel.code),
            registers=kernel.registers,
            stack_bytes=kernel.stack_bytes,
            shared_bytes=max(kernel.shared_bytes, _RESERVED_SHARED_BYTES)
            + shared_bytes,
            blocks=blocks,
            threads=threads,
            cluster=cluster,
        )
        for number, bank in (kernel.banks | {0: own}).items():
            launch.banks[number] = _Bank(ctypes.addressof(bank), len(bank))
        variables = kernel.variables
        self.allow(ctypes.addressof(variables), len(variables), writable=False)
        cost = _Cost()
        if fault := machine().sass_launch(
            self._memory, byref(launch), own, byref(cost)
        ):
            raise MachineError(fault.decode(errors="replace"))
        figures = {name: getattr(cost, name) for name, *_ in cost._fields_}
        self.cost += Cost(kernel.registers, launches=1, **figures)
