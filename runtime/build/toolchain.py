"""Finds the compilers, and tells one from another without running them each time."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from runtime.build.cache import cache_directory, digest, file_digest, write_atomically
from runtime.build.errors import BuildError, MissingCompiler

INSTALL_CXX = (
    "Install gcc 12 or newer (`apt install g++`, `dnf install gcc-c++`), "
    "or point CXX at it."
)
INSTALL_NVCC = (
    "Install the CUDA toolkit that matches torch "
    '(`pip install "cuda-toolkit[nvcc,cccl]==13.0.*"` for CUDA 13.0), '
    "or point CUDA_HOME at it. CPU ops work without it."
)

# Variables that change what a compiler reads or writes.
_COMPILER_VARIABLES = (
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "NVCC_APPEND_FLAGS",
    "NVCC_PREPEND_FLAGS",
)
_DEFAULT_CUDA_HOME = "/usr/local/cuda"


class Compiler(NamedTuple):
    command: tuple[str, ...]
    version: str
    # Changes with the compiler's programs and environment, but not with their paths.
    identity: str
    # The toolkit's root, for nvcc.
    home: str = ""

    @property
    def is_clang(self) -> bool:
        return "clang" in self.version


class _Probe(NamedTuple):
    version: str
    # What the command runs in the end; it may itself be a wrapper that never changes.
    programs: list[str]
    home: str = ""


def run_tool(command: Sequence[str], doing: str) -> str:
    """Runs a compiler or linker and returns all that it printed."""
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except OSError as error:
        raise BuildError(f"{doing} failed: cannot run {command[0]}: {error}") from None
    if result.returncode != 0:
        status = f"exit status {result.returncode}"
        if result.returncode < 0:
            status = f"signal {-result.returncode}; if memory ran out, lower MAX_JOBS"
        raise BuildError(
            f"{doing} failed ({status}):\n{result.stdout.rstrip()}\n"
            f"The command was: {shlex.join(command)}"
        )
    return result.stdout


def host_compiler(wanted: str | None = None) -> Compiler:
    """By default the one that `torch.utils.cpp_extension` would use: CXX, or `c++`."""
    setting = wanted or os.environ.get("CXX") or "c++"
    words = [setting]
    if not shutil.which(setting):
        with suppress(ValueError):  # An open quote: reported as not found, below.
            words = shlex.split(setting) or words
    program = shutil.which(words[0])
    if program is None:
        raise MissingCompiler(
            f"no C++ compiler: `{setting}` was not found. {INSTALL_CXX}"
        )
    return _identify((os.path.abspath(program), *words[1:]), _probe_host)


def find_nvcc() -> Path | None:
    """Looks in CUDA_HOME, on PATH, in the cuda-toolkit wheels, then in /usr/local/cuda."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    if home:
        # A toolkit that the user named is never swapped for another.
        candidates = [os.path.join(home, "bin", "nvcc")]
    else:
        wheels = (str(folder / "bin" / "nvcc") for folder in cuda_wheel_folders())
        candidates = ["nvcc", *wheels, os.path.join(_DEFAULT_CUDA_HOME, "bin", "nvcc")]
    found = next(filter(None, map(shutil.which, candidates)), None)
    # nvcc finds its toolkit from the path that it is called by, so links are followed.
    return Path(found).resolve() if found else None


def cuda_wheel_folders() -> list[Path]:
    """The `nvidia/cu13` folders that NVIDIA's wheels unpack into, newest first."""
    return [
        folder
        for entry in sys.path
        for folder in sorted(Path(entry, "nvidia").glob("cu[0-9]*"), reverse=True)
    ]


def cuda_compiler() -> Compiler:
    nvcc = find_nvcc()
    if nvcc is None:
        home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
        where = f" in {os.path.join(home, 'bin')}" if home else ""
        raise MissingCompiler(
            f"no CUDA compiler: nvcc was not found{where}. {INSTALL_NVCC}"
        )
    return _identify((str(nvcc),), _probe_nvcc)


