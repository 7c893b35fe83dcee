"""A load without its guard leaves the values right. Only the emulator can tell."""

import shutil
from contextlib import contextmanager

import pytest
import torch
from cuda_support import assert_rounded_once, check, forward, mask, real

import runtime
from runtime import instances
from runtime.build.cache import file_digest

DTYPES = [torch.float32, torch.float16]

# The loads of an iteration go on past the row's end, but its arithmetic and stores do not.
NO_TAIL_GUARD = [
    ("if (i >= tile.end) break;", "if (i > tile.end) break;"),
    ("first < tile.end;", "first <= tile.end;"),
]
# PyTorch #82927: the scores of a row past the end are guarded, but its mask is not.
NO_ROW_GUARD_ON_MASK = [
    ("// Pass 0", "mask_packs[0] = mask.load(tile.locate(tile.begin));\n// Pass 0")
]


@pytest.fixture(params=[0, 64], ids=["general", "specialised"])
def cap(request):
    with instances.override(request.param):
        yield request.param


@pytest.fixture
def planted(home, cap, tmp_path, monkeypatch):
    """Inside, an op runs a copy of its kernels, edited where each text first stands."""

    @contextmanager
    def plant(name, edits):
        native = home(name)._package._native
        kernels = shutil.copytree(native.csrc, tmp_path / "csrc") / f"{name}.cu"
        for old, new in edits:
            assert old in kernels.read_text()
            kernels.write_text(kernels.read_text().replace(old, new, 1))
        try:
            with monkeypatch.context() as patch, instances.override(cap):
                patch.setattr(native, "csrc", kernels.parent)
                patch.setattr(native, "_digests", {kernels: file_digest(kernels)})
                patch.setattr(native, "_instances", {})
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


@pytest.mark.parametrize("length", [12, 13])
def test_a_missing_tail_guard_is_caught(home, planted, length):
    # The rows fill their blocks, so only the tail is in question.
    memory = real(33, length)
    x, weight = memory[:32], memory[32]
    check(home, "rms_norm", x.clone(), weight)
    with planted("rms_norm", NO_TAIL_GUARD):
        # Here the stray reads land in `weight`, where they are allowed.
        found, _ = forward(home, "rms_norm", x, weight)
        expected = torch.nn.functional.rms_norm(x, [length], weight, 1e-6)
        torch.testing.assert_close(found, expected)
        with pytest.raises(runtime.KernelFault) as caught:
            forward(home, "rms_norm", x.clone(), weight)
        fault = caught.value
        assert (fault.kind, fault.argument) == ("out_of_bounds", "self")
        assert fault.offset == x.numel()


@pytest.mark.full
def test_a_mask_read_for_rows_past_the_end_is_caught(home, planted):
    # Rows this short share a block, so the last block has threads with no row.
    hidden = mask(3, 64)
    hidden[:, 0] = False
    scores = [real(3, 64, dtype=dtype) for dtype in DTYPES]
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
