"""Proves simple things about uniform conditions, such as that an optional is there."""

from __future__ import annotations

from collections.abc import Sequence

from codegen.ir.build import FALSE, negate, rebuild
from codegen.ir.effort import spend
from codegen.ir.graph import Node, rewrite, walk
from codegen.ir.nodes import Apply, Choice, Const, Convert

_CONNECTIVES = {"logical_and", "logical_or", "logical_not", "eq", "ne"}
_CONNECTIVES |= {"bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"}

# A search that runs out of steps answers "possible", which is the safe side.
_STEPS = 2000


def _operands(node: Node) -> Sequence[Node]:
    """The truth values that a connective joins; nothing for an atom."""
    if isinstance(node, Choice):
        return node.args
    if not isinstance(node, Apply) or node.key not in _CONNECTIVES:
        return ()
    args = [
        arg.args[0] if isinstance(arg, Convert) and arg.kind != "bool" else arg
        for arg in node.args
    ]
    return args if all(arg.kind == "bool" for arg in args) else ()


def _evaluate(node: Node, known: dict[Node, bool | None]) -> bool | None:
    if isinstance(node, Const):
        return bool(node.value)
    values = [known.get(operand) for operand in _operands(node)]
    if not values:
        return known.get(node)
    if not isinstance(node, Apply):
        return None if values[0] is None else values[1 if values[0] else 2]
    name = node.key.rpartition("_")[2]
    if name in ("and", "or") and (name == "or") in values:
        return name == "or"
    if None in values:
        return None
    if name in ("and", "or", "not"):
        return not values[0] if name == "not" else values[0]
    return (values[0] == values[1]) == (name == "eq")


def _structure(fact: Node) -> list[Node]:
    def enter(node: Node) -> bool:
        return bool(_operands(node)) or node.kind != "bool"

    return [node for node in walk([fact], enter) if node.kind == "bool"]


def possible(facts: Sequence[Node], claim: Node) -> bool:
    """Whether `claim` can hold beside `facts`, taking comparisons as independent."""
    structures = {fact: _structure(fact) for fact in (claim, *facts)}
    relevant = dict.fromkeys(structures[claim])
    size = 0
    while size != len(relevant):
        size = len(relevant)
        spend(len(structures))
        for structure in structures.values():
            if any(node in relevant for node in structure):
                relevant.update(dict.fromkeys(structure))
    goals = [fact for fact in structures if fact in relevant]
    atoms = [
        node for node in relevant if not isinstance(node, Const) and not _operands(node)
    ]
    pending: list[tuple[bool, ...]] = [()]
    for _ in range(_STEPS):
        if not pending:
            return False
        spend(len(relevant))
        choice = pending.pop()
        known: dict[Node, bool | None] = dict(zip(atoms, choice, strict=False))
        for node in relevant:
            known[node] = _evaluate(node, known)
        values = [known[goal] for goal in goals]
        if all(values):
            return True
        if False not in values:
            pending += [(*choice, False), (*choice, True)]
    return True


def refutes(facts: Sequence[Node], number: Node, value: Node) -> bool:
    """Whether one of `facts` fails if `number` has that constant `value`."""
    found = rewrite(facts, lambda n, args: value if n is number else rebuild(n, args))
    return FALSE in found


def certain(facts: Sequence[Node], claim: Node) -> bool:
    return not possible(facts, negate(claim))
