"""A load without its guard leaves the values right. Only the emulator can tell."""

import re
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from cuda_support import assert_rounded_once, check, forward, mask, misaligned, real

import runtime
from runtime import emulator
from runtime.build import INCLUDE_DIRECTORY

DTYPES = [torch.float32, torch.float16]

NO_TAIL_GUARD = ("if (k < live) fetch_one", "fetch_one")
# PyTorch #82927: the scores of a row past the end are guarded, but its mask is not.
NO_ROW_GUARD_ON_MASK = (
    "raw[n] = fetch<V, Types>(space.tensor[kOperand], place.offset[kOperand], place.live());",
    "raw[n] = fetch<V, Types>(space.tensor[kOperand], place.offset[kOperand],"
    " kSame<V, bool> ? place.count : place.live());",
)


def with_headers(path, seen):
    """A file's text, with the headers of the schedules pasted in."""

    def paste(match):
        if match[1] in seen:
            return ""
        seen.add(match[1])
        return with_headers(INCLUDE_DIRECTORY / match[1], seen)

    text = Path(path).read_text().replace("#pragma once", "")
    return re.sub(r'#include "(opmill/cuda/(?!platform)\w+\.h)"', paste, text)


@pytest.fixture
def planted(home, tmp_path_factory, monkeypatch):
    """Inside, an op runs a copy of its generated kernel with one edit."""

    @contextmanager
    def plant(name, edit):
        native, load = home(name)._package._native, emulator.load_emulated

        def load_edited(op, source):
            text, copy = with_headers(source, set()), tmp_path_factory.mktemp("planted")
            assert text.count(edit[0]) == 1
            (copy / "planted.cu").write_text(text.replace(*edit))
            return load(op, copy / "planted.cu")

        try:
            with monkeypatch.context() as patch:
                patch.setattr(emulator, "load_emulated", load_edited)
                native.load_emulated(name)
            yield
        finally:
            native.load_emulated(name)

    return plant


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_comparison_catches_a_second_rounding_to_half(dtype):
    x, y = real(2, 1000, dtype=dtype)
    exact = x.double().sigmoid() * y
    assert_rounded_once(exact.to(dtype), exact, torch.float32)
    with pytest.raises(AssertionError):
        assert_rounded_once(x.sigmoid() * y, exact, torch.float32)


def test_a_missing_tail_guard_is_caught(home, planted):
    ups = [real(4, 12, dtype=dtype) for dtype in DTYPES]
    for up in ups:
        check(home, "swiglu", misaligned(up[0]), up)
    with planted("swiglu", NO_TAIL_GUARD):
        for up in ups:
            # Here the stray reads land in `up`, where they are allowed.
            gate = up.flatten()[1:13]
            found, _ = forward(home, "swiglu", gate, up)
            expected = torch.nn.functional.silu(gate.double()) * up
            torch.testing.assert_close(found, expected.to(up.dtype))
            with pytest.raises(runtime.KernelFault) as caught:
                forward(home, "swiglu", misaligned(up[0]), up)
            assert (caught.value.kind, caught.value.argument) == (
                "out_of_bounds",
                "gate",
            )


def test_a_mask_read_for_rows_past_the_end_is_caught(home, planted):
    hidden = mask(3, 128)
    hidden[:, 0] = False
    scores = [real(3, 128, dtype=dtype) for dtype in DTYPES]
    for x in scores:
        check(home, "masked_softmax", x, hidden)
    with planted("masked_softmax", NO_ROW_GUARD_ON_MASK):
        for x in scores:
            # With the scores right behind the mask, the stray reads are allowed.
            memory = torch.cat([t.flatten().view(torch.uint8) for t in (hidden, x)])
            before, behind = memory[: hidden.numel()], memory[hidden.numel() :]
            arguments = behind.view(x.dtype).view(3, -1), before.view(bool).view(3, -1)
            found, _ = forward(home, "masked_softmax", *arguments)
            expected = x.double().masked_fill(hidden, -torch.inf).softmax(-1)
            torch.testing.assert_close(found, expected.to(x.dtype))
            with pytest.raises(runtime.KernelFault) as caught:
                forward(home, "masked_softmax", x, hidden)
            fault = caught.value
            assert (fault.kind, fault.argument) == ("out_of_bounds", "mask")
            assert fault.offset == hidden.numel()


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
@pytest.mark.parametrize("bad", [-1, 5, 2**32, -(2**63)])
@pytest.mark.parametrize("name", ["cross_entropy", "multi_margin_loss", "segment_sum"])
def test_a_bad_index_is_an_assertion_and_no_stray_access(home, name, bad, dtype):
    arguments = [real(3, 5, dtype=dtype), torch.tensor([0, 4, bad])]
    if name == "segment_sum":
        arguments.append(5)
    with pytest.raises(IndexError, match=f"{name}.*out of range") as caught:
        forward(home, name, *arguments)
    assert not isinstance(caught.value, runtime.KernelFault)


def test_an_index_with_a_fill_reads_nothing_out_of_range(home):
    check(home, "token_shift", real(2, 7, 24)[:, 1:-1, :13], real(13))
