"""How hand-written sources are built: their flags, their own registration, and what lacks."""

from pathlib import Path

import pytest
import torch

import codegen
import runtime
from codegen.cli import main
from runtime.build import BuildError
from runtime.build.toolchain import host_compiler
from runtime.emulator.compiling import Unsupported, compile_source

FOLDER = Path(__file__).resolve().with_name("two_files")
needs_cpu_build = pytest.mark.skipif(
    torch.version.cuda is not None, reason="nvcc too would refuse lacking.cu"
)


@pytest.fixture(scope="module")
def ops():
    return codegen.load(FOLDER / "ops.yaml")


@pytest.mark.full
@needs_cpu_build
def test_each_compiler_gets_its_flags_as_text_and_the_op_is_registered_once(ops):
    x = torch.tensor([1.0, 2.0])
    assert ops.scale(x, 3).tolist() == [103, 106]
    with runtime.emulate():
        assert ops.scale(x, 3).tolist() == [203, 206]


@pytest.mark.full
@needs_cpu_build
def test_all_that_the_emulator_lacks_is_named_in_one_error(ops):
    with runtime.emulate(), pytest.raises(Unsupported) as caught:
        ops.lacking(torch.ones(1))
    source = FOLDER / "lacking.cu"
    lacking = {
        "<mma.h>": 2,
        "inline PTX": 8,
        "nvcuda": 7,
        "__nanosleep": 9,
        "cudaGraphLaunch": 13,
        "cub::DeviceRadixSort": 14,
    }
    assert str(caught.value).splitlines()[:-1] == [
        f"the emulator cannot run {source}. It lacks:",
        *(f"  {what}, used at {source}:{line}" for what, line in lacking.items()),
    ]


def compiled(tmp_path, text):
    """Without torch, and with only as much of the prelude as takes no time."""
    source = tmp_path / "user" / "k.cu"
    source.parent.mkdir()
    source.write_text(text)
    (tmp_path / "build").mkdir()
    include = Path(runtime.__file__).with_name("include")
    command = [*host_compiler("g++").command, "-x", "c++", "-std=c++20", f"-I{include}"]
    command += ["-include", "opmill/emulator/extension/launch.h"]
    return compile_source(command, source, source, tmp_path / "build" / "k.o")


def test_inline_ptx_is_named_when_it_is_all_that_lacks(tmp_path):
    with pytest.raises(
        Unsupported, match=r"It lacks:\n  inline PTX, used at \S+k.cu:2$"
    ):
        compiled(tmp_path, 'void f() {\n  asm volatile(\n"exit;");\n}\n')


def test_a_sources_own_mistake_is_not_blamed_on_the_emulator(tmp_path):
    with pytest.raises(BuildError, match="k.cu:1:.*'widht' was not declared") as caught:
        compiled(tmp_path, "int f(int width) { return widht; }\n")
    assert not isinstance(caught.value, Unsupported)


def test_a_missing_header_of_the_users_points_to_include_dirs(tmp_path):
    with pytest.raises(
        BuildError, match="k.cu:2: there is no header cuda_utils.h; .*include_dirs"
    ):
        compiled(tmp_path, '#include <cublas_v2.h>\n#include "cuda_utils.h"\n')


@pytest.mark.full
@needs_cpu_build
def test_opmill_test_names_what_is_lacking_once(ops, capfd):
    chosen = "test_lacking and emulated and (usual or every_dtype or 32)"
    assert main(["test", str(FOLDER / "ops.yaml"), "-k", chosen]) == 1
    out = capfd.readouterr().out
    assert "1 failed, 2 skipped" in out and "__nanosleep, used at" in out
