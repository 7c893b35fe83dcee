"""Each convention works from C++ and from Python, or fails with a clear error."""

import shutil
from pathlib import Path

import pytest
import torch
from guarantee_support import EXAMPLES, real
from torch.nn import functional as F

import codegen
from runtime.build import Unit, build_library

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def by_hand():
    return codegen.load(EXAMPLES / "by_hand.yaml")


@pytest.fixture(scope="module")
def callers(ops, by_hand, tmp_path_factory):
    include = tmp_path_factory.mktemp("include")
    for name, package in ("shipped", ops), ("by_hand", by_hand):
        package._package.activate(*package._OPS)
        (include / name).mkdir()
        shutil.copy(Path(package.__file__).parent / "csrc" / "ops.h", include / name)
    source = Path(__file__).with_name("callers.cpp")
    unit = Unit(source, "torch", ("-O0", f"-I{include}"))
    torch.ops.load_library(build_library("callers", [unit], with_torch=True))
    return torch.ops.callers


@pytest.fixture(params=["typed", "stack", "python"])
def way(request):
    return request.param


@pytest.fixture
def call(way, callers, ops, by_hand):
    """Calls an op with all its arguments. A typed call has its scalars in the C++."""

    def run(qualified, *arguments):
        space, name = qualified.split("::")
        if way == "python":
            results = getattr(ops if space == "opmill" else by_hand, name)(*arguments)
            results = [results] if torch.is_tensor(results) else results
        elif way == "stack":
            results = callers.with_stack(qualified, list(arguments))
        else:
            results = callers.typed(name, list(filter(torch.is_tensor, arguments)))
        return results[0] if len(results) == 1 else results

    return run


def assert_same_with_gradient(found, expected, x):
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(y.square().sum(), x) for y in (found, expected))
    torch.testing.assert_close(*gradients)


def test_both_takes_every_call(call, backend):
    x, up = real(3, 5).requires_grad_(), real(5)
    assert_same_with_gradient(call("opmill::swiglu", x, up), F.silu(x) * up, x)
    found = call("opmill::rms_norm", x, None, 1e-6)
    assert_same_with_gradient(found, F.rms_norm(x, (5,), eps=1e-6), x)


def test_several_results_and_written_arguments_cross_over(call, backend):
    x, mean, variance = torch.tensor([[1.0], [5.0]]), torch.zeros(1), torch.ones(1)
    results = call("opmill::batch_norm", x, None, None, mean, variance, True, 0.1, 1e-5)
    values = torch.cat([t.flatten() for t in (*results, mean, variance)])
    assert values.tolist() == pytest.approx([-1, 1, 3, 0.5, 0.3, 1.7], abs=1e-5)


def test_boxed_takes_every_call(call, backend):
    x, target = real(3, 5).requires_grad_(), torch.tensor([4, 0, 2])
    assert_same_with_gradient(call("demo::shift", x, 1), x + 1, x)
    found = call("opmill::multi_margin_loss", x, target, 2, 0.5, None, 1)
    assert_same_with_gradient(found, F.multi_margin_loss(x, target, 2, 0.5), x)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_unboxed_takes_only_typed_calls(call, way, backend, mode):
    with mode():
        x = torch.tensor([2.0, -3.0], requires_grad=mode is torch.enable_grad)
        if way != "typed":
            with pytest.raises(RuntimeError, match="demo::cube has `calling: unboxed`"):
                call("demo::cube", x)
            return
        cubes = call("demo::cube", x)
    assert cubes.tolist() == [8, -27]
    if x.requires_grad:
        assert torch.autograd.grad(cubes.sum(), x)[0].tolist() == [12, 27]


def test_every_call_is_checked(call):
    with pytest.raises(RuntimeError, match="shift: self must be .*int64"):
        call("demo::shift", torch.arange(3), 1)
    with pytest.raises(RuntimeError, match="running_total: self must be .*int64"):
        call("demo::running_total", torch.arange(3))


@pytest.mark.parametrize(
    "name, typed",
    [("opmill::swiglu", True), ("demo::cube", True), ("demo::shift", False)],
)
def test_only_a_boxed_kernel_has_no_typed_entry(callers, name, typed):
    lines = torch._C._dispatch_dump(name).splitlines()
    kernels = [
        line for line in lines if line.startswith(("CPU:", "CUDA:", "Autograd["))
    ]
    assert ["unboxed" in line for line in kernels] == [typed] * 3


def test_a_hand_written_kernel_replaces_the_formulas_and_keeps_its_gradient(call):
    x = real(5, 3).t().requires_grad_()
    with torch.autograd.profiler.profile() as profile:
        found = call("demo::halve", x)
    assert "aten::mul" in {event.name for event in profile.function_events}
    assert_same_with_gradient(found, x / 2, x)


def test_an_op_with_no_formula_runs_and_says_that_it_has_no_gradient(call, backend):
    x = torch.tensor([[1.0, 2.0, 3.0]], requires_grad=True)
    totals = call("demo::running_total", x)
    assert totals.tolist() == [[1, 3, 6]]
    with pytest.raises(RuntimeError, match="running_total: .*no gradient for self"):
        totals.sum().backward()
