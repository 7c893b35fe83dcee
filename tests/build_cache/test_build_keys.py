"""What is rebuilt, and what is not."""

import ctypes
import os
import platform
import shutil
import subprocess

import pytest
import torch
from build_workshop import answer, answering, build, finish, script, start_build, write

from runtime.build import BuildError, Unit, host_isa, instruction_sets, recipes
from runtime.build.library import build_libraries

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
AVX2 = {"avx2", "fma", "f16c", "bmi2"}
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}


def test_warm_build_runs_no_compiler_and_says_nothing(tmp_path, compiler, capsys):
    unit = answering(tmp_path / "a.cpp", 1)
    cold = build(unit)
    assert capsys.readouterr().err == "opmill: building tiny\n"
    assert compiler.take_compiled() == ["a.cpp"]
    assert build(unit) == cold
    assert compiler.take_calls() == []
    assert capsys.readouterr() == ("", "")


def test_warm_torch_build_does_not_import_cpp_extension(tmp_path):
    unit = answering(tmp_path / "a.cpp", 1, kind="torch")
    library = build(unit, with_torch=True)
    prelude = (
        "import sys; from runtime.build import *\n"
        "print(build_library('tiny', [Unit(sys.argv[1], 'torch')], with_torch=True))\n"
        "print('torch.utils.cpp_extension' in sys.modules); sys.exit()"
    )
    assert finish(start_build(unit, prelude=prelude))[0] == f"{library}\nFalse"


def test_moved_and_touched_tree_is_not_rebuilt(tmp_path, compiler):
    def unit_in(root):
        write(root / "include" / "far.h", "#define FAR 2")
        write(root / "src" / "near.h", "#define NEAR 3")
        write(root / "up.h", "#define UP 5")
        prelude = '#include <far.h>\n#include "near.h"\n#include "../up.h"'
        flags = (f"-I{root / 'include'}",)
        return answering(root / "src/a.cpp", "FAR * NEAR * UP", prelude, flags=flags)

    first = build(unit_in(tmp_path / "here"))
    shutil.rmtree(tmp_path / "here")
    moved = unit_in(tmp_path / "there")
    assert build(moved) == first
    assert compiler.take_compiled() == ["a.cpp"]
    write(tmp_path / "there" / "up.h", "#define UP 7")
    assert answer(moved) == 42


def test_cpp_extension_compiles_the_sources_themselves(tmp_path, monkeypatch):
    from torch.utils import cpp_extension

    given, load = [], cpp_extension.load

    def record(name, sources, **options):
        given.extend(sources)
        return load(name, sources, **options)

    monkeypatch.setattr(cpp_extension, "load", record)
    ten = Unit(write(tmp_path / "ten.cpp", "int ten() { return 10; }"), "plain")
    own = answering(tmp_path / "a.cpp", "ten()", "int ten();")
    assert answer(ten, own) == 10
    assert given == [str(ten.source), str(own.source)]


def test_units_may_share_a_file_name_or_differ_in_flags(tmp_path):
    ten = write(tmp_path / "one/a.cpp", "int ten() { return N; }")
    own = answering(tmp_path / "two/a.cpp", "ten() + N", "int ten();", flags=("-DN=1",))
    assert answer(Unit(ten, "plain", ("-DN=1",)), own) == 2
    assert answer(Unit(ten, "plain", ("-DN=10",)), own) == 11


def test_a_product_is_never_fused_into_a_sum(tmp_path):
    prelude = "volatile float x = 1 + 0x1p-12f, y = 1 + 0x1p-11f;"
    assert answer(answering(tmp_path / "a.cpp", "x * x - y == 0", prelude, "cpu"))


@pytest.mark.parametrize(
    "prelude, flags",
    [
        ('#define NAME "n.h"\n#include NAME', ()),
        ("#include NAME", ('-DNAME="n.h"',)),
        ("", ("-include", "{folder}/n.h")),
        ('  #  include \\\n "n.h"', ()),
    ],
)
def test_a_header_is_followed_however_it_is_named(tmp_path, prelude, flags):
    flags = tuple(flag.format(folder=tmp_path) for flag in flags)
    unit = answering(tmp_path / "a.cpp", "N", prelude, flags=flags)
    for value in (1, 2):
        write(tmp_path / "n.h", f"#define N {value}")
        assert answer(unit) == value


