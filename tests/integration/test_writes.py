"""A write spoils no gradient: the old value is kept, or the stale one is an error."""

import pytest
import torch
import torch.distributed as dist
from integration_support import outcome
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

import codegen

STALE = "modified by an inplace operation"


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()


class Wrapper(torch.Tensor):
    """A subclass that knows no op, and bumps no version itself."""

    def __new__(cls, inner):
        like = {"strides": inner.stride(), "dtype": inner.dtype}
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, **like)

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda t: t.inner, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, cls, function(*args, **kwargs))


@pytest.fixture(scope="module")
def distributed():
    if not dist.is_available():
        pytest.skip("torch has no distributed support")
    from torch.distributed.tensor import DTensor
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    mesh = dist.init_device_mesh("cpu", (1,))
    yield lambda tensor: DTensor.from_local(tensor, mesh)
    dist.destroy_process_group()


@pytest.fixture(params=["plain", "meta", "wrapper", "dtensor"])
def ones(request):
    if request.param == "dtensor":
        wrap = request.getfixturevalue("distributed")
    else:
        wraps = {"plain": torch.clone, "meta": lambda t: t.to("meta")}
        wrap = wraps.get(request.param, Wrapper)
    return lambda *shape: wrap(torch.ones(shape))


def test_every_kind_of_write_makes_a_saved_tensor_stale(ops, examples, state, ones):
    def under_autocast(m):
        with torch.autocast("cpu"):
            state.track(ones(2, 4), None, ones(), m)

    for write in [
        lambda m: ops.swiglu_(m, ones(4)),
        lambda m: ops.swiglu_(m, ones(4).requires_grad_()),
        lambda m: ops.softmax(ones(4), out=m),
        lambda m: state.pair(ones(4), ones(4), out=(ones(4), m)),
        lambda m: examples.adamw_step(ones(4), ones(4), m, ones(4), 1, ones()),
        lambda m: ops.batch_norm(ones(2, 4), None, None, ones(4), m, True),
        lambda m: state.decay(ones(2, 4).requires_grad_(), m),
        under_autocast,
    ]:
        m = ones(4)
        total = (ones(4).requires_grad_() * m).sum()
        write(m)
        assert m._version == 1
        with pytest.raises(RuntimeError, match=STALE):
            total.backward()


def test_only_a_branch_that_writes_bumps(state, ones):
    for rows, update, version in [(2, True, 1), (2, False, 0), (1, True, 0)]:
        for trains in (False, True):
            x, *written = ones(rows, 4), ones(4), ones(), ones(4)
            state.track(x.requires_grad_(trains), *written, update)
            assert [t._version for t in (x, *written)] == [0, *[version] * 3]


def test_a_failing_call_bumps_nothing(ops, state, ones):
    m = ones(4)
    for write in [
        lambda: ops.swiglu_(m, ones(3)),
        lambda: ops.softmax(ones(4), 1, out=m),
        lambda: state.decay(ones(2, 3), m),
        lambda: state.track(ones(2, 3), None, ones(), m),
    ]:
        with pytest.raises((RuntimeError, IndexError)):
            write()
    assert m._version == 0


BY_HAND = """
- func: written::clear(Tensor(a!) x) -> ()
  dispatch: {CPU: clear_cpu}
  sources: [kernels.cpp]
- func: written::tick(Tensor(a!) x) -> ()
  compute: x[...] = x + 1
  calling: unboxed
- func: written::call_tick(Tensor x) -> Tensor
  tensors: {result: "float[...]"}
  dispatch: {CPU: call_tick_cpu}
  sources: [kernels.cpp]
"""
KERNELS = """
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
void clear_cpu(at::Tensor& x) { x.mutable_data_ptr<float>()[0] = 0; }
at::Tensor call_tick_cpu(const at::Tensor& x) {
  // As in a C++ program. Inside a kernel, torch counts no write, not even its own ops'.
  const c10::impl::ForceDispatchKeyGuard outside(c10::default_included_set, c10::default_excluded_set);
  at::Tensor written = x;
  c10::Dispatcher::singleton().findSchemaOrThrow("written::tick", "")
      .typed<void(at::Tensor&)>().call(written);
  return x.clone();
}
"""


@pytest.fixture(scope="module")
def by_hand(tmp_path_factory):
    folder = tmp_path_factory.mktemp("by_hand")
    (folder / "ops.yaml").write_text(BY_HAND)
    (folder / "kernels.cpp").write_text(KERNELS)
    return codegen.load(folder / "ops.yaml")


