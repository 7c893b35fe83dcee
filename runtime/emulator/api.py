"""`opmill/emulator/api.h`, for Python."""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


class Access(IntEnum):
    INPUT = 0
    OUTPUT = 1
    IN_OUT = 2
    SCRATCH = 3


class Region(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("item_size", ctypes.c_int64),
        ("ndim", ctypes.c_int64),
        ("sizes", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("access", ctypes.c_int32),
    ]


class Api(ctypes.Structure):
    _fields_ = [
        ("begin", ctypes.CFUNCTYPE(None, ctypes.c_char_p)),
        ("declare", ctypes.CFUNCTYPE(None, ctypes.POINTER(Region))),
        ("synchronize", ctypes.CFUNCTYPE(None)),
        ("end", ctypes.CFUNCTYPE(None)),
        ("failed", ctypes.CFUNCTYPE(ctypes.c_bool)),
    ]

    @classmethod
    def of(cls, library: ctypes.CDLL) -> Api:
        library.opmill_emulator_api.restype = ctypes.POINTER(cls)
        return library.opmill_emulator_api().contents

    def declare_tensor(self, name: str, tensor: Tensor, access: int) -> None:
        array = ctypes.c_int64 * tensor.ndim
        layout = tensor.ndim, array(*tensor.shape), array(*tensor.stride())
        data = tensor.data_ptr()
        self.declare(Region(name.encode(), data, tensor.itemsize, *layout, access))
