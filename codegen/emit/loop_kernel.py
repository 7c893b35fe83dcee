"""Writes the statements of a `loop` stage, for either back end.

templates/cpu/loop.j2 and templates/cuda/loop.j2 put the loops around them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from codegen.emit.cpp_body import (
    ATOM,
    SCALARS,
    TYPES,
    check_sites,
    fold_name,
    uniform_name,
)
from codegen.emit.cpp_text import Identifiers
from codegen.emit.cpu_operands import Local
from codegen.emit.cpu_values import CpuBody
from codegen.emit.cuda_steps import device_check
from codegen.formula.op import Op
from codegen.ir.blocked_nodes import Read
from codegen.ir.graph import NO_AXES, Axes, Node, find, walk
from codegen.ir.kernel_nodes import Buffered, Uniform
from codegen.ir.nodes import Check, Fault
from codegen.passes.small_integers import SmallIntegers
from codegen.plan.costs import own_cost
from codegen.plan.loop_model import Assignment, Buffer, Nest, Phase
from codegen.plan.model import Stage

# What the templates declare or call.
_OWN_NAMES = """
    launch tile step steps turn i sizes team element term digits arguments loop cuda
    require from_bits across_lanes share_loop each_pair pair u kCount
    """.split()
_LONGEST_UNROLLED = 8
# With more vector instructions than this, a nest hides its loops and its folds' waits.
_COSTLIEST_PAIRED = 16


class Counted(NamedTuple):
    """A loop of a nest. That over the lanes has no `size`."""

    counter: str
    size: str = ""
    is_unrolled: bool = False


class BufferView(NamedTuple):
    buffer: Buffer
    # Its loops as bits, and whether the first of two runs reads it.
    loops: str
    advances: bool


@dataclass(frozen=True)
class NestView:
    kept: list[Counted]
    over: list[Counted]
    folds: list[Local]
    lines: list[str]
    # After the loops of `over`.
    results: list[str]
    # Whether two vectors go through those loops together, each with its own folds.
    takes_pairs: bool


class LoopWriter:
    """`lanes` is the axis along which values are vectors. On CUDA there is none."""

    def __init__(
        self, stage: Stage, op: Op, lanes: str | None, on_cuda: bool = False
    ) -> None:
        assert stage.loop
        self.stage, self.kernel, self.op = stage, stage.loop, op
        self.lanes, self.on_cuda = lanes, on_cuda
        self.identifiers, kernel = Identifiers(_OWN_NAMES), stage.loop
        new, values = self.identifiers.new, [v for e in stage.effects for v in e.values]
        self.uniforms = [
            new(uniform_name(node, stage.names)) for node in stage.uniforms
        ]
        self.counters = {
            axis: new(axis.lower() if axis.isalnum() else "place")
            for axis in kernel.inner
        }
        self.tensors = {
            number: new(f"{stage.operands[number].tensor}_tensor")
            for number in dict.fromkeys(read.number for read in find(Read, values))
        }
        self.views: dict[tuple[int, str | None], str] = {}
        for each in self._used():
            self.views[each] = new(
                f"{kernel.buffers[each[0]].name}_{each[1] or 'buffer'}"
            )
        self.nests = {
            phase: [_NestWriter(self, nest).view() for nest in nests]
            for phase, nests in kernel.phases
        }

    @property
    def lanes_loop(self) -> int:
        return (
            self.kernel.loops.index(self.lanes)
            if self.lanes in self.kernel.inner
            else 0
        )

    @property
    def buffers(self) -> list[BufferView]:
        advancing = {number for number, _ in self._used("advance")}
        return [
            BufferView(
                buffer,
                self.bits(buffer.axes),
                buffer.operand is not None and n in advancing,
            )
            for n, buffer in enumerate(self.kernel.buffers)
        ]

    @property
    def cost(self) -> int:
        values = (
            v
            for each in self.kernel.assignments("advance", "step")
            for v in each.values
        )
        return sum(own_cost(node) + isinstance(node, Buffered) for node in walk(values))

    def bits(self, axes: Axes) -> str:
        loops = enumerate(self.kernel.loops)
        return bin(sum(1 << number for number, axis in loops if axis in axes))

    def indexed(self) -> list[Local]:
        """The tensors that are read at an index."""
        return [
            Local(
                name,
                SCALARS[operand.kind],
                f"{n}, {self.bits(frozenset(operand.axes))}",
            )
            for n, name in self.tensors.items()
            for operand in [self.stage.operands[n]]
        ]

    def declared(self, phase: Phase) -> list[Local]:
        """The views of a phase. `type` is the number of a view's buffer."""

        def frame(number: int, name: str | None) -> str:
            run = int(self.kernel.buffers[number].role == "SecondState")
            edges = {"start": f"tile.start_of({run})", "end": f"tile.end_of({run})"}
            return edges.get(phase, f"step.{name}[{run}]") if name else ""

        return [
            Local(self.views[n, name], str(n), frame(n, name))
            for n, name in self._used(phase)
        ]

    def _used(self, *phases: Phase) -> list[tuple[int, str | None]]:
        roots = (
            n for a in self.kernel.assignments(*phases) for n in (*a.values, a.target)
        )
        return list(dict.fromkeys((n.number, n.frame) for n in find(Buffered, roots)))


