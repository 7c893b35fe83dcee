"""The error against float64 is at most twice torch's in the same dtype, or 2 ulp."""

from collections import defaultdict

import pytest
import torch
from guarantee_support import FLOATS, assert_agrees, copies, is_float, outcome, real
from torch_peers import CASES, calls, function_of

every_dtype = pytest.mark.parametrize("dtype", FLOATS, ids=str)
# Nothing cancels in these, so even their smallest results are right to a few ulp.
PRODUCTS = ["swiglu", "silu_and_mul", "softmax", "masked_softmax", "rms_norm"]
# In float32 one draw's largest error is a few roundings, ours and torch's alike. Their
# ratio passes 2 by chance in one call of 20, and differs with the instruction set.
DRAWS = 8


def ulp(exact, dtype):
    info = torch.finfo(dtype)
    return info.eps * exact.abs().clamp(min=info.tiny).log2().floor().exp2()


def breaches(*draws, relative=False):
    """The number of our elements that break the rule, in draws of (ours, torchs, exact).

    It is applied to the root mean square error, and to the mean of each draw's largest.
    """
    errors, peers, coarse = [], [], []
    for ours, torchs, exact in draws:
        last_place = ulp(exact, ours.dtype)
        unit = last_place if relative else 1
        error, peer = (((x.double() - exact) / unit).abs() for x in (ours, torchs))
        errors.append(error.flatten())
        peers.append(peer.flatten())
        coarse.append(~(error * unit <= 2 * last_place).flatten())
    largest = sum((error * counts).max() for error, counts in zip(errors, coarse))
    if not torch.cat(errors).norm() <= 2 * torch.cat(peers).norm():
        return int(torch.cat(coarse).sum())
    if largest <= 2 * sum(peer.max() for peer in peers):
        return 0
    beyond = [error > 2 * peer.max() for error, peer in zip(errors, peers)]
    return int((torch.cat(beyond) & torch.cat(coarse)).sum())


def everything(function, call, dtype=None):
    """Results, gradients, and the arguments as the call leaves them."""
    arguments = copies(call.arguments, dtype)
    found = outcome(function, arguments, call.wanted)
    return found | {f"argument {n}": a for n, a in enumerate(arguments) if is_float(a)}


@every_dtype
def test_the_rule_passes_two_ulp_and_fails_three(dtype):
    exact = torch.tensor([1.0, 1.5, 100.0], dtype=torch.float64)
    off = [(exact + n * ulp(exact, dtype)).to(dtype) for n in range(6)]
    assert [breaches((x, off[0], exact)) for x in off[:4]] == [0, 0, 0, 3]
    assert [breaches((x, off[2], exact), relative=True) for x in off[4:]] == [0, 3]
    assert breaches((off[0] * torch.nan, off[2], exact)) == 3
    ones = torch.ones(1000, dtype=torch.float64)
    near = (ones + torch.finfo(dtype).eps).to(dtype)
    outlier = near.clone()
    outlier[7] = 1 + 3 * torch.finfo(dtype).eps
    assert breaches((outlier, near, ones)) == 1
    assert breaches(*[(outlier, near, ones)] * DRAWS) == DRAWS
    # The other draws cannot hide much in one.
    outlier[7] = 1 + (2 * DRAWS + 1) * torch.finfo(dtype).eps
    assert breaches((outlier, near, ones), *[(near, near, ones)] * (DRAWS - 1)) == 1


@pytest.mark.parametrize("other", [1.0, torch.inf])
def test_the_looser_comparison_of_the_other_guarantees_fails_1e_4(other):
    x = torch.tensor([other, 1.0])
    assert_agrees(torch.exp, torch.exp, [x])
    with pytest.raises(AssertionError, match="result 0"):
        assert_agrees(lambda x: x.exp() * 1.0001, torch.exp, [x])


@every_dtype
@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients_keep_the_rule(home, backend, case, dtype):
    draws = defaultdict(list)
    for _ in range(DRAWS if dtype == torch.float32 else 1):
        call = calls(dtype)[case]
        ours = everything(function_of(home, case), call)
        torchs = everything(call.peer, call)
        for name, exact in everything(call.peer, call, torch.float64).items():
            assert ours[name].dtype == torchs[name].dtype
            assert ours[name].shape == exact.shape
            if exact.is_floating_point():
                draws[name].append((ours[name], torchs[name], exact))
            else:
                assert torch.equal(ours[name], exact), name
    for name, drawn in draws.items():
        assert breaches(*drawn) == 0, name
        if case in PRODUCTS and name == "result 0":
            assert breaches(*drawn, relative=True) == 0


@every_dtype
@pytest.mark.parametrize("special", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("case", CASES)
def test_nan_and_infinities_are_kept(home, backend, case, special, dtype):
    """They come out where torch has them, and the other results stay finite."""
    call = calls(dtype, 8, 40)[case]._replace(wanted=())
    tolerance = max(torch.finfo(dtype).eps, 2e-6)
    # One in a whole vector, and one in the tail of the last row.
    call.arguments[0].view(-1)[[2, -1]] = special
    if case.startswith("masked"):
        call.arguments[1].view(-1)[[2, -1]] = case == "masked_select"
    ours = everything(function_of(home, case), call)
    for name, exact in everything(call.peer, call, torch.float64).items():
        torch.testing.assert_close(
            ours[name].to(exact.dtype),
            exact,
            rtol=tolerance,
            atol=tolerance,
            equal_nan=True,
            msg=lambda text, name=name: f"{name}: {text}",
        )


@every_dtype
@pytest.mark.parametrize("case", sorted(set(CASES) - {"adamw_step", "nearest"}))
def test_a_nan_reaches_the_gradients_that_it_does_in_torch(home, backend, case, dtype):
    call = calls(dtype, 8, 40)[case]
    call.arguments[0].view(-1)[2] = torch.nan
    ours = everything(function_of(home, case), call)
    for name, exact in everything(call.peer, call, torch.float64).items():
        assert torch.equal(ours[name].isnan(), exact.isnan()), name


def test_a_nan_point_spoils_the_gradient_of_only_the_centre_it_gets(examples, backend):
    """Torch multiplies the other centres' NaN by a gradient of zero, and spoils all."""
    points = torch.tensor([[torch.nan], [5.0]])
    found = outcome(examples.nearest, [points, torch.tensor([[0.0], [4.0]])], (0, 1))
    assert found["result 1"].tolist() == [0, 1]
    for name in "result 0", "gradient 0", "gradient 1":
        assert found[name].flatten().isnan().tolist() == [True, False]


@every_dtype
def test_quantize_rounds_once_saturates_and_keeps_nan(examples, backend, dtype):
    x = real(4099, dtype=dtype) * 100
    x[:5] = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e4, 0])
    found = examples.quantize(x, torch.tensor(0.3))
    expected = (x.float() / torch.tensor(0.3)).clamp(-448, 448).to(torch.float8_e4m3fn)
    assert found.dtype == expected.dtype and found[0].float().isnan()
    assert found[1:5].tolist() == [448, -448, 448, 0]
    assert found[1:].tolist() == expected[1:].tolist()


def test_mix32_wraps_as_int64_does(examples, backend):
    keys = [0, 1, -1, 2**63 - 1, -(2**63), *range(2**40, 2**40 + 70)]
    expected = [((key ^ 7) * 2654435761 >> 7) % 2**32 for key in keys]
    assert examples.mix32(torch.tensor(keys), 7).tolist() == expected
