"""Writes one step of a stage as the statements of a CPU kernel."""

# mypy: disable-error-code=attr-defined
from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from codegen.emit.cpp_body import (
    ATOM,
    TYPES,
    Body,
    check_sites,
    fold_type,
    uniform_name,
)
from codegen.emit.cpp_text import number_literal
from codegen.ir import build
from codegen.ir.graph import Node, walk
from codegen.ir.kernel_nodes import Counter, Load, Loop, SlotValue
from codegen.ir.nodes import Apply, Bits, Const, Fault
from codegen.plan.describe import tensor_label
from codegen.plan.model import Effect, Stage

_OWN_NAMES = (
    "tile",
    "line",
    "i",
    "compute",
    "selected",
    "sweep",
    "Chains",
    "Match",
    "Pinned",
)


@dataclass
class Kernel:
    """The statements of one kernel, by the place where they stand in its loops."""

    name: str
    is_pass: bool
    before: list[str] = field(default_factory=list)
    line_start: list[str] = field(default_factory=list)
    body: list[str] = field(default_factory=list)
    line_end: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    # A pass takes `batch` vectors at a time where all of `usual` holds.
    batch: int = 1
    usual: list[str] = field(default_factory=lambda: ["tile.usual"])
    upcoming: list[str] = field(default_factory=list)
    # What prefetches the rows of the operand `scouted`, in a loop before the main one.
    scouting: list[str] = field(default_factory=list)
    scouted: int = 0


