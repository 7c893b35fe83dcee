"""Turns a `LoopProgram` into a stage: its buffers, and the nests that fill them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

from codegen.formula.op import Shapes
from codegen.ir import build
from codegen.ir.blocked_nodes import Read
from codegen.ir.folds import Fold
from codegen.ir.graph import NO_AXES, Axes, Names, Node, axes_of, find, rewrite, walk
from codegen.ir.kernel_nodes import Buffered, Frame, Uniform, free_counters
from codegen.ir.loop_nodes import Input, State
from codegen.ir.nodes import Apply, Const, Position, Tensor
from codegen.ops.access import Gather, rebuild_access
from codegen.ops.loop_program import LoopProgram, Outcome, Output
from codegen.ops.reduce import Reduce
from codegen.passes.draft import Store
from codegen.plan.loop_copies import without_copies
from codegen.plan.loop_model import Assignment, Buffer, LoopKernel, Nest, Phase, Role
from codegen.plan.model import Operand, Slot, Stage, reading


def loop_stage(
    outcome: Outcome, stores: Sequence[Store], guard: Node, shapes: Shapes, names: Names
) -> Stage:
    """Each store's value is an outcome of the same program."""
    program = _with_inputs(outcome.program, outcome.args, names)
    numbers = (
        store.value.number for store in stores if isinstance(store.value, Outcome)
    )
    outputs = [program.outputs[number] for number in numbers]
    return _Builder(program, outputs, shapes, names).stage(stores, guard)


def _with_inputs(
    program: LoopProgram, inputs: Sequence[Node], names: Names
) -> LoopProgram:
    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if isinstance(node, Input):
            return inputs[node.number]
        if isinstance(node, Gather) and isinstance(node.args[0], Input):
            return rebuild_access(node, args, names)
        return node.with_args(args)

    roots = [output.value for output in program.outputs]
    roots += [node for v in program.variables for node in (v.start, v.step)]
    filled = iter(rewrite(roots, rule, names))
    outputs = tuple(output._replace(value=next(filled)) for output in program.outputs)
    variables = (
        v._replace(start=next(filled), step=next(filled)) for v in program.variables
    )
    return program._replace(outputs=outputs, variables=tuple(variables))


def _last_in_patterns(axes: Axes, shapes: Shapes) -> str | None:
    """The one that is likeliest to be long and contiguous."""
    types = (*shapes.arguments.values(), *shapes.declared_results.values())
    leader = max(
        types, key=lambda type: (len(type.axes & axes), len(type.axes)), default=None
    )
    own = [axis for axis in leader.order if axis in axes] if leader else []
    last = [None, *shapes.ordered(axes), *own][-1]
    return next(a for a in shapes.dots if a in axes) if last in shapes.dots else last


@dataclass
class _Nests:
    """Those of one phase so far, and what its values have become."""

    nests: list[Nest] = field(default_factory=list)
    assigned_in: dict[tuple[int, str | None], int] = field(default_factory=dict)
    lowered: dict[Node, Node] = field(default_factory=dict)
    held: dict[Node, Buffered] = field(default_factory=dict)

    def add(self, assignment: Assignment, axes: Axes, over: Axes) -> None:
        """To the last nest with these loops that comes after all that it reads."""
        reads = ((n.number, n.frame) for n in find(Buffered, assignment.values))
        first = 1 + max((self.assigned_in.get(read, -1) for read in reads), default=-1)
        fitting = [
            place
            for place, nest in enumerate(self.nests[first:], first)
            if nest.axes == axes and (nest.over == over or not (over and nest.over))
        ]
        if not fitting:
            fitting.append(len(self.nests))
            self.nests.append(Nest(axes, over, ()))
        nest = self.nests[place := fitting[-1]]
        self.nests[place] = Nest(
            axes, nest.over or over, (*nest.assignments, assignment)
        )
        self.assigned_in[assignment.target.number, assignment.target.frame] = place


