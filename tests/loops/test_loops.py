"""Loops on both back ends, and in the reference, beside loops written by hand in torch."""

import loop_peers
import pytest
import torch
from loop_support import EXAMPLES, HERE, assert_agrees, entries, load, package
from torch import rand, randint, randn

from runtime import instances

# Each takes the rows, the steps, and two more sizes.
ARGUMENTS = {
    "selective_scan": lambda b, t, d, n: [
        randn(b, d, t), randn(b, d, t), -rand(d, n), randn(b, n, t), randn(b, t, n).mT,
        *([randn(d), randn(b, d, t)] if t % 2 else []),
    ],
    "wkv": lambda b, t, c, _: [randn(b, t, c), randn(b, c, t).mT, randn(c), randn(c)],
    "gated_delta": lambda b, t, v, k: [
        randn(b, t, 2, k), randn(b, t, 2, k) / (k + 1), randn(b, t, 2, v), -rand(b, t, 2),
        rand(b, t, 2), *[randn(b, 2, k, v)] * (t % 2),
    ],
    "sinkhorn": lambda b, t, j, i: [randn(b, 2, i, j).transpose(0, 1), t],
    "spike": lambda b, t, n, _: [3 * randn(t, b, n), 2.0, 4.0],
    "advantages": lambda b, t, c, d: [
        randn(t, c, b, d).transpose(1, 2), randn(t, b, c, d), rand(t, b, c, d) < 0.1, 0.9, t % 2 == 0,
    ],
    "debiased": lambda b, t, c, _: [randn(b, c, t), rand(c)],
    "elman": lambda b, t, h, _: [randn(b, t, h), randn(h, h) / (h + 1), randn(b, h)],
    "viterbi": lambda b, t, s, _: [randn(b, t, s + 1), randn(s + 1, s + 1)],
    "shuffled": lambda b, t, s, _: [randn(b, t, s), randint(max(s, 1), (b, s)), randint(3, (b,))],
    "both_ways": lambda b, t, d, n: [rand(d, n), randn(b, d, t), randn(b, n, t), randint(t + 1, (b,))],
    "implicit": lambda b, t, _, n: [randn(b, t, 2), n % 4],
    "resumed": lambda b, t, n, k: [
        randn(b, t, n), randn(b, k, n).mT, randn(b, n, k) if t % 2 else None, randn(b, n, k),
    ],
}  # fmt: skip
QUICK = ("selective_scan", "shuffled", "resumed")
NAMES = [
    name if name in QUICK else pytest.param(name, marks=pytest.mark.full)
    for name in ARGUMENTS
]
# Nothing along each axis in turn, tails, and several tiles.
SIZES = [
    (2, 5, 3, 2),
    (2, 0, 3, 2),
    (0, 3, 3, 2),
    (2, 3, 0, 2),
    (2, 3, 3, 0),
    (1, 1, 1, 1),
]
SIZES += [(1, 4, 37, 9), (35, 3, 2, 3)]
# Around each length of a stretch, and of an interval between checkpoints.
STEPS = [15, 16, 17, 31, 32, 33, 64, 65, 129]


def file_of(name):
    return EXAMPLES if name in entries(EXAMPLES) else HERE / "loops.yaml"


def check(name, sizes, dtype=torch.float64):
    op, peer = load(file_of(name), name), getattr(loop_peers, name)
    assert_agrees(op, peer, ARGUMENTS[name](*sizes), dtype)


@pytest.mark.parametrize("name", NAMES)
def test_a_loop_agrees_with_torch_at_any_size(back_end, name):
    for sizes in SIZES:
        check(name, sizes)


@pytest.mark.parametrize("name", NAMES)
def test_a_loop_agrees_with_torch_around_each_checkpoint(back_end, name):
    for steps in STEPS if back_end == "cpu" else (32, 33, 65):
        check(name, (2, steps, 3, 2))


@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_reference_agrees_with_torch(name):
    reference = getattr(package(file_of(name), name).reference, name)
    for sizes in SIZES[:6]:
        assert_agrees(reference, getattr(loop_peers, name), ARGUMENTS[name](*sizes))


@pytest.mark.full
@pytest.mark.parametrize("name", ["selective_scan", "wkv", "gated_delta", "elman"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_specialised_instances_agree_on_many_tiles(back_end, name, dtype):
    sizes = (3, 70, 150, 20) if back_end == "cpu" else (1, 9, 40, 12)
    with instances.override(cap=1000) as reached:
        check(name, sizes, dtype)
    assert reached and all(each.specialised for each in reached)
