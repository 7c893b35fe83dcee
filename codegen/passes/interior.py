"""Finds the stretch of a line in which no index meets a border.

There range tests are true, clamps and wraps change nothing, and a load needs no check.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from codegen.ir import build
from codegen.ir.blocked_nodes import IndexSize, Narrowed, Read
from codegen.ir.graph import Names, Node, find, rewrite
from codegen.ir.nodes import Apply
from codegen.ir.ranges import Affine, affine

_FAR = 2**60


class Limit(NamedTuple):
    """In the interior, `offset + step * position` lies in [low, end)."""

    offset: Node
    step: Node
    low: Node
    end: Node


class Interior(NamedTuple):
    values: tuple[Node, ...]
    limits: tuple[Limit, ...]


def along(index: Node, lanes: str) -> Affine | None:
    """`index` as an affine form of the lanes' position, if it changes with that."""
    form = affine(index, lambda node: lanes not in node.axes)
    return form if form and form.steps else None


def find_interior(roots: Sequence[Node], lanes: str, names: Names) -> Interior | None:
    """None unless every gather along the lanes becomes a plain load there."""
    limits: dict[Limit, None] = {}
    one, lowest, highest = build.const(1), build.const(-_FAR), build.const(_FAR)

    def limited(index: Node, low: Node = lowest, end: Node = highest) -> bool:
        form = along(index, lanes)
        if form and lanes not in low.axes | end.axes:
            limits[Limit(form.offset, form.steps[lanes], low, end)] = None
            return True
        return False

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        node = build.rebuild(node, args) if args else node
        if isinstance(node, Narrowed) and along(args[0], lanes):
            return args[0]
        if not isinstance(node, Apply) or node.args[0].kind != "int":
            return node
        first, last = node.args[0], node.args[-1]
        match node.key:
            case "ge" if limited(first, low=last):
                return build.TRUE
            case "lt" if limited(first, end=last):
                return build.TRUE
            case "maximum" | "clamp_min" if limited(first, low=last):
                return first
            case "minimum" | "clamp_max" if limited(
                first, end=build.apply("add", last, one)
            ):
                return first
            case "clamp" if limited(first, node.args[1], build.apply("add", last, one)):
                return first
            case "remainder" if limited(first, build.const(0), last):
                return first
            case "abs" if limited(first, low=build.const(0)):
                return first
        return node

    values = rewrite(roots, rule, names)
    is_useful = False
    for read in find(Read, values):
        moving = [n for n, index in enumerate(read.args) if lanes in index.axes]
        if not moving:
            continue
        size = IndexSize(read.number, moving[0])
        if moving[1:] or lanes in read.own:
            return None
        if not limited(read.args[moving[0]], build.const(0), size):
            return None
        is_useful = True
    return Interior(tuple(values), tuple(limits)) if is_useful else None
