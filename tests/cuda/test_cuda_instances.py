"""Each kind of specialised instance gives the reference's values and gradients.

test_cuda_schedules.py runs many more of them in the full suite.
"""

import pytest
import torch
from cuda_support import (
    batch_norm_arguments,
    channels_last,
    check,
    forward,
    kernels,
    mask,
    misaligned,
    real,
    widths,
)

from runtime import instances

pytestmark = pytest.mark.usefixtures("specialised")
HALF = torch.bfloat16


def norm(home, x, **options):
    return check(home, "rms_norm", x, real(x.size(-1), dtype=x.dtype), **options)


@pytest.mark.parametrize("length", [16, 136, 1000, 4104, 16384, 16392, 40000])
def test_dense_rows_move_in_whole_packs(home, length):
    report = norm(home, real(3, length, dtype=HALF), _multiprocessors=1)
    for tensor in ("self", "weight", "result", "grad_self", "grad_weight"):
        assert widths(report, tensor) == {16}


@pytest.mark.parametrize("length", [13, 260, 4099, 16385])
def test_an_odd_width_or_address_compiles_nothing_new(home, specialised, length):
    norm(home, real(2, 64, dtype=HALF))
    known, whole = len(specialised), length // 8 * 8 + 8
    for x in (
        real(5, length, dtype=HALF),
        misaligned(real(5, whole, dtype=HALF)),
        real(5, whole + 1, dtype=HALF)[:, :whole],
    ):
        # The result of the last two is aligned, so their packs cannot match its own.
        is_peeled = x.size(1) == length and length >= 32
        assert widths(norm(home, x), "result") == ({2, 16} if is_peeled else {2})
    assert len(specialised) == known


@pytest.mark.parametrize("length", [33, 39, 260, 4099, 40001])
def test_an_odd_row_is_packs_but_for_its_edges(home, length):
    x = real(9, length, dtype=HALF)
    sweep = norm(home, x, _multiprocessors=1).launches[0]
    read, written = sweep.reads["self"], sweep.writes["result"]
    assert written.bytes == x.nbytes and written.widths[2] <= 14 * len(x)
    assert read.widths[16] == written.widths[16]
    # A short row has fewer threads than edges, and reads those in both passes.
    assert read.widths[2] == written.widths[2] * (2 if length < 40 else 1)


def test_a_misaligned_parameter_leaves_the_rows_in_packs(home):
    x, weight = real(3, 64, dtype=HALF), misaligned(real(64, dtype=HALF))
    report = check(home, "rms_norm", x, weight)
    assert (widths(report, "weight"), widths(report, "result")) == ({2}, {2, 16})


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize("length", [4096, 32768, 50257, 262144])
def test_a_few_rows_take_one_launch(home, rows, length):
    x = real(rows, length, dtype=HALF)
    _, report = forward(home, "rms_norm", x, x[0].clone(), _edge_blocks=1)
    assert len(report.launches) == 1


@pytest.mark.parametrize("length, blocks", [(16392, 2), (50257, 4), (262144, 8)])
def test_a_cluster_holds_a_long_row(home, length, blocks):
    x = real(2, length, dtype=HALF)
    sweep = norm(home, x, _multiprocessors=1).launches[0]
    assert sweep.grid[0] == 2 * blocks and sweep.reads["self"].bytes == x.nbytes


def test_a_few_longer_rows_are_split_over_launches(home):
    report = norm(home, real(1, 300_001, dtype=HALF), _multiprocessors=4)
    assert len(kernels(report, "forward")) == 3 and report.launches[0].grid[0] > 8


@pytest.mark.parametrize("shape", [(16, 16), (70, 136), (37, 1001), (19, 8192)])
def test_a_weights_gradient_is_summed_in_the_pass_along_rows(home, shape):
    x = real(*shape, dtype=HALF)
    _, sweep, total = norm(home, x, _multiprocessors=2).launches
    assert sweep.reads["self"].bytes == sweep.reads["grad_result"].bytes == x.nbytes
    assert set(total.reads) == {"temporary_0"} and set(total.writes) == {"grad_weight"}


@pytest.mark.full
@pytest.mark.parametrize("width, expected", [(72, {16}), (77, {2})])
def test_gathered_rows_move_in_packs(home, width, expected):
    table, ids = real(9, width, dtype=HALF), torch.tensor([8, 0, 3, 3, 7])
    report = check(home, "embed", table, ids)
    assert widths(report, "table") == expected and 16 in widths(report, "result")
    check(home, "embed", table.t().contiguous().t(), ids.repeat(8))
    with pytest.raises(IndexError, match="embed.*out of range"):
        forward(home, "embed", table, ids - 1)


