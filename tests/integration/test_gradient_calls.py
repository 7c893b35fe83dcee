"""A `backward` that calls another op, under each of torch's ways to differentiate."""

import pytest
import torch

import codegen

pytestmark = pytest.mark.full

# The gradients are ten times the true ones, which shows that the call made them.
OPS = """
- func: calls::pair(Tensor x, Tensor w, Tensor b) -> (Tensor product, Tensor total)
  tensors:
    x: float[..., D]
    w: float[..., D]
    b: float[D]
  compute: return x * w + b, x + w
  backward:
    x, w: pair_backward(grad_product, grad_total.contiguous(), x, w, D, scale=10)

- func: calls::pair_backward(Tensor a, Tensor b, Tensor x, Tensor w, int width, *, float scale=1) -> (Tensor, Tensor)
  tensors:
    a: float[..., D=width]
    b: float[..., D]
    x: float[..., D]
    w: float[..., D]
  compute: return scale * (a * w + b), scale * (a * x + b)

- func: calls::misshapen(Tensor x, Tensor y) -> Tensor
  tensors:
    x: float[N]
    y: float[M]
  compute: x * sum(y, M)
  backward:
    y: misshapen(result, y)
"""


@pytest.fixture(scope="module")
def ops():
    return codegen.loads(OPS)


def arguments():
    torch.manual_seed(0)
    return [torch.randn(shape, requires_grad=True) for shape in ((2, 3), (3,), (3,))]


def expected(x, w, b):
    return 10 * w.expand_as(x), 10 * x.sum(0), torch.full_like(b, 2)


def test_one_call_gives_two_gradients_and_the_third_is_derived(ops):
    given = arguments()
    loss = ops.pair(*given)[0].sum()
    with torch.profiler.profile() as profile:
        found = torch.autograd.grad(loss, given)
    torch.testing.assert_close(found, expected(*given))
    assert [e.name for e in profile.events()].count("calls::pair_backward") == 1


def test_the_call_is_differentiated_again(ops):
    x, w, b = arguments()
    (first,) = torch.autograd.grad(ops.pair(x, w, b)[0].sum(), x, create_graph=True)
    assert torch.autograd.grad(first.sum(), w)[0].tolist() == [20] * 3


def test_torch_func_and_torch_compile_make_the_call(ops):
    def loss(*given):
        return ops.pair(*given)[0].sum()

    given = arguments()
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True, dynamic=True)
    torch.testing.assert_close(
        torch.autograd.grad(compiled(*given), given), expected(*given)
    )
    torch.testing.assert_close(
        torch.func.grad(loss, (0, 1, 2))(*given), expected(*given)
    )


def test_a_gradient_of_another_shape_is_refused(ops):
    y = torch.ones(1, requires_grad=True)
    with pytest.raises(
        RuntimeError, match=r"gives the shape \[3\] for the gradient of y"
    ):
        ops.misshapen(torch.ones(3), y).sum().backward()


def test_a_graph_from_before_the_op_was_replaced_gives_no_wrong_gradient(ops):
    loss = ops.pair(*arguments())[0].sum()
    ops._package.deactivate("pair")
    with pytest.raises(RuntimeError, match="loaded anew since this forward"):
        loss.backward()
