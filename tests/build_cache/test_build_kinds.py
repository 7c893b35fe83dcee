"""Units that need torch or nvcc."""

import sys

import pytest
import torch
from build_workshop import answer, answering, build, script, write

from runtime.build import BuildError, Unit, compile_cuda_report, find_nvcc, recipes
from runtime.build.torch_config import shipped_architecture_flags

needs_nvcc = pytest.mark.skipif(find_nvcc() is None, reason="needs nvcc")

THREADS_SEEN = """
#include <ATen/Parallel.h>
static int threads_seen() {
  int seen[3] = {};
  at::parallel_for(0, 3, 1, [&](int64_t, int64_t) { seen[at::get_thread_num()] = 1; });
  return seen[0] + seen[1] + seen[2];
}
"""


def test_parallel_for_runs_on_torchs_threads(tmp_path):
    unit = answering(tmp_path / "a.cpp", "threads_seen()", THREADS_SEEN, kind="torch")
    original = torch.get_num_threads()
    try:
        for count in (3, 1):
            torch.set_num_threads(count)
            assert answer(unit, with_torch=True) == count
    finally:
        torch.set_num_threads(original)


@needs_nvcc
def test_cuda_unit_builds_loads_and_follows_its_headers(tmp_path):
    prelude = (
        '#include "n.h"\n__global__ void fill(int* x) { *x = N; }\n'
        "int version() { int v = 0; cudaRuntimeGetVersion(&v); return v; }"
    )
    folder = tmp_path / "my ops été"
    unit = answering(folder / "a.cu", "N * (version() > 0)", prelude, kind="cuda")
    for value in (1, 2):
        write(folder / "n.h", f"#define N {value}")
        assert answer(unit) == value


@needs_nvcc
def test_architectures_come_from_torchs_variable(tmp_path, monkeypatch):
    def recipe(setting):
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", setting)
        return recipes.recipe_for(Unit(tmp_path / "a.cu", "cuda"), recipes.Tools())

    def library(setting):
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", setting)
        return build(answering(tmp_path / "a.cu", 1, kind="cuda"))

    assert library("8.6") != library("Hopper")
    assert "-gencode=arch=compute_90,code=sm_90" in recipe("Hopper").command()
    with pytest.raises(BuildError, match="Unknown CUDA arch.*TORCH_CUDA_ARCH_LIST"):
        recipe("banana").command()


@needs_nvcc
def test_a_wheel_takes_the_architectures_that_torch_was_built_for(monkeypatch):
    built = "sm_80 sm_100 sm_90a sm_999 compute_999"
    monkeypatch.setattr(torch._C, "_cuda_getArchFlags", lambda: built, raising=False)
    nvcc = recipes.Tools().nvcc
    codes = [flag.split("=")[-1] for flag in shipped_architecture_flags(nvcc)]
    assert codes == ["sm_80", "sm_90", "sm_100", "compute_100"]
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.6")
    assert shipped_architecture_flags(nvcc) == []


@needs_nvcc
def test_report_shows_warnings_and_spills_and_is_cached(tmp_path, compiler):
    source = write(tmp_path / "a.cu", "__global__ void k(int* x) { int idle; *x = 1; }")
    report = compile_cuda_report(source)
    assert '"idle" was declared but never referenced' in report
    assert "sm_90" in report and "0 bytes spill stores" in report
    assert compiler.take_calls()
    assert compile_cuda_report(source) == report
    assert compiler.take_calls() == []


def test_torch_cuda_unit_on_a_cpu_torch_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(BuildError, match="Install a CUDA build of torch"):
        build(answering(tmp_path / "a.cu", 1, kind="torch_cuda"), with_torch=True)


@needs_nvcc
@pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of torch")
@pytest.mark.parametrize("suffix", [".cpp", ".cu"])
def test_torch_cuda_unit_links_torchs_cuda_side(tmp_path, suffix):
    prelude = "#include <ATen/cuda/CUDAContextLight.h>"
    value = "c10::cuda::device_count() + 7"
    unit = answering(tmp_path / f"a{suffix}", value, prelude, kind="torch_cuda")
    assert answer(unit, with_torch=True) == torch.cuda.device_count() + 7


def test_nvcc_is_found_in_cuda_home_then_on_path_then_in_wheels(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_HOME", raising=False)
    monkeypatch.delenv("CUDA_PATH", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site")])
    for place in ("site/nvidia/cu13/bin/nvcc", "path/nvcc"):
        assert script(tmp_path / place, "") == find_nvcc()
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "home"))
    assert find_nvcc() is None
    assert script(tmp_path / "home/bin/nvcc", "") == find_nvcc()
