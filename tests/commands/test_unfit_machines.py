"""With no compiler, no writable home, or no Linux."""

import os
import platform

import pytest

import codegen
from runtime.build import BuildError

REFERENCE_ALONE = """
import torch
from generated import reference
import generated
print(reference.scale(torch.ones(1)).item())
try:
    generated.scale(torch.ones(1))
except RuntimeError as error:
    print(type(error).__name__, error)
"""

ON_WINDOWS = """
import platform, subprocess, sys
platform.system = lambda: "Windows"
sys.modules["fcntl"] = None
import opmill
from codegen.cli import main
try:
    opmill.load("ops.yaml")
except opmill.BuildError as error:
    print(error, flush=True)
sys.exit(main(["generate"]))
"""


def test_reference_imports_with_no_compiler_and_the_ops_say_what_is_missing(
    project, opmill, python, empty_cache
):
    opmill("generate")
    value, error = python("-c", REFERENCE_ALONE, CXX="no-compiler").splitlines()
    assert value == "2.0" and error.startswith("MissingCompiler no C++ compiler")


def test_what_is_asked_to_build_still_fails_at_once_with_no_compiler(
    project, opmill, empty_cache, monkeypatch
):
    monkeypatch.setenv("CXX", "no-compiler")
    with pytest.raises(BuildError, match="apt install g"):
        codegen.load("ops.yaml")
    for command in ("build", "test"):
        assert "apt install g++" in opmill(command, status=1)


def test_load_with_an_unwritable_home_names_the_variable(project, monkeypatch):
    for name in ("OPMILL_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    # Root ignores permissions, but cannot make a folder here either.
    monkeypatch.setenv("HOME", os.devnull)
    with pytest.raises(BuildError, match="set OPMILL_CACHE to a writable directory"):
        codegen.load("ops.yaml")


def test_macos_gets_one_line_from_all_that_builds(project, opmill, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    for command in ("build", "test", "wheel", "doctor"):
        (line,) = opmill(command, status=1).splitlines()
        assert "only on Linux, not on macOS" in line
    with pytest.raises(BuildError, match="only on Linux, not on macOS"):
        codegen.load("ops.yaml")
    assert "no mistakes" in opmill("check")
    assert "Every value is finite" in opmill("run", "scale", "--args", "ones(1)")
    assert [path.name for path in project.iterdir()] == ["ops.yaml"]


def test_windows_gets_one_line(project, python):
    line = "kernels are built only on Linux, not on Windows; use WSL 2\n"
    assert python("-c", ON_WINDOWS, status=1) == f"{line}opmill: {line}"
