"""Each schedule gives the reference's values and gradients, with no fault."""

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
)

DTYPES = [torch.float32, torch.float16, torch.float64]


@pytest.fixture(
    autouse=True,
    params=["general", pytest.param("specialised", marks=pytest.mark.full)],
)
def instance(request):
    if request.param == "specialised":
        request.getfixturevalue("specialised")
    return request.param


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [1, 3, 4, 8, 12, 13, 136, 260, 1025, 4100, 16392])
def test_rows_of_every_width(home, dtype, length):
    x, weight = real(3, length, dtype=dtype), real(length, dtype=dtype)
    check(home, "layer_norm", x, weight, None)
    check(home, "masked_softmax", x, mask(length))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 9), (2, 1100), (5, 3), (37, 264), (300, 20)])
def test_columns_of_every_height(home, dtype, shape):
    report = check(home, "softmax", real(*shape, dtype=dtype), 0)
    wide = dtype == torch.float64
    assert kernels(report)[0] == ("forward_0<double>" if wide else "forward_0<float>")
    if shape[1] * dtype.itemsize % 32 == 0:
        assert report.launches[0].reads["self"].coalescing >= 0.95


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_operands_of_one_map_may_each_have_their_own_layout(home, dtype):
    x = real(6, 40, dtype=dtype)
    others = [misaligned(x), real(40, 6).t(), real(6, 80)[:, ::2], real(6, 1), real(40)]
    for other in others:
        check(home, "swiglu", x, other)
        check(home, "swiglu", other, x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_parameter_of_another_dtype_leaves_the_kernels_in_float32(home, dtype):
    x, weight = real(9, 72, dtype=torch.float16), real(72, dtype=dtype)
    report = check(home, "rms_norm", x, weight)
    assert kernels(report) == [
        "forward_0<float>",
        "backward_0<float>",
        "backward_1<float>",
    ]


def test_a_float64_parameter_makes_the_kernels_compute_in_float64(home):
    x, weight = real(9, 72, dtype=torch.float16), real(72, dtype=torch.float64)
    launched = kernels(check(home, "rms_norm", x, weight))
    assert launched and all(name.endswith("<double>") for name in launched)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("shape", [(6, 3, 40, 41), (24, 40, 7, 7)])
def test_few_rows_are_split_over_blocks(home, dtype, last, shape):
    x = real(*shape, dtype=dtype)
    arguments = batch_norm_arguments(channels_last(x) if last else x)
    report = check(home, "batch_norm", *arguments, _multiprocessors=4)
    if last or shape[1] == 3:
        # Only the blocks that lie along a row form a cluster.
        for stage in ("forward_0", "backward_0"):
            assert len(kernels(report, stage)) == (3 if last else 1)
        assert report.launches[0].grid[0] > 3


@pytest.mark.parametrize("last", [False, True])
def test_batch_norm_with_2048_channels(home, last):
    x = real(4, 2048, 2, 2)
    check(home, "batch_norm", *batch_norm_arguments(channels_last(x) if last else x))


@pytest.mark.parametrize("last", [False, True])
def test_a_map_that_keeps_axes_is_split_in_one_launch(home, last):
    x = real(6, 3, 40, 41)
    arguments = batch_norm_arguments(channels_last(x) if last else x)[:-1]
    report = check(home, "batch_norm", *arguments, False)
    assert len(kernels(report, "forward")) == 1
    assert report.launches[0].grid[0] > 3


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("length", [20, 300, 40000])
def test_a_row_step_may_overwrite_what_the_stage_reads(home, transposed, length):
    x = real(length, 2).t() if transposed else real(2, length)
    check(home, "rescale", x, real(2))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("length", [5, 300, 40000])
def test_integer_reductions_keep_the_first_extreme(home, transposed, length):
    x = torch.randint(-128, 128, (3, length), dtype=torch.int8)
    check(home, "census", x.t().contiguous().t() if transposed else x)


def test_empty_rows_reduce_to_their_identity(home):
    check(home, "layer_norm", real(0, 12), real(12), real(12))
    check(home, "batch_norm", *batch_norm_arguments(real(0, 1, 4)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shapes", [((7,), (7,)), ((70, 1), (131,)), ((5000,), (5000,))]
)
def test_select_keeps_row_major_order(home, dtype, shapes):
    check(home, "masked_select", real(*shapes[0], dtype=dtype), mask(*shapes[1]))


def test_select_scans_more_parts_than_a_block_has_threads(home):
    x = torch.arange(600 * 256)
    chosen = mask(len(x))
    found, report = forward(home, "masked_select", x, chosen)
    assert report.launches[0].grid[0] in (300, 600)  # With packs of two, and without.
    assert torch.equal(found, x[chosen])


def test_a_long_sum_keeps_its_precision(home):
    x = torch.full((1, 1, 1), 0.1).expand(1, 1, 1 << 20)
    arguments = (x, None, None, None, None, True)
    (_, mean, _), _ = forward(home, "batch_norm", *arguments, _multiprocessors=1)
    assert abs(mean.item() / x[0, 0, 0].item() - 1) < 2e-6


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(16, 16), (2, 150, 24), (700, 37), (17, 4096)])
def test_column_sums_over_rows_of_any_number(home, dtype, shape):
    x, (weight, bias) = real(*shape, dtype=dtype), real(2, shape[-1], dtype=dtype)
    report = check(home, "layer_norm", x, weight, bias, _multiprocessors=1)
    assert len(kernels(report, "fused")) == 2 and not kernels(report, "backward")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [1023, 4097, 8200, 16384])
def test_long_and_odd_rows_sum_their_columns_in_the_row_pass(
    home, instance, dtype, length
):
    x = real(17, length, dtype=dtype)
    report = check(home, "rms_norm", x, x[0].clone(), _multiprocessors=2)
    # A longer row needs a cluster, which the general instance never takes.
    fuses = instance == "specialised" or length <= 8192
    assert len(kernels(report, "fused")) == 2 * fuses
    assert bool(kernels(report, "backward")) != fuses


def test_rows_too_long_for_a_cluster_take_separate_stages(home):
    x = real(16, 70_000)
    report = check(home, "rms_norm", x, x[0].clone())
    assert kernels(report, "backward") and not kernels(report, "fused")


def test_a_result_may_be_the_memory_of_an_argument(home):
    ops, gate, up = home("swiglu"), real(1003), real(1003)
    expected = torch.nn.functional.silu(gate) * up
    forward(lambda _: ops, "swiglu_", gate, up)
    torch.testing.assert_close(gate, expected)


@pytest.mark.full
def test_one_row_of_ten_million(home):
    report = check(home, "softmax", real(1, 10_000_000))
    assert report.launches[0].grid[0] >= 132


def test_only_a_select_waits_for_the_device(home):
    x, target = real(5, 40000), torch.arange(5)
    assert check(home, "cross_entropy", x, target).synchronizations == 0
    assert check(home, "multi_margin_loss", x[:, :9], target).synchronizations == 0
    assert check(home, "segment_sum", x[:, :9], target, 5).synchronizations == 0
    assert forward(home, "masked_select", x[0], x[0] > 0)[1].synchronizations == 1
