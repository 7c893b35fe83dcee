"""Threads cooperate as CUDA says they do, and planted mistakes in that are caught."""

import pytest
import torch
from emulator_host import IN_OUT, SOURCE, Host, both_dtypes, fault_of, ramp, run

from runtime.build import compile_cuda_report, find_nvcc
from runtime.emulator import KernelFault
from runtime.emulator.library import Core


@both_dtypes
def test_shared_read_without_a_barrier_is_a_race(dtype):
    x = ramp(64, dtype) + 3
    assert run("broadcast", x).tolist() == [3] * 64
    fault = fault_of("broadcast", x, bug=1)
    assert (fault.kind, fault.argument, fault.thread) == ("race", "first", (1, 0, 0))
    assert "with the write by block (0, 0, 0), thread (0, 0, 0)" in str(fault)


@both_dtypes
@pytest.mark.parametrize("bug, earlier", [(2, "write"), (4, "read")])
def test_shared_write_races_with_an_unordered_access(bug, earlier, dtype):
    fault = fault_of("reverse", ramp(64, dtype), bug=bug)
    assert fault.kind == "race"
    assert f"write of shared memory races with the {earlier}" in str(fault)


@both_dtypes
def test_syncwarp_orders_the_memory_of_its_lanes(dtype):
    x = ramp(64, dtype)
    y = run("rotate_in_warp", x, shared=x.nbytes)
    assert torch.equal(y, x.view(32, 2).flip(1).flatten())


@both_dtypes
@pytest.mark.parametrize("bug", [1, 2], ids=["shuffle", "other lanes"])
def test_only_a_syncwarp_of_both_lanes_orders_them(bug, dtype):
    x = ramp(64, dtype)
    assert fault_of("rotate_in_warp", x, shared=x.nbytes, bug=bug).kind == "race"


@both_dtypes
def test_syncwarp_does_not_order_two_warps(dtype):
    x = ramp(64, dtype)
    assert fault_of("rotate_in_warp", x, shared=x.nbytes, bug=3).kind == "race"


@both_dtypes
@pytest.mark.parametrize("grid, block", [(1, 8), (8, 1)], ids=["threads", "blocks"])
def test_global_sum_races_unless_every_update_is_atomic(grid, block, dtype):
    def total(action, bug):
        y = torch.zeros(1, dtype=dtype)
        options = {"grid": grid, "block": block, "n": 8, "access": IN_OUT}
        return action("total", ramp(8, dtype), y, bug=bug, **options)

    assert total(run, 0) == 28
    assert "global memory races with the write" in str(total(fault_of, 1))
    assert "races with the atomic update" in str(total(fault_of, 2))


@both_dtypes
def test_write_races_with_a_read_by_an_earlier_block(dtype):
    storage = ramp(9, dtype)
    fault = fault_of("twice", storage[1:], storage[:8], grid=8, block=1)
    assert (fault.kind, fault.block) == ("race", (1, 0, 0))
    assert "races with the read by block (0, 0, 0)" in str(fault)


@both_dtypes
def test_fence_and_atomic_hand_data_to_the_last_block(dtype):
    def total(action, bug):
        x, y = ramp(24, dtype), torch.zeros(4, dtype=dtype)
        options = {"grid": 3, "block": 8, "n": 24, "access": IN_OUT}
        return action("last_block_sums", x, y, torch.empty_like(x), bug=bug, **options)

    assert total(run, 0)[0] == 276
    fault = total(fault_of, 1)
    assert (fault.kind, fault.argument) == ("race", "scratch")


def swap(action, grid=4, **options):
    x = ramp(64 * grid)
    return action("swap_in_cluster", x, None, torch.empty_like(x), grid=grid, **options)


def test_a_cluster_barrier_hands_data_to_the_other_block():
    assert torch.equal(swap(run), ramp(256).view(2, 2, 64).flip(1).flatten())


