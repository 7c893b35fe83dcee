import shutil

import pytest
import torch
from build_workshop import REPOSITORY, answer, answering, script, write

from runtime.build import cache_directory, clean, doctor


def line_about(subject, report):
    return next(line for line in report.splitlines() if line[8:].startswith(subject))


def test_doctor_passes_without_nvcc_and_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    report, healthy = doctor()
    assert healthy, report
    assert torch.__version__ in line_about("torch", report)
    assert "cuda-toolkit" in line_about("nvcc", report)


@pytest.mark.parametrize("installed", [False, True], ids=["missing", "too old"])
def test_doctor_fails_without_a_fit_compiler(tmp_path, monkeypatch, installed):
    if installed:
        script(tmp_path / "g++", 'exec c++ "$@" -std=c++11')
    monkeypatch.setenv("CXX", str(tmp_path / "g++"))
    report, healthy = doctor()
    assert not healthy
    assert line_about("compiler", report).startswith("problem")
    assert "apt install g++" in report


def test_doctor_fails_on_an_unsupported_torch(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.4.1+cpu")
    report, healthy = doctor()
    assert not healthy and "supports 2.11 to 2.14" in line_about("torch", report)


def test_doctor_fails_when_the_cache_cannot_be_made(empty_cache):
    empty_cache.write_text("a file")
    report, healthy = doctor()
    assert not healthy and "cannot write" in line_about("cache", report)


@pytest.mark.parametrize("module", ["runtime.py", "codegen/__init__.py", "opmill.py"])
def test_doctor_names_a_module_that_shadows_ours(tmp_path, monkeypatch, module):
    shadow = write(tmp_path / module, "")
    monkeypatch.chdir(tmp_path)
    report, healthy = doctor()
    assert not healthy and f"{shadow} hides" in line_about("imports", report)


def test_doctor_in_a_clone_asks_for_no_renaming(tmp_path, monkeypatch):
    only_python = shutil.ignore_patterns("__pycache__", "*.h", "*.cpp")
    for name in ("codegen", "opmill", "runtime"):
        shutil.copytree(REPOSITORY / name, tmp_path / name, ignore=only_python)
    monkeypatch.chdir(tmp_path)
    report, healthy = doctor()
    assert healthy and "rename" not in report
    assert f"imports the clone in {tmp_path}" in line_about("imports", report)


def test_clean_removes_only_what_opmill_wrote(tmp_path, empty_cache):
    theirs = write(empty_cache / "objects" / "thesis.o", "precious")
    unit = answering(tmp_path / "a.cpp", 7)
    assert answer(unit) == 7
    (cache_directory() / "link").symlink_to(theirs.parent)
    assert clean().startswith("Removed")
    assert sorted(empty_cache.rglob("*")) == [theirs.parent, theirs]
    assert clean().startswith("Nothing to remove")
    assert answer(unit) == 7


def test_cache_defaults_to_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("OPMILL_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_directory().parent == tmp_path / "opmill"