def test_header_edit_rebuilds_only_its_users(tmp_path, compiler, monkeypatch):
    monkeypatch.setattr(recipes, "INCLUDE_DIRECTORY", tmp_path / "include")
    write(tmp_path / "include/lib/outer.h", '#include "inner.h"')
    inner = write(tmp_path / "include/lib/inner.h", "#define N 1")
    user = answering(tmp_path / "user.cpp", "N", '#include "lib/outer.h"')
    other = Unit(write(tmp_path / "other.cpp", "int other;"), "plain")
    assert answer(user) == 1 and build(other)
    compiler.take_calls()

    before = inner.stat()
    inner.write_text("#define N 2")
    os.utime(inner, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert answer(user) == 2 and build(other)
    assert compiler.take_compiled() == ["user.cpp"]

    inner.write_text("#define N 1")
    assert answer(user) == 1
    assert compiler.take_calls() == []


def test_new_header_that_hides_another_is_seen(tmp_path):
    write(tmp_path / "include/n.h", "#define N 1")
    flags = ("-I", str(tmp_path / "include"))
    unit = answering(tmp_path / "src/a.cpp", "N", '#include "n.h"', flags=flags)
    assert answer(unit) == 1
    write(tmp_path / "src/n.h", "#define N 2")
    assert answer(unit) == 2


def test_header_that_starts_to_include_another_is_followed(tmp_path):
    header = write(tmp_path / "n.h", "#define N 1")
    unit = answering(tmp_path / "a.cpp", "N", '#include "n.h"')
    assert answer(unit) == 1
    header.write_text('#include "m.h"')
    for value in (2, 3):
        write(tmp_path / "m.h", f"#define N {value}")
        assert answer(unit) == value


@pytest.mark.parametrize("edited", ["a.cpp", "n.h"])
def test_edit_during_a_compile_never_poisons_the_cache(tmp_path, compiler, edited):
    write(tmp_path / "n.h", "#define N 100")
    unit = answering(tmp_path / "a.cpp", "N + 100", '#include "n.h"')
    path = tmp_path / edited
    original = path.read_text()
    compiler.after_compiling(
        f"if grep -q 100 '{path}'; then sleep 0.05; sed -i s/100/200/ '{path}'; fi"
    )
    assert answer(unit) == 300
    compiler.after_compiling("")
    path.write_text(original)
    assert answer(unit) == 200


def test_unit_flags_are_in_the_key_and_come_last(tmp_path):
    prelude = "#ifndef __OPTIMIZE__\n#define __OPTIMIZE__ 0\n#endif"
    source = answering(tmp_path / "a.cu", "__OPTIMIZE__", prelude).source
    assert answer(Unit(source, "plain")) == 1
    assert answer(Unit(source, "plain", ("-O0",))) == 0


def test_file_named_in_link_flags_is_in_the_key(tmp_path):
    unit = answering(tmp_path / "a.cpp", 1)
    exports = write(tmp_path / "exports.map", "{ global: answer; };")
    flags = [f"-Wl,--version-script={exports}"]
    assert answer(unit, link_flags=flags) == 1
    exports.write_text("{ local: *; };")
    assert not hasattr(ctypes.CDLL(build(unit, link_flags=flags)), "answer")


def test_compiler_replaced_in_place_never_loads_a_stale_library(tmp_path, monkeypatch):
    unit = answering(tmp_path / "a.cpp", "RELEASE")
    monkeypatch.setenv("CXX", str(tmp_path / "g++"))
    for release in (1, 22):
        script(tmp_path / "g++", f'exec c++ -DRELEASE={release} "$@"')
        assert answer(unit) == release


def test_compiler_replaced_behind_a_wrapper_is_seen(tmp_path, monkeypatch):
    unit = answering(tmp_path / "a.cpp", "RELEASE")
    ask = ["c++", "-print-prog-name=cc1plus"]
    real = subprocess.check_output(ask, text=True).strip()
    if not os.path.isabs(real):
        pytest.skip("needs gcc")
    wrapper = script(tmp_path / "g++", f'exec c++ -B{tmp_path}/ "$@"')
    monkeypatch.setenv("CXX", str(wrapper))
    for release in (1, 22):
        script(tmp_path / "cc1plus", f'exec {real} -DRELEASE={release} "$@"')
        assert answer(unit) == release


def test_cxx_may_hold_arguments(tmp_path, monkeypatch):
    unit = answering(tmp_path / "a.cpp", "N")
    for value in (1, 2):
        monkeypatch.setenv("CXX", f"env c++ -DN={value}")
        assert answer(unit, with_torch=True) == value


def test_new_torch_rebuilds_only_libraries_with_torch(tmp_path, compiler, monkeypatch):
    binding = answering(tmp_path / "binding.cpp", 1, kind="torch")
    kernel = Unit(write(tmp_path / "kernel.cpp", "int kernel;"), "cpu")
    old = build(binding, with_torch=True), build(kernel)
    compiler.take_calls()
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    assert build(binding, with_torch=True) != old[0] and build(kernel) == old[1]
    assert compiler.take_compiled() == ["binding.cpp"]


@x86_only
def test_new_cpu_never_loads_a_stale_library(tmp_path, monkeypatch):
    prelude = (
        "#if defined(__AVX512VL__)\n#define BITS 512\n"
        "#elif defined(__AVX2__) && defined(__FMA__)\n#define BITS 256\n"
        "#else\n#define BITS 128\n#endif"
    )
    unit = answering(tmp_path / "a.cpp", "BITS", prelude, kind="cpu")
    for features, bits in [(AVX512, 512), (AVX2, 256), (set(), 128)]:
        monkeypatch.setattr(instruction_sets, "cpu_features", frozenset(features).copy)
        assert answer(unit) == bits
    assert answer(unit, isa="avx2") == 256


@pytest.mark.parametrize(
    "machine, features, capability, expected",
    [
        ("x86_64", AVX512, "", "avx512"),
        ("x86_64", AVX512, "avx2", "avx2"),
        ("x86_64", AVX512, "default", "generic"),
        ("x86_64", AVX2, "avx512", "avx2"),
        ("x86_64", AVX2 | {"avx512f"}, "", "avx2"),
        ("x86_64", AVX2 - {"f16c"}, "", "generic"),
        ("aarch64", set(), "default", "neon"),
        ("ppc64le", set(), "", "generic"),
    ],
)
def test_instruction_set_follows_the_cpu_and_is_only_ever_lowered(
    monkeypatch, machine, features, capability, expected
):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(instruction_sets, "cpu_features", frozenset(features).copy)
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", capability)
    assert host_isa() == expected


def test_unknown_instruction_set_kind_or_file_is_refused_by_name(tmp_path):
    unit = answering(tmp_path / "a.cpp", 1, kind="cpu")
    with pytest.raises(BuildError, match="'mmx'.*choose from .*generic"):
        build(unit, isa="mmx")
    with pytest.raises(BuildError, match="unknown kind 'gpu'"):
        build(Unit(unit.source, "gpu"))
    with pytest.raises(BuildError, match="cannot read the source file .*absent.cpp"):
        build(Unit(tmp_path / "absent.cpp", "plain"))


def test_libraries_start_in_the_order_given(tmp_path, compiler, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "1")
    build_libraries([library_of(tmp_path, name) for name in "cab"])
    assert compiler.take_compiled() == ["c.cpp", "a.cpp", "b.cpp"]


def library_of(folder, name):
    return recipes.Library(name, (answering(folder / f"{name}.cpp", ord(name)),))


def test_libraries_build_in_parallel(tmp_path, compiler, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "2")
    # Each compile goes on only once the other has started.
    compiler.before_compiling(
        f"(cd '{tmp_path}'; touch started.$$\n"
        "timeout 60 sh -c 'until [ $(ls started.* | wc -l) = 2 ]; do sleep 0.01; done'"
        ") || exit 1"
    )
    paths = build_libraries([library_of(tmp_path, name) for name in "ab"])
    assert [chr(ctypes.CDLL(path).answer()) for path in paths] == ["a", "b"]


def test_libraries_with_the_same_symbols_share_no_state(tmp_path):
    prelude = (
        '__attribute__((visibility("default"))) inline int& count() '
        "{ static int n; return n; }\nint internal() { return 0; }"
    )
    first, second = (
        ctypes.CDLL(build(answering(tmp_path / "a.cpp", f"count() += {n}", prelude)))
        for n in (1, 10)
    )
    assert [first.answer(), second.answer(), first.answer()] == [1, 10, 2]
    assert not hasattr(first, "_Z8internalv")
