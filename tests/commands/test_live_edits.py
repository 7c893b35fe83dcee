"""`codegen.load` of a file that is edited while the process lives."""

import gc
import weakref
from pathlib import Path

import pytest
import torch

import codegen
from runtime.build import extension

X = torch.tensor([3.0])


@pytest.fixture
def compiled(monkeypatch):
    """The names of the sources that reach cpp_extension."""
    names, original = [], extension.build

    def record(library, *rest):
        names.extend(Path(unit.source).name for unit in library.units)
        return original(library, *rest)

    monkeypatch.setattr(extension, "build", record)
    return names


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_a_formula_edit_gives_new_kernels_and_compiles_no_torch_unit(project, compiled):
    old = codegen.load("ops.yaml")
    compiled.clear()
    # A number that no earlier run has left in the cache.
    shift = torch.Generator().seed() % 2**22
    edit(project / "ops.yaml", "x * by", f"x * x * by + {shift}")
    new, x = codegen.load("ops.yaml"), X.clone().requires_grad_()
    assert {"scale.cpu.cpp"} <= set(compiled) <= {"scale.cpu.cpp", "scale.op.cpp"}
    assert torch.ops.commands.scale(X).item() == 18 + shift
    assert torch.autograd.grad(new.scale(x), x)[0].item() == 12
    assert old.scale(X).item() == 6


def test_a_mistake_leaves_the_loaded_op_working(project):
    codegen.load("ops.yaml")
    edit(project / "ops.yaml", "x * by", "x * bye")
    with pytest.raises(codegen.SpecError, match="ops.yaml:2:16"):
        codegen.load("ops.yaml")
    assert torch.ops.commands.scale(X).item() == 6


@pytest.mark.full
def test_an_edit_of_the_signature_or_of_a_hand_written_source_is_loaded(project):
    codegen.load("ops.yaml")
    edit(project / "ops.yaml", ", float by=2", "")
    edit(project / "ops.yaml", "x * by", "x\n  dispatch: {CPU: mine}\n  sources: k.cpp")
    (project / "k.cpp").write_text(
        "#include <ATen/core/Tensor.h>\n"
        "at::Tensor mine(const at::Tensor& x) { return x.mul(4); }\n"
    )
    assert codegen.load("ops.yaml").scale(X).item() == 12
    edit(project / "k.cpp", "4", "5")
    assert codegen.load("ops.yaml").scale(X).item() == 15
    assert torch.ops.commands.scale(X).item() == 15


@pytest.mark.full
def test_an_op_that_was_traced_is_traced_anew_after_an_edit(project):
    def traced_gradient(*scalars):
        x, scale = X.clone().requires_grad_(), codegen.load("ops.yaml").scale
        torch.compiler.reset()
        # Whatever torch's C++ still points at must outlive a collection.
        gc.collect()
        traced = torch.compile(scale, backend="aot_eager", fullgraph=True)
        return torch.autograd.grad(traced(x, *scalars), x)[0].item()

    assert traced_gradient() == 2
    first = weakref.ref(torch.ops.commands._scale_backward.default)
    edit(project / "ops.yaml", "float by=2", "float by=2, float again=1")
    edit(project / "ops.yaml", "x * by", "x * by * again")
    assert traced_gradient(3.0, 5.0) == 15
    assert first()._schema == torch.ops.commands._scale_backward.default._schema
