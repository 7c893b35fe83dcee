import json
import statistics
from pathlib import Path

import pytest
import torch

import codegen
from codegen.bench import agreement, measure
from codegen.bench.cases import read_cases
from codegen.bench.model import BenchError, Case, Settings
from codegen.bench.trial import run_trial
from codegen.cli import main
from runtime import instances

REPOSITORY = Path(__file__).resolve().parents[2]
OPS = REPOSITORY / "ops.yaml"
CPU = torch.device("cpu")

CASES = """
- op: swiglu
  peers:
    right: F.silu(gate) * up
    wrong: F.relu(gate) * up
    wrong_gradient: F.silu(gate) * up.detach() + 0 * up
    broken: F.no_such_function(gate)
  cases:
    - size: tiny
      name: a test
      arguments:
        gate: randn(16, 64)
        up: torch.rand_like(gate)
"""


@pytest.fixture
def bench(tmp_path):
    def run(*options, cases=None):
        if cases is not None:
            (tmp_path / "mine.yaml").write_text(cases)
            options += ("--cases", str(tmp_path / "mine.yaml"))
        quick = ["--seconds", "0", "--peers", "torch,eager", "--dtype", "float32"]
        quick += ["--allocator", "own"]
        return main(["bench", str(OPS), *quick, "--out", str(tmp_path), *options])

    return run


def test_only_peers_that_agree_are_timed_and_reported(bench, tmp_path, capsys):
    assert bench(cases=CASES) == 0
    data = json.loads((tmp_path / "mine.json").read_text())
    forward, backward = data["results"]
    assert data["finished"]
    assert set(forward["times"]) == {"opmill", "right", "wrong_gradient", "eager"}
    assert set(backward["times"]) == {"opmill", "right", "eager"}
    assert "the gradient of `up` is off" in backward["skipped"]["wrong_gradient"]
    assert "AttributeError" in forward["skipped"]["broken"]
    assert "skipped wrong: result `result` is off" in capsys.readouterr().out

    tensor = 16 * 64 * 4
    assert (forward["moved_bytes"], backward["moved_bytes"]) == (3 * tensor, 8 * tensor)
    peaks = forward["peak_bytes"]
    assert (peaks["opmill"], peaks["eager"]) == (tensor, 2 * tensor)
    medians = {name: timing["median"] for name, timing in forward["times"].items()}
    ours = medians.pop("opmill")
    assert forward["speedup"] == min(medians.values()) / ours
    assert (tmp_path / "mine.png").read_bytes().startswith(b"\x89PNG")


def test_an_interrupted_run_keeps_what_it_had_measured(bench, tmp_path, monkeypatch):
    def interrupted(package, case, values, mode, settings):
        if mode == "backward":
            raise KeyboardInterrupt
        return run_trial(package, case, values, mode, settings)

    monkeypatch.setattr("codegen.bench.run.run_trial", interrupted)
    assert bench(cases=CASES) == 130
    data = json.loads((tmp_path / "mine.json").read_text())
    assert [result["mode"] for result in data["results"]] == ["forward"]
    assert not data["finished"]


@pytest.mark.full
def test_the_peers_of_the_examples_optimiser_agree_with_it(tmp_path):
    file = REPOSITORY / "examples/user_ops.yaml"
    cases = REPOSITORY / "benchmarks/user_ops.cases.yaml"
    flags = "--op adamw_step --size cache --peers torch,eager --seconds 0".split()
    flags += ["--cases", str(cases), "--out", str(tmp_path)]
    assert main(["bench", str(file), *flags]) == 0
    results = json.loads((tmp_path / "user_ops.cases.json").read_text())["results"]
    assert [result["skipped"] for result in results] == [{}, {}]


def test_shapes_come_from_the_patterns_and_reference_is_a_peer(bench, tmp_path):
    assert (
        bench("--op", "rms_norm,softmax", "--size", "cache", "--mode", "forward") == 0
    )
    data = json.loads((tmp_path / "ops.json").read_text())
    for result in data["results"]:
        assert set(result["times"]) == {"opmill", "torch", "eager"}
        assert 2**19 <= torch.Size(result["shapes"]["self"]).numel() <= 2**21
    ratios = [result["speedup"] for result in data["results"]]
    summary = data["summary"]["forward"]
    assert summary["geometric_mean"] == pytest.approx(statistics.geometric_mean(ratios))
    assert (summary["cases"], summary["worst"]) == (2, min(ratios))


@pytest.mark.full
def test_compiled_peer_runs_past_the_recompile_limit(bench, tmp_path):
    cases = CASES.replace("swiglu", "swiglu\n  formula: F.silu(gate) * up") * 3
    cases = cases.replace("randn(16, 64)", "randn(16, 32)", 1)
    with torch._dynamo.config.patch(recompile_limit=1):
        assert bench("--peers", "compile", cases=cases) == 0
    results = json.loads((tmp_path / "mine.json").read_text())["results"]
    assert [set(result["times"]) for result in results] == [{"opmill", "compile"}] * 6
    # Only a fused kernel does without the tensor between the two steps.
    assert all(r["peak_bytes"]["compile"] == r["result_bytes"] for r in results[::2])


