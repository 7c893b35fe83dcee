"""Writes the statements of a routine, for either back end. templates/routine.j2 has its loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeGuard

from codegen.emit.cpp_body import (
    ATOM,
    SCALARS,
    TYPES,
    check_sites,
    fold_name,
    generic_name,
    uniform_name,
)
from codegen.emit.cpu_values import CpuBody
from codegen.emit.cuda_steps import device_check, device_message
from codegen.formula.op import Op
from codegen.ir import build
from codegen.ir.blocked_nodes import Read
from codegen.ir.graph import Node, axes_of, find, walk
from codegen.ir.kernel_nodes import Buffered, Uniform, free_counters
from codegen.ir.nodes import Apply, Check, Const, Fault, Present
from codegen.passes.differentiate import unchecked
from codegen.passes.small_integers import SmallIntegers, routine_integers
from codegen.plan.costs import own_cost
from codegen.plan.model import Operand, Stage
from codegen.plan.routine_model import Folding, Pass, Put

# What the templates declare or call.
_OWN_NAMES = """
    launch tile lanes span k arguments cuda routine require from_bits share_routine name
    """.split()
# Passes of up to so many instructions take eight vectors at once on a CPU, and the others four.
_LIGHT_PASS = 6


@dataclass
class Section:
    """Statements before a loop over the `k` of a group, in it, and after it."""

    guard: str | None = None
    before: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)


class FoldView(NamedTuple):
    type: str
    total: str
    part: str


@dataclass
class PassView:
    # What is the same throughout the pass.
    hoisted: Section
    # Each with its number. The last one is cut into spans.
    loops: list[tuple[str, int]]
    folds: list[FoldView] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    results: list[str] = field(default_factory=list)


class RoutineWriter(CpuBody):
    """With `across`, the lanes lie across the rows along that axis. On CUDA a vector is one value."""

    def __init__(
        self, stage: Stage, op: Op, across: str | None, on_cuda: bool = False
    ) -> None:
        assert stage.routine
        integers = SmallIntegers(stage, op) if on_cuda else routine_integers(stage, op)
        super().__init__(stage, integers, stage.names, _OWN_NAMES)
        self.routine, self.op, self.across, self.on_cuda = (
            stage.routine,
            op,
            across,
            on_cuda,
        )
        new, routine = self.identifiers.new, stage.routine
        self.uniforms = [new(uniform_name(u, stage.names)) for u in stage.uniforms]
        self.tensors = [new(f"{_stem(operand)}_tensor") for operand in stage.operands]
        self.counters = {axis: new(axis.lower()) for axis in stage.looped}
        # For each operand, the loops along which whole groups of it move.
        self._packed = [0] * len(stage.operands)
        self._used: set[int] = set()
        self.lanes, self._checks_lanes = across, False
        self._count(root for each in routine.passes for root in each.roots)

        self.keys = [self._variable(key) for key in routine.keys]
        self.item_lines, self.lines = self.lines, []
        self.passes = [self._pass(each) for each in routine.passes]
        self.fills = [
            (
                self.scalar(put.guard),
                self.tensors[put.operand],
                self.as_type(put.outside, SCALARS[put.value.kind])[0],
            )
            for put in routine.puts
            if put.outside
        ]

    @property
    def declared(self) -> list[tuple[str, str]]:
        """The type and the name of each tensor that a statement uses."""
        how = {
            put.operand: put.combine
            for put in self.routine.puts
            if put.combine != "Set"
        }
        return [
            (
                f"Tile, {SCALARS[operand.kind]}, {n}"
                + (f", Combine::{how[n]}" if n in how else ""),
                self.tensors[n],
            )
            for n, operand in enumerate(self.stage.operands)
            if n in self._used
        ]

    def known(self, number: int) -> str | None:
        """What an instance's key says of that uniform."""
        node, operands = self.stage.uniforms[number], enumerate(self.stage.operands)
        own = (
            n
            for n, each in operands
            if isinstance(node, Present) and each.tensor == node.name
        )
        return next((f"routine::is_present<Instance, {n}>(launch)" for n in own), None)

    @property
    def shape(self) -> dict[str, object]:
        """The fields of `routine::Shape`."""
        routine, is_write = self.routine, self.stage.kind == "write"
        looping = [each for each in routine.passes if each.axes]
        folds = [folding for each in looping for folding in each.folds]
        cost = sum(_cost(each, self.across) for each in routine.passes)
        fields = {
            "loops": len(routine.loops),
            "cost": cost,
            "widest": (
                8
                if self.across and looping and cost <= _LIGHT_PASS * len(looping)
                else 4
            ),
            "across": bool(self.across),
            "along": bin(
                1
                if self.across
                else sum({1 << routine.loops.index(p.axes[-1], 1) for p in looping})
            ),
            "updates": any(put.combine != "Set" for put in routine.puts),
            "collides": is_write and bool(routine.items),
            "lanes_collide": is_write and self.across in routine.items,
            "is_keyed": bool(routine.keys),
            "by_segments": self.stage.kind == "segments",
            "passes": len(looping),
            "ends_in_folds": bool(looping and looping[-1].folds),
            "fields": max(
                [0, *(sum(len(f.fold.identity) for f in p.folds) for p in looping)]
            ),
            "folds_integers": any(
                f.fold.integers or f.inputs[0].kind == "int" for f in folds
            ),
            "packed": f"{{{', '.join(map(bin, self._packed))}}}",
        }
        return {name: str(value).lower() for name, value in fields.items()}

    @property
    def offsets_check(self) -> str:
        """On CUDA a statement, and on the CPU the number of the check."""
        check = self.routine.offsets_check
        assert isinstance(check, Check)
        if self.on_cuda:
            return device_check(
                self.op.entry.signature.name, check.fault, "tile.has_valid_bounds()"
            )
        return str(check_sites(self.stage).index(check.fault))

    # Passes

    def _pass(self, own: Pass) -> PassView:
        self.lanes = self.across or [None, *own.axes][-1]
        loops = [(self.counters[a], self.routine.loops.index(a, 1)) for a in own.axes]
        view = PassView(self._hoisted(own) if own.axes else Section(), loops)
        for folding in own.folds:
            type = f"{fold_name(folding.fold, folding.inputs[0].kind)}<{TYPES[folding.inputs[0].kind]}>"
            total, part = (
                self.identifiers.new(f"{folding.name}_{n}") for n in ("fold", "part")
            )
            view.folds.append(FoldView(type, total, part))
        if (
            own.folds
            and self.stage.kind == "segments"
            and self.across
            and not self.on_cuda
        ):
            view.sections += self._prefetches(own)
        guards = [build.TRUE] * bool(own.folds or own.checks)
        for guard in dict.fromkeys([*guards, *(put.guard for put in own.puts)]):
            puts = tuple(put for put in own.puts if put.guard is guard)
            work = (
                replace(own, puts=puts)
                if guard is build.TRUE
                else Pass(own.axes, puts=puts)
            )
            view.sections.append(self._section(work, guard, view.folds))
        for folding, fold in zip(own.folds, view.folds):
            view.results += self._result(folding, fold.total)
        return view

    def _result(self, folding: Folding, total: str) -> list[str]:
        found = (
            n for n in find(Buffered, self.routine.roots) if n.number == folding.number
        )
        if (node := next(found, None)) is None:
            return []
        if self.across:
            self._done[node] = f"{total}[k].result()", ATOM
            return []
        self._done[node] = (name := self.identifiers.new(folding.name)), ATOM
        return [f"const {self.type_of(node)} {name} = tile.total({total}[0]);"]

    def _settled(
        self, roots: Sequence[Node], varies: Callable[[Node], bool]
    ) -> list[Node]:
        """The largest parts of `roots` that do not vary, and have no variable yet."""
        free = free_counters(roots)

        def is_open(node: Node) -> bool:
            return node not in self._done and (varies(node) or bool(free[node]))

        found = (n for n in walk(roots, is_open) if not (is_open(n) or n in self._done))
        return [node for node in found if not isinstance(node, Const | Uniform)]

    def _variable(self, node: Node) -> str:
        text = self.expression(node)
        if not text.isidentifier() and not isinstance(node, Const):
            name = self.identifiers.new(generic_name(node))
            self.lines.append(f"const {self.type_of(node)} {name} = {text};")
            self._done[node] = name, ATOM
        return self._done[node][0]

    def _hoisted(self, own: Pass) -> Section:
        found = self._settled(
            own.roots, lambda node: not node.axes.isdisjoint(own.axes)
        )
        for node in self._settled(found, self.is_vector):
            self._variable(node)
        arrays = {
            node: self.identifiers.new(f"row_{self._wish(node)}")
            for node in found
            if self.is_vector(node)
        }
        section, self.lines = Section(before=self.lines), []
        section.before += (
            f"{self.type_of(n)} {name}[kWidth];" for n, name in arrays.items()
        )

        def assign() -> None:
            for node, name in arrays.items():
                self.lines.append(f"{name}[k] = {self.expression(node)};")

        self._each_lane(section, list(arrays), assign)
        self._done |= {node: (f"{name}[k]", ATOM) for node, name in arrays.items()}
        return section

    def _wish(self, node: Node) -> str:
        return self.names.get(node) or self.leaf_name(node) or generic_name(node)

    def _each_lane(
        self, section: Section, roots: Sequence[Node], write: Callable[[], None]
    ) -> None:
        """What all lanes share is computed, and their plain loads are started, before the loop."""

        def both() -> None:
            for node in self._settled(roots, self.is_vector):
                self._variable(node)
            free = free_counters(roots)
            for node in walk(roots, lambda node: node not in self._done):
                if self._is_packed(node) and not free[node] and node not in self._done:
                    name = self.identifiers.new(f"{self._wish(node)}_group")
                    self.lines.append(f"const auto {name} = {self._loading(node)};")
                    self._done[node] = f"{name}[k]", ATOM
            section.lines = self._block(write)

        section.before += self._block(both)

    def _section(self, own: Pass, guard: Node, folds: Sequence[FoldView]) -> Section:
        section = Section(None if guard is build.TRUE else self.scalar(guard))
        arrays: list[str] = []

        def write() -> None:
            for check in own.checks:
                self.expression(check)
            for folding, fold in zip(own.folds, folds):
                inputs = ", ".join(map(self._lanewise, folding.inputs))
                self.lines.append(f"lanes.add({fold.part}[k], {inputs});")
            for put in own.puts:
                self._put(put, arrays, section.after)

        self._each_lane(section, own.roots, write)
        section.before += arrays
        if not self.lanes:
            section.before, section.lines = section.before + section.lines, []
        return section

    def _lanewise(self, node: Node) -> str:
        self.expression(node)
        return self.as_type(node, (TYPES if self.lanes else SCALARS)[node.kind])[0]

    def _put(self, put: Put, arrays: list[str], after: list[str]) -> None:
        operand, value = self.stage.operands[put.operand], self._lanewise(put.value)
        place = self._place(put.operand)
        if self.lanes and (
            self.lanes not in operand.axes or any(map(self.is_vector, put.indices))
        ):
            rest = ", ".join(map(self._lanewise, (put.only_if, *put.indices)))
            self.lines.append(f"{place}.scatter(lanes, k, {value}, {rest});")
            return

        def array(wish: str, node: Node, text: str) -> str:
            name = self.identifiers.new(wish)
            arrays.append(f"{TYPES[node.kind]} {name}[Lanes::kWidth];")
            self.lines.append(f"{name}[k] = {text};")
            return name

        given, test = [value], ""
        if self.lanes:
            self._pack(put.operand)
            given = ["lanes", array(f"new_{_stem(operand)}", put.value, value)]
        if self.is_vector(put.only_if):
            given.append(array("written", put.only_if, self._lanewise(put.only_if)))
        elif put.only_if is not build.TRUE:
            test = f"if ({self.expression(put.only_if)}) "
        after.append(f"{test}{place}{self._at(put.indices)}.store({', '.join(given)});")

    def _prefetches(self, own: Pass) -> Iterator[Section]:
        """Of the rows that later elements will gather. Their indices are not checked yet."""
        (axis,), counter = own.axes, self.counters[own.axes[0]]
        free = free_counters(own.roots)
        for node in find(Read, own.roots):
            if not (self._is_packed(node) and axis in axes_of(node.args)) or free[node]:
                continue
            later = node.with_args(unchecked(node.args, {}))
            self.counters[axis] = self.identifiers.new("later")

            def write(later: Read = later) -> None:
                self.lines.append(
                    f"const int64_t {self.counters[axis]} = tile.ahead({counter});"
                )
                self.lines.append(
                    f"{self._place(later.number)}{self._at(later.args)}.prefetch(lanes);"
                )

            yield Section(f"{self.tensors[node.number]}.is_large()", self._block(write))
            self.counters[axis] = counter

    # Nodes

    def is_vector(self, node: Node) -> bool:
        return self.lanes in node.axes

    def _is_packed(self, node: Node) -> TypeGuard[Read]:
        is_plain = isinstance(node, Read) and not any(map(self.is_vector, node.args))
        return is_plain and self.is_vector(node)

    def _pack(self, number: int) -> None:
        if self.stage.operands[number].access != "position":
            loop = 0 if self.across else self.routine.loops.index(self.lanes, 1)
            self._packed[number] |= 1 << loop

    def _place(self, number: int) -> str:
        """The operand at the positions of the loops around the statement."""
        self._used.add(number)
        axes, loops = self.stage.operands[number].axes, self.routine.loops
        own = (
            axis for axis in self.stage.looped if axis in axes and axis != self.lanes
        )
        steps = (
            f".along({loops.index(axis, 1)}, {self.counters[axis]})" for axis in own
        )
        return self.tensors[number] + "".join(steps)

    def _at(self, indices: Sequence[Node]) -> str:
        return f".at({', '.join(map(self.expression, indices))})" if indices else ""

    def _loading(self, node: Read) -> str:
        """Where no index differs between the lanes."""
        is_position = self.stage.operands[node.number].access == "position"
        if self.is_vector(node):
            self._pack(node.number)
        method = self._method("position" if is_position else "load", node)
        call = f"{method}({'lanes' * self.is_vector(node)})"
        return f"{self._place(node.number)}{self._at(node.args)}.{call}"

    def _method(self, name: str, node: Read) -> str:
        return f"template {name}<Small>" if node in self.integers.small else name

    def _index(self, node: Node) -> str:
        return self.expression(node) if self.is_vector(node) else self._lanewise(node)

    def uniform(self, node: Uniform, type: str) -> str:
        name = self.uniforms[node.number]
        return name if type == SCALARS[node.kind] else f"{type}({name})"

    def own_function(self, node: Apply) -> str | None:
        return None if self.on_cuda else super().own_function(node)

    def leaf_name(self, node: Node) -> str | None:
        return (
            _stem(self.stage.operands[node.number]) if isinstance(node, Read) else None
        )

    def leaf(self, node: Node, indices: Sequence[str]) -> str:
        if isinstance(node, Uniform):
            return self.uniform(node, SCALARS[node.kind])
        assert isinstance(node, Read)
        if not any(map(self.is_vector, node.args)):
            return self._loading(node) + "[k]" * self.is_vector(node)
        listed = ", ".join(map(self._index, node.args))
        method = self._method("gather", node)
        return f"{self._place(node.number)}.{method}(lanes, k, {listed})"

    def _spell(self, node: Node) -> tuple[str, int]:
        self._checks_lanes = isinstance(node, Check) and self.is_vector(node)
        if isinstance(node, Read):
            return self.leaf(node, []), ATOM
        return super()._spell(node)

    def check(self, fault: Fault, value: str, ok: str) -> str:
        name = self.op.entry.signature.name
        if self.on_cuda and fault.axis and self.stage.kind == "segments":
            return f"tile.check_index({ok}, {device_message(name, fault)});"
        if self.on_cuda:
            return device_check(name, fault, f"{ok} || !tile.is_live()")
        site = check_sites(self.stage).index(fault)
        return (
            f"require(launch, {site}, {'lanes, ' * self._checks_lanes}{value}, {ok});"
        )


def _stem(operand: Operand) -> str:
    if operand.access == "position":
        return "_".join(("position", *operand.axes))
    return "_".join([operand.tensor, *(str(place) for _, place in operand.fixed)])


def _cost(own: Pass, across: str | None) -> int:
    """Roughly, the vector instructions for one element."""
    needed = {*own.axes[-1:], *filter(None, [across])}
    nodes = (node for node in walk(own.roots) if needed <= node.axes)
    work = sum(own_cost(node) + isinstance(node, Read) for node in nodes)
    return work + len(own.puts) + len(own.folds) + 1
