"""The generated Inductor tests pass on awkward ops, and fail on planted bugs."""

import pytest
import torch
from integration_support import FILES, ROOT

import codegen
from codegen.cli import main
from codegen.emit import host, python_description, schemas
from codegen.spec import read_file
from runtime.ops import registration
from runtime.testing import compiled
from runtime.testing.backends import Backend
from runtime.testing.subject import Subject, import_directory

CPU = Backend("cpu")
AWKWARD = {
    "state": FILES["state"],
    "examples": FILES["examples"],
    "by_hand": ROOT / "examples" / "by_hand.yaml",
    "training": ROOT / "examples" / "training.yaml",
    "unusual": ROOT / "tests" / "generated_tests" / "unusual_ops.yaml",
}
# Scalars of each type, no tensor, no result, float8, a write, two `out`s.
AHEAD_OF_TIME = {"ramp", "logs", "spread", "adamw_step", "decay", "pair"}


@pytest.fixture(scope="module")
def subject_of():
    packages = {}

    def subject(file, name):
        if file not in packages:
            packages[file] = codegen.load(AWKWARD[file])
        return Subject(packages[file], name)

    return subject


@pytest.mark.full
@pytest.mark.parametrize(
    ("file", "name"),
    [
        (file, entry.signature.name)
        for file, path in AWKWARD.items()
        for entry in read_file(path).entries
        if entry.calling != "unboxed"
    ],
)
def test_right_ops_raise_no_false_alarm(subject_of, file, name):
    subject = subject_of(file, name)
    compiled.inference(subject, CPU)
    if subject.op.differentiable:
        compiled.training(subject, CPU)
    if name in AHEAD_OF_TIME:
        compiled.ahead_of_time(subject, CPU)


@pytest.fixture
def tagged(request, ops, monkeypatch):
    """Leaves one kind of variant to Inductor, by torch's tag for it."""
    if not hasattr(torch.Tag, "inplace"):
        pytest.skip("this torch has no such tags")
    tags, impl = registration._tags, torch.library.Library.impl

    def with_tag(op, role):
        own = [getattr(torch.Tag, role)] if role == request.param else []
        return tags(op, role) + own

    def unless_functionalize(library, name, kernel, key, **options):
        if key != "Functionalize" or name.endswith("_") != (request.param == "inplace"):
            impl(library, name, kernel, key, **options)

    def register_anew():
        for name in ("softmax", "swiglu"):
            ops._package.deactivate(name)
            ops._package.activate(name)

    with monkeypatch.context() as patch:
        patch.setattr(registration, "_tags", with_tag)
        patch.setattr(torch.library.Library, "impl", unless_functionalize)
        register_anew()
    yield
    register_anew()


@pytest.mark.parametrize(
    ("tagged", "name", "complaint"),
    [
        ("inplace", "swiglu", r"\(inplace\): result 0"),
        ("out", "softmax", "opmill.*softmax"),
    ],
    indirect=["tagged"],
)
def test_tags_on_the_variants_are_caught(ops, tagged, name, complaint):
    with pytest.raises((AssertionError, RuntimeError), match=complaint):
        compiled.inference(Subject(ops, name), CPU)


@pytest.mark.full
def test_a_saved_clone_that_inductor_drops_is_caught(monkeypatch, tmp_path):
    """In a package whose forward returns no old values, as the first release's did."""
    for module in (schemas, host, python_description):
        monkeypatch.setattr(module, "old_values", lambda plan: ())
    assert main(["generate", str(FILES["state"]), "--out", str(tmp_path / "ops")]) == 0
    package = import_directory(tmp_path / "ops")
    decay = Subject(package, "decay")
    assert decay.op.schemas["forward"].endswith("-> Tensor")
    compiled.training(decay, CPU)

    kernels = torch.ops._opmill.snapshot.default.py_kernels
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    monkeypatch.setitem(kernels, key, torch.clone)
    with pytest.raises(AssertionError, match=r"call 0 \(op\): the gradient of x"):
        compiled.training(decay, CPU)