@pytest.mark.parametrize(
    "options, kind, block",
    [
        ({"bug": 1}, "uninitialized", (0, 0, 0)),
        ({"bug": 2}, "race", (2, 0, 0)),
        ({"bug": 3}, "divergent_barrier", (1, 0, 0)),
        ({"grid": 3}, "launch_limit", None),
    ],
    ids=["a block's barrier", "another cluster", "a block leaves", "half a cluster"],
)
def test_a_mistake_in_a_cluster_is_caught(options, kind, block):
    fault = swap(fault_of, **options)
    assert (fault.kind, fault.block) == (kind, block)


@both_dtypes
@pytest.mark.parametrize("bug, words", [(1, "exited"), (2, "another barrier")])
def test_divergent_barrier_is_caught(bug, words, dtype):
    assert run("barriers", ramp(64, dtype)).tolist() == [61] * 64
    fault = fault_of("barriers", ramp(64, dtype), bug=bug)
    assert (fault.kind, fault.thread) == ("divergent_barrier", (40, 0, 0))
    assert words in str(fault)


@both_dtypes
@pytest.mark.parametrize(
    "bug, words",
    [
        (1, "0xffffffff names lane 16"),
        (2, "0x0000fffe leaves out the calling lane"),
        (3, "reads lane 16"),
        (4, "width 24"),
    ],
)
def test_wrong_shuffle_mask_is_caught(bug, words, dtype):
    y = run("half_warp_swap", ramp(64, dtype))
    assert y.tolist() == [i ^ 1 if i < 16 else i for i in range(64)]
    fault = fault_of("half_warp_swap", ramp(64, dtype), bug=bug)
    assert fault.kind == "warp_mask"
    assert words in str(fault)


