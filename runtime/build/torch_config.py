"""What compiling and linking against the installed torch takes.

`torch.utils.cpp_extension` is imported only by the functions that a warm load never calls.
"""

import os
import re
from pathlib import Path

from runtime.build.cache import digest
from runtime.build.errors import BuildError
from runtime.build.toolchain import Compiler, run_tool

# With no GPU to ask and no TORCH_CUDA_ARCH_LIST: Ampere, and PTX for all that is newer.
_DEFAULT_ARCHITECTURES = (
    "-gencode=arch=compute_80,code=sm_80",
    "-gencode=arch=compute_80,code=compute_80",
)


def torch_identity() -> str:
    import torch

    return digest(
        str(torch.__version__),
        torch.version.git_version,
        torch.version.cuda,
        torch.compiled_with_cxx11_abi(),
    )


def require_cuda_build(source: Path) -> None:
    import torch

    if torch.version.cuda is None:
        raise BuildError(
            f"{source} uses torch's CUDA side, but torch {torch.__version__} was built "
            "without CUDA. Install a CUDA build of torch."
        )


def header_flags() -> list[str]:
    import torch
    from torch.utils import cpp_extension

    flags = [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    for path in cpp_extension.include_paths():
        flags += ["-isystem", path]
    return flags


def nvcc_flags() -> list[str]:
    from torch.utils import cpp_extension

    return list(cpp_extension.COMMON_NVCC_FLAGS)


def thread_flags(host: Compiler, *, by_nvcc: bool = False) -> list[str]:
    """What lets `at::parallel_for`, an inline function, run on torch's threads.

    Torch's pool is libgomp's. Clang's OpenMP would start a second pool, whose threads
    libgomp numbers all as 0, so with clang the loop calls into torch instead.
    """
    import torch

    # nvcc runs its host compiler twice, which would include the header twice.
    if not torch.backends.openmp.is_available() or (host.is_clang and by_nvcc):
        return []
    return ["-include", "opmill/torch_threads.h"] if host.is_clang else ["-fopenmp"]


def library_flags(*, with_cuda: bool) -> list[str]:
    from torch.utils import cpp_extension

    flags = [f"-L{folder}" for folder in cpp_extension.library_paths()]
    flags += ["-lc10", "-ltorch_cpu", "-ltorch"]
    return flags + ["-lc10_cuda", "-ltorch_cuda"] * with_cuda


def openmp_link_flags(host: Compiler) -> list[str]:
    import torch

    if "-fopenmp" not in thread_flags(host):
        return []
    # Some wheels rename their libgomp; the system's would then be a second pool.
    home = Path(torch.__file__).parent
    folders = home / "lib", home.with_name("torch.libs")
    bundled = [path for folder in folders for path in folder.glob("libgomp*.so*")]
    return [str(bundled[0]) if bundled else "-fopenmp"]


def wanted_architectures() -> str:
    """TORCH_CUDA_ARCH_LIST, else the visible GPUs' capabilities, else nothing."""
    setting = os.environ.get("TORCH_CUDA_ARCH_LIST", "")
    if setting not in ("", "native"):
        return setting

    import torch

    devices = range(torch.cuda.device_count())
    capabilities = sorted({torch.cuda.get_device_capability(i) for i in devices})
    # Torch lowers a capability to the newest that it was built for.
    return f"{capabilities} {torch.cuda.get_arch_list()}" if capabilities else ""


def shipped_architecture_flags(nvcc: Compiler) -> list[str]:
    """For other machines: all of torch's own that nvcc knows, and PTX for newer ones.

    None if TORCH_CUDA_ARCH_LIST is set, which then decides.
    """
    if os.environ.get("TORCH_CUDA_ARCH_LIST"):
        return []
    known = run_tool([*nvcc.command, "--list-gpu-code"], "asking nvcc").split()
    numbers = sorted({n for n in _built_architectures() if f"sm_{n}" in known})
    flags = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in numbers]
    return flags + [f"-gencode=arch=compute_{n},code=compute_{n}" for n in numbers[-1:]]


def _built_architectures() -> list[int]:
    """`torch.cuda.get_arch_list()`, which is itself empty where there is no GPU."""
    import torch

    return [*map(int, re.findall(r"sm_(\d+)", torch._C._cuda_getArchFlags() or ""))]


def architecture_flags() -> list[str]:
    if not wanted_architectures():
        return list(_DEFAULT_ARCHITECTURES)

    from torch.utils import cpp_extension

    try:
        return cpp_extension._get_cuda_arch_flags()
    except ValueError as error:
        raise BuildError(
            f"{error}. Set TORCH_CUDA_ARCH_LIST to a list such as `8.0;9.0+PTX`."
        ) from None