@pytest.mark.full
@pytest.mark.parametrize("dtype", [HALF, torch.float64])
def test_interleaved_pairs_move_together(home, dtype):
    x, slope = real(5, 48, dtype=dtype), real(24, dtype=dtype)
    report = check(home, "turn", x, slope)
    for tensor in ("x", "result", "grad_result", "grad_x"):
        assert widths(report, tensor) == {16}
    for other in (misaligned(x), x.t().contiguous().t(), x.repeat(1, 2)[:, ::2]):
        assert widths(check(home, "turn", other, slope), "x") == {dtype.itemsize}


@pytest.mark.full
def test_nibbles_unpack_into_whole_packs(home):
    packed = torch.randint(256, (3, 40), dtype=torch.uint8)
    found, report = forward(home, "unpack", packed)
    expected = torch.stack([packed & 15, packed >> 4], -1).flatten(1) - 8.0
    assert torch.equal(found, expected.to(HALF)) and widths(report, "result") == {16}


def test_a_strided_operand_leaves_the_others_in_packs(home, specialised):
    gate, up = real(6, 80, dtype=HALF)[:, ::2], real(6, 40, dtype=HALF)
    report = check(home, "swiglu", gate, up)
    assert "strided" in specialised[0].key.describe()
    assert (widths(report, "gate"), widths(report, "up")) == ({2}, {16})


def test_a_broadcast_operand_is_read_once_a_pack(home):
    gate, up = real(3, 5, 40), real(3, 1, 1)
    _, report = forward(home, "swiglu", gate[:, :4], up)
    assert report.launches[0].reads["up"].bytes == gate[:, :4].nbytes // 4
    check(home, "swiglu", gate[:, :4], up)


@pytest.mark.parametrize("shape", [(2, 8, 3, 3), (24, 40, 7, 7), (6, 3, 40, 41)])
def test_packs_lie_across_the_rows_of_a_channels_last_image(home, specialised, shape):
    arguments = batch_norm_arguments(channels_last(real(*shape, dtype=HALF)))
    report = check(home, "batch_norm", *arguments, _multiprocessors=4)
    assert specialised[0].key.inner == "Kept"
    width = 16 if shape[1] % 8 == 0 else 2
    assert set(report.launches[0].reads["input"].widths) == {width}


def test_a_row_of_several_dimensions_moves_in_packs(home):
    report = check(home, "batch_norm", *batch_norm_arguments(real(5, 3, 6, 6)))
    assert widths(report, "input") == {16}
    report = check(home, "batch_norm", *batch_norm_arguments(real(5, 3, 7, 7)))
    assert widths(report, "input") == {4, 16}


@pytest.mark.full
def test_64_bit_offsets_give_the_same_bits(home):
    x, weight = real(5, 264, dtype=HALF), real(264, dtype=HALF)
    expected, _ = forward(home, "rms_norm", x, weight)
    with instances.override(allows_32_bits=False) as reached:
        assert torch.equal(forward(home, "rms_norm", x, weight)[0], expected)
        assert widths(norm(home, x), "self") == {16}
    assert all(r.specialised and not r.key.fits_32_bits for r in reached) and reached


@pytest.mark.parametrize("length, width", [(3, 4), (6, 8)])
def test_a_short_row_belongs_to_one_thread(home, specialised, length, width):
    report = check(home, "rms_norm", real(300, length))
    assert {instance.key.length for instance in specialised} == {length}
    for launch in report.launches:
        assert launch.grid[0] * launch.block[0] < 2 * 300
        assert launch.reads["self"].widths == {width: 300 * length * 4 // width}


def test_float64_moves_in_packs_of_two(home):
    report = check(home, "softmax", real(3, 70, dtype=torch.float64))
    assert widths(report, "self") == {16}


def test_a_mask_takes_the_packs_of_the_scores(home):
    report = check(home, "masked_softmax", real(3, 72), mask(3, 72))
    assert (widths(report, "self"), widths(report, "mask")) == ({16}, {4})


@pytest.mark.full
@pytest.mark.parametrize("transposed", [False, True])
def test_positions_are_right_within_a_pack(home, transposed):
    x = torch.randint(-128, 128, (24, 304), dtype=torch.int8)
    report = check(home, "census", x.t().contiguous().t() if transposed else x)
    assert min(widths(report, "x")) > 1


@pytest.mark.full
def test_gathers_and_scatters(home):
    target = torch.tensor([0, 39, -100, 7])
    report = check(home, "cross_entropy", real(4, 40, dtype=HALF), target)
    assert widths(report, "grad_logits") == {16}
    check(home, "segment_sum", real(50, 12), torch.randint(4, (50,)), 4)
    with pytest.raises(IndexError, match="cross_entropy.*out of range"):
        forward(home, "cross_entropy", real(4, 40, dtype=HALF), target + 1)


@pytest.mark.parametrize("size, width", [(5000, 16), (5001, 2)])
def test_a_select_and_its_gradient(home, size, width):
    report = check(home, "masked_select", real(size, dtype=HALF), mask(size))
    assert widths(report, "self") == widths(report, "grad_self") == {width}