@pytest.mark.full
def test_a_hand_written_kernels_write_is_counted(by_hand, ones):
    x = ones(4)
    by_hand.clear(x)
    assert x._version == 1


@pytest.mark.full
def test_an_unboxed_ops_write_is_counted(by_hand):
    x = torch.ones(4)
    assert by_hand.call_tick(x).tolist() == [2] * 4 and x._version == 1


def test_inference_mode_bumps_a_tensor_from_outside_it(ops, state):
    m = torch.ones(4)
    with torch.inference_mode():
        ops.swiglu_(m, torch.ones(4))
        state.track(torch.ones(2, 4), torch.ones(4), torch.ones(()), m)
    assert m._version == 2


def test_a_stale_tensor_is_an_error_while_compiling_too(ops):
    def function(w, x):
        x = x + 1
        total = (w * x).sum()
        return total + ops.swiglu_(x, x).sum()

    with pytest.raises(RuntimeError, match=STALE):
        torch.compile(function)(
            torch.ones(4).requires_grad_(), torch.ones(4)
        ).backward()


@pytest.mark.parametrize(
    "kind", ["plain", pytest.param("dtensor", marks=pytest.mark.full)]
)
def test_a_compiled_gradient_reads_the_old_value(request, state, kind):
    wrap = request.getfixturevalue("distributed") if kind == "dtensor" else torch.clone
    x = wrap(torch.tensor([[1.0, 1.0]])).requires_grad_()
    m, gate = wrap(torch.tensor([10.0, 20.0])), wrap(torch.tensor([[0.0, 100.0]]))
    up = wrap(torch.tensor([[3.0, 3.0]])).requires_grad_()
    swiglu_ = request.getfixturevalue("ops").swiglu_

    def function(x, m, gate, up):
        # Torch cannot compile `gate.mul_(up)` on an input that is a DTensor either.
        return state.decay(x, m) + swiglu_(gate * 1 if kind == "dtensor" else gate, up)

    torch.compile(function, fullgraph=True)(x, m, gate, up).sum().backward()
    found = [t.to_local() if kind == "dtensor" else t for t in (x.grad, m, up.grad)]
    assert [t.flatten().tolist() for t in found] == [[10, 20], [6, 11], [0, 100]]


@pytest.mark.full
@pytest.mark.parametrize("low", [None, torch.tensor([2.0, 3.0])])
def test_each_of_several_compiled_calls_keeps_its_own_old_values(state, low):
    def function(x, low, count, m):
        for update in (True, False, True):
            x = state.track(x, low, count, m, update)[0]
        return x

    op = state._OPS["track"]
    arguments = torch.randn(3, 2), low, torch.zeros(()), torch.randn(2)
    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    assert_close(outcome(compiled, op, arguments), outcome(function, op, arguments))


def test_compiled_calls_that_only_read_a_writable_argument_share_a_backward(ops):
    mean, variance = torch.zeros(2), torch.tensor([4.0, 16.0])

    @torch.compile(fullgraph=True)
    def frozen(x):
        return ops.batch_norm(x, None, None, mean, variance, False, eps=0.0)[0]

    x = torch.randn(1, 2, requires_grad=True)
    (frozen(x) + frozen(x)).sum().backward()
    assert x.grad.tolist() == [[1, 0.5]]


def test_the_forward_returns_only_the_old_values_that_a_gradient_reads(ops, state):
    low, m = torch.tensor([1.0, 2.0]), torch.tensor([3.0, 4.0])
    given = torch.ones(3, 2), low, torch.zeros(()), m, True
    found = torch.ops.state._track_forward(*given, False)
    assert [t.tolist() for t in (*found[-2:], m)] == [[1, 2], [3, 4], [4, 5]]
    assert state._OPS["track"].old_values == ("low", "m")
    assert ops._OPS["batch_norm"].old_values == ()


def test_in_place_has_second_derivatives_on_a_subclass(ops):
    def curvature(function, wrap):
        x = wrap(torch.tensor([0.5, -1.0])).requires_grad_()
        y = x * 2
        (slope,) = torch.autograd.grad(function(y, y).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), x)[0]

    expected = curvature(ops.swiglu, torch.clone)
    assert_close(curvature(ops.swiglu_, Wrapper).inner, expected)
