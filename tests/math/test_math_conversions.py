"""Loads, stores and casts, against exact arithmetic on each format's own values."""

import functools
import math

import pytest
import torch
from math_harness import INCLUDE, KINDS, assert_same
from primitive_samples import EXTREMES, INTEGERS, KINKS

from runtime.dtypes import DTYPES

_ENUM = (INCLUDE / "opmill" / "dtype.h").read_text().split("{")[2].split("}")[0]
ENUMERATORS = [
    line.strip(" ,") for line in _ENUM.splitlines() if line.strip(" ,").isalnum()
]
CODES = {
    getattr(torch, name): ENUMERATORS.index(row.cpp) for name, row in DTYPES.items()
}
SMALL_FLOATS = [
    dtype for dtype in CODES if dtype.is_floating_point and dtype.itemsize < 4
]
SMALL_INTEGERS = [
    torch.int8,
    torch.uint8,
    torch.int16,
    torch.uint16,
    torch.int32,
    torch.uint32,
]
FORMS = ("scalar", "vector")


def code(dtype):
    return torch.tensor([CODES[dtype]], dtype=torch.uint8)


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


def every_value(dtype):
    bits = torch.arange(1 << 8 * dtype.itemsize)
    return bits.to(torch.uint8 if dtype.itemsize == 1 else torch.int16).view(dtype)


@functools.cache
def ladder(dtype):
    """The format's finite values from zero up, then the one that rounds to infinity, if any."""
    values = every_value(dtype).double()
    values = values[values.isfinite()].abs().unique()
    return (
        values
        if dtype.itemsize == 1
        else torch.cat([values, 2 * values[-1:] - values[-2:-1]])
    )


def stored(x, dtype):
    """What a store to `dtype` keeps of x, as a float64, an int64 or a bool."""
    if dtype == torch.bool:
        return x != 0
    if dtype in (torch.float32, torch.float64):
        return x.to(dtype).double()
    if dtype in SMALL_FLOATS:
        steps = ladder(dtype)
        middles = (steps[1:] + steps[:-1]) / 2
        size = x.double().abs()
        below, above = torch.bucketize(size, middles), torch.bucketize(
            size, middles, right=True
        )
        is_power = dtype == torch.float8_e8m0fnu
        index = above if is_power else below.where(below % 2 == 0, above)
        if x.dtype == torch.int64:
            # A large integer may look like a tie only because float64 rounded it.
            lost = (x - x.double().clamp(max=2.0**63 - 1024).long()) * x.sign()
            index = torch.where(lost > 0, above, torch.where(lost < 0, below, index))
        rounded = steps[index].where(steps[index] <= torch.finfo(dtype).max, math.inf)
        signed = rounded if is_power else rounded.copysign(x.double())
        return signed.where(~size.isnan(), math.nan)
    if not x.is_floating_point():
        return x.to(dtype).long()
    limits = torch.iinfo(dtype)
    return torch.tensor(
        [int(min(max(v, limits.min), limits.max)) if v == v else 0 for v in x.tolist()]
    )


def values(kind, dtype):
    """Edge values of a kind, with every tie of `dtype` and the numbers on either side of it."""
    if kind == torch.bool:
        return torch.tensor([False, True])
    marks = torch.tensor(
        [2.0**n for n in (7, 8, 15, 16, 24, 31, 32, 50, 51, 52, 53, 63)]
    ).double()
    marks = torch.cat(
        [marks, marks - 1, marks - 0.5, marks + 1, marks * (1 + 2.0**-24)]
    )
    if dtype in SMALL_FLOATS:
        steps = ladder(dtype)
        marks = torch.cat([marks, steps, (steps[1:] + steps[:-1]) / 2])
    if kind == torch.int64:
        x = marks[marks < 2.0**63].long().unique()
        x = torch.cat([x, x + 1, x - 1])
        return torch.cat([torch.tensor(INTEGERS), x, -x])
    x = marks.to(kind)
    x = torch.cat([x, x.nextafter(x * 2), x.nextafter(x * 0)])
    far = torch.tensor([1e300, -1e300, 1e-300, *KINKS, *EXTREMES], dtype=torch.float64)
    # A NaN whose payload would carry into the sign, were it rounded as a number.
    full_nan = torch.tensor([0x7FFFFFFF], dtype=torch.int32).view(torch.float32)
    return torch.cat([far.to(kind), full_nan.to(kind), x, -x])


