"""What gpu.sh does before it measures: `check DEVICE [OP...]`, then `build [OP...]`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

NEEDED = ("torch", "yaml", "jinja2", "pytest")
if missing := [name for name in NEEDED if find_spec(name) is None]:
    sys.exit(f"{sys.executable} lacks {', '.join(missing)}; set PYTHON to another.")

import torch  # noqa: E402

from codegen.loading import cached_package, import_package  # noqa: E402
from runtime import libraries  # noqa: E402
from runtime.build import find_nvcc  # noqa: E402
from runtime.build.library import build_libraries, job_count  # noqa: E402

OPS = Path(__file__).resolve().parents[1] / "ops.yaml"


def check(device: str, *ops: str) -> None:
    """Prints the machine, the package's folder and the number of test workers."""
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(
            f"No GPU: torch {torch.__version__} sees none. Nothing was run or timed. "
            "--rehearse runs the steps on the CPU."
        )
    if find_nvcc() is None:
        sys.exit("No nvcc: install the CUDA toolkit, or point CUDA_HOME at it.")
    # Not generated/: `bench` runs the cache's package, and one build must serve all steps.
    package = cached_package(OPS)
    for op in ops:
        if not (package / "csrc" / f"{op}.cu").exists():
            sys.exit(f"{OPS.name} has no op `{op}`")
    rehearsal = "REHEARSAL on the CPU, without compute-sanitizer"
    name = torch.cuda.get_device_name() if device == "cuda" else rehearsal
    print(f"{name}, torch {torch.__version__}, {job_count()} cores")
    print(package)
    print(job_count() if find_spec("xdist") else 1)


def build(*ops: str) -> None:
    """The host's slowest files would leave most cores idle, so nvcc runs beside them."""
    package = cached_package(OPS)
    names = ops or sorted(source.stem for source in package.glob("csrc/*.cu"))
    wanted = [libraries.STREAM] if torch.version.cuda else []
    wanted += [libraries.general_cuda(package / "csrc", op) for op in names]
    with ThreadPoolExecutor() as pool:
        cuda = pool.submit(build_libraries, wanted)
        import_package(package)
        cuda.result()


if __name__ == "__main__":
    {"check": check, "build": build}[sys.argv[1]](*sys.argv[2:])
