"""Finds the values of a stage that may be a little off, if its results round to 16 bits.

Such a value reaches only those results, and only through smooth arithmetic. It never
decides a comparison, a rounding or an extreme, and no other stage reads it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import IntEnum

from codegen.ir.folds import SUM
from codegen.ir.graph import Node, walk
from codegen.ir.kernel_nodes import Recall, SlotValue
from codegen.ir.nodes import Apply, Choice, Const
from codegen.ir.primitive import Typing
from codegen.plan.model import Effect, Stage

# They pass on a relative error, and the first also one that is small beside the terms.
_SCALING = ("mul", "neg", "abs")
_INVERTING = ("reciprocal", "sqrt", "rsqrt")
_DIVIDING = ("div", "_divide_by")
_ADDING = ("add", "sub")


class Error(IntEnum):
    """The error that a value may have."""

    NONE = 0
    # Small beside the value itself, as a divisor needs.
    RELATIVE = 1
    # Small beside the terms of a sum that cancels.
    ABSOLUTE = 2


def tolerant_nodes(stage: Stage, rounded: Collection[int]) -> frozenset[Node]:
    """`rounded` are the operands that are results, and not read by any later stage."""
    allowed: dict[Node, Error] = {}
    of_slot: dict[int, Error] = {}

    def limit(node: Node, error: Error) -> None:
        allowed[node] = min(allowed.get(node, error), error)

    def of_effect(effect: Effect) -> Error:
        if effect.action == "store":
            return Error.ABSOLUTE if effect.target in rounded else Error.NONE
        own = of_slot.get(effect.target, Error.NONE)
        if effect.action == "accumulate" and stage.slots[effect.target].fold is SUM:
            return _of_terms(own, effect.values)
        return own if effect.action == "keep" else Error.NONE

    steps = [s for pair in zip(stage.rows, stage.passes) for s in pair]
    for step in reversed([*steps, stage.rows[-1]]):
        effects = [effect for effect in step if effect.action != "remember"]
        for effect in effects:
            for value in effect.values:
                limit(value, of_effect(effect))
        for node in reversed(list(walk(v for e in effects for v in e.values))):
            own = allowed[node]
            if isinstance(node, SlotValue):
                of_slot[node.number] = min(of_slot.get(node.number, own), own)
            for arg, error in zip(node.args, _of_operands(node, own), strict=True):
                limit(arg, error)
    return frozenset(n for n, error in allowed.items() if error and n.kind == "float")


def _of_operands(node: Node, own: Error) -> list[Error]:
    relative = min(own, Error.RELATIVE)
    if isinstance(node, Choice):
        return [Error.NONE, own, own]
    key = node.key if isinstance(node, Apply) else None
    if isinstance(node, Recall) or key in _SCALING:
        return [own] * len(node.args)
    if key in _INVERTING:
        return [relative]
    if key in _DIVIDING:
        return [own, *[relative] * (len(node.args) - 1)]
    if key in _ADDING and (key == "add" or own is not Error.RELATIVE):
        return [_of_terms(own, node.args)] * 2
    if isinstance(node, Apply) and node.primitive.typing is Typing.COMPARE:
        # A relative error changes no sign.
        if any(isinstance(arg, Const) and arg.value == 0 for arg in node.args):
            return [Error.RELATIVE] * 2
    return [Error.NONE] * len(node.args)


def _of_terms(of_sum: Error, terms: Sequence[Node]) -> Error:
    cancels = of_sum is Error.RELATIVE and not all(map(_is_never_negative, terms))
    return Error.NONE if cancels else of_sum


def _is_never_negative(node: Node, depth: int = 4) -> bool:
    if isinstance(node, Const):
        return node.value >= 0
    if isinstance(node, Apply) and node.key in ("exp", "sigmoid", "abs", "sqrt"):
        return True
    keeps_sign = isinstance(node, Choice | Recall) or (
        isinstance(node, Apply) and node.key in ("add", "mul", "div")
    )
    parts = node.args[1:] if isinstance(node, Choice) else node.args
    return (
        keeps_sign
        and depth > 0
        and all(_is_never_negative(p, depth - 1) for p in parts)
    )
