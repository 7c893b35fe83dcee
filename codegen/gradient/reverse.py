"""Reverse-mode differentiation of an expanded graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from codegen.formula import nodes
from codegen.formula.graph import Node, walk
from codegen.gradient.rules import Flow, flows, inputs
from codegen.gradient.sums import ZERO, sum_over


class _Part(NamedTuple):
    """A share of a gradient that counts only where all of `guards` hold.

    Guards are applied as late as possible. Applied early, their zeros would be
    multiplied by whatever an arm that was not taken holds, NaN included.
    """

    value: Node
    guards: tuple[Node, ...]

    def applying(self, now: Iterable[Node]) -> _Part:
        now = list(now)
        value = nodes.branch(nodes.all_of(now), self.value, ZERO)
        return _Part(value, tuple(g for g in self.guards if g not in now))


def connected(root: Node) -> set[Node]:
    """The nodes that a gradient of `root` reaches, though it may be zero."""
    reached = {root}
    for node in reversed(list(walk([root]))):
        if node in reached:
            reached.update(inputs(node))
    return reached


def _total(parts: Sequence[_Part]) -> _Part:
    shared = tuple(g for g in parts[0].guards if all(g in p.guards for p in parts))
    values = [p.applying(g for g in p.guards if g not in shared).value for p in parts]
    total, *rest = [value for value in values if value is not ZERO] or [ZERO]
    for value in rest:
        total = nodes.apply("add", total, value)
    return _Part(total, shared)


def differentiate(seeds: Sequence[Flow], leaves: Sequence[Node]) -> dict[Node, Node]:
    order = list(walk(seed.target for seed in seeds))
    active = set(leaves)
    for node in order:
        if not active.isdisjoint(inputs(node)):
            active.add(node)
    parts: dict[Node, list[_Part]] = {}

    def send(flow: Flow, guards: tuple[Node, ...]) -> None:
        if flow.target not in active:
            return
        if flow.only_if is not nodes.TRUE and flow.only_if not in guards:
            guards = (*guards, flow.only_if)
        summed = flow.space - flow.target.axes
        part = _Part(flow.value, guards).applying(g for g in guards if g.axes & summed)
        share = part._replace(value=sum_over(part.value, summed))
        parts.setdefault(flow.target, []).append(share)

    for seed in seeds:
        send(seed, ())
    found = dict.fromkeys(leaves, ZERO)
    for node in reversed(order):
        if node not in parts:
            continue
        part = _total(parts.pop(node))
        if node in found:
            found[node] = part.applying(part.guards).value
            continue
        if node.op in ("index", "scatter"):
            part = part.applying(g for g in part.guards if g.axes)
        for flow in flows(node, part.value):
            send(flow, part.guards)
    return found
