"""The generated tests pass on right ops, wherever their package lies."""

import re

import pytest
import torch
from generated_tests_support import ROOT, generate, passed, run_pytest

EXAMPLES = sorted((ROOT / "examples").glob("*.yaml"))
# The others are slow; integration/test_generated_inductor_tests.py has them.
EAGER = ("-k", "not inductor")


@pytest.mark.full
@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.name)
def test_the_examples_pass_their_generated_tests(file, tmp_path):
    package = generate(file, tmp_path / "ops")
    assert passed(run_pytest(package / "tests", *EAGER, cwd=tmp_path)) > 10


@pytest.mark.full
@pytest.mark.parametrize(
    "file", ["generated_tests/unusual_ops.yaml", "training/corners.yaml"]
)
def test_unusual_ops_raise_no_false_alarm(file, tmp_path):
    package = generate(ROOT / "tests" / file, tmp_path / "ops")
    assert passed(run_pytest(package / "tests", *EAGER, cwd=tmp_path)) > 100


@pytest.mark.full
@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["one process", "xdist"])
def test_packages_with_odd_folder_names_and_one_op_name_share_a_run(workers, tmp_path):
    folders = {"a/my ops-1.0": 2, "b/twin": 3, "c/twin": 4}
    for folder, factor in folders.items():
        file = tmp_path / f"{factor}.yaml"
        file.write_text(
            f"- func: twin(Tensor x) -> Tensor\n  compute: x * {factor}\n"
            f"  reference: x * {factor}\n"
        )
        generate(file, tmp_path / folder)
    chosen = ["-k", "reference_agrees and cpu", *workers]
    assert passed(run_pytest(*chosen, cwd=tmp_path)) == len(folders)


@pytest.mark.full
def test_the_wrong_ops_fail_and_no_others(judged, tmp_path):
    chosen = "not emulated and not inductor"
    done = run_pytest(judged / "tests", "-k", chosen, "--tb=no", cwd=tmp_path)
    wrong = {file.stem for file in judged.glob("tests/test_wrong_*.py")}
    if not torch.cuda.is_available():
        wrong = {name for name in wrong if not name.endswith("on_cuda")}
    assert set(re.findall(r"^FAILED \S*?(\w+)\.py::", done.stdout, re.M)) == wrong
