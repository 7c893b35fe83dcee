"""A pytest plugin: the CPU kernels are built for ARM, and each launch runs under qemu.

Torch and the host stay native. A masked select cannot run, since it calls the host back.
"""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from runtime import libraries
from runtime.build import Unit
from runtime.build.recipes import INCLUDE_DIRECTORY

HERE = Path(__file__).parent
FLAGS = "-std=c++20 -O2 -ffp-contract=off -fno-math-errno -static".split()
_folder = tempfile.TemporaryDirectory()
_programs = []


def forwarded(library, exported):
    """The library, with a stand-in for its first unit, which has the kernels."""
    kernels, *others = library.units
    if kernels.kind != "cpu":
        return library
    program, name = Path(_folder.name, str(len(_programs))), f"-DEXPORTED={exported}"
    _programs.append(program)
    sources = [kernels.source, HERE / "serve.cpp"]
    flags = [*FLAGS, *kernels.flags, name, f"-I{INCLUDE_DIRECTORY}"]
    subprocess.run(
        ["aarch64-linux-gnu-g++", *flags, *sources, "-o", program], check=True
    )
    stand_in = Unit(HERE / "forward.cpp", "cpu", (name, f'-DPROGRAM="{program}"'))
    return replace(library, units=(stand_in, *others))


def pytest_configure():
    general, instances = libraries.general_cpu, libraries.instances
    libraries.general_cpu = lambda *args: forwarded(general(*args), "opmill_stages")
    libraries.instances = lambda *args: forwarded(instances(*args), "opmill_instances")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"{len(_programs)} programs were built for ARM")
