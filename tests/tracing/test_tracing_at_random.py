"""At any other size, an entry gives the function's answer or refuses the call."""

import pytest
import torch
from random_programs import random_program
from tracing_support import assert_agrees

import codegen
from codegen.tracing.verification import plain_torch

SIZES = [(4, 4, 4), (2, 4, 4), (4, 6, 2), (6, 6, 6), (1, 4, 2), (3, 8, 4), (2, 2, 1)]
SIZES += [(1, 1, 1), (4, 2, 8), (5, 3, 7), (1, 6, 4), (6, 4, 1), (3, 3, 3), (8, 4, 2)]


def answered_sizes(seed):
    source, program, examples = random_program(seed)
    text = codegen.trace(program, *examples)
    formula, answered = plain_torch(text), 0
    for sizes in SIZES:
        x, y = torch.randn(sizes), torch.randn(sizes[1:])
        try:
            expected, found = program(x, y), formula(x, y)
        except (RuntimeError, IndexError, ZeroDivisionError):
            continue
        try:
            assert_agrees(found, expected)
        except AssertionError as error:
            raise AssertionError(f"at {sizes}\n{source}\n{text}\n{error}") from None
        answered += 1
    return answered


@pytest.mark.parametrize(
    "seeds", [range(25), pytest.param(range(25, 250), marks=pytest.mark.full)]
)
def test_an_entry_is_never_silently_wrong(seeds):
    answered = [answered_sizes(seed) for seed in seeds]
    assert sum(answered) > 4 * len(seeds)
