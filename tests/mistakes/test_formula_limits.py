"""A formula past a limit is refused by that limit's name; a long plain one is not."""

import re
from pathlib import Path

import pytest
import torch
from mistake_support import HEAD, mistakes, op, plans

from codegen import limits
from codegen.emit.python import python_files
from codegen.emit.schemas import schemas

ROOT = Path(__file__).parents[2]


def head(pattern, more=""):
    return f"- func: f(Tensor x{more}) -> Tensor\n  tensors:\n    x: float{pattern}\n"


def lines(line, count):
    return "".join(line.format(k=k) + "\n" for k in range(count)) + "x"


def gathers(count):
    axes = "ABCDE"[:count]
    formula = "gather(" * count + "x" + "".join(f", {axis}, i)" for axis in axes)
    pattern = f"[{', '.join(axes)}]"
    return op(formula, head=head(pattern, ", Tensor i") + "    i: index[N]\n")


PAST = {
    "calls": (op("exp(" * 150 + "x" + ")" * 150), limits.FORMULA_NESTING),
    "signs": (op("-" * 5000 + "x"), limits.FORMULA_NESTING),
    "terms": (op("+".join("x" * 9000)), limits.FORMULA_NESTING),
    "gathered axes": (gathers(5), limits.GATHERED_AXES),
    "paths": (op(lines("if n > {k}:\n  x = x - sum(x, D)", 7)), limits.PATHS),
    "operations": (op(lines("x=x-sum(x,D)", 80)), limits.OPERATIONS),
    "operands": (
        op("stack(unbind(x, A), A)", head=head("[N, A=128]")),
        limits.STAGE_OPERANDS,
    ),
    "choices": (
        op(" ".join(f"x * {k} if n == {k} else" for k in range(50)) + " x"),
        limits.CHOICES,
    ),
    "doubling gathers": (
        op(lines("x = gather(x, N, i) + gather(x, N, i + 1)", 40)),
        limits.STEPS,
    ),
    "doubling arms": (
        op(
            "y = x\n"
            + lines("x = (exp(x) if n > {k} else y) * (x if n < {k} else y)", 20)
        ),
        limits.STEPS,
    ),
}
SLOW = {
    "doubling comparisons": op("x * " + "(0 < " * 45 + "n" + " < 2)" * 45),
    "doubling tuples": op(
        "t = u = x\n" + "t = t, t\nu = u, u\n" * 99 + "if flag:\n  t = u\nx"
    ),
    "conjunction": op(f"x if {' and '.join(f'n>{k}' for k in range(1500))} else -x"),
    "stages": op(lines("x=x-sum(x,D)\nx=x-sum(x,N)", 600)),
    "nested gathers": op(lines("x=gather(x,D,arange(D)+1,fill=0)", 500)),
}
CASES = [pytest.param(*case, id=name) for name, case in PAST.items()] + [
    pytest.param(text, limits.STEPS, id=name, marks=pytest.mark.full)
    for name, text in SLOW.items()
]
STATEMENTS = op(lines("x=x*x+1", 2400)), limits.OPERATIONS
CASES.append(pytest.param(*STATEMENTS, id="statements", marks=pytest.mark.full))


@pytest.mark.parametrize(("text", "limit"), CASES)
def test_a_formula_past_a_limit_is_refused(text, limit):
    messages = [mistake.message for mistake in mistakes(text)]
    assert any(f"limit of {limit:,}" in message for message in messages), messages


@pytest.mark.parametrize(
    "text",
    [
        op(" + ".join(f"x * {k}" for k in range(400))),
        op("exp(" * 90 + "x" + ")" * 90),
        op(" ".join(f"x * {k} if n == {k} else" for k in range(40)) + " x"),
        gathers(4),
    ],
    ids=["long sum", "deep calls", "many choices", "four gathers"],
)
def test_a_large_formula_within_the_limits_gives_valid_python(text):
    for name, source in python_files(plans(text), []).items():
        compile(source, name, "exec")


@pytest.mark.parametrize(
    ("formula", "keys", "most"),
    [
        ("x * 2", "", 60),
        ("x > 0", "", 63),
        ("x > 0", "autogen: f.out", 62),
    ],
)
def test_an_op_is_refused_just_where_torch_would_refuse_a_schema(formula, keys, most):
    def text(count):
        return op(
            formula, keys, head("[N]", "".join(f", int a{k}" for k in range(count)))
        )

    (plan,) = plans(text(most))
    parsed = map(torch._C.parse_schema, schemas(plan).values())
    assert max(len(schema.arguments) for schema in parsed) == limits.ARGUMENTS
    assert "limit of 64" in mistakes(text(most + 1))[0].message


def test_the_limit_that_a_header_fixes_is_its_own():
    text = (ROOT / "runtime/include/opmill/launch.h").read_text()
    fixed = {name: int(n) for name, n in re.findall(r"int (kMax\w+) = (\d+);", text)}
    assert fixed["kMaxIndexed"] == limits.GATHERED_AXES


def test_one_ops_size_does_not_count_against_the_next():
    text = PAST["doubling arms"][0] + op("x", head=HEAD.replace("f(", "g("))
    assert [mistake.op for mistake in mistakes(text)] == ["f"]
