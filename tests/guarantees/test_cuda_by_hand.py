"""CUDA is built and registered wherever torch has it, and is no obstacle elsewhere."""

import ctypes
from pathlib import Path

import pytest
import torch
from guarantee_support import EXAMPLES, FLOATS, real

import codegen
from runtime.build import find_nvcc

needs_cuda_build = pytest.mark.skipif(
    torch.version.cuda is None or find_nvcc() is None,
    reason="needs a CUDA build of torch, and nvcc",
)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
every_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=needs_gpu)]
)


@pytest.fixture(scope="module")
def demo():
    return codegen.load(EXAMPLES / "cuda_by_hand.yaml")


@every_device
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_axpy_has_the_formulas_values_and_gradients(demo, device, dtype):
    x, y = (torch.tensor(v, dtype=dtype, device=device) for v in ([1, 2], [10, 20]))
    result = demo.axpy(x.requires_grad_(), y.requires_grad_(), 3)
    result.sum().backward()
    assert (result.dtype, result.tolist()) == (dtype, [13, 26])
    assert (x.grad.tolist(), y.grad.tolist()) == ([3, 3], [1, 1])


@every_device
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_decayed_total_scans_each_row(demo, device, dtype):
    x = torch.tensor([[8, 0], [0, 4], [1, 4]], dtype=dtype, device=device).t()
    assert demo.decayed_total(x, 0.5).tolist() == [[8, 4, 3], [0, 4, 6]]
    assert demo.decayed_total(x[:, :0], 0.5).shape == (2, 0)
    with pytest.raises(RuntimeError, match="decayed_total: .*decay <= 1"):
        demo.decayed_total(x, 2)


def on_cuda_key(op, *arguments):
    """Runs the kernel that is registered for CUDA, though the tensors are on the CPU."""
    return op.redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), *arguments)


def mapped_libraries(prefix):
    lines = Path("/proc/self/maps").read_text().splitlines()
    paths = {Path(line.split(maxsplit=5)[-1]) for line in lines}
    return [path for path in paths if path.name.startswith(prefix)]


@needs_cuda_build
def test_hand_written_cuda_compiles_links_and_registers(demo):
    library = Path(demo._package._native.binding._name).read_bytes()
    for part in b"axpy_cuda", b"decayed_total_cuda", b".nv_fatbin", b"libc10_cuda":
        assert part in library
    for name in "demo::axpy", "demo::decayed_total":
        assert torch._C._dispatch_has_kernel_for_dispatch_key(name, "CUDA")
    found = on_cuda_key(torch.ops.demo.axpy.default, torch.ones(1), torch.ones(1), 2.0)
    assert found.tolist() == [3]


@needs_cuda_build
def test_generated_cuda_compiles_links_and_registers(ops):
    ops._package.activate("swiglu")
    ops._package._native.load_cuda("swiglu")
    kernels = ctypes.CDLL(str(mapped_libraries("libswiglu_cuda")[0]))
    kernels.opmill_stages.restype = ctypes.POINTER(ctypes.c_void_p)
    assert kernels.opmill_stages()[0]
    assert b".nv_fatbin" in Path(kernels._name).read_bytes()
    assert b"libc10_cuda" in mapped_libraries("libcuda_stream")[0].read_bytes()
    assert torch._C._dispatch_has_kernel_for_dispatch_key("opmill::swiglu", "CUDA")
    gate, up = real(5), real(5)
    found = on_cuda_key(torch.ops.opmill.swiglu.default, gate, up)
    torch.testing.assert_close(found, torch.nn.functional.silu(gate) * up)