def comparable(x):
    return (
        x
        if x.dtype == torch.bool
        else x.double() if x.is_floating_point() else x.long()
    )


def cast(harness, name, result, x, dtype):
    """Each value fills a vector of its own as well, so that it takes the quick path if it can."""
    alone = x[:600].repeat_interleave(harness.lanes)
    both = torch.cat([alone, x, x[:1].expand(-len(x) % harness.lanes)])
    out = torch.empty(len(both), dtype=result)
    return both, comparable(harness.call(name, out, both, code(dtype), count=len(both)))


@pytest.mark.parametrize("kind", KINDS, ids=name_of)
@pytest.mark.parametrize("dtype", CODES, ids=name_of)
def test_a_store_rounds_once_saturates_floats_and_wraps_integers(harness, kind, dtype):
    x, actual = cast(
        harness, f"store_as_{KINDS[kind]}", dtype, values(kind, dtype), dtype
    )
    assert_same(actual, stored(x, dtype), x)


@pytest.mark.parametrize("kind", KINDS, ids=name_of)
@pytest.mark.parametrize("dtype", CODES, ids=name_of)
def test_a_load_converts_the_stored_value(harness, kind, dtype):
    if dtype in SMALL_FLOATS:
        x = every_value(dtype)
    else:
        x = values(torch.float64 if dtype.is_floating_point else torch.int64, dtype).to(
            dtype
        )
    out = torch.empty(len(x), dtype=kind)
    harness.call(f"load_as_{KINDS[kind]}", out, x, code(dtype), count=len(x))
    assert_same(comparable(out), stored(comparable(x), kind))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", KINDS, ids=name_of)
def test_convert_is_a_store_to_another_kind(harness, form, kind):
    for to in KINDS:
        x, actual = cast(
            harness, f"{form}_{KINDS[kind]}_to_{KINDS[to]}", to, values(kind, to), to
        )
        assert_same(actual, stored(x, to), x)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "kind", [torch.int64, torch.float32, torch.float64], ids=name_of
)
def test_a_cast_keeps_what_a_store_would(harness, form, kind):
    for dtype in CODES:
        if kind.is_floating_point:
            name = "round_to" if dtype.is_floating_point else "truncate_to"
        elif dtype.is_floating_point:
            continue
        else:
            name = "wrap_to"
        result = kind if name == "round_to" else torch.int64
        x, actual = cast(
            harness, f"{form}_{name}_{KINDS[kind]}", result, values(kind, dtype), dtype
        )
        assert_same(actual, stored(x, dtype).to(actual.dtype), x)


@pytest.mark.parametrize("dtype", SMALL_FLOATS + SMALL_INTEGERS, ids=name_of)
def test_vectors_load_and_store_narrow_dtypes(harness, dtype):
    kind = torch.float32 if dtype.is_floating_point else torch.int64
    x, actual = cast(
        harness, f"store_{name_of(dtype)}", dtype, values(kind, dtype), dtype
    )
    assert_same(actual, stored(x, dtype), x)
    narrow = every_value(dtype) if dtype.itemsize < 4 else x.to(dtype)
    out = torch.empty(len(narrow), dtype=kind)
    assert_same(
        harness.call(f"load_{name_of(dtype)}", out, narrow, count=len(out)),
        narrow.to(kind),
    )


def test_any_nonzero_byte_is_true(harness):
    every_byte = torch.arange(256).to(torch.uint8)
    for name in ("load_as_float", "vector_bool_to_float"):
        out = harness.call(
            name, torch.empty(256), every_byte, code(torch.bool), count=256
        )
        assert_same(out, (every_byte != 0).float())


@pytest.mark.parametrize(
    "kind, bits",
    [("float", 8), ("float", 16), ("float", 32), ("double", 32), ("double", 64)],
)
def test_raw_bits_travel_unchanged(harness, kind, bits):
    dtype = torch.tensor([ENUMERATORS.index(f"Bits{bits}")], dtype=torch.uint8)
    # Among them are signalling NaNs, which any arithmetic would change.
    generator = torch.Generator().manual_seed(0)
    raw = torch.randint(256, [bits << 12], dtype=torch.uint8, generator=generator)
    carried = torch.empty(1 << 15, dtype=getattr(torch, kind))
    harness.call(f"load_as_{kind}", carried, raw, dtype, count=len(carried))
    back = harness.call(
        f"store_as_{kind}", torch.empty_like(raw), carried, dtype, count=len(carried)
    )
    assert back.equal(raw)
