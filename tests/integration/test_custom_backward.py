"""Whatever differentiates an op's reference follows the entry's `backward` formulas."""

import pytest
import torch
from integration_support import as_tuple, built_cases, leaves, weights_like
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close

from runtime.ops.composite import composite_kernels


def total(function):
    return lambda x: function(x).sum()


def by_backward(function):
    def gradient(x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(function(x).sum(), x)[0]

    return gradient


def by_dual_numbers(function):
    def tangent(x):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, torch.ones_like(x))
            return forward_ad.unpack_dual(function(dual)).tangent

    return tangent


def diagonal(transform):
    return lambda function: lambda x: transform(function)(x).diagonal()


# Each takes a pointwise function, and gives its derivative.
FIRST = {
    "grad": lambda f: func.grad(total(f)),
    "vjp": lambda f: lambda x: func.vjp(f, x)[1](torch.ones_like(x))[0],
    "jacrev": diagonal(func.jacrev),
    "vmap of grad": lambda f: func.vmap(func.grad(f)),
    "grad of vmap": lambda f: func.grad(total(func.vmap(f))),
    "backward of vmap": lambda f: by_backward(func.vmap(f)),
    "jvp": lambda f: lambda x: func.jvp(f, (x,), (torch.ones_like(x),))[1],
    "jacfwd": diagonal(func.jacfwd),
    "jvp of vmap": lambda f: diagonal(func.jacfwd)(func.vmap(f)),
    "dual numbers": by_dual_numbers,
    "grad in place": lambda f: func.grad(total(lambda x: f(x).mul_(1))),
}
SECOND = {
    "hessian": lambda f: diagonal(func.hessian)(total(f)),
    "grad of grad": lambda f: FIRST["grad"](FIRST["grad"](f)),
    "grad of jvp": lambda f: FIRST["grad"](FIRST["jvp"](f)),
}
X = torch.tensor([-100.0, -1.0, 0.5, 100.0])
SLOPE = X.sigmoid() * (1 - X.sigmoid())
CURVATURE = SLOPE * (1 - 2 * X.sigmoid())


@pytest.mark.parametrize("route", FIRST)
def test_a_first_derivative_is_finite_where_computes_is_not(state, route):
    assert func.grad(total(state.reference.squash))(X)[0].isnan()
    assert_close(FIRST[route](state.squash)(X), SLOPE)
    assert_close(FIRST[route](lambda x: state.squash_(x * 1))(X), SLOPE)


@pytest.mark.parametrize("route", SECOND)
def test_a_second_derivative_is_finite_too(state, route):
    assert_close(SECOND[route](state.squash)(X), CURVATURE)


def test_forward_over_forward_and_functionalize_differentiate_compute(state):
    twice = FIRST["jvp"](FIRST["jvp"](state.squash))
    assert_close(twice(X[1:]), CURVATURE[1:])
    assert_close(func.functionalize(FIRST["grad"](state.squash))(X[1:]), SLOPE[1:])


@pytest.mark.parametrize(
    "route",
    [
        "grad",
        *(pytest.param(r, marks=pytest.mark.full) for r in ("vmap of grad", "jvp")),
    ],
)
def test_a_compiled_transform_follows_backward(state, route):
    torch._dynamo.reset()
    assert_close(torch.compile(FIRST[route](state.squash), fullgraph=True)(X), SLOPE)


def test_the_kernel_of_other_devices_follows_backward(state):
    assert_close(by_backward(torch.ops.state._squash_reference)(X), SLOPE)


@pytest.mark.parametrize("route", ["grad", "jvp"])
def test_a_guarded_backward_stays_finite_in_the_arm_not_taken(state, route):
    x = torch.tensor([0.0, -1.0, 2.0])
    found = FIRST[route](lambda x: state.pair(x, torch.ones(3))[1])(x)
    assert found.tolist() == [0, 0, 0.5]


def test_a_result_that_vmap_does_not_batch_counts_once_a_sample(state):
    def loss(x, y):
        return sum(result.sum() for result in func.vmap(state.pair, (None, 0))(x, y))

    x, y = torch.tensor([1.0, 2.0]), torch.randn(3, 2)
    assert_close(func.grad(loss, (0, 1))(x, y), (3 / x + y.sum(0), x.expand(3, 2)))


@built_cases(
    quick={"batch_norm", "masked_select", "nearest", "track"},
    without={"adamw_step", "quantize", "mix32", "swap"},
)
def test_any_kind_of_op_may_have_a_backward(case, package):
    """Derived gradients stand in for the formulas that a user would write."""
    module, op = package(case.file), case.op._replace(has_backward=True)
    formulas = module._FORMULAS[op.name], module._GRADIENTS[op.name]
    arguments, wanted = leaves(op, case.arguments())

    def derivatives(function):
        def first_result(*values):
            swapped = dict(zip(map(id, wanted), values))
            given = [
                swapped.get(id(a), a.clone() if torch.is_tensor(a) else a)
                for a in arguments
            ]
            return as_tuple(function(*given))[0]

        def loss(*values):
            return first_result(*values).sin().sum()

        values = tuple(leaf.detach() for leaf in wanted)
        every = tuple(range(len(values)))
        return (
            func.jacrev(first_result, every)(*values),
            func.jvp(first_result, values, tuple(map(weights_like, values))),
            func.hessian(loss, every)(*values),
        )

    attached = composite_kernels(op, *formulas)["op"]
    assert_close(derivatives(attached), derivatives(case.reference))
