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
_MOST_MIXED = 6
Dtypes = Mapping[str, torch.dtype]
Results = Sequence[torch.dtype]


class Classes(NamedTuple):
    """For a result that follows one argument, as no class can say, `name.dtype`."""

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
    unmixed = list(seen)
    # One narrow tensor among wide ones shows a result that follows it, and one wide tensor
    # among narrow ones shows whether that takes part in promotion.
    for name in floats[:_MOST_MIXED] if len(floats) > 1 else ():
        rest, odd = _FLOATS[:2] if name == floats[0] else _FLOATS[1::-1]
        mixed = {**dtypes, **dict.fromkeys(floats, rest), name: odd}
        if mixed != dtypes and (found := results_at(mixed)) is not None:
            seen.append((mixed, found))
    like_first = [name for name in floats if dtypes[name] == dtypes[floats[0]]]
    # Results that each promote other arguments, as a rotary embedding's two do, fit no
    # classes at every mix. They then promote together, as those of any entry do.
    tries = [(seen, p, False) for p in (floats, like_first, floats[:1])]
    tries += [
        (seen, floats, True),
        (unmixed, floats, False),
        (unmixed, like_first, True),
    ]
    for evidence, promoting, may_cast in tries if floats else ():
        own = [
            _result_class(
                [(d, found[place]) for d, found in evidence], promoting, floats
            )
            for place in range(len(results))
        ]
        if all(own) and (may_cast or not any(each.endswith(".dtype") for each in own)):
            chosen = {
                name: "float" if name in promoting else "param" for name in floats
            }
            return Classes(exact | chosen, own)
    return fixed


def _result_class(
    seen: Sequence[tuple[Dtypes, torch.dtype]],
    promoting: Sequence[str],
    floats: Sequence[str],
) -> str:
    """Empty if no class explains every dtype that was seen."""

    def promoted(
        given: Dtypes, names: Sequence[str], *more: torch.dtype
    ) -> torch.dtype:
        return reduce(torch.promote_types, [*(given[name] for name in names), *more])

    if all(found == promoted(given, promoting) for given, found in seen):
        return "float"
    if all(found == promoted(given, floats, torch.float32) for given, found in seen):
        return "acc"
    if len({found for _, found in seen}) == 1:
        return dtype_name(seen[0][1])
    alike = (n for n in floats if all(found == given[n] for given, found in seen))
    return next((f"{name}.dtype" for name in alike), "")
