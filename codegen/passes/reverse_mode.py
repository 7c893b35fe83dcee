"""Reverse-mode differentiation of an expanded graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, assert_never

from codegen.formula import snippets
from codegen.ir import build
from codegen.ir.build import ZERO
from codegen.ir.graph import Node, walk
from codegen.ir.kernel_nodes import KernelValue
from codegen.ir.nodes import (
    Apply,
    Bits,
    Broadcast,
    CallValue,
    Cast,
    Check,
    Choice,
    Const,
    Convert,
    Detach,
    Hold,
    Position,
    Tensor,
    Where,
)
from codegen.ir.structural import (
    Component,
    Compound,
    Differentiable,
    Flow,
    Structural,
    closed,
)
from codegen.ops.sums import sum_over

_WITHOUT_INPUTS = Const | CallValue | Tensor | Position | Convert | Bits | Detach | Hold
_NOT_EXPANDED = Broadcast | Check | Structural | KernelValue


class _Part(NamedTuple):
    """A share of a gradient that counts only where all of `guards` hold.

    Guards are applied as late as possible. Applied early, their zeros would be
    multiplied by whatever an arm that was not taken holds, NaN included.
    """

    value: Node
    guards: tuple[Node, ...]

    def applying(self, now: Iterable[Node]) -> _Part:
        now = list(now)
        value = build.branch(build.all_of(now), self.value, ZERO)
        return _Part(value, self.given(*now).guards)

    def given(self, *holding: Node) -> _Part:
        return _Part(self.value, tuple(g for g in self.guards if g not in holding))


def inputs(node: Node) -> tuple[Node, ...]:
    """The arguments that autograd would connect `node` to."""
    if node.kind != "float" or isinstance(node, Detach | Hold):
        return ()
    return tuple(arg for arg in node.args if arg.kind == "float" and not arg.uniform)


def flows(node: Node, grad: Node) -> Iterator[Flow]:
    args, space = node.args, node.axes
    node = closed(node)
    match node:
        case Differentiable():
            yield from node.gradient(grad)
        case Apply():
            operands = dict(zip(node.primitive.operands, args, strict=True))
            for name, text in node.primitive.derivatives.items():
                if not operands[name].uniform:
                    values = {**operands, "grad": grad, "result": node}
                    share = build.convert(snippets.evaluate(text, values), "float")
                    yield Flow(operands[name], share, space)
        case Where():
            yield Flow(args[1], build.where(args[0], grad, ZERO), space)
            yield Flow(args[2], build.where(args[0], ZERO, grad), space)
        case Choice():
            yield Flow(args[1], grad, space, args[0])
            yield Flow(args[2], grad, space, build.negate(args[0]))
        case Cast():
            yield Flow(args[0], grad, space)
        case _:
            if isinstance(node, _WITHOUT_INPUTS | _NOT_EXPANDED):
                raise AssertionError(f"{node} has no derivative")
            assert_never(node)


def connected(root: Node) -> set[Node]:
    """The nodes that a gradient of `root` reaches, though it may be zero."""
    reached = {root}
    for node in reversed(list(walk([root]))):
        if node in reached:
            reached.update(inputs(node))
    return reached


def _total(parts: Sequence[_Part]) -> _Part:
    shared = tuple(g for g in parts[0].guards if all(g in p.guards for p in parts))
    return _Part(_added([part.given(*shared) for part in parts]), shared)


def _added(parts: Sequence[_Part]) -> Node:
    """Shares from both arms of an `if` become one choice, which needs their source once."""
    guards = [guard for part in parts for guard in part.guards if guard.uniform]
    test = next((g for g in guards if build.negate(g) in guards), None)
    if test is not None:
        sides = test, build.negate(test)
        arms = ([p.given(side) for p in parts if side in p.guards] for side in sides)
        both = _Part(build.branch(test, *map(_added, arms)), ())
        return _added([both, *(p for p in parts if set(sides).isdisjoint(p.guards))])
    values = [part.applying(part.guards).value for part in parts]
    total, *rest = [value for value in values if value is not ZERO] or [ZERO]
    for value in rest:
        total = build.apply("add", total, value)
    return total


def backpropagate(seeds: Sequence[Flow], leaves: Sequence[Node]) -> dict[Node, Node]:
    order = list(walk(seed.target for seed in seeds))
    active = set(leaves)
    for node in order:
        if not active.isdisjoint(inputs(node)):
            active.add(node)
    parts: dict[Node, list[_Part]] = {}

    def send(flow: Flow, guards: tuple[Node, ...]) -> None:
        if flow.target not in active:
            return
        if flow.only_if is not build.TRUE and flow.only_if not in guards:
            guards = (*guards, flow.only_if)
        summed = flow.space - flow.target.axes
        part = _Part(flow.value, guards).applying(g for g in guards if g.axes & summed)
        share = part._replace(value=sum_over(part.value, summed))
        parts.setdefault(flow.target, []).append(share)

    for seed in seeds:
        send(seed, ())
    found = dict.fromkeys(leaves, ZERO)
    components: dict[Node, dict[Node, Node]] = {}
    for node in reversed(order):
        if isinstance(node, Compound) and node in components:
            for flow in node.gradients(components[node], backpropagate):
                send(flow, ())
        if node not in parts:
            continue
        part = _total(parts.pop(node))
        if node in found:
            found[node] = part.applying(part.guards).value
            continue
        if isinstance(node, Component):
            components.setdefault(node.args[0], {})[node] = part.applying(
                part.guards
            ).value
            continue
        if isinstance(node, Differentiable) and not node.keeps_positions:
            part = part.applying(g for g in part.guards if g.axes)
        for flow in flows(node, part.value):
            send(flow, part.guards)
    return found
