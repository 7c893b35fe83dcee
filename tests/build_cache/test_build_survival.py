"""Builds under crowds, kills, damage and odd machines."""

import os
import re
import shutil
import signal
from contextlib import suppress

import pytest
from build_workshop import (
    REPOSITORY,
    answer,
    answering,
    build,
    finish,
    script,
    start_build,
    wait_for,
    write,
)

from runtime.build import BuildError, Unit, cache_directory

# Root ignores permissions, so the interpreter refuses for it.
FORBID_WRITES = """
import os, sys
def refuse(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.mkdir", "os.rename", "os.remove"):
        if str(arguments[0]).startswith({folder!r}):
            raise OSError(30, "Read-only file system")
sys.dont_write_bytecode = True
sys.addaudithook(refuse)
"""


def test_eight_processes_on_a_cold_cache_compile_once(tmp_path, compiler):
    compiler.before_compiling("sleep 0.5")
    one = Unit(write(tmp_path / "one.cpp", "int one() { return 1; }"), "plain")
    main = answering(tmp_path / "main.cpp", "one() + 6", "int one();")
    processes = [start_build(one, main) for _ in range(8)]
    assert [finish(process)[0] for process in processes] == ["7"] * 8
    calls = compiler.take_calls()
    assert sum(" -c " in call for call in calls) == 2
    assert sum("-shared" in call for call in calls) == 1


@pytest.mark.full
@pytest.mark.parametrize("compiler_survives", [False, True])
def test_killed_build_blocks_nobody(tmp_path, compiler, compiler_survives):
    unit = answering(tmp_path / "a.cpp", 7)
    started = tmp_path / "started"
    compiler.before_compiling(
        f"echo $$ > '{started}.new'; mv '{started}.new' '{started}'; exec sleep 600"
    )
    victim = start_build(unit, start_new_session=True)
    try:
        wait_for(started)
        compiler.before_compiling("")
        waiter = start_build(unit)
        assert "building tiny" in waiter.stderr.readline()
        (os.kill if compiler_survives else os.killpg)(victim.pid, signal.SIGKILL)
        assert finish(waiter)[0] == "7"
    finally:
        # Ninja gives each compiler a process group of its own.
        for group in (victim.pid, int(started.read_text())):
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
        finish(victim)
    assert list(cache_directory().rglob("scratch-*")) == []


@pytest.mark.full
def test_failed_build_reaches_every_waiter_with_the_message(tmp_path, compiler):
    compiler.before_compiling("sleep 0.2")
    unit = answering(tmp_path / "a.cpp", "N", '#include "n.h"')
    write(tmp_path / "n.h", "#error planted mistake")
    for process in [start_build(unit) for _ in range(4)]:
        _, errors = finish(process)
        assert process.returncode == 1
        assert "BuildError: compiling" in errors and "planted mistake" in errors
    write(tmp_path / "n.h", "#define N 7")
    assert answer(unit) == 7


@pytest.mark.parametrize("with_torch", [False, True])
def test_undefined_symbol_is_a_link_error(tmp_path, with_torch):
    unit = answering(tmp_path / "a.cpp", "absent()", "int absent();")
    with pytest.raises(BuildError, match=r"(?s)linking tiny failed.*undefined.*absent"):
        build(unit, with_torch=with_torch)


def test_warnings_are_shown(tmp_path, capsys):
    build(answering(tmp_path / "a.cpp", 1, "#warning planted doubt"))
    assert "planted doubt" in capsys.readouterr().err


