"""`out=` and in-place variants follow torch's rules."""

import pytest
import torch
import torch.nn.functional as F
from integration_support import outcome
from torch.testing import assert_close

DEVICES = pytest.mark.parametrize("device", ["cpu", "meta"])


@pytest.fixture
def gate():
    return torch.randn(3, 4)


def test_out_is_written_where_it_stands_and_returned(ops, gate):
    whole = torch.zeros(4, 6)
    out = whole[:, ::2].t()
    assert ops.softmax(gate, 0, out=out) is out
    assert_close(out, gate.softmax(0))
    assert not whole[:, 1::2].any()


@DEVICES
def test_out_is_resized_as_torch_resizes_it(ops, gate, device, recwarn, capfd):
    gate = gate.t().to(device)
    ours, theirs = torch.empty(0, device=device), torch.empty(0)
    ops.swiglu(gate, gate, out=ours)
    torch.mul(torch.ones(3, 4).t(), 2, out=theirs)
    assert (ours.shape, ours.stride()) == (theirs.shape, theirs.stride())
    assert not recwarn and not capfd.readouterr().err
    assert ops.swiglu(gate, gate, out=torch.empty(5, device=device)).shape == (4, 3)
    # Through torch.ops, a C++ warning goes to stderr.
    assert "resized" in capfd.readouterr().err + str([w.message for w in recwarn])


def test_out_may_have_another_floating_dtype(ops, gate):
    for dtype in (torch.float64, torch.float16):
        out = ops.swiglu(gate, gate, out=torch.empty(3, 4, dtype=dtype))
        assert_close(out, ops.swiglu(gate, gate).to(dtype))


@DEVICES
def test_a_float_is_not_cast_to_an_integer_out(ops, gate, device):
    gate = gate.to(device)
    with pytest.raises(RuntimeError, match="swiglu.*cast"):
        ops.swiglu(gate, gate, out=torch.empty(3, 4, dtype=torch.int64, device=device))


def test_out_has_no_gradient(ops, gate):
    with pytest.raises(RuntimeError, match="swiglu.*out"):
        ops.swiglu(gate.requires_grad_(), gate, out=torch.empty(3, 4))


def test_out_may_be_an_argument_itself(ops, gate):
    expected = gate.softmax(0)
    assert_close(ops.softmax(gate, 0, out=gate), expected)


def test_in_place_writes_and_returns_its_first_argument(ops, gate):
    expected = F.silu(gate) * gate
    assert ops.swiglu_(gate, gate) is gate
    assert_close(gate, expected)
    assert ops.swiglu_(gate.half(), gate).dtype == torch.float16


@DEVICES
def test_in_place_does_not_grow_its_argument(ops, gate, device):
    with pytest.raises(RuntimeError, match="swiglu.*shape"):
        ops.swiglu_(gate[0].to(device), gate.to(device))


def test_partial_overlap_and_expanded_targets_are_refused(ops):
    whole = torch.randn(9)
    before = whole.clone()
    for write in [
        lambda: ops.swiglu(whole[1:], whole[1:], out=whole[:-1]),
        lambda: ops.swiglu_(whole[1:], whole[:-1]),
        lambda: ops.softmax(before, out=whole[:1].expand(9)),
        lambda: ops.swiglu_(whole[:1].expand(9), before),
    ]:
        with pytest.raises(RuntimeError, match="memory|overlap"):
            write()
    assert torch.equal(whole, before)


def test_in_place_is_differentiated_as_torchs_is(ops, gate):
    def on_a_view(gate, up):
        whole = gate * 2
        ops.swiglu_(whole[1:], up)
        return whole

    def by_hand(gate, up):
        return torch.cat([gate[:1] * 2, F.silu(gate[1:] * 2) * up])

    op, arguments = ops._OPS["swiglu"], (gate.double(), torch.randn(4).double())
    assert_close(outcome(on_a_view, op, arguments), outcome(by_hand, op, arguments))
    gradients = [torch.func.jacrev(f)(*arguments) for f in (on_a_view, by_hand)]
    assert_close(*gradients)
    with pytest.raises(RuntimeError, match="leaf"):
        ops.swiglu_(gate.requires_grad_(), gate)
