"""Any layout gives the right values, with no copy of an input and no large temporary."""

from contextlib import nullcontext

import pytest
import torch
from guarantee_support import (
    allocations,
    as_tuple,
    assert_agrees,
    boxes,
    channels_last,
    in_new_process,
    incoming,
    real,
)
from torch.nn import functional as F
from torch_peers import CASES, batch_norm, calls, function_of, nearest, pairwise_iou

import runtime


def spare_bytes(function, arguments, wanted=()):
    """All that a call allocates beyond its results, and its backward beyond gradients."""
    leaves = [
        a.detach().requires_grad_() if n in wanted else a
        for n, a in enumerate(arguments)
    ]
    with allocations() as forward:
        results = as_tuple(function(*leaves))
    spare = forward.total - sum(result.nbytes for result in results)
    if not wanted:
        return spare
    moving = [result for result in results if result.requires_grad]
    weights = [incoming(result).to(result.dtype) for result in moving]
    with allocations() as backward:
        gradients = torch.autograd.grad(moving, [leaves[n] for n in wanted], weights)
    return max(spare, backward.total - sum(g.nbytes for g in gradients))


def transposed(x):
    return x.transpose(0, -1).contiguous().transpose(0, -1)


def sliced(x):
    """Every other element, from an address that no vector is aligned to."""
    return torch.stack([x, x], -1)[..., 1]


def test_the_measure_sees_a_hidden_copy(ops):
    x = transposed(real(64, 32))
    assert spare_bytes(lambda x: ops.swiglu(x, x), [x]) == 0
    assert spare_bytes(lambda x: ops.swiglu(x.contiguous(), x), [x]) == x.nbytes


@pytest.mark.parametrize("layout", [transposed, sliced])
@pytest.mark.parametrize("case", [case for case in CASES if "-" not in case])
def test_no_input_is_copied(home, backend, case, layout):
    call = calls(torch.float32, 128, 256)[case]
    arguments = [layout(a) if torch.is_tensor(a) else a for a in call.arguments]
    function = function_of(home, case)
    # Even a mask, the smallest of the large inputs, has this many bytes.
    assert spare_bytes(function, arguments, call.wanted) < 128 * 256
    assert_agrees(function, call.peer, arguments, call.wanted)


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.float32, torch.float64], ids=str
)
def test_no_input_is_broadcast_or_promoted_in_memory(ops, examples, backend, dtype):
    column, row = real(128, 1, dtype=dtype), real(256, dtype=torch.bfloat16)
    x = column.expand(2, 128, 256)
    assert spare_bytes(ops.swiglu, [column, row]) == 0
    assert spare_bytes(ops.bias_gelu, [x, row]) == 0
    assert spare_bytes(examples.snake, [x, column[:, 0].float()]) == 0
    assert spare_bytes(examples.mix32, [torch.arange(256).expand(128, -1).t(), 1]) == 0
    assert spare_bytes(ops.masked_softmax, [x, row > 0]) < 128 * 256
    assert spare_bytes(ops.masked_select, [x, row > 0]) < 128 * 256


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize("shape", [(4, 3, 57, 55), (2, 2048, 7, 7)])
def test_batch_norm_keeps_its_inputs_layout(ops, backend, shape, layout, training):
    x, channels = layout(real(*shape) + 2), shape[1]
    statistics = real(channels), torch.rand(channels) + 0.5
    arguments = [x, real(channels), real(channels), *statistics, training]
    found = assert_agrees(ops.batch_norm, batch_norm, arguments, (0, 1, 2))
    assert found["result 0"].stride() == found["gradient 0"].stride() == x.stride()
    assert spare_bytes(ops.batch_norm, arguments, (0, 1, 2)) < x.nbytes / 4


