"""The CPU schedule's fast paths, which only large or regular inputs reach."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import generated

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(params=["general", "specialised"])
def instance(request):
    if request.param == "specialised":
        request.getfixturevalue("specialised")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("shape", [(16, 16), (17, 37), (333, 1000), (40, 9000)])
def test_fused_weight_gradients_equal_the_separate_ones(threads, dtype, shape):
    x, grad = (torch.randn(shape).to(dtype) for _ in range(2))
    weight, bias = (torch.randn(shape[1]).to(dtype) for _ in range(2))
    leaves = [tensor.requires_grad_() for tensor in (x, weight, bias)]
    out = generated.layer_norm(*leaves)
    fused = torch.autograd.grad(out, leaves, grad, retain_graph=True)
    for leaf, found in zip(leaves, fused):
        (alone,) = torch.autograd.grad(out, leaf, grad, retain_graph=True)
        torch.testing.assert_close(found, alone)


def test_a_fused_weight_gradient_does_not_drift_over_many_rows(instance, threads):
    x = torch.ones(200_000, 16, requires_grad=True)
    weight = torch.ones(16, requires_grad=True)
    generated.rms_norm(x, weight, 0.0).backward(torch.full_like(x, 0.1))
    exact = 200_000 * torch.tensor(0.1).double()
    assert (weight.grad.double() / exact - 1).abs().max() < 5e-7


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("columns, offset", [(4096, 0), (4096, 1), (4099, 0)])
def test_results_too_large_for_the_cache_are_whole(
    instance, threads, dtype, columns, offset
):
    x, bias = torch.randn(1600, columns).to(dtype), torch.randn(columns).to(dtype)
    pieces = [generated.bias_gelu(rows, bias) for rows in x.split(16)]
    assert torch.equal(generated.bias_gelu(x, bias), torch.cat(pieces))
    out = torch.empty(x.numel() + offset, dtype=dtype)[offset:].view_as(x)
    pieces = [generated.softmax(rows) for rows in x.split(16)]
    assert torch.equal(generated.softmax(x, out=out), torch.cat(pieces))


def test_a_freed_result_is_reused_and_a_live_one_is_not():
    x = torch.randn(3 << 20)
    first = generated.swiglu(x, x)
    second = generated.swiglu(x, -x)
    assert torch.equal(first, -second)
    address = second.data_ptr()
    del second
    third = generated.swiglu(-x, x)
    assert third.data_ptr() == address
    torch.testing.assert_close(first, F.silu(x) * x)
    torch.testing.assert_close(third, F.silu(-x) * x)


def test_a_large_result_can_grow_and_be_shared():
    x = torch.randn(2 << 20)
    result = generated.swiglu(x, x)
    expected = result.clone()
    result.resize_(3 << 20)
    assert torch.equal(result[: 2 << 20], expected)
    assert torch.equal(generated.swiglu(x, x).share_memory_(), expected)


_KEPT = """
import torch, generated
def mapped():
    return int(open("/proc/self/statm").read().split()[0]) * 4096
torch.set_num_threads(1)
x = torch.ones(1).expand(16 << 20)
generated.swiglu(x[:100], x[:100])
before = mapped()
results = [generated.swiglu(x, x) for _ in range(6)]
del results
print((mapped() - before) // (64 << 20))
"""


@pytest.mark.skipif(os.sysconf("SC_PAGE_SIZE") != 4096, reason="counts 4 KB pages")
@pytest.mark.parametrize("limit, blocks", [("0", 0), ("130", 2), ("100000", 4)])
def test_freed_results_are_kept_only_up_to_the_limit(limit, blocks):
    environment = {**os.environ, "OPMILL_RECYCLE_MB": limit}
    output = subprocess.check_output(
        [sys.executable, "-c", _KEPT], cwd=ROOT, env=environment
    )
    assert int(output) == blocks


_ON_HUGE_PAGES = """
import torch, generated
for megabytes in (2, 6, 16, 64):
    x = torch.ones(1).expand(megabytes << 18)
    results = [generated.swiglu(x, x) for _ in range(2)]
    if all(result.data_ptr() % (2 << 20) == 0 for result in results):
        print(megabytes)
"""


@pytest.mark.full
@pytest.mark.parametrize(
    "limit, sizes", [("0", []), ("8", [6, 64]), ("1024", [6, 16, 64])]
)
def test_results_that_would_gain_nothing_come_from_torch(limit, sizes):
    environment = {**os.environ, "OPMILL_RECYCLE_MB": limit}
    environment.pop("THP_MEM_ALLOC_ENABLE", None)
    output = subprocess.check_output(
        [sys.executable, "-c", _ON_HUGE_PAGES], cwd=ROOT, env=environment
    )
    assert [int(size) for size in output.split()] == sizes


@pytest.mark.full
@pytest.mark.parametrize("capability", ["avx2", "default"])
def test_the_shipped_ops_pass_on_narrower_vectors(capability):
    if capability == "avx2" and torch.backends.cpu.get_cpu_capability() != "AVX512":
        pytest.skip("this CPU has nothing wider than AVX2")
    command = [sys.executable, "-m", "pytest", "-q", "-n0", "-k", "not emulat"]
    environment = {**os.environ, "ATEN_CPU_CAPABILITY": capability}
    subprocess.run(
        [*command, "generated/tests", "tests/cpu"],
        cwd=ROOT,
        env=environment,
        check=True,
    )
