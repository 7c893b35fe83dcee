"""benchmarks/gpu.sh, as far as it goes with no GPU."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from runtime.build import find_nvcc

SCRIPT = Path(__file__).resolve().parents[2] / "benchmarks/gpu.sh"
STEPS = ["build", "bench", "tests", "memcheck", "racecheck", "inductor"]

# Stands in for Python and for the sanitizer: it prints its command line, and may then misbehave.
STAND_IN = """#!/usr/bin/env bash
if [ "$2" = check ]; then printf 'Some GPU\\n/package\\n16\\n'; exit; fi
echo "$*"
case "$*" in
  *"$HANGS"*) exec sleep 60 ;;
  *"$FAILS"*) exit 1 ;;
  *"$RUNS_NOTHING"*) ;;
  *pytest*) echo "=== 3 passed in 1s ===" ;;
esac
"""


def run(*arguments, cwd, **variables):
    environment = os.environ | {"PYTHON": sys.executable, **variables}
    return subprocess.run(
        [SCRIPT, *arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )


@pytest.fixture
def with_stand_ins(tmp_path):
    program = tmp_path / "bin" / "compute-sanitizer"
    program.parent.mkdir()
    program.write_text(STAND_IN)
    program.chmod(0o755)

    def start(*arguments, hangs="never", fails="never", runs_nothing="never"):
        variables = {"PYTHON": str(program), "CUDA_HOME": str(tmp_path)}
        variables |= {"HANGS": hangs, "FAILS": fails, "RUNS_NOTHING": runs_nothing}
        done = run(*arguments, "my results", cwd=tmp_path, **variables)
        files = {p.name: p.read_text() for p in (tmp_path / "my results").iterdir()}
        return done.returncode, files

    return start


def test_it_prints_no_time_without_a_gpu(tmp_path):
    done = run(cwd=tmp_path, CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, done.stdout) == (2, "")
    assert "No GPU" in done.stderr


@pytest.mark.parametrize("line", ["--op", "--limit soon", "--fast", "one two"])
def test_a_wrong_command_line_gets_the_usage(tmp_path, line):
    done = run(*line.split(), cwd=tmp_path)
    assert done.returncode == 2 and done.stderr.startswith("usage:")


def test_the_benchmark_comes_first_and_the_tests_use_all_cores(with_stand_ins):
    status, files = with_stand_ins()
    steps = re.findall(r"(\w+): passed", files["summary.txt"])
    assert (status, steps) == (0, STEPS)
    assert len(files) == 6
    assert "--device cuda" in files["bench.log"]
    for step in steps[2:-1]:
        assert "-n 16 /package/tests -k cuda and not emulated" in files[f"{step}.log"]


def test_a_step_that_hangs_or_fails_keeps_its_log_and_stops_no_other(with_stand_ins):
    status, files = with_stand_ins("--limit", "5", hangs="codegen", fails="memcheck")
    assert status == 1 and "codegen bench" in files["bench.log"]
    assert re.findall(r"(\w+): ([a-zA-Z]+)", files["summary.txt"])[1:] == [
        ("bench", "OUT"),
        ("tests", "passed"),
        ("memcheck", "FAILED"),
        ("racecheck", "passed"),
        ("inductor", "passed"),
    ]


def test_a_sanitizer_that_runs_no_test_does_not_pass(with_stand_ins):
    status, files = with_stand_ins(runs_nothing="racecheck")
    assert status == 1 and "racecheck: FAILED" in files["summary.txt"]


@pytest.mark.full
@pytest.mark.skipif(find_nvcc() is None, reason="needs nvcc")
def test_a_rehearsal_runs_the_real_steps(tmp_path):
    options = "--rehearse --op swiglu --limit 3000 out".split()
    done = run(*options, cwd=tmp_path, MAX_JOBS="2")
    summary = (tmp_path / "out/summary.txt").read_text()
    assert (done.returncode, re.findall(r"(\w+): passed", summary)) == (
        0,
        STEPS,
    ), done.stdout
    assert "[cpu]" in done.stdout and "[emulated]" not in done.stdout
    data = json.loads((tmp_path / "out/ops.cases.json").read_text())
    contenders = [result["times"].keys() for result in data["results"]]
    assert contenders == [{"opmill", "eager", "compile"}] * 2
