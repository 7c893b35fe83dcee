"""The emulator's counts, which stand in for a GPU's times."""

import pytest
import torch
from cuda_support import channels_last, check, forward, mask, real

pytestmark = pytest.mark.usefixtures("specialised")

DTYPES = [torch.float32, torch.bfloat16]
MILLION = 1 << 20

# For each op, its arguments around a matrix `x`, and those that are as large as `x`.
CALLS = {
    "swiglu": (lambda x: (x, x.clone()), ["gate", "up"]),
    "bias_gelu": (lambda x: (x, real(x.size(1))), ["self"]),
    "rms_norm": (lambda x: (x, real(x.size(1))), ["self"]),
    "layer_norm": (lambda x: (x, None, real(x.size(1))), ["self"]),
    "softmax": (lambda x: (x,), ["self"]),
    "masked_softmax": (lambda x: (x, mask(*x.shape)), ["self", "mask"]),
    "add_rms_norm": (lambda x: (x, x.clone(), real(x.size(1))), ["x", "residual"]),
    "batch_norm": (lambda x: (x[None], None, None, None, None, True), ["input"]),
}
QUICK = ("swiglu", "rms_norm", "softmax")


def assert_frugal(launch):
    assert launch.bank_conflicts == 0
    assert launch.traffic.distinct_bytes >= 0.95 * 32 * launch.sectors


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [64, 1000, 4099, 16384])
@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.full] * (n not in QUICK)) for n in CALLS],
)
def test_each_input_is_read_once(home, name, length, dtype):
    make, large = CALLS[name]
    # As many rows as multiprocessors, on a smaller device.
    x = real(max(4, 4096 // length), length, dtype=dtype)
    _, report = forward(home, name, *make(x), _multiprocessors=4)
    (launch,) = report.launches
    assert_frugal(launch)
    for argument in large:
        size = 1 if argument == "mask" else x.element_size()
        assert launch.reads[argument].bytes == x.numel() * size
    if length % 8 == 0:
        assert set(launch.reads[large[0]].widths) == {16}
        assert set(max(launch.writes.values(), key=lambda t: t.bytes).widths) == {16}
        assert launch.reads[large[0]].coalescing >= 0.95


def test_132_rows_of_16384_are_read_once_on_the_full_device(home):
    x = real(132, 16384)
    _, report = forward(home, "softmax", x, _edge_blocks=1)
    (launch,) = report.launches
    assert launch.grid[0] >= 132
    assert launch.reads["self"].bytes * launch.grid[0] == launch.blocks_run * x.nbytes


@pytest.mark.full
@pytest.mark.parametrize("dtype", DTYPES)
def test_columns_move_128_bits_a_lane_side_by_side(home, dtype):
    x = real(64, 512, dtype=dtype)
    image = channels_last(real(4, 64, 6, 6, dtype=dtype))
    reports = [
        check(home, "layer_norm", x, real(512), real(512)),
        check(home, "softmax", x, 0),
        check(home, "batch_norm", image, real(64), real(64), None, None, True),
    ]
    for report in reports:
        for launch in report.launches:
            assert_frugal(launch)
            most = max(launch.reads.values(), key=lambda t: t.distinct_bytes)
            assert set(most.widths) == {16} and most.coalescing >= 0.95


@pytest.mark.parametrize(
    "rows", [1, 3, 64, 131, 132, 1024, 16384, MILLION // 3, MILLION]
)
@pytest.mark.parametrize("name", ["bias_gelu", "rms_norm", "softmax", "batch_norm"])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_million_elements_fill_the_device(home, name, rows, transposed):
    length = max(-(-MILLION // rows), 2)
    x = torch.ones(length, rows).t() if transposed else torch.ones(rows, length)
    _, report = forward(home, name, *CALLS[name][0](x), _edge_blocks=1)
    sweeps = [run for run in report.launches if CALLS[name][1][0] in run.reads]
    assert sweeps and all(launch.grid[0] >= 132 for launch in sweeps)
