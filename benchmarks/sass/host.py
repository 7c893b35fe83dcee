"""Makes a package's real host launch its real machine code on a `Device`.

The device takes the emulator's place: the host runs the CUDA kernels' launchers on CPU
tensors, and describes the memory of each call through opmill/emulator/api.h.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int32, c_int64, c_uint32, c_void_p
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import runtime
from runtime import instances, libraries
from runtime.build.library import build_libraries
from runtime.build.recipes import Library, Unit
from runtime.instances import Key
from runtime.loader import instances_in, pointer

from .binary import cubin_of, read_kernel
from .device import Device, machine
from .errors import MachineError

_STAND_IN = Unit(Path(__file__).with_name("cudart.cpp"), "plain")
_INPUT, _IN_OUT = 0, 2


class _Region(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("data", c_void_p),
        ("item_size", c_int64),
        ("ndim", c_int64),
        ("sizes", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("access", c_int32),
    )

    def extent(self) -> int:
        """The bytes from its first element to the end of its last."""
        dims = list(zip(self.sizes[: self.ndim], self.strides[: self.ndim]))
        last = sum((size - 1) * stride for size, stride in dims)
        return (last + 1) * self.item_size if all(size for size, _ in dims) else 0


class _Api(ctypes.Structure):
    _fields_ = (
        ("begin", CFUNCTYPE(None, c_char_p)),
        ("declare", CFUNCTYPE(None, POINTER(_Region))),
        ("synchronize", CFUNCTYPE(None)),
        ("end", CFUNCTYPE(None)),
        ("failed", CFUNCTYPE(ctypes.c_bool)),
    )


class _Configuration(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("shared_bytes", ctypes.c_size_t),
        ("cluster", c_uint32),
    )


_OnLaunch = CFUNCTYPE(None, c_char_p, POINTER(_Configuration), POINTER(c_void_p))
_FindGeneral = CFUNCTYPE(c_void_p, c_int32)


class _Bridge:
    def __init__(self, package: ModuleType, device: Device) -> None:
        self.native, self.ops = package._package._native, package._OPS
        self.device = device
        # C++ cannot pass on an exception of a callback, so it waits here.
        self.error: BaseException | None = None
        self._op = ""
        self._zeroed: set[int] = set()
        self._general: dict[str, Any] = {}
        self._callbacks: list[object] = []
        self._on_general = self._callback(_FindGeneral, self._find_general)

    def attach(self, op: str) -> None:
        source = libraries.kernel_file(self.native.csrc, op, "cuda")
        count = len(libraries.stage_names(source))
        if not (stages := machine().sass_general_stages(self._on_general, count)):
            raise MachineError(f"{op} has too many stages")
        types = dict(_Api._fields_)
        api = _Api(
            begin=self._callback(types["begin"], lambda _: self._begin(op)),
            declare=self._callback(types["declare"], self._declare),
            synchronize=types["synchronize"](lambda: None),
            end=types["end"](lambda: None),
            failed=types["failed"](lambda: self.error is not None),
        )
        self._callbacks.append(api)
        self._set(op, c_void_p(stages), ctypes.byref(api))

    def detach(self, op: str) -> None:
        self._set(op, None, None)

    def find_instance(self, op: str, back_end: str, key: Key) -> int:
        library = self._load(libraries.instances(self.native.csrc, op, "cuda", [key]))
        return instances_in(library, [key])[key]

    def _set(self, op: str, stages: Any, api: Any) -> None:
        self.native.host.opmill_set_emulator(self.native._handles[op], stages, api)

    def _callback(self, kind: Any, function: Callable[..., Any]) -> Any:
        def guarded(*arguments: Any) -> Any:
            try:
                return None if self.error else function(*arguments)
            except BaseException as error:
                self.error = error

        self._callbacks.append(kind(guarded))
        return self._callbacks[-1]

    def _begin(self, op: str) -> None:
        self._op = op
        self._zeroed.clear()
        self.device.forbid_all()

    def _declare(self, reference: Any) -> None:
        region: _Region = reference.contents
        if not (size := region.extent()):
            return
        self.device.allow(region.data, size, writable=region.access != _INPUT)
        arguments = [argument.name for argument in self.ops[self._op].arguments]
        # Only the host's zeroing gives any other tensor its values before a launch.
        if region.access == _IN_OUT and region.name.decode() not in arguments:
            if region.data not in self._zeroed:
                self._zeroed.add(region.data)
                self.device.count_fill(size)

    def _find_general(self, stage: int) -> int:
        if self._op not in self._general:
            library = self._load(libraries.general_cuda(self.native.csrc, self._op))
            stages = pointer(library, "opmill_stages")
            self._general[self._op] = ctypes.cast(stages, POINTER(c_void_p))
        return int(self._general[self._op][stage])

    def _load(self, library: Library) -> ctypes.CDLL:
        (unit,) = library.units
        units = replace(unit, flags=(*unit.flags, "-arch=sm_90")), _STAND_IN
        (path,) = build_libraries([replace(library, units=units, direct=True)])
        loaded = ctypes.CDLL(str(path))
        loaded.sass_on_launch(self._callback(_OnLaunch, partial(self._launch, path)))
        return loaded

    def _launch(self, library: Path, name: bytes, shape: Any, addresses: Any) -> None:
        kernel = read_kernel(cubin_of(library), name.decode())
        (blocks, *grid), (threads, *block) = shape.contents.grid, shape.contents.block
        if {*grid, *block} != {1}:
            raise MachineError("a grid or a block has more than one dimension")
        arguments = [
            ctypes.string_at(addresses[place], size)
            for place, (_, size) in enumerate(kernel.parameters)
        ]
        shared_bytes, cluster = shape.contents.shared_bytes, shape.contents.cluster
        self.device.launch(kernel, blocks, threads, shared_bytes, arguments, cluster)


@contextmanager
def machine_code(package: ModuleType, **policy: Any) -> Iterator[Device]:
    """Inside, the package's ops on CPU tensors run their sm_90 kernels.

    `policy` is for `runtime.instances.override`. The first fault of a kernel is raised
    when the block ends, and no kernel runs after it.
    """
    bridge = _Bridge(package, Device())
    with ExitStack() as stack:
        stack.enter_context(runtime.emulate())
        stack.enter_context(instances.override(**policy))
        stack.enter_context(
            patch.object(bridge.native, "find_instance", bridge.find_instance)
        )
        for op in bridge.native._handles:
            bridge.attach(op)
            stack.callback(bridge.detach, op)
        try:
            yield bridge.device
        finally:
            if bridge.error:
                raise bridge.error
