"""Each mistake in a loop, a scan or a sort has a message of its own, at its place."""

import pytest
from mistake_support import assert_one, op, plans

from codegen.slips import find_slips

START = "h = 0;for t in D:;    "


def lines(text):
    return text.replace(";", "\n")


@pytest.mark.parametrize(
    ("compute", "place", "words"),
    [
        (START + "h = h + x;h", "x", "write `x[t]`"),
        (START + "h = h + sum(x * h, D);h", "x", "write `x[t]`"),
        (START + "h = h + arange(D);h", "h + arange(D)", "`t` is the position"),
        (START + "h = h + x[t] * i[t];h", "i", "no axis `D`"),
        ("h = 0.0;for t in D:;    h = x[t] > h;h", "h", "keeps its kind"),
        ("h = i;for t in D:;    h = h + x[t];h", "h", "keeps its kind"),
        ("h = False;for t in D:;    h = h + 1;h", "h", "keeps its kind"),
        (START + "x = x[t];h", "x", "cannot carry it"),
        (START + "return h", "return h", "runs all of its steps"),
        (START + "break;h", "break", "runs all of its steps"),
        (START + "x[...] = h;h", "x[...]", "cannot write an argument"),
        (
            START + "for s in N:;        h = h + 1;h",
            "N",
            "cannot stand in another loop",
        ),
        (START + "if t == 0:;        h = x[t];h", "t == 0", "and for `t`, use"),
        (START + "c = c + x[t];h", "c", "set it before the loop"),
        (START + "h.append(x[t]);h", "h.append(x[t])", "`y[t] = value`"),
        ("v, at = cummax(x, D);v", "v, at", "gives no positions"),
        ("sort(x, D)[0]", "0", "name each"),
        (START + "t = t + 1;h", "t", "the loop's position"),
        (
            START + "if h > 0:;        h = h + x[t];h",
            "h > 0",
            "only use sizes and scalars",
        ),
        (START + "h = h + x[t];    z = h;z", "z", "not assigned on every path"),
        (START + "h = h + x[t];    h[t] = h;h", "h", "needs another name"),
        (START + "if flag:;        y[t] = x[t];y", "t", "not assigned on every path"),
        (
            START + "h = cumsum(h + x[t], N);h",
            "cumsum(h + x[t], N)",
            "a scan or a sort",
        ),
        (
            START + "for _ in range(100):;        h = h + x[t];h",
            "100",
            "at most 64 steps",
        ),
        (START + "y[t] = y[t - 1] + x[t];y", "y", "cannot read `y` at other steps"),
        (START + "x[t] = gather(x, D, t - 1, fill=0);x", "x", "at other steps"),
        ("y = x;for t in D:;    y[t] = sum(y, D);y", "y", "at other steps"),
        (START + "h = h + x[:, t];h", ":, t", "`[t]` alone for this step"),
        ("sort(x, D).values", "sort(x, D).values", "`values, ids = sort(x, A)`"),
        ("for t in x:;    y[t] = 1;x", "x", "steps along an axis"),
        ("for t in range(eps):;    x = x + 1;x", "eps", "an `int` argument"),
        ("for t in range(1, n):;    x = x + 1;x", "range(1, n)", "steps along an axis"),
        ("n = 2 * n;for t in range(n):;    x = x + 1;x", "n", "was reassigned"),
        ("for n in D:;    y[n] = 1;x", "n", "is taken"),
        ("recurrence(x, x, D, initial=x)", "x", "cannot have the axis"),
        ("v, _ = topk(x, D, n);v", "n", "declare it"),
        ("v, _ = topk(x, D, N);v", "N", "already has the axis"),
    ],
)
def test_a_mistake_is_named_at_its_place(compute, place, words):
    assert_one(op(lines(compute)), place, words)


def test_a_fixed_state_past_the_limit_is_refused():
    compute = "h = arange(S) * 1.0;for t in D:;    h = h - mean(h, S) * x[t];sum(h, S)"
    assert_one(
        op(lines(compute), "axes: {S: 5000000}"), "D", "at most 4,194,304 values"
    )


def test_a_value_that_only_the_next_step_reads_is_no_slip():
    compute = "a, c = 0, 0;for t in D:;    y[t] = a;    a, c, idle = c, x[t], 1;y"
    messages = [slip.message for slip in find_slips(plans(op(lines(compute))))]
    assert [m for m in messages if "assigned" in m] == [
        "`idle` is assigned, but never read"
    ]
