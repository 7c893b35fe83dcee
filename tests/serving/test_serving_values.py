"""Each op agrees with torch code that was written apart from it."""

import pytest
import torch
import yaml
from serving_calls import CALLS
from serving_support import FILES, assert_agrees, package

from runtime import instances

# The others' kernels are made of the same parts, and run with the slow tests.
QUICK = """
    reshape_and_cache concat_and_cache_latent norm_rotate_and_cache rotary_embedding
    split_and_norm next_token_logp token_counts embedding_bag jagged_softmax jagged_to_padded
    scatter_max episode_returns gated_parts in_turn stepping ranked
    """.split()
NAMES = [n if n in QUICK else pytest.param(n, marks=pytest.mark.full) for n in CALLS]


def test_every_entry_has_a_call():
    entries = (e for file in FILES for e in yaml.safe_load(file.read_text()))
    assert {e["func"].split("::")[1].split("(")[0] for e in entries} == set(CALLS)


@pytest.mark.parametrize("name", CALLS)
def test_the_reference_is_right(name):
    for width in (1, 5):
        function = getattr(package(name).reference, name)
        assert_agrees(name, CALLS[name](width), function=function)


@pytest.mark.parametrize("name", NAMES)
def test_the_general_kernels_are_right(name, back_end):
    with instances.override(cap=0):
        for width, dtype in [
            (1, torch.float64),
            (5, torch.bfloat16),
            (36, torch.float32),
        ]:
            assert_agrees(name, CALLS[name](width), dtype)


@pytest.mark.parametrize("name", NAMES)
def test_whole_vectors_and_packs_are_right(name, back_end):
    for width in (216, 35):
        assert_agrees(name, CALLS[name](width), torch.float32)
