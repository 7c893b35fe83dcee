"""A run says what it could not test, and fails if that is everything."""

import pytest
import torch
from generated_tests_support import passed, run_pytest

from runtime.build import host_isa
from runtime.testing import values
from runtime.testing.backends import Backend

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs no GPU")
NEEDS_A_GPU = "only_on_cuda and opcheck"
CHOSEN = f"(wrong_on_cuda or bare) and (every_dtype or repeat) and not emulated or {NEEDS_A_GPU}"


def summary(done):
    return done.stdout.partition("= not tested =")[2]


@pytest.mark.full
@pytest.mark.parametrize("workers", [[], ["-n", "1"]], ids=["one process", "xdist"])
def test_a_run_ends_with_what_it_could_not_test(judged, workers, tmp_path):
    tests = judged / "tests"
    done = run_pytest(tests, "-k", CHOSEN, "-rp", *workers, cwd=tmp_path)
    assert passed(done)
    assert "bare.py::test_every_dtype" not in done.stdout
    for line in (
        "the GPU: there is none",
        "wrong_on_cuda: its hand-written CUDA kernel never ran",
        "wrong_only_on_cuda: no test of it ran",
        "bare: its values, since it has neither `compute` nor `reference`",
    ):
        assert line in summary(done)
    (sets,) = (x for x in summary(done).splitlines() if x.startswith("instruction"))
    assert sets.count("(") == 3 and f"{host_isa()} (" not in sets
    assert "hand-written CPU" not in summary(done)


@pytest.mark.parametrize(
    "options",
    [["-k", NEEDS_A_GPU], ["-k", NEEDS_A_GPU, "-n", "1"], ["-k", "no_such_test"]],
    ids=["skipped", "skipped under xdist", "deselected"],
)
def test_a_run_that_tested_nothing_fails(judged, options, tmp_path):
    done = run_pytest(judged / "tests", *options, cwd=tmp_path)
    assert done.returncode == pytest.ExitCode.NO_TESTS_COLLECTED
    assert "every generated test was skipped or deselected" in summary(done)


def test_the_emulator_runs_no_stand_in_for_a_hand_written_forward(op):
    backend = Backend("emulated", only_backward=True)
    values.every_dtype(op("wrong_on_cuda"), backend)
    assert {kernel.partition("_")[0] for kernel in backend.launched} == {"backward"}


@pytest.mark.full
@pytest.mark.parametrize("name", ["wrong_on_cuda", "wrong_only_on_cuda"])
def test_a_wrong_hand_written_cuda_function_fails_without_a_gpu(op, name):
    with pytest.raises(AssertionError, match=f"{name} differs from"):
        values.every_dtype(op(name), Backend("emulated"))
