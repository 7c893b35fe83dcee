"""Past 2^31 elements. Only the ends of each true grid run, on memory mostly untouched."""

import pytest
import torch
from cuda_support import forward

from runtime import instances

pytestmark = pytest.mark.full
LIMIT = 2**31


@pytest.fixture(autouse=True, params=[0, 64], ids=["general", "specialised"])
def cap(request):
    with instances.override(request.param):
        yield request.param


@pytest.mark.parametrize("size", [LIMIT - 1, LIMIT + 4099])
def test_a_map_reaches_both_ends(home, size):
    x = torch.empty(size, dtype=torch.uint8)
    x[:100] = x[-100:] = torch.arange(100)
    found, report = forward(home, "flip_bits", x, _edge_blocks=2)
    assert report.launches[0].grid[0] >= size // 4096
    assert torch.equal(found[:100], ~x[:100]) and torch.equal(found[-100:], ~x[-100:])


def test_two_rows_may_lie_2_to_the_31_elements_apart(home):
    x = torch.empty(LIMIT + 64, dtype=torch.int8).as_strided((2, 64), (LIMIT, 1))
    x.copy_(torch.arange(128).view(2, 64))
    (total, first, some), _ = forward(home, "census", x)
    assert total.tolist() == x.sum(1).tolist()
    assert (first.tolist(), some.tolist()) == ([63, 63], [False, True])


@pytest.mark.parametrize("rows", [LIMIT // 4096 - 1, LIMIT // 4096 + 3])
def test_a_reduction_reaches_its_last_row(home, rows):
    x = torch.empty(rows, 4096, dtype=torch.int8)
    x[0], x[-1] = 1, 2
    x[-1, 4000] = 101
    (total, first, _), _ = forward(home, "census", x, _edge_blocks=2)
    assert (total[0], total[-1], first[-1]) == (4096, 2 * 4095 + 101, 4000)


@pytest.mark.parametrize("size", [LIMIT - 8, LIMIT - 1, LIMIT + 4099, LIMIT + 4096])
def test_a_split_row_is_read_to_its_end(home, cap, size):
    x = torch.empty(1, size, dtype=torch.int8)
    _, report = forward(home, "census", x, _edge_blocks=1)
    sweep = report.launches[0]
    width = 8 if cap else 1
    # The first block also takes the edges of a peeled row.
    middle = size if size % width == 0 else (size - 7) // 8 * 8
    part = sweep.block[0] * 128 * width
    assert sweep.grid[0] == -(-middle // part)
    assert sweep.reads["x"].bytes == part + (middle - 1) % part + 1 + size - middle


@pytest.mark.parametrize("cap", [64], indirect=True)
def test_a_select_of_more_than_2_to_the_31_needs_little_scratch(home, cap):
    """The whole grid runs: the last block's place depends on all the others.

    Without packs, it would take the emulator eight times as many scans.
    """
    last = torch.arange(32776).view(1, -1) == 32775
    x = torch.arange(65536, dtype=torch.int32)
    found, report = forward(home, "masked_select", x.view(-1, 1), last)
    assert torch.equal(found, x)
    assert report.launches[1].writes["scratch"].distinct_bytes < 200_000
