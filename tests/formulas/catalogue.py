"""Ops of the kind that users bring, each beside the same op written by hand in torch."""

import textwrap
from collections.abc import Callable
from typing import NamedTuple

import torch

CASES = {}


class Case(NamedTuple):
    """`arguments` takes three sizes. The kernels of a `quick` case are built in CI."""

    text: str
    by_hand: Callable
    arguments: Callable
    quick: bool
    # Whether the torch version takes sizes of zero. If not, the text is run as torch code.
    empty: bool


def case(text, arguments, quick=False, empty=True):
    def add(by_hand):
        head, _, rest = textwrap.dedent(text).strip().partition("\n")
        entry = f"- func: formulas::{by_hand.__name__}{head}\n"
        entry += textwrap.indent(rest, "  ") + "\n"
        CASES[by_hand.__name__] = Case(entry, by_hand, arguments, quick, empty)
        return by_hand

    return add


def real(*shape):
    return torch.randn(shape, dtype=torch.float64)


def unit(*shape):
    return torch.rand(shape, dtype=torch.float64) * 0.9 + 0.05


def below(end, *shape, dtype=torch.int64):
    return torch.randint(max(end, 1), shape, dtype=dtype)


def flags(*shape):
    return torch.rand(shape) < 0.4
