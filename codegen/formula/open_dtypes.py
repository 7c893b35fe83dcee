"""Gives each choice of classes, and each `ScalarType`, one kind on each path."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from codegen.formula import logic
from codegen.formula.op import Shapes
from codegen.formula.values import Undecided
from codegen.ir import build
from codegen.ir.graph import Node, rewrite
from codegen.ir.nodes import DtypeIs, Present
from codegen.spec.model import Entry
from runtime.dtypes import DTYPES, members, parts


def settled(entry: Entry, shapes: Shapes, facts: Sequence[Node]) -> dict[str, str]:
    """The class that each such argument has here; "" for None. Raises `Undecided`."""
    return dict(_classes(entry, shapes, facts))


def _classes(
    entry: Entry, shapes: Shapes, facts: Sequence[Node]
) -> Iterator[tuple[str, str]]:
    for argument in entry.signature.arguments:
        name, given = argument.name.value, Present(argument.name.value)
        if argument.type not in ("Tensor", "ScalarType"):
            continue
        declared = parts(shapes.dtype_class(f"@{name}"))
        if len(declared) == 1:
            continue
        if argument.type == "ScalarType" and argument.optional:
            if logic.certain(facts, build.negate(given)):
                yield name, ""
                continue
            if not logic.certain(facts, given):
                raise Undecided(given)
        left = [p for p in declared if any(_allow(facts, name, d) for d in members(p))]
        dtypes = members(" | ".join(left or declared[:1]))
        alike = tuple(d for d in dtypes if DTYPES[d].kind == DTYPES[dtypes[-1]].kind)
        if alike != dtypes:
            raise Undecided(DtypeIs(name, alike))
        yield name, " | ".join(left or declared[:1])


def _allow(facts: Sequence[Node], name: str, dtype: str) -> bool:
    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if isinstance(node, DtypeIs) and node.name == name:
            return build.const(dtype in node.dtypes)
        return build.TRUE if node is Present(name) else build.rebuild(node, args)

    return build.FALSE not in rewrite(facts, rule)
