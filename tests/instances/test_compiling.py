"""When an instance is compiled, and what serves a call that has none."""

import re

import pytest
import torch

from codegen.ahead import usual_keys
from codegen.cli import main
from codegen.loading import import_package
from runtime import instances, native
from runtime.libraries import kernel_file, stage_names
from runtime.testing import specialised, values
from runtime.testing.backends import Backend, thread_count
from runtime.testing.subject import Subject

# It has no gradient, so a call is one key.
OPS = """
- func: compiling::centre(Tensor x) -> Tensor
  tensors:
    x: float[..., D]
  compute: detach(x - sum(x, D) * {})
"""


def generate(folder, factor=0.25, command="generate"):
    (folder / "ops.yaml").write_text(OPS.format(factor))
    assert main([command, str(folder / "ops.yaml")]) == 0
    return folder / "generated"


def check(ops, x, factor=0.25):
    torch.testing.assert_close(ops.centre(x), x - x.sum(-1, keepdim=True) * factor)


def whole(*shape, dtype=torch.float32):
    return torch.randint(-3, 4, shape).to(dtype)


def new_factor():
    """In float32 it is 0.25, but no earlier run has left its kernels in the cache."""
    return 0.25 + torch.Generator().seed() % 2**24 * 2.0**-54


@pytest.fixture
def as_for_a_user():
    """The default policy, under which a failed compile is no error."""
    with instances.override():
        instances.policy().reached = None
        yield


def test_a_new_key_compiles_once_with_a_line_and_a_new_size_never(
    tmp_path, capsys, as_for_a_user
):
    ops = import_package(generate(tmp_path, new_factor()))
    capsys.readouterr()
    check(ops, whole(4, 20))
    line = "opmill: building centre forward_0 for float32, dense\n"
    assert capsys.readouterr().err == line
    for shape in (4, 20), (1, 20), (7, 3, 20), (300, 999):
        check(ops, whole(*shape))
    assert capsys.readouterr().err == ""


def test_without_a_compiler_the_general_instance_serves(
    tmp_path, capsys, monkeypatch, as_for_a_user
):
    tree = generate(tmp_path)
    import_package(tree)
    monkeypatch.setenv("CXX", "no-such-compiler")
    ops = import_package(tree)
    native._say_once.cache_clear()
    capsys.readouterr()
    for length in (5, 6):
        check(ops, whole(4, length, dtype=torch.float64))
    (line,) = capsys.readouterr().err.splitlines()
    assert re.match(r"opmill: centre runs its general kernels.*no C\+\+ compiler", line)


def test_past_64_instances_the_general_one_serves(monkeypatch):
    import generated

    asked = []

    def find(self, op, back_end, key):
        """The general instance can stand in for any row kernel, and is compiled already."""
        if key.blocking:
            return None
        asked.append(key)
        stages = native.pointer(self._ops[op], "opmill_stages")
        return type(stages).from_address(stages.value + 8 * key.stage).value

    monkeypatch.setattr(native.NativeLibrary, "find_instance", find)
    kinds = torch.float32, torch.float64, torch.float16, torch.bfloat16
    with instances.override() as reached:
        for dtype in kinds:
            for length in range(2, 10):
                x, weight = whole(3, length, dtype=dtype), whole(length, dtype=dtype)
                for given in weight, None, weight[:1].expand(length):
                    right = torch.rms_norm(x.double(), [length], None, 1e-6)
                    right = right if given is None else right * given
                    found = generated.rms_norm(x, given)
                    torch.testing.assert_close(found, right.to(dtype))
    assert len(asked) == 64
    served = [each.specialised for each in reached if not each.key.blocking]
    assert served == [True] * 64 + [False] * 32


def test_a_tree_that_changed_after_its_import_is_not_compiled(
    tmp_path, capsys, as_for_a_user
):
    ops = import_package(generate(tmp_path))
    generate(tmp_path, 0.5)
    check(ops, whole(4, 20))
    assert "centre.cpu.cpp changed after its import" in capsys.readouterr().err


