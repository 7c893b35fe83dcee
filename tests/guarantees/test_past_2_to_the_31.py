"""No limit at 2^31, in sizes, offsets, counts or grids.

Inputs are expanded or mostly untouched, so that a case needs at most 5 GB. Under the
emulator only the ends of each true grid run.
"""

import math
import mmap
from contextlib import nullcontext

import pytest
import torch
from guarantee_support import assert_agrees, in_new_process, real
from torch.nn import functional as F
from torch_peers import batch_norm

import runtime

LIMIT = 2**31
around_the_limit = pytest.mark.parametrize("size", [LIMIT - 1, LIMIT + 4099])


def untouched_zeros(count, dtype):
    """Its pages take no memory until they are written."""
    memory = mmap.mmap(-1, count * dtype.itemsize, flags=mmap.MAP_PRIVATE)
    return torch.frombuffer(memory, dtype=dtype)


def test_a_select_from_a_broadcast_past_the_limit_takes_under_200_mb(ops):
    growth = in_new_process("""
import torch, generated
from guarantee_support import resident_bytes
x, last = torch.arange(65536), torch.arange(32769).view(1, -1) == 32768
before = resident_bytes()
assert torch.equal(generated.masked_select(x.view(-1, 1), last), x)
print(resident_bytes("VmHWM") - before)
""")
    assert int(growth) < 200e6


@pytest.mark.full
def test_more_than_the_limit_of_uint8_elements_are_selected(ops):
    x = (torch.arange(65536) % 251).to(torch.uint8)
    mask = torch.arange(32770) != 7
    found = ops.masked_select(x.view(-1, 1), mask)
    assert found.shape == (65536 * 32769,) and len(found) > LIMIT
    rows = found.view(65536, -1)
    assert torch.equal(rows.amin(1), x) and torch.equal(rows.amax(1), x)


@pytest.mark.full
@around_the_limit
def test_a_map_writes_every_element(examples, size):
    x = untouched_zeros(size, torch.float16)
    places = [0, LIMIT // 2, LIMIT - 2, size - 3]
    x[places] = torch.tensor([2.0, 4, 6, 8], dtype=x.dtype)
    # Dividing by a negative scale turns each 0 into -0, whose bits are not zero.
    found = examples.quantize(x, torch.tensor(-2.0)).view(torch.uint8)
    assert found[places].view(torch.float8_e4m3fn).tolist() == [-1, -2, -3, -4]
    found[places] = 0x80
    assert found.shape == (size,) and found.min() == found.max() == 0x80


@pytest.mark.full
@around_the_limit
def test_a_reduction_reads_every_element_of_one_row(examples, size):
    x = untouched_zeros(size, torch.float16)
    x[[0, LIMIT // 2, LIMIT - 3, size - 1]] = torch.tensor([1.0, 2, 4, 8]).half()
    origin = torch.zeros(()).expand(1, size)
    assert examples.nearest(x.view(1, -1), origin)[0].tolist() == [1 + 4 + 16 + 64]


@pytest.mark.full
@around_the_limit
def test_a_reduction_counts_and_finds_a_place_past_the_limit(ops, examples, size):
    x = untouched_zeros(size, torch.bfloat16)
    x[-1] = 3
    distance, which = examples.nearest(torch.tensor([[2.5]]), x.view(-1, 1))
    assert (distance.item(), which.item()) == (0.25, size - 1)
    loss = ops.cross_entropy(x, torch.tensor(size - 1))
    assert loss.item() == pytest.approx(math.log(size) - 3, rel=2**-8)


@pytest.mark.full
@pytest.mark.parametrize("rows", [LIMIT // 4096 - 1, LIMIT // 4096 + 3])
def test_a_reduction_reaches_its_last_row(examples, backend, rows):
    x = untouched_zeros(rows * 4096, torch.float16).view(rows, 4096)
    x[0, 0], x[-1, -1] = 2, 3
    emulated = backend == "emulated"
    with runtime.emulate(_edge_blocks=2) if emulated else nullcontext():
        distance, _ = examples.nearest(x, torch.zeros(1, 4096))
    assert (distance[0], distance[1], distance[-1]) == (4, 0, 9)
    assert emulated or distance.sum() == 13


def test_two_rows_may_lie_2_to_the_31_elements_apart(ops, examples, backend):
    memory = untouched_zeros(LIMIT + 256, torch.float16)
    x, m = (memory[n:].as_strided((2, 70), (LIMIT, 1)) for n in (0, 128))
    x.copy_(real(2, 70))
    up, target = real(70).half(), torch.tensor([69, 3])

    def agrees(ours, theirs, *arguments):
        assert_agrees(ours, theirs, arguments, (0,), tolerance=2e-3)

    agrees(ops.swiglu, lambda gate, up: F.silu(gate) * up, x, up)
    agrees(ops.softmax, torch.softmax, x, 0)
    agrees(ops.softmax, torch.softmax, x, 1)
    agrees(ops.cross_entropy, F.cross_entropy, x, target)
    agrees(ops.masked_select, torch.masked_select, x, up > 0)
    # Written arguments too: with `beta1=0`, `m` becomes the gradient.
    examples.adamw_step(real(2, 70), x, m, torch.ones(2, 70), 1, real(), beta1=0)
    assert torch.equal(m, x)


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_on_more_channels_than_a_grids_second_dimension(
    ops, backend, training
):
    x = real(1, 65536, 1) + torch.tensor([-1.0, 1.0]).view(2, 1, 1)
    statistics = real(65536), torch.rand(65536) + 0.5
    arguments = [x, real(65536), real(65536), *statistics, training]
    assert_agrees(ops.batch_norm, batch_norm, arguments, (1, 2))
