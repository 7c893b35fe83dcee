"""Finds the rule for one of torch's ops by the op's name and the names of its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
# The recorder takes a result's dtype from torch, and a formula has no use for the rest.
_PLACEMENT = frozenset(
    "dtype layout device pin_memory memory_format non_blocking copy implicit".split()
)


@dataclass(frozen=True)
class Rule:
    """A composite takes tensors and calls torch. Any other takes a `Space` and `Value`s."""

    function: Callable[..., Any]
    parameters: frozenset[str]
    required: frozenset[str]
    takes_all: bool
    is_composite: bool
    # Whether its tensors may be an `x[mask]`.
    takes_selections: bool

    def fits(self, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> bool:
        others = given.keys() - self.parameters - _PLACEMENT
        is_usual = all(n in defaults and given[n] == defaults[n] for n in others)
        return self.required <= given.keys() and (self.takes_all or is_usual)

    def pick(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if self.takes_all:
            return {n: v for n, v in given.items() if n not in _PLACEMENT}
        return {n: v for n, v in given.items() if n in self.parameters}


RULES: dict[str, list[Rule]] = {}


def rule(
    names: str, *, composite: bool = False, selections: bool = False
) -> Callable[[Function], Function]:
    """The function's parameters have the schema's names, with `input` for `self`."""

    def register(function: Function) -> Function:
        every = list(inspect.signature(function).parameters.values())
        named = [p for p in every[0 if composite else 1 :] if p.kind != p.VAR_KEYWORD]
        made = Rule(
            function,
            frozenset(p.name for p in named),
            frozenset(p.name for p in named if p.default is p.empty),
            takes_all=every[-1].kind == every[-1].VAR_KEYWORD,
            is_composite=composite,
            takes_selections=selections,
        )
        for name in names.split():
            RULES.setdefault(name, []).append(made)
        return function

    return register


def composite(names: str) -> Callable[[Function], Function]:
    return rule(names, composite=True)


def find_rule(
    name: str, given: Mapping[str, Any], defaults: Mapping[str, Any]
) -> Rule | None:
    return next((r for r in RULES.get(name, ()) if r.fits(given, defaults)), None)
