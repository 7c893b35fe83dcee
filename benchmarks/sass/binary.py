"""Reads kernels out of a cubin, or out of a shared library that holds one."""

from __future__ import annotations

import ctypes
import io
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from elftools.elf.elffile import ELFFile

from runtime.build import find_nvcc
from runtime.build.recipes import Tools, Unit, recipe_for
from runtime.build.toolchain import cuda_wheel_folders, run_tool

from . import listing
from .errors import MachineError

_INSTALL = "pip install nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm"
_PARAMETER = re.compile(r"Ordinal : (\w+)\s+Offset\s+: (\w+)\s+Size\s+: (\w+)")

Buffer = ctypes.Array[ctypes.c_char]


@dataclass(frozen=True)
class Kernel:
    code: ctypes.Array[listing.Instruction]
    registers: int
    stack_bytes: int
    shared_bytes: int
    # The offset and the size of each, in order.
    parameters: list[tuple[int, int]]
    # By number. Bank 0 is the launch's own.
    banks: dict[int, Buffer]
    # The module's variables and strings, which bank 4 points into.
    variables: Buffer


def compile_cubin(source: Path) -> bytes:
    """A `.cu` file's device code, with the flags of a generated kernel."""
    recipe = recipe_for(Unit(source, "cuda", ("-arch=sm_90",)), Tools())
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        command = [*recipe.command(), "-cubin", str(source), "-o", file.name]
        run_tool(command, f"compiling {source}")
        return Path(file.name).read_bytes()


@cache
def cubin_of(library: Path) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        _cuobjdump("-xelf", "all", str(library), folder=folder)
        (cubin,) = Path(folder).iterdir()
        return cubin.read_bytes()


@cache
def read_kernel(cubin: bytes, name: str) -> Kernel:
    code = _part(_dump(cubin, "-sass"), f"Function : {name}\n", "Function :")
    if not code or "code for sm_90" not in _dump(cubin, "-sass"):
        raise MachineError(f"there is no sm_90 code for {name}")
    usage = _part(_dump(cubin, "-res-usage"), f"Function {name}:\n", "\n")
    used = {key: int(n) for key, n in re.findall(r"(\w+):(\d+)", usage)}
    info = _part(_dump(cubin, "-elf"), f"\n.nv.info.{name}\n", "\n.")
    numbers = sorted([int(n, 16) for n in found] for found in _PARAMETER.findall(info))
    elf = _elf(cubin)
    variables = _section(elf, ".nv.global.init")
    banks = {
        2: _section(elf, f".nv.constant2.{name}"),
        3: _section(elf, ".nv.constant3"),
        4: _addresses(elf, variables),
    }
    return Kernel(
        code=listing.parse(code),
        registers=used["REG"],
        stack_bytes=used["STACK"],
        shared_bytes=used["SHARED"],
        parameters=[(offset, size) for _, offset, size in numbers],
        banks=banks,
        variables=variables,
    )


def _part(text: str, after: str, before: str) -> str:
    return text.partition(after)[2].partition(before)[0]


@cache
def _dump(cubin: bytes, option: str) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        return _cuobjdump(option, file.name)


@cache
def _elf(cubin: bytes) -> ELFFile:
    return ELFFile(io.BytesIO(cubin))


def _section(elf: ELFFile, name: str) -> Buffer:
    section = elf.get_section_by_name(name)
    data = section.data() if section else b""
    return ctypes.create_string_buffer(data, len(data))


def _addresses(elf: ELFFile, variables: Buffer) -> Buffer:
    """Bank 4, as the driver would fill it in."""
    bank = _section(elf, ".nv.constant4")
    relocations = elf.get_section_by_name(".rela.nv.constant4")
    for relocation in relocations.iter_relocations() if relocations else ():
        symbol = elf.get_section_by_name(".symtab").get_symbol(relocation["r_info_sym"])
        if symbol["st_shndx"] == elf.get_section_index(".nv.global.init"):
            offset = symbol["st_value"] + relocation["r_addend"]
            slot = ctypes.c_uint64.from_buffer(bank, relocation["r_offset"])
            slot.value = ctypes.addressof(variables) + offset
        elif symbol.name != "__assertfail":
            raise MachineError(f"unknown symbol {symbol.name}")
    return bank


def _cuobjdump(*arguments: str, folder: str | None = None) -> str:
    nvcc = find_nvcc()
    folders = [home / "bin" for home in cuda_wheel_folders()]
    folders += [nvcc.parent] if nvcc else []
    path = os.pathsep.join([*map(str, folders), *os.get_exec_path()])
    # It runs nvdisasm, which it looks for on PATH.
    for tool in ("cuobjdump", "nvdisasm"):
        if not shutil.which(tool, path=path):
            raise MachineError(f"{tool} was not found. Try `{_INSTALL}`.")
    done = subprocess.run(
        ["cuobjdump", *arguments],
        capture_output=True,
        text=True,
        cwd=folder,
        env=os.environ | {"PATH": path},
    )
    if done.returncode != 0:
        raise MachineError(f"cuobjdump failed: {done.stderr.strip()}")
    return done.stdout + done.stderr
