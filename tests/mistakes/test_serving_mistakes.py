"""Each mistake in a part, a write at an index or a jagged axis has a message, at its place."""

import pytest
from mistake_support import assert_one, op, plans

WRITES = """\
- func: f(Tensor! t, Tensor! flags, Tensor x, Tensor i, Tensor w) -> ()
  tensors:
    t: float[S, D]
    flags: bool[S]
    x: float[N, D]
    i: index[N]
    w: float[K]
"""
JAGGED = """\
- func: f(Tensor x, Tensor cuts, Tensor w) -> Tensor
  tensors:
    x: float[L, D]
    cuts: {}
    w: float[D]
"""
SEGMENTS = JAGGED.format("offsets[B -> L]")


@pytest.mark.parametrize(
    ("compute", "place", "words"),
    [
        ("narrow(x, D, 0, n)", "n", "declare it, as `axes: {R: n}`"),
        ("narrow(x, D, -1, R)", "-1", "count back from `D`"),
        ("narrow(x, D, 0, N)", "N", "already has the axis `N`"),
        ("narrow(x, D, eps, R)", "eps", "must be an integer"),
        ("split(x, D, (R, R))", "(R, R)", "a product such as"),
        ("split(x, D)", None, "`part` is missing"),
        ("split(narrow(x, D, 0, R), R, Q, Q)", None, "but Q + Q does not"),
        ("cat([x, x], D)", None, "as in `cat([a, b], D, A, B)`"),
        ("cat(x, R, D)", "x", "expected a list"),
        ("cat([x, x], R, D)", None, "need as many parts"),
        ("cat([x, x], D, R, Q)", "x", "has the axis `D`"),
        ("scatter_sum(x, R, i, over=Q)", "Q", "has no axis `Q`"),
        ("scatter_amax(x, R, i, where=i)", "i", "expected a condition"),
        ("sum(x, within(D))", "D", "no offsets cut `D`"),
        ("y = x\ny[N: i] = x\ny", "y", "to change a local"),
    ],
)
def test_a_mistake_in_a_part_or_a_scatter(compute, place, words):
    assert_one(op(compute, "axes: {R: 5, Q: 2}"), place, words)


@pytest.mark.parametrize(
    ("compute", "place", "words"),
    [
        ("t[i] = x", "i", "as in `t[A: i]`"),
        ("t[S: i, :] = x", ":", "the other axes need no `:`"),
        ("t[N: i] = x", "N", "the written tensor has no axis `N`"),
        ("t[S: x] = x", "x", "must be an integer"),
        ("t[S: i, S: i] = x", "S: i", "named twice"),
        ("t[S: i] = x * w", "x * w", "but `t[S: i]` has [N, D]"),
        ("t[S: i, w > 0] = x", "w > 0", "the condition has the axes [K]"),
        ("t[S: i] *= x", "t[S: i]", "`=`, `+=` and `-=`"),
        ("flags[S: i] += True", "flags[S: i]", "cannot be added to"),
        ("t[S: i] = x\nt[...] = t * 2", "t[...]", "put it first"),
        ("x[N: i] = 0", "x", "declare it as `Tensor(a!) x`"),
        (
            "for n in N:\n    t[S: i[n]] = x[n]",
            "t[S: i[n]]",
            "cannot write an argument",
        ),
    ],
)
def test_a_mistake_in_a_write(compute, place, words):
    assert_one(op(compute, head=WRITES), place, words)


@pytest.mark.parametrize(
    ("compute", "place", "words"),
    [
        ("x * within(L)", "within(L)", "stands for an axis"),
        ("sum(w, within(L))", "within(L)", "has no axis `L`"),
        ("sum(x, within(B))", "B", "as `within(L)`"),
        ("sum(x, within(L), L)", "L", "named twice"),
        ("sum(x, within(L, D))", "within(L, D)", "takes one axis"),
        ("argmax(x, within(L), D)", "D", "takes no other axis"),
        ("unbind(x, within(L))", "within(L)", "an axis of one length"),
    ],
)
def test_a_mistake_within_segments(compute, place, words):
    assert_one(op(compute, head=SEGMENTS), place, words)


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ("offsets", "as in `offsets[B -> L]`"),
        ("offsets[B]", "`->` and the axis that is cut"),
        ("offsets[B, L]", "`->` and the axis that is cut"),
        ("offsets[L -> L]", "an axis of their own"),
        ("offsets[B -> M]", "the size of `M` follows from no argument"),
        ("offsets[L -> B]", "after `->` stands the axis of the values"),
    ],
)
def test_a_mistake_in_the_class(declared, words):
    assert_one(op("x * w", head=JAGGED.format(declared)), None, words)


def test_offsets_are_a_plain_argument():
    head = SEGMENTS.replace("Tensor cuts", "Tensor? cuts")
    assert_one(op("x * w", head=head), None, "must be a plain `Tensor` argument")


def test_samples_may_use_sizes():
    (plan,) = plans(op("gather(x, N, i)", "samples: {i: 'integers(0, N - n)'}"))
    assert plan.op.entry.samples["i"].second == "N - n"
    assert_one(op("x", "samples: {i: 'integers(0, V)'}"), "V", "or sizes as in")
