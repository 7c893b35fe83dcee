"""Turns a stage's steps back into one graph, whose folds are loops inside an element."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from codegen.formula.op import Shapes
from codegen.ir.blocked_nodes import Folded, Read
from codegen.ir.graph import Axes, Names, Node, Rule, rewrite, walk
from codegen.ir.kernel_nodes import Counter, Load, Loop, Recall, SlotValue
from codegen.ir.nodes import Apply, Position
from codegen.ir.ranges import Affine, affine
from codegen.plan.model import Effect, Stage


@dataclass(frozen=True)
class Unfolded:
    """Its effects are the stage's stores and scatters."""

    by_row: tuple[Effect, ...]
    by_element: tuple[Effect, ...]
    names: Names
    # The length of each serial loop, outermost first.
    counts: Mapping[str, Node]

    @property
    def roots(self) -> list[Node]:
        return [v for effect in (*self.by_row, *self.by_element) for v in effect.values]

    def mapped(self, change: Callable[[Sequence[Node]], Iterable[Node]]) -> Unfolded:
        new = iter(change(self.roots))

        def changed(effects: Iterable[Effect]) -> tuple[Effect, ...]:
            return tuple(
                replace(e, values=tuple(next(new) for _ in e.values)) for e in effects
            )

        by_row = changed(self.by_row)
        return replace(self, by_row=by_row, by_element=changed(self.by_element))

    def rewritten(self, rule: Rule) -> Unfolded:
        return self.mapped(lambda roots: rewrite(roots, rule, self.names))


def unfold(stage: Stage, shapes: Shapes) -> Unfolded:
    """The stage's folds must each have one result."""
    names, slots = dict(stage.names), dict[int, Node]()
    counters: dict[Counter, str] = {}

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        match node:
            case SlotValue():
                return slots[node.number]
            case Recall():
                return args[0]
            case Counter():
                return Position((counters.setdefault(node, f"loop {len(counters)}"),))
            case Loop():
                return Folded(
                    node.fold, (*args[1].axes,), args[: 1 + node.fold.locates]
                )
            case Load():
                operand = stage.operands[node.number]
                forms = [shapes.axes[axis].form for axis in operand.axes]
                if operand.access == "position" and forms == ["one"]:
                    return Position(operand.axes)
                return Read(node.number, node.kind, frozenset(operand.axes), args)
        return node.with_args(args)

    def stores(step: Iterable[Effect]) -> Iterator[Effect]:
        for effect in step:
            values = tuple(rewrite(effect.values, rule, names))
            if effect.action in ("store", "scatter"):
                yield replace(effect, values=values)
            elif effect.action != "remember":
                slot = stage.slots[effect.target]
                value = (
                    Folded(slot.fold, stage.looped, values) if slot.fold else values[0]
                )
                slots[effect.target] = value
                if slot.fold:
                    names.setdefault(value, slot.name)

    by_row, by_element = list[Effect](), list[Effect]()
    for number, row in enumerate(stage.rows):
        by_row += stores(row)
        by_element += stores(stage.passes[number] if number < len(stage.passes) else ())
    ordered = sorted(counters, key=lambda counter: -counter.depth)
    counts = {counters[counter]: counter.args[0] for counter in ordered}
    return Unfolded(tuple(by_row), tuple(by_element), names, counts)


def linear_form(node: Node) -> Affine | None:
    """`node` as an affine form of several loops, with steps that the host knows."""
    if node.kind != "int" or len(node.axes) < 2 or not isinstance(node, Apply):
        return None
    form = affine(node, lambda each: not each.axes)
    if form is None or any(isinstance(n, Read) for n in walk(form.steps.values())):
        return None
    return form


def windows(indices: Iterable[Node]) -> list[Axes]:
    """The axes of each affine form that these indices are made from."""
    found = walk(indices, lambda node: not linear_form(node))
    return [node.axes for node in found if linear_form(node)]