@both_dtypes
@pytest.mark.parametrize("operand, width", [(1, 32), (5, 32), (3, 8), (8, 8), (1, 1)])
def test_shuffles_stay_in_their_segment(operand, width, dtype):
    y = torch.empty(4, 64, dtype=dtype)
    run("shuffles", ramp(64, dtype), y, n=operand, stride=width)
    for i, (indexed, up, down, xor) in enumerate(y.T.tolist()):
        assert indexed == i - i % width + operand % width
        assert up == (i - operand if i % width >= operand else i)
        assert down == (i + operand if i % width + operand < width else i)
        # A butterfly may read an earlier segment, and never a later one.
        assert xor == (i ^ operand if (i ^ operand) // width <= i // width else i)


@pytest.mark.parametrize(
    "values, expected",
    [([1, 0, 1], [5, 1, 0]), ([1, 1, 1], [7, 1, 1]), ([0, 0, 0], [0, 0, 0])],
)
def test_votes_leave_out_lanes_that_have_exited(values, expected):
    y = run("votes", torch.tensor(values).float(), torch.empty(3, 3), n=3)
    assert y.tolist() == [expected] * 3


@pytest.mark.parametrize("block", [32, 96, 1024])
def test_block_reduction_raises_no_alarm(block):
    x = ramp(3 * 1500).view(3, 1500) % 7
    y = run("row_sum", x, torch.empty(3), grid=3, block=block, n=1500)
    assert torch.equal(y, x.sum(1))


def test_warps_are_cut_from_threads_in_x_then_y_then_z():
    y = run("coordinates", ramp(12 * 64), grid=(2, 3, 2), block=(8, 2, 4))
    assert torch.equal(y, ramp(12 * 64) // 32 * 32)


def test_integer_atomics():
    y = torch.zeros(8, dtype=torch.int32)
    run("integer_atomics", ramp(1), y, grid=2, block=16, access=IN_OUT)
    assert y[:5].tolist() == [sum(range(-10, 22)), -10, 21, 255, 7]
    assert y.view(torch.int64)[3] == 32 * 2**33


@both_dtypes
@pytest.mark.parametrize(
    "options, words",
    [
        ({"grid": 0}, "gridDim.x is 0"),
        ({"grid": 2**31}, "gridDim.x"),
        ({"grid": (1, 65536, 1)}, "gridDim.y is 65536"),
        ({"grid": (1, 1, 65536)}, "gridDim.z"),
        ({"block": 0}, "blockDim.x"),
        ({"block": (1, 1, 65)}, "blockDim.z"),
        ({"block": (64, 17, 1)}, "threads in a block is 1088"),
        ({"shared": 48 * 1024 + 1}, "shared memory is 49153"),
        ({"shared": 48 * 1024}, "shared memory"),  # With the kernel's static tile.
    ],
)
def test_launch_past_a_limit_is_refused(options, words, dtype):
    fault = fault_of("reverse", ramp(64, dtype), **options)
    assert (fault.kind, fault.kernel) == ("launch_limit", "reverse")
    assert words in str(fault)


@both_dtypes
def test_block_larger_than_the_launch_bounds_is_refused(dtype):
    bound = 32 * dtype.itemsize
    x = ramp(bound, dtype)
    assert torch.equal(run("bounded", x, block=bound), x)
    fault = fault_of("bounded", ramp(bound + 32, dtype), block=bound + 32)
    assert f"__launch_bounds__ is {bound + 32}" in str(fault)


def test_launch_at_the_limits_runs():
    x = ramp(1)
    assert run("twice", x, x[:0], grid=(1, 65535, 1), block=1).numel() == 0
    assert run("reverse", ramp(64), shared=48 * 1024 - 256)[0] == 63


@both_dtypes
def test_device_assertion_is_an_index_error_and_no_fault(dtype):
    assert run("checked_divide", ramp(4, dtype), block=4, n=10).tolist() == [1, 2, 3, 4]
    with pytest.raises(IndexError, match="demo: index out of range") as caught:
        run("checked_divide", ramp(5, dtype), block=5)
    assert isinstance(caught.value, RuntimeError)
    assert not isinstance(caught.value, KernelFault)
    assert caught.value.thread == (4, 0, 0)


def test_a_trap_is_a_fault_and_no_device_assertion():
    assert fault_of("checked_divide", ramp(5), block=5, bug=1).kind == "trap"


def test_integer_division_by_zero_is_a_fault_and_no_crash():
    assert fault_of("checked_divide", ramp(4), block=4, n=0).kind == "division_by_zero"


def test_16_bit_conversions_agree_with_torch_on_every_value_and_tie():
    patterns = torch.arange(-(2**15), 2**15).to(torch.int16)
    exact = [patterns.view(t).float() for t in (torch.float16, torch.bfloat16)]
    ties = [values[:-1] / 2 + values[1:] / 2 for values in exact]
    ties = torch.cat([*ties, torch.tensor([65520.0, 3.3961775e38])])
    x = torch.cat([*exact, ties, ties.nextafter(2 * ties), ties.nextafter(0 * ties)])
    y = torch.empty(2, len(x))
    run("round_trip", x, y, grid=len(x) // 256 + 1, block=256, n=len(x))
    expected = torch.stack([x.half().float(), x.bfloat16().float()])
    assert torch.equal(y.isnan(), expected.isnan())
    assert (y.view(torch.int32) == expected.view(torch.int32))[~y.isnan()].all()


@pytest.mark.full
def test_portable_context_switch_runs_barriers():
    core = Core(flags=["-DOPMILL_EMULATOR_UCONTEXT"])
    portable = Host(core.load("handwritten", SOURCE))
    x = ramp(600).view(2, 300)
    y = portable.run("row_sum", x, torch.zeros(2), grid=2, block=128, n=300)
    assert torch.equal(y, x.sum(1))
    assert core.take_fault() is None


@pytest.mark.full
@pytest.mark.skipif(find_nvcc() is None, reason="needs nvcc")
def test_the_same_source_compiles_with_nvcc():
    assert "row_sum" in compile_cuda_report(SOURCE)
