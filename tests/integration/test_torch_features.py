"""Parts of torch that ask more of an op than its kernels."""

import ast

import pytest
import torch
from integration_support import (
    ROOT,
    as_tuple,
    built_cases,
    leaves,
    run_python,
    weights_like,
)
from torch.testing import assert_close

import generated

DIFFERENTIABLE = built_cases(without={"adamw_step", "quantize", "mix32", "swap"})


@DIFFERENTIABLE
def test_a_batched_backward_is_a_loop(case):
    arguments, wanted = leaves(case.op, case.arguments())
    result = as_tuple(case.function(*arguments))[0]
    result = result if result.requires_grad else case.function(*arguments)[1]
    grads = torch.stack([weights_like(result), weights_like(result).exp()])

    def backward(grad, **options):
        options |= {"retain_graph": True, "allow_unused": True}
        found = torch.autograd.grad(result, wanted, grad, **options)
        return [gradient for gradient in found if gradient is not None]

    expected = [*map(torch.stack, zip(*map(backward, grads)))]
    assert_close(backward(grads, is_grads_batched=True), expected)
    assert_close(torch.func.vmap(backward)(grads), expected)


def test_a_vectorized_jacobian_and_hessian_are_the_plain_ones(ops):
    x, weight = torch.randn(3, 5).double(), torch.randn(5).double()
    plain = torch.autograd.functional

    def loss(x, weight):
        return ops.softmax(ops.rms_norm(x, weight)).sin().sum()

    for derivative, function in (plain.jacobian, ops.rms_norm), (plain.hessian, loss):
        found = derivative(function, (x, weight), vectorize=True)
        assert_close(found, derivative(function, (x, weight)))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript_compiles_a_caller(ops):
    def block(x: torch.Tensor, weight: torch.Tensor, out: torch.Tensor):
        normed = generated.rms_norm(x, weight, eps=0.5)
        generated.softmax(x.detach(), out=out)
        generated.swiglu_(out, x.detach())
        return generated.batch_norm(normed, None, None, None, None, True)[0] * out

    def outcome(function):
        out = torch.empty(3, 5)
        result = function(x, weight, out)
        return result, out, torch.autograd.grad(result.sin().sum(), (x, weight))

    x, weight = (torch.randn(shape, requires_grad=True) for shape in [(3, 5), (5,)])
    scripted = torch.jit.script(block)
    assert "opmill::rms_norm" in str(scripted.graph)
    assert_close(outcome(scripted), outcome(block))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compiled_autograd_gives_the_eager_gradients(ops, backend):
    def gradients(rows, eps, backward):
        torch.manual_seed(rows)
        x, weight, bias = (torch.randn(s).requires_grad_() for s in [(rows, 5), 5, 5])
        hidden = ops.swiglu(ops.layer_norm(x, weight, bias, eps), weight)
        hidden = ops.batch_norm(hidden, None, bias, torch.zeros(5), torch.ones(5), True)
        backward(ops.cross_entropy(ops.softmax(hidden[0]), torch.arange(rows) % 5))
        return x.grad, weight.grad, bias.grad

    def compiler(graph):
        graphs.append(graph)
        return torch.compile(graph, backend=backend, fullgraph=True)

    def compiled(loss):
        with torch._dynamo.compiled_autograd._enable(compiler):
            loss.backward()

    graphs, counts = [], []
    torch._dynamo.reset()
    for call in (3, 0.5), (3, 0.5), (7, 0.5), (7, 2.0):
        assert_close(
            gradients(*call, compiled), gradients(*call, torch.Tensor.backward)
        )
        counts.append(len(graphs))
    assert counts[0] == counts[1] == 1


def test_a_long_chain_of_ops_is_freed_without_recursion(ops):
    script = """
import torch, generated
x, up = torch.ones(1, requires_grad=True), torch.ones(1)
for _ in range(100_000):
    x = generated.swiglu(up, x)
del x
print("freed")
"""
    assert run_python(script) == "freed\n"


OURS = {"__init__", "__name__"}


def private_names(source):
    """Those that it imports from torch, or reads off anything but `self`."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(ast.Name("self") | ast.Call(ast.Name("super"))):
                names = []
            case ast.Attribute(attr=name):
                names = [name]
            case ast.Import(aliases):
                names = [part for alias in aliases for part in alias.name.split(".")]
            case ast.ImportFrom(str(module), aliases, 0) if module != "__future__":
                names = [*module.split("."), *(alias.name for alias in aliases)]
            case ast.Call(ast.Name("vars")):
                names = ["__dict__"]
            case _:
                names = []
        yield from (name for name in names if name[0] == "_" and name not in OURS)


def test_one_file_holds_all_of_torchs_private_names():
    planted = "from torch._a import _b\nimport torch._c\nself.library._d(vars(torch))"
    assert set(private_names(planted)) == {"_a", "_b", "_c", "_d", "__dict__"}
    files = (ROOT / "runtime" / "ops").glob("*.py")
    users = [file.name for file in files if any(private_names(file.read_text()))]
    assert users == ["torch_private.py"]