@pytest.mark.parametrize("layout", [torch.clone, channels_last, transposed])
@pytest.mark.parametrize("dim", range(-4, 4))
def test_softmax_over_any_dim(ops, backend, dim, layout):
    x = layout(real(6, 9, 7, 19))
    found = assert_agrees(ops.softmax, torch.softmax, [x, dim], (0,))
    assert found["result 0"].stride() == x.stride()
    assert spare_bytes(ops.softmax, [x, dim], (0,)) < x.nbytes / 2


ROW_OPS = {
    "softmax": lambda x: x.softmax(-1),
    "rms_norm": lambda x: F.rms_norm(x, x.shape[-1:], eps=1e-6),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:]),
}


def check_rows(ops, name, x):
    # A row of one has a gradient that cancels to nearly nothing, so compare values.
    wanted = (0,) if x.size(1) > 1 else ()
    assert_agrees(getattr(ops, name), ROW_OPS[name], [x], wanted)


@pytest.mark.parametrize("shape", [(1000, 1), (1000, 3), (3, 50_257)])
@pytest.mark.parametrize("name", ROW_OPS)
def test_rows_of_any_length(ops, backend, name, shape):
    x = real(*shape) + torch.arange(shape[1]) % 3
    check_rows(ops, name, x)
    assert spare_bytes(getattr(ops, name), [x]) < x.nbytes / 4


def test_one_row_of_ten_million(ops):
    x = real(1, 10_000_000)
    check_rows(ops, "softmax", x)
    assert spare_bytes(ops.softmax, [x]) < x.nbytes / 100


@pytest.mark.full
@pytest.mark.parametrize("name", ROW_OPS)
def test_every_norm_takes_a_row_of_ten_million(ops, backend, name):
    check_rows(ops, name, real(1, 10_000_000))


def test_nearest_stores_no_matrix_of_distances(examples, backend):
    arguments = real(200, 8), real(150, 8)
    assert_agrees(examples.nearest, nearest, arguments, (0, 1))
    assert spare_bytes(examples.nearest, arguments, (0, 1)) < 200 * 150


def test_pairwise_iou_stores_nothing_for_a_pair_but_its_result(examples, backend):
    arguments = boxes(200), boxes(150)
    assert_agrees(examples.pairwise_iou, pairwise_iou, arguments, (0, 1))
    assert spare_bytes(examples.pairwise_iou, arguments) == 0
    # CUDA keeps partial sums for each block, so their size follows the device, not the pairs.
    with (
        runtime.emulate(_multiprocessors=2) if backend == "emulated" else nullcontext()
    ):
        spare = spare_bytes(examples.pairwise_iou, arguments, (0, 1))
    assert spare < 200 * 150 * torch.float16.itemsize


def test_cuda_kernels_read_the_callers_own_strided_memory(ops):
    gate, up = sliced(real(64, 32)), real(32).expand(64, 32)
    with runtime.emulate() as report:
        ops.swiglu(gate, up)
    (launch,) = report.launches
    assert launch.reads["gate"].sectors == 2 * gate.nbytes // 32
    assert launch.reads["up"].distinct_bytes == 32 * 4


def test_cpu_kernels_hide_no_copy_from_torchs_allocator(ops, examples):
    growth = in_new_process("""
import torch, codegen, generated as ops
from guarantee_support import EXAMPLES, resident_bytes
examples = codegen.load(EXAMPLES / "user_ops.yaml")
def run(x):
    ops.cross_entropy(x[:, ::2].t(), torch.zeros(len(x) // 2, dtype=torch.int64))
    ops.cross_entropy(x.view(-1)[::2], torch.tensor(0))
    examples.nearest(x[:, :2], x[:, 2:4])
x = torch.ones(8192, 8192, dtype=torch.float16)
run(torch.ones(512, 512, dtype=torch.float16))
before = resident_bytes()
run(x)
print(resident_bytes("VmHWM") - before)
""")
    # A copy of either input would take 64 MB, and the distances 256 MB.
    assert int(growth) < 16 << 20
