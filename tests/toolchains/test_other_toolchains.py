"""The generated tests of a few ops, built by clang, and built for ARM under qemu."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
pytestmark = pytest.mark.full


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def run(*arguments, cwd, **variables):
    """What the Python module printed, after it has passed."""
    paths = os.pathsep.join(map(str, [HERE, HERE.parents[1]]))
    variables |= {"PYTHONPATH": paths, "OPMILL_INSTANCES": ""}
    command = [sys.executable, "-m", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-4000:]
    return done.stdout


def count(pattern, text):
    return int(re.search(rf"(\d+) {pattern}", text)[1])


@needs("aarch64-linux-gnu-g++", "qemu-aarch64")
@pytest.mark.skipif(platform.machine() == "aarch64", reason="all tests run on ARM here")
def test_the_kernels_pass_on_arm(tmp_path):
    run("codegen", "generate", HERE / "sample.yaml", "--out", "ops", cwd=tmp_path)
    kinds = "dtype_is or sizes_around or layout or extreme or nan_and or instance_is"
    options = "-p", "on_arm", "-k", f"cpu and ({kinds})"
    said = run("pytest", "ops/tests", *options, cwd=tmp_path)
    assert count("passed", said) >= 24 and count("programs were built", said) >= 8


@needs("clang++")
def test_clang_builds_ops_that_pass_their_tests(tmp_path):
    file, chosen = (
        HERE / "sample.yaml",
        "not inductor and not (emulated and instance_is)",
    )
    said = run("codegen", "test", file, "-k", chosen, cwd=tmp_path, CXX="clang++")
    assert count("passed", said) >= 50


@needs("clang++")
def test_clang_uses_torchs_threads():
    test = "tests/build_cache/test_build_kinds.py", "-k", "torchs_threads"
    assert (
        count("passed", run("pytest", *test, cwd=HERE.parents[1], CXX="clang++")) == 1
    )