class KernelWriter(Body):
    def __init__(self, stage: Stage, kernel: Kernel) -> None:
        super().__init__(stage.names, _OWN_NAMES)
        self.stage, self.kernel = stage, kernel
        self.transposed = kernel.is_pass and is_transposed(stage)
        self.chains = 1
        self.turn = "i" if kernel.is_pass else "0"
        self.streams: dict[int, str] = {}
        self.declared: dict[object, str] = {}

    def declare(self, key: object, wish: str, lines: list[str], form: str) -> str:
        """Declares a variable once, as `form` with its name in place of `{}`."""
        if key not in self.declared:
            self.declared[key] = self.identifiers.new(wish)
            lines.append(form.replace("{}", self.declared[key], 1))
        return self.declared[key]

    def stream(self, number: int) -> str:
        operand = self.stage.operands[number]
        reach = f"dense<{TYPES[operand.kind]}, Real>"
        if operand.indexed or number in spanning(self.stage):
            how = "indexed" if operand.indexed else "spanning"
            storage = "Real" if operand.access == "scatter" else "Storage"
            reach = f"{how}<{TYPES[operand.kind]}, {storage}>"
        reach = "positions" if operand.access == "position" else reach
        form = f"const auto {{}} = tile.{reach}({number}, line);"
        wish = f"{self.label(number)}_at"
        self.streams[number] = self.declare(number, wish, self.kernel.line_start, form)
        return self.streams[number]

    def upcoming(self, number: int) -> str:
        type = TYPES[self.stage.operands[number].kind]
        form = f"const auto {{}} = tile.upcoming<{type}, Storage>({number}, line);"
        wish = f"next_{self.label(number)}"
        return self.declare(("upcoming", number), wish, self.kernel.line_start, form)

    def pinned(self, number: int, index: str) -> str:
        """An indexed operand, at an index that holds for the whole line."""
        form = f"const Pinned {{}}({self.stream(number)}, {index});"
        wish = f"{self.label(number)}_row"
        name = self.declare((number, index), wish, self.kernel.line_start, form)
        self.require(f"{name}.usual")
        return name

    def matched(self, node: Node) -> tuple[Node, Node] | None:
        """The position and the row's value that a comparison in a batch is between."""
        if (
            not isinstance(node, Apply)
            or node.key not in ("eq", "ne")
            or self.transposed
        ):
            return None
        position, value = sorted(node.args, key=lambda arg: type(arg).__name__)
        if self.kernel.batch == 1 or (type(position), type(value)) != (Load, SlotValue):
            return None
        is_position = self.stage.operands[position.number].access == "position"
        return (position, value) if is_position else None

    def _is_eager(self, node: Node) -> bool:
        return super()._is_eager(node) and not self.matched(node)

    def _spell(self, node: Node) -> tuple[str, int]:
        if not (pair := self.matched(node)):
            return super()._spell(node)
        positions, value = self.stream(pair[0].number), self.expression(pair[1])
        form = f"const Match {{}}({positions}, {value}, tile.vectors);"
        name = self.declare(pair, f"is_{value}", self.kernel.line_start, form)
        self.require(f"{name}.usual")
        return (
            f"{name}.at(i)" if build.applies(node, "eq") else f"(!{name}.at(i))"
        ), ATOM

    def require(self, condition: str) -> None:
        if condition not in self.kernel.usual:
            self.kernel.usual.append(condition)

    def find_rows(self, scatter: Effect) -> None:
        """Computes a transposed scatter's index once a line."""
        kernel = self.kernel
        self.lines, self.turn = kernel.line_start, "0"
        row = self.pinned(scatter.target, *self.expressions(scatter.values[1:]))
        kernel.scouting = [*kernel.line_start, f"{row}.prefetch(tile.vectors);"]
        kernel.scouted = scatter.target
        self.lines, self.turn = [], "i"

    def label(self, number: int) -> str:
        operand = self.stage.operands[number]
        places = "".join(f"_{place}" for _, place in operand.fixed)
        return (tensor_label(operand.tensor) or "position") + places

    def scalar(self, node: Node) -> str:
        if isinstance(node, Const):
            return number_literal(node.value)
        uniform = self.stage.uniforms[node.number]
        type = "bool" if node.kind == "bool" else "int64_t"
        form = f"const {type} {{}} = tile.integer({node.number});"
        wish = uniform_name(uniform, self.names)
        return self.declare(("scalar", node), wish, self.kernel.before, form)

    def leaf(self, node: Node, indices: Sequence[str]) -> str:
        type, kernel = TYPES[node.kind], self.kernel
        if isinstance(node, SlotValue) and self.transposed:
            return f"tile.slot<{type}>({node.number}, {self.turn})"
        if isinstance(node, SlotValue):
            form = f"const {type} {{}} = tile.slot<{type}>({node.number}, line);"
            return self.declare(
                node, self.stage.slots[node.number].name, kernel.line_start, form
            )
        if isinstance(node, Load):
            if self.stage.operands[node.number].access == "take":
                return "selected"
            if _is_walked(node):
                walk_call = f"walk<{self.spacing(node)}>({self.turn}, {indices[0]})"
                return f"{self.stream(node.number)}.template {walk_call}"
            by_slot = [a.__class__ for a in node.args] == [SlotValue]
            if by_slot and kernel.is_pass and not self.transposed:
                return f"{self.pinned(node.number, indices[0])}.load(i)"
            return (
                f"{self.stream(node.number)}.load({', '.join([self.turn, *indices])})"
            )
        uniform = self.stage.uniforms[node.number]
        source = {"bool": "integer", "int": "integer", "float": "real<Real>"}[node.kind]
        source = f"tile.{'bits<Real>' if isinstance(uniform, Bits) else source}({node.number})"
        source += " != 0" if node.kind == "bool" else ""
        form = f"const {type} {{}} = {source};"
        return self.declare(
            node, uniform_name(uniform, self.names), kernel.before, form
        )

    def spacing(self, load: Node) -> str:
        """How an operand of a serial loop lies when the lanes run across rows."""
        shared = set(self.stage.operands[load.number].axes).isdisjoint(self.stage.kept)
        return "Spacing::Same" if shared else "Spacing::Contiguous"

    def loop_options(self, loop: Node, count: str) -> list[str]:
        body, counter = loop.args
        found = list(walk([body]))
        loads = [n for n in found if _is_walked(n) and n.args[0] is counter]
        if not loads or any(isinstance(node, Loop) for node in found):
            return []
        tests = (
            f"{self.stream(load.number)}.template lies<{self.spacing(load)}>({count})"
            for load in loads
        )
        return [" && ".join(tests)]

    def field(self, node: SlotValue) -> str:
        return self.leaf(node, [])

    def leaf_name(self, node: Node) -> str | None:
        return self.label(node.number) if isinstance(node, Load) else None

    def check(self, fault: Fault, value: str, ok: str) -> str:
        return f"tile.check({check_sites(self.stage).index(fault)}, {value}, {ok});"

    def memory(self, number: int) -> str:
        form = f"const auto {{}} = tile.memory_of<Float>({number}, line);"
        self.require("tile.memory")
        return self.declare(("memory", number), "memory", self.kernel.line_start, form)

    def recall(self, number: int, compute: str) -> str:
        return f"{self.memory(number)}.recall(i, {compute})"

    def effect(self, effect: Effect, values: Sequence[str]) -> str:
        target, listed, kernel = effect.target, ", ".join(values), self.kernel
        if effect.action in ("count", "append", "take"):
            type = TYPES[effect.values[0].kind]
            kernel.before.append(f"auto selected = tile.selection<{type}>();")
            kernel.after.append("*tile.selected_count = selected.count;")
        match effect.action:
            case "keep":
                return f"tile.keep({target}, line, {listed});"
            case "store":
                return f"{self.stream(target)}.store({self.turn}, {listed});"
            case "scatter" if self.transposed:
                return f"{self.pinned(target, values[1])}.add(i, {values[0]});"
            case "scatter" | "spread":
                return f"{self.stream(target)}.add(i, {listed});"
            case "remember":
                return f"{self.memory(target)}.remember(i, {listed});"
            case "count":
                return f"selected.tally({listed});"
            case "append":
                return f"selected.append({listed});"
            case "take":
                return f"{self.stream(target)}.store(i, selected.take({values[1]}));"
        slot = self.stage.slots[target]
        assert slot.fold
        reduction = fold_type(slot.fold, effect.values[0].kind)
        form = f"Chains<{reduction}, {self.chains}> {{}};"
        name = self.declare(("total", target), slot.name, kernel.line_start, form)
        kernel.line_end.append(f"tile.finish({target}, line, {name}.merged());")
        return f"{name}.add(i, {listed});"


def _is_walked(node: Node) -> bool:
    """Whether it is a load at the counter of a serial loop."""
    return isinstance(node, Load) and [type(arg) for arg in node.args] == [Counter]


def spanning(stage: Stage) -> list[int]:
    space = {*stage.kept, *stage.looped}
    return [
        number
        for number, operand in enumerate(stage.operands)
        if operand.access in ("read", "write") and not operand.indexed
        if set(operand.axes) == space
    ]


def is_transposed(stage: Stage) -> bool:
    """Whether it scatters whole rows: there is one index, which all of them share."""
    if stage.kind != "scatter" or not stage.kept:
        return False
    _, *indices = stage.passes[0][0].values
    used = list(walk(indices))
    axes = {
        a for n in used if isinstance(n, Load) for a in stage.operands[n.number].axes
    }
    by_row = not axes.isdisjoint(stage.kept) or any(
        isinstance(n, SlotValue) for n in used
    )
    return len(indices) == 1 and not by_row