class _Builder:
    def __init__(
        self,
        program: LoopProgram,
        outputs: Sequence[Output],
        shapes: Shapes,
        names: Names,
    ) -> None:
        self.program, self.outputs, self.axis = program, outputs, program.axis
        self.shapes, self.names, variables = shapes, names, program.variables
        roots = [o.value for o in outputs] + [
            n for v in variables for n in (v.start, v.step)
        ]
        reduced = (axis for node in find(Reduce, roots) for axis in node.over)
        carried = NO_AXES.union(*(variable.axes for variable in variables))
        visited = walk(roots, lambda node: not node.uniform)
        space = carried.union(
            reduced, axes_of(n for n in visited if not isinstance(n, Tensor))
        )
        space |= axes_of(o.value for o in outputs) | self._whole_tensors(roots)
        self.inner, self.rows = program.inner & space, space - program.inner - {
            self.axis
        }
        self.lanes = _last_in_patterns(self.rows & carried or self.rows, shapes)
        self.spanned = self.inner.union(filter(None, [self.lanes]))
        self.last_run = max(variable.run for variable in variables)
        self.buffers = [
            Buffer(
                v.name,
                v.step.kind,
                "SecondState" if v.run else "FirstState",
                self._local(v.axes),
            )
            for v in variables
        ]
        self.operands, self.uniforms = dict[Operand, int](), dict[Node, int]()
        self.staged: dict[Operand, Buffered] = {}
        self.phases = {phase: _Nests() for phase in get_args(Phase)}
        self.local_names: Names = {}
        self.combined: set[str] = set()

    @staticmethod
    def _whole_tensors(roots: Sequence[Node]) -> Axes:
        """The axes of the tensors that are not read at an index."""
        args = (n.args[isinstance(n, Gather) :] for n in walk(roots))
        return axes_of(arg for each in (roots, *args) for arg in each)

    def stage(self, stores: Sequence[Store], guard: Node) -> Stage:
        for number, variable in enumerate(self.program.variables):
            self._assign("start", self._state(number, "before"), variable.start)
            phase: Phase = "step" if variable.run == self.last_run else "advance"
            self._assign(phase, self._state(number, "after"), variable.step)
        for store, output in zip(stores, self.outputs, strict=True):
            self._store(store, output)
        shapes, inner = self.shapes, self.shapes.ordered(self.inner)
        kernel = LoopKernel(
            self.axis,
            inner,
            self.lanes,
            self._inner_lanes(),
            shapes.ordered(self.combined),
            tuple(self.buffers),
            tuple((phase, tuple(own.nests)) for phase, own in self.phases.items()),
        )
        kernel = without_copies(kernel, (*self.operands,), (*self.uniforms,))
        folds = (
            Slot("", a.values[0].kind, a.fold) for a in kernel.assignments() if a.fold
        )
        sides = shapes.ordered(self.rows), (self.axis, *inner)
        bare = Stage.without_passes(
            "loop", *sides, (*self.operands,), guard, self.program.reverse
        )
        return replace(
            bare,
            uniforms=tuple(self.uniforms),
            slots=tuple(dict.fromkeys(folds)),
            names=self.local_names,
            loop=kernel,
        )

    def _inner_lanes(self) -> str | None:
        axes, types = self.shapes.axes, self.shapes.arguments.values()
        orders = [[a for a in type.order if a != self.axis] for type in types]
        batches = {o[0] for o in orders if o and len(o) == max(map(len, orders))}
        if self.lanes and axes[self.lanes].form == "one" and self.lanes not in batches:
            return None
        long = (
            a for a in self.inner if axes[a].form == "one" and (axes[a].fixed or 8) >= 8
        )
        return _last_in_patterns(frozenset(long), self.shapes)

    def _local(self, axes: Axes) -> Axes:
        return axes & self.spanned

    def _state(self, number: int, frame: Frame) -> Buffered:
        variable = self.program.variables[number]
        return Buffered(number, frame, variable.step.kind, variable.axes, (), ())

    def _buffer(self, buffer: Buffer, axes: Axes) -> Buffered:
        self.buffers.append(buffer)
        return Buffered(len(self.buffers) - 1, None, buffer.kind, axes, (), ())

    def _number(self, operand: Operand) -> int:
        return self.operands.setdefault(operand, len(self.operands))

    def _staged(
        self, operand: Operand, role: Role, more: Iterable[str] = ()
    ) -> Buffered:
        if operand not in self.staged:
            axes = frozenset([*operand.axes, *more])
            name = "_".join(
                [operand.tensor or "position", *(str(p) for _, p in operand.fixed)]
            )
            own = axes & self.spanned | axes & {self.axis}
            buffer = Buffer(name, operand.kind, role, own, self._number(operand))
            self.staged[operand] = self._buffer(buffer, axes)
        return self.staged[operand]

    def _store(self, store: Store, output: Output) -> None:
        value, summed = output
        phase: Phase = "step" if self.axis in store.space else "end"
        operand = Operand(
            store.target, value.kind, "scatter" if summed else "write", store.axes
        )
        if not summed:
            return self._assign(phase, self._staged(operand, "Write"), value)
        # Rows that only repeat the terms must add nothing, nor the one that stands in for none.
        repeating = self.rows - store.space - summed
        tests = [build.apply("gt", build.size(summed), build.const(0))]
        tests += (
            build.apply("eq", build.position([a]), build.const(0))
            for a in sorted(repeating)
        )
        value = build.branch(build.all_of(tests), value, build.ZERO)
        self.combined |= summed | repeating
        self._assign(phase, self._staged(operand, "Sum", summed | repeating), value)

    def _assign(self, phase: Phase, target: Buffered, root: Node) -> None:
        axes = target.axes - {self.axis} if phase == "start" else target.axes
        value = self._beside(phase, self._lowered(phase, root), axes)
        self.phases[phase].add(
            Assignment(target, (value,)), self._local(target.axes), NO_AXES
        )

    def _lowered(self, phase: Phase, root: Node) -> Node:
        """`root` over buffers. A tensor stays as it is, until its use is known."""
        done = self.phases[phase].lowered
        for node in walk([root], lambda node: node not in done and not node.uniform):
            if node not in done:
                done[node] = self._translated(phase, node, done)
                if node in self.names and not isinstance(node, Const):
                    self.local_names.setdefault(done[node], self.names[node])
        return done[root]

    def _translated(self, phase: Phase, node: Node, done: dict[Node, Node]) -> Node:
        if isinstance(node, Const | Tensor):
            return node
        if node.uniform:
            if node in self.names:
                self.local_names.setdefault(node, self.names[node])
            return Uniform(
                self.uniforms.setdefault(node, len(self.uniforms)), node.kind
            )
        if isinstance(node, Position):
            return self._staged(Operand("", "int", "position", node.order), "Position")
        if isinstance(node, State):
            return self._carried(phase, node)
        if isinstance(node, Gather):
            return self._gathered(phase, node, done)
        if isinstance(node, Reduce):
            over, at = (
                frozenset(node.over),
                [build.position(node.over)] * node.fold.locates,
            )
            inputs = [self._lowered(phase, each) for each in (*node.args, *at)]
            values = tuple(
                self._beside(phase, each, node.axes | over) for each in inputs
            )
            return self._held(
                phase, node, self.names.get(node, node.label), values, node.fold
            )
        return node.with_args(
            [self._beside(phase, done[arg], node.axes) for arg in node.args]
        )

    def _carried(self, phase: Phase, node: State) -> Node:
        variable = self.program.variables[node.number]
        if node.when == "last":
            return Buffered(node.number, "after", node.kind, node.axes, (), ())
        is_at_hand = phase == "advance" or variable.run == self.last_run
        if node.when == "after" and is_at_hand and variable.step.axes == variable.axes:
            return self._lowered(phase, variable.step)
        return self._state(node.number, node.when)

    def _gathered(self, phase: Phase, node: Gather, done: dict[Node, Node]) -> Node:
        base, at = node.args[0], node.at

        def indices(axes: Iterable[str]) -> tuple[Node, ...]:
            return tuple(
                self._beside(phase, done[at[axis]], node.axes) for axis in axes
            )

        if isinstance(base, Tensor):
            operand = node.operand(self.shapes)
            if not operand.indexed:
                return self._staged(operand, "Read")
            own = frozenset(operand.axes)
            return Read(self._number(operand), node.kind, own, indices(operand.indexed))
        is_after = isinstance(base, State) and base.when == "after"
        whole = (
            self._state(base.number, "after")
            if isinstance(base, State) and is_after
            else done[base]
        )
        assert isinstance(whole, Buffered)
        indexed = tuple(axis for axis in node.indexed if axis in whole.own)
        own = whole.own.difference(indexed)
        return Buffered(
            whole.number, whole.frame, whole.kind, own, indexed, indices(indexed)
        )

    def _beside(self, phase: Phase, value: Node, axes: Axes) -> Node:
        """As an operand of something over `axes`: from a buffer, if the loops would repeat it."""
        if isinstance(value, Tensor):
            operand = reading(value, self.shapes.ordered(value.axes))
            return self._staged(operand, "Read")
        is_repeated = (axes - value.axes) & (self.spanned | {self.axis})
        if not is_repeated or not value.args or free_counters([value])[value]:
            return value
        name = value.key.strip("_") if isinstance(value, Apply) else "value"
        return self._held(phase, value, self.local_names.get(value, name), (value,))

    def _held(
        self,
        phase: Phase,
        node: Node,
        name: str,
        values: tuple[Node, ...],
        fold: Fold | None = None,
    ) -> Buffered:
        own = self.phases[
            "start" if phase != "end" and self.axis not in node.axes else phase
        ]
        if node not in own.held:
            axes, over = self._local(node.axes), frozenset(
                node.looks_along if fold else ()
            )
            own.held[node] = self._buffer(
                Buffer(name, node.kind, "Local", axes), node.axes
            )
            own.add(Assignment(own.held[node], values, fold), axes | over, over)
        return own.held[node]
