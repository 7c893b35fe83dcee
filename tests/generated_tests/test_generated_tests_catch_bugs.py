"""The generated tests fail on planted bugs, and only the tests that should."""

import re
import shutil

import pytest
from generated_tests_support import generate, passed, run_pytest

from runtime.emulator import KernelFault
from runtime.testing import refusals, values
from runtime.testing.backends import Backend, thread_count
from runtime.testing.isolated import require_device_assertion
from runtime.testing.samples import draw
from runtime.testing.shapes import Case
from runtime.testing.subject import Subject, import_directory

OPS = """
- func: planted::scaled(Tensor x, Tensor scale, float shift=0.25) -> Tensor
  tensors:
    x: float[..., D]
    scale: param[D]
  checks:
    - shift < 7
  compute: x * scale + shift
  reference: (x * scale + shift) * 1.0001
  backward:
    scale: 1.0001 * sum(grad * x, ...)

- func: planted::pick(Tensor x, Tensor at) -> Tensor
  tensors:
    x: int32[V]
    at: index[N]
  compute: gather(x, V, at)
"""


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    home = tmp_path_factory.mktemp("planted")
    (home / "ops.yaml").write_text(OPS)
    return generate(home / "ops.yaml", home / "ops")


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """The same ops, with a right `backward` and a right `reference`."""
    home = tmp_path_factory.mktemp("sound")
    (home / "ops.yaml").write_text(OPS.replace("1.0001", "1"))
    return generate(home / "ops.yaml", home / "ops")


def check(package, claim, backend="cpu", op="scaled"):
    with thread_count(1):
        claim(Subject(import_directory(package), op), Backend(backend))


def edited(package, folder, file, pattern, replacement):
    copy = shutil.copytree(package, folder / "edited")
    text, count = re.subn(pattern, replacement, (copy / file).read_text())
    assert count
    (copy / file).write_text(text)
    return copy


@pytest.mark.parametrize(
    "claim, backend",
    [
        (values.backward_is_the_derivative, "cpu"),
        (values.agrees_with_reference, "cpu"),
        (values.every_dtype, "cpu"),
        (values.sizes_around_each_width, "emulated"),
        (values.every_kernel_runs, "emulated"),
        (refusals.each_check, "cpu"),
    ],
)
def test_the_op_passes_before_a_bug_is_planted(sound, claim, backend):
    check(sound, claim, backend)


@pytest.mark.full
def test_a_backward_and_a_reference_that_are_off_by_1e_4_fail(package, tmp_path):
    chosen = "cpu and scaled and (derivative or reference_agrees)"
    done = run_pytest(package / "tests", "-k", chosen, cwd=tmp_path)
    assert done.returncode == 1 and "2 failed" in done.stdout
    assert "check the `backward` formula of scale" in done.stdout
    assert "scaled differs from `reference`" in done.stdout
    assert "the gradient of x:" not in done.stdout
    assert passed(
        run_pytest(package / "tests", "-k", "cpu and each_check", cwd=tmp_path)
    )


@pytest.mark.full
@pytest.mark.parametrize(
    ("formula", "reference"),
    [("x * gain + 1", "(x + 1) * gain"), ("clamp(x, max=9) * gain", "x * gain")],
    ids=["hidden by a default", "hidden by small values"],
)
def test_a_reference_that_differs_only_on_unusual_calls_fails(
    formula, reference, tmp_path
):
    file = tmp_path / "hidden.yaml"
    file.write_text(
        "- func: hidden(Tensor x, float gain=1) -> Tensor\n"
        f"  compute: {formula}\n  reference: {reference}\n"
    )
    subject = Subject(import_directory(generate(file, tmp_path / "ops")), "hidden")
    with pytest.raises(AssertionError, match="hidden differs from `reference`"):
        values.agrees_with_reference(subject, Backend("cpu"))


def test_a_cpu_kernel_that_is_off_by_1e_4_fails(sound, tmp_path):
    edit = (r"x \* scale \+ shift\)", "x * scale + shift * Float(1.0001))")
    broken = edited(sound, tmp_path, "csrc/scaled.cpu.cpp", *edit)
    with pytest.raises(AssertionError, match=r"result: \d+ of \d+ elements are wrong"):
        check(broken, values.every_dtype)


def test_a_missing_tail_guard_fails_though_the_values_stay_right(sound, tmp_path):
    broken = shutil.copytree(sound, tmp_path / "edited")
    kernel = broken / "csrc" / "scaled.cu"
    # The first of each is that of the forward's loads.
    text = kernel.read_text()
    for guard, wrong in ("first < tile.end", "first <= tile.end"), ("i >= ", "i > "):
        assert guard in text
        text = text.replace(guard, wrong, 1)
    kernel.write_text(text)
    with pytest.raises(KernelFault, match="out of bounds"):
        check(broken, values.sizes_around_each_width, "emulated")


def test_a_check_that_the_host_skips_fails(sound, tmp_path):
    broken = edited(
        sound, tmp_path, "csrc/scaled.op.cpp", r"Float\(7\.0\)", "Float(7.0) || true"
    )
    with pytest.raises(AssertionError, match="no error was raised"):
        check(broken, refusals.each_check)


def test_a_kernel_that_no_case_reaches_fails(sound):
    subject = Subject(import_directory(sound), "pick")
    kernels = (*subject.hints.kernels, "forward_9<float>")
    subject.hints = subject.hints._replace(kernels=kernels)
    with pytest.raises(AssertionError, match=r"reaches the kernels \['forward_9<"):
        values.every_kernel_runs(subject, Backend("emulated"))


@pytest.mark.full
def test_a_subprocess_tells_a_device_assertion_from_a_call_that_succeeds(sound):
    subject = Subject(import_directory(sound), "pick")
    arguments = draw(subject, Case())
    with pytest.raises(AssertionError, match="expected a device assertion"):
        require_device_assertion(subject, arguments, "emulated")
    arguments["at"][-1] = -1
    require_device_assertion(subject, arguments, "emulated")
