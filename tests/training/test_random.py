"""Random numbers: what they are, what they depend on, and how torch's tools meet them."""

import math

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from training_support import load, package, reference, seeded

from runtime.ops import philox
from runtime.testing.backends import thread_count
from runtime.testing.layouts import laid_out

pytestmark = pytest.mark.full
COUNT = 2**20
NOISE = 4.5 / math.sqrt(COUNT)


def test_a_number_is_philox_at_its_position(back_end):
    seed = seeded(torch.randint, 0, 2**63 - 1, ())
    for shape in [(), (5,), (3, 64), (7, 33), (2, 3, 130)]:
        x, at = torch.zeros(shape), torch.arange(math.prod(shape)).view(shape)
        for like in (x, laid_out(x, "transposed"), x.double()):
            first, second, _ = seeded(load("draws"), like)
            assert torch.equal(first.float(), philox.uniform(at, seed, 0))
            assert torch.equal(second.float(), philox.uniform(at, seed, 1))


def test_an_error_leaves_out_the_seed():
    for op in (load("dropout"), reference("dropout")):
        with pytest.raises(RuntimeError, match=r"p=2 \(x: \[3\]\)$"):
            op(torch.zeros(3), 2.0)


def test_threads_change_no_number():
    x, found = torch.zeros(300, 1001), []
    for count in (1, 3):
        with thread_count(count):
            found.append(seeded(load("draws"), x))
    assert all(map(torch.equal, *found))


def test_the_moments_and_that_streams_calls_and_neighbours_are_independent():
    first, second, normal = (t.double() for t in load("draws")(torch.zeros(COUNT)))
    assert 0 <= first.min() and first.max() < 1
    assert (
        abs(first.mean() - 0.5) < NOISE / 3 and abs(first.var() - 1 / 12) < NOISE / 10
    )
    assert abs(normal.mean()) < NOISE and abs(normal.var() - 1) < 1.5 * NOISE
    assert abs(normal.pow(4).mean() - 3) < 10 * NOISE
    again = load("draws")(torch.zeros(COUNT))[0]
    rows = torch.stack(
        [first, second, normal, again, *(first.roll(n) for n in (1, 2, 4, 16))]
    )
    assert (torch.corrcoef(rows) - torch.eye(len(rows))).abs().max() < NOISE


def test_positions_past_32_bits_draw_their_own_numbers():
    x = torch.zeros(1).expand(2**32 + 64)
    seed = seeded(torch.randint, 0, 2**63 - 1, ())
    for start in (0, 2**31 - 8, 2**32 - 8):
        found = seeded(load("some_draws"), x, start, 40)
        assert torch.equal(found, philox.uniform(start + torch.arange(40), seed, 0))


def test_a_generator_takes_the_place_of_torchs():
    x, state = torch.ones(100), torch.get_rng_state()
    found = [
        load("dropout")(x, generator=torch.Generator().manual_seed(n))
        for n in (1, 1, 2)
    ]
    assert torch.equal(found[0], found[1]) and not torch.equal(found[0], found[2])
    assert torch.equal(state, torch.get_rng_state())


def test_the_backward_draws_the_same_mask_and_saves_none(back_end):
    x, saved = torch.ones(50, 64, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t) or t, lambda t: t
    ):
        y = load("dropout")(x, 0.3)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
    assert [tensor.numel() for tensor in saved] == [1]
    assert abs((y == 0).float().mean() - 0.3) < 0.04


def test_dropout_add_norm_is_torchs_under_its_own_mask(back_end):
    x, residual, weight = leaves = [
        torch.randn(s).requires_grad_() for s in ((9, 70), (9, 70), 70)
    ]
    normed, total = load("dropout_add_norm")(x, residual, weight, 0.25)
    summed = x * (total != residual) / 0.75 + residual
    expected = torch.nn.functional.rms_norm(summed, (70,), weight, 1e-6)
    torch.testing.assert_close((normed, total), (expected, summed))
    gradients = [torch.autograd.grad(y.sin().sum(), leaves) for y in (normed, expected)]
    torch.testing.assert_close(*gradients)


