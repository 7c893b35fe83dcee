"""The executor of machine code, on kernels whose counts and faults are known."""

from ctypes import c_int, c_void_p
from pathlib import Path

import pytest
import torch

from benchmarks.sass.binary import compile_cubin, read_kernel
from benchmarks.sass.device import Device, microseconds_to_move
from benchmarks.sass.errors import MachineError


@pytest.fixture(scope="module")
def run():
    cubin = compile_cubin(Path(__file__).with_name("kernels.cu"))

    def run_kernel(name, *launch, device=None):
        device = device or Device()
        device.run(read_kernel(cubin, name), *launch)
        return device.cost

    return run_kernel


def test_a_copy_moves_each_byte_once_at_nearly_the_full_bandwidth(run):
    source = torch.randn(2**22)
    target = torch.empty_like(source)
    cost = run("copy", 2**12, 256, target, source)
    assert torch.equal(target, source)
    assert cost.dram_bytes == 2 * source.nbytes
    assert (cost.sector_use, cost.share_in_128_bits) == (1, 1)
    assert 1 <= cost.model_us / microseconds_to_move(cost.dram_bytes) < 1.1


def test_a_strided_read_pays_for_whole_sectors(run):
    source, target = torch.randn(1024, 8), torch.empty(1024)
    cost = run("copy_strided", 8, 128, target, source, c_int(8))
    assert torch.equal(target, source[:, 0])
    assert cost.dram_bytes == source.nbytes + target.nbytes
    assert (cost.sector_use, cost.share_in_128_bits) == (2 / 9, 0)


@pytest.mark.parametrize("megabytes, moves", [(4, 2), (32, 4)])
def test_a_second_launch_finds_in_cache_only_what_fits(run, megabytes, moves):
    source, target = torch.zeros(2, megabytes * 2**18)
    device = Device()
    for _ in range(2):
        cost = run("copy", megabytes * 2**8, 256, target, source, device=device)
    assert (cost.launches, cost.dram_bytes) == (2, moves * source.nbytes)


def test_dependent_loads_each_take_the_latency_of_dram(run):
    end, following = torch.zeros(1, dtype=torch.int32), torch.arange(8, 8008).int()
    cost = run("chase", 1, 32, end, following, c_int(1000))
    assert end == 8000
    assert 1 <= cost.model_us / (1000 * 650 / 1700) < 1.1


def test_instructions_are_counted_for_each_warp(run):
    source, target = torch.zeros(2, 4096)
    one, many = (run("copy", n, 32, target, source) for n in (1, 32))
    assert 8 <= one.warp_instructions <= 20
    assert many.warp_instructions == 32 * one.warp_instructions
    assert many.issue_us == pytest.approx(many.warp_instructions / (132 * 4 * 1700))


def test_atomics_lose_no_term(run):
    bins = torch.arange(1024).int() ** 2 % 7
    sums = [
        torch.zeros(7, dtype=d) for d in (torch.float32, torch.float64, torch.int64)
    ]
    run("count", 4, 256, *sums, bins)
    for found, term in zip(sums, (0.5, 0.25, 1)):
        assert found.tolist() == (bins.bincount(minlength=7) * term).tolist()


def test_lanes_that_diverge_meet_again(run):
    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    out = torch.empty(2, 96, dtype=torch.int32)
    run("collatz_reversed", 2, 96, out)
    expected = [[steps(96 * b + 96 - (t ^ 1)) for t in range(96)] for b in range(2)]
    assert out.tolist() == expected


@pytest.mark.parametrize(
    "name, arguments, message",
    [
        ("copy", lambda x: (x, x[:-4].clone()), "a read outside .*`LDG"),
        ("copy", lambda x: (x[:-4].clone(), x), "a write outside .*`STG"),
        ("copy", lambda x: (x, c_void_p()), "a read outside"),
        ("copy", lambda x: (x, x[1:]), "misaligned"),
        ("asserts", lambda x: (c_int(31),), r"device assertion: own\(\) < limit"),
        ("unknown_instruction", lambda x: (x,), "unknown instruction, in `MATCH"),
        ("unknown_modifier", lambda x: (x,), "unknown form, in `BAR.RED"),
    ],
)
def test_a_fault_names_its_instruction(run, name, arguments, message):
    with pytest.raises(MachineError, match=message):
        run(name, 1, 32, *arguments(torch.zeros(128)))
