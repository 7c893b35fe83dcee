"""Finds the class of each tensor, by tracing at other dtypes.

A function may branch on a dtype, or ask `torch.finfo`. Only if it gives one formula at
every floating dtype does its entry take them all.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import torch

from codegen.tracing.rules.pointwise import dtype_name

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
Dtypes = Mapping[str, torch.dtype]
Results = Sequence[torch.dtype]


class Classes(NamedTuple):
    arguments: dict[str, str]
    results: list[str]


def find_classes(
    dtypes: Dtypes, results: Results, results_at: Callable[[Dtypes], Results | None]
) -> Classes:
    """`results_at` gives None for dtypes at which the formula is another."""
    exact = {name: dtype_name(dtype) for name, dtype in dtypes.items()}
    fixed = Classes(exact, [dtype_name(dtype) for dtype in results])
    floats = [name for name, dtype in dtypes.items() if dtype in _FLOATS]
    seen = [(dtypes, results)]
    for dtype in _FLOATS if floats else ():
        if (other := {**dtypes, **dict.fromkeys(floats, dtype)}) != dtypes:
            if (found := results_at(other)) is None:
                return fixed
            seen.append((other, found))
    if len(floats) > 1:
        mixed = {**dtypes, **dict.fromkeys(floats, torch.float32), floats[0]: torch.bfloat16}
        if mixed != dtypes and (found := results_at(mixed)) is not None:
            seen.append((mixed, found))
    like_first = [name for name in floats if dtypes[name] == dtypes[floats[0]]]
    for promoting in (floats, like_first, floats[:1]) if floats else ():
        own = [
            _result_class([(given, found[place]) for given, found in seen], promoting, floats)
            for place in range(len(results))
        ]
        if all(own):
            chosen = {name: "float" if name in promoting else "param" for name in floats}
            return Classes(exact | chosen, own)
    return fixed


def _result_class(
    seen: Sequence[tuple[Dtypes, torch.dtype]], promoting: Sequence[str], floats: Sequence[str]
) -> str:
    """Empty if no class explains every dtype that was seen."""

    def promoted(given: Dtypes, names: Sequence[str], *more: torch.dtype) -> torch.dtype:
        return reduce(torch.promote_types, [*(given[name] for name in names), *more])

    if all(found == promoted(given, promoting) for given, found in seen):
        return "float"
    if all(found == promoted(given, floats, torch.float32) for given, found in seen):
        return "acc"
    return dtype_name(seen[0][1]) if len({found for _, found in seen}) == 1 else ""
