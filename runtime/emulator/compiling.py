"""Compiles a hand-written source for the emulator, or says what it lacks for it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from runtime.build.errors import BuildError
from runtime.build.recipes import INCLUDE_DIRECTORY
from runtime.build.toolchain import run_tool
from runtime.emulator.translation import translate

# The prelude declares what these would, so empty files stand in for them.
_IN_THE_PRELUDE = """
    cuda.h cuda_runtime.h cuda_runtime_api.h cuda_fp16.h cuda_bf16.h cuda_fp16.hpp
    cuda_bf16.hpp device_launch_parameters.h device_functions.h device_atomic_functions.h
    driver_types.h math_constants.h vector_functions.h vector_types.h
    cooperative_groups.h cooperative_groups/reduce.h
    cub/cub.cuh cub/util_type.cuh cub/version.cuh cub/block/block_reduce.cuh
    cub/block/block_scan.cuh cub/warp/warp_reduce.cuh
    thrust/pair.h
    torch/all.h torch/extension.h torch/python.h torch/script.h torch/torch.h
""".split()
# Of torch's CUDA headers, these need no CUDA library. The prelude replaces the others.
_TORCHS_OWN = ("CUDAAlgorithm.h", "CUDAMathCompat.h")
# A CPU build of torch lacks these old names.
_RENAMED = {
    "THC/THCAtomics.cuh": "ATen/cuda/Atomic.cuh",
    "THC/THCDeviceUtils.cuh": "ATen/cuda/DeviceUtils.cuh",
}
_MOST_MISSING_HEADERS = 24
# What the CUDA toolkit and the libraries beside it are included by.
_OF_CUDA = re.compile(
    r"(cuda|cub|thrust|cutlass|cute|cooperative_groups|crt|nvtx3)/"
    r"|(cuda_(fp|pipe|prof|occ|awb)|cu(blas|dnn|fft|rand|solver|sparse|Complex)|nv(rtc|To|ml)|nccl|mma\.|sm_|texture_|library_types)"
)
_MISSING_HEADER = re.compile(r"^(.+?):(\d+):\d+: fatal error: (.+): No such file", re.M)
_ERROR = re.compile(r"^(.+?):(\d+):\d+: error: (.*)", re.M)
_UNKNOWN_NAME = re.compile(
    r"'(?P<name>[\w:]+)' (?:was not declared|has not been declared|does not name a"
    r"|is not a (?:member of|namespace)|in namespace|that depend on a template)"
    r"|no member named '(?P<member>\w+)'"
)
_CUDA_NAME = re.compile(
    r"__\w|cu(da|blas|dnn|fft|solver|sparse)?[A-Z]|curand|CU(DA|DART|BLAS)_|nv(cuda|_|tx)"
    r"|tex\dD|surf\dD|atomic[A-Z]|make_[a-z]+\d$|clock64$"
    r"|(cub|cg|cooperative_groups|thrust|cutlass|cute|wmma|(at::|c10::)?cuda)\b"
    r"|(erfc?inv|erfcx|normcdfinv|r?norm[34]d|rhypot)f?$"
)
_CUDA_OWNER = re.compile(r"\b(cub|cooperative_groups|cg|cuda|cudaDeviceProp)\b")


class Unsupported(BuildError):
    """A source uses a part of CUDA that the emulator does not have."""


def compile_source(
    command: Sequence[str], source: Path, unit: Path, output: Path
) -> str:
    """`unit` includes `source`, after the prelude."""
    stand_ins = output.with_suffix(".headers")
    _write_stand_ins(stand_ins)
    # In the C locale, the compiler's messages are the ones that this module reads.
    command = ["env", "LC_ALL=C", *command, f"-I{stand_ins}"]
    doing, expanded = f"compiling {source} for the emulator", output.with_suffix(".ii")
    lacking = _preprocess(
        [*command, "-E", str(unit), "-o", str(expanded)], stand_ins, doing
    )
    own = (str(INCLUDE_DIRECTORY), str(output.parent))
    try:
        translation = translate(
            expanded.read_text("utf-8", "surrogateescape"),
            lambda file: not file.startswith(own),
        )
    except SyntaxError as error:
        raise BuildError(f"{doing} failed: {error}") from None
    expanded.write_text(translation.text, "utf-8", "surrogateescape")
    try:
        return run_tool(
            [*command, "-x", "c++-cpp-output", "-c", str(expanded), "-o", str(output)],
            doing,
        )
    except BuildError as error:
        names = list(_unknown_names(str(error)))
        if not (lacking or names or "opmill: inline PTX" in str(error)):
            raise
        lacking += [
            ("inline PTX", f"{file}:{line}") for file, line in translation.assembly
        ]
        raise Unsupported(_listing(source, [*lacking, *names], str(error))) from None


def _write_stand_ins(folder: Path) -> None:
    import torch

    home = Path(torch.__file__).with_name("include")
    torchs = [*home.glob("c10/cuda/*.h"), *home.glob("ATen/cuda/*.h")]
    replaced = (p.relative_to(home) for p in torchs if p.name not in _TORCHS_OWN)
    for name in (*_IN_THE_PRELUDE, *map(str, replaced)):
        _write(folder / name)
    for old, new in _RENAMED.items():
        _write(folder / old, f"#include <{new}>\n")


def _write(path: Path, text: str = "") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _preprocess(
    command: Sequence[str], stand_ins: Path, doing: str
) -> list[tuple[str, str]]:
    """Returns CUDA's headers that it had to do without. A source may well not use them."""
    lacking: list[tuple[str, str]] = []
    while True:
        try:
            run_tool(command, doing)
            return lacking
        except BuildError as error:
            missing = _MISSING_HEADER.search(str(error))
            if not missing or len(lacking) == _MOST_MISSING_HEADERS:
                raise
            file, line, header = missing.groups()
            if not _OF_CUDA.match(header) or ".." in header:
                raise BuildError(
                    f"{file}:{line}: there is no header {header}; list its folder "
                    "under `include_dirs`"
                ) from None
            lacking.append((f"<{header}>", f"{file}:{line}"))
            _write(stand_ins / header)


def _unknown_names(messages: str) -> Iterator[tuple[str, str]]:
    """Those that look like CUDA's. Any other is the source's own mistake."""
    for file, line, message in _ERROR.findall(messages):
        if unknown := _UNKNOWN_NAME.search(message):
            name = unknown["name"] or unknown["member"]
            owner = _CUDA_OWNER.search(
                message.replace(f"'{name}'", "").partition("; did")[0]
            )
            if owner or _CUDA_NAME.match(name):
                yield f"{owner[0]}::{name}" if owner else name, f"{file}:{line}"


def _listing(source: Path, lacking: Iterable[tuple[str, str]], messages: str) -> str:
    places: dict[str, str] = {}
    for what, place in lacking:
        places.setdefault(what, place)
    lines = [f"the emulator cannot run {source}. It lacks:"]
    lines += [f"  {what}, used at {place}" for what, place in places.items()]
    if (first := _ERROR.search(messages)) and "opmill: " not in first[0]:
        lines.append(f"The compiler's first error was {first[0]}")
    return "\n".join(lines)
