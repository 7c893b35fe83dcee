"""The variables through which a blocked CPU kernel reaches its operands in a tile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from codegen.emit.cpp_body import TYPES
from codegen.emit.cpp_text import Identifiers
from codegen.ir.blocked_nodes import Fetch, Read
from codegen.ir.graph import walk
from codegen.passes.schedule_blocked import Blocked
from codegen.passes.small_integers import SmallIntegers
from codegen.plan.describe import tensor_label
from codegen.plan.model import Operand


class Local(NamedTuple):
    name: str
    type: str
    source: str


class View(NamedTuple):
    """`type` is that of its vectors, and `declared` a class of opmill/cpu/blocked/."""

    name: str
    type: str
    by_lanes: bool
    declared: str
    numbers: tuple[int, ...]

    def call(self, method: str, constants: Sequence[object] | None, *args: str) -> str:
        if constants is not None:
            method = f"template {method}<{', '.join(map(str, constants))}>"
        return f"{self.name}.{method}({', '.join(args)})"


def operand_label(operand: Operand) -> str:
    places = "".join(f"_{place}" for _, place in operand.fixed)
    return (tensor_label(operand.tensor) or "position") + places


class Views:
    def __init__(
        self, kernel: Blocked, integers: SmallIntegers, identifiers: Identifiers
    ) -> None:
        self.kernel, self.integers, self.identifiers = kernel, integers, identifiers
        loads = (n for n in walk(kernel.roots) if isinstance(n, Read | Fetch))
        self._small = {load.number for load in loads if load in integers.small}
        stores = (*kernel.graph.by_row, *kernel.graph.by_element)
        narrow = {
            e.target
            for e in stores
            if e.action == "store" and e.values[0] in integers.small
        }
        self._small |= {
            n for n in narrow if narrow.issuperset(kernel.groups.get(n, ()))
        }
        self._used: dict[int, View] = {}

    def take(self) -> list[View]:
        """Those that were asked for since the last call."""
        used, self._used = self._used, {}
        return list(used.values())

    def label(self, number: int) -> str:
        return operand_label(self.kernel.stage.operands[number])

    def axes(self, number: int) -> list[str]:
        """The loops that it moves with, besides the lanes'."""
        own = self.kernel.stage.operands[number].axes
        return [axis for axis, n in self.kernel.numbers.items() if n and axis in own]

    def of(self, number: int) -> View:
        members = self.kernel.groups.get(number, (number,))
        if members[0] not in self._used:
            self._used[members[0]] = self._view(members)
        return self._used[members[0]]

    def _view(self, members: tuple[int, ...]) -> View:
        kernel, number = self.kernel, members[0]
        operand = kernel.stage.operands[number]
        type = "Small" if number in self._small else TYPES[operand.kind]
        by_lanes = kernel.loops.lanes in operand.axes or operand.access == "scatter"
        own: list[object] = [type, f"shape[{number}]"]
        if operand.access == "position":
            name, own = "Offsets", []
        elif (
            len(operand.indexed) == 1 and not operand.axes and operand.access == "read"
        ):
            name = "Lookup"
        elif operand.indexed:
            name = "Target" if operand.access == "scatter" else "Indexed"
            own.append(len(operand.indexed))
        elif by_lanes:
            name = "Direct"
            own.append(self._use(members))
        else:
            name = "Scalars"
        own += (kernel.numbers[axis] for axis in self.axes(number))
        label = (
            self.label(number) if len(members) == 1 else tensor_label(operand.tensor)
        )
        variable = self.identifiers.new(f"{label}_tile")
        return View(
            variable, type, by_lanes, f"{name}<{', '.join(map(str, own))}>", members[:2]
        )

    def _use(self, members: tuple[int, ...]) -> str:
        kernel, number = self.kernel, members[0]
        fields = [
            f".loads = {str(kernel.stage.operands[number].access == 'read').lower()}"
        ]
        end = kernel.ends.get(number, "")
        if len(members) > 1:
            fields += [f".members = {len(members)}", f".length = {len(members)}"]
        elif end in kernel.fixed:
            fields.append(f".length = {kernel.fixed[end]}")
        elif end in kernel.loops.keyed:
            fields.append(f".length = shape.size({kernel.numbers[end]})")
        return f"Use{{{', '.join(fields)}}}"
