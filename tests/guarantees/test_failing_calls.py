"""A bad call raises an error that names the op and the argument, and changes nothing."""

import gc
import sys
from contextlib import nullcontext

import pytest
import torch
from guarantee_support import allocations, real, resident_bytes
from torch_peers import CASES, calls, function_of

import codegen
import runtime

OPS = [case for case in CASES if "-" not in case]


def each_tensor_changed(home, name, change):
    """For each tensor argument, its name and the message of a call with it changed."""
    arguments = calls(torch.float32, 8, 6)[name].arguments
    for place, argument in enumerate(home(name)._OPS[name].arguments[: len(arguments)]):
        if torch.is_tensor(arguments[place]):
            changed = list(arguments)
            changed[place] = change(arguments[place])
            with pytest.raises(RuntimeError, match=f"^{name}: ") as caught:
                function_of(home, name)(*changed)
            yield argument.name, str(caught.value).removeprefix(f"{name}: ")


@pytest.mark.parametrize("name", [op for op in OPS if op != "masked_select"])
def test_a_wrong_dtype_names_the_op_and_the_argument(home, backend, name):
    messages = dict(each_tensor_changed(home, name, lambda x: x.to(torch.int16)))
    assert messages
    for argument, message in messages.items():
        assert message.startswith(f"{argument} must be ") and "int16" in message


@pytest.mark.parametrize("name", sorted(set(OPS) - {"softmax", "silu_and_mul"}))
def test_a_wrong_device_names_the_op_and_the_argument(home, backend, name):
    messages = dict(each_tensor_changed(home, name, lambda x: x.to("meta")))
    assert len(messages) > 1
    for argument, message in messages.items():
        assert f"{argument} is on meta" in message and "is on cpu" in message


@pytest.mark.parametrize("name", [op for op in OPS if op != "softmax"])
def test_a_wrong_shape_names_the_op_and_the_argument(home, backend, name):
    def grow(x):
        return x.new_zeros([size + 1 for size in x.shape] or [2])

    messages = dict(each_tensor_changed(home, name, grow))
    assert messages
    for argument, message in messages.items():
        assert f"{argument}: [" in message


def test_a_shape_error_gives_the_axis_and_both_shapes(ops):
    with pytest.raises(RuntimeError) as caught:
        ops.rms_norm(real(4, 768), real(512))
    assert str(caught.value) == (
        "rms_norm: weight has size 512 in axis D, but self has 768 "
        "(self: [4, 768], weight: [512])"
    )


def test_a_mask_must_be_bool_and_a_dim_in_range(ops, backend):
    with pytest.raises(RuntimeError, match="masked_select: mask must be bool.*uint8"):
        ops.masked_select(real(3), torch.ones(3, dtype=torch.uint8))
    with pytest.raises(IndexError, match="softmax: dim.* 2"):
        ops.softmax(real(2, 3), 2)


@pytest.mark.parametrize("target", [[0, 1], []])
def test_one_sample_takes_exactly_one_target(ops, backend, target):
    x = torch.tensor([0.1, 0.2])
    assert ops.multi_margin_loss(x, torch.tensor([0])).item() == pytest.approx(0.55)
    with pytest.raises(RuntimeError, match="multi_margin_loss: .*target"):
        ops.multi_margin_loss(x, torch.tensor(target, dtype=torch.int64))


@pytest.mark.parametrize("shape", [(5,), (1, 5), (300, 5)])
@pytest.mark.parametrize("bad", [-1, 5, 2**32])
@pytest.mark.parametrize("name", ["multi_margin_loss", "cross_entropy"])
def test_a_target_out_of_range_raises(ops, backend, name, bad, shape):
    target = torch.zeros(shape[:-1], dtype=torch.int64)
    target.view(-1)[-1] = bad
    with pytest.raises(IndexError, match=f"{name}.*out of range") as caught:
        getattr(ops, name)(real(*shape), target)
    if backend == "cpu":
        assert str(bad) in str(caught.value) and "target" in str(caught.value)


def test_a_short_running_var_raises_before_running_mean_is_written(ops, backend):
    mean, variance = torch.zeros(3), torch.ones(2)
    with pytest.raises(RuntimeError, match="batch_norm: running_var has size 2"):
        ops.batch_norm(real(4, 3), None, None, mean, variance, True)
    assert (mean.tolist(), variance.tolist()) == ([0, 0, 0], [1, 1])


