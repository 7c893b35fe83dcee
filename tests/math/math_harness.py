"""Builds the headers into a library for one instruction set, and calls into it."""

import ctypes
import platform
import shutil
import struct
import subprocess
from pathlib import Path

import torch
from primitive_samples import dtypes

from codegen.ir.primitive import Typing
from codegen.ir.primitives import MATH_ROWS

HERE = Path(__file__).parent
INCLUDE = HERE.parents[1] / "runtime" / "include"
FLAGS = "-std=c++17 -O2 -fno-math-errno -ffp-contract=off -Wall -Wextra -Werror".split()
_AVX2 = ["-mavx2", "-mfma", "-mf16c", "-mbmi2"]
ISA_FLAGS = {
    "generic": [],
    "avx2": _AVX2,
    "avx512": [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"],
    "neon": [],
}
KINDS = {
    torch.bool: "bool",
    torch.int64: "int64_t",
    torch.float32: "float",
    torch.float64: "double",
}
CPP_ROWS = [
    (key, dtype) for key, row in MATH_ROWS.items() if row.cpp for dtype in dtypes(key)
]


def can_run(isa):
    if isa == "neon":
        tools = shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")
        return bool(tools) and platform.machine() != "aarch64"
    capability = torch.backends.cpu.get_cpu_capability().lower()
    return isa in ("generic", capability) or (isa, capability) == ("avx2", "avx512")


def result_dtype(key, dtype):
    gives_bool = MATH_ROWS[key].typing in (Typing.COMPARE, Typing.PREDICATE)
    return torch.bool if gives_bool else dtype


def rows_source(macro):
    """A call of `macro(name, result type, operand type, operand count, C++)` for each row."""
    lines = []
    for key, dtype in CPP_ROWS:
        row = MATH_ROWS[key]
        cpp = (dtype == torch.int64 and row.cpp_int) or row.cpp
        body = cpp.format(**dict(zip(row.operands, "abc")))
        types = f"{KINDS[result_dtype(key, dtype)]}, {KINDS[dtype]}"
        lines.append(f"{macro}({key}, {types}, {len(row.operands)}, {body})\n")
    return "".join(lines)


class Harness:
    """Every function takes a list of buffers and an element count."""

    def __init__(self, isa, folder):
        (folder / "rows.inc").write_text(rows_source("ROW"))
        binary = folder / "harness"
        command = [*FLAGS, *ISA_FLAGS[isa], f"-I{INCLUDE}", f"-I{folder}", "-o", binary]
        command.append(HERE / "harness.cpp")
        self.server = None
        if isa == "neon":
            compiler = ["aarch64-linux-gnu-g++", "-rdynamic", HERE / "serve.cpp"]
            subprocess.run([*compiler, *command], check=True)
            qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", binary]
            self.server = subprocess.Popen(
                qemu, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        else:
            subprocess.run(["g++", "-shared", "-fPIC", *command], check=True)
            self.library = ctypes.CDLL(str(binary))
        self.lanes = int(self.call("lanes", torch.zeros(1, dtype=torch.int64)))

    def close(self):
        if self.server:
            self.server.communicate()

    def call(self, name, out, *inputs, count=0):
        buffers = [out, *inputs]
        if self.server:
            self.server.stdin.write(
                struct.pack("64sqq", name.encode(), count, len(buffers))
            )
            for buffer in buffers:
                self.server.stdin.write(struct.pack("q", buffer.nbytes))
                self.server.stdin.write(
                    ctypes.string_at(buffer.data_ptr(), buffer.nbytes)
                )
            self.server.stdin.flush()
            reply = self.server.stdout.read(out.nbytes)
            assert len(reply) == out.nbytes
            ctypes.memmove(out.data_ptr(), reply, out.nbytes)
        else:
            pointers = (ctypes.c_void_p * len(buffers))(
                *[b.data_ptr() for b in buffers]
            )
            getattr(self.library, name)(pointers, ctypes.c_int64(count))
        return out

    def map(self, name, dtype, *inputs):
        """Applies an elementwise function, padding the inputs to whole vectors."""
        count = len(inputs[0])
        padded = [torch.cat([x, x[:1].expand(-count % self.lanes)]) for x in inputs]
        out = torch.empty(len(padded[0]), dtype=dtype)
        return self.call(name, out, *padded, count=len(out))[:count]

    def row(self, form, key, *operands):
        dtype = operands[0].dtype
        return self.map(
            f"{form}_{key}_{KINDS[dtype]}", result_dtype(key, dtype), *operands
        )


def assert_same(actual, expected, *inputs):
    """Equal down to the sign of zero. Any NaN equals any other."""
    assert actual.dtype == expected.dtype
    if actual.is_floating_point():
        actual, expected = actual.double(), expected.double()
        same = (actual == expected) & (actual.signbit() == expected.signbit())
        same |= actual.isnan() & expected.isnan()
    else:
        same = actual == expected
    assert same.all(), [x[~same][:4].tolist() for x in (*inputs, actual, expected)]


def ulps(actual, exact):
    """The error in units of the last place; infinite where NaN is on one side only."""
    limits = torch.finfo(actual.dtype)
    agree = (actual == exact.to(actual.dtype)) | (actual.isnan() & exact.isnan())
    # An infinity counts as the number after the largest.
    top = 2.0**128 if actual.dtype == torch.float32 else limits.max
    actual, exact = actual.double().clamp(-top, top), exact.clamp(-top, top)
    binade = exact.abs().clamp(limits.tiny, limits.max).frexp().exponent - 1
    error = (actual - exact).abs() / (torch.exp2(binade.double()) * limits.eps)
    return error.nan_to_num(torch.inf, torch.inf).masked_fill(agree, 0)
