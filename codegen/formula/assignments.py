"""What each line of a formula assigns, for `opmill run`.

Checking a formula only notes the values. Every node that showing them needs is built
later, so that it counts against no limit.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from codegen.errors import Location
from codegen.formula import segments
from codegen.formula.values import Maybe, Value
from codegen.ir.graph import Node
from codegen.ops.sweep import Sweep

if TYPE_CHECKING:
    from codegen.formula.expressions import Evaluator
    from codegen.formula.scope import Scope


class Steps(NamedTuple):
    """A loop. `lifted` and `sweep` turn the values of one step into those of all."""

    axis: str
    reverse: bool
    lifted: Callable[[Sequence[Node]], list[Node]]
    sweep: Sweep | None


class Assignment(NamedTuple):
    """It happens in the calls for which all of `conditions` hold."""

    name: str
    at: Location
    value: Node
    conditions: tuple[Node, ...]
    steps: Steps | None = None


def note(evaluator: Evaluator, target: ast.expr, value: Value) -> None:
    """Of a local, or of a loop's `y[t]`."""
    scope = evaluator.scope
    if scope.loop and scope.loop.is_trial:
        return
    conditions = tuple(scope.guards)
    if isinstance(value, Maybe):
        conditions, value = (*conditions, value.given), value.node
    if isinstance(value, Node):
        name, at = ast.unparse(target), evaluator.source.locate(target)
        scope.assignments.append(Assignment(name, at, value, conditions))


def note_loop(scope: Scope, first: int, steps: Steps) -> None:
    """The assignments from `first` on were in the body of a loop."""
    noted = scope.assignments[first:]
    scope.assignments[first:] = [each._replace(steps=steps) for each in noted]


def finished(scope: Scope) -> list[Assignment]:
    """In order. A value in a loop has the loop's axis, and holds every step."""
    found = []
    for each in scope.assignments:
        value = each.value
        if steps := each.steps:
            values = steps.lifted([value])
            (value,) = steps.sweep.outside(values) if steps.sweep else values
            value = scope.met(value)
        # Outside every segment a value may be anything, and nothing reads it.
        value = segments.zero_outside(scope, value, value.axes)
        (value,) = segments.with_zeros_outside(scope, [value])
        found.append(each._replace(value=value))
    return found
