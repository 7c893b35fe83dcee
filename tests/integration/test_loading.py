"""Importing packages, replacing their ops, and devices that have no kernel."""

import inspect
import warnings

import pytest
import torch
from integration_support import ROOT, formulas_only, run_python
from torch.testing import assert_close

import codegen

FIRST = """
- func: reloaded::scale(Tensor x, float by=2) -> Tensor
  compute: x * by
  autogen: [scale.out]
"""
SECOND = """
- func: reloaded::scale(Tensor x, Tensor y) -> Tensor
  compute: x * y * y
"""


def test_functions_are_typed_and_documented(ops):
    parameters = inspect.signature(ops.softmax, eval_str=True).parameters
    assert (parameters["dim"].annotation, parameters["dim"].default) == (int, -1)
    assert parameters["out"].kind is inspect.Parameter.KEYWORD_ONLY
    assert ops.softmax.__doc__.startswith("Softmax along `dim`.")


@pytest.mark.full
def test_no_module_runs_anothers_kernels():
    x = torch.full((2,), 3.0, requires_grad=True)
    first = codegen.loads(FIRST)
    tag = torch.compiler.config.cache_key_tag
    assert first.scale(x).tolist() == [6, 6]
    second = codegen.loads(SECOND)
    assert torch.compiler.config.cache_key_tag != tag
    assert torch.ops.reloaded.scale(x, x).tolist() == [27, 27]
    assert torch.ops.reloaded.scale.overloads() == ["default"]
    assert first.scale(x.detach(), 3, out=torch.empty(2)).tolist() == [9, 9]
    assert torch.compiler.config.cache_key_tag == tag
    assert torch.autograd.grad(second.scale(x, x).sum(), x)[0].tolist() == [27, 27]

    compiled = torch.compile(first.scale, backend="aot_eager")
    for _ in range(2):
        assert torch.autograd.grad(compiled(x).sum(), x)[0].tolist() == [2, 2]
        assert second.scale(x, x).tolist() == [27, 27]


@pytest.mark.full
def test_a_backward_never_runs_anothers_kernels():
    x = torch.full((2,), 3.0, requires_grad=True)
    total = codegen.loads(FIRST).scale(x).sum()
    codegen.loads(SECOND)
    total.backward()
    assert x.grad.tolist() == [2, 2]


@pytest.mark.full
def test_an_op_may_have_the_name_of_anothers_backward():
    ops = codegen.loads("""
        - func: twins::f(Tensor x) -> Tensor
          compute: x * x
        - func: twins::f_backward(Tensor x) -> Tensor
          compute: x * x * x
        """)
    x = torch.tensor(5.0, requires_grad=True)
    assert set(ops._package._registered) == {"f", "f_backward"}
    for name, derivatives in ("f", [10, 2]), ("f_backward", [75, 30]):
        function = getattr(torch.ops.twins, name)
        (first,) = torch.autograd.grad(function(x), x, create_graph=True)
        assert [first, *torch.autograd.grad(first, x)] == derivatives
        assert torch.func.grad(function)(x) == derivatives[0]


def test_an_op_that_someone_else_defined_is_refused():
    with torch.library._scoped_library("taken", "FRAGMENT") as library:
        library.define("scale(Tensor x) -> Tensor")
        with pytest.raises(RuntimeError, match="already has an op `taken::scale`"):
            codegen.loads(FIRST.replace("reloaded", "taken"))


def test_importing_a_package_leaves_torchs_slow_modules_alone(ops):
    script = """
import sys, torch
before = set(sys.modules)
import generated
generated.rms_norm(torch.ones(2, 3))
print(*set(sys.modules) - before)
"""
    slow = {"sympy", "torch._dynamo", "torch.distributed.tensor", "codegen", "jinja2"}
    imported = set(run_python(script).split())
    assert "generated" in imported
    assert not imported & {*slow, "torch.utils.cpp_extension"}


def test_another_device_runs_the_reference_and_says_so_once(ops):
    lazy = pytest.importorskip("torch._lazy.ts_backend")
    lazy.init()
    x, weight = torch.randn(3, 5), torch.randn(5, requires_grad=True)
    expected = ops.rms_norm(x, weight)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        found = ops.rms_norm(x.to("lazy"), weight.to("lazy"))
        again = ops.rms_norm(x.to("lazy"), weight.to("lazy"))
        with torch._C._AutoDispatchBelowAutograd():
            below = ops.rms_norm(x.to("lazy"), weight.detach().to("lazy"))
    assert found.device.type == "lazy"
    assert_close([found.cpu(), again.cpu(), below.cpu()], [expected] * 3)
    assert_close(*(torch.autograd.grad(t.sum(), weight) for t in (found, expected)))
    (message,) = [str(each.message) for each in said if "rms_norm" in str(each.message)]
    assert "lazy" in message and "reference" in message


def test_an_op_with_no_formula_says_what_it_cannot_do(tmp_path):
    file = ROOT / "examples" / "by_hand.yaml"
    reference = formulas_only(file, tmp_path, "formulas_by_hand").reference
    assert reference.halve(torch.ones(1)).item() == 0.5
    with pytest.raises(NotImplementedError, match="running_total: .* no `compute`"):
        reference.running_total(torch.ones(3))


@pytest.mark.parametrize("name", ["Package", "PackageFormat1", "PackageFormat99"])
def test_a_package_of_another_format_says_what_to_do(name):
    with pytest.raises(ImportError, match=r"^[^\n]*run `python -m codegen`[^\n]*$"):
        exec(f"from runtime.ops.package import {name} as _Package")
