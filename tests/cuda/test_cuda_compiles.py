"""What nvcc and ptxas say about the generated files."""

import re
import subprocess
from functools import cache

import pytest
from cuda_support import ROOT

from codegen.emit.cuda import cuda_files, kernel_names
from codegen.pipeline import plan_file
from codegen.spec import read_file, read_text
from runtime.build import Unit, compile_cuda_report, find_nvcc
from runtime.build.recipes import Tools, recipe_for

FILES = ["ops.yaml", "examples/user_ops.yaml", "examples/by_hand.yaml"]


@cache
def plans():
    found = (plan for file in FILES for plan in plan_file(read_file(ROOT / file)))
    return {plan.op.name: plan for plan in found if plan.stages}


def launched(plan):
    (text,) = cuda_files(plan).values()
    return set(re.findall(r'"((?:forward|backward)_\d+ [^"]+)"', text))


@pytest.mark.skipif(find_nvcc() is None, reason="needs nvcc")
@pytest.mark.parametrize("name", plans())
def test_kernels_compile_with_no_warning_or_spill(name, tmp_path):
    plan, source = plans()[name], ROOT / "generated" / "csrc" / f"{name}.cu"
    if not source.exists():
        source = tmp_path / source.name
        source.write_text(cuda_files(plan)[f"csrc/{name}.cu"])
    report = compile_cuda_report(source)
    assert "warning" not in report.lower()
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}
    # The stages of a file share one scan kernel.
    names = {"scan" if n.endswith(" scan") else n for n in launched(plan)}
    assert report.count("Compiling entry function") == len(names)


def _ptx(text, folder, *flags):
    (folder / "op.cu").write_text(text)
    unit = Unit(folder / "op.cu", "cuda", ("-arch=sm_90", *flags))
    command = [*recipe_for(unit, Tools()).command(), "--keep", "-c", "op.cu"]
    subprocess.run(command, cwd=folder, check=True)
    return (folder / "op.ptx").read_text()


@pytest.mark.skipif(find_nvcc() is None, reason="needs nvcc")
def test_a_bad_index_is_a_device_assertion_that_names_the_op_under_ndebug(tmp_path):
    (text,) = cuda_files(plans()["segment_sum"]).values()
    ptx = _ptx(text, tmp_path, "-DNDEBUG")
    assert re.search(r"call\.uni\s+__assertfail,", ptx) and "vprintf" not in ptx
    arrays = re.findall(r"\$str\S* = \{(.*)\}", ptx)
    strings = [bytes(map(int, array.split(","))) for array in arrays]
    assert any(s.startswith(b"segment_sum: index out of range") for s in strings)
    assert not any(bytes(ROOT) in s for s in strings)


def test_kernel_names_are_those_in_the_source_that_a_call_can_reach():
    idle = {}
    for name, plan in plans().items():
        assert launched(plan) >= set(kernel_names(plan))
        assert len(launched(plan)) <= 5 * len(plan.stages)
        if left_out := launched(plan) - set(kernel_names(plan)):
            idle[name] = left_out
    # In float64 the scatter adds straight to the result, so nothing is copied.
    assert idle == {"segment_sum": {"forward_1 scalar<double>"}}


def test_a_file_keeps_the_signature_and_the_users_names():
    text = cuda_files(plans()["layer_norm"])["csrc/layer_norm.cu"]
    assert "// opmill::layer_norm(Tensor self, Tensor? weight=None" in text
    assert all(name in text for name in ("row.invstd", "uniform.eps", "Float weight"))
    assert not re.search(r"#include.*(torch|ATen|c10)", text)


@pytest.mark.skipif(find_nvcc() is None, reason="needs nvcc")
def test_nvcc_fuses_no_product_into_a_sum(tmp_path):
    entry = "- func: f(Tensor x, Tensor y, Tensor z) -> Tensor\n  compute: x * y - z"
    (text,) = cuda_files(*plan_file(read_text(entry))).values()
    ptx = _ptx(text, tmp_path)
    # Without its rounding mode, a multiplication may still be fused by ptxas.
    assert set(re.findall(r"\b(?:mul|fma)(?:\.rn)?\.f32", ptx)) == {"mul.rn.f32"}