class BackwardCall(torch.utils._python_dispatch.TorchDispatchMode):
    """Records the call that autograd makes of an op's private backward."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace != "aten" and "backward" in op.name():
            self.op, self.arguments = op, args
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", [op for op in OPS if op != "adamw_step"])
def test_a_backward_op_checks_the_shape_of_every_tensor(home, backend, name):
    call = calls(torch.float32, 8, 6)[name]
    leaves = [call.arguments[place].requires_grad_() for place in call.wanted]
    results = function_of(home, name)(*call.arguments)
    loss = (results if torch.is_tensor(results) else results[0]).sum()
    with BackwardCall() as backward:
        expected = torch.autograd.grad(loss, leaves)
    good = [a.detach() if torch.is_tensor(a) else a for a in backward.arguments]
    again = backward.op(*good)
    assert torch.equal(again if torch.is_tensor(again) else again[0], expected[0])
    for place, tensor in enumerate(good):
        # Empty ones stand in for the statistics of another branch.
        if torch.is_tensor(tensor) and tensor.numel():
            wrong = tensor.new_zeros([size + 1 for size in tensor.shape] or [2])
            with pytest.raises(RuntimeError, match=f"^{name}: "):
                backward.op(*good[:place], wrong, *good[place + 1 :])


def failing_calls(ops, examples):
    """Some fail in the checks, and some in a kernel, after results are allocated."""
    x, weight = real(8, 64).requires_grad_(), real(64).requires_grad_()
    target, short = torch.arange(57, 65), torch.ones(63)
    p, g, m, v = (real(8, 64) for _ in range(4))
    mean, variance = real(64), torch.ones(64)
    return [
        (ops.multi_margin_loss, real(2), torch.tensor([0, 1])),
        (ops.multi_margin_loss, x, target, 1, 1, weight),
        (ops.multi_margin_loss, x, target - 1, 3),
        (ops.cross_entropy, x, target),
        (examples.segment_sum, x, target, 64),
        (ops.batch_norm, x, weight, None, mean, short, True),
        (ops.batch_norm, x, weight, None, mean, variance, True, 0.1, -1.0),
        (ops.batch_norm, x[:1], weight, None, mean, variance, True),
        (ops.batch_norm, x, weight, None, mean, mean, True),
        (examples.adamw_step, p, g, m, v, 0, torch.tensor(0.1)),
        (examples.adamw_step, p, g, m, v[:7], 1, torch.tensor(0.1)),
        (examples.adamw_step, p, g, m, v[:1].expand(8, -1), 1, torch.tensor(0.1)),
        (ops.swiglu_, p[:1], g),
    ]


def fail(function, *arguments):
    try:
        function(*arguments)
    except (RuntimeError, IndexError):
        return
    pytest.fail(f"{function.__name__} did not raise")


def test_a_failing_call_leaves_its_arguments_as_they_were(ops, examples, backend):
    for call in failing_calls(ops, examples):
        tensors = [a for a in call if torch.is_tensor(a)]
        before = [(t.tolist(), t._version) for t in tensors]
        fail(*call)
        assert [(t.tolist(), t._version) for t in tensors] == before


@pytest.mark.parametrize(
    "backend", [nullcontext, runtime.emulate], ids=["cpu", "emulated"]
)
def test_a_thousand_failing_calls_leak_nothing(ops, examples, backend):
    failing = failing_calls(ops, examples)
    tensors = [a for call in failing for a in call if torch.is_tensor(a)]

    def use_counts():
        gc.collect()
        return [
            (
                sys.getrefcount(t),
                t._use_count(),
                torch._C._storage_Use_Count(t.untyped_storage()._cdata),
            )
            for t in tensors
        ]

    def fail_each(times):
        for call in failing * times:
            # An open report would keep the launches that come before the failing one.
            with backend():
                fail(*call)

    fail_each(10)
    counts = use_counts()
    with allocations() as log:
        fail_each(10)
    assert log.total > 0 and log.left == 0

    def growth():
        resident = resident_bytes()
        fail_each(1000)
        return resident_bytes() - resident

    # A leak grows every time; the heap may take a huge page once.
    assert any(growth() < 1 << 20 for _ in range(3))
    assert use_counts() == counts


def test_a_failing_check_allocates_nothing(ops, backend):
    x, mean, short = real(8, 64), real(64), real(63)
    with allocations() as log:
        fail(ops.batch_norm, x, None, None, mean, short, True)
    assert log.changes == []


def test_none_for_a_required_tensor_is_refused(ops, backend):
    with pytest.raises(RuntimeError, match="swiglu: up must be a tensor, not None"):
        torch.ops.opmill.swiglu(real(3), None)
    with pytest.raises(RuntimeError, match="swiglu: gate must be a tensor, not None"):
        torch.ops.opmill.swiglu(None, None)
    with pytest.raises(RuntimeError, match="swiglu: out must be a tensor, not None"):
        torch.ops.opmill.swiglu.out(real(3), real(3), out=None)


def test_a_written_tensor_is_not_broadcast(backend):
    ops = codegen.loads(
        "- func: failing::move(Tensor(a!) p, Tensor g) -> ()\n  compute: p[...] = p - g\n"
    )
    for p in (torch.zeros(3), torch.zeros(1, 3)):
        with pytest.raises(RuntimeError, match=r"move: p is written.* to \[2, 3\]"):
            ops.move(p, torch.ones(2, 3))
        assert not p.any()
    p = torch.zeros(2, 3)
    ops.move(p, torch.ones(3))
    assert (p == -1).all()