def test_build_compiles_the_usual_keys_ahead(tmp_path, capsys, as_for_a_user):
    ops = import_package(generate(tmp_path, new_factor(), "build"))
    assert "building centre forward_0 for float32" in capsys.readouterr().err
    with instances.override() as reached:
        check(ops, whole(7, 50))
        check(ops, whole(2, 3, 17))
    assert [each.specialised for each in reached] == [True]
    assert capsys.readouterr().err == ""


KINDS = {
    "general": "key.general",
    "dense": "!key.general && key.operands[1].stride == Stride::One",
    "strided": "!key.general && key.operands[1].stride == Stride::Any",
    "across rows": "key.inner == Side::Kept",
    "short rows": "key.loops[0] > 0",
    "64-bit offsets": "!key.general && !key.fits_32_bits",
    "bfloat16": "key.operands[1].dtype == Dtype::BFloat16",
    "float64": "!key.general && key.wide",
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Its CPU kernels are wrong in the kind of instance that PLANTED names."""
    tree = generate(tmp_path_factory.mktemp("planted"))
    kernels = tree / "csrc" / "centre.cpu.cpp"
    tests = (f'(!strcmp(getenv("PLANTED"), "{n}") && {c})' for n, c in KINDS.items())
    prelude = f"""
#include <cstdlib>
#include <cstring>
#include "opmill/instance.h"
namespace opmill {{
inline double factor(const Key& key) {{ return {" || ".join(tests)} ? 2 : 0.25; }}
}}
"""
    text = kernels.read_text().replace("(0.25)", "(Real(factor(Instance::key)))")
    assert "factor" in text
    kernels.write_text(prelude + text)
    with thread_count(1):
        yield Subject(import_package(tree), "centre")


@pytest.mark.full
@pytest.mark.parametrize("kind", KINDS)
def test_the_generated_tests_catch_a_bug_in_any_kind(planted, kind, monkeypatch):
    monkeypatch.setenv("PLANTED", kind)
    with instances.override(), pytest.raises(AssertionError, match="differs"):
        specialised.every_kind(planted, Backend("cpu"))


@pytest.mark.full
def test_other_generated_tests_run_in_instances_and_compile_no_more(
    planted, monkeypatch, capsys
):
    backend = Backend("cpu")
    monkeypatch.setenv("PLANTED", "nothing")
    with instances.override(), specialised.some_instances(planted, backend) as reached:
        capsys.readouterr()
        values.every_layout(planted, backend)
        specialised.every_kind(planted, backend)
    assert {each.specialised for each in reached} == {True, False}
    assert capsys.readouterr().err == ""


@pytest.mark.full
def test_the_emulator_runs_every_kind(planted, monkeypatch):
    keys, serve = set(), instances.serve

    def record(request, owner, op, back_end, find):
        serve(request, owner, op, back_end, find)
        if request.function and back_end == "emulator":
            keys.add(request.key())

    monkeypatch.setattr(instances, "serve", record)
    with instances.override():
        specialised.every_kind(planted, Backend("emulated"))
    assert {word for key in keys for word in key.describe().split(", ")} == {
        *("float64", "float32", "float16", "bfloat16", "dense", "strided"),
        *("across rows", "rows of 3", "64-bit offsets"),
    }


def test_the_usual_keys_of_cuda_are_those_of_its_own_stages():
    """Both fuse the two stages of this backward, but a GPU only on short rows."""
    import generated

    stages = {}
    for back_end in "cpu", "cuda":
        with instances.override():
            keys = usual_keys(generated, "rms_norm", back_end, [torch.float32])
        csrc = generated._package._native.csrc
        names = stage_names(kernel_file(csrc, "rms_norm", back_end))
        stages[back_end] = {names[key.stage] for key in keys}
    assert stages["cuda"] == {"backward_0", "backward_1", *stages["cpu"]}
    assert stages["cpu"] == {"forward_0", "fused_0", "fused_1"}
