"""Offsets are users' data: no segments, empty ones, a few long ones, or none that make sense."""

import pytest
import torch
from serving_calls import CALLS, TOTAL, offsets
from serving_support import assert_agrees, cut, load, package
from torch import rand, randint, randn

import runtime
from runtime.testing.backends import deterministic, thread_count


def skewed(long):
    """Around the lengths at which a segment is cut into pieces."""
    return cut(0, 3, long, 0, 0, long // 2 - 1, 1, long // 2, 0, *[0] * 40, 2, start=5)


@pytest.mark.parametrize("width", [1, 5, 80])
def test_long_segments_beside_empty_ones_are_right(width, back_end):
    long = {"emulated": 700, "cpu": 70000 if width == 1 else 4200}[back_end]
    own = skewed(long)
    count = int(own[-1]) + 9
    assert_agrees("jagged_softmax", (randn(count, width), own), torch.float32)
    bag = randn(7, width), randint(7, (count,)), own.int(), rand(count)
    assert_agrees("embedding_bag", bag, torch.float32)
    ties = randint(50, (count, width)).float()
    assert_agrees("segment_csr", (ties, own, "max"), torch.float32)


@pytest.mark.parametrize("own", [[0], [4], [0, 0], [6, 6, 6], [2, 2, 2]])
@pytest.mark.parametrize("count", [6, 0])
def test_with_no_segments_or_only_empty_ones_all_is_zero(own, count, back_end):
    own, x = torch.tensor(own) * bool(count), randn(count, 4, requires_grad=True)
    results = (
        load("jagged_softmax")(x, own),
        load("segment_csr")(x, own, "mean"),
        load("jagged_to_padded")(x, own, 3),
        load("episode_returns")(x[:, 0], own),
    )
    shapes = (count, 4), (len(own) - 1, 4), (len(own) - 1, 3, 4), (count,)
    assert tuple(result.shape for result in results) == shapes
    gradient = torch.autograd.grad(sum(result.sum() for result in results), x)
    assert not any(each.any() for each in (*results, *gradient))


def test_an_empty_segment_reduces_as_an_empty_axis_does(back_end):
    mean, spread, least, product, level = load("statistics")(randn(2), cut(0, 2))
    assert mean[0].isnan() and spread[0].isnan()
    assert (least[0], product[0], level[0]) == (torch.inf, 1, -torch.inf)
    with pytest.raises(IndexError, match="no answer over no elements"):
        load("best")(randn(3, 2), cut(0, 2))


@pytest.mark.parametrize(
    "name", ["jagged_softmax", "episode_returns", "stepping", "running"]
)
def test_nan_stays_in_its_segment_and_counts_for_nothing_outside(name, back_end):
    x, own, *others = CALLS[name](4)
    spoilt = x.clone()
    spoilt[:2], spoilt[-3:], spoilt[own[4]] = torch.nan, torch.inf, torch.nan
    found = []
    for each in (x.requires_grad_(), spoilt.requires_grad_()):
        results = load(name)(each, own, *others)
        results = results if isinstance(results, tuple) else (results,)
        values = [r for r in results if len(r) == TOTAL and r.requires_grad]
        values += torch.autograd.grad(
            values, each, [torch.ones_like(v) for v in values]
        )
        found.append([value[torch.arange(TOTAL) != own[4]] for value in values])
    assert all(map(torch.equal, *found))


def test_an_index_outside_every_segment_is_not_checked(back_end):
    weight, ids, own, per_sample = CALLS["embedding_bag"](4)
    expected = load("embedding_bag")(weight, ids, own, per_sample)
    ids[0], ids[-1] = -1, 2**40
    for ops in (package("embedding_bag"), package("embedding_bag").reference):
        torch.testing.assert_close(
            ops.embedding_bag(weight, ids, own, per_sample), expected
        )


@pytest.mark.parametrize(
    "name", ["jagged_softmax", "jagged_to_padded", "episode_returns", "ranked"]
)
@pytest.mark.parametrize(
    ("place", "value"),
    [(0, -1), (3, 1), (4, 100), (-1, TOTAL + 1), (5, 2**62), (5, -(2**63))],
)
def test_bad_offsets_are_refused(name, place, value, back_end):
    x, own, *others = CALLS[name](4)
    own[place] = value
    for ops in (package(name), package(name).reference):
        with pytest.raises(IndexError, match=f"{name}: offsets must not fall"):
            getattr(ops, name)(x, own, *others)


def test_offsets_of_the_wrong_length_are_refused():
    values, own, padded = CALLS["jagged_dense_add"](4)
    with pytest.raises(RuntimeError, match=r"offsets has size 9 in axis B \+ 1.* 10"):
        load("jagged_dense_add")(values, own[1:], padded)
    with pytest.raises(RuntimeError, match="one less than its offsets"):
        load("jagged_softmax")(values, own[:0])


def test_strided_values_and_offsets_are_right(back_end):
    own = offsets().repeat_interleave(3)[::3]
    assert_agrees("jagged_softmax", (randn(40, TOTAL).T, own))


def test_a_segments_bits_depend_on_no_other(back_end):
    x, softmax = randn(5000 if back_end == "cpu" else 700, 8), load("jagged_softmax")
    with deterministic():
        with thread_count(1):
            alone = softmax(x[77:], cut(len(x) - 77))
        assert torch.equal(softmax(x, cut(7, *[0] * 30, 70, len(x) - 77))[77:], alone)


def test_a_gpu_shares_a_long_segment_among_blocks():
    own = cut(*[0] * 500, 4000, *[8] * 500)
    with runtime.emulate(_multiprocessors=2) as report:
        load("segment_csr")(x := randn(8000, 64), own, "sum")
    first, merging = report.launches
    assert first.reads["source"].bytes == x.nbytes and "source" not in merging.reads
    # The pieces leave a row of partial sums each.
    assert first.writes["scratch"].bytes >= 50 * x[0].nbytes


def test_segments_reach_past_2_to_the_31(back_end):
    x = torch.empty(2**31 + 16, 1, dtype=torch.bfloat16)
    x[-16:, 0] = torch.arange(16)
    own = cut(3, 0, 9, start=2**31 + 2)
    if back_end == "cpu":
        assert load("segment_csr")(x, own, "sum").flatten().tolist() == [9, 0, 81]
    assert load("last_token")(x, own).flatten().tolist() == [4, 0, 13]