@pytest.mark.parametrize("patterns", ["*.so", "*.sum", "*.json"])
def test_truncated_files_are_rebuilt(tmp_path, patterns):
    unit = answering(tmp_path / "a.cpp", 7)
    build(unit)
    for pattern in patterns.split():
        paths = list(cache_directory().rglob(pattern))
        assert paths
        for path in paths:
            os.truncate(path, path.stat().st_size // 2)
    assert finish(start_build(unit))[0] == "7"


def test_library_damaged_within_is_rebuilt(tmp_path):
    unit = answering(tmp_path / "a.cpp", 7)
    library = build(unit)
    library.write_bytes(bytes(library.stat().st_size))
    assert answer(unit) == 7


@pytest.mark.parametrize("with_torch", [False, True])
@pytest.mark.parametrize("name", ["my ops été 算子", 'it\'s $HOME #1: 100%, "a"'])
def test_odd_paths_work(tmp_path, monkeypatch, name, with_torch):
    folder = tmp_path / name
    monkeypatch.setenv("OPMILL_CACHE", str(folder / "cache"))
    monkeypatch.setenv("CXX", str(script(folder / "g++", 'exec c++ "$@"')))
    unit = answering(folder / "ä b.cpp", "N", '#include "ñ n.h"')
    for value in (1, 2):
        write(folder / "ñ n.h", f"#define N {value}")
        assert answer(unit, with_torch=with_torch) == value
    write(folder / "ñ n.h", "#error planted")
    with pytest.raises(BuildError, match=re.escape(f"{folder}/ñ n.h:1")):
        build(unit)


def test_torch_may_lie_in_an_odd_path(tmp_path, monkeypatch):
    from torch.utils import cpp_extension

    home = tmp_path / "my $venv"
    home.symlink_to(cpp_extension._TORCH_PATH)
    monkeypatch.setattr(cpp_extension, "_TORCH_PATH", str(home))
    monkeypatch.setattr(cpp_extension, "TORCH_LIB_PATH", str(home / "lib"))
    prelude = "#include <c10/util/ThreadLocalDebugInfo.h>"
    value = "c10::ThreadLocalDebugInfo::current() ? 1 : 7"
    unit = answering(tmp_path / "a.cpp", value, prelude, kind="torch")
    assert answer(unit, with_torch=True) == 7
    assert cpp_extension.TORCH_LIB_PATH == str(home / "lib")


def test_the_cache_serves_when_the_compiler_is_gone(tmp_path, monkeypatch):
    unit = answering(tmp_path / "a.cpp", 7)
    built = build(unit)
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert build(unit) == built


def test_read_only_install_builds(tmp_path):
    install = tmp_path / "site-packages"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(REPOSITORY / "runtime", install / "runtime", ignore=ignore)
    write(install / "runtime/include/installed.h", "#define N 7")
    unit = answering(install / "a.cpp", "N", "#include <installed.h>")
    before = sorted(install.rglob("*"))
    prelude = FORBID_WRITES.format(folder=str(install))
    assert finish(start_build(unit, prelude=prelude, cwd=install))[0] == "7"
    assert sorted(install.rglob("*")) == before


def test_read_only_cache_serves_what_it_has_and_explains_the_rest(
    tmp_path, empty_cache
):
    old, new = (answering(tmp_path / f"{n}.cpp", n) for n in (1, 2))
    build(old)
    prelude = FORBID_WRITES.format(folder=str(empty_cache))
    assert finish(start_build(old, prelude=prelude)) == ("1", "")
    _, errors = finish(start_build(new, prelude=prelude))
    assert "BuildError: cannot write" in errors and "set OPMILL_CACHE" in errors


def test_unactivated_venv_builds_through_cpp_extension(tmp_path, monkeypatch):
    from torch.utils import cpp_extension

    tools = tmp_path / "bin"
    tools.mkdir()
    for name in ("c++", "as", "ld"):
        (tools / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tools))
    loads, load = [], cpp_extension.load
    monkeypatch.setattr(
        cpp_extension, "load", lambda *a, **k: loads.append(a) or load(*a, **k)
    )
    assert answer(answering(tmp_path / "a.cpp", 7), with_torch=True) == 7
    assert len(loads) == 1
    assert os.environ["PATH"] == str(tools)


@pytest.mark.full
@pytest.mark.parametrize("room", [0, 600, 4096], ids=["none", "compile", "link"])
def test_full_disk_is_an_error_and_leaves_nothing_broken(tmp_path, room):
    unit = answering(tmp_path / "a.cpp", 7)
    # Writes past this size fail, in the compiler too, as they do on a full disk.
    prelude = (
        "import resource, sys; sys.dont_write_bytecode = True\n"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))"
    )
    _, errors = finish(start_build(unit, prelude=prelude))
    assert "BuildError" in errors and "Traceback" not in errors
    for leftover in ("*.so", "*.tmp", "scratch-*"):
        assert list(cache_directory().rglob(leftover)) == []
    assert answer(unit) == 7


def test_full_disk_under_the_cache_says_what_to_do(tmp_path, monkeypatch):
    def no_space(*_):
        raise OSError(28, "No space left on device")

    unit = answering(tmp_path / "a.cpp", 7)
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", no_space)
        with pytest.raises(BuildError, match="No space left.*\nFree some space"):
            build(unit)
    assert answer(unit) == 7


@pytest.mark.parametrize("setting", ["no-such-compiler", "'open quote", " "])
def test_missing_compiler_says_what_to_install(tmp_path, monkeypatch, setting):
    monkeypatch.setenv("CXX", setting)
    with pytest.raises(BuildError, match=r"no C\+\+ compiler.*apt install g\+\+"):
        build(answering(tmp_path / "a.cpp", 1))


def test_compiler_that_writes_nothing_is_an_error(tmp_path, compiler):
    compiler.before_compiling("exit 0")
    with pytest.raises(BuildError, match="(?s)linking tiny failed.*a.o"):
        build(answering(tmp_path / "a.cpp", 1))


def test_without_nvcc_cuda_says_what_to_install_and_cpu_works(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(BuildError, match="nvcc was not found.*cuda-toolkit"):
        build(answering(tmp_path / "a.cu", 1, kind="cuda"))
    assert answer(answering(tmp_path / "a.cpp", 7, kind="cpu"), with_torch=True) == 7
