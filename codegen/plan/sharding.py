"""Which axes an op can be cut along, with each piece computed by itself."""

from __future__ import annotations

from codegen.formula.op import Decision, Op, Path
from codegen.formula.sizes import sizing_arguments
from codegen.ir.graph import Node, walk
from codegen.ops.draw import Draw


def independent_axes(op: Op, path: Path) -> tuple[str, ...]:
    """The axes that every result and write keeps, and that nothing looks along.

    A piece sees its own size, so an axis whose size a formula or a check reads is not
    among them. Nor is any axis of a hand-written kernel with no formula to go by.
    """
    if not op.entry.compute or any(result.mask for result in path.results):
        return ()
    roots = [result.value for result in path.results if result.value]
    roots += path.writes.values()
    roots += [each.condition for each in (*op.requirements, *path.requirements)]
    roots += [*(tie.size for tie in op.ties), *_conditions(op.decision)]
    entangled = {tie.axis for tie in op.ties}
    # A piece of size 1 would look as if it were not broadcast.
    entangled.update(op.shapes.dots if path.narrowed else ())
    entangled |= sizing_arguments(op.entry)
    # Each piece draws from a seed of its own, so it may count its own positions.
    for node in walk(roots, lambda node: not isinstance(node, Draw)):
        entangled.update(node.looks_along)
    types = [result.type for result in path.results if result.value]
    types += [op.shapes.arguments[name] for name in path.writes]
    return tuple(
        axis
        for axis in op.shapes.axes
        if axis not in entangled and types and all(axis in t.axes for t in types)
    )


def _conditions(decision: Decision | int) -> list[Node]:
    if isinstance(decision, int):
        return []
    arms = _conditions(decision.then) + _conditions(decision.otherwise)
    return [decision.condition, *arms]
