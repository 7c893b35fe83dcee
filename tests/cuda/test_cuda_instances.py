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
        assert widths(norm(home, x), "self") == {2}
    assert len(specialised) == known


def test_a_misaligned_parameter_alone_takes_the_narrow_path(home):
    x, weight = real(3, 64, dtype=HALF), misaligned(real(64, dtype=HALF))
    assert widths(check(home, "rms_norm", x, weight), "weight") == {2}


def test_a_few_long_rows_are_split_in_the_same_instance(home):
    report = norm(home, real(2, 1 << 15, dtype=HALF), _multiprocessors=4)
    assert len(kernels(report, "forward")) == 3 and widths(report, "self") == {16}
    assert report.launches[0].grid[0] >= 8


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