def test_a_wrong_kernel_fails_its_case(monkeypatch):
    package = codegen.load(OPS)
    monkeypatch.setattr(package, "swiglu", torch.mul)
    case = Case("swiglu", "tiny", "", None, {})
    settings = Settings((), (), "cpu", (), (), ("eager",), 0)
    with pytest.raises(BenchError, match="the kernel disagrees with its formula"):
        run_trial(package, case, [torch.randn(9), torch.randn(9)], "forward", settings)


def test_arguments_that_the_op_refuses_fail_the_run(bench, capsys):
    assert bench(cases=CASES.replace("torch.rand_like(gate)", "randn(3)")) == 1
    assert "FAILED swiglu, tiny: RuntimeError: swiglu: up" in capsys.readouterr().out


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("swiglu", "swigloo", ":2:7: the ops file has no op `swigloo`; did you mean"),
        ("peers", "pears", ":3:3: unknown key `pears`; did you mean `peers`?"),
        ("right:", "eager:", ":4:5: in swiglu, peers: the name `eager` is taken"),
        ("F.relu(gate)", "F.relu(gate", ":5:12: in swiglu, peers: this is not Python"),
        ("randn(16, 64)", "rnd(16)", ":12:15: in swiglu, gate: NameError"),
        ("up: torch", "upp: torch", "in swiglu, cases: `up` is missing"),
    ],
)
def test_mistake_in_a_cases_file_is_located(bench, capsys, old, new, message):
    assert bench(cases=CASES.replace(old, new)) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "options, message",
    [
        (["--op", "swigloo"], "has no op `swigloo`; did you mean `swiglu`?"),
        (["--size", "huge"], "has no size `huge`; it has cache, memory"),
        (["--device", "tpu"], "--device must be cpu, cuda or cuda:N"),
        (["--device", "cuda:99"], "torch sees no GPU `cuda:99`"),
    ],
)
def test_bad_option_is_explained(bench, capsys, options, message):
    assert bench(*options) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("file", ["ops.yaml", "examples/user_ops.yaml"])
def test_every_op_has_a_cache_sized_and_a_memory_sized_case(file):
    ops = codegen.load(REPOSITORY / file)._OPS
    cases = read_cases(REPOSITORY / f"benchmarks/{Path(file).stem}.cases.yaml", ops)
    assert {(case.op, case.size) for case in cases} == {
        (op, size) for op in ops for size in ("cache", "memory")
    }


def test_contenders_take_turns_in_changing_order():
    calls = []
    runs = {name: lambda name=name: calls.append(name) for name in "abc"}
    times = measure.interleaved(runs, CPU, seconds=0)
    assert [timing.rounds for timing in times.values()] == [5, 5, 5]
    assert {a + b for a, b in zip(calls, calls[1:])} >= {"ab", "ba", "bc", "cb"}


def test_a_hopeless_contender_is_timed_once(monkeypatch):
    monkeypatch.setattr(measure, "_clock", lambda run, calls, device: run())
    runs = {"a": lambda: 0.1, "b": lambda: 0.2, "c": lambda: 3.0, "d": lambda: 40.0}
    times = measure.interleaved(runs, CPU, seconds=0)
    assert [timing.rounds for timing in times.values()] == [5, 5, 5, 1]
    assert times["d"].median == 40.0


@pytest.mark.parametrize(
    "found, expected, agrees",
    [
        ([0.0, 0.0], [0.0, 0.0], True),
        ([torch.nan, torch.inf, 1.0], [torch.nan, torch.inf, 1.0], True),
        ([torch.nan, 2.0], [torch.nan, 1.0], False),
        ([torch.nan, 1.0], [1.0, 1.0], False),
        ([1.0, 1.0], [torch.inf, 1.0], False),
        ([1.0], [0.0], False),
        ([1, 2], [1, 3], False),
        ([1.0], [1.0, 1.0], False),
    ],
)
def test_agreement_sees_through_zeros_nan_and_broadcasting(found, expected, agrees):
    found, expected = ({"result": torch.tensor(v)} for v in (found, expected))
    assert (agreement.disagreement(found, expected, 0.01) is None) == agrees


def test_every_instance_is_reached_before_the_clock_starts(bench, monkeypatch):
    cases = """
- op: batch_norm
  cases:
    - size: tiny
      name: strided statistics
      arguments:
        input: randn(4, 16, 9)
        weight: randn(16)
        bias: randn(16)
        running_mean: randn(32)[::2]
        running_var: randn(32).abs()[::2]
        training: "True"
"""
    counts, interleaved = [], measure.interleaved

    def counting(*arguments):
        before, times = len(reached), interleaved(*arguments)
        counts.append(len(reached) - before)
        return times

    monkeypatch.setattr(measure, "interleaved", counting)
    with instances.override(compiles=False) as reached:
        assert bench(cases=cases) == 0
    assert reached and counts == [0, 0]
