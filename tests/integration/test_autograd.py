"""Generated ops under autograd, torch.func and autocast."""

import pytest
import torch
import torch.nn.functional as F
from integration_support import (
    as_tuple,
    built_cases,
    leaves,
    outcome,
    samples,
    weights_like,
)
from torch import func
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

EVERY_CASE = built_cases()
DIFFERENTIABLE = built_cases(without={"adamw_step", "quantize", "mix32", "swap"})


def of_leaves(case):
    """The op's first result as a function of its differentiable arguments alone."""
    arguments, wanted = leaves(case.op, case.arguments())

    def function(*values):
        swapped = dict(zip(map(id, wanted), values))
        given = [
            swapped.get(id(a), a.clone() if torch.is_tensor(a) else a)
            for a in arguments
        ]
        return as_tuple(case.function(*given))[0]

    return function, tuple(wanted)


@EVERY_CASE
def test_results_and_gradients_are_the_references(case):
    expected = outcome(case.reference, case.op, case.arguments())
    assert_close(outcome(case.function, case.op, case.arguments()), expected)


@DIFFERENTIABLE
def test_second_derivatives_and_forward_mode_match_finite_differences(case):
    function, wanted = of_leaves(case)
    assert gradcheck(function, wanted, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, wanted, check_fwd_over_rev=True, fast_mode=True)


@DIFFERENTIABLE
def test_each_gradient_alone_is_the_same(case):
    function, wanted = of_leaves(case)
    result = function(*wanted)
    expected = torch.autograd.grad(result, wanted, weights_like(result))
    for leaf, gradient in zip(wanted, expected):
        result = function(*(each if each is leaf else each.detach() for each in wanted))
        assert_close(
            torch.autograd.grad(result, leaf, weights_like(result))[0], gradient
        )


@DIFFERENTIABLE
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_gradients(case, reentrant):
    function, wanted = of_leaves(case)
    expected = torch.autograd.grad(function(*wanted).square().sum(), wanted)
    checkpoint(function, *wanted, use_reentrant=reentrant).square().sum().backward()
    assert_close([leaf.grad for leaf in wanted], expected)


@EVERY_CASE
def test_inference_mode_gives_the_same_results(case):
    with torch.no_grad():
        expected = outcome(case.function, case.op, case.arguments())
    with torch.inference_mode():
        assert_close(outcome(case.function, case.op, case.arguments()), expected)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.results = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.results[function] = function(*args, **(kwargs or {}))
        return self.results[function]


def test_only_the_gradients_asked_for_are_computed(ops):
    x, weight, bias = (t.requires_grad_() for t in samples()["shipped"]["layer_norm"])
    total = ops.layer_norm(x, weight, bias).sum()
    with Calls() as calls:
        torch.autograd.grad(total, weight)
    gradients = calls.results[torch.ops.opmill._layer_norm_backward.default]
    assert [gradient is not None for gradient in gradients] == [False, True, False]