class _NestWriter(CpuBody):
    def __init__(self, outer: LoopWriter, nest: Nest) -> None:
        stage = outer.stage
        super().__init__(stage, SmallIntegers(stage, outer.op), stage.names, ())
        self.identifiers = outer.identifiers.copy()
        self.outer, self.kernel, self.nest, self.lanes = (
            outer,
            outer.kernel,
            nest,
            outer.lanes,
        )
        self._checks_lanes = False
        values = (value for each in nest.assignments for value in each.values)
        # A tile may be one vector wide, so a map has its other loops inside too.
        is_across = self.lanes == self.kernel.lanes and bool(self.lanes)
        self.inside = nest.over or (nest.axes - {self.lanes} if is_across else NO_AXES)
        self.takes_pairs = (
            self.lanes in nest.axes - nest.over
            and any(not each.is_unrolled for each in self._loops(self.inside))
            and sum(own_cost(node) for node in walk(values)) <= _COSTLIEST_PAIRED
        )

    def view(self) -> NestView:
        nest, folds, results = self.nest, list[Local](), list[str]()
        self._count(value for each in nest.assignments for value in each.values)
        for each in nest.assignments:
            for value in each.values:
                self.expression(value)
            if each.fold:
                folds.append(fold := self._fold(each))
                own = self._own(fold.name)
                total = (
                    f"across_lanes({own}).result()[0]"
                    if self.lanes in nest.over
                    else f"{own}.result()"
                )
                results.append(self._store(each.target, total))
            else:
                value_text, _ = self.as_type(each.values[0], self.type_of(each.target))
                self.lines.append(self._store(each.target, value_text))
        inside = self.inside if self.takes_pairs else nest.over
        return NestView(
            self._loops(nest.axes - inside),
            self._loops(inside),
            folds,
            self.lines,
            results,
            self.takes_pairs,
        )

    def _own(self, fold: str) -> str:
        return f"{fold}[u]" if self.takes_pairs else fold

    def _loops(self, axes: Axes) -> list[Counted]:
        found = []
        for axis in (a for a in self.kernel.inner if a in axes and a != self.lanes):
            fixed = self.outer.op.shapes.axes[axis].fixed or 0
            is_short = 0 < fixed <= _LONGEST_UNROLLED
            size = str(fixed) if is_short else f"sizes[{self.kernel.loops.index(axis)}]"
            found.append(Counted(self.outer.counters[axis], size, is_short))
        return found + [Counted("i")] * (self.lanes in axes)

    def _fold(self, each: Assignment) -> Local:
        assert each.fold
        types = TYPES if self.lanes in self.nest.axes else SCALARS
        name, kind = self.identifiers.new(f"{each.fold.name}_fold"), each.values[0].kind
        inputs = ", ".join(
            self.as_type(value, types[value.kind])[0] for value in each.values
        )
        method = "add_if(i.live(), " if self.lanes in self.nest.over else "add("
        self.lines.append(f"{self._own(name)}.{method}{inputs});")
        return Local(name, f"{fold_name(each.fold, kind)}<{types[kind]}>", "")

    def _positions(self, axes: Axes, time: str, at: dict[str, str]) -> list[str]:
        """The lanes first, and then the loops in their order."""
        known = {
            **self.outer.counters,
            self.kernel.axis: time,
            self.lanes or "": "i",
        } | at
        loops = (self.lanes, *(a for a in self.kernel.loops[1:] if a != self.lanes))
        return [known[axis] for axis in loops if axis and axis in axes]

    def _store(self, target: Buffered, value: str) -> str:
        at = self._positions(self.kernel.buffers[target.number].axes, "step.slot", {})
        return f"{self.outer.views[target.number, target.frame]}.store({', '.join([value, *at])});"

    def is_vector(self, node: Node) -> bool:
        return self.lanes in node.axes

    def uniform(self, node: Uniform, type: str) -> str:
        name = self.outer.uniforms[node.number]
        return name if type == SCALARS[node.kind] else f"{type}({name})"

    def leaf_name(self, node: Node) -> str | None:
        if isinstance(node, Read):
            return self.stage.operands[node.number].tensor
        return (
            self.kernel.buffers[node.number].name
            if isinstance(node, Buffered)
            else None
        )

    def leaf(self, node: Node, indices: Sequence[str]) -> str:
        texts = [self._done[arg][0] for arg in node.args]
        if isinstance(node, Uniform):
            return self.uniform(node, SCALARS[node.kind])
        if isinstance(node, Read):
            at = ", ".join(self._positions(node.own, "step.time", {}))
            return (
                f"{self.outer.tensors[node.number]}.at({at}).load({', '.join(texts)})"
            )
        assert isinstance(node, Buffered)
        axes = self.kernel.buffers[node.number].axes
        at = ", ".join(
            self._positions(axes, "step.slot", dict(zip(node.indexed, texts)))
        )
        view = self.outer.views[node.number, node.frame]
        return f"{view}.{'gather' if texts else 'load'}({at})"

    def _spell(self, node: Node) -> tuple[str, int]:
        self._checks_lanes = isinstance(node, Check) and self.is_vector(node)
        if isinstance(node, Read | Buffered):
            return self.leaf(node, []), ATOM
        return super()._spell(node)

    def check(self, fault: Fault, value: str, ok: str) -> str:
        if self.outer.on_cuda:
            return device_check(self.outer.op.entry.signature.name, fault, ok)
        site = check_sites(self.stage).index(fault)
        return f"require(launch, {site}, {'i, ' * self._checks_lanes}{value}, {ok});"