def test_a_draw_has_the_shape_of_its_own_value():
    x, y = torch.ones(1, 6), torch.zeros(4, 6)
    found = seeded(load("noisy"), x, y)
    assert torch.equal(found, seeded(load("noisy"), x, y[:1]).expand(4, 6))
    kept = load("drop_paths")(torch.ones(64, 3, 5), torch.full((64,), 0.5))
    assert (
        torch.equal(kept, kept[:, :1, :1].expand_as(kept))
        and 15 < kept[:, 0, 0].sum() < 50
    )


def test_each_step_of_a_loop_draws_anew(back_end):
    drift = torch.full((8, 12), -100.0)
    found = seeded(load("walk"), drift) + 1
    assert found.unique().numel() == found.numel() and 0.85 < found.mean() < 1.15
    torch.testing.assert_close(found - 1, seeded(reference("walk"), drift))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("compiled", [False, True])
def test_checkpointing_draws_the_same_mask_again(reentrant, compiled):
    def block(x):
        return checkpoint(lambda v: load("dropout")(v) ** 2, x, use_reentrant=reentrant)

    load("dropout")
    x = torch.ones(500, requires_grad=True)
    y = (torch.compile(block) if compiled else block)(x)
    y.sum().backward()
    assert torch.equal(x.grad, 2 * y) and 200 < y.count_nonzero() < 300


@pytest.mark.parametrize("trains", [False, True])
def test_inductor_neither_merges_two_calls_nor_freezes_one(trains):
    dropout = load("dropout")
    compiled = torch.compile(
        lambda x: (dropout(x), dropout(x), dropout(torch.ones(300))), fullgraph=True
    )
    x = torch.ones(300, requires_grad=trains)
    first, again, second = seeded(compiled, x), seeded(compiled, x), compiled(x)
    assert all(map(torch.equal, first, again))
    assert len(torch.stack([*first, *second]).unique(dim=0)) == 6
    if trains:
        assert torch.equal(torch.autograd.grad(first[1].sum(), x)[0], first[1])


def test_vmap_follows_its_randomness():
    x, dropout = torch.ones(4, 200), load("dropout")
    with pytest.raises(RuntimeError, match="randomness"):
        torch.vmap(dropout)(x)
    assert len(torch.vmap(dropout, randomness="same")(x).unique(dim=0)) == 1
    assert len(torch.vmap(dropout, randomness="different")(x).unique(dim=0)) == 4


def test_the_variants_draw_as_the_op_does():
    x, ops = torch.randn(70), package("dropout")
    expected, out = seeded(ops.dropout, x), torch.empty(70)
    assert seeded(ops.dropout, x, out=out) is out and torch.equal(out, expected)
    assert seeded(ops.dropout_, x) is x and torch.equal(x, expected)


NARROW = [
    torch.bfloat16,
    torch.float16,
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.float8_e8m0fnu,
]


@pytest.mark.parametrize("dtype", NARROW)
def test_stochastic_rounding_is_unbiased(dtype):
    limits = torch.finfo(dtype)
    values = [1 + limits.eps * 0.3, 2 - limits.eps * 0.01, 5.3]
    if dtype != torch.float8_e8m0fnu:
        values += [
            -0.77,
            limits.tiny * (0.5 + limits.eps / 3),
            limits.tiny * limits.eps * 0.25,
        ]
    x = torch.tensor(values)[:, None].expand(-1, 2**16)
    found = load("round_to")(x, dtype).double()
    step = found.amax(1) - found.amin(1)
    assert all(len(row.unique()) == 2 for row in found)
    assert ((found.mean(1) - x[:, 0]).abs() < step * 2.5 / 2**8).all()


@pytest.mark.parametrize("dtype", NARROW)
def test_stochastic_rounding_keeps_what_the_dtype_holds(back_end, dtype):
    codes = torch.arange(256**dtype.itemsize)[:: 1 if back_end == "cpu" else 7]
    x = (
        codes.to(torch.int16 if dtype.itemsize == 2 else torch.uint8)
        .view(dtype)
        .float()
    )
    # A store to an 8-bit float saturates.
    expected = x.clamp(-57344, 57344) if dtype == torch.float8_e5m2 else x
    found = load("round_to")(x, dtype).float()
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
