"""Sorts, searches and the scans other than `cumsum`, on both back ends, beside torch's own."""

import pytest
import torch
from loop_support import EXAMPLES, HERE, assert_agrees, load, package, stacked

FILE = HERE / "order.yaml"
SPECIAL = torch.tensor([torch.nan, torch.inf, -torch.inf, 0.0, -0.0, -torch.nan])


def with_ties(*shape):
    x = (4 * torch.randn(shape)).round() / 2
    special = SPECIAL[torch.randint(len(SPECIAL), shape)]
    return torch.where(torch.rand(shape) < 0.2, special, x)


def same(found, expected):
    for a, b in zip(found, expected, strict=True):
        torch.testing.assert_close(a, b.to(a.dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.full
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_sort_is_stable_and_puts_nan_last(back_end, dtype):
    ranked = load(FILE, "ranked")
    for shape in [
        (0,),
        (1,),
        (3, 0),
        (0, 3),
        (2, 3, 17),
        (40, 5),
        (2, 96),
        (2, 97),
        (1, 4500),
    ]:
        for x in (
            with_ties(*shape).to(dtype),
            torch.randn(shape[::-1], dtype=dtype).permute(*range(len(shape))[::-1]),
        ):
            for descending in (False, True):
                same(ranked(x, descending), x.sort(stable=True, descending=descending))


def test_topk_takes_the_lowest_of_tied_positions(back_end):
    best = load(FILE, "best")
    for rows, length, k in [
        (9, 64, 8),
        (2, 255, 32),
        (3, 5, 5),
        (2, 7, 0),
        (2, 300, 3),
        (1, 4500, 70),
    ]:
        for x in (
            with_ties(rows, length),
            torch.randn(rows, length),
            torch.full((rows, length), -torch.inf),
        ):
            largest = length % 2 == 0
            expected = x.sort(stable=True, descending=largest)
            same(best(x, k, largest), [each[:, :k] for each in expected])
    assert_agrees(
        lambda x: best(x, 3, True), lambda x: tuple(x.topk(3)), [torch.randn(4, 9)]
    )


def test_topk_refuses_more_than_there_are():
    with pytest.raises(RuntimeError, match=r"best: `topk` cannot take more.*K=4, N=3"):
        load(FILE, "best")(torch.zeros(2, 3), 4, True)


@pytest.mark.full
def test_integers_sort_along_a_strided_axis(back_end):
    for length in (6, 200):
        x = torch.randint(-(2**60), 2**60, (length, 3)) >> torch.randint(
            62, (length, 3)
        )
        same(
            load(FILE, "ranked_integers")(x),
            (3 * x).sort(dim=0, stable=True, descending=True),
        )


@pytest.mark.full
@pytest.mark.parametrize("length", [0, 1, 2, 7, 8, 100])
def test_a_search_is_torchs_even_on_unsorted_rows(back_end, length):
    x, edges = with_ties(3, 21), with_ties(3, length)
    for function in (load(FILE, "places"), package(FILE, "places").reference.places):
        for own, right in (
            (edges, True),
            (edges.sort()[0], False),
            (edges.sort()[0], True),
        ):
            same([function(own, x, right)], [torch.searchsorted(own, x, right=right)])


@pytest.mark.full
def test_the_examples_agree_with_torch(back_end):
    def route(gating, bias, k):
        p = gating.softmax(1)
        ids = (p + bias).topk(k)[1]
        return p.gather(1, ids) / p.gather(1, ids).sum(1, keepdim=True), ids

    def nucleus(probs, p):
        ranked, order = probs.sort(descending=True)
        keeps = (ranked.cumsum(1) - ranked < p[:, None]).gather(1, order.argsort())
        return probs * keeps / (probs * keeps).sum(1, keepdim=True)

    arguments = [torch.randn(9, 64), torch.rand(64) / 50, 4]
    assert_agrees(load(EXAMPLES, "topk_softmax"), route, arguments, torch.float32)
    arguments = [torch.randn(3, 300).softmax(1), torch.tensor([0.1, 0.5, 0.9])]
    assert_agrees(load(EXAMPLES, "top_p"), nucleus, arguments)


def running(x, dim, reverse):
    own = x.flip(dim) if reverse else x
    found = (
        own.cumprod(dim),
        own.cummax(dim)[0],
        own.cummin(dim)[0],
        own.logcumsumexp(dim),
    )
    return tuple(each.flip(dim) if reverse else each for each in found)


@pytest.mark.full
@pytest.mark.parametrize("reverse", [False, True])
def test_each_scan_and_its_gradient_are_torchs(back_end, reverse):
    for shape in [(1, 1), (3, 17), (70, 3), (1, 5000), (0, 4)]:
        x = 1 + torch.randint(-9, 10, shape) / 512
        x.view(-1)[7::1000] = 0
        for dim in (0, 1):
            assert_agrees(load(FILE, "running"), running, [x, dim, reverse])


@pytest.mark.full
def test_nan_and_infinities_flow_forward_only(back_end):
    x = torch.rand(4, 40) + 0.5
    x[0, 20], x[1, 20], x[2, :20], x[3, 20] = (
        torch.nan,
        torch.inf,
        -torch.inf,
        -torch.inf,
    )
    for found, expected in zip(
        load(FILE, "running")(x, 1, False), running(x, 1, False)
    ):
        torch.testing.assert_close(found, expected, equal_nan=True)


def smoothed(a, b, initial, reverse):
    h, states = b.sum(1).detach().new_zeros(len(b)) if initial is None else initial, []
    for t in range(a.shape[1])[:: -1 if reverse else 1]:
        h = a[:, t] * h + b[:, t]
        states.append(h)
    return stacked(states[::-1] if reverse else states, h, 1)


@pytest.mark.full
@pytest.mark.parametrize("reverse", [False, True])
def test_a_recurrence_is_its_loop(back_end, reverse):
    for rows, length in [(1, 1), (3, 17), (70, 3), (1, 5000), (2, 0)]:
        a = (2 * torch.rand(length, rows).t() - 1) * (torch.rand(rows, length) > 0.1)
        initial = torch.randn(rows) if length % 2 else None
        arguments = [a, torch.randn(rows, length), initial, reverse]
        assert_agrees(load(FILE, "smoothed"), smoothed, arguments)


@pytest.mark.full
def test_factors_that_overflow_or_vanish_together_make_no_nan(back_end):
    a = torch.tensor([[1e3], [1e-3]]).expand(2, 3000).contiguous()
    b = torch.zeros(2, 3000)
    b[0, -3], b[1, 5] = 1, torch.inf
    found = load(FILE, "smoothed")(a, b, None, False)
    torch.testing.assert_close(found, smoothed(a, b, None, False))


@pytest.mark.full
def test_a_sort_may_give_its_positions_alone(back_end):
    x = with_ties(70)
    assert torch.equal(load(FILE, "positions")(x), x.argsort(stable=True))


@pytest.mark.full
def test_a_search_may_go_along_a_loops_axis(back_end):
    x, a, level = torch.rand(40) + 0.1, 1 + torch.rand(5) / 10, 30 * torch.rand(5)
    rising = smoothed(a[:, None].expand(5, 40), x.expand(5, 40), None, False)
    expected = torch.searchsorted(rising, level[:, None])[:, 0]
    assert torch.equal(load(FILE, "crossing")(x, a, level), expected)
