"""What nvcc and ptxas say about the generated files."""

import re
import subprocess
from functools import cache

import pytest
import torch
from cuda_support import ROOT, batch_norm_arguments, channels_last, check, mask, real

from codegen.emit.cuda import cuda_files, kernel_names
from codegen.pipeline import plan_file
from codegen.spec import read_file, read_text
from runtime import instances
from runtime.build import Unit, compile_cuda_report, find_nvcc
from runtime.build.recipes import Tools, recipe_for
from runtime.libraries import instance_source

FILES = ["ops.yaml", "examples/user_ops.yaml", "examples/by_hand.yaml"]
# A pointwise op, a reduction, a gather, a scatter and a select.
QUICK_OPS = {"rms_norm", "segment_sum", "masked_select"}
EXAMPLES = {
    "sequences": "selective_scan gated_delta topk_softmax top_p",
    "serving": """
        reshape_and_cache norm_rotate_and_cache rowwise_adagrad scatter_max apply_token_bitmask
        embedding_bag jagged_softmax episode_returns
        """,
    "training": "dropout_add_norm adamw quantize_tokens pack_rows quantize_mx",
}


@cache
def plans():
    found = (plan for file in FILES for plan in plan_file(read_file(ROOT / file)))
    return {plan.op.name: plan for plan in found if plan.stages}


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def launched(plan):
    (text,) = cuda_files(plan).values()
    return set(re.findall(r'"((?:forward|backward|fused)_\d+[ <][^"]+)"', text))


def clean_report(source, arch="sm_90", flags=()):
    report = compile_cuda_report(source, arch, flags)
    assert "warning" not in report.lower()
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}
    return report


@pytest.mark.skipif(find_nvcc() is None, reason="needs nvcc")
@pytest.mark.parametrize(
    "name", [name if name in QUICK_OPS else full(name) for name in plans()]
)
def test_general_kernels_compile_with_no_warning_or_spill(name, tmp_path):
    plan, source = plans()[name], ROOT / "generated" / "csrc" / f"{name}.cu"
    if not source.exists():
        source = tmp_path / source.name
        source.write_text(cuda_files(plan)[f"csrc/{name}.cu"])
    report = clean_report(source)
    # The stages of a file share one scan kernel, and a scatter's two sweeps.
    names = {"scan" if n.endswith(" scan") else n for n in launched(plan)}
    entries = re.findall(r"Compiling entry function '(\w+)'", report)
    assert sum("sweep_fixed_point" not in entry for entry in entries) == len(names)


@pytest.mark.full
@pytest.mark.skipif(find_nvcc() is None, reason="needs nvcc")
@pytest.mark.parametrize(
    ("file", "name"),
    [(file, name) for file, names in EXAMPLES.items() for name in names.split()],
)
def test_loops_sorts_and_routines_compile_with_no_warning(file, name, tmp_path):
    found = plan_file(read_file(ROOT / "examples" / f"{file}.yaml"))
    (text,) = cuda_files(next(p for p in found if p.op.name == name)).values()
    (source := tmp_path / f"{name}.cu").write_text(text)
    report = compile_cuda_report(source, "sm_90", ())
    assert f"{name}_forward_" in report and "warning" not in report.lower()


def half(*shape):
    return real(*shape, dtype=torch.bfloat16)


CALLS = {
    "dense": lambda: ("rms_norm", half(3, 64), half(64)),
    "strided": lambda: ("swiglu", real(3, 64)[:, ::2], real(3, 32)),
    "select": lambda: ("masked_select", half(64), mask(64)),
    "short": lambda: ("layer_norm", real(9, 3), real(3), real(3)),
    "float32": lambda: ("layer_norm", real(3, 64), real(64), real(64)),
    "fused": lambda: ("layer_norm", real(16, 64), real(64), real(64)),
    "fused half": lambda: ("layer_norm", half(16, 64), half(64), half(64)),
    "pairs": lambda: ("turn", half(3, 64), half(32)),
    "rows": lambda: ("embed", half(9, 64), torch.arange(3)),
    "float64": lambda: ("softmax", real(3, 64, dtype=torch.float64)),
    "masked": lambda: ("masked_softmax", real(3, 64), mask(3, 64)),
    "gather": lambda: ("cross_entropy", half(3, 64), torch.arange(3)),
    "scatter": lambda: ("segment_sum", half(3, 64), torch.arange(3), 3),
    "image": lambda: ("batch_norm", *batch_norm_arguments(half(2, 8, 4, 4))),
    "across": lambda: (
        "batch_norm",
        *batch_norm_arguments(channels_last(half(2, 8, 4, 4))),
    ),
}
QUICK = [("dense", 32, "sm_90"), ("strided", 64, "sm_80"), ("select", 32, "sm_90")]
EVERY = [(call, bits, "sm_90") for call in CALLS for bits in (32, 64)]
EVERY += [
    (call, 32, arch)
    for call in ("fused half", "scatter")
    for arch in ("sm_80", "sm_100")
]


@pytest.mark.skipif(find_nvcc() is None, reason="needs nvcc")
@pytest.mark.parametrize(
    "call, bits, arch", QUICK + [full(*case) for case in EVERY if case not in QUICK]
)
def test_instances_compile_with_all_in_registers(home, call, bits, arch, tmp_path):
    name, *arguments = CALLS[call]()
    with instances.override(allows_32_bits=bits == 32, compiles=False) as reached:
        check(home, name, *arguments)
    csrc, keys = home(name)._package._native.csrc, [found.key for found in reached]
    (tmp_path / "instances.cu").write_text(instance_source(csrc / f"{name}.cu", keys))
    report = clean_report(tmp_path / "instances.cu", arch, [f"-I{csrc}"])
    assert report.count("Compiling entry function") >= len(keys) > 0
    assert set(re.findall(r"(\d+) bytes stack frame", report)) == {"0"}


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
        usual = {name for name in launched(plan) if not name.startswith("fused")}
        assert len(usual) <= 5 * len(plan.stages)
        if left_out := usual - set(kernel_names(plan)):
            idle[name] = left_out
    # In float64 the scatter adds straight to the result, so nothing is copied.
    assert idle == {"segment_sum": {"forward_1<double>"}}


def test_a_file_keeps_the_signature_and_the_users_names():
    text = cuda_files(plans()["layer_norm"])["csrc/layer_norm.cu"]
    assert "// opmill::layer_norm(Tensor self, Tensor? weight=None" in text
    kernel = text[text.index("__global__") : text.index("void forward_0(")]
    for line in ("Float eps", "invstd[k] =", "weight.load(at)", "result.store(at"):
        assert line in kernel
    assert not re.search(r"#include.*(torch|ATen|c10)", text)


@pytest.mark.skipif(find_nvcc() is None, reason="needs nvcc")
def test_nvcc_fuses_no_product_into_a_sum(tmp_path):
    entry = "- func: f(Tensor x, Tensor y, Tensor z) -> Tensor\n  compute: x * y - z"
    (text,) = cuda_files(*plan_file(read_text(entry))).values()
    ptx = _ptx(text, tmp_path)
    # Without its rounding mode, a multiplication may still be fused by ptxas.
    assert set(re.findall(r"\b(?:mul|fma)(?:\.rn)?\.f32", ptx)) == {"mul.rn.f32"}
