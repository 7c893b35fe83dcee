"""What a user reads when a generated test fails."""

from pathlib import Path

import pytest

from runtime.build import cache_directory
from runtime.testing.failures import short_failure

WRONG = """\
- func: commands::scale(Tensor x, float by=2) -> Tensor
  compute: x * by
  reference: x * by + 1
"""
CHOSEN = ("-m", "codegen", "test", "-k", "reference_agrees and cpu")


def test_a_failure_shows_the_op_the_input_and_the_difference(project, python):
    (project / "ops.yaml").write_text(WRONG)
    said = python(*CHOSEN, status=1)
    failure = said.partition("test_reference_agrees[cpu] _")[2].partition("\n=")[0]
    _, first, difference, call, _ = failure.splitlines()
    assert first.startswith("scale differs from")
    assert "elements are wrong; at [" in difference and "but should be" in difference
    assert call.startswith("in scale(x=float32[")
    assert "FAILED test_scale.py::test_reference_agrees[cpu]" in said
    assert cache_directory().name not in said and "runtime/" not in said


@pytest.mark.full
def test_the_traceback_shows_on_request(project, python):
    (project / "ops.yaml").write_text(WRONG)
    assert "runtime/testing/trial.py" in python(*CHOSEN, "--tb=short", status=1)


def test_an_error_in_the_users_own_code_keeps_its_line():
    package = Path("/cache/ops_1")
    with pytest.raises(KeyError) as caught:
        raise KeyError(f"{package}/csrc/scale.cu")
    first, place = short_failure("scale", package, caught.value).splitlines()
    assert first == "scale: KeyError: 'csrc/scale.cu'"
    assert place.startswith(f"raised at {__file__}:") and "raise KeyError(" in place
