"""Indices are users' data: repeated, out of range, far apart, or in the tensor that is written."""

import pytest
import torch
from serving_calls import CALLS
from serving_support import assert_agrees, load
from torch import randint, randn

import runtime
from runtime.testing.backends import deterministic


def bits(tensor):
    return tensor.contiguous().view(torch.uint8).clone()


def repeating(tokens, width):
    caches = (randn(2, 4, 3, width) for _ in range(2))
    return (
        randn(tokens, 3, width),
        randn(tokens, 3, width),
        *caches,
        randint(-1, 8, (tokens,)),
    )


@pytest.mark.parametrize(("tokens", "width"), [(40, 32), (600, 128), (3, 20000)])
def test_the_last_of_repeated_slots_stays(tokens, width, back_end):
    if back_end == "emulated":
        tokens, width = min(tokens, 90), min(width, 200)
    with deterministic() if back_end == "emulated" else torch.no_grad():
        assert_agrees("reshape_and_cache", repeating(tokens, width), torch.float32)


def test_the_last_of_repeated_elements_stays_in_row_major_order(back_end):
    ids, values = randint(-1, 5, (40, 7)).T, randn(7, 40)
    with deterministic():
        assert_agrees("set_elements", (randn(6), ids, values), torch.float32)


def test_the_last_of_repeated_slots_stays_after_a_norm(back_end):
    *others, slot = CALLS["norm_rotate_and_cache"](24)
    with deterministic():
        assert_agrees("norm_rotate_and_cache", (*others, slot % 2), torch.float32)


def test_a_gpu_keeps_one_of_the_values_for_a_repeated_slot():
    key, value, key_cache, value_cache, _ = repeating(40, 32)
    slot = torch.arange(40) % 2
    with runtime.emulate():
        load("reshape_and_cache")(key, value, key_cache, value_cache, slot)
    for own in range(2):
        assert (key[own::2] == key_cache[0, own]).any(0).all()


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("in_order", [False, True])
def test_repeated_additions_all_count(dtype, in_order, back_end):
    arguments = torch.zeros(3, 64), randint(3, (150,)), randint(2, (150, 64)).float()
    with deterministic() if in_order else torch.no_grad():
        assert_agrees("add_rows", arguments, dtype)


@pytest.mark.parametrize("bad", [20, 2**40, 2**63 - 1])
def test_a_bad_slot_is_refused_and_the_cpu_has_written_nothing(bad, back_end):
    arguments = CALLS["reshape_and_cache"](16)
    before = [bits(cache) for cache in arguments[2:4]]
    arguments[-1][-1] = bad
    with pytest.raises(IndexError, match="reshape_and_cache.*Block"):
        load("reshape_and_cache")(*arguments)
    if back_end == "cpu":
        assert all(map(torch.equal, map(bits, arguments[2:4]), before))


def test_a_bad_position_leaves_the_query_as_it_was():
    positions, query, *others = CALLS["rotary_embedding"](8)
    before, positions[-1] = bits(query), -1
    with pytest.raises(IndexError, match="index -1, from `positions`"):
        load("rotary_embedding")(positions, query, *others)
    assert torch.equal(bits(query), before)


def test_a_bad_index_of_a_later_write_undoes_no_earlier_one():
    t, ids, keep = CALLS["in_turn"](8)
    before, ids[-1] = bits(t), 6
    with pytest.raises(IndexError, match="`ids`"):
        load("in_turn")(t, ids, keep)
    assert torch.equal(bits(t), before)


def test_a_skipped_index_is_not_checked(back_end):
    *others, slot = CALLS["reshape_and_cache"](8)
    assert_agrees("reshape_and_cache", (*others, torch.where(slot < 0, -(2**62), slot)))


def test_what_is_not_written_keeps_its_bits(back_end):
    x = torch.tensor([0x7FC1, -0x407F, 0x7F81, -0x3F] * 40, dtype=torch.int16)
    expected = torch.where(x == -0x407F, -0x40FF, x)
    load("halve_negative")(x.view(torch.bfloat16))
    assert torch.equal(x, expected)


def test_rotating_a_view_of_fused_qkv_leaves_the_rest(back_end):
    positions, query, size, cache = CALLS["rotary_embedding"](16)
    fused = torch.cat([randn(5, 8), query, randn(5, 24)], 1)
    expected = fused.clone()
    load("rotary_embedding")(positions, query, size, cache)
    expected[:, 8:-24] = query
    load("rotary_embedding")(positions, fused[:, 8:-24], size, cache)
    assert torch.equal(fused, expected)


def test_a_source_inside_the_cache_is_refused():
    _, value, key_cache, value_cache, slot = CALLS["reshape_and_cache"](8)
    with pytest.raises(
        RuntimeError, match="key_cache is written, but shares memory with key"
    ):
        load("reshape_and_cache")(
            key_cache.flatten(0, 1)[:9], value, key_cache, value_cache, slot
        )


def test_int32_slots_reach_past_2_to_the_31_elements(back_end):
    # Pages that nothing touches take no memory.
    cache = torch.empty(2**18 + 1, 16, 576, dtype=torch.bfloat16)
    latent, rope = randn(2, 512).bfloat16(), randn(2, 64).bfloat16()
    slot = torch.tensor([2**22 + 15, 3], dtype=torch.int32)
    load("concat_and_cache_latent")(latent, rope, cache, slot)
    assert cache.numel() > 2**31
    assert torch.equal(cache.flatten(0, 1)[slot], torch.cat([latent, rope], 1))


def test_a_cache_write_is_one_launch_that_moves_only_its_rows():
    *others, _ = CALLS["reshape_and_cache"](16)
    with runtime.emulate() as report:
        load("reshape_and_cache")(*others, torch.arange(9))
    (launch,) = report.launches
    assert set(launch.reads) >= {"key", "value"}
    assert launch.writes["key_cache"].distinct_bytes == others[0].nbytes


def test_stores_past_the_caches_are_right():
    key, value = randn(2, 2048, 8, 128)
    caches, slot = torch.zeros(2, 128, 16, 8, 128), torch.randperm(2048)
    with runtime.testing.backends.thread_count(2):
        load("reshape_and_cache")(key, value, *caches, slot)
    assert torch.equal(caches.flatten(1, 2)[:, slot], torch.stack([key, value]))
