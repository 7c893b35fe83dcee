"""Dtypes as arguments, bits, and the narrow floats beside ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
import torch
from training_support import FLOAT4, load, reference

pytestmark = pytest.mark.full
EIGHT_BITS = ["float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"]


def same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def values_of(name, count=256):
    codes = np.arange(count, dtype=np.uint8).view(getattr(ml_dtypes, name))
    return torch.from_numpy(codes.astype(np.float32))


def around_every_value(values):
    """Each value, each tie between two, and the floats on either side of those."""
    exact = values[values.isfinite()].double().unique()
    points = torch.cat([exact, (exact[1:] + exact[:-1]) / 2]).float()
    sides = [points.nextafter(torch.tensor(end)) for end in (-torch.inf, torch.inf)]
    return torch.cat([points, *sides]).clamp(exact[0], exact[-1])


def codes_of(x, name):
    return torch.from_numpy(x.numpy().astype(getattr(ml_dtypes, name)).view(np.uint8))


@pytest.mark.parametrize("name", EIGHT_BITS)
def test_every_8_bit_float_is_read_and_rounded_as_in_ml_dtypes(back_end, name):
    dtype, values = getattr(torch, name), values_of(name)
    same(load("convert")(torch.arange(256).byte().view(dtype), torch.float32), values)
    x = around_every_value(values)
    for convert in (load("convert"), reference("convert")):
        for given in (x, x.double()):
            same(convert(given, dtype).view(torch.uint8), codes_of(x, name))
    ends = load("convert")(torch.tensor([torch.inf, 3e38, torch.nan]), dtype).float()
    same(ends, torch.tensor([torch.finfo(dtype).max] * 2 + [torch.nan]))


def test_every_4_bit_float_is_read_and_rounded_as_in_ml_dtypes(back_end):
    values, codes = values_of("float4_e2m1fn", 16), torch.arange(256)
    pairs = torch.stack([values[codes % 16], values[codes // 16]], 1).view(16, 32)
    x = torch.cat(
        [
            around_every_value(values),
            torch.tensor([-0.0, 7, -1e9, torch.inf, -torch.inf]),
        ]
    )
    x = x.repeat(2)
    expected = codes_of(x, "float4_e2m1fn")
    for source in (load, reference):
        found, _ = source("from_float4")(codes.byte().view(16, 16).view(FLOAT4))
        same(found.view(torch.int32), pairs.view(torch.int32))
        packed, rounded = source("to_float4")(x)
        assert packed.dtype == FLOAT4
        same(packed.view(torch.uint8), expected[::2] | expected[1::2] << 4)
        same(rounded, values[expected.long()])


def test_4_bit_floats_need_their_dtype_and_an_even_axis():
    with pytest.raises(RuntimeError, match="q must be float4_e2m1fn_x2, but is uint8"):
        load("from_float4")(torch.zeros(2, 2, dtype=torch.uint8))
    with pytest.raises(RuntimeError, match="packs D two to a byte.*D=3"):
        load("to_float4")(torch.zeros(3))


def test_4_bit_floats_go_into_a_cache(back_end):
    cache, x = torch.full((5, 4), 255).byte().view(FLOAT4), torch.randn(2, 8)
    load("cache_in_float4")(cache, x, torch.tensor([3, 1]))
    expected = torch.full((5, 4), 255).byte()
    expected[[3, 1]] = load("to_float4")(x)[0].view(torch.uint8)
    same(cache.view(torch.uint8), expected)


def test_the_mx_format(back_end):
    x = torch.randn(5, 96) * torch.tensor([1e-30, 1e-3, 0, 1, 1e30])[:, None]
    q, scale = load("quantize_mx")(x)
    groups = x.view(5, 3, 32)
    powers = 2 ** (groups.abs().amax(2).double().log2().floor() - 2).clamp(-127, 127)
    same(scale.double(), powers)
    codes = codes_of((groups / powers[..., None]).float().view(5, 96), "float4_e2m1fn")
    same(q.view(torch.uint8), codes[:, ::2] | codes[:, 1::2] << 4)
    values = (
        values_of("float4_e2m1fn", 16)[codes.long()].view(5, 3, 32) * powers[..., None]
    )
    same(load("dequantize_mx")(q, scale), values.view(5, 96).bfloat16())


@pytest.mark.parametrize(
    ("dtype", "most"), [(torch.int8, 127), (torch.float8_e4m3fn, 448)]
)
def test_one_entry_quantises_to_either_dtype(back_end, dtype, most):
    x, out, scale = (
        torch.randn(7, 130),
        torch.empty(7, 130, dtype=dtype),
        torch.empty(7, 1),
    )
    load("quantize_tokens")(out, x, scale)
    same(scale, x.abs().amax(1, keepdim=True) / most)
    expected = (x / scale).round() if dtype == torch.int8 else x / scale
    same(out.float(), expected.to(dtype).float())


def test_a_dtype_outside_the_choice_is_refused_by_name():
    x, scale = torch.ones(2, 3), torch.ones(2, 1)
    with pytest.raises(
        RuntimeError, match="out must be int8 or float8_e4m3fn, but is uint8"
    ):
        load("quantize_tokens")(x.byte(), x, scale)
    with pytest.raises(RuntimeError, match="found dtype: int8"):
        load("unpack_rows")(torch.zeros(2, 9).byte(), torch.int8)
    with pytest.raises(
        RuntimeError, match="dtype is complex64, which kernels cannot store"
    ):
        load("total")(x, dtype=torch.complex64)
    with pytest.raises(RuntimeError, match=r"`finfo\(dtype\)` needs a float dtype"):
        load("limits")(x.int(), torch.int8)


@pytest.mark.parametrize(
    "dtype", [None, torch.float64, torch.bfloat16, torch.int32, torch.bool]
)
def test_a_scalar_type_picks_the_store(back_end, dtype):
    x = torch.randint(-2, 3, (4, 9)).half().requires_grad_()
    found = load("total")(x, [1], True, dtype=dtype)
    same(found, x.sum(1, True).to(dtype or x.dtype))
    assert found.requires_grad == found.is_floating_point()
    if found.requires_grad:
        same(torch.autograd.grad(found.sum(), x)[0], torch.ones_like(x))


def test_the_limits_of_a_dtype_are_scalars():
    found = load("limits")(torch.zeros(1, dtype=torch.int8), torch.float16)
    assert found.item() == -128 + 65504 / 1024 + 16


def test_a_bitcast_is_a_view_of_the_bytes(back_end):
    x = torch.cat(
        [torch.randn(37), torch.tensor([0.0, -0.0, torch.inf, 1e-44, torch.nan])]
    )
    bits, pieces, again = load("halves")(x)
    same(bits, x.view(torch.int32))
    same(pieces, x.view(torch.int16).view(-1, 2))
    same(again.view(torch.int32), bits)
    same(load("sign_flipped")(x.double()), -x.double())
    for dtype in (torch.float16, torch.bfloat16, torch.int16):
        own = (x[:-1] * 100).nan_to_num(posinf=9).to(dtype)
        assert torch.equal(load("half_bits")(own), own.view(torch.uint16))


def test_rows_are_packed_with_their_scale_and_offset(back_end):
    x = torch.randn(6, 37)
    packed, low, spread = (
        load("pack_rows")(x),
        x.amin(1, True),
        x.amax(1, True) - x.amin(1, True),
    )
    same(packed[:, :37], ((x - low) * 255 / (spread + 1e-20)).round().byte())
    same(
        packed[:, 37:].contiguous().view(torch.float32),
        torch.cat([spread / 255, low], 1),
    )
    assert ((load("unpack_rows")(packed) - x).abs() <= spread / 500).all()


def test_lists_of_numbers_and_names_that_others_use():
    x = torch.tensor([-3.0, torch.nan, 3.0])
    same(load("nan_to")(_self=x, nan=0.5), torch.tensor([-1, 0.5, 1]))
    same(
        load("nan_to")(x, None, [-2.0, 2.0], [False, True]), torch.tensor([-3.0, 0, 2])
    )
    with pytest.raises(
        RuntimeError, match=r"bounds must have 2 item\(s\); found len\(bounds\)=1"
    ):
        load("nan_to")(x, None, [0.0])
    x = torch.randn(5, 3).t()
    expected = (x * 5 + x.sum(1, True))[..., None] + torch.arange(4) * 7
    for tiled in (load("tiled"), reference("tiled")):
        torch.testing.assert_close(tiled(x, 4, 7), expected)
        assert tiled(x, 4, [0, 7]).is_contiguous()


def test_a_factory_takes_its_shape_and_its_options():
    found = load("ramp")(
        [2, 3], 2, dtype=torch.int16, device=torch.device("cpu"), layout=torch.strided
    )
    same(found, 2 * torch.arange(6, dtype=torch.int16).view(2, 3))
    for wrong, words in [
        ({"shape": [2, -1]}, "with a size below 0"),
        ({"layout": torch.sparse_coo}, "layout must be torch.strided"),
        (
            {"device": torch.device("meta")},
            "device is meta, but the results can only be on cpu",
        ),
    ]:
        with pytest.raises(RuntimeError, match=words):
            load("ramp")(**{"shape": [2], "step": 1} | wrong)