def cuda_include_directories(nvcc: Compiler) -> list[str]:
    """The toolkit's headers, for a host compiler; then cuBLAS's and others from wheels."""
    roots = [*_toolkit_roots(nvcc), *cuda_wheel_folders()]
    folders = (root / name for root in roots for name in ("include", "include/cccl"))
    # Naming /usr/include again breaks the standard library's #include_next.
    return [str(f) for f in folders if f.is_dir() and f != Path("/usr/include")]


def cudart_link_flags(nvcc: Compiler, *, with_rpath: bool) -> list[str]:
    # The wheels have neither lib64/ nor an unversioned libcudart.so, so -lcudart fails.
    for root in _toolkit_roots(nvcc):
        for folder in ("lib64", "lib", "lib/*-linux-gnu"):
            for library in sorted(root.glob(f"{folder}/libcudart.so*")):
                rpath = ["-Xlinker", "-rpath", "-Xlinker", str(library.parent)]
                return [
                    f"-L{library.parent}",
                    f"-l:{library.name}",
                    *rpath * with_rpath,
                ]
    return ["-lcudart"]


def _toolkit_roots(nvcc: Compiler) -> list[Path]:
    home = Path(nvcc.home)
    return [home, *sorted(home.glob("targets/*"))]


def _identify(
    command: tuple[str, ...], probe: Callable[[tuple[str, ...]], _Probe]
) -> Compiler:
    """Asks the compiler about itself only when one of its programs has been touched."""
    name = digest(command, os.environ.get("PATH"))
    path = cache_directory() / "compilers" / f"{name}.json"
    record = _read_if_current(path)
    if record is None:
        version, programs, home = probe(command)
        programs = [*filter(None, map(shutil.which, command)), *programs]
        contents = sorted({file_digest(program) or "" for program in programs})
        record = {
            "version": version,
            "home": home,
            "identity": digest(version, command[1:], contents),
            "programs": {program: _stamp(program) for program in programs},
        }
        with suppress(OSError):  # A read-only cache may still hold the library.
            write_atomically(path, json.dumps(record).encode())
    variables = [os.environ.get(variable) for variable in _COMPILER_VARIABLES]
    identity = digest(record["identity"], variables)
    return Compiler(command, record["version"], identity, record["home"])


def _read_if_current(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        record = json.loads(path.read_bytes())
        if all(_stamp(file) == stamp for file, stamp in record["programs"].items()):
            return record
    return None


def _stamp(path: str) -> list[int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _probe_host(command: tuple[str, ...]) -> _Probe:
    doing = "asking the C++ compiler for its version"
    version = run_tool([*command, "--version"], doing).partition("\n")[0]
    # Both gcc and clang print the programs that they would run, each after a space.
    plan = run_tool([*command, "-###", "-x", "c++", "-E", os.devnull], doing)
    names = re.findall(r'^(?:COLLECT_GCC=(.+)| "([^"]+)"| (/\S+))', plan, re.MULTILINE)
    programs = filter(None, (shutil.which("".join(name)) for name in names))
    return _Probe(version, list(programs))


def _probe_nvcc(command: tuple[str, ...]) -> _Probe:
    doing = "asking nvcc for its version"
    about = run_tool([*command, "--version"], doing)
    version = re.search(r"release .*", about)
    # The nvcc on PATH may be a wrapper script, far from its toolkit.
    host = host_compiler_flags(host_compiler())
    plan = run_tool([*command, *host, "--dryrun", "-x", "cu", "-E", os.devnull], doing)
    here = re.search(r"^#\$ _HERE_=(.+)", plan, re.MULTILINE)
    folder = Path(here[1]) if here else Path(command[0]).parent
    programs = [str(folder / "nvcc"), str(folder / "ptxas")]
    return _Probe(version[0] if version else about, programs, str(folder.parent))


def host_compiler_flags(host: Compiler) -> list[str]:
    """Makes nvcc use `host`. It takes one word, so `ccache g++` becomes `g++`."""
    programs = list(filter(None, map(shutil.which, host.command)))
    return ["-ccbin", programs[-1]]
