"""Joins a package's libraries to the host, and answers what the host asks of Python.

A package has one *binding*, which depends on its signatures alone, and for each op a library
without torch. Wheels hold a copy of this module.
"""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Sequence
from ctypes import CDLL, c_void_p
from functools import partial

from runtime import instances
from runtime.instances import Key
from runtime.ops.callbacks import token_for
from runtime.ops.torch_private import shared


def pointer(library: CDLL, function: str, *arguments: object) -> c_void_p:
    """What an exported function returns."""
    call = library[function]
    call.restype = c_void_p
    return c_void_p(call(*arguments))


def instances_in(library: CDLL, keys: Sequence[Key]) -> dict[Key, int]:
    """The address of each instance, in a library that was built for these keys."""
    functions = ctypes.cast(
        pointer(library, "opmill_instances"), ctypes.POINTER(c_void_p)
    )
    return dict(zip(keys, functions[: len(keys)]))


def recycling_hosts() -> list[CDLL]:
    """Every host of the process, those of wheels too. All use the first one's recycler."""
    return shared("recycling_hosts", list)


def prepare_host(host: CDLL) -> CDLL:
    host.opmill_register.restype = ctypes.c_char_p
    instances.attach(host)
    recycling_hosts().append(host)
    host.opmill_use_recycler(pointer(recycling_hosts()[0], "opmill_recycler"))
    return host


class Loader(ABC):
    def __init__(self, host: CDLL, binding: CDLL, ops: dict[str, CDLL]) -> None:
        self.host, self.binding, self._ops = host, binding, ops
        self._places = {op: place for place, op in enumerate(ops)}
        self._handles: dict[str, c_void_p] = {}

    @abstractmethod
    def cuda_libraries(self, op: str) -> Sequence[CDLL]:
        """The op's general CUDA kernels, and the library that finds torch's stream."""

    @abstractmethod
    def find_instance(self, op: str, back_end: str, key: Key) -> int | None:
        """The instance's address, or None to leave its key to the general instance."""

    def register(self, op: str) -> None:
        if op not in self._handles:
            self._handles[op] = pointer(
                self.host,
                "opmill_bind",
                pointer(self.binding, "opmill_wrappers", self._places[op]),
                pointer(self._ops[op], "opmill_op"),
                pointer(self._ops[op], "opmill_stages"),
                ctypes.c_int64(token_for(partial(self.serve, op))),
            )
        if error := self.host.opmill_register(self._handles[op]):
            raise RuntimeError(f"{op} cannot be registered: {error.decode()}")

    def unregister(self, op: str) -> None:
        self.host.opmill_unregister(self._handles[op])

    def serve(self, op: str, request: str) -> None:
        match request.split():
            case ["cuda"]:
                self.load_cuda(op)
            case [back_end, "instance", address]:
                find = partial(self.find_instance, op, back_end)
                wanted = instances.Request.from_address(int(address))
                instances.serve(wanted, self, op, back_end, find)
            case _:
                raise ValueError(f"{op}: the host asked for {request!r}")

    def load_cuda(self, op: str) -> None:
        kernels, stream = self.cuda_libraries(op)
        stages = pointer(kernels, "opmill_stages")
        self.host.opmill_set_cuda(self._handles[op], stages, stream.opmill_cuda_stream)
