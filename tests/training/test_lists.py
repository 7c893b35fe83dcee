"""Lists of tensors, beside a loop in plain torch."""

import runpy

import pytest
import torch
from training_support import FILES, load, package, reference, seeded

import runtime

pytestmark = pytest.mark.full
SHAPES = [(3, 70), (0,), (), (1,), (1000,), (2, 0, 3), (64, 64), (5, 3, 2)]
RATE, STEP = torch.tensor(0.01), torch.tensor(1.0)


def model(shapes, dtypes=(torch.float32,)):
    """Weights, gradients and the two moments."""
    p = [torch.randn(s, dtype=dtypes[n % len(dtypes)]) for n, s in enumerate(shapes)]
    return p, *(
        [make(w) for w in p]
        for make in (torch.randn_like, torch.zeros_like, torch.zeros_like)
    )


def copies(lists):
    return [[tensor.clone() for tensor in each] for each in lists]


@pytest.mark.parametrize("more", [[], [(100,)] * 150 + [(300_000,)]])
def test_adamw_is_torchs(back_end, more):
    p, g, m, v = model(
        SHAPES + more[:: 1 if back_end == "cpu" else 4], (torch.float32, torch.float64)
    )
    p[0] = p[0].t().contiguous().t()
    theirs = [weight.clone() for weight in p]
    optimizer = torch.optim.AdamW(theirs, 0.01)
    for step in (1.0, 2.0):
        for weight, gradient in zip(theirs, g):
            weight.grad = gradient
        optimizer.step()
        load("adamw")(p, g, m, v, RATE, torch.tensor(step))
    torch.testing.assert_close(p, theirs, rtol=1e-5, atol=1e-6)
    assert [each[3]._version for each in (p, g, m)] == [2, 0, 2]


def test_each_position_draws_its_own_numbers(back_end):
    x, one = [torch.zeros(3, 40)] * 3, torch.tensor(1.0)
    found, means = seeded(load("noised"), x, one)
    assert len(torch.stack(found).unique()) > 350 and len(means) == 3
    assert all(map(torch.equal, found, seeded(reference("noised"), x, one)[0]))
    leaf = one.clone().requires_grad_()
    assert all(map(torch.equal, found, seeded(load("noised"), x, leaf)[0]))


def test_results_are_lists_with_gradients(back_end):
    g = [torch.randn(s).requires_grad_() for s in SHAPES] + [
        torch.randn(40_000).bfloat16()
    ]
    expected = [t.norm() for t in g]
    with torch.no_grad():
        torch.testing.assert_close(load("norms")(g), expected)
    totals = [sum(norms) for norms in (load("norms")(g), expected)]
    torch.testing.assert_close(
        *(torch.autograd.grad(total, g[:-1]) for total in totals)
    )


def test_an_empty_list_does_nothing():
    assert load("norms")([]) == [] and reference("norms")([]) == []
    assert load("adamw")([], [], [], [], RATE, STEP) is None


def test_a_plain_written_argument_goes_from_position_to_position(back_end):
    g, found = [
        torch.ones(9),
        torch.tensor([torch.inf]),
        torch.ones(300),
    ], torch.tensor(0.0)
    load("unscale")(g, found, torch.tensor(0.5))
    assert found == 1 and g[2].unique().tolist() == [0.5]


def spoilt_lists():
    p, g, m, v = model([(100,)] * 200)
    yield [p, g[:-1], m, v], r"g has 199 tensor\(s\), but p has 200"
    yield [
        p,
        [*g[:150], g[0][:7], *g[151:]],
        m,
        v,
    ], r"position 150 of the lists, g has sizes \[7\]"
    yield [
        p,
        g,
        m,
        [*v[:-1], v[0].int()],
    ], "position 199 of the lists, v must be float16"
    yield [
        [*p[:-1], p[3]],
        g,
        m,
        v,
    ], "p is written, but shares memory with p at position (3|199)"
    yield [
        p,
        [m[9], *g[1:]],
        m,
        v,
    ], "position 9 of the lists, m is written, but shares memory with g at position 0"
    yield [
        [*p[:-1], p[0].clone().requires_grad_()],
        g,
        m,
        v,
    ], "position 199 .* must not require grad"


def test_a_bad_member_is_named_before_anything_is_written(back_end):
    for lists, words in spoilt_lists():
        before = copies(lists)
        with pytest.raises(RuntimeError, match=f"adamw: .*{words}"):
            load("adamw")(*lists, RATE, STEP)
        torch.testing.assert_close(lists, before, rtol=0, atol=0)
        assert lists[0][0]._version == 0


def test_a_bad_index_at_a_late_position_leaves_the_early_ones():
    tables, rows = [torch.zeros(4, 3) for _ in range(3)], [torch.ones(1, 3)] * 3
    with pytest.raises(IndexError, match="position 2 of the lists, index 4"):
        load("put_each")(tables, rows, [torch.tensor([n]) for n in (0, 1, 4)])
    assert not torch.stack(tables).any()


@pytest.mark.parametrize("needs_grad", [False, True])
def test_a_bad_index_that_is_only_read_names_its_position(needs_grad):
    tables = [torch.zeros(4, requires_grad=needs_grad)] * 2
    with pytest.raises(
        IndexError, match="^take_each: at position 1 of the lists, index 4"
    ):
        load("take_each")(tables, [torch.tensor([n]) for n in (0, 4)])


def test_views_that_take_turns_in_one_buffer_do_not_overlap():
    buffer = torch.zeros(50, 2)
    _, g, m, v = model([(50,)] * 2)
    load("adamw")(list(buffer.unbind(1)), g, m, v, RATE, STEP)
    torch.testing.assert_close(
        buffer, -0.01 * torch.stack(g, 1).sign(), rtol=1e-3, atol=0
    )


def test_148_tensors_take_few_launches():
    lists = model([(8 * (1 + n % 40),) for n in range(148)])
    with runtime.emulate() as report:
        load("adamw")(*lists, RATE, STEP)
    assert len(report.launches) <= 6
    with runtime.emulate() as report:
        load("norms")(lists[1])
    assert len(report.launches) <= 6


def test_a_compiled_step_writes_the_lists_in_one_call():
    adamw, ours = load("adamw"), model(SHAPES)
    theirs = copies(ours)
    compiled = torch.compile(lambda *lists: adamw(*lists, RATE, STEP), fullgraph=True)
    compiled(*ours)
    with torch.profiler.profile() as profile:
        compiled(*ours)
    for _ in range(2):
        adamw(*theirs, RATE, STEP)
    torch.testing.assert_close(list(ours), theirs)
    names = [event.name for event in profile.events() if "adamw" in event.name]
    assert set(names) == {"training::_adamw_each"}


def test_fake_tensors_and_transforms_take_lists():
    norms = package("norms").norms
    found = norms([torch.empty(3, 4, device="meta", dtype=torch.half)])
    assert [(t.shape, t.dtype, t.device.type) for t in found] == [
        ((), torch.half, "meta")
    ]
    x = torch.randn(5, 7)
    torch.testing.assert_close(
        torch.vmap(lambda v: norms([v, 2 * v])[1])(x), 2 * x.norm(dim=1)
    )


def test_stochastic_rounding_trains_where_plain_rounding_stalls():
    example = runpy.run_path(str(FILES[0].with_name("train_in_bfloat16.py")))
    exact, stochastic, plain = (losses[-1] for losses in example["curves"]().values())
    assert stochastic < 1.5 * exact and plain > 5 * exact
