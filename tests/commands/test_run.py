"""`opmill run` shows a formula's values line by line, and builds nothing."""

import re

import pytest

OPS = """\
- func: normalise(Tensor x, Tensor? weight=None, float eps=0.0) -> Tensor
  tensors:
    x: float[..., D]
    weight: param[D]
  compute: |
    count = size(D)
    squares = sum(x * x, D)
    scale = rsqrt(squares / count + eps)
    positive = x > 0
    y = where(positive, x, -abs(x)) * scale
    if weight is not None:
        y = y * weight
    return y
- func: grow(Tensor x) -> Tensor
  tensors:
    x: float[T]
  compute: |
    h = 1.0
    for t in T:
        doubled = 2 * h
        h = doubled / x[t]
        y[t] = h
    return y
- func: pick(Tensor x, Tensor at) -> Tensor
  tensors:
    x: float[V]
    at: index[N]
  compute: |
    twice = 2 * x
    picked = gather(twice, V, at)
    return picked
- func: accumulate(Tensor(a!) total, Tensor x) -> ()
  compute: |
    step = 2 * x
    total[...] = total + step
- func: flipped(Tensor a, Tensor b) -> Tensor
  tensors:
    a: float[I, J]
    b: float[J, I]
  compute: |
    same = b
    low, high = amin(a, J), amax(a, J)
    return a + same + low + high
- func: masked(Tensor x, Tensor mask) -> Tensor
  tensors:
    mask: bool
  compute: |
    hidden = where(mask, -inf, x)
    return hidden * 0
- func: grouped(Tensor x, Tensor least) -> Tensor
  tensors:
    x: float[(G, H)]
    least: float[G]
  compute: x[x > least]
"""


@pytest.fixture
def run(project, opmill, empty_cache, monkeypatch):
    monkeypatch.setenv("CXX", "no-compiler")
    (project / "ops.yaml").write_text(OPS)
    yield lambda op, text, **how: opmill("run", "ops.yaml", op, "--args", text, **how)
    assert not empty_cache.exists() and len(list(project.iterdir())) == 1


def rows(said):
    return [re.split(r"  +", line) for line in said.partition("\n\n")[0].splitlines()]


def test_each_local_has_its_line_axes_dtype_and_values(run):
    said = run("normalise", "tensor([[3., -4], [1, 1]], dtype=half), eps=3.5")
    assert rows(said) == [
        ["argument", "x", "float16[...=2, D=2]", "3 -4 1 1"],
        ["line 6", "count", "int64[]", "2"],
        ["line 7", "squares", "float32[...=2]", "25 2"],
        ["line 8", "scale", "float32[...=2]", "0.25 0.4714"],
        ["line 9", "positive", "bool[...=2, D=2]", "True False True True"],
        ["line 10", "y", "float32[...=2, D=2]", "0.75 -1 0.4714 0.4714"],
        ["result", "result", "float16[...=2, D=2]", "0.75 -1 0.4714 0.4714"],
    ]
    assert said.endswith("\nEvery value is finite.\n")


def test_a_line_under_an_if_shows_when_it_runs(run):
    said = run("normalise", "ones(2), weight=tensor([2., 3])")
    assert ["line 12", "y", "float32[D=2]", "2 3"] in rows(said)


def test_the_first_value_that_is_not_finite_is_pointed_at(run):
    said = run("normalise", "tensor([[1., 1], [0, 0]])")
    assert (
        "ops.yaml:8:5: `scale` is the first value that is not finite: inf at [1]\n"
        "    scale = rsqrt(squares / count + eps)\n    ^^^^^\n"
    ) in said
    assert "ops.yaml:10:5: `y` has the first NaN: nan at [1, 0]" in said


def test_an_argument_or_a_result_may_be_the_first(run):
    said = run("normalise", "tensor([1, nan])")
    assert said.endswith("\n`x` is the first value that is not finite: nan at [1]\n")
    said = run("masked", "ones(2), tensor([False, True])")
    assert said.endswith("\n`result` has the first NaN: nan at [1]\n")


def test_a_loop_shows_every_step_and_the_earliest_comes_first(run):
    said = run("grow", "tensor([1., 4, 0, 1])")
    assert ["line 20", "doubled", "float32[T=4]", "2 4 2 inf"] in rows(said)
    assert ["line 22", "y[t]", "float32[T=4]", "2 1 inf inf"] in rows(said)
    assert (
        "ops.yaml:21:9: `h` is the first value that is not finite: inf at [2]" in said
    )


def test_many_elements_are_summed_up(run):
    said = run("normalise", "cat([arange(8.), tensor([nan, inf])]).reshape(1, 2, 5)")
    summary = "0 1 2 3 4 5 ... (0 to 7, 1 nan, 1 inf)"
    assert rows(said)[0] == ["argument", "x", "float32[...=1x2, D=5]", summary]


def test_elements_follow_the_axes_as_they_are_shown(run):
    said = run("flipped", "arange(6.).view(2, 3), arange(6.).view(3, 2)")
    assert rows(said)[2:5] == [
        ["line 41", "same", "float32[I=2, J=3]", "0 2 4 1 3 5"],
        ["line 42", "low", "float32[I=2]", "0 3"],
        ["line 42", "high", "float32[I=2]", "2 5"],
    ]


def test_a_group_has_its_axes_and_a_selection_has_none(run):
    shapes = [row[2] for row in rows(run("grouped", "arange(4.), zeros(2)"))]
    assert shapes == ["float32[(G, H)=4]", "float32[G=2]", "float32[3]"]


def test_a_written_argument_shows_before_and_after(run):
    found = rows(run("accumulate", "ones(2), ones(2)"))
    assert (found[0][3], found[-1][:2], found[-1][3]) == (
        "1 1",
        ["written", "total"],
        "3 3",
    )


def test_a_bad_index_stops_at_its_line(run):
    said = run("pick", "ones(3), tensor([0, 3])", status=1)
    assert rows(said)[-1][:2] == ["line 29", "twice"]
    assert "ops.yaml:30:5: pick: the index `at` is out of range for axis V" in said


@pytest.mark.parametrize(
    "op, text, message",
    [
        ("normalise", "", "missing a required argument: 'x'"),
        ("normalise", "ones(2), epsilon=1", "unexpected keyword argument 'epsilon'"),
        ("normalise", "ones(2), eps='a'", "`eps` takes float, not str"),
        ("normalise", "3", "`x` takes Tensor, not int"),
        ("normalise", "ones(2, device='meta')", "`x` is a meta tensor"),
        ("normalise", "ones(2", "--args `ones(2`"),
        ("normalise", "ones(2), ones(3)", "(x: [2], weight: [3])"),
        ("normalize", "ones(2)", "did you mean `normalise`?"),
    ],
)
def test_a_bad_call_gets_one_line(run, op, text, message):
    (line,) = run(op, text, status=1).splitlines()
    assert message in line


def test_an_op_with_no_formula_is_refused(opmill, pytestconfig):
    file = pytestconfig.rootpath / "examples" / "by_hand.yaml"
    said = opmill("run", file, "running_total", "--args", "ones(2)", status=1)
    assert said == "opmill: running_total has no `compute` formula to run\n"
