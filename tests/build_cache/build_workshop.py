"""Tiny sources, a compiler that keeps a record, and builds in other processes."""

import ctypes
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import runtime
from runtime.build import Unit, build_library

REPOSITORY = Path(runtime.__file__).parents[1]
EXPORT = 'extern "C" __attribute__((visibility("default")))'

BUILD_AND_CALL = """
import ctypes, sys
from pathlib import Path
from runtime.build import BuildError, Unit, build_library
try:
    units = [Unit(Path(source), "plain") for source in sys.argv[1:]]
    print(ctypes.CDLL(build_library("tiny", units, with_torch=False)).answer())
except BuildError as error:
    sys.exit(f"BuildError: {error}")
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def script(path, body):
    write(path, f"#!/bin/sh\n{body}\n").chmod(0o755)
    return path


def answering(path, value, prelude="", kind="plain", flags=()):
    """A unit whose function `answer` returns the expression `value`."""
    text = f"{prelude}\n{EXPORT} int answer() {{ return {value}; }}\n"
    return Unit(write(path, text), kind, flags)


def build(*units, with_torch=False, **options):
    return build_library("tiny", units, with_torch=with_torch, **options)


def answer(*units, **options):
    return ctypes.CDLL(build(*units, **options)).answer()


def start_build(*units, prelude="", **options):
    options.setdefault("env", {**os.environ, "PYTHONPATH": str(REPOSITORY)})
    sources = [str(unit.source) for unit in units]
    return subprocess.Popen(
        [sys.executable, "-c", prelude + BUILD_AND_CALL, *sources],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process):
    output, errors = process.communicate(timeout=120)
    return output.strip(), errors


def wait_for(path):
    deadline = time.monotonic() + 120
    while not path.exists():
        assert time.monotonic() < deadline, f"{path} never appeared"
        time.sleep(0.01)


class RecordingCompiler:
    """Stands in front of the real compiler. Its hooks change without changing it."""

    def __init__(self, folder):
        self._log = write(folder / "log", "")
        self._before = write(folder / "before", "")
        self._after = write(folder / "after", "")
        log, before, after = map(shlex.quote, map(str, self._files()))
        self.path = script(
            folder / "g++",
            f'echo "$*" >> {log}\n'
            f'case " $* " in *" -c "*) . {before};; esac\n'
            f'{shutil.which("c++")} "$@" || exit\n'
            f'case " $* " in *" -c "*) . {after};; esac',
        )

    def _files(self):
        return self._log, self._before, self._after

    def before_compiling(self, shell):
        self._before.write_text(shell)

    def after_compiling(self, shell):
        self._after.write_text(shell)

    def take_calls(self):
        calls = self._log.read_text().splitlines()
        self._log.write_text("")
        return calls

    def take_compiled(self):
        """The names of the sources compiled since the last look, in order."""
        calls = [call for call in self.take_calls() if " -c " in call]
        return [Path(call.split(" -c ")[1].split(" -o ")[0]).name for call in calls]
