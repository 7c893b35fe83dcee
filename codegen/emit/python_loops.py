"""Spells a `Sweep` as a Python loop, which keeps its states in a list."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from codegen.emit.python_body import ATOM, Value
from codegen.emit.python_scalars import with_plain_scalars
from codegen.emit.python_tensors import TensorBody
from codegen.emit.python_text import tuple_of
from codegen.ir.graph import Names, Node, node_kind, rewrite
from codegen.ir.nodes import Position, Size, Tensor
from codegen.ops.access import Gather
from codegen.ops.sweep import Carried, Carry, Sweep, open_nodes


@node_kind
class PythonLoop(Sweep):
    """After the first values, its operands are those that `inputs` stand for in `updates`."""

    axis: str
    reverse: bool
    variables: tuple[Carried, ...]
    inputs: tuple[Carried, ...]
    updates: tuple[Node, ...]
    args: tuple[Node, ...]

    if TYPE_CHECKING:  # It would else take the fields in its base's order.

        def __init__(
            self,
            axis: str,
            reverse: bool,
            variables: tuple[Carried, ...],
            inputs: tuple[Carried, ...],
            updates: tuple[Node, ...],
            args: tuple[Node, ...],
        ) -> None: ...

    @property
    def label(self) -> str:
        return "states"

    def in_torch(self, body: TensorBody, args: Sequence[Value]) -> Value:
        count, axis = len(self.variables), self.axis
        states = body.variables.new("states")
        body.lines.append(f"{states} = [{self._state(body, args[:count])}]")
        outer = {
            node: body.named(value, node.name.partition(" ")[2])
            for node, value in zip(self.inputs, args[count:], strict=True)
        }
        sliced = [node for node in self.inputs if node.axis and axis in node.axes]
        listed = [body.as_tensor(outer[node], node).text for node in sliced]
        steps = body.method(
            "steps", repr(axis), *listed, *["reverse=True"] * self.reverse
        )
        given = dict[Node, Value](outer.items())
        for node in sliced:
            name = body.variables.new(f"{outer[node].text}_now")
            given[node] = Value(name, ATOM, True, outer[node].full | {axis}, False)
        targets = tuple_of(given[node].text for node in sliced) if sliced else "_"
        with body.block(f"for {targets} in {steps}:"):
            for node in self.variables:
                given[node] = Value(
                    body.variables.new(node.name), ATOM, True, node.axes
                )
            carried = tuple_of(given[node].text for node in self.variables)
            body.lines.append(f"{carried} = {states}[-1]")
            state = self._state(body, body.evaluate_apart(self.updates, given))
            body.lines.append(f"{states}.append({state})")
        return Value(states)

    def _state(self, body: TensorBody, values: Sequence[Value]) -> str:
        pairs = zip(values, self.variables, strict=True)
        return tuple_of(
            body.expanded(x, v, v.axes - {self.axis}).text for x, v in pairs
        )


def as_python_loop(sweep: Sweep, names: Names) -> PythonLoop:
    """As in a loop by hand, each step computes all that does not look along the axis."""
    body, inputs = open_nodes(sweep.steps), dict[Carried, Node]()
    numbers: dict[Node, int] = {}

    def is_input(node: Node) -> bool:
        is_whole = sweep.axis in node.looks_along and not isinstance(node, Size)
        is_given = is_whole or isinstance(node, Tensor | Position | Carry)
        return is_given and node not in body

    def placeholder(node: Node, axis: str) -> Node:
        """One with no axis is not sliced."""
        wish = names.get(node) or node.tensor_read or "value"
        name = f"{numbers.setdefault(node, len(numbers))} {wish}"
        inputs[made := Carried(name, axis, node.kind, node.axes)] = node
        return made

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if is_input(node):
            return placeholder(node, sweep.axis)
        if isinstance(node, Gather) and sweep.axis in node.indexed:
            args = (placeholder(node.args[0], ""), *args[1:])
        return node.with_args(args)

    updates = rewrite(sweep.steps, rule, names, lambda node: not is_input(node))
    updates = with_plain_scalars(updates, names)
    read = open_nodes(updates)
    used = {own: given for own, given in inputs.items() if own in read}
    operands = (*sweep.starts, *used.values())
    return PythonLoop(
        sweep.axis,
        sweep.reverse,
        sweep.variables,
        tuple(used),
        tuple(updates),
        operands,
    )