def saved_by(function, *arguments):
    """The addresses of what autograd keeps, and of the result."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        result = function(*arguments)
    return {tensor.data_ptr() for tensor in saved}, as_tuple(result)[0].data_ptr()


def test_only_what_the_gradients_need_is_saved(ops):
    x, weight, bias = samples()["shipped"]["layer_norm"]
    saved, _ = saved_by(ops.layer_norm, x, weight, bias.requires_grad_())
    assert saved.isdisjoint([x.data_ptr(), weight.data_ptr(), bias.data_ptr()])
    saved, result = saved_by(ops.softmax, x.requires_grad_())
    assert saved == {result}
    x, weight, bias, mean, variance, _ = samples()["shipped"]["batch_norm"]
    given = x.requires_grad_(), weight, bias, mean, variance
    assert mean.data_ptr() not in saved_by(ops.batch_norm, *given, True)[0]
    assert variance.data_ptr() in saved_by(ops.batch_norm, *given, False)[0]


def test_a_write_makes_a_saved_tensor_stale(ops, examples):
    x, _, _, mean, variance, _ = samples()["shipped"]["batch_norm"]
    rest = [torch.ones_like(mean) for _ in range(3)]
    writes = [
        lambda: ops.batch_norm(x, None, None, mean, variance, True),
        lambda: examples.adamw_step(mean, *rest, 1, torch.tensor(0.1)),
        lambda: ops.swiglu_(mean, variance),
        lambda: ops.softmax(variance, out=mean),
    ]
    for write in writes:
        total = (torch.ones(4, requires_grad=True) * mean).sum()
        ops.batch_norm(x, None, None, mean, variance, False)
        total.backward(retain_graph=True)
        write()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            total.backward()


def test_a_written_argument_cannot_require_grad(examples):
    p, *rest = samples()["examples"]["adamw_step"]
    for function in (examples.adamw_step, examples.reference.adamw_step):
        with pytest.raises(RuntimeError, match="adamw_step: p .*grad"):
            function(p.requires_grad_(), *rest)
        before = p.detach().clone()
        with torch.no_grad():
            function(p, *rest)
        assert not torch.equal(p, before)


@DIFFERENTIABLE
def test_torch_func_derivatives_are_autograds(case):
    function, (x, *rest) = of_leaves(case)

    def alone(x):
        return function(x, *(each.detach() for each in rest))

    def loss(x):
        return alone(x).sin().sum()

    x, tangent, plain = x.detach(), weights_like(x), torch.autograd.functional
    jacobian = plain.jacobian(alone, x)
    assert_close(func.grad(loss)(x), plain.jacobian(loss, x))
    assert_close(func.jacrev(alone)(x), jacobian)
    pushed = torch.tensordot(jacobian, tangent, x.dim())
    assert_close(func.jvp(alone, (x,), (tangent,))[1], pushed)
    assert_close(func.hessian(loss)(x), plain.hessian(loss, x))


@EVERY_CASE
def test_vmap_is_a_loop(case):
    first = case.arguments()
    second = [a.flip(-1) if torch.is_tensor(a) else a for a in first]
    # A mask stays whole, since a result cannot have a size for each sample.
    dims = [0 if torch.is_tensor(a) and a.dtype != torch.bool else None for a in first]
    second = [a if dim is None else b for a, b, dim in zip(first, second, dims)]

    def function(*arguments):
        tensors = [a for a, dim in zip(arguments, dims) if dim is not None]
        return [t.double() for t in (*as_tuple(case.function(*arguments)), *tensors)]

    stacked = [
        a if dim is None else torch.stack([a, b])
        for a, b, dim in zip(first, second, dims)
    ]
    found = func.vmap(function, tuple(dims))(*stacked)
    assert_close(found, [*map(torch.stack, zip(function(*first), function(*second)))])


def test_per_sample_gradients(ops):
    def loss(weight, x, target):
        return ops.cross_entropy(ops.rms_norm(x, weight), target)

    weight, x = torch.randn(5, requires_grad=True), torch.randn(4, 5)
    target = torch.arange(4)
    found = func.vmap(func.grad(loss), (None, 0, 0))(weight, x, target)
    each = [
        torch.autograd.grad(loss(weight, *row), weight)[0] for row in zip(x, target)
    ]
    assert_close(found, torch.stack(each))
    with pytest.raises(IndexError, match="out of range"):
        func.vmap(loss, (None, 0, 0))(weight, x, target + 2)


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param(
            "cuda",
            marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"),
        ),
    ],
)
def test_a_model_trains_under_autocast_as_with_torchs_ops(ops, device):
    def losses(layer_norm, swiglu, cross_entropy):
        torch.manual_seed(0)
        first, last = (torch.nn.Linear(16, size, device=device) for size in (16, 8))
        weight = torch.ones(16, device=device, requires_grad=True)
        parameters = [*first.parameters(), *last.parameters(), weight]
        optimizer = torch.optim.SGD(parameters, 0.3)
        x, target = torch.randn(32, 16).to(device), torch.randint(8, (32,)).to(device)
        for _ in range(10):
            with torch.autocast(device, torch.bfloat16):
                hidden = layer_norm(first(x), weight)
                loss = cross_entropy(last(swiglu(hidden, hidden)), target)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.detach()

    ours = list(losses(ops.layer_norm, ops.swiglu, ops.cross_entropy))
    theirs = losses(
        lambda x, weight: F.layer_norm(x, (16,), weight),
        lambda gate, up: F.silu(gate) * up,
        F.cross_entropy,
    )
    assert_close(ours, list(theirs), rtol=0.02, atol=0)
    assert ours[-1] < 0.8 * ours[0]


def test_autocast_widens_a_loss_and_copies_no_activation(ops):
    x, target = torch.randn(4, 5).bfloat16().requires_grad_(), torch.arange(4)
    weight = torch.ones(5, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16), Calls() as calls:
        hidden = ops.rms_norm(x, weight)
        loss = ops.cross_entropy(hidden, target)
        with torch.no_grad():
            assert ops.cross_entropy(hidden, target).dtype == torch.float32
    assert (hidden.dtype, loss.dtype) == (torch.bfloat16, torch.float32)
    assert_close(loss, F.cross_entropy(hidden.float(), target))
    with calls:
        loss.backward()
    assert (x.grad.dtype, weight.grad.dtype) == (torch.bfloat16, torch.float32)
    assert torch.ops.aten._to_copy.default not in calls.results
    assert ops.cross_entropy(hidden, target).dtype == torch.bfloat16
